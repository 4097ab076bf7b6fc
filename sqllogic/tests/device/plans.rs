//! What the passes over an island decide, as `EXPLAIN` shows it. `UPDATE_SNAPSHOTS=1` rewrites `plans.txt`.

use std::fmt::Write;

use datafusion::physical_plan::displayable;
use datafusion_cuda::{GpuCacheExt, GpuDataFrameExt};

use super::*;

const QUERIES: [(&str, &str); 16] = [
    ("A filter's other columns are decoded late", "SELECT sum(price) FROM sales WHERE day < 10"),
    ("Unless most rows pass", "SELECT sum(price) FROM sales WHERE day >= 10"),
    (
        "An upload holds back what is only carried",
        "SELECT name, address FROM shops WHERE region = 3",
    ),
    ("Fields that nothing reads", "SELECT sum(address['floor']) FROM shops"),
    (
        "A top-k fetches late, and reads the best rows first",
        "SELECT * FROM sales ORDER BY id DESC LIMIT 3",
    ),
    (
        "So does one of a join",
        "SELECT note, name FROM sales JOIN shops USING (shop) ORDER BY price, id LIMIT 3",
    ),
    ("So does a filter that keeps one row", "SELECT note FROM sales WHERE id = 7"),
    (
        "Runtime filters pass through joins, and the smaller sides are built",
        "SELECT region, count(*) FROM sales JOIN shops USING (shop) JOIN days USING (day) WHERE month = 2 GROUP BY 1",
    ),
    (
        "They pass through groups, but stop at a window over all rows",
        "SELECT * FROM days JOIN (SELECT day, count(*) FROM sales GROUP BY 1) a USING (day) \
        JOIN (SELECT day, rank() OVER (ORDER BY id) FROM sales) b USING (day) WHERE month = 2",
    ),
    (
        "They drop a window's partitions, and reach an equal key",
        "SELECT * FROM days JOIN (SELECT s.day, rank() OVER (PARTITION BY s.day ORDER BY s.id) \
        FROM sales s JOIN (SELECT id, day FROM sales WHERE price < 500) c USING (id, day)) USING (day) WHERE month = 2",
    ),
    (
        "A join that drops rows goes before one that multiplies them",
        "SELECT count(*) FROM sales s JOIN shops a ON a.region = s.shop JOIN days USING (day) WHERE days.month = 2",
    ),
    (
        "An aggregate begins below a join",
        "SELECT name, address['street'], sum(price) FROM sales JOIN (SELECT shop, name, address FROM shops) USING (shop) GROUP BY 1, 2",
    ),
    (
        "A filter on a rank thins the sort",
        "SELECT id FROM sales QUALIFY row_number() OVER (PARTITION BY shop ORDER BY price DESC, id) < 4",
    ),
    (
        "A sort is shared",
        "WITH v AS (SELECT id, lag(price) OVER (ORDER BY price, id) AS p FROM sales) SELECT max(a.p - b.p) FROM v a JOIN v b ON a.id = b.id + 1",
    ),
    (
        "A subplan is shared",
        "WITH v AS (SELECT shop, sum(price) FROM sales GROUP BY 1) SELECT * FROM v UNION ALL SELECT * FROM v",
    ),
    (
        "The report leads with the node at fault",
        "SELECT bit_xor(shop) OVER (PARTITION BY region ORDER BY shop) + 1 AS x FROM shops WHERE shop > 0 ORDER BY x",
    ),
];

#[tokio::test]
async fn plans_are_as_in_their_snapshot() {
    let (ctx, folder) = (session(&test_device()).unwrap(), tempfile::tempdir().unwrap());
    let path = folder.path().join("sales.parquet").display().to_string();
    set(&ctx, "datafusion.execution.target_partitions", 1).unwrap();
    for sql in [
        &format!(
            "COPY (SELECT value AS id, value % 365 AS day, value % 1000 AS shop, value * 7919 % 5000 AS price, \
            md5('' || value) || value AS note FROM range(200000)) TO '{path}'"
        ),
        &format!("CREATE EXTERNAL TABLE sales STORED AS PARQUET LOCATION '{path}'"),
        "CREATE TABLE shops AS SELECT value AS shop, value % 10 AS region, 'The shop ' || value AS name, \
        {street: 'Street ' || value, floor: value % 3} AS address FROM range(1000)",
        "CREATE TABLE days AS SELECT value AS day, value / 31 AS month FROM range(365)",
    ] {
        on_stock(&ctx, sql).await;
    }
    set(&ctx, "datafusion.execution.target_partitions", 4).unwrap();
    ctx.cache_table("days").await.unwrap();
    let (&(title, unsupported), queries) = QUERIES.split_last().unwrap();
    let mut text = String::new();
    for (title, sql) in queries {
        let plan = same_as_stock(&ctx, sql).await.plan;
        writeln!(text, "# {title}\n{sql}\n{}", displayable(plan.as_ref()).indent(false)).unwrap();
    }
    set(&ctx, "gpu.strict", false).unwrap();
    set(&ctx, "gpu.min_rows", 100_000).unwrap();
    let report = ctx.sql(unsupported).await.unwrap().placement().await.unwrap();
    writeln!(text, "# {title}\n{unsupported}\n{report}").unwrap();

    let device = test_device().parse::<datafusion_cuda::DeviceId>().unwrap();
    let text =
        text.replace(&path[1..], "sales.parquet").replace(&format!("device={device}"), "device=D");
    let snapshot = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/device/plans.txt");
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(snapshot, &text).unwrap();
    }
    assert!(text == std::fs::read_to_string(snapshot).unwrap(), "{text}");
}
