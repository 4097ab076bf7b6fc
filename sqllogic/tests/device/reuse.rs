//! Equal aggregates, sorts, windows and build sides in one query, which share their rows, and others that only look equal.

use std::sync::Arc;

use tempfile::TempDir;

use super::*;

const SUMS: &str = "SELECT i / 10 AS g, sum(i) AS total, max(s) AS s FROM {} GROUP BY 1";

fn reused(outcome: &Outcome) -> usize {
    metric(outcome, "GpuReuseExec", "reused_rows")
}

fn sums_of(table: &str) -> String {
    SUMS.replace("{}", table)
}

/// Adds `u`, with the schema of `t` and other rows. Each is also in a file, as `t_file` or `u_file`,
/// and cached, as `t_cached` or `u_cached`.
async fn with_tables() -> (SessionContext, TempDir) {
    let (ctx, folder) = (with_table().await, tempfile::tempdir().unwrap());
    on_stock(&ctx, "CREATE TABLE u AS SELECT i + 1 AS i, k, s FROM t").await;
    for table in ["t", "u"] {
        let path = folder.path().join(format!("{table}.parquet"));
        let (path, options) = (path.display(), "OPTIONS ('format.max_row_group_size' 995)");
        for sql in [
            format!("COPY (SELECT * FROM {table} ORDER BY i) TO '{path}' {options}"),
            format!("CREATE EXTERNAL TABLE {table}_file STORED AS PARQUET LOCATION '{path}'"),
            format!("CREATE TABLE {table}_cached AS SELECT * FROM {table}"),
        ] {
            on_stock(&ctx, &sql).await;
        }
        let cached = format!("{table}_cached");
        datafusion_cuda::GpuCacheExt::cache_table(&ctx, &cached).await.unwrap();
    }
    (ctx, folder)
}

#[tokio::test]
async fn an_aggregate_that_is_named_again_is_computed_once() {
    let (ctx, _folder) = with_tables().await;
    for table in ["t", "t_file", "t_cached"] {
        for (copies, body) in [
            (3, "SELECT * FROM v UNION ALL SELECT * FROM v UNION ALL SELECT * FROM v"),
            (2, "SELECT a.s, b.s, a.total - b.total FROM v a JOIN v b ON a.total = b.total + 100"),
            (2, "SELECT * FROM v WHERE total > (SELECT avg(total + length(s)) FROM v)"),
        ] {
            let sql = format!("WITH v AS ({}) {body}", sums_of(table));
            assert_eq!(reused(&same_as_stock(&ctx, &sql).await), (copies - 1) * 1000, "{sql}");
        }
    }
}

#[tokio::test]
async fn a_build_side_that_is_named_again_is_read_once() {
    let (ctx, _folder) = with_tables().await;
    set(&ctx, "datafusion.optimizer.join_reordering", false).unwrap();
    for table in ["t", "t_file", "t_cached"] {
        let sql = format!(
            "WITH v AS (SELECT i, s FROM {table} WHERE i < 70 AND k = 3) \
            SELECT v.s, u.s FROM v LEFT JOIN u ON v.i = u.k UNION ALL \
            SELECT v.s, u.s FROM v JOIN u ON v.i = u.i"
        );
        let outcome = same_as_stock(&ctx, &sql).await;
        assert_eq!(reused(&outcome), 10, "{}", outcome.plan_text());
    }
}

#[tokio::test]
async fn a_sort_or_a_window_that_is_named_again_is_computed_once() {
    let ctx = with_table().await;
    let of = |call: &str| format!("SELECT i, {call} AS w FROM t");
    let twice = |[a, b]: [&str; 2]| {
        format!("SELECT a.i, a.w, b.w FROM ({}) a JOIN ({}) b ON a.i = b.i + 1", of(a), of(b))
    };
    let first_shared = async |calls| {
        let outcome = same_as_stock(&ctx, &twice(calls)).await;
        let names = node_names(&outcome);
        let shared = names.array_windows().filter(|[above, _]| above == "GpuReuseExec");
        (shared.map(|[_, below]| below.clone()).next(), reused(&outcome))
    };
    let lag = "lag(nullif(k, 3)) OVER (ORDER BY s)";
    assert_eq!(first_shared([lag, lag]).await, (Some("GpuWindowExec".into()), 10_000));
    for other in [
        "lag(nullif(k, 3)) IGNORE NULLS OVER (ORDER BY s)",
        "lag(nullif(k, 3), 2) OVER (ORDER BY s)",
    ] {
        assert_eq!(first_shared([lag, other]).await, (Some("GpuSortExec".into()), 10_000));
    }
    assert_eq!(first_shared([lag, "lag(nullif(k, 3)) OVER (ORDER BY s DESC)"]).await, (None, 0));
}

