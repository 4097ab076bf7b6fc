//! Columns that are only carried are read for the few rows that a top-k, a filter or a join keeps.

use datafusion::arrow::datatypes::DataType;
use fastrand::Rng;
use tempfile::TempDir;

use super::writing::*;
use super::*;

const FETCH: &str = "GpuLateFetchExec";

/// An order that no statistics help with, and that has no ties.
const SCATTERED: &str = "i * 7919 % 200003";

/// `p` has 200,000 rows of [`counting`] in two folders that make a column `part`.
async fn with_parts() -> (SessionContext, TempDir) {
    let (ctx, folder) = (session(&test_device()).unwrap(), tempfile::tempdir().unwrap());
    for (part, rows) in [("a", 120_000..200_000), ("b", 0..120_000)] {
        let path = folder.path().join(format!("part={part}/p.parquet"));
        write(&path, &counting(rows), sized(1000, 9000));
    }
    let parts = vec![("part".into(), DataType::Utf8)];
    register(&ctx, folder.path(), ParquetReadOptions::default().table_partition_cols(parts)).await;
    (ctx, folder)
}

#[tokio::test]
async fn carried_columns_are_read_for_the_result_alone() {
    let (ctx, _folder) = with_parts().await;
    set(&ctx, "datafusion.optimizer.repartition_file_min_size", 1).unwrap();
    for (option, value) in [
        ("gpu.batch_rows", "50000"),
        ("gpu.batch_rows", "4000"),
        ("datafusion.execution.target_partitions", "1"),
        ("datafusion.execution.parquet.pushdown_filters", "true"),
        ("gpu.memory_limit", "256K"),
    ] {
        set(&ctx, option, value).unwrap();
        for (rows, sql) in [
            (5, format!("SELECT * FROM p ORDER BY {SCATTERED} LIMIT 5")),
            (6, format!("SELECT s, x + 1, s AS t FROM p ORDER BY {SCATTERED} LIMIT 2 OFFSET 4")),
            // The page index drops rows before and after these.
            (
                4,
                format!(
                    "SELECT * FROM p WHERE i BETWEEN 30500 AND 150000 ORDER BY {SCATTERED} DESC LIMIT 4"
                ),
            ),
            (3, "SELECT part, x, i FROM p WHERE s LIKE '%7' ORDER BY k DESC, i LIMIT 3".into()),
            (1, "SELECT * FROM p WHERE i + k = 14 ORDER BY x LIMIT 3".into()),
            (0, "SELECT * FROM p WHERE i + k < 0 ORDER BY x LIMIT 3".into()),
        ] {
            let outcome = scanned(&ctx, &sql).await;
            assert_eq!(metric(&outcome, FETCH, "fetched_rows"), rows, "{sql}, {option}");
        }
    }
}

#[tokio::test]
async fn less_is_uploaded_unless_the_result_is_in_most_pages() {
    let (ctx, _folder) = with_parts().await;
    let top = |rows: usize| format!("SELECT * FROM p ORDER BY k, x DESC, i LIMIT {rows}");
    let (few, many) = (scanned(&ctx, &top(6)).await, scanned(&ctx, &top(7)).await);
    assert_eq!([&few, &many].map(|own| metric(own, FETCH, "fetched_rows")), [6, 0]);
    assert!(metric(&few, SCAN, "uploaded_bytes") < metric(&many, SCAN, "uploaded_bytes"));
}

