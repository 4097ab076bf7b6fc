//! Finds an island's kernels while it is planned, so that they compile together and overlap its reading.
//!
//! The island's own operators run once on a stream that does nothing, over sources that have forms
//! and no data. So no operator describes its kernels twice.

use std::sync::{Arc, LazyLock};

use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion_cuda_kernels::{Device, DeviceId, KernelSet, Pipeline, library};
use futures::{FutureExt, TryStreamExt};
use parking_lot::Mutex;

use super::{Execution, GpuExec, Settings};

/// Returns the kernels that `island` is expected to launch, and that are not built yet.
pub(crate) fn missing_kernels(island: &GpuExec, settings: Settings) -> Result<KernelSet> {
    static TASK: LazyLock<Arc<TaskContext>> = LazyLock::new(Arc::default);
    let execution = Execution::rehearsing(settings, TASK.clone(), Arc::new(island.clone()))?;
    let collect =
        |rows: Pipeline| execution.on_device(move |stream| rows.collect(stream).map(drop));
    // Nothing in a rehearsal waits. If it fails, the real run will too, or else compiles the rest late.
    if let Some(Err(why)) = execution.input(0).try_for_each(collect).now_or_never() {
        log::debug!("a rehearsal ended early: {why}");
    }
    Ok(execution.device_pool.rehearsed_kernels().missing())
}

/// Builds whatever the cache lacks of the device's library, in the background.
pub(crate) fn start_library(device: &'static Device) {
    static STARTED: Mutex<Vec<DeviceId>> = Mutex::new(Vec::new());
    let mut started = STARTED.lock();
    if !started.contains(&device.id()) {
        started.push(device.id());
        library(device).start();
    }
}
