//! What an island needs of the library, and the building of that in the background.

use std::collections::BTreeSet;
use std::thread;

use datafusion_cuda_kernels::{DeviceId, KernelSet, LibraryPart, Tiers, library};
use parking_lot::Mutex;

use crate::plan::GpuExec;
use crate::settings::Settings;

/// Returns the kernels that are not built yet, of the parts of the library that `island` needs, and starts to
/// build them. An island that is told which tier to use waits for just the kernels that it launches.
pub(crate) fn missing_kernels(island: &GpuExec, settings: Settings) -> KernelSet {
    if settings.tiers != Tiers::Auto {
        return KernelSet::default();
    }
    let mut parts = BTreeSet::from([LibraryPart::Core]);
    parts.extend(island.island().flat_map(|node| node.operator.library_parts()));
    let missing = library(settings.device, &Vec::from_iter(parts)).missing();
    missing.start();
    missing
}

/// Builds whatever the cache lacks of the device's library, and measures the machine if that has never
/// been done. Both happen in the background.
pub(crate) fn start_library(Settings { device, tiers, .. }: Settings) {
    static STARTED: Mutex<Vec<DeviceId>> = Mutex::new(Vec::new());
    let mut started = STARTED.lock();
    if tiers == Tiers::Auto && !started.contains(&device.id()) {
        started.push(device.id());
        thread::Builder::new().name("gpu-rates".into()).spawn(|| device.learn_rates()).ok();
        library(device, &LibraryPart::ALL).start();
    }
}
