//! Runs the stages of [Apache DataFusion Ballista](https://datafusion.apache.org/ballista/) on GPUs.
//!
//! Ballista plans and shuffles as it always does. Each executor's [`GpuExecutionEngine`] then moves
//! the stages that it is given to its own device. The `datafusion-cuda-ballista` program starts a
//! scheduler or such an executor, and [`connect`] gives a client.

#![warn(missing_docs, missing_debug_implementations)]

mod engine;
mod layout;
mod stage;
mod stores;
mod unions;

use std::sync::Arc;

use ballista_core::extension::{SessionConfigExt, SessionStateExt};
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_cuda::GpuSessionExt;

pub use engine::GpuExecutionEngine;
pub use stores::runtime_with_shared_stores;
use unions::StaticUnions;
pub use unions::with_safe_unions;

/// A session whose queries run on the cluster, and whose `gpu.*` options reach the executors.
/// Nothing is sent until the first query.
///
/// ```no_run
/// # #[tokio::main]
/// # async fn main() -> datafusion::error::Result<()> {
/// let ctx = datafusion_cuda_ballista::connect("http://localhost:50050")?;
/// ctx.sql("SET gpu.strict = true").await?;
/// ctx.sql("SELECT k, sum(v) FROM t GROUP BY k").await?.show().await
/// # }
/// ```
pub fn connect(scheduler_url: impl Into<String>) -> Result<SessionContext> {
    let config = SessionConfig::new_with_ballista().with_information_schema(true);
    let state = SessionStateBuilder::new().with_default_features().with_config(config);
    let state = state.with_gpu()?.build().upgrade_for_ballista(scheduler_url.into())?;
    let planner = Arc::new(StaticUnions(state.query_planner().clone()));
    Ok(SessionStateBuilder::new_from_existing(state).with_query_planner(planner).build().into())
}
