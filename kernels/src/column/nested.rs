//! How structs, lists and maps are held: as flat columns, their *leaves*.
//!
//! | Type | Leaves |
//! |---|---|
//! | struct | A `Boolean` that is null where the struct is, and then the leaves of each field |
//! | list, map | Its length as a `UInt32`, null where the list is, and then its *parts* |
//!
//! A part is one buffer of Arrow's child array. Each row holds a view of its own range of that
//! buffer, in the form of a `Binary` value, whose address and size play the role of the offsets:
//!
//! ```text
//!  List<Utf8>    length   nulls   starts   bytes
//!  ['ab', 'c']   2        ─       0 2      abc
//!  [NULL, 'de']  2        1 0     3 3      de
//! ```
//!
//! Each leaf of the element type has up to three parts:
//!
//! | Part | Holds for each element | Is absent for |
//! |---|---|---|
//! | nulls | A byte that is 1 for a null. Missing bytes count as 0 | The parts of an inner list |
//! | starts | A `u32`, where its bytes start. Only their differences matter | Values of a fixed width |
//! | values | Its bytes, at the type's full width | The first leaf of a struct |
//!
//! So filters, joins, sorts, spills and cached tables treat leaves as any other columns, and move no
//! element. The parts of a null list are arbitrary. The device side is `list.cuh`.

use arrow::datatypes::{DataType, FieldRef};

use super::{Repr, value_type};

/// Past these, a type is refused. Each level of lists doubles the leaves within it.
const MAX_LEAVES: usize = 4096;
const MAX_DEPTH: usize = 64;

pub(crate) const PART_TYPE: DataType = DataType::LargeBinary;

/// One flat column of a nested type.
#[derive(Clone)]
pub(crate) struct Leaf {
    pub data_type: DataType,
    /// The parts that it has in a list.
    pub parts: &'static [Part],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    Nulls,
    Starts,
    Values,
}

impl Leaf {
    fn of_values(data_type: &DataType) -> Self {
        let parts: &[Part] = match Repr::of(data_type) {
            Repr::String => &[Part::Nulls, Part::Starts, Part::Values],
            _ => &[Part::Nulls, Part::Values],
        };
        Self { data_type: data_type.clone(), parts }
    }

    /// Returns whether it is a part of a list.
    pub fn is_part(&self) -> bool {
        !self.parts.contains(&Part::Nulls)
    }
}

/// Returns the elements' field, if the type is a list of any kind or a map.
pub fn item_of(data_type: &DataType) -> Option<&FieldRef> {
    use DataType::*;
    match value_type(data_type) {
        List(item)
        | LargeList(item)
        | ListView(item)
        | LargeListView(item)
        | FixedSizeList(item, _)
        | Map(item, _) => Some(item),
        _ => None,
    }
}

pub(crate) fn is_nested(data_type: &DataType) -> bool {
    value_type(data_type).is_nested()
}

/// Returns the type of its first leaf, which is null where it is.
pub(crate) fn head_type(data_type: &DataType) -> &DataType {
    match value_type(data_type) {
        DataType::Struct(_) => &DataType::Boolean,
        other if item_of(other).is_some() => &DataType::UInt32,
        other => other,
    }
}

/// A type that is not nested is its own one leaf.
pub(crate) fn leaves(data_type: &DataType) -> Vec<Leaf> {
    let head = Leaf::of_values(head_type(data_type));
    if let DataType::Struct(fields) = value_type(data_type) {
        let inner = fields.iter().flat_map(|field| leaves(field.data_type()));
        return [Leaf { parts: &[Part::Nulls], ..head }].into_iter().chain(inner).collect();
    }
    let part = Leaf { data_type: PART_TYPE, parts: &[Part::Starts, Part::Values] };
    [head].into_iter().chain(parts(data_type).map(|_| part.clone())).collect()
}

