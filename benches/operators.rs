//! Times single operators against stock DataFusion, and checks their answers.
//!
//! `cargo bench --bench operators [NAME]...` runs on the GPU if there is one, else on the host device.

mod common;

use std::sync::Arc;
use std::time::{Duration, Instant};

use common::{floats, is_chosen, strict_config, table, with_device};
use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::dataframe::DataFrameWriteOptions;
use datafusion::error::Result;
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use fastrand::Rng;
use futures::TryStreamExt;

const SIZES: [usize; 2] = [2_000_000, 20_000_000];
const RUNS: usize = 3;

/// `facts` has the given number of rows. `keys` has a quarter as many, and a row for each fact.
const WORKLOADS: [(&str, &str); 8] = [
    ("parquet-group-by", "SELECT col_2, sum(col_1 * 2) FROM t WHERE col_0 > 0 GROUP BY col_2"),
    ("group-by-1000", "SELECT dense % 1000, sum(value), count(*) FROM facts GROUP BY 1"),
    ("join-dense", "SELECT f.value, k.value FROM keys k JOIN facts f ON k.dense = f.dense"),
    ("join-sparse", "SELECT f.value, k.value FROM keys k JOIN facts f ON k.sparse = f.sparse"),
    ("join-repeated", "SELECT f.value, k.value FROM keys k JOIN facts f ON k.dense / 2 = f.dense"),
    ("sort-integer", "SELECT sparse, value FROM facts ORDER BY sparse"),
    ("sort-two-keys", "SELECT dense, value FROM facts ORDER BY dense DESC, value"),
    ("top-100", "SELECT value, dense FROM facts ORDER BY value DESC LIMIT 100"),
];

fn keyed(rng: &mut Rng, keys: &[i64]) -> Vec<(&'static str, ArrayRef)> {
    let sparse = keys.iter().map(|key| key.wrapping_mul(0x2545_F491_4F6C_DD1D));
    vec![
        ("dense", Arc::new(Int64Array::from(keys.to_vec()))),
        ("sparse", Arc::new(Int64Array::from_iter_values(sparse))),
        ("value", floats(rng, keys.len())),
    ]
}

async fn register(ctx: &SessionContext, rows: usize, parquet: &str) -> Result<()> {
    let (partitions, rng) = (ctx.copied_config().target_partitions(), &mut Rng::with_seed(1));
    let mut keys: Vec<i64> = (0..rows as i64 / 4).collect();
    rng.shuffle(&mut keys);
    let built = table(partitions, keys.len(), |start, rows| keyed(rng, &keys[start..][..rows]));
    ctx.register_table("keys", Arc::new(built?))?;
    let facts = table(partitions, rows, |_, rows| {
        let chosen: Vec<i64> = (0..rows).map(|_| rng.i64(0..keys.len() as i64)).collect();
        keyed(rng, &chosen)
    });
    ctx.register_table("facts", Arc::new(facts?))?;

    let random = table(partitions, rows, |_, rows| {
        ["col_0", "col_1", "col_2"].map(|name| (name, floats(rng, rows))).to_vec()
    })?;
    ctx.read_table(Arc::new(random))?
        .write_parquet(parquet, DataFrameWriteOptions::new(), None)
        .await?;
    ctx.register_parquet("t", parquet, ParquetReadOptions::default()).await
}

async fn best_time(ctx: &SessionContext, sql: &str) -> Result<Duration> {
    let mut best = Duration::MAX;
    for _ in 0..RUNS {
        let started = Instant::now();
        ctx.sql(sql).await?.execute_stream().await?.try_for_each(async |_| Ok(())).await?;
        best = best.min(started.elapsed());
    }
    Ok(best)
}

/// The rows, the sum of all magnitudes, and how often the first column rises if it is sorted.
async fn digest(ctx: &SessionContext, sql: &str) -> Result<(usize, f64, usize)> {
    let (mut rows, mut sum, mut rises, mut last) = (0, 0.0, 0, f64::NAN);
    let mut batches = ctx.sql(sql).await?.execute_stream().await?;
    while let Some(batch) = batches.try_next().await? {
        rows += batch.num_rows();
        for (index, column) in batch.columns().iter().enumerate() {
            for &value in cast(column, &DataType::Float64)?.as_primitive::<Float64Type>().values() {
                sum += value.abs().ln_1p();
                if index == 0 && sql.contains("ORDER BY") {
                    rises += usize::from(std::mem::replace(&mut last, value) < value);
                }
            }
        }
    }
    Ok((rows, sum, rises))
}

#[tokio::main]
async fn main() -> Result<()> {
    let (device, config) = strict_config()?;
    println!("{device:?}, best of {RUNS}");
    println!(
        "workload               rows  stock ms  device ms  speed-up  device ns/row  device peak MB"
    );

    for rows in SIZES {
        let folder = tempfile::tempdir()?;
        let stock = SessionContext::new_with_config(config.clone());
        register(&stock, rows, &folder.path().join("t.parquet").to_string_lossy()).await?;
        let ours = with_device(&stock)?;
        for (name, sql) in WORKLOADS {
            if !is_chosen(name) {
                continue;
            }
            let (expected, actual) = (digest(&stock, sql).await?, digest(&ours, sql).await?);
            let agree = (expected.0, expected.2) == (actual.0, actual.2)
                && (expected.1 / actual.1 - 1.0).abs() < 1e-9;
            assert!(agree, "{name}: stock gave {expected:?} and the device {actual:?}");

            let stock_ms = best_time(&stock, sql).await?.as_secs_f64() * 1e3;
            device.reset_peaks();
            let our_ms = best_time(&ours, sql).await?.as_secs_f64() * 1e3;
            let (speed_up, per_row, peak) =
                (stock_ms / our_ms, our_ms * 1e6 / rows as f64, device.usage().most_used >> 20);
            println!(
                "{name:16} {rows:10}  {stock_ms:8.1}  {our_ms:9.1}  {speed_up:7.2}x  {per_row:13.1}  {peak:14}"
            );
        }
    }
    Ok(())
}
