//! `GpuParquetScanExec` against DataFusion's own scan.

mod damage;
mod decoding;
mod late_fetch;
mod lists;
mod pruning;
mod reading;
mod stock_faults;
mod versions;
mod writing;

use std::path::Path;

use datafusion::prelude::ParquetReadOptions;

use super::*;

const SCAN: &str = "GpuParquetScanExec";

/// A strict session with the files at `path` as the table `p`.
async fn reading(path: &Path) -> SessionContext {
    let ctx = session(&test_device()).unwrap();
    register(&ctx, path, ParquetReadOptions::default()).await;
    ctx
}

async fn register(ctx: &SessionContext, path: &Path, options: ParquetReadOptions<'_>) {
    ctx.deregister_table("p").unwrap();
    ctx.register_parquet("p", path.to_str().unwrap(), options.skip_metadata(false)).await.unwrap();
}

/// Asserts that our scan read the files, and that the result is stock's.
async fn scanned(ctx: &SessionContext, sql: &str) -> Outcome {
    let outcome = same_as_stock(ctx, sql).await;
    assert!(node_names(&outcome).contains(&SCAN.into()), "{}", outcome.plan_text());
    outcome
}

/// Returns each column that the CPU decoded, with the reason.
fn cpu_columns(outcome: &Outcome) -> Vec<String> {
    let mut columns = Vec::new();
    let visit = outcome.plan.apply(|plan| {
        for metric in plan.metrics().unwrap_or_default().iter() {
            let name = metric.value().name().strip_prefix("cpu_decoded_rows[");
            columns.extend(name.map(|name| name.trim_end_matches(']').to_owned()));
        }
        Ok(TreeNodeRecursion::Continue)
    });
    visit.unwrap();
    columns.sort();
    columns
}
