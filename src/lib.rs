//! A GPU execution layer for Apache DataFusion.
//!
//! [`GpuSessionExt::with_gpu`] adds optimizer rules that move filters, projections, aggregates,
//! joins, sorts and windows to an NVIDIA GPU, and leave the rest of a plan on the CPU. Kernels are generated
//! and compiled at run time, so building this crate needs no CUDA.
//!
//! ```
//! use datafusion::prelude::SessionContext;
//! use datafusion_cuda::GpuSessionExt;
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion::error::Result<()> {
//! let ctx = SessionContext::new().with_gpu()?;
//! // The host device runs the same kernels on the CPU. The default is a GPU, if there is one.
//! ctx.sql("SET gpu.device = 'host'").await?;
//! ctx.sql("SET gpu.strict = true").await?;
//! let sums = ctx.sql("SELECT value % 3, sum(value) FROM range(1000) GROUP BY 1").await?;
//! assert_eq!(sums.count().await?, 3);
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs, missing_debug_implementations)]

mod cache;
mod error;
mod exec;
pub mod export;
mod files;
mod lower;
#[path = "../optimizer_rules/mod.rs"]
mod optimizer_rules;
mod options;
mod planner;
mod reason;
mod report;
mod rolling;
mod sealed;
mod search;
mod session;
mod support;
mod user_function;

pub use cache::{GpuCacheExt, GpuDataFrameExt, release_device_memory};
#[doc(hidden)]
pub use exec::CpuReruns;
pub use export::{DeviceTable, DeviceTensor};
pub use options::GpuOptions;
pub use reason::{Reason, ReasonKind};
pub use report::{CpuNode, PlacementReport};
pub use rolling::{Closed, Rolling, RollingExt, Statistic};
pub use search::Haystack;
pub use session::GpuSessionExt;
#[doc(hidden)]
pub use support::support_page;
pub use user_function::GpuFunctionExt;
