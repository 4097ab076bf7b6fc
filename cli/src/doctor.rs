//! The `doctor` command.

use std::time::Instant;

use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use datafusion_cuda_kernels::{self as kernels, Device, DeviceId, examine, library};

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

/// Whether all is well.
fn report(id: DeviceId) -> bool {
    println!("{id}");
    let mut findings = examine(id);
    if findings.iter().all(|(_, outcome)| outcome.is_ok()) {
        findings.push(("library", build_library(id)));
    }
    for (subject, outcome) in &findings {
        match outcome {
            Ok(found) => println!("  ok      {subject:<9} {found}"),
            Err(why) => println!("  FAILED  {subject:<9} {why}"),
        }
    }
    findings.iter().all(|(_, outcome)| outcome.is_ok())
}

/// Builds the kernels that all queries share, so that none has to wait for them.
fn build_library(id: DeviceId) -> kernels::Result<String> {
    let (kernels, started) = (library(Device::open(id)?), Instant::now());
    kernels.build()?;
    Ok(format!("its {} kernels were ready in {:.1?}", kernels.len(), started.elapsed()))
}
