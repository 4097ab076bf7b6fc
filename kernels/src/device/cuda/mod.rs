//! The `cuda` device, through the driver API.

mod nvrtc;

use std::ffi::{CStr, CString, c_int};
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};

use super::backend::{Backend, Description, Direction, Function, Queue, Space};
use crate::{Error, Result};
use nvrtc::Nvrtc;

/// `BLOCK` in `port.cuh`.
const BLOCK: u32 = 256;

/// Volta, the first with `match.any` and lanes that make progress on their own.
const OLDEST_CAPABILITY: i32 = 70;
const OLDEST_DRIVER: i32 = 12_000;

/// Calls the driver and names the call if it fails.
macro_rules! driver {
    ($call:ident($($argument:expr),* $(,)?)) => {
        check(stringify!($call), sys::$call($($argument),*))
    };
}

fn check(call: &str, code: CUresult) -> Result<()> {
    match code {
        CUresult::CUDA_SUCCESS => Ok(()),
        _ => Err(Error::Device(format!("the CUDA driver failed in {call} with {code:?}"))),
    }
}

/// A device's primary context, which is never released.
#[derive(Clone, Copy)]
struct Context(usize);

impl Context {
    /// Work hops between threads, so every entry point binds the context anew.
    fn bind(self) -> Result<()> {
        // SAFETY: the context stays valid for the life of the process.
        unsafe { driver!(cuCtxSetCurrent(self.0 as _)) }
    }
}

pub(super) struct Cuda {
    context: Context,
    description: Description,
    multiprocessors: usize,
    nvrtc: Nvrtc,
}

/// Starts the driver, and gives its CUDA version as 1000 × major + 10 × minor.
fn start_driver(ordinal: u16) -> Result<i32> {
    let unavailable = |why: String| Err(Error::Unavailable(why));
    let (mut version, mut count) = (0, 0);
    // SAFETY: the library is known to load before any call, and all pointers are to locals.
    unsafe {
        if !sys::is_culib_present() {
            return unavailable(
                "no NVIDIA driver was found (libcuda.so.1): install version 525 or newer".into(),
            );
        }
        match sys::cuInit(0) {
            CUresult::CUDA_SUCCESS => driver!(cuDeviceGetCount(&mut count))?,
            CUresult::CUDA_ERROR_NO_DEVICE => {}
            code => {
                return unavailable(format!(
                    "the NVIDIA driver did not start ({code:?}): check that nvidia-smi works, \
                     and reinstall the driver if it does not"
                ));
            }
        }
        driver!(cuDriverGetVersion(&mut version))?;
    }
    if c_int::from(ordinal) >= count {
        return unavailable(format!(
            "there is no cuda:{ordinal}, as the NVIDIA driver sees {count} GPUs: \
             check nvidia-smi and CUDA_VISIBLE_DEVICES"
        ));
    }
    if version < OLDEST_DRIVER {
        return unavailable(format!(
            "the NVIDIA driver supports CUDA {} only: install version 525 or newer",
            version / 1000
        ));
    }
    Ok(version)
}

impl Cuda {
    pub fn open(ordinal: u16) -> Result<Self> {
        let driver_version = start_driver(ordinal)?;
        let (mut device, mut memory, mut name) = (0, 0, [0u8; 256]);
        // SAFETY: all pointers are to locals of the right size.
        unsafe {
            driver!(cuDeviceGet(&mut device, ordinal.into()))?;
            driver!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, device))?;
            driver!(cuDeviceTotalMem_v2(&mut memory, device))?;
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
        let attribute = |attribute: Attribute| {
            let mut value = 0;
            // SAFETY: the pointer is to a local.
            unsafe { driver!(cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value)
        };

        let major = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        if major * 10 + minor < OLDEST_CAPABILITY {
            return Err(Error::Unavailable(format!(
                "{name} has compute capability {major}.{minor}: a GPU with 7.0 (Volta) or newer is needed"
            )));
        }
        let nvrtc = Nvrtc::find(driver_version / 1000, major * 10 + minor)?;

        let mut context = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { driver!(cuDevicePrimaryCtxRetain(&mut context, device))? };
        Ok(Self {
            context: Context(context as usize),
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?
                as usize,
            description: Description {
                name: format!("{name}, NVRTC {}", nvrtc.version()),
                memory,
                compiler: nvrtc.identity(),
                addressable: false,
            },
            nvrtc,
        })
    }
}

impl Backend for Cuda {
    fn description(&self) -> &Description {
        &self.description
    }

