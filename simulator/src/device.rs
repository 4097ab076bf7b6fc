//! One simulated GPU with its context: the driver API in safe terms.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;

use crate::counters::{KernelCounters, ProcessCounters};
use crate::error::{Code, Error, Result, fail};
use crate::event::Event;
use crate::failures::Failure;
use crate::handles::{Handle, Handles};
use crate::kernel::Kernel;
use crate::lines::Lines;
use crate::memory::{Memory, footprint};
use crate::pinned::PinnedMemory;
use crate::race::OpenJobs;
use crate::run::{Block, Shape};
use crate::settings::Settings;
use crate::stream::{Mark, Stream, Work};
use crate::{cubin, ptx};

pub const DEFAULT_STREAM: Handle = 0;

pub const MAX_THREADS: u32 = 1024;
pub const REGISTERS_PER_BLOCK: usize = 65536;
/// Shared memory that a block may use without asking, and after asking.
pub const SHARED_BYTES: usize = 48 << 10;
pub const SHARED_BYTES_OPT_IN: usize = 227 << 10;
/// The limit of CUDA 12.0, which is the oldest that we support.
const PARAMETER_BYTES: usize = 4096;

struct Module {
    functions: BTreeMap<String, Handle>,
    variables: Vec<u64>,
}

pub(crate) struct Function {
    pub kernel: Arc<Kernel>,
    pub max_dynamic_shared_bytes: usize,
}

pub struct Device {
    pub(crate) settings: Settings,
    pub(crate) rng: Rng,
    pub(crate) memory: Memory,
    pub(crate) pinned: PinnedMemory,
    pub(crate) streams: Handles<Stream>,
    /// Empty unless races are checked.
    pub(crate) open_jobs: OpenJobs,
    pub(crate) functions: Handles<Function>,
    pub(crate) resident: Vec<Block>,
    /// The first fault in stream work. As on hardware, the context never recovers.
    pub(crate) fault: Option<Error>,
    pub(crate) events: Handles<Event>,
    modules: Handles<Module>,
    pub kernel_counters: BTreeMap<String, KernelCounters>,
    pub counters: ProcessCounters,
}

impl Device {
    pub fn new(settings: Settings) -> Self {
        let mut rng = Rng::with_seed(settings.seed);
        let mut streams = Handles::new("stream");
        streams.items.insert(DEFAULT_STREAM, Stream::default());
        Self {
            settings,
            memory: Memory::new(&mut rng),
            rng,
            pinned: PinnedMemory::default(),
            streams,
            open_jobs: OpenJobs::default(),
            functions: Handles::new("function"),
            resident: Vec::new(),
            fault: None,
            events: Handles::new("event"),
            modules: Handles::new("module"),
            kernel_counters: BTreeMap::new(),
            counters: ProcessCounters::default(),
        }
    }

    /// Fails for ever after a fault.
    pub fn health(&self) -> Result<()> {
        self.fault.clone().map_or(Ok(()), Err)
    }

    pub fn free_bytes(&self) -> usize {
        self.settings.memory.saturating_sub(self.memory.used())
    }

    pub fn allocate(&mut self, size: usize) -> Result<u64> {
        if size == 0 {
            fail!(InvalidValue, "cannot allocate 0 bytes");
        }
        let address = self.reserve(size)?;
        self.memory.commit(address)?;
        Ok(address)
    }

    pub fn allocate_async(&mut self, size: usize, stream: Handle) -> Result<u64> {
        self.streams.get_mut(stream)?;
        if size == 0 {
            return Ok(0);
        }
        let address = self.reserve(size)?;
        self.enqueue(stream, Work::Allocate(address))?;
        Ok(address)
    }

    fn reserve(&mut self, size: usize) -> Result<u64> {
        self.counters.device_allocations += 1;
        self.settings.failures.count(Failure::Alloc)?;
        let taken = footprint(size);
        if taken > self.free_bytes() {
            // Frees may be waiting in streams.
            self.run_everything()?;
        }
        if taken > self.free_bytes() {
            fail!(OutOfMemory, "out of memory: {size} bytes wanted, {} free", self.free_bytes());
        }
        let used = (self.memory.used() + taken) as u64;
        self.counters.peak_device_bytes = self.counters.peak_device_bytes.max(used);
        Ok(self.memory.reserve(size))
    }

    /// Waits for the whole device first, as the real call does.
    pub fn free(&mut self, address: u64) -> Result<()> {
        if address == 0 {
            return Ok(());
        }
        self.synchronize()?;
        self.memory.free(address).map_err(bad_argument)
    }

    pub fn free_async(&mut self, address: u64, stream: Handle) -> Result<()> {
        if address == 0 {
            return Ok(());
        }
        self.memory.check(address, 0).map_err(bad_argument)?;
        self.enqueue(stream, Work::Free(address))
    }

