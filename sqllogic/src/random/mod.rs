//! Compares a device with stock DataFusion on seeded random tables and queries.

mod encoding;
mod files;
mod functions;
mod history;
mod nested;
mod query;
mod table;
mod timing;
mod variation;
mod window;

use std::error::Error;
use std::mem::discriminant;
use std::panic::AssertUnwindSafe;

use datafusion::error::Result;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::prelude::SessionContext;
use fastrand::Rng;
use futures::FutureExt;

use crate::{Outcome, STOCK, session, set};
pub use files::{random_options, sized};
pub use history::check_history;
pub use nested::with_nested_columns;
use nested::{REQUIRED_FIELDS, with_required_fields};
use query::{Query, Writer};
pub use table::pick;
use table::{Column, LARGE_ROWS, Table, random_size, random_table};
pub use timing::time;
use variation::Variation;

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
    /// Structs, lists and maps.
    Nested,
    /// The first few rows of large Parquet files, whose other columns are fetched late.
    TopK,
}

impl Family {
    fn table(self, rng: &mut Rng, columns: &[Column], rows: usize, seed: u64) -> Result<Table> {
        let mut table = random_table(rng, columns, rows)?;
        if self == Self::Nested {
            table.rows = with_nested_columns(&table.rows, seed)?;
        }
        if matches!(self, Self::Nested | Self::TopK) {
            table.rows = with_required_fields(&table.rows, seed)?;
        }
        Ok(table)
    }

    fn query(self, rng: &mut Rng, columns: &[Column]) -> Query {
        let mut writer = Writer { rng, columns };
        match self {
            Self::Expressions => writer.expressions(),
            Self::Aggregate => writer.aggregate(),
            Self::Join => writer.join(),
            Self::Sort => writer.sort(),
            Self::Band => writer.band_join(),
            Self::Window => writer.window(),
            Self::Functions => writer.functions(),
            Self::Statistics => writer.statistics(),
            Self::Nested => writer.nested(),
            Self::TopK => writer.top_k(),
        }
    }
}

fn random_columns(rng: &mut Rng) -> Vec<Column> {
    (0..6).map(|index| Column::random(rng, format!("c{index}"))).collect()
}

/// Gives the device's plans with their metrics, or nothing if the query fails on stock DataFusion too.
pub async fn check(
    family: Family,
    seed: u64,
    device: &str,
) -> Result<Option<String>, Box<dyn Error>> {
    let rng = &mut Rng::with_seed(seed * 16 + family as u64);
    let columns = random_columns(rng);
    let mut variation = Variation::random(&mut Rng::with_seed(!rng.get_seed()), family);
    let most_rows = match family {
        Family::Join if variation.is_large => [usize::MAX, 3],
        Family::Join | Family::Band => {
            let mut sides = MOST_JOIN_ROWS;
            rng.shuffle(&mut sides);
            sides
        }
        Family::Window => [MOST_WINDOW_ROWS, 0],
        Family::Nested => [MOST_WINDOW_ROWS, 200],
        _ => [usize::MAX, 0],
    };

    let folder = tempfile::tempdir()?;
    let sessions =
        Sessions { stock: session(STOCK)?, plain: session(STOCK)?, ours: session(device)? };
    let Sessions { stock, plain, ours } = &sessions;
    for (name, most_rows) in ["l", "r"].into_iter().zip(most_rows) {
        let rows = if variation.is_large { LARGE_ROWS } else { random_size(rng) };
        let table = family.table(rng, &columns, rows.min(most_rows), seed)?;
        let stored = variation.store(&table, &folder.path().join(name)).await?;
        variation.register(plain, name, table.in_memory()?, true).await?;
        variation.register(stock, name, stored.clone(), true).await?;
        variation.register(ours, name, stored, false).await?;
    }
    // With these on, stock loses a join's negative zeros.
    for oracle in [stock, plain] {
        set(oracle, "datafusion.optimizer.enable_dynamic_filter_pushdown", false)?;
    }
    set(ours, "datafusion.execution.target_partitions", pick(rng, &[1, 2, 16]))?;
    set(ours, "datafusion.optimizer.prefer_hash_join", rng.u8(..4) > 0)?;
    set(ours, "datafusion.optimizer.join_reordering", rng.bool())?;
    // Windows have small tables, and keep more than any other operator from one batch to the next.
    let (batch_rows, odds) =
        if family == Family::Window { ([90, 500, 1 << 20], 3) } else { ([500, 4000, 1 << 20], 5) };
    let (scale, limit) = if variation.is_large { (16, "2M") } else { (1, "128K") };
    set(ours, "gpu.batch_rows", scale * pick(rng, &batch_rows))?;
    match rng.u8(..odds) {
        0 if !variation.is_cached() => set(ours, "gpu.memory_limit", limit)?,
        1 => variation.cache_left(),
        _ => {}
    }

    let query = variation.wrap(family.query(rng, &columns), stock).await;
    let types: Vec<_> = columns.iter().map(|column| column.data_type.to_string()).collect();
    let context = |why| {
        format!(
            "{family:?} with seed {seed} on {device}, columns {types:?}\n{variation:?}\n{}\n{why}",
            query.sql
        )
    };
    Ok(compare(&query, &variation, &sessions).await.map_err(context)?)
}

