//! Diagnostics: checks each thing that a device needs, from the driver to running a kernel.

use std::time::Instant;

use super::headers::with_headers;
use super::{
    Atomic, Device, DeviceId, DeviceMemoryPool, LibraryKernel, Stream, cuda, library_kernel,
};

use crate::error::{Error, Result, bytes};

/// The subject of a check, and its outcome. An error says how to fix the problem.
pub type Finding = (&'static str, Result<String>);

/// Less than this makes batches too small to keep a GPU busy.
const MIN_FREE_MEMORY: usize = 64 << 20;

/// Checks a device, and stops early if a fault leaves nothing more to check.
pub fn examine(id: DeviceId) -> Vec<Finding> {
    let mut findings = match id {
        DeviceId::Cuda(ordinal) => cuda::examine(ordinal),
        DeviceId::Host => Vec::new(),
    };
    if findings.iter().any(|(_, outcome)| outcome.is_err()) {
        return findings;
    }
    match Device::open(id) {
        Err(why) => findings.push(("device", Err(why))),
        Ok(device) => findings.extend([
            ("device", Ok(format!("{device:?}"))),
            ("memory", check_memory(device)),
            ("compiler", check_compiler(device)),
            ("kernel", check_kernel(device)),
            ("cache", Ok(device.kernels.describe())),
        ]),
    }
    findings
}

fn check_memory(device: &Device) -> Result<String> {
    let free = device.backend.free_memory()?;
    let found =
        format!("{} of {} is free", bytes(free), bytes(device.backend.description().memory));
    match free < MIN_FREE_MEMORY {
        true => Err(Error::TooLarge(format!(
            "{found}: stop other programs that use the GPU (see nvidia-smi)"
        ))),
        false => Ok(found),
    }
}

/// Compiles without the cache. The next check's kernel may be cached, and so proves nothing about
/// the compiler.
fn check_compiler(device: &Device) -> Result<String> {
    let started = Instant::now();
    device.backend.compile(&with_headers("#include \"pipeline.cuh\""))?;
    Ok(format!("built the common code in {:.0?}", started.elapsed()))
}

library_kernel! {
    struct AddNumbers for add_numbers in "doctor.cuh" {
        count: usize = "u32",
        sum: Atomic<'a> = "u64*",
    }
}

fn check_kernel(device: &'static Device) -> Result<String> {
    const COUNT: usize = 100_000;
    let stream = Stream::new(&DeviceMemoryPool::unlimited(device)?)?;
    let sum = stream.upload(&[0; 8])?;
    AddNumbers { count: COUNT, sum: Atomic(&sum) }.for_each(&stream, COUNT)?;
    match stream.fetch::<usize>(&sum)? == COUNT * (COUNT - 1) / 2 {
        true => Ok("ran, and gave the right answer".into()),
        false => Err(Error::Device(
            "it gave a wrong answer: reinstall the driver, and test the GPU".into(),
        )),
    }
}
