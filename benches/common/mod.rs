//! What the benchmarks share.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, RecordBatch};
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_cuda::{GpuOptions, GpuSessionExt};
use datafusion_cuda_kernels::{Device, DeviceId};
use fastrand::Rng;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Whether the command line names a part of `workload`, or nothing at all.
pub fn is_chosen(workload: &str) -> bool {
    let mut names =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).peekable();
    names.peek().is_none() || names.any(|name| workload.contains(&name))
}

/// For the GPU if there is one, else for the host device.
pub fn strict_config() -> Result<(&'static Device, SessionConfig)> {
    let device = Device::open(DeviceId::Cuda(0))
        .or_else(|_| Device::open(DeviceId::Host))
        .expect("a device");
    let mut config = SessionConfig::new().with_option_extension(GpuOptions::default());
    config.options_mut().set("gpu.device", &device.id().to_string())?;
    config.options_mut().set("gpu.strict", "true")?;
    Ok((device, config))
}

/// A session with the same tables and our rules.
pub fn with_device(stock: &SessionContext) -> Result<SessionContext> {
    Ok(SessionStateBuilder::from(stock.state()).with_gpu()?.build().into())
}

/// `columns` makes each batch from its first row and its size.
pub fn table<Name: AsRef<str>>(
    partitions: usize,
    rows: usize,
    mut columns: impl FnMut(usize, usize) -> Vec<(Name, ArrayRef)>,
) -> Result<MemTable> {
    let mut parts = vec![Vec::new(); partitions];
    for start in (0..rows).step_by(8192) {
        let batch = RecordBatch::try_from_iter(columns(start, 8192.min(rows - start)))?;
        parts[start * partitions / rows].push(batch);
    }
    MemTable::try_new(parts[0][0].schema(), parts)
}

pub fn floats(rng: &mut Rng, rows: usize) -> ArrayRef {
    Arc::new(Float64Array::from_iter_values((0..rows).map(|_| rng.f64() * 2.0 - 1.0)))
}
