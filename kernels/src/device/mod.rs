//! The lowest layer: devices, their memory, streams of work, and compiling and launching kernels.
//!
//! A [`Device`] wraps a backend, which is `cuda` or `host`. An island opens a [`DeviceMemoryPool`]
//! on it, and queues copies and kernels on a [`Stream`]. This layer sees only bytes, and knows
//! nothing of columns.

pub(crate) mod abi;
mod allocator;
mod argument;
mod backend;
mod bandwidth;
mod bounce;
mod buffer;
mod compiler_pool;
mod cuda;
mod disk_cache;
mod doctor;
mod eviction;
mod exit;
mod faults;
#[cfg(feature = "testing")]
pub(crate) mod header_overrides;
mod headers;
mod host;
mod kernel_cache;
mod kernel_set;
mod library;
mod loan;
mod memory_pool;
mod opening;
mod owner;
mod pageable;
mod parking;
mod pending;
mod pinned;
mod profile;
mod rates;
mod reaper;
mod slab;
mod source;
mod stream;
mod system;
mod tiers;
mod transfer;

use std::fmt;
use std::str::FromStr;
use std::sync::atomic::AtomicUsize;
use std::sync::{Once, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::error::Result;
use allocator::SlabAllocator;
pub use allocator::Usage;
pub(crate) use argument::{Argument, Atomic, Field, Fields, List, WithHeaps, fields};
use backend::{Backend, Queue, Space};
pub use bandwidth::Bandwidth;
pub(crate) use buffer::Buffer;
pub use cuda::set_python_path;
pub use doctor::{Finding, examine};
pub use eviction::{CacheBounds, Home, Victims};
pub(crate) use eviction::{Evictable, Held};
pub use exit::exit_at_once;
use faults::Faults;
pub use faults::Operation;
pub(crate) use headers::header;
pub use host::cpu_time_outside_kernels;
use kernel_cache::KernelCache;
pub use kernel_set::KernelSet;
pub(crate) use library::{LibraryKernel, library_kernel, library_sources};
pub use loan::ConsumerStream;
pub(crate) use loan::{Loan, LoanBuilder};
pub use memory_pool::{DeviceMemoryPool, DeviceReservation, HostAccount};
use owner::Ledgers;
pub use owner::{MemoryLimit, Owner};
pub(crate) use pending::Failure;
use pinned::HostMemory;
use profile::Profiler;
pub use profile::{KernelProfile, Profile};
pub use rates::Rates;
pub(crate) use source::{Outline, Source};
pub use stream::Stream;
pub(crate) use tiers::Account;
pub use tiers::{Tier, Tiering, Tiers};
pub(crate) use transfer::{Readback, Received, Staging};

/// Unused memory beyond 1/n of the device's total is returned to the driver.
const UNUSED_SHARE: usize = 4;

/// Names a device, and is written `cuda:N` or `host`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeviceId {
    /// The GPU with this ordinal.
    Cuda(u16),
    /// The same kernels, built by the system's C++ compiler and run on the CPU.
    Host,
}

impl FromStr for DeviceId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let ordinal = text.strip_prefix("cuda:").and_then(|n| n.parse().ok());
        match (text, ordinal) {
            ("host", _) => Ok(Self::Host),
            ("cuda", _) => Ok(Self::Cuda(0)),
            (_, Some(ordinal)) => Ok(Self::Cuda(ordinal)),
            _ => Err(format!("'{text}' is not a device")),
        }
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
            Self::Host => f.write_str("host"),
        }
    }
}

/// An open device. It is shared by the whole process and never closed.
pub struct Device {
    id: DeviceId,
    backend: &'static dyn Backend,
    memory: SlabAllocator,
    /// The short-lived buffers of measurements, which count against no limit and in no [`Usage`].
    scratch: SlabAllocator,
    /// Locked by the one launch that is using the bounce reserve.
    bounce_reserve: Mutex<()>,
    host_memory: HostMemory,
    kernels: KernelCache,
    idle_queues: Mutex<Vec<Box<dyn Queue>>>,
    /// The number of live [`DeviceMemoryPool`]s, and then the bytes of all [`DeviceReservation`]s.
    islands: AtomicUsize,
    reserved: Mutex<usize>,
    /// Each owner's part of those.
    ledgers: Ledgers,
    evictables: Mutex<Vec<Weak<dyn Evictable>>>,
    faults: Faults,
    profiler: Profiler,
    /// How long it took to open.
    opening: Duration,
    rates_learned: Once,
}

impl Device {
    fn new(id: DeviceId) -> Result<Self> {
        let started = Instant::now();
        let backend: &'static dyn Backend = match id {
            DeviceId::Cuda(ordinal) => Box::leak(Box::new(cuda::Cuda::open(ordinal)?)),
            DeviceId::Host => Box::leak(Box::new(host::Host::open()?)),
        };
        Ok(Self {
            id,
            backend,
            memory: SlabAllocator::new(
                backend,
                Space::Device,
                backend.description().memory / UNUSED_SHARE,
            ),
            scratch: SlabAllocator::new(backend, Space::Device, 0),
            bounce_reserve: Mutex::default(),
            host_memory: HostMemory::new(backend),
            kernels: KernelCache::new(),
            idle_queues: Mutex::default(),
            islands: AtomicUsize::new(0),
            reserved: Mutex::default(),
            ledgers: Ledgers::default(),
            evictables: Mutex::default(),
            faults: Faults::default(),
            profiler: Profiler::default(),
            opening: started.elapsed(),
            rates_learned: Once::new(),
        })
    }

    /// Returns the name that this device was opened by.
    pub fn id(&self) -> DeviceId {
        self.id
    }

    /// Returns how much of its memory this process holds and uses.
    pub fn usage(&self) -> Usage {
        self.memory.usage()
    }

    /// Resets the peaks of [`Self::usage`] to the present values.
    pub fn reset_peaks(&self) {
        self.memory.reset_peaks();
    }

    /// Returns to the driver all memory that no running query is using, cached tables included.
    pub fn release_memory(&'static self) {
        self.clear_idle_entries();
        self.release_idle_memory();
    }

    /// Returns to the driver all memory that no running query and no cached table is using. This
    /// waits for every stream's work, because the driver does so to free memory.
    pub fn release_idle_memory(&'static self) {
        // Loans that have ended return their buffers through the reaper.
        reaper::drain();
        self.memory.trim(0);
        self.host_memory.trim();
        reaper::drain();
    }

    /// Returns about how long its compiler takes over a small kernel.
    pub fn compile_time(&self) -> Duration {
        self.backend.description().compile_time
    }

    /// Returns a description of the hardware and the compiler, for people to read.
    pub fn name(&self) -> &str {
        &self.backend.description().name
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.id, self.name())
    }
}
