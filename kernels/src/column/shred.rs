//! Splits a nested Arrow array into its [leaves](super::nested), and puts one together again.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryViewArray, BooleanArray, ByteView,
    FixedSizeListArray, Int64Array, LargeBinaryArray, LargeListArray, MapArray, NullArray,
    StructArray, UInt32Array, make_array, make_view,
};
use arrow::buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer, OffsetBuffer};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, UInt32Type};
use arrow::error::ArrowError;
use itertools::Itertools;

use super::encoding::{decoded, encoded_type};
use super::nested::{Leaf, Part, is_nested, item_of, leaf_count, leaves};
use super::{Repr, encoded, strings, value_type, values_of, with_layout};

type Result<T> = std::result::Result<T, ArrowError>;

/// Returns an array for each leaf. They share the buffers of `array` wherever they can.
pub(crate) fn shredded(array: &ArrayRef) -> Result<Vec<ArrayRef>> {
    if !is_nested(array.data_type()) {
        return Ok(vec![array.clone()]);
    }
    let array = values_of(array)?;
    let nulls = array.nulls().cloned();
    if let Some(fields) = array.as_struct_opt() {
        let head: ArrayRef =
            Arc::new(BooleanArray::new(BooleanBuffer::new_set(array.len()), nulls));
        let inner = fields.columns().iter().map(shredded).flatten_ok();
        return [Ok(head)].into_iter().chain(inner).collect();
    }
    let (offsets, elements) = list_parts(&array)?;
    let lengths = offsets.lengths().map(|length| i32::try_from(length).map(i32::cast_unsigned));
    let lengths: Vec<u32> =
        lengths.try_collect().map_err(|_| ArrowError::OffsetOverflowError(elements.len()))?;
    let mut all: Vec<ArrayRef> = vec![Arc::new(UInt32Array::new(lengths.into(), nulls))];
    for (leaf, values) in leaves(elements.data_type()).iter().zip(shredded(&elements)?) {
        let values = match Repr::of(&leaf.data_type) {
            Repr::String => cast(&encoded(&values)?, &DataType::LargeBinary)?,
            _ => encoded(&values)?,
        };
        all.extend(leaf.parts.iter().map(|&part| Arc::new(views(part, &values, &offsets)) as _));
    }
    Ok(all)
}

/// Returns the arrays of each leaf, for some arrays of `data_type`.
pub(crate) fn shredded_all(
    arrays: &[ArrayRef],
    data_type: &DataType,
) -> Result<Vec<Vec<ArrayRef>>> {
    let mut all = vec![Vec::new(); leaf_count(data_type)];
    for array in arrays {
        all.iter_mut().zip(shredded(array)?).for_each(|(own, leaf)| own.push(leaf));
    }
    Ok(all)
}

/// Returns the bytes of the long views in an array. Within a list, each element has its own copy of them
/// on the device, however many share them here.
pub(crate) fn view_bytes(array: &ArrayRef, is_in_list: bool) -> usize {
    match array.data_type() {
        DataType::Utf8View | DataType::BinaryView if is_in_list => strings(array).long_bytes(),
        DataType::Utf8View | DataType::BinaryView => strings(array).heap_bytes(),
        DataType::Struct(_) => {
            array.as_struct().columns().iter().map(|field| view_bytes(field, is_in_list)).sum()
        }
        list if list == value_type(list) && item_of(list).is_some() => {
            list_parts(array).map_or(0, |(_, elements)| view_bytes(&elements, true))
        }
        _ => 0,
    }
}

/// Returns the offsets of a list of any kind from zero, and the elements that they span.
fn list_parts(array: &ArrayRef) -> Result<(OffsetBuffer<i64>, ArrayRef)> {
    let widened = |offsets: &[i32]| offsets.iter().copied().map(i64::from).collect_vec();
    let (offsets, elements): (Vec<i64>, ArrayRef) = if let Some(map) = array.as_map_opt() {
        (widened(map.offsets()), Arc::new(map.entries().clone()))
    } else if let Some(list) = array.as_list_opt::<i32>() {
        (widened(list.offsets()), list.values().clone())
    } else if let Some(list) = array.as_fixed_size_list_opt() {
        let size = i64::from(list.value_length());
        ((0..=list.len() as i64).map(|row| row * size).collect(), list.values().clone())
    } else {
        let item = item_of(array.data_type()).expect("it is a list");
        let list = cast(array, &DataType::LargeList(item.clone()))?;
        (list.as_list::<i64>().offsets().to_vec(), list.as_list::<i64>().values().clone())
    };
    let (first, end) = (offsets[0], offsets[offsets.len() - 1]);
    let offsets = OffsetBuffer::new(offsets.iter().map(|offset| offset - first).collect());
    Ok((offsets, elements.slice(first as usize, (end - first) as usize)))
}

