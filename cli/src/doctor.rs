//! The `doctor` command.

use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use datafusion_cuda::tools::{DeviceId, Diagnosis};

/// `auto` is the first GPU, and the host device is looked at only if that is unfit.
pub fn run(device: &str) -> Result<()> {
    let name = device.to_lowercase();
    let id = match name.as_str() {
        "auto" => DeviceId::Cuda(0),
        name => name.parse().map_err(|why| exec_datafusion_err!("{why}"))?,
    };
    if report(id) {
        return Ok(());
    }
    if name == "auto" && report(DeviceId::Host) {
        println!("Until the GPU is mended, this program runs its kernels on the host device.");
    }
    exec_err!("{id} cannot run queries")
}

/// Prints a device's diagnosis, and returns whether all is well.
fn report(id: DeviceId) -> bool {
    let diagnosis = Diagnosis::of(id);
    println!("{diagnosis}");
    diagnosis.is_healthy()
}
