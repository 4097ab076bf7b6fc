//! What must be equal for a resident column to stand for a read: the store, the file's version, and how it is read.

use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::object_store::local::LocalFileSystem;
use datafusion::object_store::path::Path;
use datafusion::object_store::{ObjectMeta, ObjectStore};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion_cuda_kernels::DeviceId;

/// The kernel stamps files by a clock that ticks at least this often.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// Some file systems, and the servers that make their tags of those times, count whole seconds or pairs of them.
const COARSE_TICK: Duration = Duration::from_secs(2);

/// An object store, and with it the credentials that it has.
#[derive(Clone)]
pub(crate) enum StoreId {
    /// The whole local file system, which is the same through every instance.
    Local,
    /// The weak pointer keeps the address from being reused.
    Other(Weak<dyn ObjectStore>),
}

impl StoreId {
    /// A store cannot be downcast, so the local one is known by its text. The CLI's wrapper ends with that.
    pub fn of(store: &Arc<dyn ObjectStore>) -> Self {
        let text = store.to_string();
        let text = text
            .rsplit_once("inner: ")
            .filter(|_| text.starts_with("Instrumented"))
            .map_or(&*text, |(_, inner)| inner);
        if text == "LocalFileSystem(file:///)" {
            Self::Local
        } else {
            Self::Other(Arc::downgrade(store))
        }
    }

    pub fn is_alive(&self) -> bool {
        !matches!(self, Self::Other(store) if store.strong_count() == 0)
    }
}

impl PartialEq for StoreId {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Other(a), Self::Other(b)) => a.ptr_eq(b),
            (a, b) => matches!((a, b), (Self::Local, Self::Local)),
        }
    }
}

/// One state of a file's contents.
#[derive(Clone, PartialEq)]
pub(crate) enum Version {
    Local(Stamp),
    /// It has an ETag or a version.
    Tagged(ObjectMeta),
}

impl Version {
    /// Returns the version that `store` has just reported, unless other contents could have the same.
    pub fn tagged(found: ObjectMeta, store: &dyn ObjectStore) -> Option<Self> {
        let is_strong = found.e_tag.as_ref().is_some_and(|tag| !tag.starts_with("W/"));
        let is_from_clock =
            ["LocalFileSystem", "HttpStore"].iter().any(|name| store.to_string().contains(name));
        let is_old =
            SystemTime::from(found.last_modified).elapsed().is_ok_and(|age| age > COARSE_TICK);
        ((is_strong || found.version.is_some()) && (is_old || !is_from_clock))
            .then_some(Self::Tagged(found))
    }

    /// Returns whether it may be what a listing saw. DataFusion caches those.
    pub fn is_as_listed(&self, listed: &ObjectMeta) -> bool {
        match self {
            Self::Local(stamp) => {
                (stamp.bytes, stamp.modified) == (listed.size, listed.last_modified.into())
            }
            Self::Tagged(found) => {
                let tag = |file: &'_ ObjectMeta| {
                    file.e_tag.as_ref().map(|tag| tag.trim_matches('"').to_owned())
                };
                found.size == listed.size && (listed.e_tag.is_none() || tag(found) == tag(listed))
            }
        }
    }
}

/// What the file system says of a local file now.
#[derive(Clone, PartialEq)]
pub(crate) struct Stamp {
    device: u64,
    inode: u64,
    bytes: u64,
    modified: SystemTime,
    /// Unlike the time of modification, no program can set this back.
    changed: SystemTime,
}

impl Stamp {
    /// A second write within the clock's tick would leave the same stamp, so this waits out the tick.
    pub fn of(path: &Path) -> Option<Self> {
        let file = LocalFileSystem::new().path_to_filesystem(path).ok()?.metadata().ok()?;
        let changed =
            UNIX_EPOCH + Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32);
        if let Ok(age) = changed.elapsed() {
            std::thread::sleep(CLOCK_TICK.saturating_sub(age));
        }
        let (device, inode, bytes, modified) =
            (file.dev(), file.ino(), file.len(), file.modified().ok()?);
        Some(Self { device, inode, bytes, modified, changed })
    }

    /// Returns whether any later write is sure to leave another stamp. It may not if the file system counts
    /// whole seconds, or if its clock is ahead of ours.
    pub fn is_certain(&self) -> bool {
        let is_fine =
            self.changed.duration_since(UNIX_EPOCH).is_ok_and(|time| time.subsec_nanos() != 0);
        self.changed.elapsed().is_ok_and(|age| is_fine || age > COARSE_TICK)
    }
}

/// All that decides which values a file's bytes give, and where they are kept.
#[derive(PartialEq, Eq)]
pub(crate) struct Reading {
    pub device: DeviceId,
    /// The table's columns, with those of its partitions.
    pub schema: SchemaRef,
    /// The format and its options.
    pub format: String,
}

/// A column of the table or a field of one, and the type that has the leaves which are read of it.
pub(crate) type ColumnKey = (PhysicalExprRef, DataType);
