//! The structs of Arrow's C data interface and of its C device data interface.
//!
//! Arrow's Rust crate has no `ArrowDeviceArray`, and its other two cannot describe device memory or
//! need a feature that DataFusion does not enable. These have the same layouts as those.
//!
//! Each is released when it is dropped. A consumer takes one over by copying its bytes and clearing
//! `release` in the original, and may do the same to a child.

use std::collections::HashMap;
use std::ffi::{CString, c_char, c_void};
use std::mem::offset_of;
use std::ptr::{self, null, null_mut};
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, TimeUnit};

use super::{DLDevice, refusal};
use crate::device::{Buffer, DeviceId, Loan};
use crate::error::Result;

const FLAG_NULLABLE: i64 = 2;

/// The type of an array. It has the layout of Arrow's `FFI_ArrowSchema`.
#[repr(C)]
#[derive(Debug)]
#[allow(missing_docs, reason = "the fields are those of the specification")]
pub struct ArrowSchema {
    pub format: *const c_char,
    pub name: *const c_char,
    pub metadata: *const c_char,
    pub flags: i64,
    pub n_children: i64,
    pub children: *mut *mut Self,
    pub dictionary: *mut Self,
    release: Option<unsafe extern "C" fn(*mut Self)>,
    private_data: *mut c_void,
}

/// An array's lengths and the device addresses of its buffers. It has the layout of Arrow's
/// `FFI_ArrowArray`.
#[repr(C)]
#[derive(Debug)]
#[allow(missing_docs, reason = "the fields are those of the specification")]
pub struct ArrowArray {
    pub length: i64,
    pub null_count: i64,
    pub offset: i64,
    pub n_buffers: i64,
    pub n_children: i64,
    pub buffers: *mut *const c_void,
    pub children: *mut *mut Self,
    pub dictionary: *mut Self,
    release: Option<unsafe extern "C" fn(*mut Self)>,
    private_data: *mut c_void,
}

/// An array, with the device that its buffers are on.
#[repr(C)]
#[derive(Debug)]
pub struct ArrowDeviceArray {
    /// The array, whose release also ends the life of `sync_event`.
    pub array: ArrowArray,
    /// The GPU's ordinal, or -1 for the CPU.
    pub device_id: i64,
    /// 1 for the CPU and 2 for a CUDA GPU.
    pub device_type: i32,
    /// Points to the `CUevent` to wait for before any buffer is read. It is null for the CPU.
    pub sync_event: *mut c_void,
    reserved: [i64; 3],
}

const _: () = {
    assert!(size_of::<ArrowSchema>() == 72 && offset_of!(ArrowSchema, release) == 56);
    assert!(size_of::<ArrowArray>() == 80 && offset_of!(ArrowArray, release) == 64);
    assert!(size_of::<ArrowDeviceArray>() == 128 && offset_of!(ArrowDeviceArray, sync_event) == 96);
};

// SAFETY: it owns all that it points to, and none of that is tied to a thread.
unsafe impl Send for ArrowSchema {}
// SAFETY: as above.
unsafe impl Send for ArrowArray {}
// SAFETY: as above.
unsafe impl Send for ArrowDeviceArray {}

/// What a `private_data` points to. Dropping it releases the children that were not moved away.
struct Private<Child, Own> {
    _children: Vec<Child>,
    pointers: Vec<*mut Child>,
    own: Own,
}

impl<Child, Own> Private<Child, Own> {
    fn leak(mut children: Vec<Child>, own: Own) -> *mut Self {
        let pointers = children.iter_mut().map(ptr::from_mut).collect();
        Box::into_raw(Box::new(Self { _children: children, pointers, own }))
    }
}

impl ArrowSchema {
    /// Describes `field`, whose type must have a [`format_of`] or be a struct of such types.
    pub(super) fn new(field: &Field) -> Result<Self> {
        type Own = Private<ArrowSchema, ([CString; 2], Option<Vec<u8>>)>;
        unsafe extern "C" fn release(schema: *mut ArrowSchema) {
            // SAFETY: the struct is live, so it still owns the box that was leaked for it.
            unsafe {
                drop(Box::from_raw((*schema).private_data.cast::<Own>()));
                (*schema).release = None;
            }
        }
        let (format, children) = match field.data_type() {
            DataType::Struct(fields) => {
                ("+s".into(), fields.iter().map(|field| Self::new(field)).collect::<Result<_>>()?)
            }
            flat => (format_of(flat).expect("the types were checked"), Vec::new()),
        };
        let text = |text: &str| CString::new(text).map_err(|why| refusal(field.name(), why));
        let texts = [text(&format)?, text(field.name())?];
        let private = Own::leak(children, (texts, encoded(field.metadata())));
        // SAFETY: it was leaked just now.
        let Private { pointers, own: ([format, name], metadata), .. } = unsafe { &mut *private };
        Ok(Self {
            format: format.as_ptr(),
            name: name.as_ptr(),
            metadata: metadata.as_ref().map_or(null(), |bytes| bytes.as_ptr().cast()),
            flags: if field.is_nullable() { FLAG_NULLABLE } else { 0 },
            n_children: pointers.len() as i64,
            children: pointers.as_mut_ptr(),
            dictionary: null_mut(),
            release: Some(release),
            private_data: private.cast(),
        })
    }
}

