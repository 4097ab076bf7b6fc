use std::sync::Arc;

use datafusion::arrow::array::{Int64Array, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{ParquetAccessPlan, ParquetRowSelection};
use datafusion::datasource::physical_plan::{FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::ObjectStoreExt;
use datafusion::object_store::memory::InMemory;
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use datafusion::physical_expr::expressions::col;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion_cuda_sqllogic::optimised_again;
use tempfile::TempDir;

use super::writing::*;
use super::*;

/// `p` has 10,000 rows of [`counting`] in ten row groups of ten pages.
async fn with_groups() -> (SessionContext, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let options = sized(100, 1000)
        .set_dictionary_enabled(false)
        .set_column_bloom_filter_enabled("x".into(), true);
    write(&folder.path().join("p.parquet"), &counting(0..10_000), options);
    (reading(folder.path()).await, folder)
}

#[tokio::test]
async fn no_more_is_read_than_stock_reads() {
    let (ctx, _folder) = with_groups().await;
    for (test, most_rows) in [
        ("i >= 9000", 1000),
        ("i BETWEEN 1950 AND 2050", 200),
        ("x = 0.5", 0),
        ("i < 0", 0),
        ("k <> 2", 10_000),
    ] {
        let sql = format!("SELECT s, count(x) FROM p WHERE {test} GROUP BY s");
        // The first run leaves the page index in the metadata cache.
        on_stock(&ctx, &sql).await;
        let (stock, ours) = (on_stock(&ctx, &sql).await, scanned(&ctx, &sql).await);
        assert_eq!(metric(&ours, SCAN, "output_rows"), most_rows, "{test}");
        assert_eq!(
            metric(&ours, SCAN, "bytes_scanned"),
            metric(&stock, "DataSource", "bytes_scanned"),
            "{test}"
        );
    }
    let analyzed = run(&ctx, "EXPLAIN ANALYZE SELECT sum(x) FROM p WHERE i > 8500").await.unwrap();
    let text = &analyzed.rows().unwrap()[0][1];
    for shown in
        ["bytes_scanned=", "uploaded_bytes=", "row_groups_pruned_statistics=10 total → 2 matched"]
    {
        assert!(text.contains(shown), "{text}");
    }
}

#[tokio::test]
async fn more_scans_than_turns_all_finish() {
    let (ctx, _folder) = with_groups().await;
    set(&ctx, "datafusion.execution.target_partitions", 1).unwrap();
    set(&ctx, "gpu.batch_rows", 1024).unwrap();
    let (mut totals, mut parts) = (Vec::new(), Vec::new());
    for n in 0..12 {
        totals.push(format!("(SELECT sum(i) FROM p WHERE i > {n})"));
        parts.push(format!("SELECT i FROM p WHERE i > {n}"));
    }
    let (totals, parts) = (totals.join(" + "), parts.join(" UNION ALL "));
    scanned(&ctx, &format!("SELECT count(*), sum(i) FROM p WHERE i < {totals}")).await;
    scanned(&ctx, &format!("SELECT count(*), sum(u.i) FROM ({parts}) u JOIN p USING (i)")).await;
}

#[tokio::test]
async fn split_files_give_each_row_once() {
    let (ctx, _folder) = with_groups().await;
    set(&ctx, "datafusion.optimizer.repartition_file_min_size", 1).unwrap();
    let sql = "SELECT k, count(*), sum(i) FROM p GROUP BY k";
    assert!(on_stock(&ctx, sql).await.plan_text().contains("4 groups"));
    scanned(&ctx, sql).await;
}

#[tokio::test]
async fn one_partition_keeps_its_order_and_stops_at_a_limit() {
    let (ctx, _folder) = with_groups().await;
    set(&ctx, "gpu.batch_rows", 300).unwrap();
    for sql in [
        "SELECT i + 1 FROM p",
        "SELECT i + 1 FROM p LIMIT 1234",
        "SELECT i FROM p WHERE k = 1 LIMIT 5",
    ] {
        set(&ctx, "datafusion.execution.target_partitions", 1).unwrap();
        let expected = on_stock(&ctx, sql).await.rows().unwrap();
        let plan = ctx.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
        // The scan takes its threads from the session that runs it.
        set(&ctx, "datafusion.execution.target_partitions", 4).unwrap();
        let ours = Outcome::of_plan(plan, ctx.task_ctx()).await.unwrap().on_device().unwrap();
        assert_eq!(ours.rows().unwrap(), expected);
        assert!(metric(&ours, SCAN, "output_rows") <= expected.len().max(300));
    }
}

#[tokio::test]
async fn partition_columns_and_older_schemas_are_filled_in() {
    let (folder, new) = (tempfile::tempdir().unwrap(), counting(0..3000));
    let old = new.slice(0, 1000);
    let old = [
        ("x", cast(old.column(2), &DataType::Float32).unwrap()),
        ("i", cast(old.column(0), &DataType::Int32).unwrap()),
    ];
    write(
        &folder.path().join("year=2020/place=far away lands/p.parquet"),
        &RecordBatch::try_from_iter(old).unwrap(),
        sized(100, 400),
    );
    write(
        &folder.path().join("year=2021/place=near/p.parquet"),
        &new.slice(1000, 2000),
        sized(100, 400),
    );
    let (ctx, schema) = (session(&test_device()).unwrap(), new.schema());
    let partitions = vec![("year".into(), DataType::Int32), ("place".into(), DataType::Utf8)];
    register(
        &ctx,
        folder.path(),
        ParquetReadOptions::default().schema(&schema).table_partition_cols(partitions),
    )
    .await;
    let outcome = scanned(&ctx, "SELECT *, input_file_name() FROM p ORDER BY i").await;
    assert_eq!(cpu_columns(&outcome), ["x: it is cast from Float32"]);
    scanned(&ctx, "SELECT place, count(s) FROM p WHERE year + k > 2023 GROUP BY place").await;
    scanned(&ctx, "SELECT year, count(*) FROM p GROUP BY year").await;
}

#[tokio::test]
async fn a_null_where_the_table_allows_none_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let batch = RecordBatch::try_from_iter([(
        "i",
        Arc::new(Int64Array::from(vec![Some(1), None, Some(2)])) as _,
    )]);
    write(&folder.path().join("holes.parquet"), &batch.unwrap(), sized(10, 10));
    let (ctx, schema) = (
        session(&test_device()).unwrap(),
        Schema::new(vec![Field::new("i", DataType::Int64, false)]),
    );
    register(&ctx, folder.path(), ParquetReadOptions::default().schema(&schema)).await;
    let error = error_of(&ctx, "SELECT i % 2, count(i) FROM p GROUP BY 1").await;
    assert!(error.contains("holes.parquet") && error.contains("NOT NULL"), "{error}");
}

#[tokio::test]
async fn a_providers_choice_of_rows_is_honoured() {
    let (ctx, folder) = with_groups().await;
    let (path, schema) = (folder.path().join("p.parquet"), counting(0..1).schema());
    let every_third = |rows| {
        RowSelection::from_consecutive_ranges((0..rows).step_by(3).map(|row| row..row + 1), rows)
    };
    let mut groups = ParquetAccessPlan::new_all(10);
    groups.skip(2);
    groups.scan_selection(4, every_third(1000));
    let file = PartitionedFile::new(path.to_str().unwrap(), path.metadata().unwrap().len());
    for (file, rows) in [
        (file.clone().with_extension(groups), 8334),
        (file.with_extension(ParquetRowSelection::new(every_third(10_000))), 3334),
    ] {
        let plan = || {
            let source = Arc::new(ParquetSource::new(schema.clone()));
            let scan = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), source)
                .with_file(file.clone());
            let order =
                LexOrdering::new([PhysicalSortExpr::new_default(col("i", &schema).unwrap())])
                    .unwrap();
            let sort = SortExec::new(order, DataSourceExec::from_data_source(scan.build()))
                .with_fetch(Some(10_000));
            Arc::new(sort)
        };
        let stock = Outcome::of_plan(plan(), ctx.task_ctx()).await.unwrap();
        let ours =
            Outcome::of_plan(optimised_again(plan(), &ctx).unwrap(), ctx.task_ctx()).await.unwrap();
        assert_eq!(metric(&ours, SCAN, "output_rows"), rows);
        assert_eq!(ours.rows().unwrap(), stock.rows().unwrap());
    }
}

