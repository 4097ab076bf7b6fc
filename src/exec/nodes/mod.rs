//! The nodes that DataFusion executes, and the other ways in which an island's rows leave it.

mod cached;
mod cold_start;
mod counted_reruns;
mod dictionaries;
mod download;
mod readback;
mod rerun;
mod result;

pub(crate) use cached::{CachedTableExec, ReadOriginal};
pub(crate) use cold_start::ColdStartExec;
pub use counted_reruns::CpuReruns;
pub(crate) use dictionaries::{has_narrow_keys, with_one_dictionary};
pub(crate) use download::DeviceToHostExec;
pub(crate) use rerun::RestorePartitionsExec;
pub(crate) use result::collect_on_device;
