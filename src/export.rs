//! Results that stay on the device, for other libraries to read through DLPack or Arrow.

use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::{ScalarValue, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::prelude::DataFrame;
pub use datafusion_cuda_kernels::{
    ArrowArray, ArrowDeviceArray, ArrowSchema, ConsumerStream, DLDataType, DLDevice,
    DLManagedTensor, DLManagedTensorVersioned, DLPackVersion, DLTensor,
};
use datafusion_cuda_kernels::{ResultTable, Tensor, check_type};

use crate::error::from_device;
use crate::estimate::Estimator;
use crate::exec::collect_on_device;
use crate::optimizer_rules::transfers::upload;
use crate::options::GpuOptions;

/// A query's result in device memory, from [`to_device`](crate::GpuDataFrameExt::to_device).
///
/// It needs no session, and its clones share its rows. Each export is a copy within the device, which
/// outlives the table. Both count against `gpu.memory_limit` for as long as they live.
///
/// An export may block, to compile a kernel or to look for an error, but need not be written yet when
/// it returns.
#[derive(Clone)]
pub struct DeviceTable {
    rows: Arc<ResultTable>,
    fill: Option<ScalarValue>,
}

impl DeviceTable {
    pub(crate) async fn of(frame: DataFrame) -> Result<Self> {
        let task = Arc::new(frame.task_ctx());
        let options = GpuOptions::of(task.session_config().options());
        let settings = options.settings(options.open_device().map_err(from_device)?);
        let plan = frame.create_physical_plan().await?;
        if plan.boundedness().is_unbounded() {
            return plan_err!("an unbounded stream cannot be kept on the device");
        }
        let schema = plan.schema();
        for field in schema.fields() {
            check_type(field.data_type()).map_err(|why| {
                plan_datafusion_err!("cannot keep the column {} on the device: {why}", field.name())
            })?;
        }
        // If the root is a download, this is the island below it.
        let island = upload(plan, false, settings.device.id(), options, &Estimator::default());
        let rows = collect_on_device(island, schema, settings, task).await?;
        Ok(Self { rows: Arc::new(rows), fill: None })
    }

    /// Returns the number of rows.
    pub fn num_rows(&self) -> usize {
        self.rows.rows()
    }

    /// Returns the names and the types of the columns.
    pub fn schema(&self) -> &SchemaRef {
        self.rows.schema()
    }

    /// Returns the same rows, whose tensors have `value` in place of each null. It is cast to each
    /// tensor's type. Without it, a null in a tensor is an error.
    pub fn with_fill(&self, value: impl Into<ScalarValue>) -> Self {
        Self { rows: self.rows.clone(), fill: Some(value.into()) }
    }

    /// Returns a column of integers, floats or booleans as a vector of that type. A `FixedSizeList` of
    /// those is a matrix.
    pub fn column(&self, name: &str) -> Result<DeviceTensor> {
        let fill = self.fill_array()?;
        self.rows.column(name, fill.as_deref()).map(DeviceTensor).map_err(from_device)
    }

    /// Returns a row-major matrix of some columns of numbers or booleans, or of one `FixedSizeList` of
    /// those. They are cast as by SQL's `CAST` to `data_type`, which is an integer type, `Float32`,
    /// `Float64` or `Boolean`.
    pub fn matrix(&self, names: &[&str], data_type: DataType) -> Result<DeviceTensor> {
        let fill = self.fill_array()?;
        self.rows.matrix(names, &data_type, fill.as_deref()).map(DeviceTensor).map_err(from_device)
    }

    /// Returns the table through Arrow's C device data interface, as a struct array and its type. Its
    /// columns must be flat, and keep their nulls.
    ///
    /// A dictionary becomes its values, and a view a string or binary type with offsets.
    pub fn to_arrow_device(&self) -> Result<(ArrowSchema, ArrowDeviceArray)> {
        self.rows.to_arrow_device().map_err(from_device)
    }

    fn fill_array(&self) -> Result<Option<ArrayRef>> {
        self.fill.as_ref().map(ScalarValue::to_array).transpose()
    }
}

impl fmt::Debug for DeviceTable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("DeviceTable");
        fields.field("rows", &self.num_rows()).field("schema", self.schema());
        fields.field("fill", &self.fill).finish()
    }
}

/// A dense row-major vector or matrix in device memory. Its clones, and all that it is exported to,
/// share that memory.
#[derive(Clone)]
pub struct DeviceTensor(Tensor);

impl DeviceTensor {
    /// Returns the number of rows, and for a matrix that of columns.
    pub fn shape(&self) -> &[usize] {
        self.0.shape()
    }

    /// Returns the type of the elements.
    pub fn data_type(&self) -> &DataType {
        self.0.data_type()
    }

    /// Returns the device, as Python's `__dlpack_device__` does.
    pub fn dlpack_device(&self) -> DLDevice {
        self.0.dlpack_device()
    }

    /// Makes `stream` wait until the tensor is written, and returns it as DLPack 1.0 describes it.
    ///
    /// The memory stays valid until the struct's deleter is called, which may be on any thread and while
    /// the consumer's kernels are still queued.
    pub fn to_dlpack(&self, stream: ConsumerStream) -> Result<NonNull<DLManagedTensorVersioned>> {
        self.0.to_dlpack(stream).map_err(from_device)
    }

    /// Like [`Self::to_dlpack`], for a consumer from before DLPack 1.0.
    pub fn to_legacy_dlpack(&self, stream: ConsumerStream) -> Result<NonNull<DLManagedTensor>> {
        self.0.to_legacy_dlpack(stream).map_err(from_device)
    }

    /// Waits for the elements, and copies them to the host in row-major order.
    pub fn to_array(&self) -> Result<ArrayRef> {
        self.0.to_array().map_err(from_device)
    }
}

impl fmt::Debug for DeviceTensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("DeviceTensor");
        fields.field("shape", &self.shape()).field("data_type", self.data_type());
        fields.field("device", &self.dlpack_device()).finish()
    }
}
