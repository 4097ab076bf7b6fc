//! Where the rows on the device come from.

pub(super) mod cached;
mod gather;
pub(super) mod late_fetch;
pub(super) mod load;
pub(super) mod parquet;
mod resident;
mod staging;
pub(super) mod upload;
