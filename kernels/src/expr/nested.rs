//! Expressions of nested types. Once its inputs are bound, each is an [`Op::Nested`] of an expression
//! for each [leaf](crate::column::leaves), and no other operation ever sees a nested value.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use itertools::Itertools;

use super::{Comparison, Expr, List, Op};
use crate::column::{Column, is_nested, leaf_count, leaves, shredded, value_type};

/// Returns what an operation comes to if it takes a leaf or an element, or if it gives a nested value, which it then does
/// leaf by leaf.
pub(super) fn by_leaf(op: &Op, args: &[Expr], data_type: &DataType) -> Option<Expr> {
    let each = |leaf: &dyn Fn(usize, DataType) -> Expr| {
        let all = leaves(data_type).into_iter().enumerate();
        Some(Expr::nested(all.map(|(index, own)| leaf(index, own.data_type)).collect(), data_type))
    };
    match op {
        &Op::Leaf(index) => {
            matches!(args[0].0.op, Op::Nested).then(|| args[0].0.args[index].clone())
        }
        Op::Item => match (&args[1].0.op, args[1].0.args.as_slice()) {
            (Op::Leaf(_), _) => None,
            (Op::Deferred, [_, index, leaf]) => {
                Some(leaf.replacing(index, &args[0]).retyped(data_type))
            }
            _ => Some(args[2].clone()),
        },
        _ if !is_nested(data_type) => None,
        Op::Retype => Some(Expr::nested(args[0].leaves(), data_type)),
        Op::Case | Op::Explained(_) => {
            let all = args.iter().map(Expr::leaves).collect_vec();
            each(&|index, own| {
                let args = args.iter().zip(&all).map(|(arg, leaves)| {
                    if is_nested(arg.data_type()) { &leaves[index] } else { arg }.clone()
                });
                let args = args.collect_vec();
                match (op, &args[args.len() - 1]) {
                    (Op::Explained(_), value) if !value.can_fail() => value.clone(),
                    _ => Expr::new(op.clone(), args, own),
                }
            })
        }
        Op::Parameter(whole) => each(&|index, own| {
            let whole = whole.clone();
            let leaf = move || Ok(shredded(&whole()?)?.swap_remove(index));
            Expr::new(Op::Parameter(Arc::new(leaf)), vec![], own)
        }),
        _ => None,
    }
}

impl Expr {
    /// Returns a value of any type from its leaves.
    pub(crate) fn nested(mut leaves: Vec<Expr>, data_type: &DataType) -> Self {
        if is_nested(data_type) {
            Self::new(Op::Nested, leaves, data_type.clone())
        } else {
            leaves.remove(0)
        }
    }

    /// Returns a constant of any type, from an array of one value.
    pub(super) fn nested_constant(value: &ArrayRef) -> Result<Self, arrow::error::ArrowError> {
        Ok(Self::nested(
            shredded(value)?.into_iter().map(Self::constant).collect(),
            value.data_type(),
        ))
    }

    /// Returns each leaf. A value that is not nested is its own.
    pub fn leaves(&self) -> Vec<Expr> {
        match self.0.op {
            Op::Nested => self.0.args.clone(),
            _ if !is_nested(self.data_type()) => vec![self.clone()],
            _ => leaves(self.data_type())
                .into_iter()
                .enumerate()
                .map(|(index, leaf)| Self::new(Op::Leaf(index), vec![self.clone()], leaf.data_type))
                .collect(),
        }
    }

    /// Returns it as the type that it was [narrowed](crate::narrowed) from, with nulls for the leaves that
    /// it lacks.
    pub fn widened(&self, data_type: &DataType, has_leaf: &[bool]) -> Self {
        let mut own = self.leaves().into_iter();
        let all = leaves(data_type).into_iter().zip(has_leaf).map(|(leaf, &has)| {
            has.then(|| own.next()).flatten().unwrap_or_else(|| Self::null(&leaf.data_type))
        });
        Self::nested(all.collect(), data_type)
    }

