//! Compares a device with stock DataFusion on seeded random tables and queries.

mod functions;
mod query;
mod table;
mod window;

use std::error::Error;
use std::mem::discriminant;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion_cuda::GpuCacheExt;
use fastrand::Rng;
use futures::FutureExt;

use crate::{Outcome, STOCK, session, set};
use query::{Query, Writer};
use table::{Column, pick, random_table};

/// A join of skewed keys makes up to the product of its sides.
const MOST_JOIN_ROWS: [usize; 2] = [2500, 120];

/// Stock takes time for each row of each frame.
const MOST_WINDOW_ROWS: usize = 2049;

/// What a query is mainly about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Family {
    /// Filters and projections.
    Expressions,
    /// Aggregates, with and without keys.
    Aggregate,
    /// Joins of every type.
    Join,
    /// Sorts, limits and unions.
    Sort,
    /// Joins on inequalities.
    Band,
    /// Window functions and their frames.
    Window,
    /// Functions of strings, numbers and times.
    Functions,
    /// DISTINCT, grouping sets, medians, variances and the like.
    Statistics,
}

/// Gives the device's plan, or nothing if the query fails on stock DataFusion too.
pub async fn check(
    family: Family,
    seed: u64,
    device: &str,
) -> Result<Option<String>, Box<dyn Error>> {
    let rng = &mut Rng::with_seed(seed * 8 + family as u64);
    let columns: Vec<_> = (0..6).map(|index| Column::random(rng, format!("c{index}"))).collect();
    let most_rows = match family {
        Family::Join | Family::Band => {
            let mut sides = MOST_JOIN_ROWS;
            rng.shuffle(&mut sides);
            sides
        }
        Family::Window => [MOST_WINDOW_ROWS, 0],
        _ => [usize::MAX, 0],
    };

    let (stock, ours) = (session(STOCK)?, session(device)?);
    for (name, most_rows) in ["l", "r"].into_iter().zip(most_rows) {
        let table = Arc::new(random_table(rng, &columns, most_rows)?);
        stock.register_table(name, table.clone())?;
        ours.register_table(name, table)?;
    }
    // With these on, stock loses a join's negative zeros.
    set(&stock, "datafusion.optimizer.enable_dynamic_filter_pushdown", false)?;
    set(&ours, "datafusion.execution.target_partitions", pick(rng, &[1, 2, 16]))?;
    set(&ours, "datafusion.optimizer.prefer_hash_join", rng.u8(..4) > 0)?;
    set(&ours, "datafusion.optimizer.join_reordering", rng.bool())?;
    // Windows have small tables, and keep more than any other operator from one batch to the next.
    let (batch_rows, odds) =
        if family == Family::Window { ([90, 500, 1 << 20], 3) } else { ([500, 4000, 1 << 20], 5) };
    set(&ours, "gpu.batch_rows", pick(rng, &batch_rows))?;
    match rng.u8(..odds) {
        0 => set(&ours, "gpu.memory_limit", "128K")?,
        1 => ours.cache_table("l").await?,
        _ => {}
    }

    let mut writer = Writer { rng, columns: &columns };
    let query = match family {
        Family::Expressions => writer.expressions(),
        Family::Aggregate => writer.aggregate(),
        Family::Join => writer.join(),
        Family::Sort => writer.sort(),
        Family::Band => writer.band_join(),
        Family::Window => writer.window(),
        Family::Functions => writer.functions(),
        Family::Statistics => writer.statistics(),
    };
    let types: Vec<_> = columns.iter().map(|column| column.data_type.to_string()).collect();
    let context = |why| {
        format!("{family:?} with seed {seed} on {device}, columns {types:?}\n{}\n{why}", query.sql)
    };
    Ok(compare(&query, &stock, &ours).await.map_err(context)?)
}

async fn compare(
    query: &Query,
    stock: &SessionContext,
    ours: &SessionContext,
) -> Result<Option<String>, Box<dyn Error>> {
    let run = async |ctx: &SessionContext| Outcome::of(ctx.sql(&query.sql).await?).await;
    // Stock has assertions that fail for some queries, and its planner is ours too.
    let Ok(expected) = AssertUnwindSafe(run(stock)).catch_unwind().await else { return Ok(None) };
    let may_spare_rows =
        [" AND ", " OR ", " FILTER "].iter().any(|guard| query.sql.contains(guard));
    let (expected, actual) = match (expected, run(ours).await) {
        (Ok(expected), Ok(actual)) => (expected, actual),
        (Err(expected), Err(actual))
            if discriminant(expected.find_root()) == discriminant(actual.find_root()) =>
        {
            return Ok(None);
        }
        (Err(_), Ok(_)) if may_spare_rows => return Ok(None),
        (expected, actual) => {
            return Err(format!("stock: {:?}\ndevice: {:?}", expected.err(), actual.err()).into());
        }
    };
    let plan = actual.plan_text();
    // The optimizer answers a few queries from statistics, or finds that they have no rows.
    if !plan.contains("Gpu") && expected.plan_text().lines().count() <= 2 {
        return Ok(None);
    }
    let actual = actual.on_device()?;
    // A value from a cached table's statistics is a literal, which is known not to be null.
    let is_narrowed =
        plan.contains("PlaceholderRowExec") && expected.schema().contains(&actual.schema());
    if actual.schema() != expected.schema() && !is_narrowed {
        return Err(format!("stock: {}\ndevice: {}", expected.schema(), actual.schema()).into());
    }

    let (mut expected, mut actual) = (expected.rows()?, actual.rows()?);
    if !query.is_ordered {
        expected.sort();
        actual.sort();
    }
    match (0..expected.len().max(actual.len())).find(|&row| expected.get(row) != actual.get(row)) {
        None => Ok(Some(plan)),
        Some(row) => Err(format!(
            "{plan}row {row}\nstock, of {}: {:?}\ndevice, of {}: {:?}",
            expected.len(),
            expected.get(row),
            actual.len(),
            actual.get(row)
        )
        .into()),
    }
}
