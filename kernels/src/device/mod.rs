//! Devices, their memory, and streams of work on them.

mod backend;
mod bandwidth;
mod cache;
mod cuda;
mod host;
mod pool;
mod stream;

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use parking_lot::Mutex;

use crate::{Error, Result};
use backend::{Backend, Queue, Space};
pub use bandwidth::Bandwidth;
use cache::KernelCache;
pub(crate) use pool::Buffer;
use pool::Pool;
pub use stream::Stream;
pub(crate) use stream::{Readback, Received, Staging};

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
    memory: Pool,
    pinned: Pool,
    kernels: KernelCache,
    idle_queues: Mutex<Vec<Box<dyn Queue>>>,
}

impl Device {
    /// Opens a device, or says what is missing. Either answer stands for the life of the process.
    pub fn open(id: DeviceId) -> Result<&'static Device> {
        type Opened = Result<&'static Device, String>;
        static DEVICES: Mutex<BTreeMap<DeviceId, Opened>> = Mutex::new(BTreeMap::new());
        let mut devices = DEVICES.lock();
        let opened = devices.entry(id).or_insert_with(|| match Self::new(id) {
            Ok(device) => Ok(Box::leak(Box::new(device))),
            Err(error) => Err(error.to_string()),
        });
        opened.clone().map_err(Error::Unavailable)
    }

    fn new(id: DeviceId) -> Result<Self> {
        let backend: &'static dyn Backend = match id {
            DeviceId::Cuda(ordinal) => Box::leak(Box::new(cuda::Cuda::open(ordinal)?)),
            DeviceId::Host => Box::leak(Box::new(host::Host::open()?)),
        };
        Ok(Self {
            id,
            backend,
            memory: Pool::new(backend, Space::Device),
            pinned: Pool::new(backend, Space::Pinned),
            kernels: KernelCache::new(backend),
            idle_queues: Mutex::default(),
        })
    }

    /// What this device was opened as.
    pub fn id(&self) -> DeviceId {
        self.id
    }

    /// The most bytes of its memory that were in use at once since the last call.
    pub fn take_peak_memory(&self) -> usize {
        self.memory.take_peak()
    }

    /// The hardware and compiler, for people to read.
    pub fn name(&self) -> &str {
        &self.backend.description().name
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.id, self.name())
    }
}
