//! Row comparison and loops, as expressions.

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use foldhash::{HashSet, HashSetExt};
use itertools::Itertools;

use super::{Comparison, Expr, Function, Op};

/// What a loop over a range of indices makes of its body. Its result is null if an end of the range is.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Loop {
    /// These two give the first index at which it is true, or else the end.
    BinarySearch,
    LinearSearch,
    /// It is the next state, and the last of those is the result.
    Fold,
    /// It is a string or null, and the result is the concatenation of the strings.
    Join,
}

/// Returns the identities of the variables in `args` that neither `op` nor a loop within them defines.
pub(super) fn free_variables(op: &Op, args: &[Expr]) -> Vec<usize> {
    let defined: &[usize] = match op {
        Op::Loop(_) => &[2, 4],
        Op::Deferred => &[1],
        _ => &[],
    };
    let defined = || defined.iter().filter_map(|&place| args.get(place)).map(Expr::identity);
    let all = args.iter().flat_map(Expr::free_variables);
    all.filter(|own| !defined().contains(own)).sorted_unstable().dedup().collect()
}

impl Expr {
    pub(crate) fn free_variables(&self) -> impl Iterator<Item = usize> {
        let own = matches!(self.0.op, Op::Variable).then(|| self.identity());
        self.0.free_variables.iter().copied().chain(own)
    }

    /// Returns what is computed ahead of a loop: the ends of its range, the first state of a fold, and the
    /// largest parts of its body that are the same in every round.
    pub(crate) fn loop_operands(&self) -> Vec<&Expr> {
        let args = &self.0.args;
        let mut operands = args[..2].iter().chain(args.get(5)).collect_vec();
        let (mut pending, mut seen) = (vec![&args[3]], HashSet::new());
        while let Some(expr) = pending.pop() {
            if !seen.insert(expr.identity()) {
                continue;
            } else if expr.free_variables().all(|own| self.0.free_variables.contains(&own)) {
                operands.push(expr);
            } else {
                pending.extend(expr.0.args.iter().rev());
            }
        }
        operands
    }

    pub(crate) fn variable(data_type: DataType) -> Self {
        Self::new(Op::Variable, vec![], data_type)
    }

    /// Returns the first index in `low..high` at which `test` is true, or else null.
    pub(crate) fn find(low: Expr, high: Expr, test: impl FnOnce(&Expr) -> Expr) -> Self {
        let index = Self::variable(DataType::UInt32);
        let args = vec![low, high.clone(), index.clone(), test(&index)];
        let found = Self::new(Op::Loop(Loop::LinearSearch), args, DataType::UInt32);
        found.clone().only_when(found.is(Comparison::Less, high))
    }

    /// Returns the state after `next` has been applied for each `index` below `count`. No state may be null.
    pub(crate) fn fold(
        count: &Expr,
        index: &Expr,
        first: Expr,
        next: impl FnOnce(&Expr) -> Expr,
    ) -> Self {
        let (data_type, state) =
            (first.data_type().clone(), Self::variable(first.data_type().clone()));
        let args = vec![Self::index(0), count.clone(), index.clone(), next(&state), state, first];
        Self::new(Op::Loop(Loop::Fold), args, data_type)
    }

    /// Returns the concatenation of `piece` for each `index` below `count`.
    pub(crate) fn joined(count: &Expr, index: &Expr, piece: Expr) -> Self {
        let data_type = piece.data_type().clone();
        Self::new(
            Op::Loop(Loop::Join),
            vec![Self::index(0), count.clone(), index.clone(), piece],
            data_type,
        )
    }

    /// Returns the first index in `low..high` at which `reached` is true, or else `high`. `reached`
    /// must stay true from there on, and must not be able to fail.
    pub(crate) fn binary_search(
        low: Expr,
        high: Expr,
        reached: impl FnOnce(&Expr) -> Expr,
    ) -> Self {
        let index = Self::variable(DataType::UInt32);
        let reached = reached(&index);
        Self::new(Op::Loop(Loop::BinarySearch), vec![low, high, index, reached], DataType::UInt32)
    }

    /// Returns whether any of `exprs` has a superlinear call, or a loop around another.
    pub(crate) fn are_superlinear<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> bool {
        let body_of = |expr: &'a Expr| match expr.0.op {
            Op::Loop(kind) if kind != Loop::BinarySearch => Some(&expr.0.args[3]),
            _ => None,
        };
        Self::nodes_of(exprs).any(|expr| {
            matches!(expr.0.op, Op::Call(Function { is_superlinear: true, .. }))
                || Self::nodes_of(body_of(expr)).any(|inner| body_of(inner).is_some())
        })
    }

    /// Returns whether one row sorts before another, given each key's two values. The result is
    /// never null.
    pub(crate) fn precedes(keys: impl IntoIterator<Item = (Expr, Expr, SortOptions)>) -> Self {
        let keys: Vec<_> = keys.into_iter().collect();
        keys.into_iter().rfold(Self::boolean(false), |later_keys, (own, other, options)| {
            let ties = own.clone().is(Comparison::NotDistinct, other.clone());
            let by_nulls = if options.nulls_first { own.clone() } else { other.clone() }.is_null();
            let comparison =
                if options.descending { Comparison::Greater } else { Comparison::Less };
            later_keys.when(ties, own.is(comparison, other).or_if_null(by_nulls))
        })
    }
}
