//! Typed row expressions. They evaluate as DataFusion's do, nulls and errors included.
//!
//! An [`Expr`] is an immutable graph of [`Op`]s. Plans build it over input columns, and
//! [`Expr::bind`] replaces those by a pipeline's own expressions. That substitution is how a chain
//! of operators becomes one kernel.

pub(crate) mod build;
mod call;
mod cast;
mod decimal;
mod functions;
mod hash;
mod list;
mod lookup;
mod loops;
mod nested;
mod nested_cast;
mod statistics;
mod unchecked;

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use itertools::Itertools;

use crate::column::{Column, PagedColumn, value_type};
use crate::device::Stream;
use crate::error::Result;

pub(crate) use call::Function;
pub(crate) use cast::{Route, route};
pub(crate) use decimal::{digits_of, power_of_ten, scale_of};
pub use functions::function_names;
pub(crate) use functions::time;
pub(crate) use list::Elements;
pub use list::List;
pub(crate) use lookup::{JoinTable, SlotLayout};
pub(crate) use loops::Loop;
pub(crate) use statistics::{bivariate, decimal_mean, halves, midpoint, needs_halves, variance};
pub(crate) use unchecked::RowAt;

/// How many operands of a failed expression a kernel can report.
pub(crate) const REPORTED_OPERANDS: usize = 4;

/// A value computed for each row. Clones share one node, which is then computed once.
#[derive(Clone)]
pub struct Expr(pub(crate) Arc<Node>);

pub(crate) type Explanation =
    dyn Fn(&[ArrayRef]) -> Box<dyn std::error::Error + Send + Sync> + Send + Sync;

/// Uploads the leaves of the rows that have these numbers.
pub(crate) type Fetch = dyn Fn(&Stream, &[u32]) -> Result<Vec<Column>> + Send + Sync;
pub(crate) type Parameter = dyn Fn() -> Result<ArrayRef> + Send + Sync;

pub(crate) struct Node {
    pub op: Op,
    pub args: Vec<Expr>,
    pub data_type: DataType,
    /// Whether this or anything below it may raise an error.
    pub can_fail: bool,
    /// Whether this or anything below it builds a string, and so needs an arena.
    pub builds_string: bool,
    /// Whether this or anything below it loads an entry of a dictionary.
    pub reads_entries: bool,
    pub depth: usize,
    /// The identities of the variables below it that no loop there defines.
    free_variables: Vec<usize>,
}

#[derive(Clone)]
pub(crate) enum Op {
    /// A column of whatever the expression is applied to. [`Expr::bind`] replaces it.
    Input(usize),
    /// A literal that this callback supplies, as an array of one value, when the kernel is
    /// launched.
    Parameter(Arc<Parameter>),
    /// A value that is known while planning, as an array of one.
    Constant(ArrayRef),
    /// The device address of a lookup table with these words.
    Table(Arc<[u64]>),
    /// A row number from the row's `Cursor`. Index 0 is its position in the source, and the others
    /// are carried values, such as the build rows of joins.
    Position {
        index: usize,
        nullable: bool,
    },
    /// The column's value at the index in the argument.
    Load(Column),
    /// The same for a column that is still in its pages. A damaged page fails the kernel. That is no
    /// error of the row's, so a row that is dropped need not be checked for it.
    Decode(PagedColumn),
    /// A column of the source that is still on the host. No kernel can read it.
    Late(Arc<Fetch>),
    /// A join probe: the build row whose key equals the arguments, or null.
    Lookup(Arc<JoinTable>),
    /// The argument, reinterpreted as another type with the same representation.
    Retype,
    Cast(Failure),
    Arithmetic(Arithmetic),
    Negate,
    Compare(Comparison, Zeros),
    /// Whether the argument is among these values, which are sorted and not null.
    In(ArrayRef),
    /// The index of the argument among these values, which are sorted and not null, or else null.
    Find(ArrayRef),
    /// The value at the index in the argument among these, whose own nulls are ignored.
    Element(ArrayRef),
    And,
    Or,
    Not,
    IsNull,
    /// Its arguments are the two ends of a range, the index, the body, and for a fold the state and its
    /// first value.
    Loop(Loop),
    /// The index or the state of an enclosing loop.
    Variable,
    /// A nested value, whose arguments are its leaves.
    Nested,
    /// One leaf of a nested input.
    Leaf(usize),
    /// A part of a list whose elements can be had without it. The arguments are the part, a variable, and
    /// the leaf of the element at that index. So a list that is only read from is never built.
    Deferred,
    /// A leaf of an input list's element. The arguments are the index, one of that leaf's parts, and the
    /// value as it is read from the parts. Binding replaces it.
    Item,
    /// A `CASE`, whose arguments are pairs of condition and result, and then the default.
    Case,
    Call(Function),
    /// The value of its last argument. If that fails, the callback makes the error from the other
    /// arguments.
    Explained(Arc<Explanation>),
}

impl Op {
    pub(crate) fn builds_string(&self) -> bool {
        matches!(self, Self::Call(Function { builds_string: true, .. }) | Self::Loop(Loop::Join))
    }