/// Returns each list's range of one part of `values`, in which strings are `LargeBinary`.
fn views(part: Part, values: &ArrayRef, offsets: &OffsetBuffer<i64>) -> LargeBinaryArray {
    let ranges = |bytes: Buffer, place: &dyn Fn(i64) -> i64| {
        LargeBinaryArray::new(
            OffsetBuffer::new(offsets.iter().map(|&at| place(at)).collect()),
            bytes,
            None,
        )
    };
    let bytes_of = |flags: &BooleanBuffer| flags.iter().map(u8::from).collect_vec().into();
    match (part, values.as_binary_opt::<i64>(), Repr::of(values.data_type())) {
        (Part::Nulls, ..) => match values.logical_nulls().filter(|nulls| nulls.null_count() > 0) {
            Some(nulls) => ranges(bytes_of(&!nulls.inner()), &|at| at),
            None => ranges(Buffer::default(), &|_| 0),
        },
        (Part::Starts, Some(strings), _) => {
            ranges(strings.offsets().iter().map(|&start| start as u32).collect(), &|at| 4 * at)
        }
        (_, Some(strings), _) => {
            ranges(strings.values().clone(), &|at| strings.offsets()[at as usize])
        }
        (.., Repr::Bool) => match values.as_boolean_opt() {
            Some(flags) => ranges(bytes_of(flags.values()), &|at| at),
            None => ranges(vec![0u8; values.len()].into(), &|at| at),
        },
        (.., repr) => {
            let (data, width) = (values.to_data(), repr.width());
            ranges(data.buffers()[0].slice(data.offset() * width), &|at| at * width as i64)
        }
    }
}

/// Takes the leaves of one column of `data_type` from `arrays`, and returns that column. The parts of lists
/// must be `BinaryView`s.
pub(crate) fn assembled(
    arrays: &mut dyn Iterator<Item = ArrayRef>,
    data_type: &DataType,
) -> Result<ArrayRef> {
    let head = arrays.next().expect("there is an array for each leaf");
    let nulls = head.nulls().cloned();
    let whole: ArrayRef = match (value_type(data_type), item_of(data_type)) {
        (DataType::Struct(fields), _) => {
            let inner = fields.iter().map(|field| assembled(arrays, field.data_type()));
            let (fields, inner) = (fields.clone(), inner.try_collect()?);
            Arc::new(StructArray::try_new_with_length(fields, inner, nulls, head.len())?)
        }
        (list_type, Some(item)) => {
            let lengths = head.as_primitive::<UInt32Type>().iter();
            let lengths = lengths.map(|length| length.unwrap_or(0) as usize).collect_vec();
            let inner = leaves(item.data_type()).into_iter().map(|leaf| {
                elements(&leaf, &arrays.take(leaf.parts.len()).collect_vec(), &lengths)
            });
            let inner: Vec<ArrayRef> = inner.try_collect()?;
            let inner = assembled(&mut inner.into_iter(), item.data_type())?;
            if let &DataType::Map(_, is_sorted) = list_type {
                let (offsets, entries) = (OffsetBuffer::from_lengths(lengths), inner.as_struct());
                Arc::new(MapArray::try_new(
                    item.clone(),
                    offsets,
                    entries.clone(),
                    nulls,
                    is_sorted,
                )?)
            } else {
                let offsets = OffsetBuffer::from_lengths(lengths);
                list_as(LargeListArray::try_new(item.clone(), offsets, inner, nulls)?, list_type)?
            }
        }
        _ => return Ok(head),
    };
    with_layout(whole, data_type)
}