#[tokio::test]
async fn a_sum_of_floats_equals_itself() {
    let ctx = with_table().await;
    set(&ctx, "gpu.batch_rows", 500).unwrap();
    let sql = "WITH v AS (SELECT k, sum(1 / (i + 0.5)) AS x FROM t GROUP BY k) \
        SELECT k FROM v WHERE x = (SELECT max(x) FROM v)";
    let outcome = run(&ctx, sql).await.unwrap().on_device().unwrap();
    assert_eq!((outcome.rows().unwrap(), reused(&outcome)), (vec![vec!["0".to_string()]], 7));
}

#[tokio::test]
async fn aggregates_that_differ_share_nothing() {
    let (ctx, _folder) = with_tables().await;
    let totals = |from: &str| format!("SELECT k, sum(i) FROM ({from}) AS x GROUP BY k");
    let joined = |join: &str| totals(&format!("SELECT t.k, t.i FROM t {join}"));
    let called = |call: &str| format!("SELECT k, {call} FROM t GROUP BY k");
    let mut pairs = vec![
        [totals("SELECT * FROM t WHERE i > 5"), totals("SELECT * FROM t WHERE i > 6")],
        [totals("SELECT k, i + 1 AS i FROM t"), totals("SELECT k, i + 2 AS i FROM t")],
        [joined("LEFT SEMI JOIN u ON t.i = u.i"), joined("LEFT ANTI JOIN u ON t.i = u.i")],
        [joined("JOIN u ON t.i = u.i"), joined("JOIN u ON t.i = u.k")],
        ["<", ">"].map(|op| joined(&format!("JOIN u ON t.i = u.i AND t.k {op} u.k"))),
        [5, 6].map(|rows| totals(&format!("SELECT * FROM t ORDER BY i LIMIT {rows}"))),
        [called("min(i)"), called("max(i)")],
        [called("sum(i) FILTER (WHERE i > 9)"), called("sum(i) FILTER (WHERE i < 9)")],
        [called("first_value(i ORDER BY s)"), called("first_value(i ORDER BY s DESC)")],
    ];
    for kind in ["", "_file", "_cached"] {
        pairs.push(["t", "u"].map(|table| totals(&format!("SELECT * FROM {table}{kind}"))));
    }
    for [first, second] in pairs {
        let outcome = same_as_stock(&ctx, &format!("{first} UNION ALL {second}")).await;
        let shares =
            |[above, below]: &[String; 2]| above == "GpuReuseExec" && below == "GpuAggregateExec";
        assert!(!node_names(&outcome).array_windows().any(shares), "{second}");
    }
}

#[tokio::test]
async fn a_copy_that_a_join_has_filtered_is_not_passed_on() {
    let (ctx, _folder) = with_tables().await;
    on_stock(&ctx, "CREATE TABLE few(i BIGINT, n BIGINT) AS VALUES (5, 1), (6, 0), (7, 0)").await;
    for table in ["t", "t_file", "t_cached"] {
        let (some, all) = ("SELECT v.* FROM few JOIN v USING (i) WHERE n = 1", "SELECT * FROM v");
        let with = format!("WITH v AS (SELECT i, count(s) AS c FROM {table} GROUP BY i)");
        let outcome = same_as_stock(&ctx, &format!("{with} {some} UNION ALL {all}")).await;
        assert_eq!(reused(&outcome), 0, "{}", outcome.plan_text());
        let outcome = same_as_stock(&ctx, &format!("{with} {all} UNION ALL {some}")).await;
        assert_eq!(reused(&outcome), 10_000, "{}", outcome.plan_text());
    }
}

#[tokio::test]
async fn a_result_that_is_large_beside_the_limit_is_computed_again() {
    let ctx = with_table().await;
    set(&ctx, "gpu.memory_limit", "1M").unwrap();
    let sql = "WITH v AS (SELECT s, sum(i) FROM t GROUP BY s) \
        SELECT * FROM v UNION ALL SELECT * FROM v";
    let outcome = same_as_stock(&ctx, sql).await;
    assert!(node_names(&outcome).contains(&"GpuReuseExec".into()));
    assert_eq!(reused(&outcome), 0);
}

#[tokio::test]
async fn a_second_run_gives_the_same_rows() {
    let ctx = with_table().await;
    let sql = format!("WITH v AS ({}) SELECT * FROM v UNION ALL SELECT * FROM v", sums_of("t"));
    let first = same_as_stock(&ctx, &sql).await;
    let second = Outcome::of_plan(Arc::clone(&first.plan), ctx.task_ctx()).await.unwrap();
    let [mut first, mut second] = [first, second].map(|outcome| outcome.rows().unwrap());
    first.sort();
    second.sort();
    assert_eq!(first, second);
}
