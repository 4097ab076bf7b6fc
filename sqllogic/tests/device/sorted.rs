//! Merges, aggregates and windows stream over sorted sources.

use tempfile::TempDir;

use super::*;

/// `e` is sorted by `(day, ts)`, in three files. Two overlap, and the third comes after both.
async fn with_sorted_files(rows: usize, day: &str, order: &str) -> (SessionContext, TempDir) {
    let (ctx, folder) = (session(&test_device()).unwrap(), tempfile::tempdir().unwrap());
    let root = folder.path().display();
    for (file, ts) in ["value * 2", "value / 2 * 6", "value + 100000000"].iter().enumerate() {
        let rows = format!("SELECT {ts} AS ts, value % 1000 AS v FROM range({rows})");
        let rows = format!("SELECT {day} AS day, * FROM ({rows}) ORDER BY {order}");
        on_stock(
            &ctx,
            &format!("COPY ({rows}) TO '{root}/{file}.parquet' OPTIONS (max_row_group_size 3000)"),
        )
        .await;
    }
    on_stock(
        &ctx,
        &format!(
            "CREATE EXTERNAL TABLE e STORED AS PARQUET WITH ORDER ({order}) LOCATION '{root}/'"
        ),
    )
    .await;
    set(&ctx, "gpu.batch_rows", 2000).unwrap();
    (ctx, folder)
}

/// Asserts that the plan has these details, and no sort of all the rows.
async fn streams(ctx: &SessionContext, sql: &str, details: &[&str]) -> Outcome {
    let outcome = same_as_stock(ctx, sql).await;
    let plan = outcome.plan_text();
    assert!(
        details.iter().all(|own| plan.contains(own)) && !plan.contains("GpuSortExec"),
        "{sql}\n{plan}"
    );
    outcome
}

#[tokio::test]
async fn sorted_files_are_merged_and_their_groups_streamed() {
    for (day, direction, decodes) in [
        ("ts / 700", "", true),
        ("nullif(ts / 9000, 0)", " DESC NULLS LAST", true),
        ("'a long name of a day, ' || lpad(CAST(ts / 50 AS VARCHAR), 9, '0')", "", false),
    ] {
        let order = format!("day{direction}, ts{direction}");
        let (ctx, _folder) = with_sorted_files(7000, day, &order).await;
        set(&ctx, "gpu.decode_parquet", decodes).unwrap();
        streams(
            &ctx,
            &format!("SELECT day, ts FROM e WHERE v % 3 > 0 ORDER BY {order}"),
            &["merged_by"],
        )
        .await;
        let window = format!("SELECT ts, rank() OVER (ORDER BY {order}) FROM e");
        streams(&ctx, &window, &["merged_by"]).await;
        for sql in [
            "SELECT day, ts, sum(v) FROM e GROUP BY day, ts".into(),
            "SELECT day, v % 5, count(DISTINCT v), median(v), max(ts) FROM e GROUP BY 1, 2".into(),
            format!("SELECT day, sum(v) FROM e WHERE v > 10 GROUP BY day ORDER BY day{direction}"),
        ] {
            streams(&ctx, &sql, &["merged_by", "sorted_by"]).await;
        }
        let union = format!(
            "SELECT day, ts FROM e WHERE v < 300 UNION ALL SELECT day, ts FROM e ORDER BY {order}"
        );
        streams(&ctx, &union, &["GpuUnionExec: merged_by"]).await;
    }
}

#[tokio::test]
async fn work_on_sorted_files_fits_a_limit_that_its_rows_do_not() {
    let (ctx, _folder) = with_sorted_files(100_000, "0", "ts").await;
    set(&ctx, "gpu.memory_limit", "2M").unwrap();
    for sql in [
        "SELECT count(*), max(c) FROM (SELECT ts, sum(v) AS c FROM e GROUP BY ts)",
        "SELECT sum(n) FROM (SELECT count(v) OVER (ORDER BY ts RANGE 20 PRECEDING) AS n FROM e)",
    ] {
        let outcome = streams(&ctx, sql, &["merged_by"]).await;
        assert_eq!(metric(&outcome, "", "offloaded_bytes"), 0, "{sql}");
    }
}

#[tokio::test]
async fn groups_of_floats_are_not_cut_between_their_zeros() {
    let (ctx, _folder) =
        with_sorted_files(3000, "CASE WHEN ts < 2500 THEN -0.0 ELSE 0.0 END", "day").await;
    same_as_stock(&ctx, "SELECT count(*) FROM (SELECT day FROM e GROUP BY day)").await;
}

#[tokio::test]
async fn a_top_k_does_not_reorder_the_row_groups_below_streaming_groups() {
    let (ctx, folder) = (session(&test_device()).unwrap(), tempfile::tempdir().unwrap());
    let path = folder.path().join("s.parquet").display().to_string();
    set(&ctx, "datafusion.execution.target_partitions", 1).unwrap();
    let rows = "SELECT value / 3000 AS k FROM range(100000)";
    on_stock(
        &ctx,
        &format!("COPY ({rows}) TO '{path}' OPTIONS ('format.max_row_group_size' 10000)"),
    )
    .await;
    let table = "s(k BIGINT NOT NULL) STORED AS PARQUET WITH ORDER (k)";
    on_stock(&ctx, &format!("CREATE EXTERNAL TABLE {table} LOCATION '{path}'")).await;
    set(&ctx, "datafusion.execution.target_partitions", 2).unwrap();
    let sql = "SELECT k, count(*) FROM s GROUP BY k ORDER BY k DESC LIMIT 12";
    let plan = same_as_stock(&ctx, sql).await.plan_text();
    assert!(plan.contains("sorted_by") && plan.contains("pruned_by"), "{plan}");
}

#[tokio::test]
async fn long_strings_that_repeat_are_ranked_once_each() {
    let ctx = session(&test_device()).unwrap();
    let table = "CREATE TABLE t AS SELECT value AS i, \
        CASE WHEN value % 11 > 0 THEN repeat('ab', value * 7919 % 13) || (value * 31 % 97) END AS s FROM range(20000)";
    on_stock(&ctx, table).await;
    same_as_stock(&ctx, "SELECT * FROM t ORDER BY s DESC NULLS LAST, i").await;
}
