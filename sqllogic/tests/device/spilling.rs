//! States larger than the limit. What the device holds in all is checked by `sqllogic stress` and
//! the CLI's tests, which have a process to themselves.

use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;

use super::*;

async fn with_little_memory() -> SessionContext {
    let ctx = with_table().await;
    set(&ctx, "gpu.memory_limit", "256K").unwrap();
    set(&ctx, "datafusion.optimizer.join_reordering", false).unwrap();
    ctx
}

async fn assert_spills(ctx: &SessionContext, node: &str, sql: &str) -> Outcome {
    let outcome = same_as_stock(ctx, sql).await;
    assert!(metric(&outcome, node, "offloaded_bytes") > 0, "{sql}\n{}", outcome.plan_text());
    outcome
}

#[tokio::test]
async fn groups() {
    let ctx = with_little_memory().await;
    for sql in [
        "SELECT s, count(*), sum(nullif(k, 3)), avg(CAST(i AS DECIMAL(30, 2))), max(s), var_pop(k) FROM (SELECT * FROM t UNION ALL SELECT * FROM t) GROUP BY s",
        "SELECT nullif(i / 2, 7), bit_and(i), min(i) FROM t GROUP BY 1",
        "SELECT median(i), count(DISTINCT i / 3), count(DISTINCT k) FROM t",
        "SELECT i / 2, count(DISTINCT s), sum(DISTINCT k), min(i), median(i), last_value(s ORDER BY k, i) FROM t GROUP BY 1",
        "SELECT s, k, count(DISTINCT i), max(i), first_value(i ORDER BY s DESC) FROM t GROUP BY CUBE (s, k)",
        "SELECT i / 2, string_agg(s, ',' ORDER BY i DESC), length(string_agg(DISTINCT s, '')), approx_median(i), count(*) FROM t GROUP BY 1",
        "SELECT string_agg(s, '' ORDER BY i), array_agg(k ORDER BY i) FILTER (WHERE k > 1) FROM t",
    ] {
        assert_spills(&ctx, "GpuAggregateExec", sql).await;
    }
}

#[tokio::test]
async fn few_distinct_values_take_little_memory_however_many_the_rows() {
    let ctx = with_little_memory().await;
    let sql = "SELECT k, count(DISTINCT i % 10), count(DISTINCT i % 9), median(i % 5), \
        percentile_cont(i % 5, 0.9), first_value(i ORDER BY i % 100, i), last_value(i ORDER BY i) \
        FROM (SELECT value AS i, value % 2 AS k FROM range(100000)) GROUP BY k";
    assert_eq!(metric(&same_as_stock(&ctx, sql).await, "Gpu", "offloaded_bytes"), 0);
}

#[tokio::test]
async fn sorts_even_of_one_key() {
    let ctx = with_little_memory().await;
    for sql in [
        "SELECT * FROM t ORDER BY s DESC",
        "SELECT i, k FROM t ORDER BY nullif(k, 2) NULLS FIRST, i DESC LIMIT 9000 OFFSET 5",
        "SELECT k / 6 AS key, i / 1000000 FROM t ORDER BY key",
    ] {
        assert_spills(&ctx, "GpuSortExec", sql).await;
    }
}

#[tokio::test]
async fn joins_of_every_type_by_many_keys_and_by_one() {
    let ctx = with_little_memory().await;
    on_stock(&ctx, "CREATE TABLE b AS SELECT CASE WHEN i < 3000 THEN 0 WHEN k > 0 THEN i END AS key, i FROM t WHERE i < 3600").await;
    on_stock(&ctx, "CREATE TABLE p AS SELECT CASE WHEN i > 3 THEN i * 97 WHEN i > 0 THEN 0 END AS key, i FROM t WHERE i < 50").await;
    let on = "b.key = p.key AND b.i % 1000 < p.i * p.i * 40 - 40";
    for (kind, columns) in [
        ("INNER", "*"),
        ("FULL", "*"),
        ("RIGHT", "*"),
        ("LEFT ANTI", "b.*"),
        ("RIGHT SEMI", "p.*"),
        ("RIGHT ANTI", "p.*"),
    ] {
        let sql = format!(
            "SELECT count(*), sum(i), sum(key) FROM (SELECT {} FROM b {kind} JOIN p ON {on})",
            if columns == "*" { "b.i, p.key" } else { columns }
        );
        assert_spills(&ctx, "Gpu", &sql).await;
    }
    for sql in [
        "SELECT i FROM b WHERE i = 5 OR EXISTS (SELECT 1 FROM p WHERE b.key = p.key)",
        "SELECT i FROM b WHERE key NOT IN (SELECT key FROM p WHERE i > 3)",
        "SELECT p.i, count(*), count(t.i) FROM t RIGHT JOIN p ON t.i BETWEEN p.key AND p.key * 3 GROUP BY p.i",
        "SELECT sum(t.i * p.i) FROM t CROSS JOIN p",
        "SELECT count(*), sum(b.i), sum(t.i) FROM b FULL JOIN t ON b.key = t.i",
        "SELECT count(*), sum(t.i) FROM b RIGHT ANTI JOIN t ON b.key = t.i AND b.i % 7 < t.k + 2",
    ] {
        assert_spills(&ctx, "Gpu", sql).await;
    }
}

