//! Finding the driver and a GPU, and saying what to do if either is missing.

use std::ffi::{CStr, c_int};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};

use super::{Nvrtc, check};
use crate::{Error, Finding, Result};

/// Volta, the first with `match.any` and lanes that make progress on their own.
const OLDEST_CAPABILITY: i32 = 70;
const OLDEST_DRIVER: i32 = 12_000;

/// Starts the driver, and gives its CUDA version as 1000 × major + 10 × minor.
pub fn start_driver() -> Result<i32> {
    let unavailable = |why: String| Err(Error::Unavailable(why));
    let mut version = 0;
    // SAFETY: the library is known to load before any call, and all pointers are to locals.
    unsafe {
        if !sys::is_culib_present() {
            return unavailable(
                "no NVIDIA driver was found (libcuda.so.1): install version 525 or newer".into(),
            );
        }
        match sys::cuInit(0) {
            CUresult::CUDA_SUCCESS | CUresult::CUDA_ERROR_NO_DEVICE => {}
            code => {
                return unavailable(format!(
                    "the NVIDIA driver did not start ({code:?}): check that nvidia-smi works, \
                     and reinstall the driver if it does not"
                ));
            }
        }
        driver!(cuDriverGetVersion(&mut version))?;
    }
    if version < OLDEST_DRIVER {
        return unavailable(format!(
            "the NVIDIA driver supports CUDA {} only: install version 525 or newer",
            version / 1000
        ));
    }
    Ok(version)
}

/// A GPU that is new enough.
pub struct Gpu {
    pub handle: sys::CUdevice,
    pub name: String,
    pub memory: usize,
    /// 10 × major + minor.
    pub capability: i32,
    pub multiprocessors: usize,
}

impl Gpu {
    /// The driver must have been started.
    pub fn find(ordinal: u16) -> Result<Self> {
        let (mut count, mut handle, mut memory, mut name) = (0, 0, 0, [0u8; 256]);
        // SAFETY: all pointers are to locals of the right size.
        unsafe {
            // This fails, and counts none, if the driver found no GPU.
            sys::cuDeviceGetCount(&mut count);
            if c_int::from(ordinal) >= count {
                return Err(Error::Unavailable(format!(
                    "there is no cuda:{ordinal}, as the NVIDIA driver sees {count} GPUs: \
                     check nvidia-smi and CUDA_VISIBLE_DEVICES"
                )));
            }
            driver!(cuDeviceGet(&mut handle, ordinal.into()))?;
            driver!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, handle))?;
            driver!(cuDeviceTotalMem_v2(&mut memory, handle))?;
        }
        let name =
            CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
        let attribute = |attribute: Attribute| {
            let mut value = 0;
            // SAFETY: the pointer is to a local.
            unsafe { driver!(cuDeviceGetAttribute(&mut value, attribute, handle)) }.map(|()| value)
        };
        let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        if major * 10 + minor < OLDEST_CAPABILITY {
            return Err(Error::Unavailable(format!(
                "{name} has compute capability {major}.{minor}: a GPU with 7.0 (Volta) or newer is needed"
            )));
        }
        let multiprocessors =
            attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize;
        Ok(Self { handle, name, memory, capability: major * 10 + minor, multiprocessors })
    }
}

/// What opening a GPU needs, each part on its own, so that one fault does not hide another.
pub fn examine(ordinal: u16) -> Vec<Finding> {
    const NEWEST: (i32, i32) = (13_000, 90);
    let driver = start_driver();
    let gpu = driver.is_ok().then(|| Gpu::find(ordinal));
    let capability = gpu.iter().flatten().next().map_or(NEWEST.1, |gpu| gpu.capability);
    let nvrtc = Nvrtc::find(driver.as_ref().unwrap_or(&NEWEST.0) / 1000, capability);
    let driver =
        driver.map(|version| format!("supports CUDA {}.{}", version / 1000, version % 1000 / 10));
    let gpu = gpu.map(|gpu| {
        gpu.map(|gpu| {
            format!("{}, compute capability {}.{}", gpu.name, capability / 10, capability % 10)
        })
    });
    let findings = [
        ("driver", Some(driver)),
        ("GPU", gpu),
        ("NVRTC", Some(nvrtc.map(|nvrtc| nvrtc.version()))),
    ];
    findings.into_iter().filter_map(|(subject, outcome)| Some((subject, outcome?))).collect()
}