    fn start_pinning(&mut self, size: usize) -> Result<()> {
        self.counters.pinned_allocations += 1;
        self.settings.failures.count(Failure::Alloc)?;
        let pinned = self.pinned.used + self.memory.mapped();
        if size > self.settings.pin_limit - pinned {
            let message = format!("cannot pin {size} bytes more, with {pinned} pinned");
            return Err(Error { code: self.settings.pin_error, message });
        }
        let peak = &mut self.counters.peak_pinned_bytes;
        *peak = (*peak).max((pinned + size) as u64);
        Ok(())
    }

    pub fn allocate_pinned(&mut self, size: usize) -> Result<*mut u8> {
        self.start_pinning(size)?;
        self.pinned.allocate(size, &mut self.memory.garbage)
    }

    /// Only its device side is modelled, so the host's pointer is one that faults.
    pub fn allocate_mapped(&mut self, size: usize) -> Result<*mut u8> {
        self.start_pinning(size)?;
        let address = self.memory.reserve_mapped(size);
        self.memory.commit(address)?;
        Ok(std::ptr::without_provenance_mut(!address as usize))
    }

    pub fn mapped_address(&self, start: *mut u8) -> Result<u64> {
        let address = !start.addr() as u64;
        if !self.memory.is_mapped(address) {
            fail!(InvalidValue, "{start:?} is not the start of mapped memory");
        }
        Ok(address)
    }

    /// Waits for the whole device first, as the real call does.
    pub fn free_pinned(&mut self, start: *mut u8) -> Result<()> {
        self.synchronize()?;
        if let Ok(address) = self.mapped_address(start) {
            return self.memory.free(address).map_err(bad_argument);
        }
        self.pinned.free(start.addr(), &mut self.memory.garbage)
    }

