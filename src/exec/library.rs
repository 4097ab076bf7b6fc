//! What an island needs of the library, and the building of that in the background.

use std::collections::BTreeSet;

use datafusion_cuda_kernels::{DeviceId, KernelSet, LibraryPart, Tiers, library};
use parking_lot::Mutex;

use super::{GpuExec, Settings};

/// Returns the kernels that are not built yet, of the parts of the library that `island` needs, and starts to
/// build them. An island that is told which tier to use waits for just the kernels that it launches.
pub(crate) fn missing_kernels(island: &GpuExec, settings: Settings) -> KernelSet {
    if settings.tiers != Tiers::Auto {
        return KernelSet::default();
    }
    let (mut parts, mut pending) = (BTreeSet::from([LibraryPart::Core]), vec![island]);
    while let Some(node) = pending.pop() {
        parts.extend(node.operator.library_parts());
        pending.extend(node.inputs.iter().filter_map(|input| input.downcast_ref::<GpuExec>()));
    }
    let missing = library(settings.device, &Vec::from_iter(parts)).missing();
    missing.start();
    missing
}

/// Builds whatever the cache lacks of the device's library, in the background.
pub(crate) fn start_library(Settings { device, tiers, .. }: Settings) {
    static STARTED: Mutex<Vec<DeviceId>> = Mutex::new(Vec::new());
    let mut started = STARTED.lock();
    if tiers == Tiers::Auto && !started.contains(&device.id()) {
        started.push(device.id());
        library(device, &LibraryPart::ALL).start();
    }
}
