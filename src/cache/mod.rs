//! Tables that stay on the device between queries.
//!
//! A [`CachedTable`] takes a table's place in the catalog and keeps the original, which takes all
//! writes and answers whenever the device has no copy. So dropping a copy is always safe.

mod listing;
mod original;
mod replica;
mod sources;
mod table;
mod version;
mod writes;

use datafusion::common::{TableReference, plan_err};
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion_cuda_kernels::Device;
use futures::future::BoxFuture;

pub(crate) use listing::table_functions;
pub(crate) use sources::is_file_function;
pub(crate) use table::CachedTable;
pub(crate) use writes::{Planning, Writes, refuse_probe};

use crate::exec::blocking;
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

/// Gives the driver all the device memory that no running query is using, and says how many bytes
/// that was. Cached tables and resident columns go too, and come back when they are next read. This call blocks.
///
/// [`cache_on_device`](crate::GpuDataFrameExt::cache_on_device) has an example.
pub fn release_device_memory() -> usize {
    let release = |device: &'static Device| {
        let before = device.usage().held;
        device.release_memory();
        before.saturating_sub(device.usage().held)
    };
    Device::all().into_iter().map(release).sum()
}
