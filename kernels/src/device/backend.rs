//! The interface that the `cuda` and `host` devices each implement.

use std::any::Any;
use std::time::Duration;

use crate::error::Result;

/// Where an allocation lives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Space {
    Device,
    /// Page-locked host memory, which the device copies asynchronously and at full speed.
    Pinned,
    /// Pinned host memory that is mapped at a device address. Kernels reach it over PCIe or NVLink.
    Mapped,
    /// Ordinary host memory, which the driver copies synchronously and more slowly.
    Pageable,
}

#[derive(Debug, Clone, Copy)]
pub(crate) enum Direction {
    ToDevice,
    ToHost,
    WithinDevice,
}

pub(crate) struct Description {
    pub name: String,
    pub memory: usize,
    /// Everything besides the source that decides what `compile` returns.
    pub compiler: String,
    /// About how long the compiler takes over a small kernel.
    pub compile_time: Duration,
    /// The most threads that the compiler can keep busy, if it has a limit of its own.
    pub max_compile_threads: Option<usize>,
    /// Whether the host can read and write device memory in place.
    pub addressable: bool,
    /// The blocks that it takes to keep every multiprocessor or core busy.
    pub busy_blocks: usize,
    /// The size of the cache that all blocks share.
    pub cache_bytes: usize,
    /// Whether a kernel that runs for some seconds is ended, which loses the device.
    pub has_watchdog: bool,
}

/// A loaded kernel.
pub(crate) struct Function {
    pub entry: usize,
    /// How many blocks run at once. Kernels loop over tiles, so no grid needs more.
    pub resident_blocks: usize,
    pub _module: Box<dyn Any + Send + Sync>,
}

pub(crate) trait Backend: Send + Sync {
    fn description(&self) -> &Description;

    /// Returns the device memory that no process holds, or that the system could reclaim.
    fn free_memory(&self) -> Result<usize>;

    /// Returns why the device is permanently unusable, if it is.
    fn loss(&self) -> Option<String>;

    /// Returns an address aligned to 256 bytes, or `None` if the space is full.
    fn allocate(&self, space: Space, bytes: usize) -> Result<Option<u64>>;

    /// Frees memory. On a GPU this waits for every queue, other libraries' included, so only the
    /// reaper should call it.
    ///
    /// # Safety
    /// The arguments are those of one call to `allocate`, and nothing uses the memory any more.
    unsafe fn release(&self, space: Space, address: u64, bytes: usize);

    fn compile(&self, source: &str) -> Result<Vec<u8>>;

    fn load(&self, image: &[u8], name: &str) -> Result<Function>;

    fn queue(&self) -> Result<Box<dyn Queue>>;
}

/// A backend's stream. Its work runs in order, at the latest during `synchronize`.
///
/// # Safety
/// The memory and function given to a call must stay valid until a later timestamp is reached,
/// or `synchronize` returns.
pub(crate) trait Queue: Send + Sync {
    unsafe fn copy(&self, direction: Direction, to: u64, from: u64, bytes: usize) -> Result<()>;

    unsafe fn fill(&self, address: u64, bytes: usize, byte: u8) -> Result<()>;

    unsafe fn launch(&self, function: &Function, blocks: u32, argument: &[u64]) -> Result<()>;

    /// Records an event after the work queued so far, and returns it for [`Self::wait_event`].
    fn record_event(&self) -> Result<usize>;

    /// Makes later work wait for another queue's event. That queue must still be alive.
    fn wait_event(&self, event: usize) -> Result<()>;

    /// Records the time at which the work queued so far finishes.
    fn timestamp(&self) -> Result<Box<dyn Timestamp>>;

    fn synchronize(&self) -> Result<()>;
}

/// An event that marks a moment in a queue's work, by the device's clock.
pub(crate) trait Timestamp: Any + Send + Sync {
    /// Returns whether its queue has reached this point, without waiting.
    fn is_reached(&self) -> Result<bool>;

    /// Blocks until its queue has reached this point.
    fn wait(&self) -> Result<()>;

    /// Returns the time since another timestamp of the same device. Both must have been reached.
    fn since(&self, earlier: &dyn Any) -> Result<Duration>;

    /// Returns the driver's handle for it, if the device has a driver.
    fn handle(&self) -> Option<&usize> {
        None
    }

    /// Makes the later work of another library's stream wait for this point.
    ///
    /// # Safety
    /// The handle is one that the driver takes for a live stream.
    unsafe fn order_before(&self, _stream: usize) -> Result<()> {
        Ok(())
    }
}
