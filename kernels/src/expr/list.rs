//! Reads and builds lists, whose [parts](crate::column::leaves) are strings of bytes.
//!
//! A list is built from *pieces*. An element has a piece for each part, and a part is the concatenation
//! of the elements' pieces. For the starts, a piece is the element's size, and a last step sums those.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, LargeBinaryArray};
use arrow::compute::cast;
use arrow::datatypes::DataType::{self, Boolean, UInt32};
use itertools::Itertools;

use super::{Arithmetic, Comparison, Expr, Failure, Function, Op};
use crate::column::{Leaf, PART_TYPE, Part, Repr, assembled, item_of, leaves, parts, value_type};

pub(super) fn helper(name: impl Into<String>) -> Function {
    Function::new("list.cuh", name)
}

/// A list or a map in an expression.
#[derive(Clone)]
pub struct List {
    /// It is null for a null list.
    pub(crate) length: Expr,
    pub(crate) item: DataType,
    pub(super) parts: Vec<Expr>,
}

/// The parts of one leaf of a list's elements.
struct LeafParts {
    leaf: Leaf,
    nulls: Option<Expr>,
    starts: Option<Expr>,
    values: Option<Expr>,
}

impl LeafParts {
    /// Returns the bytes of the values of `count` elements from `first` on.
    fn range(&self, first: &Expr, count: &Expr, data_type: &DataType) -> Option<Expr> {
        let (values, width) = (self.values.clone()?, Repr::of(&self.leaf.data_type).width());
        Some(match self.starts.clone() {
            Some(starts) => helper("variable_range")
                .of(vec![values, starts, first.clone(), count.clone()], data_type.clone()),
            None => fixed_range(&values, width, first, count),
        })
    }
}

fn fixed_range(part: &Expr, width: usize, first: &Expr, count: &Expr) -> Expr {
    helper(format!("fixed_range<{width}>"))
        .of(vec![part.clone(), first.clone(), count.clone()], PART_TYPE)
}

/// Returns the bytes of a value of a fixed width, which are zeros for a null.
fn bytes_of(value: &Expr) -> Expr {
    let repr = Repr::of(value.data_type());
    let function = match repr.width() {
        16 => helper("wide_bytes_of").building_string(),
        width => helper(format!("bytes_of<{repr}>")).bounded(width as u128),
    };
    function.of(vec![value.clone()], PART_TYPE).or_if_null(Expr::zero_bytes(repr.width()))
}

/// Some elements that are to be part of a list: their number, and each of their pieces joined.
pub(crate) struct Elements {
    count: Expr,
    joined: Vec<Expr>,
}

impl Elements {
    /// Returns `element`, unless `is_kept` is given and is not true.
    pub fn one(element: &Expr, is_kept: Option<Expr>) -> Self {
        let or_else = |value: Expr, nothing: Expr| match &is_kept {
            Some(is_kept) => value.when(is_kept.clone(), nothing),
            None => value,
        };
        let joined =
            Expr::pieces(element).into_iter().map(|piece| or_else(piece, Expr::zero_bytes(0)));
        Self { count: or_else(Expr::index(1), Expr::index(0)), joined: joined.collect() }
    }

    /// Returns the elements that `each` gives for the indices below `count`, or null if that is.
    pub fn for_each(count: &Expr, each: impl FnOnce(&Expr) -> Self) -> Self {
        let index = Expr::variable(UInt32);
        let Self { count: own, joined } = each(&index);
        let joined = joined.into_iter().map(|piece| Expr::joined(count, &index, piece)).collect();
        let count = match own.as_constant() {
            Some(_) => count.clone().combine(Arithmetic::Multiply, own),
            None => Expr::fold(count, &index, Expr::index(0), |total| total.clone().plus(own)),
        };
        Self { count, joined }
    }

    /// Returns all of `groups` in order. There must be one.
    pub fn chain(groups: Vec<Self>) -> Self {
        let concatenated = |piece: usize| {
            let pieces = groups.iter().map(|group| group.joined[piece].clone()).collect();
            Function::new("concat.cuh", "concatenated").building_string().of(pieces, PART_TYPE)
        };
        Self {
            count: groups
                .iter()
                .map(|group| group.count.clone())
                .tree_reduce(Expr::plus)
                .expect("there is one"),
            joined: (0..groups[0].joined.len()).map(concatenated).collect(),
        }
    }

    pub fn into_list(self, data_type: &DataType) -> Expr {
        Expr::list_of_pieces(self.count, self.joined, data_type)
    }
}

impl Expr {
    pub(crate) fn zero_bytes(count: usize) -> Self {
        Self::constant(Arc::new(LargeBinaryArray::from_vec(vec![&vec![0; count]])))
    }

    /// Returns what an element adds to each part of a list. No piece is null.
    pub(crate) fn pieces(element: &Expr) -> Vec<Expr> {
        let mut pieces = Vec::new();
        for (leaf, value) in leaves(element.data_type()).iter().zip(element.leaves()) {
            let string = || value.clone().retyped(&PART_TYPE).or_if_null(Expr::zero_bytes(0));
            pieces.extend(leaf.parts.iter().map(|part| match part {
                Part::Nulls => bytes_of(&value.clone().is_null()),
                Part::Starts => helper("size_as_bytes").bounded(4).of(vec![string()], PART_TYPE),
                Part::Values if leaf.parts.contains(&Part::Starts) => string(),
                Part::Values => bytes_of(&value),
            }));
        }
        pieces
    }