    fn size(&self) -> usize {
        /// A function with its own header usually has loops, so it counts as this many nodes.
        const CALL_SIZE: usize = 16;
        match self {
            Self::Call(function) if function.header != Function::COMMON => CALL_SIZE,
            Self::Loop(Loop::Join) => CALL_SIZE,
            _ => 1,
        }
    }
}

/// What happens when an operation has no result: it raises an error, or returns null.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Failure {
    Error,
    Null,
}

/// An arithmetic operator. Integers wrap, except in division. Decimals fail past 128 bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[expect(missing_docs)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// A comparison operator. Floats compare by IEEE 754's total order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[expect(missing_docs)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    /// `IS NOT DISTINCT FROM`, which is never null: nulls equal each other and nothing else.
    NotDistinct,
}

/// How `-0.0` compares with `0.0`. DataFusion's answer depends on the operator.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[expect(missing_docs)]
pub enum Zeros {
    Equal,
    Distinct,
}

impl Expr {
    pub(crate) fn new(op: Op, args: Vec<Expr>, data_type: DataType) -> Self {
        if let Some(simpler) = nested::by_leaf(&op, &args, &data_type) {
            return simpler;
        }
        let fails_itself = match &op {
            Op::Cast(_) if cast::always_fits(args[0].data_type(), value_type(&data_type)) => false,
            Op::Cast(failure) | Op::Call(Function { failure: Some(failure), .. }) => {
                *failure == Failure::Error
            }
            Op::Arithmetic(Arithmetic::Divide | Arithmetic::Remainder) => !data_type.is_floating(),
            Op::Arithmetic(_) | Op::Negate => data_type.is_decimal(),
            _ => false,
        };
        Self(Arc::new(Node {
            can_fail: fails_itself || args.iter().any(|arg| arg.0.can_fail),
            builds_string: op.builds_string() || args.iter().any(|arg| arg.0.builds_string),
            reads_entries: matches!(op, Op::Load(Column { is_entries: true, .. }))
                || args.iter().any(|arg| arg.0.reads_entries),
            depth: 1 + args.iter().map(|arg| arg.0.depth).max().unwrap_or(0),
            free_variables: loops::free_variables(&op, &args),
            op,
            args,
            data_type: value_type(&data_type).clone(),
        }))
    }

    /// Returns the type of its values.
    pub fn data_type(&self) -> &DataType {
        &self.0.data_type
    }

    /// Whether it may raise an error for some row.
    pub fn can_fail(&self) -> bool {
        self.0.can_fail
    }

    /// Attaches the callback that makes this expression's error. It is given the values of
    /// `operands` in the failing row, each as an array of one. They must not be nested, and must be
    /// computed in every row that this expression is.
    pub fn explained_by(
        self,
        mut operands: Vec<Expr>,
        explain: impl Fn(&[ArrayRef]) -> Box<dyn std::error::Error + Send + Sync>
        + Send
        + Sync
        + 'static,
    ) -> Self {
        if !self.fails_besides(&operands) || operands.len() > REPORTED_OPERANDS {
            return self;
        }
        let data_type = self.data_type().clone();
        operands.push(self);
        Self::new(Op::Explained(Arc::new(explain)), operands, data_type)
    }

    fn fails_besides(&self, operands: &[Expr]) -> bool {
        self.0.can_fail && operands.iter().all(|operand| operand.identity() != self.identity())
    }

    /// Returns the input's index, if this is a bare input column.
    pub fn as_input(&self) -> Option<usize> {
        match self.0.op {
            Op::Input(index) => Some(index),
            _ => None,
        }
    }

    /// Returns its value as an array of one, if that is known while planning.
    pub fn as_constant(&self) -> Option<&ArrayRef> {
        match &self.0.op {
            Op::Constant(value) => Some(value),
            _ => None,
        }
    }

    /// Returns the integer inputs that this condition compares with a constant, each with the most that passes.
    pub fn upper_bounds(&self) -> Vec<(usize, i128)> {
        let bound = |conjunct: &Expr| {
            let [input, constant] = &conjunct.0.args[..] else { return None };
            let excess = match conjunct.0.op {
                Op::Compare(Comparison::Less, _) => 1,
                Op::Compare(Comparison::LessOrEqual | Comparison::Equal, _) => 0,
                _ => return None,
            };
            Some((input.as_input()?, constant.as_integer()? - excess))
        };
        self.conjuncts().filter_map(bound).collect()
    }

    /// Returns the operands of its `AND`s in order. One that is shared comes once, and not once for each way to
    /// reach it.
    pub(crate) fn conjuncts(&self) -> impl Iterator<Item = &Expr> {
        let (mut pending, mut seen) = (vec![self], HashSet::new());
        std::iter::from_fn(move || {
            loop {
                let next = pending.pop()?;
                match next.0.op {
                    _ if !seen.insert(next.identity()) => {}
                    Op::And => pending.extend(next.0.args.iter().rev()),
                    _ => return Some(next),
                }
            }
        })
    }

