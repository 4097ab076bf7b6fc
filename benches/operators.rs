//! Times single operators against stock DataFusion, and checks their answers.
//!
//! `cargo bench --bench operators [NAME]...` runs on the GPU if there is one, else on the host device.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::dataframe::DataFrameWriteOptions;
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{ParquetReadOptions, SessionConfig, SessionContext};
use datafusion_cuda::{GpuOptions, GpuSessionExt};
use datafusion_cuda_kernels::{Device, DeviceId};
use fastrand::Rng;
use futures::TryStreamExt;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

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

fn table(
    partitions: usize,
    rows: usize,
    mut columns: impl FnMut(usize, usize) -> Vec<(&'static str, ArrayRef)>,
) -> Result<Arc<MemTable>> {
    let mut parts = vec![Vec::new(); partitions];
    for start in (0..rows).step_by(8192) {
        parts[start * partitions / rows]
            .push(RecordBatch::try_from_iter(columns(start, 8192.min(rows - start)))?);
    }
    Ok(Arc::new(MemTable::try_new(parts[0][0].schema(), parts)?))
}

fn floats(rng: &mut Rng, rows: usize) -> ArrayRef {
    Arc::new(Float64Array::from_iter_values((0..rows).map(|_| rng.f64() * 2.0 - 1.0)))
}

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
    ctx.register_table(
        "keys",
        table(partitions, keys.len(), |start, rows| keyed(rng, &keys[start..][..rows]))?,
    )?;
    let facts = table(partitions, rows, |_, rows| {
        let chosen: Vec<i64> = (0..rows).map(|_| rng.i64(0..keys.len() as i64)).collect();
        keyed(rng, &chosen)
    });
    ctx.register_table("facts", facts?)?;

    let random = table(partitions, rows, |_, rows| {
        ["col_0", "col_1", "col_2"].map(|name| (name, floats(rng, rows))).to_vec()
    })?;
    ctx.read_table(random)?.write_parquet(parquet, DataFrameWriteOptions::new(), None).await?;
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
    let chosen: Vec<String> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let device = Device::open(DeviceId::Cuda(0))
        .or_else(|_| Device::open(DeviceId::Host))
        .expect("a device");
    let mut config = SessionConfig::new().with_option_extension(GpuOptions::default());
    config.options_mut().set("gpu.device", &device.id().to_string())?;
    config.options_mut().set("gpu.strict", "true")?;
    println!("{device:?}, best of {RUNS}");
    println!(
        "workload               rows  stock ms  device ms  speed-up  device ns/row  device peak MB"
    );

    for rows in SIZES {
        let folder = tempfile::tempdir()?;
        let stock = SessionContext::new_with_config(config.clone());
        register(&stock, rows, &folder.path().join("t.parquet").to_string_lossy()).await?;
        let ours =
            SessionContext::from(SessionStateBuilder::from(stock.state()).with_gpu()?.build());
        for (name, sql) in WORKLOADS {
            if !chosen.is_empty() && !chosen.iter().any(|part| name.contains(part)) {
                continue;
            }
            let (expected, actual) = (digest(&stock, sql).await?, digest(&ours, sql).await?);
            let agree = (expected.0, expected.2) == (actual.0, actual.2)
                && (expected.1 / actual.1 - 1.0).abs() < 1e-9;
            assert!(agree, "{name}: stock gave {expected:?} and the device {actual:?}");

            let stock_ms = best_time(&stock, sql).await?.as_secs_f64() * 1e3;
            device.take_peak_memory();
            let our_ms = best_time(&ours, sql).await?.as_secs_f64() * 1e3;
            let (speed_up, per_row, peak) =
                (stock_ms / our_ms, our_ms * 1e6 / rows as f64, device.take_peak_memory() >> 20);
            println!(
                "{name:16} {rows:10}  {stock_ms:8.1}  {our_ms:9.1}  {speed_up:7.2}x  {per_row:13.1}  {peak:14}"
            );
        }
    }
    Ok(())
}
