//! The `cuda` device, through the driver API.

mod context;
mod discovery;
mod driver;
mod nvrtc;
mod stream;

use std::collections::HashMap;
use std::ffi::{CString, c_int, c_uint};
use std::ptr::null_mut;

use parking_lot::Mutex;

use super::backend::{Backend, Description, Function, Queue, Space};
use super::system::SystemMemory;
use super::{abi, pageable, reaper};
use crate::error::Result;
use context::{Context, warn_of};
use discovery::Gpu;
pub(super) use discovery::examine;
pub(super) use driver::has_driver;
use driver::{Driver, Handle, OPERATING_SYSTEM, OUT_OF_MEMORY, call};
use nvrtc::Nvrtc;
pub use nvrtc::set_python_path;
use stream::CudaStream;

const BLOCK: u32 = abi::GPU_BLOCK as u32;

/// Kernels are compiled so that this many blocks fit on a multiprocessor, as a rule.
const BLOCKS_PER_MULTIPROCESSOR: usize = 4;

const HOST_ALLOC_DEVICE_MAP: c_uint = 2;

pub(super) struct Cuda {
    context: &'static Context,
    description: Description,
    multiprocessors: usize,
    nvrtc: Nvrtc,
    /// Present if the GPU is an integrated one, whose memory is the system's.
    system: Option<SystemMemory>,
    /// The host address of each mapped allocation.
    mapped: Mutex<HashMap<u64, usize>>,
}

impl Cuda {
    pub fn open(ordinal: u16) -> Result<Self> {
        let driver = Driver::get()?;
        let gpu = Gpu::find(driver, ordinal)?;
        let nvrtc = Nvrtc::find(driver.version, gpu.capability)?.with_watchdog(gpu.has_watchdog);
        let system = gpu.is_integrated.then(SystemMemory::find);
        Ok(Self {
            context: Box::leak(Box::new(Context::retain(driver, gpu.handle)?)),
            multiprocessors: gpu.multiprocessors,
            description: Description {
                name: format!("{}, NVRTC {}", gpu.name, nvrtc.version()),
                memory: system.as_ref().map_or(gpu.memory, |system| system.total().min(gpu.memory)),
                compiler: nvrtc.identity(),
                compile_time: std::time::Duration::from_millis(150),
                max_compile_threads: nvrtc.max_threads(),
                addressable: false,
                has_watchdog: gpu.has_watchdog,
                cache_bytes: gpu.cache_bytes,
                busy_blocks: gpu.multiprocessors * BLOCKS_PER_MULTIPROCESSOR,
            },
            nvrtc,
            system,
            mapped: Mutex::default(),
        })
    }

    /// Allocates pinned memory. It is not write-combined, because the host reads downloads from it
    /// too.
    fn pin(&self, bytes: usize, flags: c_uint) -> Result<Option<u64>> {
        let mut host = null_mut();
        // Some drivers pass on the system's refusal to lock more pages under a code of its own.
        let refusals = [OUT_OF_MEMORY, OPERATING_SYSTEM];
        // SAFETY: the pointer is to a local.
        let has_room = self.context.attempt("cuMemHostAlloc", &refusals, |driver| unsafe {
            (driver.cuMemHostAlloc)(&mut host, bytes, flags)
        })?;
        Ok(has_room.then_some(host as u64))
    }

    fn pin_and_map(&self, bytes: usize) -> Result<Option<u64>> {
        let Some(host) = self.pin(bytes, HOST_ALLOC_DEVICE_MAP)? else { return Ok(None) };
        let mut address = 0;
        // SAFETY: the memory was allocated just now, to be mapped, and the pointer is to a local.
        unsafe {
            call!(self.context, cuMemHostGetDevicePointer_v2(&mut address, host as _, 0))
                .inspect_err(|_| self.release(Space::Pinned, host, bytes))?;
        }
        self.mapped.lock().insert(address, host as usize);
        Ok(Some(address))
    }
}

impl Backend for Cuda {
    fn description(&self) -> &Description {
        &self.description
    }

    fn free_memory(&self) -> Result<usize> {
        // For an integrated GPU the driver counts the page cache as used, though it is reclaimable.
        if let Some(system) = &self.system {
            return Ok(system.available().min(self.description.memory));
        }
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { call!(self.context, cuMemGetInfo_v2(&mut free, &mut total))? };
        Ok(free)
    }

    fn loss(&self) -> Option<String> {
        self.context.loss()
    }

    fn allocate(&self, space: Space, bytes: usize) -> Result<Option<u64>> {
        match space {
            Space::Device => {
                let mut address = 0;
                // SAFETY: the pointer is to a local.
                let has_room =
                    self.context.attempt("cuMemAlloc_v2", &[OUT_OF_MEMORY], |driver| unsafe {
                        (driver.cuMemAlloc_v2)(&mut address, bytes)
                    })?;
                Ok(has_room.then_some(address))
            }
            Space::Pinned => self.pin(bytes, 0),
            Space::Mapped => self.pin_and_map(bytes),
            Space::Pageable => Ok(pageable::allocate(bytes)),
        }
    }

    unsafe fn release(&self, space: Space, address: u64, bytes: usize) {
        // SAFETY: the caller passes an unused address from `allocate`.
        unsafe {
            match space {
                Space::Device => warn_of(call!(self.context, cuMemFree_v2(address))),
                Space::Pinned => warn_of(call!(self.context, cuMemFreeHost(address as _))),
                Space::Mapped => {
                    let host = self.mapped.lock().remove(&address).expect("it was mapped here");
                    self.release(Space::Pinned, host as u64, bytes);
                }
                Space::Pageable => pageable::release(address, bytes),
            }
        }
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        self.nvrtc.compile(source)
    }

    fn load(&self, image: &[u8], name: &str) -> Result<Function> {
        let name = CString::new(name).expect("kernel names are identifiers");
        let (context, mut handle, mut entry, mut blocks) = (self.context, 0, 0, 0);
        // SAFETY: the image is NVRTC's output, and the other pointers are to locals.
        unsafe {
            call!(context, cuModuleLoadData(&mut handle, image.as_ptr().cast()))?;
            let module = Module { context, handle };
            call!(context, cuModuleGetFunction(&mut entry, handle, name.as_ptr()))?;
            call!(
                context,
                cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut blocks, entry, BLOCK as c_int, 0)
            )?;
            Ok(Function {
                entry,
                resident_blocks: self.multiprocessors * blocks.max(1) as usize,
                _module: Box::new(module),
            })
        }
    }

    fn queue(&self) -> Result<Box<dyn Queue>> {
        Ok(Box::new(CudaStream::new(self.context)?))
    }
}

struct Module {
    context: &'static Context,
    handle: Handle,
}

impl Drop for Module {
    fn drop(&mut self) {
        let Self { context, handle } = *self;
        // SAFETY: streams hold a module until its launches have finished.
        reaper::defer(move || warn_of(unsafe { call!(context, cuModuleUnload(handle)) }));
    }
}
