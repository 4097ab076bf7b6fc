//! Plans that are optimised or executed a second time.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult};
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, Partitioning};
use datafusion_cuda_sqllogic::optimised_again;
use datafusion_cuda_sqllogic::planned_view::PlannedView;
use tempfile::TempDir;

use super::*;

const NUMBERED: &str = "SELECT i, row_number() OVER (ORDER BY i) AS n FROM sorted";

/// Adds `sorted`, a file that DataFusion would like to split.
async fn with_sorted_file() -> (SessionContext, TempDir) {
    let (ctx, folder) = (with_table().await, tempfile::tempdir().unwrap());
    let path = folder.path().join("sorted.csv");
    let path = path.display();
    on_stock(&ctx, &format!("COPY (SELECT value AS i FROM range(30000)) TO '{path}'")).await;
    on_stock(
        &ctx,
        &format!(
            "CREATE EXTERNAL TABLE sorted(i BIGINT) STORED AS CSV WITH ORDER (i) LOCATION '{path}'"
        ),
    )
    .await;
    set(&ctx, "datafusion.optimizer.repartition_file_min_size", 1).unwrap();
    set(&ctx, "gpu.batch_rows", 2000).unwrap();
    (ctx, folder)
}

async fn plan_of(ctx: &SessionContext, sql: &str) -> Arc<dyn ExecutionPlan> {
    ctx.sql(sql).await.unwrap().create_physical_plan().await.unwrap()
}

async fn rows_of(ctx: &SessionContext, plan: &Arc<dyn ExecutionPlan>) -> Result<Vec<Vec<String>>> {
    let mut rows = Outcome::of_plan(plan.clone(), ctx.task_ctx()).await?.on_device()?.rows()?;
    rows.sort();
    Ok(rows)
}

#[tokio::test]
async fn a_providers_device_plan_keeps_its_order_and_joins_the_island_above() {
    let (ctx, _folder) = with_sorted_file().await;
    ctx.register_table("numbered", PlannedView::of(ctx.sql(NUMBERED).await.unwrap())).unwrap();
    let outcome = same_as_stock(&ctx, "SELECT count(*) FROM numbered WHERE n = i + 1").await;
    assert_eq!(outcome.rows().unwrap(), [["30000"]]);
    let transfers = node_names(&outcome).into_iter().filter(|name| name.contains("Host"));
    assert_eq!(transfers.collect::<Vec<_>>(), ["DeviceToHostExec", "HostToDeviceExec"]);
    same_as_stock(&ctx, "SELECT count(*) FROM numbered a JOIN t ON a.n = t.i + 1 AND a.i = t.i")
        .await;
}

#[tokio::test]
async fn a_plan_survives_stocks_rules_and_ours() {
    let (ctx, _folder) = with_sorted_file().await;
    let stock = SessionContext::new_with_config(ctx.copied_config());
    set(&ctx, "gpu.strict", false).unwrap();
    for sql in [
        &format!("{NUMBERED} ORDER BY i"),
        "SELECT i + 1 FROM sorted WHERE i % 3 = 0 ORDER BY i",
        "SELECT encode(digest(s, 'blake3'), 'hex'), sum(i) OVER (ORDER BY i) FROM t ORDER BY i DESC LIMIT 50 OFFSET 3",
        "SELECT i * 2, bit_xor(i) OVER (ORDER BY i DESC), lag(i) OVER (ORDER BY i DESC) FROM t ORDER BY i DESC",
    ] {
        let expected = on_stock(&ctx, sql).await.rows().unwrap();
        for rules in [&ctx, &stock] {
            let plan = optimised_again(plan_of(&ctx, sql).await, rules).unwrap();
            let outcome =
                Outcome::of_plan(plan, ctx.task_ctx()).await.unwrap().on_device().unwrap();
            assert!(outcome.rows().unwrap() == expected, "{}", outcome.plan_text());
        }
    }
}

