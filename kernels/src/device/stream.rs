//! Streams: queues of copies and kernels that the host fills without waiting.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rayon::prelude::*;

use super::abi::MAX_BLOCK_TILES;
use super::backend::{Direction, Queue, Space, Timestamp};
use super::kernel_cache::LoadedKernel;
use super::pending::{Failure, Pending};
use super::profile::Activity;
use super::{
    Argument, Buffer, Device, DeviceId, DeviceMemoryPool, Operation, Readback, Received, Source,
};
use crate::error::Result;

/// How far the host may get ahead of the device. This bounds the memory that finished batches
/// keep, and how long an error or a cancellation goes unnoticed.
const MAX_PENDING_LAUNCHES: usize = 12;
const MAX_PENDING_BYTES: usize = 512 << 20;

/// A queue of copies and kernels that run in order. Different streams overlap.
///
/// A stream keeps whatever its work uses alive until an event shows that work to be done, so
/// buffers can be dropped at any time. Data made on one stream is ready for one that
/// [waits for](Self::wait_for) it, and for all after [`Self::synchronize`].
///
/// A kernel's failure is found after its launch has returned. Later kernels still run, on safe but
/// meaningless values, and the next wait returns the error in place of anything that they computed.
pub struct Stream {
    memory_pool: Arc<DeviceMemoryPool>,
    /// Absent only while the stream is dropped.
    queue: Option<Box<dyn Queue>>,
    /// It is locked while work is queued or awaited, so that it always matches the queue.
    pending: Mutex<Pending>,
    compile_time: Mutex<Duration>,
    late_kernels: AtomicUsize,
    /// The most blocks that a launch should have at once.
    max_blocks: usize,
}

impl Device {
    /// Returns an idle queue, or else a new one.
    pub(super) fn take_queue(&self) -> Result<Box<dyn Queue>> {
        let idle = self.idle_queues.lock().pop();
        idle.map_or_else(|| self.backend.queue(), Ok)
    }
}

impl Stream {
    /// Returns a stream that allocates from `memory_pool`.
    pub fn new(memory_pool: &Arc<DeviceMemoryPool>) -> Result<Self> {
        Ok(Self {
            memory_pool: memory_pool.clone(),
            queue: Some(memory_pool.device.take_queue()?),
            pending: Mutex::default(),
            compile_time: Mutex::default(),
            late_kernels: AtomicUsize::new(0),
            max_blocks: usize::MAX,
        })
    }

    /// Returns the pool that it allocates from.
    pub fn memory_pool(&self) -> &DeviceMemoryPool {
        &self.memory_pool
    }