    pub fn fill(&mut self, to: u64, byte: u8, size: usize, stream: Handle) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        self.memory.check(to, size).map_err(bad_argument)?;
        self.enqueue(stream, Work::Fill { to, size, byte })
    }

    /// Pageable memory is read now, and pinned memory when the stream gets to the copy.
    pub fn upload(&mut self, to: u64, from: &[u8], stream: Handle) -> Result<()> {
        self.start_copy(to, from.len())?;
        let work = match self.pinned.find(from.as_ptr().addr(), from.len())? {
            Some(pinned) => {
                self.counters.upload_pinned_bytes += from.len() as u64;
                Work::Upload { to, from: pinned }
            }
            None => {
                self.counters.upload_pageable_bytes += from.len() as u64;
                Work::UploadStaged { to, bytes: from.to_vec() }
            }
        };
        self.enqueue(stream, work)
    }

    /// A copy to pageable memory waits for the stream. One to pinned memory joins its queue.
    ///
    /// # Safety
    /// `to` must be valid for writing `size` bytes.
    pub unsafe fn download(
        &mut self,
        to: *mut u8,
        from: u64,
        size: usize,
        stream: Handle,
    ) -> Result<()> {
        self.start_copy(from, size)?;
        if let Some(to) = self.pinned.find(to.addr(), size)? {
            self.counters.download_pinned_bytes += size as u64;
            return self.enqueue(stream, Work::Download { to, from });
        }
        self.counters.download_pageable_bytes += size as u64;
        // The call spins while earlier work runs. The copy itself keeps the thread busy anyway.
        let earlier = self.end_of(stream)?;
        self.counters.spinning_waits += u64::from(!self.reached(earlier));
        self.enqueue(stream, Work::DownloadStaged { from, size })?;
        self.wait_for_stream(stream)?;
        let bytes = self.memory.bytes(from, size)?;
        // SAFETY: the caller vouches for `to`, and device memory is never lent out.
        unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), size) };
        Ok(())
    }

    pub fn copy(&mut self, to: u64, from: u64, size: usize, stream: Handle) -> Result<()> {
        self.start_copy(to, size)?;
        self.memory.check(from, size).map_err(bad_argument)?;
        if to.abs_diff(from) < size as u64 {
            fail!(InvalidValue, "the source and destination of a copy overlap");
        }
        self.enqueue(stream, Work::Copy { to, from, size })
    }

    fn start_copy(&mut self, address: u64, size: usize) -> Result<()> {
        self.counters.copies += 1;
        self.settings.failures.count(Failure::Copy)?;
        self.memory.check(address, size).map(drop).map_err(bad_argument)
    }

    pub fn create_stream(&mut self) -> Handle {
        self.streams.insert(Stream::default())
    }

    pub fn destroy_stream(&mut self, stream: Handle) -> Result<()> {
        if stream == DEFAULT_STREAM {
            fail!(InvalidHandle, "the default stream cannot be destroyed");
        }
        self.run_stream(stream)?;
        self.streams.remove(stream).map(drop)
    }

    pub fn synchronize(&mut self) -> Result<()> {
        self.counters.synchronisations += 1;
        self.open_jobs = OpenJobs::default();
        self.run_everything()
    }

    pub fn synchronize_stream(&mut self, stream: Handle) -> Result<()> {
        self.counters.spinning_waits += 1;
        self.wait_for_stream(stream)
    }

    fn wait_for_stream(&mut self, stream: Handle) -> Result<()> {
        self.counters.synchronisations += 1;
        let end = self.end_of(stream)?;
        self.wait_for(end)
    }

    pub(crate) fn wait_for(&mut self, mark: Mark) -> Result<()> {
        self.open_jobs.host_waits(mark);
        self.run_to(mark)
    }

    /// Loads a CUBIN that was built with `-lineinfo`, or PTX text.
    pub fn load_module(&mut self, image: &[u8]) -> Result<Handle> {
        self.counters.module_loads += 1;
        self.settings.failures.count(Failure::Module)?;
        let binary = image.starts_with(cubin::MAGIC);
        let (text, resources) = match binary {
            true => (cubin::ptx(image)?.into(), cubin::resources(image).unwrap_or_default()),
            false => (String::from_utf8_lossy(image), Default::default()),
        };
        let ptx::Module { target, kernels, variables } = ptx::load(&text, &mut self.memory)?;
        // PTX runs on any later GPU, but machine code only within its major version.
        let capability = self.settings.capability;
        if target > capability || binary && target / 10 != capability / 10 {
            fail!(NoBinaryForGpu, "a module for sm_{target} cannot run on sm_{capability}");
        }
        let lines = Arc::new(binary.then(|| Lines::of(image)).flatten().unwrap_or_default());
        let mut functions = BTreeMap::new();
        for mut kernel in kernels {
            kernel.lines = lines.clone();
            kernel.resources = resources.get(&*kernel.name).copied().unwrap_or_default();
            let function = Function {
                max_dynamic_shared_bytes: SHARED_BYTES.saturating_sub(kernel.static_shared_bytes()),
                kernel: Arc::new(kernel),
            };
            functions.insert(function.kernel.name.clone(), self.functions.insert(function));
        }
        Ok(self.modules.insert(Module { functions, variables }))
    }

    pub fn unload_module(&mut self, module: Handle) -> Result<()> {
        self.counters.module_unloads += 1;
        self.run_everything()?;
        let Module { functions, variables } = self.modules.remove(module)?;
        for function in functions.into_values() {
            self.functions.remove(function)?;
        }
        variables.into_iter().try_for_each(|address| self.memory.free(address))
    }

    pub fn function(&mut self, module: Handle, name: &str) -> Result<Handle> {
        match self.modules.get_mut(module)?.functions.get(name) {
            Some(&function) => Ok(function),
            None => fail!(NotFound, "the module has no kernel `{name}`"),
        }
    }

    /// `parameters` holds the kernel's arguments, each at its natural alignment.
    pub fn launch(
        &mut self,
        function: Handle,
        shape: Shape,
        parameters: Vec<u8>,
        stream: Handle,
    ) -> Result<()> {
        self.counters.launches += 1;
        self.settings.failures.count(Failure::Launch)?;
        let function = self.functions.get_mut(function)?;
        function.check_limits(shape)?;
        let kernel = function.kernel.clone();
        let work = match self.settings.failures.count(Failure::Context) {
            Ok(()) => Work::Launch { kernel, shape, parameters },
            Err(fault) => Work::Fault(Error { code: self.settings.context_error, ..fault }),
        };
        self.enqueue(stream, work)
    }
}

impl Function {
    /// A warp's registers come in units of 256.
    pub fn registers_per_warp(&self) -> usize {
        (32 * self.kernel.resources.registers.max(1)).next_multiple_of(256)
    }

    fn check_limits(&self, shape: Shape) -> Result<()> {
        let kernel = &self.kernel;
        let (name, threads) = (&kernel.name, shape.threads as usize);
        let limits = [
            ("blocks", shape.blocks as usize, 1, i32::MAX as usize),
            ("threads", threads, 1, kernel.max_threads.min(MAX_THREADS) as usize),
            ("bytes of static shared memory", kernel.static_shared_bytes(), 0, SHARED_BYTES),
            (
                "bytes of dynamic shared memory",
                shape.dynamic_shared_bytes,
                0,
                self.max_dynamic_shared_bytes,
            ),
            ("bytes of parameters", kernel.parameter_bytes(), 0, PARAMETER_BYTES),
        ];
        for (what, value, least, most) in limits {
            if !(least..=most).contains(&value) {
                fail!(
                    InvalidValue,
                    "kernel {name}: a launch takes {least} to {most} {what}, not {value}"
                );
            }
        }
        if threads.div_ceil(32) * self.registers_per_warp() > REGISTERS_PER_BLOCK {
            fail!(LaunchOutOfResources, "kernel {name}: too many registers for {threads} threads");
        }
        Ok(())
    }
}

/// A bad address that a call can see for itself is refused, and does the context no harm.
fn bad_argument(error: Error) -> Error {
    Error { code: Code::InvalidValue, ..error }
}