    fn allocate(&self, space: Space, bytes: usize) -> Result<Option<u64>> {
        self.context.bind()?;
        let (mut device, mut host) = (0, null_mut());
        // SAFETY: the pointers are to locals.
        let code = unsafe {
            match space {
                Space::Device => sys::cuMemAlloc_v2(&mut device, bytes),
                // No write-combining: the host reads downloads from the same pool.
                Space::Pinned => sys::cuMemHostAlloc(&mut host, bytes, 0),
            }
        };
        if code == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
            return Ok(None);
        }
        check("an allocation", code)?;
        Ok(Some(device | host as u64))
    }

    unsafe fn release(&self, space: Space, address: u64, _: usize) {
        // SAFETY: the caller passes an unused address from `allocate`.
        let freed = self.context.bind().and_then(|()| unsafe {
            match space {
                Space::Device => driver!(cuMemFree_v2(address)),
                Space::Pinned => driver!(cuMemFreeHost(address as _)),
            }
        });
        warn_of(freed);
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        self.nvrtc.compile(source)
    }

    fn load(&self, image: &[u8], name: &str) -> Result<Function> {
        self.context.bind()?;
        let name = CString::new(name).expect("kernel names are identifiers");
        let (mut handle, mut entry, mut blocks) = (null_mut(), null_mut(), 0);
        // SAFETY: the image is NVRTC's output, and the other pointers are to locals.
        unsafe {
            driver!(cuModuleLoadData(&mut handle, image.as_ptr().cast()))?;
            let module = Module { context: self.context, handle: handle as usize };
            driver!(cuModuleGetFunction(&mut entry, handle, name.as_ptr()))?;
            driver!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                entry,
                BLOCK as c_int,
                0
            ))?;
            Ok(Function {
                entry: entry as usize,
                resident_blocks: self.multiprocessors * blocks.max(1) as usize,
                _module: Box::new(module),
            })
        }
    }

    fn queue(&self) -> Result<Box<dyn Queue>> {
        self.context.bind()?;
        let mut handle = null_mut();
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the pointer is to a local.
        unsafe { driver!(cuStreamCreate(&mut handle, flags))? };
        Ok(Box::new(CudaStream { context: self.context, handle: handle as usize }))
    }
}

/// For clean-up, which has no caller to tell.
fn warn_of(outcome: Result<()>) {
    if let Err(error) = outcome {
        log::warn!("{error}");
    }
}

struct Module {
    context: Context,
    handle: usize,
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: streams hold a module until its launches have finished.
        let unload = |()| unsafe { driver!(cuModuleUnload(self.handle as _)) };
        warn_of(self.context.bind().and_then(unload));
    }
}

struct CudaStream {
    context: Context,
    handle: usize,
}

impl CudaStream {
    fn bound(&self) -> Result<sys::CUstream> {
        self.context.bind().map(|()| self.handle as _)
    }
}

impl Queue for CudaStream {
    unsafe fn copy(&self, direction: Direction, to: u64, from: u64, bytes: usize) -> Result<()> {
        let stream = self.bound()?;
        // SAFETY: the caller keeps both ranges valid.
        unsafe {
            match direction {
                Direction::ToDevice => driver!(cuMemcpyHtoDAsync_v2(to, from as _, bytes, stream)),
                Direction::ToHost => driver!(cuMemcpyDtoHAsync_v2(to as _, from, bytes, stream)),
                Direction::WithinDevice => driver!(cuMemcpyDtoDAsync_v2(to, from, bytes, stream)),
            }
        }
    }

    unsafe fn fill(&self, address: u64, bytes: usize, byte: u8) -> Result<()> {
        // SAFETY: the caller keeps the range valid.
        unsafe { driver!(cuMemsetD8Async(address, byte, bytes, self.bound()?)) }
    }

    unsafe fn launch(&self, function: &Function, blocks: u32, argument: &[u64]) -> Result<()> {
        let (entry, stream) = (function.entry as _, self.bound()?);
        let mut arguments = [argument.as_ptr().cast_mut().cast()];
        let arguments = arguments.as_mut_ptr();
        // SAFETY: the kernel takes one argument of this size, which the driver copies now.
        unsafe {
            driver!(cuLaunchKernel(
                entry,
                blocks,
                1,
                1,
                BLOCK,
                1,
                1,
                0,
                stream,
                arguments,
                null_mut()
            ))
        }
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the stream is ours.
        unsafe { driver!(cuStreamSynchronize(self.bound()?)) }
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        // SAFETY: the stream is ours and is not used again.
        warn_of(self.bound().and_then(|stream| unsafe { driver!(cuStreamDestroy_v2(stream)) }));
    }
}
