//! Counts the events in each interval, first in SQL and then with a haystack.
//!
//! `cargo run --example interval_matching`

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array};
use datafusion::arrow::compute::SortColumn;
use datafusion::error::Result;
use datafusion::prelude::{DataFrame, SessionConfig, SessionContext};
use datafusion_cuda::{GpuOptions, GpuSessionExt, Haystack};

#[tokio::main]
async fn main() -> Result<()> {
    let options = GpuOptions::default().with_host_fallback();
    let ctx = SessionContext::new_with_config(
        SessionConfig::new().with_option_extension(options.clone()),
    )
    .with_gpu()?;
    ctx.sql("SET gpu.strict = true").await?;

    let moments: ArrayRef =
        Arc::new(Int64Array::from_iter_values((0..1_000_000).map(|event| event * 3)));
    let lows: ArrayRef = Arc::new(Int64Array::from(vec![0, 50, 1_000_000]));
    let highs: ArrayRef = Arc::new(Int64Array::from(vec![99, 51, 9_000_000]));
    ctx.register_table(
        "events",
        DataFrame::from_columns(vec![("moment", moments.clone())])?.into_view(),
    )?;
    ctx.register_table(
        "intervals",
        DataFrame::from_columns(vec![("low", lows.clone()), ("high", highs.clone())])?.into_view(),
    )?;

    // This becomes two binary searches for each interval. No pair is made.
    let counts =
        "SELECT low, high, count(*) FROM intervals JOIN events ON moment BETWEEN low AND high
                  GROUP BY low, high ORDER BY low";
    ctx.sql(counts).await?.show().await?;

    let events = Haystack::try_new(&[SortColumn { values: moments, options: None }], &options)?;
    let (firsts, ends) = (events.lower_bound(&[lows])?, events.upper_bound(&[highs])?);
    for (first, end) in firsts.values().iter().zip(ends.values()) {
        println!("{} events, from number {first}", end - first);
    }
    Ok(())
}