#[tokio::test]
async fn a_plan_whose_order_was_taken_away_is_refused() {
    let (ctx, _folder) = with_sorted_file().await;
    let scatter = |node: Arc<dyn ExecutionPlan>| {
        Ok(match node.children().is_empty() {
            true => Transformed::yes(Arc::new(RepartitionExec::try_new(
                node,
                Partitioning::RoundRobinBatch(3),
            )?) as _),
            false => Transformed::no(node),
        })
    };
    let plan = plan_of(&ctx, NUMBERED).await.transform_up(scatter).data().unwrap();
    let error = rows_of(&ctx, &plan).await.unwrap_err().to_string();
    assert!(error.contains("relies on the order [i@0 ASC"), "{error}");
}

#[tokio::test]
async fn a_second_run_gives_the_same_rows() {
    let (ctx, folder) = with_sorted_file().await;
    let path = folder.path().join("p.parquet");
    let path = path.display();
    on_stock(&ctx, &format!("COPY t TO '{path}' OPTIONS ('format.max_row_group_size' 100)")).await;
    on_stock(&ctx, &format!("CREATE EXTERNAL TABLE p STORED AS PARQUET LOCATION '{path}'")).await;
    set(&ctx, "gpu.strict", false).unwrap();
    for sql in [
        NUMBERED,
        "SELECT a.k, count(*) FROM t a JOIN t b ON a.i = b.k GROUP BY a.k ORDER BY a.k",
        "SELECT k, count(*) FROM p GROUP BY k",
        "SELECT p.s FROM t JOIN p ON t.i = p.i WHERE t.i < 150",
        // These have nodes on the CPU: an exchange above the island, one below it, and a top-k below it.
        "SELECT encode(digest(s, 'blake3'), 'hex') FROM t WHERE k > 2",
        "SELECT max(n) FROM (SELECT approx_percentile_cont_with_weight(k, 1, 1.0) AS n FROM p GROUP BY i)",
        "SELECT sum(i) FROM (SELECT i FROM p ORDER BY i, encode(digest(s, 'blake3'), 'hex') LIMIT 300)",
    ] {
        let mut expected = on_stock(&ctx, sql).await.rows().unwrap();
        expected.sort();
        let plan = plan_of(&ctx, sql).await;
        for _ in 0..3 {
            assert!(rows_of(&ctx, &plan).await.unwrap() == expected, "{sql}");
        }
    }
}

#[tokio::test]
async fn a_union_over_islands_keeps_partitions_that_follow_its_files() {
    let (ctx, folder) = (session(&test_device()).unwrap(), tempfile::tempdir().unwrap());
    let (path, rows) =
        (folder.path().display(), "SELECT value AS v, '' || (value % 4) AS p FROM range(40)");
    on_stock(&ctx, &format!("COPY ({rows}) TO '{path}/' STORED AS PARQUET PARTITIONED BY (p)"))
        .await;
    let table = "t(v BIGINT) STORED AS PARQUET PARTITIONED BY (p VARCHAR)";
    on_stock(&ctx, &format!("CREATE EXTERNAL TABLE {table} LOCATION '{path}/'")).await;
    set(&ctx, "gpu.strict", false).unwrap();
    set(&ctx, "datafusion.optimizer.preserve_file_partitions", 1).unwrap();
    set(&ctx, "datafusion.optimizer.hash_join_single_partition_threshold", 0).unwrap();
    set(&ctx, "datafusion.optimizer.hash_join_single_partition_threshold_rows", 0).unwrap();
    let sql = "SELECT count(*), approx_percentile_cont_with_weight(t.v * 0, 1, 0.5) \
        FROM (SELECT p FROM (SELECT sum(value) s FROM range(3000)), t WHERE v < s \
        UNION ALL SELECT p FROM t) u JOIN t ON u.p = t.p";
    assert_eq!(same_as_stock(&ctx, sql).await.rows().unwrap()[0][0], "800");
}
