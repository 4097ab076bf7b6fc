//! Run these with scripts/cluster-test, which writes the TPC-H workload that `TPCH_FOLDER` names.

mod servers;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ballista_core::extension::SessionStateExt;
use ballista_core::object_store::session_config_with_s3_support;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use datafusion_cuda_ballista::runtime_with_shared_stores;
use servers::{Server, wait_until};

fn workload() -> PathBuf {
    std::env::var_os("TPCH_FOLDER").expect("scripts/cluster-test sets this").into()
}

fn query(number: usize) -> String {
    std::fs::read_to_string(workload().join(format!("queries/q{number:02}.sql"))).unwrap()
}

async fn set(ctx: &SessionContext, setting: &str) {
    ctx.sql(&format!("SET {setting}")).await.unwrap();
}

async fn with_tables(ctx: SessionContext) -> SessionContext {
    set(&ctx, "datafusion.sql_parser.parse_float_as_decimal = true").await;
    set(&ctx, "datafusion.execution.target_partitions = 4").await;
    for table in workload().join("tables").read_dir().unwrap() {
        let table = table.unwrap();
        let (name, path) = (table.file_name().into_string().unwrap(), table.path());
        ctx.register_parquet(name, path.to_str().unwrap(), ParquetReadOptions::default())
            .await
            .unwrap();
    }
    ctx
}

/// It is strict.
async fn client(scheduler: &Server) -> SessionContext {
    let url = format!("http://127.0.0.1:{}", scheduler.port);
    let ctx = with_tables(datafusion_cuda_ballista::connect(url).unwrap()).await;
    set(&ctx, "gpu.strict = true").await;
    ctx
}

async fn rows(ctx: &SessionContext, sql: &str) -> Result<Vec<Vec<String>>> {
    let mut rows = Vec::new();
    let running = tokio::time::timeout(Duration::from_secs(90), ctx.sql(sql).await?.collect());
    for batch in running.await.unwrap_or_else(|_| panic!("this hangs: {sql}"))? {
        for row in 0..batch.num_rows() {
            let cells = batch.columns().iter().map(|column| array_value_to_string(column, row));
            rows.push(cells.collect::<Result<_, _>>()?);
        }
    }
    Ok(rows)
}

async fn on_stock(sql: &str) -> Vec<Vec<String>> {
    rows(&with_tables(SessionContext::new()).await, sql).await.unwrap()
}

/// The query must leave no doubt about its order.
async fn assert_same_as_stock(ctx: &SessionContext, sql: &str) {
    let ours = rows(ctx, sql).await.unwrap_or_else(|error| panic!("{sql}\n{error}"));
    let stock = on_stock(sql).await;
    assert_eq!(ours.len(), stock.len(), "{sql}");
    ours.iter().zip(&stock).for_each(|(ours, stock)| assert_eq!(ours, stock, "{sql}"));
}

#[tokio::test]
#[ignore = "needs scripts/cluster-test"]
async fn tpch_runs_wholly_on_the_host_device_and_the_simulator() {
    let scheduler = Server::scheduler().await;
    let executors = [scheduler.executor("host").await, scheduler.executor("cuda").await];
    let (ctx, tasks) =
        (client(&scheduler).await, || executors.each_ref().map(Server::device_tasks));
    for number in 1..=22 {
        let before = tasks();
        assert_same_as_stock(&ctx, &query(number)).await;
        assert_ne!(tasks(), before, "no stage of query {number} ran on a device");
    }
    assert!(executors[1].log().contains("simulated"));
    assert!(tasks().iter().all(|&tasks| tasks >= 22), "{:?}", tasks());
}

