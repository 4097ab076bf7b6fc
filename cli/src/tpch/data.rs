//! Generates the eight tables.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::MemTable;
use datafusion::error::{DataFusionError, Result};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::basic::Compression;
use datafusion::parquet::file::properties::WriterProperties;
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use indicatif::ProgressBar;
use tpchgen::generators::*;
use tpchgen_arrow::*;

pub const TABLES: [&str; 8] =
    ["region", "nation", "supplier", "customer", "part", "partsupp", "orders", "lineitem"];

fn generate(table: &str, scale: f64, part: i32, parts: i32) -> Box<dyn RecordBatchIterator> {
    match table {
        "region" => Box::new(RegionArrow::new(RegionGenerator::new(scale, part, parts))),
        "nation" => Box::new(NationArrow::new(NationGenerator::new(scale, part, parts))),
        "supplier" => Box::new(SupplierArrow::new(SupplierGenerator::new(scale, part, parts))),
        "customer" => Box::new(CustomerArrow::new(CustomerGenerator::new(scale, part, parts))),
        "part" => Box::new(PartArrow::new(PartGenerator::new(scale, part, parts))),
        "partsupp" => Box::new(PartSuppArrow::new(PartSuppGenerator::new(scale, part, parts))),
        "orders" => Box::new(OrderArrow::new(OrderGenerator::new(scale, part, parts))),
        _ => Box::new(LineItemArrow::new(LineItemGenerator::new(scale, part, parts))),
    }
}

/// Runs `keep` on each part of a table, in parallel.
async fn each_part<T: Send + 'static>(
    table: &'static str,
    scale: f64,
    parts: usize,
    keep: impl Fn(usize, Box<dyn RecordBatchIterator>) -> Result<T> + Clone + Send + 'static,
) -> Result<Vec<T>> {
    // These two have a fixed size, and their generators ignore parts.
    let parts = if matches!(table, "region" | "nation") { 1 } else { parts };
    let spawn = |part: usize| {
        let keep = keep.clone();
        SpawnedTask::spawn_blocking(move || {
            keep(part, generate(table, scale, part as i32, parts as i32))
        })
    };
    let mut kept = Vec::new();
    for task in (1..=parts).map(spawn).collect::<Vec<_>>() {
        kept.push(
            task.join_unwind()
                .await
                .map_err(|error| DataFusionError::ExecutionJoin(error.into()))??,
        );
    }
    Ok(kept)
}

/// Registers the tables as Parquet files under `folder`, or in memory if there is none.
pub async fn register(
    ctx: &SessionContext,
    scale: f64,
    folder: Option<&Path>,
    progress: &ProgressBar,
) -> Result<()> {
    let parts = ctx.copied_config().target_partitions();
    for table in TABLES {
        progress.set_message(format!("generating {table}"));
        if let Some(folder) = folder {
            let folder = folder.join(table);
            fs::create_dir(&folder)?;
            let path = folder.to_string_lossy().into_owned();
            each_part(table, scale, parts, move |part, batches| {
                write(&folder.join(format!("{part}.parquet")), batches)
            })
            .await?;
            ctx.register_parquet(table, path, ParquetReadOptions::default()).await?;
        } else {
            let partitions =
                each_part(table, scale, parts, |_, batches| Ok(batches.collect())).await?;
            let schema = generate(table, scale, 1, 1).schema().clone();
            ctx.register_table(table, Arc::new(MemTable::try_new(schema, partitions)?))?;
        }
        progress.inc(1);
    }
    Ok(())
}

fn write(path: &Path, batches: Box<dyn RecordBatchIterator>) -> Result<()> {
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let mut writer =
        ArrowWriter::try_new(File::create(path)?, batches.schema().clone(), Some(properties))?;
    for batch in batches {
        writer.write(&batch)?;
    }
    writer.close()?;
    Ok(())
}