/// Returns what each part of a list holds.
pub(crate) fn parts(data_type: &DataType) -> impl Iterator<Item = Part> {
    let inner = item_of(data_type).into_iter().flat_map(|item| leaves(item.data_type()));
    inner.flat_map(|leaf| leaf.parts).copied()
}

/// Returns how many flat columns hold a column of this type.
pub fn leaf_count(data_type: &DataType) -> usize {
    if is_nested(data_type) { leaves(data_type).len() } else { 1 }
}

/// Returns the type of each flat column that holds columns of `types`. The first leaf of a nested
/// column has the type of the whole.
pub(crate) fn flat_types(types: &[DataType]) -> Vec<DataType> {
    let flat = types.iter().flat_map(|data_type| {
        let rest = leaves(data_type).into_iter().skip(1).map(|leaf| leaf.data_type);
        [data_type.clone()].into_iter().chain(rest)
    });
    flat.collect()
}

/// Returns a type without the fields of structs none of whose leaves `is_read`, and whether it still has
/// each leaf. A struct keeps at least one field, and a map all that is in it.
pub fn narrowed(data_type: &DataType, is_read: &[bool]) -> (DataType, Vec<bool>) {
    use DataType::*;
    let with_type =
        |field: &FieldRef, own: DataType| FieldRef::new(field.as_ref().clone().with_data_type(own));
    let mut rest = &is_read[1..];
    match data_type {
        Struct(fields) => {
            let (mut kept, mut has_leaf) = (Vec::new(), vec![true]);
            for field in fields {
                let is_last_chance = kept.is_empty() && !rest.contains(&true);
                let own =
                    rest.split_off(..leaf_count(field.data_type())).expect("each leaf has a flag");
                let is_kept = own.contains(&true) || is_last_chance;
                let (inner, leaves) = narrowed(field.data_type(), own);
                kept.extend(is_kept.then(|| with_type(field, inner)));
                has_leaf.extend(leaves.into_iter().map(|has| has && is_kept));
            }
            (Struct(kept.into()), has_leaf)
        }
        List(item) | LargeList(item) => {
            let sizes = leaves(item.data_type()).into_iter().map(|leaf| leaf.parts.len());
            let is_read = sizes
                .clone()
                .map(|size| rest.split_off(..size).is_some_and(|own| own.contains(&true)));
            let (inner, has_leaf) = narrowed(item.data_type(), &is_read.collect::<Vec<_>>());
            let has_part = has_leaf.into_iter().zip(sizes).flat_map(|(has, size)| vec![has; size]);
            let list = if matches!(data_type, List(_)) { List } else { LargeList };
            (list(with_type(item, inner)), [true].into_iter().chain(has_part).collect())
        }
        other => (other.clone(), vec![true; is_read.len()]),
    }
}

/// Returns whether a nested type has leaves, and not too many. A union has none, and an encoded
/// child would lose its dictionary or its runs.
pub(super) fn has_leaves(data_type: &DataType) -> bool {
    /// Returns its leaves, and the parts that they have in a list.
    fn count(data_type: &DataType, depth: usize) -> Option<[usize; 2]> {
        use DataType::*;
        let [leaves, parts] = match (data_type, item_of(data_type)) {
            (Union(..) | Dictionary(..) | RunEndEncoded(..), _) => return None,
            _ if depth > MAX_DEPTH => return None,
            (Struct(fields), _) => fields.iter().try_fold([1, 1], |[leaves, parts], field| {
                count(field.data_type(), depth + 1).map(|own| [leaves + own[0], parts + own[1]])
            })?,
            (_, Some(item)) => {
                count(item.data_type(), depth + 1).map(|[_, parts]| [1 + parts, 2 + 2 * parts])?
            }
            _ => Repr::try_of(data_type).map(|_| [1, Leaf::of_values(data_type).parts.len()])?,
        };
        (leaves <= MAX_LEAVES).then_some([leaves, parts])
    }
    count(data_type, 0).is_some()
}