impl ArrowArray {
    /// Describes buffers that belong to `loan`.
    pub(super) fn new(
        loan: &Arc<Loan>,
        [length, null_count]: [usize; 2],
        buffers: &[Option<Buffer>],
        children: Vec<Self>,
    ) -> Self {
        type Own = Private<ArrowArray, (Vec<*const c_void>, Arc<Loan>)>;
        unsafe extern "C" fn release(array: *mut ArrowArray) {
            // SAFETY: the struct is live, so it still owns the box that was leaked for it.
            unsafe {
                drop(Box::from_raw((*array).private_data.cast::<Own>()));
                (*array).release = None;
            }
        }
        let addresses =
            buffers.iter().map(|buffer| buffer.as_ref().map_or(0, Buffer::address) as _);
        let private = Own::leak(children, (addresses.collect(), loan.clone()));
        // SAFETY: it was leaked just now.
        let Private { pointers, own: (addresses, _), .. } = unsafe { &mut *private };
        Self {
            length: length as i64,
            null_count: null_count as i64,
            offset: 0,
            n_buffers: addresses.len() as i64,
            n_children: pointers.len() as i64,
            buffers: addresses.as_mut_ptr(),
            children: pointers.as_mut_ptr(),
            dictionary: null_mut(),
            release: Some(release),
            private_data: private.cast(),
        }
    }
}

impl ArrowDeviceArray {
    /// `array` must hold `loan`.
    pub(super) fn new(loan: &Loan, array: ArrowArray) -> Self {
        let DLDevice { device_type, device_id } = loan.device.id().into();
        Self {
            array,
            device_id: if loan.device.id() == DeviceId::Host { -1 } else { device_id.into() },
            device_type,
            sync_event: loan.event().map_or(null(), ptr::from_ref).cast_mut().cast(),
            reserved: [0; 3],
        }
    }
}

impl Drop for ArrowSchema {
    fn drop(&mut self) {
        // SAFETY: a struct has a callback only while it is live.
        self.release.into_iter().for_each(|release| unsafe { release(self) });
    }
}

impl Drop for ArrowArray {
    fn drop(&mut self) {
        // SAFETY: a struct has a callback only while it is live.
        self.release.into_iter().for_each(|release| unsafe { release(self) });
    }
}

/// Returns the format string of a type that can be exported.
pub(super) fn format_of(data_type: &DataType) -> Option<String> {
    use DataType::*;
    let letter = |unit: &TimeUnit| match unit {
        TimeUnit::Second => 's',
        TimeUnit::Millisecond => 'm',
        TimeUnit::Microsecond => 'u',
        TimeUnit::Nanosecond => 'n',
    };
    Some(match data_type {
        Null => "n".into(),
        Boolean => "b".into(),
        Int8 => "c".into(),
        Int16 => "s".into(),
        Int32 => "i".into(),
        Int64 => "l".into(),
        UInt8 => "C".into(),
        UInt16 => "S".into(),
        UInt32 => "I".into(),
        UInt64 => "L".into(),
        Float32 => "f".into(),
        Float64 => "g".into(),
        Decimal32(precision, scale) => format!("d:{precision},{scale},32"),
        Decimal64(precision, scale) => format!("d:{precision},{scale},64"),
        Decimal128(precision, scale) => format!("d:{precision},{scale}"),
        Date32 => "tdD".into(),
        Date64 => "tdm".into(),
        Time32(unit) | Time64(unit) => format!("tt{}", letter(unit)),
        Timestamp(unit, zone) => format!("ts{}:{}", letter(unit), zone.as_deref().unwrap_or("")),
        Duration(unit) => format!("tD{}", letter(unit)),
        Utf8 => "u".into(),
        LargeUtf8 => "U".into(),
        Binary => "z".into(),
        LargeBinary => "Z".into(),
        _ => return None,
    })
}

/// Encodes metadata as the number of pairs, and then each key and value after its length.
fn encoded(metadata: &HashMap<String, String>) -> Option<Vec<u8>> {
    let count = |count: usize| (count as i32).to_ne_bytes().into_iter();
    let texts = metadata.iter().flat_map(|(key, value)| [key, value]);
    let bytes = texts.flat_map(|text| count(text.len()).chain(text.bytes()));
    (!metadata.is_empty()).then(|| count(metadata.len()).chain(bytes).collect())
}