#[tokio::test]
#[ignore = "needs scripts/cluster-test"]
async fn stock_and_device_executors_share_a_query() {
    let scheduler = Server::scheduler().await;
    let [device, stock] = [scheduler.executor("host").await, scheduler.executor("none").await];
    let ctx = client(&scheduler).await;
    let states = "SELECT l_linenumber, count(*), avg(l_quantity), min(l_comment), bit_xor(l_partkey), \
                  avg(nullif(l_linenumber, 2)) FROM lineitem GROUP BY 1 ORDER BY 1";
    let sorted = "SELECT o_orderkey, rank() OVER (PARTITION BY o_custkey ORDER BY o_totalprice) \
                  FROM orders ORDER BY o_comment, 1";
    // The right side of this join is partly on the CPU, and must keep the shuffle's partitions.
    let mixed = "SELECT encode(digest(o_comment, 'blake3'), 'hex') < '8', count(*), sum(n) FROM orders JOIN \
                 (SELECT l_orderkey, count(*) AS n, encode(digest(max(l_comment), 'blake3'), 'hex') AS hash FROM lineitem GROUP BY 1) \
                 ON o_orderkey = l_orderkey AND encode(digest(hash || o_comment, 'blake3'), 'hex') < 'c' GROUP BY 1 ORDER BY 1";
    // A table of one small file is dealt out to partitions within a stage.
    let dealt = "SELECT n_name, n_nationkey * 2 AS twice FROM nation WHERE n_regionkey > 0 ORDER BY twice DESC";
    for is_adaptive in [true, false] {
        set(&ctx, &format!("ballista.planner.adaptive.enabled = {is_adaptive}")).await;
        set(&ctx, "gpu.strict = true").await;
        for sql in [&query(1), &query(3), &query(13), &query(7), states, sorted, dealt] {
            assert_same_as_stock(&ctx, sql).await;
        }
        set(&ctx, "gpu.strict = false").await;
        set(&ctx, "gpu.min_rows = 0").await;
        set(&ctx, "datafusion.optimizer.hash_join_single_partition_threshold = 0").await;
        set(&ctx, "ballista.optimizer.broadcast_join_threshold_bytes = 0").await;
        assert_same_as_stock(&ctx, mixed).await;
    }

    let jobs_of = |executor: &Server| {
        let folders = executor.folder.path().read_dir().unwrap();
        folders.map(|entry| entry.unwrap().file_name()).collect::<Vec<_>>()
    };
    let shared = jobs_of(&device).into_iter().filter(|job| jobs_of(&stock).contains(job));
    assert!(shared.count() > 10 && device.device_tasks() > 10 && stock.device_tasks() == 0);
    assert!(!scheduler.log().contains("Error updating task metrics"));
}

#[tokio::test]
#[ignore = "needs scripts/cluster-test"]
async fn options_reach_the_executor_and_reasons_reach_the_client() {
    let scheduler = Server::scheduler().await;
    let executor = scheduler.executor("host").await;
    let ctx = client(&scheduler).await;
    let hashing =
        "SELECT count(*) FROM orders WHERE encode(digest(o_comment, 'blake3'), 'hex') < '8'";
    let error = rows(&ctx, hashing).await.unwrap_err().to_string();
    assert!(error.contains("gpu.strict") && error.contains("blake3"), "{error}");
    set(&ctx, "gpu.allow_cpu = 'FilterExec'").await;
    assert_same_as_stock(&ctx, hashing).await;

    let analyzed = rows(&ctx, &format!("EXPLAIN ANALYZE {}", query(6))).await.unwrap();
    assert!(analyzed[0][1].contains("gpu_operators="), "{analyzed:?}");
    set(&ctx, "gpu.memory_limit = '1K'").await;
    assert!(rows(&ctx, &query(6)).await.unwrap_err().to_string().contains("gpu.memory_limit"));

    let before = executor.device_tasks();
    set(&ctx, "gpu.enabled = false").await;
    assert_same_as_stock(&ctx, &query(6)).await;
    assert_eq!(executor.device_tasks(), before);
}

#[tokio::test]
#[ignore = "needs scripts/cluster-test"]
async fn an_executor_keeps_the_columns_of_files_that_it_reads_again() {
    let scheduler = Server::scheduler().await;
    let _executor = scheduler.executor("host").await;
    let ctx = client(&scheduler).await;
    // Returns whether any stage took bytes from the device, and from files.
    let sources = async || {
        let plan = &rows(&ctx, &format!("EXPLAIN ANALYZE {}", query(6))).await.unwrap()[0][1];
        ["bytes_from_device=", "bytes_from_files="]
            .map(|metric| plan.split(metric).skip(1).any(|value| !value.starts_with('0')))
    };
    assert_eq!(sources().await, [false, true]);
    assert_same_as_stock(&ctx, &query(6)).await;
    assert_eq!(sources().await, [true, false]);
    assert_same_as_stock(&ctx, &query(6)).await;
}

