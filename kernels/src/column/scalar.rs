//! Single values, as arrays of one row on the host and as 128 bits on their way to or from a kernel.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BooleanArray, StringArray, make_array};
use arrow::buffer::Buffer;
use arrow::datatypes::DataType;

use super::Repr;
use crate::Result;

/// The first value of an array of a fixed-width type. Signed integers keep their sign.
pub(crate) fn scalar_bits(array: &dyn Array) -> i128 {
    let repr = Repr::of(array.data_type());
    if repr == Repr::Bool {
        return array.as_boolean_opt().is_some_and(|flags| flags.value(0)).into();
    }
    let (data, width) = (array.to_data(), repr.width());
    let mut bytes = [0; 16];
    bytes[..width].copy_from_slice(&data.buffers()[0][data.offset() * width..][..width]);
    let spare = if let Repr::Int(_) = repr { 128 - 8 * width } else { 0 };
    i128::from_le_bytes(bytes) << spare >> spare
}

/// The first value of an array of strings.
pub(crate) fn text_of(array: &dyn Array) -> &str {
    match array.data_type() {
        DataType::Utf8 => array.as_string::<i32>().value(0),
        DataType::LargeUtf8 => array.as_string::<i64>().value(0),
        _ => array.as_string_view().value(0),
    }
}

/// The reverse of [`scalar_bits`]. A string does not fit in its bits, and comes back empty.
pub(crate) fn scalar_from_bits(data_type: &DataType, bits: i128) -> Result<ArrayRef> {
    Ok(match Repr::of(data_type) {
        Repr::Bool => Arc::new(BooleanArray::from(vec![bits != 0])),
        Repr::Text => arrow::compute::cast(&StringArray::from(vec![""]), data_type)?,
        _ => {
            let data = ArrayData::builder(data_type.clone()).len(1);
            make_array(data.add_buffer(Buffer::from_vec(vec![bits])).build()?)
        }
    })
}
