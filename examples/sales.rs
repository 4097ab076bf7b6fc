//! Groups a million generated sales on the GPU, or on the host device if there is none.
//!
//! `cargo run --example sales`

use datafusion::error::Result;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_cuda::{GpuOptions, GpuSessionExt};

#[tokio::main]
async fn main() -> Result<()> {
    let options = GpuOptions::default().with_host_fallback();
    println!("Device: {}", options.describe_device()?);
    let ctx = SessionContext::new_with_config(SessionConfig::new().with_option_extension(options))
        .with_gpu()?;

    // From here on, an operator that cannot run on the device is an error and not a fallback.
    ctx.sql("SET gpu.strict = true").await?;
    ctx.sql(
        "CREATE TABLE sales AS
         SELECT value % 5 AS shop, value % 9 AS quantity, CAST(value % 997 / 10.0 AS DECIMAL(7, 2)) AS price
         FROM range(1000000)",
    )
    .await?;

    let revenue = "SELECT shop, sum(quantity * price) AS revenue FROM sales
                   WHERE quantity > 0 GROUP BY shop ORDER BY revenue DESC";
    ctx.sql(&format!("EXPLAIN FORMAT tree {revenue}")).await?.show().await?;
    ctx.sql(revenue).await?.show().await
}
