//! The `bandwidth` command.

use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use datafusion_cuda::tools::{Device, DeviceId};

/// `auto` means the GPU here, as the host device has no link to measure.
pub fn run(device: &str) -> Result<()> {
    let device = Device::open(device.to_lowercase().parse().unwrap_or(DeviceId::Cuda(0)));
    let speeds =
        device.and_then(Device::measure_bandwidth).map_err(|why| exec_datafusion_err!("{why}"))?;
    println!("device memory, read and write  {:8.1} GB/s", speeds.memory / 1e9);
    println!("host to device, pinned         {:8.1} GB/s", speeds.upload / 1e9);
    println!("device to host, pinned         {:8.1} GB/s", speeds.download / 1e9);
    Ok(())
}