    /// Returns a list of `count` elements, given the concatenation of each of their pieces.
    pub(crate) fn list_of_pieces(count: Expr, joined: Vec<Expr>, list_type: &DataType) -> Self {
        let parts = parts(list_type).zip_eq(joined).map(|(part, joined)| match part {
            Part::Starts => helper("starts_of").building_string().of(vec![joined], PART_TYPE),
            _ => joined,
        });
        Self::nested([count].into_iter().chain(parts).collect(), list_type)
    }

    /// Returns this value, and fails in the rows where `condition` is false. It is null where that is.
    pub(crate) fn requiring(self, condition: Expr) -> Self {
        self.only_when(helper("is_true").failing(Failure::Error).of(vec![condition], Boolean))
    }
}

impl List {
    /// Returns `None` for another type.
    pub fn of(list: &Expr) -> Option<Self> {
        let item = value_type(item_of(list.data_type())?.data_type()).clone();
        let mut parts = list.leaves();
        Some(Self { length: parts.remove(0), item, parts })
    }

    pub(super) fn into_expr(self, data_type: &DataType) -> Expr {
        Expr::nested([self.length].into_iter().chain(self.parts).collect(), data_type)
    }

    /// Returns its elements, if it is a constant that is not null.
    pub(super) fn constant_elements(&self) -> Option<ArrayRef> {
        let parts =
            self.parts.iter().map(|part| cast(part.as_constant()?, &DataType::BinaryView).ok());
        let leaves = [self.length.as_constant().cloned()].into_iter().chain(parts);
        let list_type = DataType::new_large_list(self.item.clone(), true);
        let list =
            assembled(&mut leaves.collect::<Option<Vec<_>>>()?.into_iter(), &list_type).ok()?;
        list.as_list::<i64>().iter().next()?
    }

    fn by_leaf(&self) -> impl Iterator<Item = LeafParts> {
        let mut parts = self.parts.iter().cloned();
        leaves(&self.item).into_iter().map(move |leaf| {
            let [nulls, starts, values] = [Part::Nulls, Part::Starts, Part::Values]
                .map(|part| leaf.parts.contains(&part).then(|| parts.next())?);
            LeafParts { leaf, nulls, starts, values }
        })
    }

    /// Returns its length, which is zero for a null list.
    pub(crate) fn count(&self) -> Expr {
        self.length.clone().or_if_null(Expr::index(0))
    }

    /// Returns the element at `index`, a `UInt32` that must be below the length, or null.
    pub(crate) fn at(&self, index: &Expr) -> Expr {
        let read = |name: String, part: &Expr, data_type: &DataType| {
            helper(name).of(vec![part.clone(), index.clone()], data_type.clone())
        };
        let leaves = self.by_leaf().map(|own| {
            let data_type = &own.leaf.data_type;
            let value = match (&own.values, Repr::of(data_type)) {
                (None, _) => Expr::boolean(true),
                (_, Repr::String) => {
                    own.range(index, &Expr::index(1), data_type).expect("it has values")
                }
                (Some(values), Repr::Bool) => read("flag_at".into(), values, data_type),
                (Some(values), repr) => read(format!("element<{repr}>"), values, data_type),
            };
            let is_null = own.nulls.iter().map(|nulls| read("flag_at".into(), nulls, &Boolean));
            let value = is_null.fold(value, |value, is_null| value.only_when(!is_null));
            let part = own.values.or(own.nulls).expect("every leaf has one of them");
            Expr::new(Op::Item, vec![index.clone(), part, value], own.leaf.data_type)
        });
        Expr::nested(leaves.collect(), &self.item)
    }

    /// Returns the element at `index`, from 0, or null past the end.
    pub fn get(&self, index: &Expr) -> Expr {
        self.at(&index.clone().only_when(index.clone().is(Comparison::Less, self.length.clone())))
    }

    /// Returns `count` elements from `first` on, with no copy.
    pub(super) fn slice(&self, first: &Expr, count: &Expr) -> Self {
        let parts = self.by_leaf().flat_map(|own| {
            let nulls = own.nulls.as_ref().map(|nulls| fixed_range(nulls, 1, first, count));
            let starts = own.starts.as_ref().map(|starts| fixed_range(starts, 4, first, count));
            [nulls, starts, own.range(first, count, &PART_TYPE)].into_iter().flatten()
        });
        Self { length: count.clone(), item: self.item.clone(), parts: parts.collect() }
    }

    /// Returns the list of one field of its elements, which are structs.
    pub(super) fn field(&self, index: usize) -> Option<Self> {
        let DataType::Struct(fields) = &self.item else { return None };
        let size = |field: usize| -> usize {
            leaves(fields[field].data_type()).iter().map(|leaf| leaf.parts.len()).sum()
        };
        let parts = self.parts[1 + (0..index).map(size).sum::<usize>()..][..size(index)].to_vec();
        Some(Self { length: self.length.clone(), item: fields[index].data_type().clone(), parts })
    }

    /// Returns its elements, of which a null list has none.
    pub(super) fn elements(&self) -> Elements {
        Elements::for_each(&self.count(), |index| Elements::one(&self.at(index), None))
    }

    /// Returns the first index from `first` on whose element passes `test`, or else null.
    pub(super) fn find(&self, first: Expr, test: impl FnOnce(Expr) -> Expr) -> Expr {
        Expr::find(first, self.length.clone(), |index| test(self.at(index)))
    }
}