    /// Estimates the code size of `exprs` in nodes. It counts what is generated: a shared node once, unless
    /// it varies within loops, each of which then has a copy.
    pub fn size_of<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> usize {
        Self::size_besides(Vec::from_iter(exprs), HashSet::new())
    }

    fn size_besides(mut pending: Vec<&Expr>, mut computed: HashSet<usize>) -> usize {
        let mut size = 0;
        while let Some(expr) = pending.pop() {
            if !computed.insert(expr.identity()) {
                continue;
            }
            size += expr.0.op.size();
            if let Op::Loop(_) = expr.0.op {
                let operands = expr.loop_operands();
                let hoisted = operands.iter().map(|own| own.identity()).collect();
                size += Self::size_besides(vec![&expr.0.args[3]], hoisted);
                pending.extend(operands);
            } else {
                pending.extend(&expr.0.args);
            }
        }
        size
    }

    /// Returns each node of `exprs` once.
    fn nodes_of<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> impl Iterator<Item = &'a Expr> {
        let (mut pending, mut seen) = (Vec::from_iter(exprs), HashSet::new());
        std::iter::from_fn(move || {
            let expr =
                std::iter::from_fn(|| pending.pop()).find(|expr| seen.insert(expr.identity()))?;
            pending.extend(&expr.0.args);
            Some(expr)
        })
    }

    /// Returns the node's address, which only its clones share.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }

    /// Returns the expression under any [`Op::Retype`]s.
    pub(crate) fn untyped(&self) -> &Self {
        match self.0.op {
            Op::Retype => self.0.args[0].untyped(),
            _ => self,
        }
    }

    /// Returns `exprs` with each input replaced by its column. Nodes that they share stay shared.
    pub(crate) fn bind_all(exprs: &[Expr], columns: &[Expr]) -> Vec<Expr> {
        let (column, mut done) = (|expr: &Expr| Some(&columns[expr.as_input()?]), HashMap::new());
        exprs.iter().map(|expr| expr.substituted(&column, &mut done)).collect()
    }

    /// Returns this expression with `new` wherever it has `old`.
    pub(crate) fn replacing(&self, old: &Expr, new: &Expr) -> Expr {
        let replacement = |expr: &Expr| (expr.identity() == old.identity()).then_some(new);
        self.substituted(&replacement, &mut HashMap::new())
    }

    fn as_position(&self) -> Option<(usize, bool)> {
        match self.0.op {
            Op::Position { index, nullable } => Some((index, nullable)),
            _ => None,
        }
    }

    /// Returns whether it reads the row's position in its source, and not only rows that joins have carried.
    pub(crate) fn reads_source_row(&self) -> bool {
        Self::nodes_of([self]).any(|node| matches!(node.as_position(), Some((0, _))))
    }

    /// Returns each row number from the cursor that `exprs` read.
    pub(crate) fn positions_in(exprs: &[Expr]) -> Vec<Expr> {
        let all = Self::nodes_of(exprs).filter(|node| node.as_position().is_some());
        all.unique_by(|node| node.as_position()).cloned().collect()
    }

    /// Returns `exprs` with `new` row numbers in place of the `old`, which must be all that they read.
    pub(crate) fn at_positions(exprs: &[Expr], old: &[Expr], new: &[Expr]) -> Vec<Expr> {
        let replacement = |expr: &Expr| {
            let own = Some(expr.as_position()?);
            new.get(old.iter().position(|old| old.as_position() == own)?)
        };
        let mut done = HashMap::new();
        exprs.iter().map(|expr| expr.substituted(&replacement, &mut done)).collect()
    }

    pub(crate) fn is_deferred(&self) -> bool {
        matches!(self.0.op, Op::Deferred)
    }

    fn substituted<'a>(
        &self,
        replacement: &impl Fn(&Expr) -> Option<&'a Expr>,
        done: &mut HashMap<usize, Expr>,
    ) -> Expr {
        if let Some(known) =
            replacement(self).cloned().or_else(|| done.get(&self.identity()).cloned())
        {
            return known;
        }
        let new = self
            .with_args(self.0.args.iter().map(|arg| arg.substituted(replacement, done)).collect());
        done.insert(self.identity(), new.clone());
        new
    }

    /// Returns its operation on `args`, which is this very node if those are its own.
    pub(crate) fn with_args(&self, args: Vec<Expr>) -> Expr {
        match args.iter().map(Expr::identity).eq(self.0.args.iter().map(Expr::identity)) {
            true => self.clone(),
            false => Self::new(self.0.op.clone(), args, self.0.data_type.clone()),
        }
    }

    /// Returns the input columns that `exprs` read, in any order.
    pub fn inputs_of<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<usize> {
        Self::nodes_of(exprs).filter_map(Expr::as_input).collect()
    }

    /// Returns this expression with each input replaced by its column.
    pub fn bind(&self, columns: &[Expr]) -> Expr {
        Self::bind_all(std::slice::from_ref(self), columns).remove(0)
    }
}