/// Converts `list` to another kind of list, in which a null may take up elements too.
fn list_as(list: LargeListArray, data_type: &DataType) -> Result<ArrayRef> {
    let &DataType::FixedSizeList(ref item, size) = data_type else { return cast(&list, data_type) };
    let places = list.offsets().iter().take(list.len()).enumerate().flat_map(|(row, &first)| {
        let is_valid = list.is_valid(row);
        (first..first + i64::from(size)).map(move |place| is_valid.then_some(place))
    });
    let elements = match list.null_count() {
        0 => list.values().clone(),
        _ => take(list.values(), &Int64Array::from_iter(places), None)?,
    };
    let (item, nulls) = (item.clone(), list.nulls().cloned());
    Ok(Arc::new(FixedSizeListArray::try_new_with_length(item, size, elements, nulls, list.len())?))
}

/// Returns one leaf of all the elements of some lists, from its `parts`.
fn elements(leaf: &Leaf, parts: &[ArrayRef], lengths: &[usize]) -> Result<ArrayRef> {
    let count = lengths.iter().sum();
    let part = |wanted: Part| {
        Some(parts[leaf.parts.iter().position(|&part| part == wanted)?].as_binary_view())
    };
    let ranges = |wanted: Part| {
        let ranges =
            part(wanted)?.iter().map(Option::unwrap_or_default).zip(lengths.iter().copied());
        Some(ranges.filter(|&(_, length)| length > 0))
    };
    let nulls = ranges(Part::Nulls).filter(|all| all.clone().any(|(flags, _)| flags.contains(&1)));
    let nulls = nulls.map(|all| {
        let each = |(flags, length): (&[u8], usize)| {
            (0..length).map(|index| flags.get(index) != Some(&1)).collect_vec()
        };
        NullBuffer::from_iter(all.flat_map(each))
    });
    let data_type = encoded_type(&leaf.data_type);
    if let Some((starts, bytes)) = part(Part::Starts).zip(part(Part::Values)) {
        let views = cut_into_strings(starts, bytes, lengths, nulls)?;
        return match data_type {
            // SAFETY: strings come from Arrow, and kernels write and cut only whole characters.
            DataType::Utf8View => Ok(Arc::new(unsafe { views.to_string_view_unchecked() })),
            _ if leaf.is_part() || data_type == DataType::BinaryView => Ok(Arc::new(views)),
            _ => {
                decoded(cast(&cast(&views, &DataType::LargeBinary)?, &data_type)?, &leaf.data_type)
            }
        };
    }
    let Some(all) = ranges(Part::Values) else {
        return Ok(Arc::new(BooleanArray::new(BooleanBuffer::new_set(count), nulls)));
    };
    let mut bytes = MutableBuffer::new(all.clone().map(|(own, _)| own.len()).sum());
    all.for_each(|(own, _)| bytes.extend_from_slice(own));
    let array: ArrayRef = match data_type {
        DataType::Null => Arc::new(NullArray::new(count)),
        DataType::Boolean => {
            Arc::new(BooleanArray::new(bytes.iter().map(|&byte| byte != 0).collect(), nulls))
        }
        _ => make_array(
            ArrayData::builder(data_type)
                .len(count)
                .nulls(nulls)
                .add_buffer(bytes.into())
                .build()?,
        ),
    };
    decoded(array, &leaf.data_type)
}

/// Returns a view of each element of some lists of strings, in the buffers of their `bytes`.
fn cut_into_strings(
    starts: &BinaryViewArray,
    bytes: &BinaryViewArray,
    lengths: &[usize],
    nulls: Option<NullBuffer>,
) -> Result<BinaryViewArray> {
    let views = lengths.iter().positions(|&length| length > 0).flat_map(|row| {
        let (all, place) = (bytes.value(row), ByteView::from(bytes.views()[row]));
        let starts = starts.value(row).as_chunks().0.iter().copied().map(u32::from_le_bytes);
        let first = starts.clone().next().unwrap_or(0);
        let ends = starts.map(move |start| start.wrapping_sub(first)).chain([all.len() as u32]);
        ends.tuple_windows().map(move |(start, end)| {
            // A list whose bytes are inline has no offset, and nor do its elements need one.
            let offset = place.offset.wrapping_add(start);
            make_view(&all[start as usize..end as usize], place.buffer_index, offset)
        })
    });
    BinaryViewArray::try_new(views.collect(), bytes.data_buffers().to_vec(), nulls)
}
