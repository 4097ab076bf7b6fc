//! Describes a [`Tensor`] in the structs of DLPack's `dlpack.h`, whose names they keep.

use std::ffi::c_void;
use std::mem::offset_of;
use std::ptr::{NonNull, null_mut};

use super::Tensor;
use crate::column::Repr;
use crate::device::{ConsumerStream, DeviceId};
use crate::error::Result;

/// Where a tensor's memory is.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DLDevice {
    /// 1 for the CPU and 2 for a CUDA GPU. Arrow's device interface has the same numbers.
    pub device_type: i32,
    /// The GPU's ordinal, or 0 for the CPU.
    pub device_id: i32,
}

impl From<DeviceId> for DLDevice {
    fn from(device: DeviceId) -> Self {
        match device {
            DeviceId::Host => Self { device_type: 1, device_id: 0 },
            DeviceId::Cuda(ordinal) => Self { device_type: 2, device_id: ordinal.into() },
        }
    }
}

/// The type of a tensor's elements.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DLDataType {
    /// 0 for a signed integer, 1 for an unsigned one, 2 for a float and 6 for a boolean.
    pub code: u8,
    /// The size of an element, which is 8 for a boolean.
    pub bits: u8,
    /// Always 1.
    pub lanes: u16,
}

/// A view of a tensor.
#[repr(C)]
#[derive(Debug)]
pub struct DLTensor {
    /// The device address of the first element, or null if there is none.
    pub data: *mut c_void,
    /// Where that address is.
    pub device: DLDevice,
    /// The number of dimensions.
    pub ndim: i32,
    /// The type of the elements.
    pub dtype: DLDataType,
    /// The size of each dimension.
    pub shape: *mut i64,
    /// The step along each dimension, in elements.
    pub strides: *mut i64,
    /// Always 0.
    pub byte_offset: u64,
}

/// The version of DLPack that a tensor follows.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DLPackVersion {
    /// Changes with the layout of the structs.
    pub major: u32,
    /// Changes when an enumeration gains a value.
    pub minor: u32,
}

/// A tensor and the way to give it back, as in a Python capsule named `dltensor_versioned`.
#[repr(C)]
#[derive(Debug)]
pub struct DLManagedTensorVersioned {
    /// Always 1.0.
    pub version: DLPackVersion,
    /// What keeps the memory alive.
    pub manager_ctx: *mut c_void,
    /// Frees this struct and lets go of the memory. Call it once, on any thread.
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
    /// Always 0, so the consumer may write to the tensor.
    pub flags: u64,
    /// The tensor.
    pub dl_tensor: DLTensor,
}

/// The form from before DLPack 1.0, as in a Python capsule named `dltensor`.
#[repr(C)]
#[derive(Debug)]
pub struct DLManagedTensor {
    /// The tensor.
    pub dl_tensor: DLTensor,
    /// What keeps the memory alive.
    pub manager_ctx: *mut c_void,
    /// Frees this struct and lets go of the memory. Call it once, on any thread.
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

const _: () = {
    assert!(size_of::<DLTensor>() == 48 && offset_of!(DLTensor, dtype) == 20);
    assert!(size_of::<DLManagedTensor>() == 64 && offset_of!(DLManagedTensor, deleter) == 56);
    assert!(size_of::<DLManagedTensorVersioned>() == 80);
    assert!(offset_of!(DLManagedTensorVersioned, deleter) == 16);
    assert!(offset_of!(DLManagedTensorVersioned, dl_tensor) == 32);
};

/// What a `manager_ctx` points to.
struct Manager {
    _tensor: Tensor,
    _shape_and_strides: Vec<i64>,
}

impl Tensor {
    /// Returns what Python's `__dlpack_device__` does.
    pub fn dlpack_device(&self) -> DLDevice {
        self.loan.device.id().into()
    }

    /// Makes `stream` wait until the tensor is written, and returns a struct that shares its memory
    /// until the deleter is called.
    pub fn to_dlpack(&self, stream: ConsumerStream) -> Result<NonNull<DLManagedTensorVersioned>> {
        unsafe extern "C" fn delete(managed: *mut DLManagedTensorVersioned) {
            // SAFETY: both boxes were leaked for this struct, and its deleter is called once.
            drop(unsafe { Box::from_raw(Box::from_raw(managed).manager_ctx.cast::<Manager>()) });
        }
        let (dl_tensor, manager_ctx) = self.lend(stream)?;
        Ok(NonNull::from(Box::leak(Box::new(DLManagedTensorVersioned {
            version: DLPackVersion { major: 1, minor: 0 },
            manager_ctx,
            deleter: Some(delete),
            flags: 0,
            dl_tensor,
        }))))
    }

    /// Like [`Self::to_dlpack`], for a consumer from before DLPack 1.0.
    pub fn to_legacy_dlpack(&self, stream: ConsumerStream) -> Result<NonNull<DLManagedTensor>> {
        unsafe extern "C" fn delete(managed: *mut DLManagedTensor) {
            // SAFETY: both boxes were leaked for this struct, and its deleter is called once.
            drop(unsafe { Box::from_raw(Box::from_raw(managed).manager_ctx.cast::<Manager>()) });
        }
        let (dl_tensor, manager_ctx) = self.lend(stream)?;
        let managed = DLManagedTensor { dl_tensor, manager_ctx, deleter: Some(delete) };
        Ok(NonNull::from(Box::leak(Box::new(managed))))
    }

    /// Returns a view, and the leaked [`Manager`] that keeps it valid.
    fn lend(&self, stream: ConsumerStream) -> Result<(DLTensor, *mut c_void)> {
        self.loan.order_before(stream)?;
        let (shape, repr) = (self.shape(), Repr::of(self.data_type()));
        let sizes = shape.iter().chain(&shape[1..]).chain(&[1]);
        let mut shape_and_strides = Vec::from_iter(sizes.map(|&size| size as i64));
        let code = match repr {
            Repr::Int(_) => 0,
            Repr::UInt(_) => 1,
            Repr::Float(_) => 2,
            _ => 6,
        };
        let view = DLTensor {
            data: if self.buffer.len() == 0 { null_mut() } else { self.buffer.address() as _ },
            device: self.dlpack_device(),
            ndim: shape.len() as i32,
            dtype: DLDataType { code, bits: 8 * repr.width() as u8, lanes: 1 },
            shape: shape_and_strides.as_mut_ptr(),
            strides: shape_and_strides.as_mut_ptr().wrapping_add(shape.len()),
            byte_offset: 0,
        };
        let manager = Manager { _tensor: self.clone(), _shape_and_strides: shape_and_strides };
        Ok((view, Box::into_raw(Box::new(manager)).cast()))
    }
}