    pub(crate) fn device(&self) -> &'static Device {
        self.memory_pool.device
    }

    fn queue(&self) -> &dyn Queue {
        self.queue.as_deref().expect("the stream is alive")
    }

    /// Returns an event that is reached once the work queued so far is done.
    pub(super) fn timestamp(&self) -> Result<Box<dyn Timestamp>> {
        self.queue().timestamp()
    }

    /// Returns how long its launches have waited for kernels to be compiled or loaded.
    pub fn compile_time(&self) -> Duration {
        *self.compile_time.lock()
    }

    /// Returns how many kernels its launches have waited for the compiler to build, since the last call.
    pub fn take_late_kernels(&self) -> usize {
        self.late_kernels.swap(0, Relaxed)
    }

    /// Returns whether [`Self::synchronize`] would have nothing to wait for or to report.
    pub fn is_idle(&self) -> bool {
        let pending = self.pending.lock();
        pending.is_idle() && pending.failure.is_none()
    }

    /// Waits for all queued work, and returns the error of the first kernel that failed.
    pub fn synchronize(&self) -> Result<()> {
        self.drain()?;
        let failure = self.pending.lock().failure.take();
        failure.map_or(Ok(()), |explain| Err(explain(self)))
    }

    /// Waits for all queued work, and leaves any failure for the next [`Self::synchronize`].
    pub(super) fn drain(&self) -> Result<()> {
        let mut pending = self.pending.lock();
        if !pending.is_idle() {
            self.queue().synchronize()?;
            pending.clear();
        }
        Ok(())
    }

    /// Waits only if the host is too far ahead of the device, and returns the error of any kernel
    /// that is known to have failed. A caller that streams batches calls this after each.
    pub fn pace(&self) -> Result<()> {
        let mut pending = self.pending.lock();
        if pending.latest.launches > 0 {
            pending.mark(self.queue())?;
        }
        let bytes = MAX_PENDING_BYTES.min(self.memory_pool.batch_bytes());
        pending.limit_to(MAX_PENDING_LAUNCHES, bytes)?;
        let has_failed = pending.failure.is_some();
        drop(pending);
        if has_failed { self.synchronize() } else { Ok(()) }
    }

    /// Makes this stream's later work wait for what `other` has queued so far. The host does not
    /// wait: this stream takes over that work's buffers and its failures.
    pub fn wait_for(&self, other: &Self) -> Result<()> {
        let (mut pending, mut theirs) = (self.pending.lock(), other.pending.lock());
        self.queue().wait_event(other.queue().record_event()?)?;
        pending.adopt(std::mem::take(&mut *theirs));
        Ok(())
    }

    /// Calls `work`, and tells `report` how long the host and the device took over it, not counting
    /// the compiler. If the device is still busy, that happens once it is done.
    pub fn timed<T>(
        &self,
        work: impl FnOnce() -> Result<T>,
        report: impl FnOnce(Duration) + Send + 'static,
    ) -> Result<T> {
        let (started, compiled) = (Instant::now(), self.compile_time());
        let start = self.pending.lock().start_timer(self.queue())?;
        let outcome = work()?;
        let compiling = self.compile_time() - compiled;
        let check = move |elapsed: Duration| {
            report(elapsed.saturating_sub(compiling));
            None
        };
        if self.pending.lock().is_idle() {
            check(started.elapsed());
        } else {
            self.when_done(start, check)?;
        }
        Ok(outcome)
    }

    /// Calls `check` with the time since `start`, once the work queued so far is done.
    fn when_done(
        &self,
        start: Box<dyn Timestamp>,
        check: impl FnOnce(Duration) -> Option<Failure> + Send + 'static,
    ) -> Result<()> {
        self.pending.lock().mark_with(self.queue(), |end| {
            Some(Box::new(move || check(end.since(start.as_ref()).unwrap_or_default())))
        })
    }

    fn enqueue(
        &self,
        used: impl Any + Send,
        activity: Option<Activity>,
        work: impl FnOnce(&dyn Queue) -> Result<()>,
    ) -> Result<()> {
        let (mut pending, queue) = (self.pending.lock(), self.queue());
        pending.latest.held.push(Box::new(used));
        self.device().profiler.time(queue, activity, || work(queue))
    }

    pub(super) fn transfer(&self, direction: Direction, to: &Buffer, from: &Buffer) -> Result<()> {
        assert!(from.len() <= to.len(), "copied past the end of a buffer");
        if from.len() == 0 {
            return Ok(());
        }
        self.device().faults.check(Operation::Copy)?;
        if to.space() == Space::Pageable {
            // The driver returns only when such a copy is done, and would spin on the earlier work.
            self.drain()?;
        }
        let activity = self.device().profiler.describe(|| Activity::Copy);
        self.enqueue([to.clone(), from.clone()], activity, |queue| {
            // SAFETY: both ranges were checked above, and are held until the copy is done.
            unsafe { queue.copy(direction, to.address(), from.address(), from.len()) }
        })
    }

    /// Returns uninitialised device memory, or mapped host memory if the device is full.
    pub(crate) fn allocate(&self, bytes: usize) -> Result<Buffer> {
        match self.allocate_if_free(bytes)? {
            Some(buffer) => Ok(buffer),
            None => self.memory_pool.allocate(bytes),
        }
    }

    /// If there is no room, this waits for the queued work, which may be all that holds some.
    fn allocate_if_free(&self, bytes: usize) -> Result<Option<Buffer>> {
        let buffer = self.memory_pool.allocate_if_free(bytes)?;
        if buffer.is_none() {
            self.drain()?;
        }
        self.pending.lock().latest.bytes += bytes;
        Ok(buffer)
    }

    /// Like [`Self::allocate`], for buffers on which one kernel will use atomics. Returns `None` if
    /// they fit neither on the device nor in its bounce reserve, so that the caller can try smaller
    /// ones.
    pub(crate) fn try_allocate_atomic(&self, sizes: &[usize]) -> Result<Option<Vec<Buffer>>> {
        let may_overflow = self.memory_pool.can_bounce(sizes.iter().sum());
        let buffers = sizes.iter().map(|&bytes| match self.allocate_if_free(bytes)? {
            Some(buffer) => Ok(Some(buffer)),
            None if may_overflow => self.memory_pool.allocate(bytes).map(Some),
            None => self.memory_pool.allocate_on_device(bytes),
        });
        buffers.collect()
    }

    pub(crate) fn filled(&self, bytes: usize, byte: u8) -> Result<Buffer> {
        let buffer = self.allocate(bytes)?;
        self.fill(&buffer, byte)?;
        Ok(buffer)
    }

    pub(crate) fn zeroed(&self, bytes: usize) -> Result<Buffer> {
        self.filled(bytes, 0)
    }

    pub(crate) fn fill(&self, buffer: &Buffer, byte: u8) -> Result<()> {
        if buffer.len() == 0 {
            return Ok(());
        }
        let activity = self.device().profiler.describe(|| Activity::Copy);
        // SAFETY: the buffer is held until the fill is done.
        self.enqueue(buffer.clone(), activity, |queue| unsafe {
            queue.fill(buffer.address(), buffer.len(), byte)
        })
    }

    /// Copies all of `from` to the start of `to`.
    pub(crate) fn copy(&self, to: &Buffer, from: &Buffer) -> Result<()> {
        self.transfer(Direction::WithinDevice, to, from)
    }

    /// Returns how many blocks keep the device busy.
    pub(crate) fn busy_blocks(&self) -> usize {
        self.device().backend.description().busy_blocks.min(self.max_blocks)
    }

    /// Returns the size of the cache that all blocks share.
    pub(crate) fn cache_bytes(&self) -> usize {
        self.device().backend.description().cache_bytes
    }

    /// Returns how many parts [`Self::in_parts`] works on side by side.
    pub(crate) fn parts_at_once(&self) -> usize {
        if self.is_on_host() { self.busy_blocks() } else { 1 }
    }

    /// Calls `work` for parts that share no memory that is written. A GPU's whole grid takes one after another.
    /// The host device's cores take one each, on streams whose launches have one block.
    pub(crate) fn in_parts<Part: Send, T: Send>(
        &self,
        parts: &mut [Part],
        work: impl Fn(&mut Part, &Self) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        if !self.is_on_host() {
            return parts.iter_mut().map(|part| work(part, self)).collect();
        }
        let compiled = self.compile_time();
        let on_one_core = |part: &mut Part| {
            let mut stream = Self::new(&self.memory_pool)?;
            stream.max_blocks = 1;
            let outcome = work(part, &stream)?;
            // Parts wait for the same compilation, so their waits do not add up.
            let mut longest = self.compile_time.lock();
            *longest = (compiled + stream.compile_time()).max(*longest);
            self.late_kernels.fetch_add(stream.take_late_kernels(), Relaxed);
            stream.synchronize().map(|()| outcome)
        };
        parts.par_iter_mut().map(on_one_core).collect()
    }

    /// Returns whether the device ends a kernel that takes too long.
    pub(crate) fn has_watchdog(&self) -> bool {
        self.device().backend.description().has_watchdog
    }

    /// Queues a kernel with enough blocks for `tiles`. This waits only if it must be compiled first.
    ///
    /// The caller sizes the argument's buffers for the algorithm, which is all that keeps the
    /// kernel within their bounds.
    pub(crate) fn launch(&self, source: &Source, tiles: usize, argument: Argument) -> Result<()> {
        self.enqueue_kernel(&self.load(source)?, tiles, argument)?;
        let mut pending = self.pending.lock();
        pending.latest.launches += 1;
        // An event costs a GPU's driver more than a small launch, so there is one only if it may free much memory.
        let holds_much = pending.latest.bytes > self.memory_pool.batch_bytes() / 8;
        if holds_much || self.is_on_host() { pending.mark(self.queue()) } else { Ok(()) }
    }

    /// Calls `launch`, which queues some kernels. Once they are done, `check` is given what they wrote to
    /// `status` and the time that they took.
    pub(crate) fn checked(
        &self,
        status: Option<&Buffer>,
        launch: impl FnOnce() -> Result<()>,
        check: impl FnOnce(Option<Received>, Duration) -> Option<Failure> + Send + 'static,
    ) -> Result<()> {
        let start = self.pending.lock().start_timer(self.queue())?;
        launch()?;
        self.pending.lock().latest.launches += 1;
        let status = status.map(|status| self.read(status)).transpose()?;
        self.when_done(start, move |elapsed| check(status.map(Readback::arrived), elapsed))
    }

    /// Returns whether it is the host device's, where a block is one thread and a sink calls its primitives.
    pub(crate) fn is_on_host(&self) -> bool {
        self.device().id == DeviceId::Host
    }

    /// Returns the kernel of `source`, and waits for it if it must be compiled.
    pub(crate) fn load<'s>(&self, source: &'s Source) -> Result<Launchable<'s>> {
        let (device, started) = (self.device(), Instant::now());
        device.faults.check(Operation::Compile)?;
        let (kernel, is_late) =
            source.kernel_on(device).load(|| self.memory_pool.check_cancelled())?;
        *self.compile_time.lock() += started.elapsed();
        self.late_kernels.fetch_add(is_late.into(), Relaxed);
        let resident_blocks = kernel.function.resident_blocks.min(self.max_blocks);
        Ok(Launchable { source, kernel, resident_blocks })
    }

    /// Queues a kernel within [`Self::checked`]. Otherwise it is as [`Self::launch`].
    pub(crate) fn enqueue_kernel(
        &self,
        launchable: &Launchable,
        tiles: usize,
        argument: Argument,
    ) -> Result<()> {
        let Argument { mut words, pointers, mut buffers, atomics, beside } = argument;
        let (Launchable { source, kernel, .. }, device) = (launchable, self.device());
        assert_eq!(words.len(), source.words, "{} was bound to other fields", source.name);
        self.with_atomics_on(&atomics, |bounced| {
            pointers.iter().for_each(|&word| words[word] = bounced.translate(words[word]));
            if source.needs_table {
                let table = self.upload(bytemuck::cast_slice(&words))?;
                words = vec![table.address()];
                buffers.push(table);
            }
            device.faults.check(Operation::Launch)?;
            let blocks = launchable.blocks_for(tiles) as u32;
            let activity = device.profiler.describe(|| Activity::kernel(&kernel.name, &buffers));
            self.enqueue((kernel.clone(), buffers, beside), activity, |queue| {
                // SAFETY: every pointer is into `buffers`, those of `beside` or their bounce buffers, which
                // are held until the kernel is done.
                unsafe { queue.launch(&kernel.function, blocks, &words) }
            })
        })
    }
}

/// A kernel that needs no compiler.
pub(crate) struct Launchable<'s> {
    source: &'s Source,
    kernel: Arc<LoadedKernel>,
    resident_blocks: usize,
}

impl Launchable<'_> {
    /// Returns its address, for a kernel of the host device to call. That call must be over before this is dropped.
    pub fn entry(&self) -> u64 {
        self.kernel.function.entry as u64
    }

    /// Returns the blocks for `tiles`: as many as run at once, or more if each would have too many tiles.
    pub fn blocks_for(&self, tiles: usize) -> usize {
        tiles.clamp(1, self.resident_blocks).max(tiles.div_ceil(MAX_BLOCK_TILES))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.drain().is_ok() {
            self.memory_pool.device.idle_queues.lock().extend(self.queue.take());
        }
    }
}
