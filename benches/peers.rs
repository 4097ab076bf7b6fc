//! Times rolling windows against stock DataFusion and Polars, and interval matching against DuckDB.
//!
//! `pip install polars duckdb`, then `cargo bench --bench peers [intervals|rolling|scaling]...`

mod common;

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use common::{floats, is_chosen, strict_config, table, with_device};
use datafusion::arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch};
use datafusion::arrow::compute::{cast, sum};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::dataframe::DataFrameWriteOptions;
use datafusion::error::Result;
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::{DataFrame, SessionContext, col};
use datafusion_cuda::{Rolling, RollingExt, Statistic};
use fastrand::Rng;
use futures::TryStreamExt;

const ROLLING_ROWS: usize = 500_000;
const EVENTS: usize = 80_000_000;
const INTERVALS: usize = 2_000_000;
const MATCHES: &str = "SELECT i.id, count(*) FROM intervals i JOIN events e ON e.moment BETWEEN i.low AND i.high GROUP BY i.id";

/// Seconds, and the sum of the result's last column to check it by.
#[derive(Clone, Copy)]
struct Timing {
    planning: f64,
    running: f64,
    check: f64,
}

async fn best_of(runs: usize, frame: DataFrame) -> Result<Timing> {
    let mut best = Timing { planning: f64::MAX, running: f64::MAX, check: 0.0 };
    for _ in 0..runs {
        let started = Instant::now();
        let plan = frame.clone().create_physical_plan().await?;
        let planning = started.elapsed().as_secs_f64();
        let add = async |total: f64, batch: RecordBatch| {
            let last = cast(batch.column(batch.num_columns() - 1), &DataType::Float64)?;
            Ok(total + sum(last.as_primitive::<Float64Type>()).unwrap_or(0.0))
        };
        let check = execute_stream(plan, Arc::new(frame.task_ctx()))?.try_fold(0.0, add).await?;
        let running = started.elapsed().as_secs_f64() - planning;
        best = Timing {
            planning: best.planning.min(planning),
            running: best.running.min(running),
            check,
        };
    }
    Ok(best)
}

/// Runs `peers.py` on Parquet copies of `tables`, which it loads before it starts its clock.
async fn peer(ctx: &SessionContext, tables: &[&str], arguments: &[&str]) -> Result<Timing> {
    let folder = tempfile::tempdir()?;
    for name in tables {
        let path = folder.path().join(format!("{name}.parquet"));
        ctx.table(*name)
            .await?
            .write_parquet(&path.to_string_lossy(), DataFrameWriteOptions::new(), None)
            .await?;
    }
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/peers.py");
    let output = Command::new("python3").arg(script).arg(folder.path()).args(arguments).output()?;
    assert!(
        output.status.success(),
        "pip install polars duckdb?\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let numbers: Vec<f64> =
        String::from_utf8_lossy(&output.stdout).split_whitespace().flat_map(str::parse).collect();
    Ok(Timing { planning: 0.0, running: numbers[0], check: numbers[1] })
}

fn compare(name: &str, theirs: Timing, ours: Timing) {
    assert!(
        (theirs.check / ours.check - 1.0).abs() < 1e-6,
        "{name} gave {} and the device {}",
        theirs.check,
        ours.check
    );
    let [theirs, ours] = [theirs, ours].map(|timing| timing.planning + timing.running);
    println!("  {name:8} {theirs:7.3} s, device {ours:6.3} s, speed-up {:.2}x", theirs / ours);
}

fn integers(values: impl Iterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

/// Registers `wide`, which is in order of `t`, and gives the names of its other columns.
fn register_wide(ctx: &SessionContext, columns: usize) -> Result<Vec<String>> {
    let (rng, names) =
        (&mut Rng::with_seed(1), Vec::from_iter((0..columns).map(|index| format!("c{index}"))));
    let wide = table(1, ROLLING_ROWS, |start, rows| {
        let time = ("t", integers((start as i64..).take(rows)));
        [time]
            .into_iter()
            .chain(names.iter().map(|name| (name.as_str(), floats(rng, rows))))
            .collect()
    })?;
    ctx.deregister_table("wide")?;
    ctx.register_table(
        "wide",
        Arc::new(wide.with_sort_order(vec![vec![col("t").sort(true, false)]])),
    )?;
    Ok(names)
}

async fn rolling(
    ctx: &SessionContext,
    names: &[String],
    statistic: Statistic,
    rows: u64,
) -> Result<DataFrame> {
    let all = ctx.table("wide").await?.rolling(
        &Rolling::rows("t", rows).min_periods(1),
        &[statistic],
        names,
    )?;
    all.drop_columns(&names.iter().map(String::as_str).collect::<Vec<_>>())
}

async fn intervals(stock: &SessionContext, ours: &SessionContext) -> Result<()> {
    // An interval holds 40 events on average, and a third of the events are in none.
    let (rng, end, partitions) =
        (&mut Rng::with_seed(1), EVENTS as i64 * 1000, stock.copied_config().target_partitions());
    let events = table(partitions, EVENTS, |_, rows| {
        vec![("moment", integers((0..rows).map(|_| rng.i64(0..end))))]
    })?;
    let intervals = table(partitions, INTERVALS, |start, rows| {
        let lows: Vec<i64> = (0..rows).map(|_| rng.i64(0..end)).collect();
        let highs = integers(lows.iter().map(|low| low + rng.i64(0..80_000)));
        vec![
            ("id", integers((start as i64..).take(rows))),
            ("low", integers(lows.into_iter())),
            ("high", highs),
        ]
    })?;
    stock.register_table("events", Arc::new(events))?;
    stock.register_table("intervals", Arc::new(intervals))?;

    let timing = best_of(2, ours.sql(MATCHES).await?).await?;
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default().trim();
    println!("{EVENTS} events counted in {INTERVALS} intervals; the process peaked at {peak}");
    compare("DuckDB", peer(stock, &["events", "intervals"], &["duckdb", MATCHES]).await?, timing);
    stock.deregister_table("events").map(drop)
}

#[tokio::main]
async fn main() -> Result<()> {
    let (device, config) = strict_config()?;
    let stock = SessionContext::new_with_config(config);
    let ours = with_device(&stock)?;
    println!("{device:?}");
    if is_chosen("intervals") {
        intervals(&stock, &ours).await?;
    }

    let statistics = [(Statistic::Mean, "mean"), (Statistic::Std, "std")];
    if is_chosen("rolling") {
        let names = register_wide(&stock, 100)?;
        for (statistic, name) in statistics {
            println!("rolling {name} of 30 rows, {ROLLING_ROWS} rows by 100 columns");
            let timing = best_of(4, rolling(&ours, &names, statistic, 30).await?).await?;
            compare(
                "stock",
                best_of(1, rolling(&stock, &names, statistic, 30).await?).await?,
                timing,
            );
            compare("Polars", peer(&stock, &["wide"], &["polars", name]).await?, timing);
        }
    }
    if is_chosen("scaling") {
        println!("columns  frame  statistic  planning s  running ms per column");
        for (columns, frames) in [(10, &[30][..]), (100, &[30, 3000]), (1000, &[30])] {
            let names = register_wide(&stock, columns)?;
            for ((statistic, name), &rows) in itertools::iproduct!(statistics, frames) {
                let timing = best_of(4, rolling(&ours, &names, statistic, rows).await?).await?;
                println!(
                    "{columns:7}  {rows:5}  {name:>9}  {:10.3}  {:21.2}",
                    timing.planning,
                    timing.running * 1e3 / columns as f64
                );
            }
        }
    }
    Ok(())
}