#[tokio::test]
async fn a_join_keeps_the_order_of_its_probe_side() {
    let ctx = with_little_memory().await;
    set(&ctx, "datafusion.execution.target_partitions", 1).unwrap();
    let sql = "SELECT value, s FROM t RIGHT JOIN range(4000) ON i = value * 3 ORDER BY value";
    let outcome = assert_spills(&ctx, "GpuHashJoinExec", sql).await;
    assert!(!node_names(&outcome).contains(&"GpuSortExec".into()));
}

#[tokio::test]
async fn one_partition_of_a_window() {
    let ctx = with_little_memory().await;
    let window = "PARTITION BY i BETWEEN 50 AND 3000 ORDER BY i ROWS BETWEEN";
    let [all, rest] = ["UNBOUNDED PRECEDING", "2 FOLLOWING"]
        .map(|start| format!("({window} {start} AND UNBOUNDED FOLLOWING)"));
    for calls in [
        "sum(i) OVER (ORDER BY s), ntile(9) OVER (ORDER BY s)",
        "percent_rank() OVER (ORDER BY k), cume_dist() OVER (ORDER BY k)",
        "max(s) OVER whole, avg(i) OVER whole, sum(k) OVER rest, nth_value(s, 3) OVER rest",
    ] {
        let sql = format!("SELECT i, {calls} FROM t WINDOW whole AS {all}, rest AS {rest}");
        assert_spills(&ctx, "GpuWindowExec", &sql).await;
    }
}

#[tokio::test]
async fn a_window_partition_goes_on_to_disk() {
    let ctx = with_little_memory().await;
    ctx.sql("SET datafusion.runtime.memory_limit = '1M'").await.unwrap();
    let calls = "value, sum(value) OVER () AS total, row_number() OVER (ORDER BY value) AS n";
    let sql = format!(
        "SELECT count(*), min(total), max(total), max(n - value) FROM (SELECT {calls} FROM range(60000))"
    );
    let outcome = run(&ctx, &sql).await.unwrap().on_device().unwrap();
    assert_eq!(outcome.rows().unwrap(), [["60000", "1799970000", "1799970000", "1"]]);
    assert!(metric(&outcome, "GpuWindowExec", "spilled_bytes") > 0);
}

#[tokio::test]
async fn a_wide_frame_overflows_to_host_memory() {
    let sql = "SELECT i, sum(i) OVER (ORDER BY s ROWS 9000 PRECEDING) FROM t";
    let outcome = assert_spills(&with_little_memory().await, "GpuSortExec", sql).await;
    assert!(metric(&outcome, "", "overflow_bytes") > 0);
}

#[tokio::test]
async fn strings_that_outgrow_a_batch_split_it() {
    let ctx = with_little_memory().await;
    same_as_stock(&ctx, "SELECT i, repeat(s, i % 50 * k) FROM t WHERE i < 700").await;
}

#[test]
fn faults_cancellation_and_a_crowd_are_survived() {
    let stride = std::env::var("DATAFUSION_CUDA_TEST_STRIDE").unwrap_or("1".into());
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_sqllogic"));
    assert!(
        command
            .args(["--device", &test_device(), "stress", "--stride", &stride])
            .status()
            .unwrap()
            .success()
    );
}

#[tokio::test]
async fn a_tiny_pool_does_not_starve_the_host_device() {
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(64 << 10, 1.0).build_arc().unwrap();
    let state = SessionStateBuilder::from(session("host").unwrap().state());
    let ctx = SessionContext::from(state.with_runtime_env(runtime).build());
    let sql = "SELECT count(*), count(a.value) FROM range(100000) a FULL JOIN range(200) b ON a.value + b.value = 0";
    let outcome = run(&ctx, sql).await.unwrap().on_device().unwrap();
    assert_eq!(outcome.rows().unwrap(), [["100199", "100000"]]);
}
