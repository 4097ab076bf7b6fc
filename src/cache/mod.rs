//! Tables that stay on the device between queries.
//!
//! A [`CachedTable`] takes a table's place in the catalog and keeps the original, which takes all
//! writes and answers whenever the device has no copy. So dropping a copy is always safe.

mod listing;
mod original;
mod replica;
mod sources;
mod stable_scan;
mod table;
mod version;
mod writes;

use std::sync::Arc;

use datafusion::common::{TableReference, plan_err};
use datafusion::datasource::{ViewTable, provider_as_source};
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlanBuilder, UNNAMED_TABLE};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion_cuda_kernels::Device;
use futures::future::BoxFuture;

pub(crate) use listing::table_functions;
pub(crate) use sources::is_file_function;
pub(crate) use table::CachedTable;
pub(crate) use writes::Writes;

use crate::PlacementReport;
use crate::exec::blocking;
use crate::export::DeviceTable;
use crate::optimizer_rules::strict::{EXPLAINING, Explaining};
use crate::sealed::Sealed;

/// Keeps a session's tables on the device.
pub trait GpuCacheExt: Sealed {
    /// Copies a table or view to the device, where queries then read it with no upload.
    ///
    /// If it does not fit, as many of its columns as do are copied. After its data has changed, or
    /// after a column's memory was needed for something else, the next query that reads that column
    /// copies it again if there is room. A view that calls a function such as
    /// `now()` or `random()` is refused, since a copy would freeze its value.
    ///
    /// ```
    /// # use datafusion::prelude::SessionContext;
    /// # use datafusion_cuda::{GpuCacheExt, GpuSessionExt};
    /// # #[tokio::main]
    /// # async fn main() -> datafusion::error::Result<()> {
    /// let ctx = SessionContext::new().with_gpu()?;
    /// # ctx.sql("SET gpu.device = 'host'").await?;
    /// ctx.sql("CREATE TABLE t AS SELECT * FROM range(1000)").await?;
    /// ctx.cache_table("t").await?;
    /// assert_eq!(ctx.sql("SELECT * FROM t WHERE value < 10").await?.count().await?, 10);
    /// ctx.uncache_table("t").await?;
    /// # Ok(())
    /// # }
    /// ```
    fn cache_table(&self, name: impl Into<TableReference>) -> BoxFuture<'_, Result<()>>;

    /// Gives the table's memory back to the driver. It does nothing if the table is not cached.
    fn uncache_table(&self, name: impl Into<TableReference>) -> BoxFuture<'_, Result<()>>;
}

impl GpuCacheExt for SessionContext {
    fn cache_table(&self, name: impl Into<TableReference>) -> BoxFuture<'_, Result<()>> {
        cache(self, name.into())
    }

    fn uncache_table(&self, name: impl Into<TableReference>) -> BoxFuture<'_, Result<()>> {
        uncache(self, name.into())
    }
}

fn cache(ctx: &SessionContext, name: TableReference) -> BoxFuture<'_, Result<()>> {
    Box::pin(async move {
        uncache(ctx, name.clone()).await?;
        let source = ctx.table_provider(name.clone()).await?;
        let cached = CachedTable::load(Some(name.to_string()), source, &ctx.state()).await?;
        if ctx.deregister_table(name.clone())?.is_none() {
            return plan_err!(
                "{name} is not in the catalog: create a table or a view of it, and cache that"
            );
        }
        ctx.register_table(name, cached).map(drop)
    })
}

fn uncache(ctx: &SessionContext, name: TableReference) -> BoxFuture<'_, Result<()>> {
    Box::pin(async move {
        let Some(source) =
            ctx.table_provider(name.clone()).await?.downcast_ref().map(CachedTable::uncache)
        else {
            return Ok(());
        };
        ctx.deregister_table(name.clone())?;
        ctx.register_table(name, source)?;
        blocking(|| {
            Device::all().into_iter().for_each(Device::release_idle_memory);
            Ok(())
        })
        .await
    })
}

/// Keeps a query's result on the device, and says where the query runs.
pub trait GpuDataFrameExt: Sealed + Sized {
    /// Runs the query, and gives a frame that reads its result from the device for as long as the
    /// frame or one made from it lives.
    ///
    /// It is a [cached view](GpuCacheExt::cache_table), so the query runs again after one of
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
            let explaining = Explaining { analyzes: false, report: Arc::default() };
            let plan = EXPLAINING.scope(explaining, state.create_physical_plan(&plan)).await?;
            Ok(PlacementReport::of(&plan, state.config_options()))
        })
    }
}

/// Gives the driver all the device memory that no running query is using, and says how many bytes
/// that was. Cached tables go too, and come back when they are next read. This call blocks.
///
/// [`GpuDataFrameExt::cache_on_device`] has an example.
pub fn release_device_memory() -> usize {
    let release = |device: &'static Device| {
        let before = device.usage().held;
        device.release_memory();
        before.saturating_sub(device.usage().held)
    };
    Device::all().into_iter().map(release).sum()
}
