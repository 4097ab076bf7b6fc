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
mod estimate;
mod exec;
pub mod export;
mod files;
mod frame;
mod lower;
#[path = "../optimizer_rules/mod.rs"]
mod optimizer_rules;
mod options;
mod plan;
mod planner;
mod reason;
mod resident;
mod rolling;
mod sealed;
mod search;
mod session;
mod settings;
mod stock;
mod user_function;

pub use cache::{GpuCacheExt, release_device_memory};
pub use datafusion_cuda_kernels::DeviceId;
pub use export::{DeviceTable, DeviceTensor};
pub use frame::GpuDataFrameExt;
pub use optimizer_rules::report::{CpuNode, PlacementReport};
pub use options::{ColdStart, GpuOptions};
pub use reason::{Reason, ReasonKind};
pub use rolling::{Closed, Rolling, RollingExt, Statistic};
pub use search::Haystack;
pub use session::GpuSessionExt;
pub use user_function::GpuFunctionExt;

/// What the CLI and the Python package need to examine and time a device. It is no part of the stable API.
#[doc(hidden)]
pub mod tools {
    pub use datafusion_cuda_kernels::{
        Device, DeviceId, Diagnosis, Error, KernelProfile, Profile, bytes, exit_at_once,
        set_python_path,
    };

    pub use crate::exec::CpuReruns;
}

/// What the project's own checks need.
#[cfg(feature = "testing")]
#[doc(hidden)]
pub mod testing {
    pub use crate::lower::{WINDOW_FUNCTIONS, window_aggregate};
    pub use crate::reason::CODES;
}
