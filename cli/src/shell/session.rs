//! A session with the defaults and table functions of `datafusion-cli`.

use std::env;
use std::num::NonZeroUsize;
use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryPool, TrackConsumersPool,
};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::ExplainFormat;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_cli::catalog::DynamicObjectStoreCatalog;
use datafusion_cli::functions::{
    ListFilesCacheFunc, MetadataCacheFunc, ParquetMetadataFunc, StatisticsCacheFunc,
};
use datafusion_cli::object_storage::StdinCarriesCommands;
use datafusion_cli::pool_type::PoolType;
use datafusion_cli::print_options::PrintOptions;
use datafusion_cuda::GpuSessionExt;

use super::Arguments;

pub(super) async fn create(
    arguments: &Arguments,
    mut config: ConfigOptions,
    reads_stdin: bool,
    printing: &PrintOptions,
) -> Result<SessionContext> {
    if env::var_os("DATAFUSION_EXPLAIN_FORMAT").is_none() {
        config.explain.format = ExplainFormat::Tree;
    }
    if env::var_os("DATAFUSION_FORMAT_NULL").is_none() {
        config.format.null = "NULL".into();
    }
    let mut config = SessionConfig::from(config).with_information_schema(true);
    if let Some(rows) = arguments.batch_size {
        config = config.with_batch_size(rows.get());
    }
    if reads_stdin {
        config = config.with_extension(Arc::new(StdinCarriesCommands));
    }

    let mut runtime =
        RuntimeEnvBuilder::new().with_object_store_registry(printing.instrumented_registry.clone());
    if let Some(bytes) = arguments.memory_limit {
        runtime = runtime.with_memory_pool(match arguments.mem_pool_type {
            PoolType::Greedy => {
                tracked(GreedyMemoryPool::new(bytes), arguments.top_memory_consumers)
            }
            PoolType::Fair => tracked(FairSpillPool::new(bytes), arguments.top_memory_consumers),
        });
    }
    if let Some(bytes) = arguments.disk_limit {
        runtime = runtime.with_max_temp_directory_size(bytes as u64);
    }

    let ctx = SessionContext::new_with_config_rt(config, runtime.build_arc()?)
        .enable_url_table()
        .with_gpu()?;
    ctx.refresh_catalogs().await?;
    let catalogs =
        DynamicObjectStoreCatalog::new(ctx.state().catalog_list().clone(), ctx.state_weak_ref());
    ctx.register_catalog_list(Arc::new(catalogs));
    let caches = || ctx.runtime_env().cache_manager.clone();
    ctx.register_udtf("parquet_metadata", Arc::new(ParquetMetadataFunc {}));
    ctx.register_udtf("metadata_cache", Arc::new(MetadataCacheFunc::new(caches())));
    ctx.register_udtf("statistics_cache", Arc::new(StatisticsCacheFunc::new(caches())));
    ctx.register_udtf("list_files_cache", Arc::new(ListFilesCacheFunc::new(caches())));
    Ok(ctx)
}

fn tracked(pool: impl MemoryPool + 'static, named_consumers: usize) -> Arc<dyn MemoryPool> {
    match NonZeroUsize::new(named_consumers) {
        Some(count) => Arc::new(TrackConsumersPool::new(pool, count)),
        None => Arc::new(pool),
    }
}
