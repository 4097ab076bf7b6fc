//! The `cuda` device, through the driver API.

use std::collections::HashMap;
use std::ffi::{CString, c_int};
use std::ptr::null_mut;
use std::sync::OnceLock;

use cudarc::driver::sys::{self, CUresult};
use parking_lot::Mutex;

use super::backend::{Backend, Description, Direction, Function, Queue, Space};
use crate::{Error, Result};
pub(super) use discovery::examine;
use discovery::{Gpu, start_driver};
use nvrtc::Nvrtc;

/// `BLOCK` in `port.cuh`.
const BLOCK: u32 = 256;

/// Calls the driver and names the call if it fails.
macro_rules! driver {
    ($call:ident($($argument:expr),* $(,)?)) => {
        check(stringify!($call), sys::$call($($argument),*))
    };
}

// After the macro, which they use.
mod discovery;
mod nvrtc;

/// After one of these, the driver documents that a process can make no more use of CUDA.
const FATAL: [CUresult; 10] = [
    CUresult::CUDA_ERROR_ASSERT,
    CUresult::CUDA_ERROR_CONTEXT_IS_DESTROYED,
    CUresult::CUDA_ERROR_ECC_UNCORRECTABLE,
    CUresult::CUDA_ERROR_HARDWARE_STACK_ERROR,
    CUresult::CUDA_ERROR_ILLEGAL_ADDRESS,
    CUresult::CUDA_ERROR_ILLEGAL_INSTRUCTION,
    CUresult::CUDA_ERROR_INVALID_ADDRESS_SPACE,
    CUresult::CUDA_ERROR_LAUNCH_FAILED,
    CUresult::CUDA_ERROR_LAUNCH_TIMEOUT,
    CUresult::CUDA_ERROR_MISALIGNED_ADDRESS,
];

static LOSS: OnceLock<String> = OnceLock::new();

fn check(call: &str, code: CUresult) -> Result<()> {
    if code == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let failure = format!("the CUDA driver failed in {call} with {code:?}");
    if FATAL.contains(&code) {
        LOSS.get_or_init(|| {
            format!("{failure}, which lost the GPU: restart the process to use it again")
        });
    }
    Err(LOSS.get().map_or(Error::Device(failure), |loss| Error::Lost(loss.clone())))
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
    /// The host address of each mapped allocation.
    mapped: Mutex<HashMap<u64, usize>>,
}

impl Cuda {
    pub fn open(ordinal: u16) -> Result<Self> {
        let driver_version = start_driver()?;
        let Gpu { handle: device, name, memory, capability, multiprocessors } = Gpu::find(ordinal)?;
        let nvrtc = Nvrtc::find(driver_version / 1000, capability)?;
        let mut context = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { driver!(cuDevicePrimaryCtxRetain(&mut context, device))? };
        Ok(Self {
            context: Context(context as usize),
            multiprocessors,
            description: Description {
                name: format!("{name}, NVRTC {}", nvrtc.version()),
                memory,
                compiler: nvrtc.identity(),
                addressable: false,
            },
            nvrtc,
            mapped: Mutex::default(),
        })
    }
}

impl Backend for Cuda {
    fn description(&self) -> &Description {
        &self.description
    }

    fn free_memory(&self) -> Result<usize> {
        self.context.bind()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { driver!(cuMemGetInfo_v2(&mut free, &mut total))? };
        Ok(free)
    }

    fn loss(&self) -> Option<String> {
        LOSS.get().cloned()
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
                Space::Mapped => {
                    sys::cuMemHostAlloc(&mut host, bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP)
                }
            }
        };
        if code == CUresult::CUDA_ERROR_OUT_OF_MEMORY {
            return Ok(None);
        }
        check("an allocation", code)?;
        if space == Space::Mapped {
            // SAFETY: the memory was allocated to be mapped, and the other pointer is to a local.
            unsafe { driver!(cuMemHostGetDevicePointer_v2(&mut device, host, 0))? };
            self.mapped.lock().insert(device, host as usize);
        }
        Ok(Some(if space == Space::Pinned { host as u64 } else { device }))
    }

    unsafe fn release(&self, space: Space, address: u64, _: usize) {
        // SAFETY: the caller passes an unused address from `allocate`.
        let freed = self.context.bind().and_then(|()| unsafe {
            match space {
                Space::Device => driver!(cuMemFree_v2(address)),
                Space::Pinned => driver!(cuMemFreeHost(address as _)),
                Space::Mapped => {
                    driver!(cuMemFreeHost(self.mapped.lock().remove(&address).unwrap_or(0) as _))
                }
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
        let mut stream = CudaStream { context: self.context, handle: handle as usize, event: 0 };
        let (mut event, flags) = (null_mut(), sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32);
        // SAFETY: as above.
        unsafe { driver!(cuEventCreate(&mut event, flags))? };
        stream.event = event as usize;
        Ok(Box::new(stream))
    }
}

/// For clean-up, which has no caller to tell.
fn warn_of(outcome: Result<()>) {
    if let Err(error @ Error::Device(_)) = outcome {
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
    /// Its latest mark.
    event: usize,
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

    fn mark(&self) -> Result<usize> {
        // SAFETY: the event and the stream are ours.
        unsafe { driver!(cuEventRecord(self.event as _, self.bound()?))? };
        Ok(self.event)
    }

    fn follow(&self, mark: usize) -> Result<()> {
        // SAFETY: the event is a live queue's. Recording it again does not move this wait.
        unsafe { driver!(cuStreamWaitEvent(self.bound()?, mark as _, 0)) }
    }

    fn wait(&self) -> Result<()> {
        // SAFETY: the stream is ours.
        unsafe { driver!(cuStreamSynchronize(self.bound()?)) }
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        // SAFETY: both are ours and are not used again.
        warn_of(self.bound().and_then(|stream| unsafe {
            driver!(cuStreamDestroy_v2(stream))?;
            if self.event == 0 { Ok(()) } else { driver!(cuEventDestroy_v2(self.event as _)) }
        }));
    }
}
