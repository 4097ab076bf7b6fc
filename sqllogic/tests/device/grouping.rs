//! Aggregates whose tables change while they are being filled.

use super::*;

/// Returns a session in which `range(60000)` arrives in order, as 15 batches.
fn in_small_batches() -> SessionContext {
    let ctx = session(&test_device()).unwrap();
    set(&ctx, "datafusion.execution.target_partitions", 1).unwrap();
    set(&ctx, "gpu.batch_rows", 4096).unwrap();
    ctx
}

#[tokio::test]
async fn groups_are_kept_as_later_keys_outgrow_the_layout() {
    let ctx = in_small_batches();
    // Each has narrow keys at first, and those come back once wider ones have been seen.
    let create = "CREATE TABLE g AS SELECT value AS v, \
        CASE WHEN value < 9000 OR value % 2 = 0 THEN value % 50 WHEN value < 20000 THEN -value \
             WHEN value < 40000 THEN value << 20 ELSE value << 46 END AS growing, \
        CASE WHEN value < 30000 OR value % 3 = 0 THEN value % 7 END AS late_nulls, \
        CASE WHEN value < 30000 OR value % 2 = 0 THEN 's' || (value % 9) \
             ELSE 'a much longer string ' || (value % 99) END AS late_long \
        FROM range(60000)";
    on_stock(&ctx, create).await;
    for keys in
        ["growing", "late_nulls", "late_long", "growing, late_nulls", "late_long, late_nulls"]
    {
        let sql = format!("SELECT {keys}, count(*), sum(v), min(v) FROM g GROUP BY {keys}");
        same_as_stock(&ctx, &sql).await;
    }
}

#[tokio::test]
async fn no_row_is_lost_or_counted_twice_when_a_table_fills_unexpectedly() {
    let ctx = in_small_batches();
    // A long run of few groups leaves the table small, with several launches queued on it.
    let key = "CASE WHEN value < 40000 THEN value % 3 ELSE value END * 1000003";
    for keys in [key.to_string(), format!("{key}, {key} << 20")] {
        let sql = format!("SELECT {keys}, count(*), sum(value) FROM range(60000) GROUP BY {keys}");
        same_as_stock(&ctx, &sql).await;
    }
}

#[tokio::test]
async fn an_error_in_any_batch_is_reported_though_nothing_waited_for_it() {
    let ctx = in_small_batches();
    for row in [0, 30_000, 59_999] {
        let value = format!("1000 / (value - {row})");
        for sql in [
            format!("SELECT sum({value}) FROM range(60000)"),
            format!("SELECT value % 5, sum({value}) FROM range(60000) GROUP BY 1"),
            format!("SELECT {value} FROM range(60000)"),
            format!("SELECT {value} FROM range(60000) ORDER BY value DESC"),
        ] {
            assert!(error_of(&ctx, &sql).await.contains("Divide by zero"), "{sql}");
        }
    }
    same_as_stock(&ctx, "SELECT value % 5, sum(value) FROM range(60000) GROUP BY 1").await;
}

#[tokio::test]
async fn percentiles_that_are_selected_equal_those_of_a_sort() {
    let ctx = session(&test_device()).unwrap();
    // One group has only nulls, one a few rows, and one a value that a third of its rows share.
    let table = "CREATE TABLE t AS SELECT k, CASE WHEN k = 3 OR value % 50 = 0 THEN NULL \
        WHEN k = 1 AND value % 3 = 0 THEN 0.25 ELSE sin(value) END AS x, value * 7919 % 90001 - 45000 AS i, value AS rising \
        FROM (SELECT value, CASE WHEN value % 9001 > 0 THEN value % 4 END AS k FROM range(90000))";
    on_stock(&ctx, table).await;
    let calls = "median(x), percentile_cont(x, 0), percentile_cont(x, 0.99), percentile_cont(x, 1), median(i)";
    same_as_stock(&ctx, &format!("SELECT k, {calls}, count(*) FROM t GROUP BY k")).await;
    set(&ctx, "gpu.batch_rows", 8192).unwrap();
    same_as_stock(&ctx, "SELECT median(rising), median(i % 100) FROM t").await;
    // The groups are too small for buckets, and then the rows are too many for the device.
    same_as_stock(&ctx, "SELECT rising % 9000, median(x) FROM t GROUP BY 1").await;
    set(&ctx, "gpu.memory_limit", "2M").unwrap();
    same_as_stock(&ctx, "SELECT k, median(x) FROM t GROUP BY k").await;
}

#[tokio::test]
async fn lists_that_share_a_sort_keep_their_own_rows_and_orders() {
    let ctx = with_table().await;
    let calls = "array_agg(i ORDER BY s), array_agg(s ORDER BY s), array_agg(i + 1 ORDER BY i), \
        array_agg(i ORDER BY s) FILTER (WHERE i % 3 = 0), array_agg(nullif(i, 5) ORDER BY s)";
    same_as_stock(&ctx, &format!("SELECT k, {calls} FROM t GROUP BY k")).await;
}

#[tokio::test]
async fn keys_from_a_build_side_are_grouped_by_its_rows() {
    let ctx = in_small_batches();
    let create = "CREATE TABLE d AS SELECT value AS id, 'the name of number ' || value AS name, \
        nullif('a rather long brand ' || (value % 9), 'a rather long brand 0') AS brand FROM range(300)";
    on_stock(&ctx, create).await;
    on_stock(&ctx, "CREATE TABLE f AS SELECT value % 311 AS id, value AS v FROM range(60000)")
        .await;
    for join in [
        "JOIN d",
        "LEFT JOIN d",
        "FULL JOIN d",
        "JOIN (SELECT * FROM d UNION ALL SELECT * FROM d) d",
    ] {
        for keys in ["d.id, name, brand", "brand", "v % 2, brand, name"] {
            // A call that can fail is not aggregated below the join.
            let sql = format!(
                "SELECT {keys}, sum(60000 / (v + 1)) FROM f {join} ON f.id = d.id GROUP BY {keys}"
            );
            same_as_stock(&ctx, &sql).await;
        }
    }
}

#[tokio::test]
async fn a_few_settled_groups_may_outnumber_what_a_lane_keeps() {
    let ctx = in_small_batches();
    let create = "CREATE TABLE g AS SELECT value * value % 11 % 8 AS k, value AS v, value * 0.5 AS x FROM range(20000)";
    on_stock(&ctx, create).await;
    datafusion_cuda::GpuCacheExt::cache_table(&ctx, "g").await.unwrap();
    for calls in ["count(*)", "sum(v), min(v), max(v), sum(x), min(x), max(x), sum(v * v)"] {
        same_as_stock(&ctx, &format!("SELECT k, {calls} FROM g WHERE v % 13 > 0 GROUP BY k")).await;
    }
}
