//! Adds rolling statistics of two columns to a table of ticks, for each symbol.
//!
//! `cargo run --example rolling_features`

use std::time::Duration;

use datafusion::error::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_cuda::{Closed, GpuOptions, GpuSessionExt, Rolling, RollingExt, Statistic};

#[tokio::main]
async fn main() -> Result<()> {
    let config =
        SessionConfig::new().with_option_extension(GpuOptions::default().with_host_fallback());
    let ctx = SessionContext::new_with_config(config).with_gpu()?;
    ctx.sql("SET gpu.strict = true").await?;
    let ticks = "SELECT value % 4 AS symbol, arrow_cast(value, 'Timestamp(s)') AS moment,
                        100 + value * 37 % 101 / 10.0 AS price, value * 13 % 50 AS volume
                 FROM range(200000)";

    // Closed on the left, a row's features do not see the row itself.
    let last_minute = Rolling::duration("moment", Duration::from_secs(60))
        .group_by(["symbol"])
        .closed(Closed::Left)
        .min_periods(3);
    let features = ctx.sql(ticks).await?.rolling(
        &last_minute,
        &[Statistic::Mean, Statistic::Std],
        ["price", "volume"],
    )?;
    features.show_limit(8).await
}
