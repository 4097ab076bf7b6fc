//! Results on the device, and the capsules that hand them to other libraries.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

use datafusion::arrow::array::{Array, ArrayData, make_array};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::arrow::pyarrow::PyArrowType;
use datafusion::common::ScalarValue;
use datafusion_cuda::export::{ConsumerStream, DLManagedTensor, DLManagedTensorVersioned};
use datafusion_cuda::{DeviceTable, DeviceTensor};
use pyo3::exceptions::PyValueError;
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::argument_error;

#[pyclass(frozen)]
pub struct Table(pub DeviceTable);

#[pymethods]
impl Table {
    fn num_rows(&self) -> usize {
        self.0.num_rows()
    }

    fn schema(&self) -> PyArrowType<Schema> {
        self.0.schema().as_ref().clone().into()
    }

    /// Takes the fill value as an array of one element.
    fn with_fill(&self, value: PyArrowType<ArrayData>) -> PyResult<Self> {
        let value = ScalarValue::try_from_array(&make_array(value.0), 0).map_err(argument_error)?;
        Ok(Self(self.0.with_fill(value)))
    }

    fn column(&self, py: Python, name: &str) -> PyResult<Tensor> {
        py.detach(|| self.0.column(name)).map(Tensor).map_err(argument_error)
    }

    fn matrix(
        &self,
        py: Python,
        names: Vec<String>,
        data_type: PyArrowType<DataType>,
    ) -> PyResult<Tensor> {
        let names: Vec<_> = names.iter().map(String::as_str).collect();
        py.detach(|| self.0.matrix(&names, data_type.0)).map(Tensor).map_err(argument_error)
    }

    /// Dropping either struct releases it, unless the consumer has moved it out of its capsule.
    fn arrow_capsules<'py>(&self, py: Python<'py>) -> PyResult<[Bound<'py, PyCapsule>; 2]> {
        let (schema, array) = py.detach(|| self.0.to_arrow_device()).map_err(argument_error)?;
        Ok([
            PyCapsule::new_with_value(py, schema, c"arrow_schema")?,
            PyCapsule::new_with_value(py, array, c"arrow_device_array")?,
        ])
    }
}

#[pyclass(frozen)]
pub struct Tensor(DeviceTensor);

#[pymethods]
impl Tensor {
    fn shape(&self) -> Vec<usize> {
        self.0.shape().to_vec()
    }

    fn data_type(&self) -> PyArrowType<DataType> {
        self.0.data_type().clone().into()
    }

    fn device(&self) -> (i32, i32) {
        let device = self.0.dlpack_device();
        (device.device_type, device.device_id)
    }

    fn to_array(&self, py: Python) -> PyResult<PyArrowType<ArrayData>> {
        Ok(py.detach(|| self.0.to_array()).map_err(argument_error)?.to_data().into())
    }

    fn dlpack_capsule<'py>(
        &self,
        py: Python<'py>,
        stream: Option<isize>,
        is_versioned: bool,
    ) -> PyResult<Bound<'py, PyAny>> {
        // SAFETY: by the protocol of `__dlpack__`, the consumer passes a live stream of its own.
        let stream = unsafe { ConsumerStream::from_dlpack(stream) }.ok_or_else(|| {
            PyValueError::new_err("stream must be None, -1, 1, 2 or the handle of a CUDA stream")
        })?;
        match is_versioned {
            true => capsule(py, || self.0.to_dlpack(stream)),
            false => capsule(py, || self.0.to_legacy_dlpack(stream)),
        }
    }
}

/// One of DLPack's two structs that own a tensor.
trait Managed: Sized {
    /// The name of a capsule that no consumer has taken. One that takes it renames it.
    const NAME: &CStr;

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)>;
}

impl Managed for DLManagedTensorVersioned {
    const NAME: &CStr = c"dltensor_versioned";

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }
}

impl Managed for DLManagedTensor {
    const NAME: &CStr = c"dltensor";

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }
}

/// Returns a capsule with the struct that `export` makes. That may wait for the device.
fn capsule<T: Managed>(
    py: Python<'_>,
    export: impl FnOnce() -> datafusion::error::Result<NonNull<T>> + Send,
) -> PyResult<Bound<'_, PyAny>> {
    unsafe extern "C" fn delete_if_untaken<T: Managed>(capsule: *mut ffi::PyObject) {
        // SAFETY: a capsule that still has its first name owns the struct that it was made with.
        unsafe {
            if ffi::PyCapsule_IsValid(capsule, T::NAME.as_ptr()) != 0 {
                let tensor = ffi::PyCapsule_GetPointer(capsule, T::NAME.as_ptr()).cast::<T>();
                (*tensor).deleter().into_iter().for_each(|delete| delete(tensor));
            }
        }
    }
    let address = py.detach(|| export().map(|tensor| tensor.as_ptr() as usize));
    let tensor = address.map_err(argument_error)? as *mut c_void;
    // SAFETY: the name is static, and Python returns a new reference or null.
    unsafe {
        let capsule = ffi::PyCapsule_New(tensor, T::NAME.as_ptr(), Some(delete_if_untaken::<T>));
        Bound::from_owned_ptr_or_err(py, capsule)
    }
}