struct Sessions {
    stock: SessionContext,
    /// Stock too, with the tables in memory and in their plain encodings.
    plain: SessionContext,
    ours: SessionContext,
}

/// `None` if it panics. Stock has assertions that fail for some queries, and its planner is ours too.
async fn on_stock(ctx: &SessionContext, sql: &str) -> Option<Result<Outcome>> {
    AssertUnwindSafe(async { Outcome::of(ctx.sql(sql).await?).await }).catch_unwind().await.ok()
}

async fn compare(
    query: &Query,
    variation: &Variation,
    Sessions { stock, plain, ours }: &Sessions,
) -> Result<Option<String>, Box<dyn Error>> {
    let Some(expected) = on_stock(stock, &query.sql).await else { return Ok(None) };
    let running = AssertUnwindSafe(variation.run(ours, &query.sql)).catch_unwind();
    let actual = running.await.map_err(|_| "it panicked on the device")?;
    // What stock cannot compute, as on some encodings, strict mode may refuse.
    let is_refused = actual.as_ref().is_err_and(|why| why.to_string().contains("[unsupported: "));
    if is_refused && expected.is_err() {
        return Ok(None);
    }
    // Stock gives arbitrary values for a required field of a null struct, and so must not vouch for them.
    let is_misleading = variation.may_trip_stock() && query.sql.contains(REQUIRED_FIELDS);
    let mut verdict = agrees(query, &expected, &actual);
    // Stock cannot compute on every encoding, and has faults with nulls among a dictionary's values
    // and with NaNs in Parquet's statistics. Its answer for the plain tables decides then.
    if is_misleading || (verdict.is_err() && variation.may_trip_stock()) {
        let Some(expected) = on_stock(plain, &query.sql).await else { return Ok(None) };
        match agrees(query, &expected, &actual) {
            Ok(plan) => return Ok(plan),
            differs if is_misleading => verdict = differs,
            _ => {}
        }
    }
    let plan = verdict?;
    if let (Ok(expected), Ok(actual)) = (&expected, &actual) {
        actual.iter().try_for_each(|actual| check_schema(expected, actual))?;
    }
    Ok(plan)
}

/// Gives the plans that used the device, with their metrics, or nothing if there were no rows from a device to compare.
fn agrees(
    query: &Query,
    expected: &Result<Outcome>,
    actual: &Result<Vec<Outcome>>,
) -> Result<Option<String>, Box<dyn Error>> {
    let may_spare_rows =
        [" AND ", " OR ", " FILTER "].iter().any(|guard| query.sql.contains(guard));
    let (expected, actual) = match (expected, actual) {
        (Ok(expected), Ok(actual)) => (expected, actual),
        (Err(expected), Err(actual))
            if discriminant(expected.find_root()) == discriminant(actual.find_root()) =>
        {
            return Ok(None);
        }
        (Err(_), Ok(_)) if may_spare_rows => return Ok(None),
        (expected, actual) => {
            let (expected, actual) = (expected.as_ref().err(), actual.as_ref().err());
            return Err(format!("stock: {expected:?}\ndevice: {actual:?}").into());
        }
    };
    actual.iter().try_for_each(|actual| check_rows(query, expected, actual))?;
    // A few queries are answered from statistics, are found to have no rows, have no work but the
    // CPU operator's, or are not worth moving. Strict mode, which most seeds have, allows no others.
    let mut plans = String::new();
    for outcome in actual.iter().filter(|outcome| outcome.plan_text().contains("Gpu")) {
        outcome.check_device_ran()?;
        plans += &DisplayableExecutionPlan::with_metrics(outcome.plan.as_ref())
            .indent(false)
            .to_string();
    }
    Ok(Some(plans).filter(|plans| !plans.is_empty()))
}

fn check_schema(expected: &Outcome, actual: &Outcome) -> Result<(), Box<dyn Error>> {
    // Stock may take a value from Parquet's statistics. That is a literal, which is known not to be null.
    let is_narrowed = expected.plan_text().contains("PlaceholderRowExec")
        && actual.schema().contains(&expected.schema());
    match actual.schema() == expected.schema() || is_narrowed {
        true => Ok(()),
        false => Err(format!("stock: {}\ndevice: {}", expected.schema(), actual.schema()).into()),
    }
}

fn check_rows(query: &Query, expected: &Outcome, outcome: &Outcome) -> Result<(), Box<dyn Error>> {
    let (mut expected, mut actual) = (expected.rows()?, outcome.rows()?);
    if !query.is_ordered {
        expected.sort();
        actual.sort();
    }
    match (0..expected.len().max(actual.len())).find(|&row| expected.get(row) != actual.get(row)) {
        None => Ok(()),
        Some(row) => Err(format!(
            "{}row {row}\nstock, of {}: {:?}\ndevice, of {}: {:?}",
            outcome.plan_text(),
            expected.len(),
            expected.get(row),
            actual.len(),
            actual.get(row)
        )
        .into()),
    }
}
