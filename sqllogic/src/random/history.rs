//! Random histories of a folder whose files change between queries and during them, while their columns are resident.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::csv;
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::prelude::SessionContext;
use datafusion_cuda::{GpuCacheExt, release_device_memory};
use fastrand::Rng;

use super::files::sized;
use super::table::pick;
use crate::{Outcome, STOCK, session, set};

const STEPS: usize = 14;
const ROWS: i64 = 1200;

/// Every row of a file says which version it is of, in each of its columns.
fn write(path: &Path, version: i64) -> Result<(), Box<dyn Error>> {
    let text = |row: i64| format!("row {row:04} of version {version:04}");
    let rows = RecordBatch::try_from_iter([
        ("version", Arc::new(Int64Array::from(vec![1000 + version; ROWS as usize])) as ArrayRef),
        ("i", Arc::new(Int64Array::from_iter_values(0..ROWS))),
        (
            "check",
            Arc::new(Int64Array::from_iter_values((0..ROWS).map(|row| 1000 + version + row % 2))),
        ),
        ("kind", Arc::new(StringArray::from_iter_values((0..ROWS).map(|row| text(row % 3))))),
        ("text", Arc::new(StringArray::from_iter_values((0..ROWS).map(text)))),
    ])?;
    if path.extension().is_some_and(|extension| extension == "csv") {
        return Ok(csv::Writer::new(File::create(path)?).write(&rows)?);
    }
    let mut writer =
        ArrowWriter::try_new(File::create(path)?, rows.schema(), Some(sized(100, 500).build()))?;
    writer.write(&rows)?;
    Ok(writer.close().map(drop)?)
}

fn query(rng: &mut Rng) -> String {
    let value = pick(rng, &[r#"sum("check")"#, "max(kind)", "min(text)"]);
    let first = pick(rng, &[0, 0, 150, 700]);
    format!(
        "SELECT version, count(*), {value} FROM t WHERE i >= {first} GROUP BY version ORDER BY version"
    )
}

async fn rows_of(ctx: &SessionContext, sql: &str) -> datafusion::error::Result<Vec<Vec<String>>> {
    Outcome::of(ctx.sql(sql).await?).await?.rows()
}

/// Fails if a query gives rows that the files did not have when it ran.
pub async fn check_history(seed: u64, device: &str) -> Result<(), Box<dyn Error>> {
    let (rng, root) = (&mut Rng::with_seed(seed), tempfile::tempdir()?);
    let (format, folder) = (["parquet", "csv"][seed as usize % 2], root.path().join("t"));
    let path = |name: usize| folder.join(format!("{name}.{format}"));
    let (spare, mut files) =
        (root.path().join(format!("spare.{format}")), BTreeMap::from([(0, 0), (1, 1)]));
    fs::create_dir(&folder)?;
    files.iter().try_for_each(|(&name, &version)| write(&path(name), version))?;

    let ours = session(device)?;
    set(&ours, "gpu.auto_cache", true)?;
    ours.sql("SET datafusion.runtime.list_files_cache_limit = '0K'").await?;
    let create =
        format!("CREATE EXTERNAL TABLE t STORED AS {format} LOCATION '{}/'", folder.display());
    ours.sql(&create).await?;
    let on_stock = async |sql: &str| {
        let stock = session(STOCK)?;
        stock.sql(&create).await?;
        rows_of(&stock, sql).await
    };
    let mut log = Vec::new();
    for version in 2..2 + STEPS as i64 {
        let (old, new) = (*rng.choice(files.keys()).expect("one is always left"), version as usize);
        let event = pick(
            rng,
            &["rewrite", "replace", "add", "rename", "delete", "evict", "limit", "cache", "race"],
        );
        log.push(event);
        match event {
            "rewrite" => write(&path(old), version)?,
            "replace" => {
                write(&spare, version).and_then(|()| Ok(fs::rename(&spare, path(old))?))?
            }
            "add" => write(&path(new), version).map(|()| _ = files.insert(new, version))?,
            "rename" => fs::rename(path(old), path(new))
                .map(|()| _ = files.remove(&old).map(|own| files.insert(new, own)))?,
            "delete" if files.len() > 1 => {
                fs::remove_file(path(old)).map(|()| _ = files.remove(&old))?
            }
            "evict" => _ = release_device_memory(),
            "limit" => set(&ours, "gpu.auto_cache_limit", pick(rng, &["20K", "100K", "auto"]))?,
            "cache" if rng.bool() => ours.cache_table("t").await?,
            "cache" => ours.uncache_table("t").await?,
            "race" => {
                let (sql, target, spare) = (query(rng), path(old), spare.clone());
                let before = on_stock(&sql).await?;
                write(&spare, version)?;
                let delay = std::time::Duration::from_micros(rng.u64(..20_000));
                let racing = std::thread::spawn(move || {
                    std::thread::sleep(delay);
                    release_device_memory();
                    fs::rename(spare, target)
                });
                let during = rows_of(&ours, &sql).await;
                racing.join().expect("it does not panic")?;
                let after = on_stock(&sql).await?;
                match during {
                    Ok(rows) if rows == before || rows == after => {}
                    Err(why) if why.to_string().contains("changed") => {}
                    other => {
                        return Err(
                            format!("seed {seed}, after {log:?}: {sql} gave {other:?}").into()
                        );
                    }
                }
            }
            _ => {}
        }
        for sql in [query(rng), query(rng), query(rng)] {
            let (expected, actual) = (on_stock(&sql).await?, rows_of(&ours, &sql).await?);
            if expected != actual {
                return Err(
                    format!("seed {seed}, after {log:?}: {sql}\n{expected:?}\n{actual:?}").into()
                );
            }
        }
    }
    Ok(())
}
