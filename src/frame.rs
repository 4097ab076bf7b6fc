use std::sync::Arc;

use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlanBuilder, UNNAMED_TABLE};
use datafusion::prelude::DataFrame;
use futures::future::BoxFuture;

use crate::cache::CachedTable;
use crate::export::DeviceTable;
use crate::optimizer_rules::report::PlacementReport;
use crate::planner::explaining;
use crate::sealed::Sealed;

/// Keeps a query's result on the device, and says where the query runs.
pub trait GpuDataFrameExt: Sealed + Sized {
    /// Runs the query, and gives a frame that reads its result from the device for as long as the
    /// frame or one made from it lives.
    ///
    /// It is a [cached view](crate::GpuCacheExt::cache_table), so the query runs again after one of
    /// its tables has changed. Column names lose their tables, and so must differ.
    ///
    /// ```
    /// # use datafusion::prelude::{SessionContext, col, lit};
    /// # use datafusion_cuda::{GpuDataFrameExt, GpuSessionExt, release_device_memory};
    /// # #[tokio::main]
    /// # async fn main() -> datafusion::error::Result<()> {
    /// let ctx = SessionContext::new().with_gpu()?;
    /// # ctx.sql("SET gpu.device = 'host'").await?;
    /// let squares = ctx.sql("SELECT value * value AS n FROM range(1000)").await?.cache_on_device().await?;
    /// assert_eq!(squares.filter(col("n").lt(lit(100)))?.count().await?, 10);
    /// assert!(release_device_memory() > 0);
    /// # Ok(())
    /// # }
    /// ```
    fn cache_on_device(self) -> BoxFuture<'static, Result<Self>>;

    /// Runs the query, and leaves its rows on the device for other libraries to read there.
    ///
    /// If the plan ends on the device they are never downloaded, and otherwise they are uploaded. It
    /// fails if there is no device, or no room for them under `gpu.memory_limit`.
    ///
    /// ```
    /// # use datafusion::arrow::datatypes::DataType;
    /// # use datafusion::prelude::SessionContext;
    /// # use datafusion_cuda::{GpuDataFrameExt, GpuSessionExt, export::ConsumerStream};
    /// # #[tokio::main]
    /// # async fn main() -> datafusion::error::Result<()> {
    /// let ctx = SessionContext::new().with_gpu()?;
    /// ctx.sql("SET gpu.device = 'host'").await?;
    /// let sql = "SELECT value AS a, nullif(value, 1) AS b FROM range(3) ORDER BY a";
    /// let table = ctx.sql(sql).await?.to_device().await?;
    /// let matrix = table.with_fill(-1.0f32).matrix(&["a", "b"], DataType::Float32)?;
    /// let tensor = matrix.to_dlpack(ConsumerStream::NONE)?.as_ptr();
    /// drop((ctx, table, matrix));
    ///
    /// // SAFETY: the host device's tensor is in the CPU's memory, until its deleter is called.
    /// unsafe {
    ///     let cells = std::slice::from_raw_parts((*tensor).dl_tensor.data.cast::<f32>(), 6);
    ///     assert_eq!(cells, [0.0, 0.0, 1.0, -1.0, 2.0, 2.0]);
    ///     (*tensor).deleter.unwrap()(tensor);
    /// }
    /// # Ok(())
    /// # }
    /// ```
    fn to_device(self) -> BoxFuture<'static, Result<DeviceTable>>;

    /// Plans the query without running it, and says where each operator would run. Like `EXPLAIN`,
    /// it neither warns nor fails in strict mode.
    ///
    /// ```
    /// # use datafusion::prelude::SessionContext;
    /// # use datafusion_cuda::{GpuDataFrameExt, GpuSessionExt};
    /// # #[tokio::main]
    /// # async fn main() -> datafusion::error::Result<()> {
    /// let ctx = SessionContext::new().with_gpu()?;
    /// ctx.sql("SET gpu.device = 'host'").await?;
    /// ctx.sql("SET gpu.strict = true").await?;
    /// let report = ctx.sql("SELECT uuid() FROM range(10)").await?.placement().await?;
    /// assert_eq!(report.cpu_nodes()[0].name(), "ProjectionExec");
    /// # Ok(())
    /// # }
    /// ```
    fn placement(self) -> BoxFuture<'static, Result<PlacementReport>>;
}

impl GpuDataFrameExt for DataFrame {
    fn cache_on_device(self) -> BoxFuture<'static, Result<Self>> {
        Box::pin(async move {
            let (state, plan) = self.into_parts();
            let cached =
                CachedTable::load(None, Arc::new(ViewTable::new(plan, None)), &state).await?;
            let scan = LogicalPlanBuilder::scan(UNNAMED_TABLE, provider_as_source(cached), None)?;
            Ok(Self::new(state, scan.build()?))
        })
    }

    fn to_device(self) -> BoxFuture<'static, Result<DeviceTable>> {
        Box::pin(DeviceTable::of(self))
    }

    fn placement(self) -> BoxFuture<'static, Result<PlacementReport>> {
        Box::pin(async move {
            let (state, plan) = self.into_parts();
            let plan =
                explaining(state.clone(), Default::default()).create_physical_plan(&plan).await?;
            Ok(PlacementReport::of(&plan, state.config_options()))
        })
    }
}