#[tokio::test]
async fn every_type_is_fetched() {
    for seed in 0..3 {
        let (rng, folder) = (&mut Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let options = random_options(rng, seed).set_max_row_group_row_count(Some(30_000));
        let options = options.set_data_page_row_count_limit(5000).set_write_batch_size(5000);
        write(&folder.path().join("p.parquet"), &random_table(rng, 70_000), options);
        let ctx = reading(folder.path()).await;
        for columns in ["*", "id, s['inner'] AS fields, s['number'] + 1, [id, 1], text"] {
            let sql = format!("SELECT {columns} FROM p ORDER BY id * 7919 % 70001 LIMIT 2");
            assert_eq!(metric(&scanned(&ctx, &sql).await, FETCH, "fetched_rows"), 2, "{sql}");
        }
    }
}

#[tokio::test]
async fn a_wide_top_k_is_worth_moving() {
    let (ctx, _folder) = with_parts().await;
    set(&ctx, "gpu.strict", false).unwrap();
    set(&ctx, "gpu.min_rows", 1).unwrap();
    let outcome = scanned(&ctx, "SELECT * FROM p ORDER BY i DESC LIMIT 3").await;
    assert_eq!(metric(&outcome, FETCH, "fetched_rows"), 3);
}

#[tokio::test]
async fn the_best_row_groups_still_come_first() {
    let (ctx, _folder) = with_parts().await;
    set(&ctx, "datafusion.execution.target_partitions", 1).unwrap();
    set(&ctx, "gpu.batch_rows", 9000).unwrap();
    let outcome = scanned(&ctx, "SELECT s, x, i FROM p ORDER BY i DESC NULLS LAST LIMIT 3").await;
    assert_eq!(metric(&outcome, FETCH, "fetched_rows"), 3);
    assert!(metric(&outcome, SCAN, "output_rows") < 100_000);
}

#[tokio::test]
async fn row_numbers_pass_through_every_kind_of_join() {
    let (ctx, _folder) = with_parts().await;
    set(&ctx, "datafusion.optimizer.join_reordering", false).unwrap();
    // Two of its rows match one row of `p`, and the last matches none.
    let few = "(5, 1), (5, 2), (150000, 3), (77, 4), (-1, 5)";
    on_stock(&ctx, &format!("CREATE TABLE few(j BIGINT, n BIGINT) AS VALUES {few}")).await;
    for memory_limit in ["none", "256K"] {
        set(&ctx, "gpu.memory_limit", memory_limit).unwrap();
        for (from, order) in [
            ("few JOIN p ON j = i", "n"),
            ("p JOIN few ON j = i AND k < n + 6", "n"),
            ("few LEFT JOIN p ON j = i", "n DESC"),
            ("p RIGHT JOIN few ON j = i", "n DESC"),
            ("few FULL JOIN p ON j = i", "n DESC NULLS LAST"),
            ("few RIGHT JOIN p ON j = i", "n NULLS LAST, i"),
            ("few JOIN p ON i BETWEEN j AND j + n", "n DESC, i"),
            ("p LEFT SEMI JOIN few ON j = i", "i"),
            ("few RIGHT ANTI JOIN p ON j = i", "i"),
            ("p WHERE k = 3 OR EXISTS (SELECT * FROM few WHERE j = i)", "i"),
        ] {
            let sql = format!("SELECT s, i, part, x FROM {from} ORDER BY {order} LIMIT 4");
            let outcome = scanned(&ctx, &sql).await;
            assert!(metric(&outcome, FETCH, "fetched_rows") > 0, "{}", outcome.plan_text());
        }
    }
    set(&ctx, "gpu.memory_limit", "none").unwrap();
    let both =
        "SELECT a.s, b.x, b.s, a.i FROM p a JOIN p b ON a.i = b.i + 7 ORDER BY a.i DESC LIMIT 3";
    assert_eq!(metric(&scanned(&ctx, both).await, FETCH, "fetched_rows"), 2 * 3);
}

/// `p` has a long string, and a `rare` value of 0 in every fourth row though its range is wide.
async fn with_long_strings() -> (SessionContext, TempDir) {
    let (ctx, folder) = (session(&test_device()).unwrap(), tempfile::tempdir().unwrap());
    let columns =
        "value * 7919 % 200003 AS i, value % 4 * value AS rare, md5('' || value) || value AS s";
    let rows = on_stock(&ctx, &format!("SELECT {columns} FROM range(200000)")).await.batches;
    let rows = datafusion::arrow::compute::concat_batches(&rows[0].schema(), &rows).unwrap();
    write(
        &folder.path().join("p.parquet"),
        &rows,
        sized(1000, 50_000).set_dictionary_enabled(false),
    );
    register(&ctx, folder.path(), ParquetReadOptions::default()).await;
    (ctx, folder)
}

#[tokio::test]
async fn a_filter_or_a_join_that_keeps_one_row_reads_one_page() {
    let (ctx, _folder) = with_long_strings().await;
    on_stock(&ctx, "CREATE TABLE one(j BIGINT) AS VALUES (7919)").await;
    for sql in ["SELECT * FROM p WHERE i = 7919", "SELECT s, j FROM one JOIN p ON i = j"] {
        let outcome = scanned(&ctx, sql).await;
        assert_eq!(metric(&outcome, FETCH, "fetched_rows"), 1, "{}", outcome.plan_text());
        assert!((1..100 * 1000).contains(&metric(&outcome, FETCH, "fetched_bytes")));
    }
}

#[tokio::test]
async fn an_estimate_that_is_far_too_low_changes_no_answer() {
    let (ctx, _folder) = with_long_strings().await;
    set(&ctx, "gpu.memory_limit", "2M").unwrap();
    let outcome = scanned(&ctx, "SELECT * FROM p WHERE rare = 0").await;
    assert_eq!(metric(&outcome, FETCH, "fetched_rows"), 50_000);
}

#[tokio::test]
async fn a_providers_late_fetch_joins_the_island_above_however_often_it_is_named() {
    let (ctx, _folder) = with_long_strings().await;
    let top = ctx.sql("SELECT i, s FROM p ORDER BY i DESC LIMIT 3").await.unwrap();
    ctx.register_table("top", datafusion_cuda_sqllogic::planned_view::PlannedView::of(top))
        .unwrap();
    let outcome = same_as_stock(&ctx, "SELECT a.s, b.s FROM top a JOIN top b ON a.i <= b.i").await;
    assert_eq!(metric(&outcome, FETCH, "fetched_rows"), 6, "{}", outcome.plan_text());
    assert!(!node_names(&outcome).contains(&"HostToDeviceExec".into()));
}
