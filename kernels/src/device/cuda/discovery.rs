//! Finding a GPU, and saying what to do if it or anything that it needs is missing.

use std::ffi::{CStr, c_int, c_uint};

use super::Nvrtc;
use super::driver::{Driver, Version, call};
use crate::device::Finding;
use crate::error::{Error, Result};

/// Volta is the first architecture with `match.any` and independent thread scheduling.
const OLDEST_CAPABILITY: i32 = 70;

/// Values of `CUdevice_attribute`.
const MULTIPROCESSOR_COUNT: c_uint = 16;
const L2_CACHE_SIZE: c_uint = 38;
const KERNEL_EXEC_TIMEOUT: c_uint = 17;
const INTEGRATED: c_uint = 18;
const COMPUTE_CAPABILITY_MAJOR: c_uint = 75;
const COMPUTE_CAPABILITY_MINOR: c_uint = 76;

/// A GPU that is new enough.
pub struct Gpu {
    pub handle: c_int,
    pub name: String,
    pub memory: usize,
    /// The compute capability, as 10 × major + minor.
    pub capability: i32,
    pub multiprocessors: usize,
    pub cache_bytes: usize,
    /// Whether its memory is the system's, as on a Jetson or a DGX Spark.
    pub is_integrated: bool,
    /// Whether the driver limits a kernel's time, as it does on a GPU that drives a display.
    pub has_watchdog: bool,
}

impl Gpu {
    pub fn find(driver: &Driver, ordinal: u16) -> Result<Self> {
        let (mut count, mut handle, mut memory, mut name) = (0, 0, 0, [0u8; 256]);
        // SAFETY: all pointers are to locals of the right size.
        unsafe {
            // If the driver found no GPU, this call fails and leaves the count at zero.
            (driver.cuDeviceGetCount)(&mut count);
            if c_int::from(ordinal) >= count {
                return Err(Error::Unavailable(format!(
                    "there is no cuda:{ordinal}, as the NVIDIA driver sees {count} GPUs: \
                     check nvidia-smi and CUDA_VISIBLE_DEVICES"
                )));
            }
            call!(driver, cuDeviceGet(&mut handle, ordinal.into()))?;
            call!(driver, cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, handle))?;
            call!(driver, cuDeviceTotalMem_v2(&mut memory, handle))?;
        }
        let name =
            CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        let attribute = |attribute: c_uint| {
            let mut value = 0;
            // SAFETY: the pointer is to a local.
            unsafe { call!(driver, cuDeviceGetAttribute(&mut value, attribute, handle)) }
                .map(|()| value)
        };
        let major = attribute(COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(COMPUTE_CAPABILITY_MINOR)?;
        if major * 10 + minor < OLDEST_CAPABILITY {
            return Err(Error::Unavailable(format!(
                "{name} has compute capability {major}.{minor}: a GPU with 7.0 (Volta) or newer is needed"
            )));
        }
        let multiprocessors = attribute(MULTIPROCESSOR_COUNT)? as usize;
        let (capability, is_integrated) = (major * 10 + minor, attribute(INTEGRATED)? != 0);
        let has_watchdog = attribute(KERNEL_EXEC_TIMEOUT)? != 0;
        let cache_bytes = attribute(L2_CACHE_SIZE)? as usize;
        Ok(Self {
            handle,
            name,
            memory,
            capability,
            multiprocessors,
            cache_bytes,
            is_integrated,
            has_watchdog,
        })
    }

    fn describe(&self) -> String {
        let (major, minor) = (self.capability / 10, self.capability % 10);
        let watchdog = match self.has_watchdog {
            true => ", with a watchdog: slow work on very long strings or lists moves to the CPU",
            false => "",
        };
        format!("{}, compute capability {major}.{minor}{watchdog}", self.name)
    }
}

/// Checks the driver, the GPU and NVRTC separately, so that one fault does not hide another.
pub fn examine(ordinal: u16) -> Vec<Finding> {
    const NEWEST: (Version, i32) = (Version(13, 0), 90);
    let driver = Driver::get();
    let gpu = driver.as_ref().ok().map(|driver| Gpu::find(driver, ordinal));
    let driver = driver.map(|driver| driver.version);
    let capability = gpu.iter().flatten().next().map_or(NEWEST.1, |gpu| gpu.capability);
    let nvrtc = Nvrtc::find(*driver.as_ref().unwrap_or(&NEWEST.0), capability);
    let driver = driver.map(|version| format!("supports CUDA {version}"));
    let gpu = gpu.map(|gpu| gpu.map(|gpu| gpu.describe()));
    let findings = [
        ("driver", Some(driver)),
        ("GPU", gpu),
        ("NVRTC", Some(nvrtc.map(|nvrtc| nvrtc.describe()))),
    ];
    findings.into_iter().filter_map(|(subject, outcome)| Some((subject, outcome?))).collect()
}