    /// Returns whether it is a list that has the length of an input of a fixed size, as a cast of that does.
    pub fn was_of_fixed_size(&self) -> bool {
        let head = self.head();
        matches!(head.0.op, Op::Leaf(0))
            && matches!(head.0.args[0].data_type(), DataType::FixedSizeList(..))
    }

    /// Returns its first leaf, which is null where it is. For a list, that is its length.
    pub fn head(&self) -> Self {
        self.leaves().swap_remove(0)
    }

    /// Returns the value in row `index` of a column, given its leaves as a batch has them.
    pub(crate) fn load_leaves(leaves: &[Column], index: &Expr) -> Self {
        let loads = leaves.iter().map(|leaf| Self::load(leaf.clone(), index));
        Self::nested(loads.collect(), &leaves[0].data_type)
    }

    /// Returns the fields of a struct, or nothing for another type. As in Arrow, a field need not be null
    /// where its struct is.
    pub fn fields(&self) -> Vec<Expr> {
        let DataType::Struct(fields) = self.data_type() else { return Vec::new() };
        let mut leaves = self.leaves().into_iter().skip(1);
        let types = fields.iter().map(|field| value_type(field.data_type()));
        types
            .map(|own| Self::nested(leaves.by_ref().take(leaf_count(own)).collect(), own))
            .collect()
    }

    /// Returns a struct, which is null where `head` is.
    pub(crate) fn struct_of(head: Expr, fields: &[Expr], data_type: &DataType) -> Self {
        Self::nested(
            [head].into_iter().chain(fields.iter().flat_map(Self::leaves)).collect(),
            data_type,
        )
    }

    /// Returns whether two values of one type are equal, where nulls equal each other at every level.
    pub(crate) fn is_same(&self, other: &Expr) -> Self {
        let heads = self.head().is(Comparison::NotDistinct, other.head());
        let inner = match (List::of(self), List::of(other)) {
            (Some(own), Some(other)) => {
                let differs = |index: &Expr| !own.at(index).is_same(&other.at(index));
                Some(Self::find(Self::index(0), own.length.clone(), differs).is_null())
            }
            _ => self
                .fields()
                .iter()
                .zip(other.fields())
                .map(|(a, b)| a.is_same(&b))
                .reduce(Self::and),
        };
        inner.into_iter().fold(heads, |heads, inner| heads.and(self.clone().is_null().or(inner)))
    }

    /// Returns `None` unless it compares two nested values of one type for equality. They must have no
    /// floats, as DataFusion's operators differ on which zeros are equal.
    pub(super) fn nested_equality(&self, comparison: Comparison, other: &Expr) -> Option<Self> {
        fn has_floats(value: &Expr) -> bool {
            let inner =
                List::of(value).map_or_else(|| value.fields(), |list| vec![list.at(&list.length)]);
            value.data_type().is_floating() || inner.iter().any(has_floats)
        }
        (is_nested(self.data_type()) && self.data_type() == other.data_type() && !has_floats(self))
            .then_some(())?;
        let are_present = !self.clone().is_null().or(other.clone().is_null());
        match comparison {
            Comparison::NotDistinct => Some(self.is_same(other)),
            Comparison::Equal => Some(self.is_same(other).only_when(are_present)),
            Comparison::NotEqual => Some((!self.is_same(other)).only_when(are_present)),
            _ => None,
        }
    }

    /// Returns the leaves of nested inputs that `exprs` read, as pairs of an input and a leaf.
    pub fn leaves_read<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<(usize, usize)> {
        let leaves = exprs.into_iter().flat_map(Self::leaves).collect_vec();
        let read = Self::nodes_of(&leaves).filter_map(|node| match node.0.op {
            Op::Leaf(leaf) => Some((node.0.args[0].as_input()?, leaf)),
            _ => None,
        });
        read.collect()
    }
}