#[tokio::test]
async fn files_come_through_the_sessions_object_store() {
    let ((ctx, folder), store) = (with_groups().await, Arc::new(InMemory::new()));
    let bytes = std::fs::read(folder.path().join("p.parquet")).unwrap();
    store.put(&"p.parquet".into(), bytes.into()).await.unwrap();
    ctx.register_object_store(ObjectStoreUrl::parse("memory://bucket").unwrap().as_ref(), store);
    register(&ctx, Path::new("memory://bucket/p.parquet"), ParquetReadOptions::default()).await;
    scanned(&ctx, "SELECT k, sum(i) FROM p GROUP BY k").await;
}

#[tokio::test]
async fn a_filter_that_is_pushed_down_runs_on_the_device() {
    let (ctx, _folder) = with_groups().await;
    set(&ctx, "datafusion.execution.parquet.pushdown_filters", true).unwrap();
    for partitions in [1, 4] {
        set(&ctx, "datafusion.execution.target_partitions", partitions).unwrap();
        for sql in [
            "SELECT s FROM p WHERE k = 1 AND i > 4321",
            "SELECT count(*) FROM (SELECT x FROM p WHERE k = 1 LIMIT 1000)",
            "SELECT a.i FROM p a JOIN p b ON a.i = b.i + 1 WHERE b.x < 3 AND a.k > 0 ORDER BY a.i",
        ] {
            assert!(!on_stock(&ctx, sql).await.plan_text().contains("FilterExec"));
            assert!(node_names(&scanned(&ctx, sql).await).contains(&"GpuFilterExec".into()));
        }
    }
}

/// A cluster's scheduler plans with stock's rules, and an executor then applies ours.
#[tokio::test]
async fn a_column_that_is_already_computed_in_a_scan_is_taken_out() {
    let (ctx, _folder) = with_groups().await;
    set(&ctx, "datafusion.execution.target_partitions", 1).unwrap();
    let sql = "SELECT i * (1 - k), upper(s) FROM p";
    let stock = on_stock(&ctx, sql).await;
    assert_eq!(node_names(&stock), ["DataSourceExec"]);
    let ours = Outcome::of_plan(optimised_again(stock.plan.clone(), &ctx).unwrap(), ctx.task_ctx())
        .await
        .unwrap();
    assert_eq!(node_names(&ours), ["DeviceToHostExec", "GpuProjectionExec", SCAN]);
    assert_eq!(ours.rows().unwrap(), stock.rows().unwrap());
}

#[tokio::test]
async fn a_scan_that_the_cpu_decodes_says_why() {
    let (ctx, _folder) = with_groups().await;
    let outcome = same_as_stock(&ctx, "SELECT sum(file_row_index()) FROM p").await;
    assert!(outcome.plan_text().contains("cpu_decodes_because=the scan has a virtual column"));
    set(&ctx, "gpu.decode_parquet", false).unwrap();
    let outcome = same_as_stock(&ctx, "SELECT sum(i) FROM p").await;
    assert!(outcome.plan_text().contains("cpu_decodes_because=gpu.decode_parquet is false"));
}
