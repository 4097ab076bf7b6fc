//! Dynamic filters: what a top-k, an extreme or a join has seen spares the scan its other row groups.

use datafusion::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use std::sync::Arc;
use tempfile::TempDir;

use super::writing::*;
use super::*;

const ROWS: i64 = 100_000;

/// `p` has rows of [`counting`] in two files of 50 row groups, which are not listed in order.
async fn with_log() -> (SessionContext, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    for (name, rows) in [("a", ROWS / 2..ROWS), ("b", 0..ROWS / 2)] {
        write(&folder.path().join(format!("{name}.parquet")), &counting(rows), sized(100, 1000));
    }
    let ctx = reading(folder.path()).await;
    set(&ctx, "gpu.batch_rows", 1000).unwrap();
    (ctx, folder)
}

#[tokio::test]
async fn the_best_row_groups_are_read_first_and_rule_out_the_others() {
    let (ctx, _folder) = with_log().await;
    for sql in [
        "SELECT * FROM p ORDER BY i LIMIT 5",
        "SELECT * FROM p ORDER BY i DESC NULLS LAST LIMIT 5",
        "SELECT s, i FROM p WHERE k = 3 ORDER BY i DESC, s LIMIT 20 OFFSET 3",
        "SELECT max(i) FROM p WHERE k = 3",
        "SELECT min(i) FROM p WHERE k = 3",
    ] {
        let outcome = scanned(&ctx, sql).await;
        assert!(metric(&outcome, SCAN, "output_rows") < ROWS as usize / 4, "{sql}");
        // The filter must not hide the result's own rows from a second run.
        let again = Outcome::of_plan(outcome.plan.clone(), ctx.task_ctx()).await.unwrap();
        assert_eq!(again.rows().unwrap(), outcome.rows().unwrap(), "{sql}");
    }
}

#[tokio::test]
async fn a_join_of_a_few_scattered_keys_reads_only_their_pages() {
    let (ctx, _folder) = with_log().await;
    on_stock(&ctx, "CREATE TABLE w(i BIGINT) AS VALUES (17), (50017), (99917), (17), (NULL)").await;
    let outcome = scanned(&ctx, "SELECT p.* FROM w JOIN p ON w.i = p.i").await;
    assert_eq!(metric(&outcome, SCAN, "output_rows"), 300);
}

#[tokio::test]
async fn a_top_k_prunes_by_a_later_key() {
    let (ctx, folder) = (session(&test_device()).unwrap(), tempfile::tempdir().unwrap());
    let rows = format!(
        "SELECT nullif(value / {}, 1) AS tenant, value AS i FROM range({ROWS}) ORDER BY i",
        ROWS / 2
    );
    let rows = on_stock(&ctx, &rows).await.batches;
    let rows = datafusion::arrow::compute::concat_batches(&rows[0].schema(), &rows).unwrap();
    write(&folder.path().join("p.parquet"), &rows, sized(100, 1000));
    register(&ctx, folder.path(), ParquetReadOptions::default()).await;
    set(&ctx, "gpu.batch_rows", 1000).unwrap();
    set(&ctx, "datafusion.execution.target_partitions", 1).unwrap();
    let outcome = scanned(&ctx, "SELECT * FROM p ORDER BY tenant, i LIMIT 5").await;
    assert!(metric(&outcome, SCAN, "output_rows") < ROWS as usize / 4);
    for order in ["NULLS FIRST, i", "NULLS FIRST, i DESC", "DESC NULLS LAST, i DESC", ", -i, i"] {
        scanned(&ctx, &format!("SELECT * FROM p ORDER BY tenant {order} LIMIT 5")).await;
    }
}

#[tokio::test]
async fn a_join_on_floats_prunes_unless_it_has_a_nan() {
    let folder = tempfile::tempdir().unwrap();
    let value = |row: i32| match row {
        9 => f64::NAN,
        700 => -0.0,
        _ => f64::from(row),
    };
    let column: ArrayRef = Arc::new(Float64Array::from_iter_values((0..20_000).map(value)));
    write(
        &folder.path().join("p.parquet"),
        &RecordBatch::try_from_iter([("x", column)]).unwrap(),
        sized(100, 500),
    );
    let ctx = reading(folder.path()).await;
    for (keys, matches, prunes) in [
        ("(5000.0), (5100.0)", "2", true),
        ("(0.0), (3.0)", "3", true),
        ("(9000.0), (CAST('NaN' AS DOUBLE))", "2", false),
    ] {
        on_stock(&ctx, &format!("CREATE OR REPLACE TABLE w(y DOUBLE) AS VALUES {keys}")).await;
        let outcome =
            run(&ctx, "SELECT count(*) FROM w JOIN p ON x = y").await.unwrap().on_device().unwrap();
        assert_eq!(outcome.rows().unwrap(), [[matches]], "{keys}");
        assert_eq!(metric(&outcome, SCAN, "output_rows") < 2000, prunes, "{keys}");
    }
}

#[tokio::test]
async fn pruning_loses_no_null_tie_or_nan() {
    let folder = tempfile::tempdir().unwrap();
    let rows = || 0..20_000i64;
    let columns: [(_, ArrayRef); 3] = [
        ("i", Arc::new(Int64Array::from_iter_values(rows().map(|i| i * 7919 % 20_011)))),
        (
            "n",
            Arc::new(Int64Array::from_iter(rows().map(|i| (i % 4001 != 4000).then_some(i / 3000)))),
        ),
        (
            "x",
            Arc::new(Float64Array::from_iter_values(
                rows().map(|i| if i == 9 { f64::NAN } else { i as f64 }),
            )),
        ),
    ];
    write(
        &folder.path().join("p.parquet"),
        &RecordBatch::try_from_iter(columns).unwrap(),
        sized(100, 500),
    );
    let ctx = reading(folder.path()).await;
    set(&ctx, "gpu.batch_rows", 500).unwrap();
    for order in ["ASC NULLS FIRST", "ASC NULLS LAST", "DESC NULLS FIRST", "DESC NULLS LAST"] {
        for limit in [2, 4, 9] {
            scanned(&ctx, &format!("SELECT n, i FROM p ORDER BY n {order}, i LIMIT {limit}")).await;
            scanned(&ctx, &format!("SELECT n FROM p ORDER BY n {order} LIMIT {limit}")).await;
        }
    }
    scanned(&ctx, "SELECT min(n), max(n), max(i), min(i + 1) FROM p WHERE i % 2 = 0").await;
    scanned(&ctx, "SELECT min(n), max(i) FROM p WHERE i % 2 = 0").await;
    let top = run(&ctx, "SELECT x FROM p ORDER BY x DESC LIMIT 1").await.unwrap();
    assert_eq!(top.on_device().unwrap().rows().unwrap(), [["NaN"]]);
}
