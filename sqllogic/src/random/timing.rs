//! Hunts for cliffs: random queries that take much longer with a device than on stock DataFusion.

use std::error::Error;
use std::time::{Duration, Instant};

use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::prelude::SessionContext;
use datafusion_cuda::GpuSessionExt;
use fastrand::Rng;

use super::{Family, on_stock, random_columns};
use crate::{Outcome, count_reruns, set, set_tiers, test_tiers};

const ROWS: usize = 300_000;
const RUNS: usize = 3;

/// A query may take this many times as long as on stock, plus the allowance.
const MAX_RATIO: f64 = 1.5;
const ALLOWANCE: Duration = Duration::from_millis(20);

/// Fails if a query on large memory tables is too slow when warm and placed by the cost model.
pub async fn time(family: Family, seed: u64, device: &str) -> Result<(), Box<dyn Error>> {
    let rng = &mut Rng::with_seed(seed * 16 + family as u64);
    let columns = random_columns(rng);
    let (stock, ours) = (SessionContext::new(), SessionContext::new().with_gpu()?);
    count_reruns(&stock);
    count_reruns(&ours);
    set_tiers(&ours, test_tiers());
    set(&ours, "gpu.device", device)?;
    set(&ours, "gpu.cold_start", "wait")?;
    // Joins of skewed keys make the product of their sides. Stock takes time for each row of each frame, and many
    // kilobytes for each group of some aggregates and each row of a nested `unnest`.
    let sizes = match family {
        Family::Window | Family::Statistics | Family::Nested => [ROWS / 30, 5],
        Family::Band => [ROWS / 10, 50],
        _ => [ROWS, 5],
    };
    set(&ours, "gpu.min_rows", sizes[0])?;
    for (name, rows) in ["l", "r"].into_iter().zip(sizes) {
        let table = family.table(rng, &columns, rows, seed)?.in_memory()?;
        stock.register_table(name, table.clone())?;
        ours.register_table(name, table)?;
    }
    let sql = family.query(rng, &columns).sql;
    let mut stock_time = Duration::MAX;
    let mut our_time = Duration::MAX;
    let mut plan = String::new();
    for _ in 0..RUNS {
        let started = Instant::now();
        let Some(Ok(_)) = on_stock(&stock, &sql).await else { return Ok(()) };
        stock_time = stock_time.min(started.elapsed());
        let started = Instant::now();
        let outcome = Outcome::of(ours.sql(&sql).await?).await?;
        our_time = our_time.min(started.elapsed());
        if our_time <= stock_time.mul_f64(MAX_RATIO) + ALLOWANCE {
            return Ok(());
        }
        plan = DisplayableExecutionPlan::with_metrics(&*outcome.plan).indent(false).to_string();
    }
    let types: Vec<_> = columns.iter().map(|column| column.data_type.to_string()).collect();
    let times = format!("took {our_time:.0?} against stock's {stock_time:.0?}");
    Err(format!("{family:?} with seed {seed} {times}, columns {types:?}\n{sql}\n{plan}").into())
}
