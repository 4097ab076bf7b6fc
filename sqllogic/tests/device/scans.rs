use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;
use tempfile::TempDir;

use super::*;

/// Adds `p`, which is `t` in a Parquet file of ten row groups, in order of `i`.
async fn with_parquet() -> (SessionContext, TempDir) {
    let (ctx, folder) = (with_table().await, tempfile::tempdir().unwrap());
    let path = folder.path().join("p.parquet");
    let path = path.display();
    let copy = format!(
        "COPY (SELECT * FROM t ORDER BY i) TO '{path}' OPTIONS ('format.max_row_group_size' 1000)"
    );
    run(&ctx, &copy).await.unwrap().on_device().unwrap();
    on_stock(&ctx, &format!("CREATE EXTERNAL TABLE p STORED AS PARQUET LOCATION '{path}'")).await;
    // With no repartition above it, DataFusion pushes all that it can into the scan.
    set(&ctx, "datafusion.execution.target_partitions", 1).unwrap();
    (ctx, folder)
}

fn most_rows_scanned(plan: &Arc<dyn ExecutionPlan>) -> usize {
    let own = plan
        .metrics()
        .and_then(|metrics| metrics.output_rows())
        .filter(|_| plan.name() == "GpuParquetScanExec");
    plan.children().into_iter().map(most_rows_scanned).chain(own).max().unwrap_or(0)
}

#[tokio::test]
async fn computed_columns_stay_out_of_scans() {
    let (ctx, _folder) = with_parquet().await;
    let outcome = same_as_stock(&ctx, "SELECT i * (1 - k) FROM p").await;
    assert!(node_names(&outcome).contains(&"GpuProjectionExec".into()));
    assert!(outcome.plan_text().contains("projection=[i, k]"));
}

#[tokio::test]
async fn strict_mode_sees_work_inside_a_scan() {
    let (ctx, _folder) = with_parquet().await;
    assert!(
        error_of(&ctx, "SELECT encode(digest(s, 'blake3'), 'hex') FROM p")
            .await
            .contains("the scan computes a column, in encode")
    );
    set(&ctx, "datafusion.execution.parquet.pushdown_filters", true).unwrap();
    assert!(
        error_of(&ctx, "SELECT s FROM p WHERE encode(digest(s, 'blake3'), 'hex') > 'a'")
            .await
            .contains("the scan filters rows")
    );
}

#[tokio::test]
async fn a_join_prunes_the_row_groups_of_its_probe_side() {
    let (ctx, _folder) = with_parquet().await;
    on_stock(&ctx, "CREATE TABLE few(i BIGINT) AS VALUES (2500), (3100), (NULL)").await;
    let outcome = same_as_stock(&ctx, "SELECT p.s FROM few JOIN p ON few.i = p.i").await;
    assert_eq!(most_rows_scanned(&outcome.plan), 2000);
    same_as_stock(
        &ctx,
        "SELECT p.s FROM few JOIN p ON few.i IS NOT DISTINCT FROM nullif(p.i, 9000)",
    )
    .await;
}

#[tokio::test]
async fn sorted_files_are_merged_and_not_concatenated() {
    let (ctx, folder) = (with_table().await, tempfile::tempdir().unwrap());
    let folder = folder.path().display();
    for part in 0..3 {
        on_stock(&ctx, &format!("COPY (SELECT i, k FROM t WHERE i % 3 = {part} ORDER BY i) TO '{folder}/{part}.parquet'")).await;
    }
    on_stock(&ctx, &format!("CREATE EXTERNAL TABLE sorted(i BIGINT, k BIGINT) STORED AS PARQUET LOCATION '{folder}/' WITH ORDER (i)")).await;
    for sql in [
        "SELECT i, k + 1 FROM sorted WHERE k > 1 ORDER BY i",
        "SELECT k FROM sorted WHERE k > 1 ORDER BY i LIMIT 20 OFFSET 5",
        "SELECT i, count(*) FROM sorted GROUP BY i ORDER BY i",
    ] {
        assert!(on_stock(&ctx, sql).await.plan_text().contains("SortPreservingMergeExec"));
        same_as_stock(&ctx, sql).await;
    }
}

#[tokio::test]
async fn random_floats_from_parquet_are_filtered_and_grouped() {
    let (ctx, folder) = (with_table().await, tempfile::tempdir().unwrap());
    let path = folder.path().join("floats.parquet");
    let path = path.display();
    let floats = "SELECT sin(value) AS col_0, cos(value * 3) AS col_1, sin(value * 7) AS col_2 FROM range(60000)";
    on_stock(&ctx, &format!("COPY ({floats}) TO '{path}'")).await;
    on_stock(&ctx, &format!("CREATE EXTERNAL TABLE floats STORED AS PARQUET LOCATION '{path}'"))
        .await;
    let outcome = same_as_stock(
        &ctx,
        "SELECT col_2, sum(col_1 * 2) FROM floats WHERE col_0 > 0 GROUP BY col_2",
    )
    .await;
    assert!(outcome.rows().unwrap().len() > 29_000);
}

#[tokio::test]
async fn answers_from_statistics_can_be_computed_with() {
    let (ctx, _folder) = with_parquet().await;
    same_as_stock(&ctx, "SELECT count(*), min(i) FROM p").await;
    same_as_stock(&ctx, "SELECT sum(i) FROM t WHERE i < (SELECT max(k) FROM p)").await;
}

#[tokio::test]
async fn every_format_goes_in_and_comes_out_under_strict_mode() {
    let (ctx, folder) = (with_table().await, tempfile::tempdir().unwrap());
    for format in ["CSV", "PARQUET", "JSON", "ARROW"] {
        let place = format!("'{}/{format}/'", folder.path().display());
        let copy = format!(
            "COPY (SELECT i, k + 1 AS k, upper(s) AS s FROM t WHERE k < 3) TO {place} STORED AS {format}"
        );
        run(&ctx, &copy).await.unwrap().on_device().unwrap();
        run(
            &ctx,
            &format!("CREATE EXTERNAL TABLE in_{format} STORED AS {format} LOCATION {place}"),
        )
        .await
        .unwrap();
        let insert = format!(
            "INSERT INTO in_{format} (i, k, s) SELECT i, k + 1, s FROM t WHERE k = 6 ORDER BY s"
        );
        run(&ctx, &insert).await.unwrap().on_device().unwrap();
        let sql = format!("SELECT k, count(*), max(s) FROM in_{format} GROUP BY k");
        assert_eq!(same_as_stock(&ctx, &sql).await.rows().unwrap().len(), 4);
    }
}

#[tokio::test]
async fn a_joins_filter_does_not_go_below_a_limit() {
    let (ctx, _folder) = with_parquet().await;
    on_stock(&ctx, "CREATE TABLE few(i BIGINT) AS VALUES (2501), (3002)").await;
    set(&ctx, "datafusion.optimizer.join_reordering", false).unwrap();
    let sql = "SELECT count(*) FROM few JOIN (SELECT i FROM p WHERE k > 0 ORDER BY i LIMIT 1500) USING (i)";
    assert_eq!(run(&ctx, sql).await.unwrap().on_device().unwrap().rows().unwrap(), [["0"]]);
}
