//! The device side of `datafusion-cuda`: devices and their memory, columns, typed expressions, and
//! the fused kernels that filter, aggregate, join and sort them and compute windows.
//!
//! This crate knows Arrow but not DataFusion. It is an implementation detail of `datafusion-cuda`,
//! released in step with it, and makes no promise of a stable API.
//!
//! Work is described lazily as a [`Pipeline`], which runs as one generated kernel when a sink
//! consumes it. Every call that takes a [`Stream`] may block.
//!
//! Each layer uses only those before it in this table, which `tests/layers.rs` enforces:
//!
//! | Layer | Holds |
//! |---|---|
//! | `device` | The driver, memory, streams, the compiler and its cache |
//! | `column` | Column layouts, and transfers to and from Arrow |
//! | `expr` | Expression trees and the function registry |
//! | `codegen` | Descriptions of fused kernels, their translation to C++, and the primitives of the general tier |
//! | `pipeline` | Sources and fused steps, and how they are described, bound and launched |
//! | `export` | Results that other libraries read on the device, through DLPack or Arrow |
//! | `parquet` | The source that decodes Parquet pages |
//! | `operators` | Sort, partition, unnest, join, window and aggregate |
//! | `diagnosis` | The report of the `doctor` command |
//! | `library` | The list of the kernels that every query shares |
//!
//! The `testing` feature adds what only the project's tests and tools need: fault injection, header
//! overrides, and the recording of primitives.

mod codegen;
mod column;
mod device;
mod diagnosis;
mod error;
mod export;
mod expr;
mod library;
mod operators;
mod parquet;
mod pipeline;

pub use column::{
    Batch, Download, Parked, ParkedLayout, PendingDownload, SharedHeaps, check_key, check_type,
    download, item_of, leaf_count, max_values, memory_size, narrowed, value_type, values_of,
    with_layout,
};
pub use device::{
    Bandwidth, CacheBounds, ConsumerStream, Device, DeviceId, DeviceMemoryPool, DeviceReservation,
    Finding, Home, HostAccount, KernelProfile, KernelSet, MemoryLimit, Owner, Profile, Rates,
    Stream, Tier, Tiering, Tiers, Usage, Victims, cpu_time_outside_kernels, examine, exit_at_once,
    set_python_path,
};
pub use diagnosis::Diagnosis;
pub use error::{Error, Result, Unsupported, bytes};
pub use export::{
    ArrowArray, ArrowDeviceArray, ArrowSchema, DLDataType, DLDevice, DLManagedTensor,
    DLManagedTensorVersioned, DLPackVersion, DLTensor, ResultTable, Tensor,
};
pub use expr::{Arithmetic, Comparison, Expr, List, Zeros, function_names};
pub use library::{LibraryPart, library};
pub use operators::aggregate::{
    Aggregate, AggregateFunction, Aggregation, AggregationPlan, DigestPlan, Digester, Expansion,
    Feeder, FeederSink, Finalize, GroupingSet, PartitionedAggregation, Phase, Selected, Selection,
    Selector,
};
pub use operators::join::{
    Band, BandEnd, Join, JoinKind, JoinPlan, Nulls, RuntimeFilter, USUAL_GAPS,
};
pub use operators::key_table::KeyRange;
pub use operators::partition::{Unpartitioned, partition};
pub use operators::sort::{GroupTop, Haystack, Merger, SortKey, Sorter, split_at_last_key};
pub use operators::unnest::Repeats;
pub use operators::window::{Edge, Frame, Passes, WindowFunction, WindowPlan, Windower};
pub use parquet::{
    Chunk, ChunkLayout, Codec, ColumnSource, DecodedBatch, ListLevels, ParquetColumn,
    ParquetDecoder, RowGroupReader, ValueFormat, damaged, element_types,
};
pub use pipeline::{
    BufferedBatches, CacheEntry, CachedColumn, Codes, ColumnLoader, Extent, Favour, Forecast,
    MAX_BATCH_ROWS, Observer, Pipeline, Place, ResidentColumn, ResidentScan, Uploader,
    UserFunction,
};
#[cfg(feature = "testing")]
pub use {
    codegen::recording::take_new_primitives,
    device::Operation,
    device::header_overrides::{override_headers, write_headers},
};
