//! Runs `.slt` files.
//!
//! A file starts in strict mode, and every query in it must use the device. Tables are created on
//! the CPU, and `CACHE TABLE` works as in the CLI. A record marked `skipif stock` is one that DataFusion answers differently.

use std::error::Error;
use std::path::{Path, PathBuf};

use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use datafusion_cuda::GpuCacheExt;
use datafusion_cuda_kernels::Tiers;
use datafusion_sqllogictest::{
    DFColumnType, DFOutput, DFSqlLogicTestError, convert_schema_to_types,
};
use futures::future::BoxFuture;
use sqllogictest::{
    AsyncDB, DBOutput, Runner, default_normalizer, default_validator, strict_column_validator,
};

use crate::{Outcome, STOCK, session, set, set_tiers, test_tiers};

struct Engine {
    ctx: SessionContext,
    device: String,
}

impl Engine {
    fn answer<'a>(&'a self, sql: &'a str) -> BoxFuture<'a, Result<DFOutput, DFSqlLogicTestError>> {
        Box::pin(async move {
            if let Some(table) = sql.strip_prefix("CACHE TABLE ") {
                if self.device != STOCK {
                    set(&self.ctx, "gpu.enabled", true)?;
                    self.ctx.cache_table(table).await?;
                }
                return Ok(DBOutput::StatementComplete(0));
            }
            let outcome = self.execute(sql).await?;
            let types = convert_schema_to_types(outcome.schema().fields());
            if types.is_empty() {
                return Ok(DBOutput::StatementComplete(0));
            }
            let mut rows = outcome.rows()?;
            rows.iter_mut()
                .flatten()
                .filter(|cell| cell.is_empty())
                .for_each(|cell| *cell = "(empty)".into());
            Ok(DBOutput::Rows { types, rows })
        })
    }

    async fn execute(&self, sql: &str) -> Result<Outcome> {
        let is_stock = self.device == STOCK;
        set(&self.ctx, "gpu.enabled", !is_stock)?;
        let plan = self.ctx.state().create_logical_plan(sql).await?;
        let creates = matches!(plan, LogicalPlan::Ddl(_));
        // A `COPY` may have no operator at all. Strict mode puts any that it has on the device.
        let is_query = !creates
            && !matches!(
                plan,
                LogicalPlan::Statement(_) | LogicalPlan::Explain(_) | LogicalPlan::Copy(_)
            );

        set(&self.ctx, "gpu.enabled", !is_stock && !creates)?;
        let outcome = Outcome::of(self.ctx.execute_logical_plan(plan).await?).await?;
        if is_query && !is_stock { outcome.on_device() } else { Ok(outcome) }
    }
}

// Written out, as under `async_trait` rustc takes a minute to show that a session is `Send`.
impl AsyncDB for Engine {
    type Error = DFSqlLogicTestError;
    type ColumnType = DFColumnType;

    fn run<'a: 'f, 'b: 'f, 'f>(
        &'a mut self,
        sql: &'b str,
    ) -> BoxFuture<'f, Result<DFOutput, Self::Error>> {
        self.answer(sql)
    }

    fn engine_name(&self) -> &str {
        &self.device
    }

    fn shutdown<'a: 'f, 'f>(&'a mut self) -> BoxFuture<'f, ()> {
        Box::pin(std::future::ready(()))
    }
}

/// Checks a file on `device` in each tier and in both by turns, or with `complete` rewrites its results to be
/// that device's.
pub async fn run_file(path: &Path, device: &str, complete: bool) -> Result<(), Box<dyn Error>> {
    let all = match test_tiers() {
        Some(only) => vec![only],
        None if complete || device == STOCK => vec![Tiers::Fused],
        None => vec![Tiers::General, Tiers::Fused, Tiers::Alternating],
    };
    for tiers in all {
        let outcome = run_in(path, device, tiers, complete).await;
        outcome.map_err(|error| format!("{error}\nThe tiers were {tiers:?}."))?;
    }
    Ok(())
}

async fn run_in(
    path: &Path,
    device: &str,
    tiers: Tiers,
    complete: bool,
) -> Result<(), Box<dyn Error>> {
    let connect = || async {
        let ctx = session(device)?;
        set_tiers(&ctx, Some(tiers));
        Ok(Engine { ctx, device: device.into() })
    };
    let mut runner = Runner::new(connect);
    runner.with_column_validator(strict_column_validator);
    if complete {
        return runner
            .update_test_file(
                path,
                " ",
                default_validator,
                default_normalizer,
                strict_column_validator,
            )
            .await;
    }
    runner.run_file_async(path).await.map_err(|error| error.display(false).to_string().into())
}

/// `path` itself, or the `.slt` files below it, in order.
pub fn files_at(path: &Path) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = Vec::new();
    for entry in path.read_dir()? {
        files.extend(files_at(&entry?.path())?);
    }
    files.retain(|file| file.extension().is_some_and(|extension| extension == "slt"));
    files.sort();
    Ok(files)
}