#[test]
fn tasks_share_a_store_only_if_they_share_credentials() {
    let producer = runtime_with_shared_stores();
    // No request is made, so nothing need listen.
    let store = |bucket: &str, secret: &str| {
        let config = session_config_with_s3_support()
            .set_str("s3.endpoint", "https://127.0.0.1:1")
            .set_str("s3.access_key_id", "someone")
            .set_str("s3.secret_access_key", secret);
        producer(&config).unwrap().object_store(ObjectStoreUrl::parse(bucket).unwrap()).unwrap()
    };
    let first = store("s3://sales", "one");
    assert!(Arc::ptr_eq(&first, &store("s3://sales", "one")));
    assert!(!Arc::ptr_eq(&first, &store("s3://sales", "two")));
    assert!(!Arc::ptr_eq(&first, &store("s3://stock", "one")));
}

#[tokio::test]
#[ignore = "needs scripts/cluster-test"]
async fn killing_an_executor_gives_the_right_answer_or_an_error() {
    let scheduler = Server::scheduler().await;
    let [_survivor, mut victim] =
        [scheduler.executor("host").await, scheduler.executor("host").await];
    let (ctx, sql) = (client(&scheduler).await, query(10));
    let killing = async {
        wait_until("the victim has a task", || victim.log().contains("starts")).await;
        victim.kill();
    };
    match tokio::join!(rows(&ctx, &sql), killing).0 {
        Ok(rows) => assert_eq!(rows, on_stock(&sql).await),
        Err(error) => assert!(error.to_string().to_lowercase().contains("executor"), "{error}"),
    }
    assert_same_as_stock(&ctx, &query(1)).await;
}

#[tokio::test]
#[ignore = "needs scripts/cluster-test"]
async fn stages_keep_their_partitions_and_order() {
    let scheduler = Server::scheduler().await;
    let executors = [scheduler.executor("host").await, scheduler.executor("host").await];
    let ctx = client(&scheduler).await;
    for is_adaptive in [true, false] {
        set(&ctx, &format!("ballista.planner.adaptive.enabled = {is_adaptive}")).await;
        for sql in include_str!("shapes.sql").lines() {
            let before = executors.each_ref().map(Server::device_tasks);
            assert_same_as_stock(&ctx, sql).await;
            assert_ne!(executors.each_ref().map(Server::device_tasks), before, "{sql}");
        }
    }
}

#[tokio::test]
#[ignore = "needs scripts/cluster-test"]
async fn unions_give_the_right_rows_or_are_refused() {
    let scheduler = Server::scheduler().await;
    let executors = [scheduler.executor("host").await, scheduler.executor("host").await];
    let ctx = client(&scheduler).await;
    for (is_enabled, partitions) in [(false, 1), (false, 4), (false, 16), (true, 4), (true, 16)] {
        set(&ctx, &format!("gpu.enabled = {is_enabled}")).await;
        set(&ctx, &format!("datafusion.execution.target_partitions = {partitions}")).await;
        for sql in include_str!("unions.sql").lines() {
            let before = executors.each_ref().map(Server::device_tasks);
            assert_same_as_stock(&ctx, sql).await;
            assert_eq!(
                executors.each_ref().map(Server::device_tasks) != before,
                is_enabled,
                "{sql}"
            );
        }
    }
    assert!(executors.iter().all(|executor| !executor.log().contains("panicked")));

    let sql = include_str!("unions.sql").lines().next().unwrap();
    let analyzed = rows(&ctx, &format!("EXPLAIN ANALYZE {sql}")).await.unwrap();
    assert!(analyzed[0][1].contains("gpu_operators="), "{analyzed:?}");
    let ballistas_own =
        SessionState::new_ballista_state(format!("http://127.0.0.1:{}", scheduler.port));
    let ctx = with_tables(ballistas_own.unwrap().into()).await;
    let error = rows(&ctx, sql).await.unwrap_err().to_string();
    assert!(error.contains("SET ballista.planner.adaptive.enabled = false"), "{error}");
    set(&ctx, "ballista.planner.adaptive.enabled = false").await;
    assert_same_as_stock(&ctx, sql).await;
}
