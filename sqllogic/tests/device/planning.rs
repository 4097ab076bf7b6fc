use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::execution_plan::replace_children_if_necessary;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion_cuda::{GpuDataFrameExt, GpuSessionExt, PlacementReport, ReasonKind};
use datafusion_cuda_sqllogic::{TWO_CORES, set_rates};
use itertools::Itertools;

use super::*;

const GROUPED: &str = "SELECT k, sum(i * 2) AS total FROM t WHERE i % 2 = 0 GROUP BY k ORDER BY k";

#[tokio::test]
async fn an_island_has_no_exchanges_at_any_number_of_partitions() {
    let ctx = with_table().await;
    for partitions in [1, 2, 16] {
        set(&ctx, "datafusion.execution.target_partitions", partitions).unwrap();
        let mut names = node_names(&same_as_stock(&ctx, GROUPED).await);
        names.retain(|name| name != "GpuProjectionExec");
        assert_eq!(
            names,
            [
                "DeviceToHostExec",
                "GpuSortExec",
                "GpuAggregateExec",
                "GpuFilterExec",
                "HostToDeviceExec",
                "DataSourceExec"
            ]
        );
    }
}

#[tokio::test]
async fn device_node_count_run_above_and_below_a_cpu_node() {
    let ctx = with_table().await;
    set(&ctx, "gpu.strict", false).unwrap();
    let queries = [
        (
            "ProjectionExec",
            "SELECT encode(digest(s, 'blake3'), 'hex') AS u, count(*) FROM (SELECT s FROM t WHERE k = 1 UNION ALL SELECT encode(digest(s, 'blake3'), 'hex') FROM t WHERE k = 2) GROUP BY s",
        ),
        (
            "BoundedWindowAggExec",
            "SELECT i, n + 1 FROM (SELECT i, bit_xor(i) OVER (PARTITION BY k ORDER BY i DESC) AS n FROM t WHERE i > 5) WHERE n % 9 = 1",
        ),
        (
            "AggregateExec",
            "SELECT k + 1, approx_percentile_cont_with_weight(i, 1, 1.0) + 1 FROM t WHERE i > 5 GROUP BY k",
        ),
        (
            "HashJoinExec",
            "SELECT sum(a.n + b.n) FROM (SELECT i, count(*) n FROM t GROUP BY i) a JOIN (SELECT i, max(k) n FROM t GROUP BY i) b ON a.i = b.i AND length(encode(digest(CAST(a.n - b.n AS VARCHAR), 'blake3'), 'hex')) > a.n + b.n + 28",
        ),
    ];
    // So that the CPU join is partitioned, and relies on how its inputs are hashed.
    set(&ctx, "datafusion.optimizer.hash_join_single_partition_threshold", 0).unwrap();
    set(&ctx, "datafusion.optimizer.hash_join_single_partition_threshold_rows", 0).unwrap();
    for (partitions, (node, sql)) in itertools::iproduct!([1, 5], queries) {
        set(&ctx, "datafusion.execution.target_partitions", partitions).unwrap();
        let names = node_names(&same_as_stock(&ctx, sql).await);
        let at = names.iter().rposition(|name| name == node).unwrap_or_else(|| panic!("{names:?}"));
        let any_on_device = |names: &[String]| names.iter().any(|name| name.starts_with("Gpu"));
        assert!(any_on_device(&names[..at]) && any_on_device(&names[at..]), "{names:?}");
    }
}

#[tokio::test]
async fn strict_mode_lists_every_leftover_with_every_reason() {
    let ctx = with_table().await;
    let sql = "SELECT encode(digest(s, 'blake3'), 'hex'), digest(s, 'blake2s'), bit_xor(i) OVER (PARTITION BY k ORDER BY i) FROM t WHERE i > 9";
    let error = error_of(&ctx, sql).await;
    for part in [
        "ProjectionExec runs on the CPU:\n  - the digest \"blake3\" is not supported, in digest(",
        "blake2s",
        "[unsupported: expression]",
        "BoundedWindowAggExec runs on the CPU:\n  - the window function bit_xor",
        "gpu.allow_cpu",
    ] {
        assert!(error.contains(part), "{error}");
    }
    set(&ctx, "gpu.allow_cpu", "ProjectionExec").unwrap();
    assert!(!error_of(&ctx, sql).await.contains("ProjectionExec"));
    set(&ctx, "gpu.allow_cpu", "projectionexec, BoundedWindowAggExec").unwrap();
    assert!(node_names(&same_as_stock(&ctx, sql).await).contains(&"RepartitionExec".into()));
}

#[tokio::test]
async fn what_is_quicker_on_the_cpu_stays_there_with_its_reason() {
    let ctx = with_table().await;
    set(&ctx, "gpu.strict", false).unwrap();
    set(&ctx, "gpu.min_rows", 10_001).unwrap();
    let queries = [
        (GROUPED, "it reads 10000 rows, fewer than gpu.min_rows"),
        (
            "SELECT DISTINCT value % 1000 FROM range(100000000000) LIMIT 3",
            "a LIMIT lets the CPU stop early",
        ),
        (
            "SELECT value, count(*) FROM range(100000000000) GROUP BY value LIMIT 3",
            "a LIMIT lets the CPU stop early",
        ),
        (
            "WITH RECURSIVE r AS (SELECT 1 n UNION ALL SELECT n + 1 + 0 * (1 / (500 - n)) FROM r) SELECT n + 1 FROM r LIMIT 3",
            "recursive",
        ),
        ("SELECT value + 1 FROM range(20000) WHERE value > 5", "[not worth it: cheap-island]"),
        ("SELECT value FROM range(20000) ORDER BY value % 7 LIMIT 3", "cheap-island"),
        (
            "SELECT array_ndims(l) + array_ndims(m) FROM (SELECT make_array(value) l FROM range(20000)), \
             (SELECT make_array(value) m FROM range(2))",
            "cheap-island",
        ),
    ];
    for (sql, reason) in queries {
        let outcome = run(&ctx, sql).await.unwrap();
        let report = PlacementReport::of(&outcome.plan, ctx.copied_config().options());
        assert!(report.to_string().contains(reason), "{report}");
        assert!(outcome.rows().unwrap().len() >= 3);
    }
    set(&ctx, "gpu.min_rows", 10_000).unwrap();
    same_as_stock(&ctx, GROUPED).await;
}

#[tokio::test]
async fn a_users_function_is_not_taken_for_the_built_in_of_its_name() {
    let ctx = with_table().await;
    let first = Arc::new(|args: &[ColumnarValue]| Ok(args[0].clone()));
    ctx.register_udf(create_udf(
        "nullif",
        vec![DataType::Int64; 2],
        DataType::Int64,
        Volatility::Immutable,
        first,
    ));
    set(&ctx, "gpu.strict", false).unwrap();
    let outcome = same_as_stock(&ctx, "SELECT sum(nullif(i, k)) + 1 FROM t WHERE i % 2 = 0").await;
    let report = PlacementReport::of(&outcome.plan, ctx.copied_config().options());
    assert_eq!(report.device_node_count(), 3, "{report}");
    let reason = &report.cpu_nodes()[0].reasons()[0];
    assert_eq!((reason.code(), reason.kind()), ("user-function", ReasonKind::Unsupported));
    assert!(reason.expression().unwrap().starts_with("nullif(i@") && reason.advice().is_some());
}

#[tokio::test]
async fn with_gpu_keeps_a_users_function_that_has_a_built_ins_alias() {
    for _ in 0..8 {
        let ctx = SessionContext::new();
        count_reruns(&ctx);
        let first = Arc::new(|args: &[ColumnarValue]| Ok(args[0].clone()));
        ctx.register_udf(create_udf(
            "length",
            vec![DataType::Utf8],
            DataType::Utf8,
            Volatility::Immutable,
            first,
        ));
        let outcome =
            run(&ctx.with_gpu().unwrap(), "SELECT length('abc'), char_length('abc')").await;
        assert_eq!(outcome.unwrap().rows().unwrap(), [["abc", "3"]]);
    }
}

#[tokio::test]
async fn a_union_of_constants_keeps_its_order_under_a_cpu_node() {
    let ctx = with_table().await;
    set(&ctx, "gpu.strict", false).unwrap();
    same_as_stock(&ctx, "SELECT encode(digest(s, 'blake3'), 'hex'), s FROM (SELECT 'b' AS s UNION ALL SELECT 'a') ORDER BY s")
        .await;
}

#[tokio::test]
async fn a_small_unsupported_node_has_both_reasons() {
    let ctx = with_table().await;
    set(&ctx, "gpu.strict", false).unwrap();
    set(&ctx, "gpu.min_rows", 1_000_000).unwrap();
    let outcome =
        run(&ctx, "SELECT encode(digest(s, 'blake3'), 'hex'), [i] < [k] FROM t").await.unwrap();
    let report = PlacementReport::of(&outcome.plan, ctx.copied_config().options());
    let codes =
        report.cpu_nodes()[0].reasons().iter().map(|reason| reason.code()).unique().collect_vec();
    assert_eq!(codes, ["expression", "type", "small-input"], "{report}");
}

#[tokio::test]
async fn half_of_an_aggregate_that_is_only_small_is_not_called_unsupported() {
    let ctx = with_table().await;
    set(&ctx, "gpu.strict", false).unwrap();
    set(&ctx, "gpu.min_rows", 1_000_000).unwrap();
    let frame = ctx.sql("SELECT k, median(i) FROM t GROUP BY k").await.unwrap();
    let report = frame.placement().await.unwrap();
    let halves = report.cpu_nodes().iter().filter(|node| node.name() == "AggregateExec");
    let codes = halves.flat_map(|half| half.reasons()).map(|reason| reason.code()).collect_vec();
    assert_eq!(codes, ["small-input"; 2], "{report}");
}

#[tokio::test]
async fn report_only_mode_opens_no_device_and_runs_stock_plans() {
    let ctx = with_table().await;
    let sql = "SELECT encode(digest(s, 'blake3'), 'hex'), n FROM (SELECT s, sum(i) FILTER (WHERE k > 1) OVER (ORDER BY i) AS n FROM t WHERE i > 5)";
    let stock = on_stock(&ctx, sql).await.plan_text();
    set(&ctx, "gpu.device", "cuda:99").unwrap();
    set(&ctx, "gpu.report_only", true).unwrap();
    let outcome = run(&ctx, sql).await.unwrap();
    assert_eq!(outcome.plan_text(), stock);
    let report = PlacementReport::of(&outcome.plan, ctx.copied_config().options());
    let code = |name: &str| {
        report.cpu_nodes().iter().find(|node| node.name() == name).unwrap().reasons()[0].code()
    };
    assert_eq!(
        ["ProjectionExec", "BoundedWindowAggExec", "FilterExec"].map(code),
        ["expression", "report-only", "report-only"]
    );
}

#[test]
fn the_support_page_is_up_to_date() {
    let committed = include_str!("../../../docs/support.md");
    assert!(
        committed == datafusion_cuda_sqllogic::support::support_page(),
        "cargo run --bin sqllogic -- support > docs/support.md"
    );
}

#[tokio::test]
async fn explain_names_the_device_in_both_formats_and_analyze_counts_rows() {
    let ctx = with_table().await;
    let text = async |sql: String| run(&ctx, &sql).await.unwrap().rows().unwrap().concat().concat();
    for format in ["indent", "tree"] {
        let plan = text(format!("EXPLAIN FORMAT {format} {GROUPED}")).await;
        assert!(plan.contains("GpuAggregateExec") && plan.contains(&test_device()), "{plan}");
        let plan = text(format!(
            "EXPLAIN FORMAT {format} SELECT encode(digest(s, 'blake3'), 'hex') FROM t WHERE k = 1"
        ))
        .await;
        assert!(plan.contains("gpu_placement1 of ") && plan.contains("blake3"), "{plan}");
    }
    let plan = text(format!("EXPLAIN ANALYZE {GROUPED}")).await;
    let rows = [
        ("HostToDeviceExec", "10.00 K"),
        ("GpuFilterExec", "5.00 K"),
        ("GpuAggregateExec", "7"),
        ("DeviceToHostExec", "7"),
    ];
    for (node, rows) in rows {
        let line = plan.lines().find(|line| line.contains(node)).unwrap();
        assert!(
            line.contains(&format!("output_rows={rows},"))
                && line.contains("output_bytes=")
                && line.contains("elapsed_compute="),
            "{line}"
        );
    }
}

#[tokio::test]
async fn options_are_listed_and_bad_values_are_refused() {
    let ctx = with_table().await;
    run(&ctx, "SET gpu.memory_limit = '2g'").await.unwrap();
    let all = run(&ctx, "SHOW ALL").await.unwrap().rows().unwrap();
    assert_eq!(all.iter().filter(|row| row[0].starts_with("gpu.")).count(), 13);
    assert!(all.contains(&vec!["gpu.memory_limit".into(), (2u64 << 30).to_string()]));
    for (setting, advice) in [
        ("device = 'tpu'", "auto, cuda, cuda:N or host"),
        ("batch_rows = 0", "from 1 to"),
        ("memory_limit = 'lots'", "such as '512M'"),
        ("auto_cache_limit = 'none'", "must be auto, or a size"),
        ("strict = 'maybe'", "true or false"),
        ("speed = 11", "gpu.min_rows"),
    ] {
        assert!(error_of(&ctx, &format!("SET gpu.{setting}")).await.contains(advice), "{setting}");
    }
    same_as_stock(&ctx, GROUPED).await;
}

#[tokio::test]
async fn with_gpu_keeps_the_session_and_can_be_repeated() {
    let ctx = with_table().await;
    let (id, rules) = (ctx.session_id(), ctx.state().physical_optimizers().len());
    let ctx = ctx.with_gpu().unwrap();
    assert_eq!(
        (ctx.state().session_id(), ctx.state().physical_optimizers().len()),
        (id.as_str(), rules)
    );
    same_as_stock(&ctx, GROUPED).await;

    let built = SessionContext::from(
        SessionStateBuilder::new().with_default_features().with_gpu().unwrap().build(),
    );
    count_reruns(&built);
    set_rates(&built, TWO_CORES);
    set(&built, "gpu.device", test_device()).unwrap();
    set(&built, "gpu.cold_start", "wait").unwrap();
    same_as_stock(&built, "SELECT sum(value) FROM range(200000) WHERE value % 3 = 0").await;
}

#[tokio::test]
async fn a_join_drops_rows_before_the_joins_and_aggregates_below_it() {
    let ctx = with_table().await;
    set(&ctx, "datafusion.optimizer.join_reordering", false).unwrap();
    on_stock(&ctx, "CREATE TABLE few(k BIGINT) AS VALUES (2), (NULL), (50)").await;
    let grouped = "(SELECT k, sum(i) AS i FROM t GROUP BY k) g ON few.k = g.k";
    let outcome = same_as_stock(&ctx, &format!("SELECT * FROM few LEFT JOIN {grouped}")).await;
    assert_eq!(metric(&outcome, "GpuAggregateExec", "output_rows"), 1);
    let chain = "(SELECT a.k, b.s FROM t a JOIN t b ON a.i = b.i) j ON few.k = j.k";
    let outcome = same_as_stock(&ctx, &format!("SELECT * FROM few JOIN {chain}")).await;
    assert_eq!(metric(&outcome, "GpuHashJoinExec", "output_rows"), 2 * 1429);

    for key in ["s", "i * 1000003", "-i / 4e0", "CAST(i AS DECIMAL(30, 2))"] {
        let groups = format!("(SELECT key, count(*) FROM (SELECT {key} AS key FROM t) GROUP BY 1)");
        let wanted = format!("(SELECT {key} AS key FROM t WHERE i % 100 = 0)");
        let outcome =
            same_as_stock(&ctx, &format!("SELECT * FROM {wanted} a JOIN {groups} b USING (key)"))
                .await;
        assert!(metric(&outcome, "GpuAggregateExec", "output_rows") < 500, "{key}");
    }

    for sql in [
        format!("SELECT * FROM few RIGHT JOIN {grouped}"),
        "SELECT * FROM few JOIN (SELECT k, sum(i) FROM t GROUP BY k ORDER BY 2 LIMIT 3) g ON few.k = g.k".into(),
        "SELECT * FROM few JOIN (SELECT k, count(*) FROM t GROUP BY ROLLUP (k)) g ON few.k IS NOT DISTINCT FROM g.k".into(),
        "SELECT * FROM few JOIN (SELECT b.k, count(*) FROM t a LEFT JOIN t b ON a.i = b.i * 2 GROUP BY 1) g ON few.k = g.k".into(),
    ] {
        same_as_stock(&ctx, &sql).await;
    }
}

/// A cluster runs the halves in different places, so either may meet stock's other half.
#[tokio::test]
async fn each_half_of_an_aggregate_works_with_the_other_half_of_stock() {
    let ctx = with_table().await;
    let sql = "SELECT k, count(nullif(k, 3)), sum(i), min(s), avg(nullif(k, 3)), avg(CAST(nullif(k, 4) AS DECIMAL(9, 2))) FROM t GROUP BY k";
    let mut expected = on_stock(&ctx, sql).await.rows().unwrap();
    expected.sort();
    let state = ctx.state();
    let placement =
        state.physical_optimizers().iter().find(|rule| rule.name() == "GpuPlacement").unwrap();
    let on_device = |plan| placement.optimize(plan, state.config_options()).unwrap();

    for partial_on_device in [true, false] {
        set(&ctx, "gpu.enabled", false).unwrap();
        let stock = ctx.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
        let mut partial = stock.clone();
        while partial
            .downcast_ref::<AggregateExec>()
            .is_none_or(|node| *node.mode() != AggregateMode::Partial)
        {
            partial = partial.children()[0].clone();
        }
        let partial = if partial_on_device { on_device(partial) } else { partial };
        let states = collect(partial.clone(), ctx.task_ctx()).await.unwrap();
        let source = MemorySourceConfig::try_new_exec(&[states], partial.schema(), None).unwrap();
        let source: Arc<dyn ExecutionPlan> = Arc::new(CoalescePartitionsExec::new(source));
        let last = replace_children_if_necessary(stock, vec![source]).unwrap();
        let plan = if partial_on_device { last } else { on_device(last) };
        let outcome =
            Outcome { batches: collect(plan.clone(), ctx.task_ctx()).await.unwrap(), plan };
        let mut actual = outcome.rows().unwrap();
        actual.sort();
        assert_eq!(actual, expected);
        let half =
            if partial_on_device { Outcome { plan: partial, batches: vec![] } } else { outcome };
        assert!(half.on_device().unwrap().plan_text().contains("GpuAggregateExec"));
    }
}

#[tokio::test]
async fn facts_in_memory_are_probed_and_not_built() {
    let ctx = with_table().await;
    let facts = "SELECT value % 5 AS shop, value * 7 % 10000 AS item FROM range(100000)";
    on_stock(&ctx, &format!("CREATE TABLE facts AS {facts}")).await;
    on_stock(&ctx, "CREATE TABLE shops AS SELECT value AS shop FROM range(5)").await;
    let sql = "SELECT k, count(*) FROM facts JOIN shops USING (shop) JOIN t ON item = i GROUP BY k";
    let plan = same_as_stock(&ctx, sql).await.plan_text();
    assert!(plan.contains("on=[(i@0, item@"), "{plan}");
}

/// If the work doubled with each step, this would take days.
#[tokio::test]
async fn planning_does_not_double_with_each_step_that_stays_on_the_cpu() {
    let ctx = session(&test_device()).unwrap();
    on_stock(&ctx, "CREATE TABLE t AS SELECT value AS id, [value] AS l FROM range(100)").await;
    set(&ctx, "gpu.strict", false).unwrap();
    set(&ctx, "gpu.min_rows", 1).unwrap();
    let step = |n: usize| {
        format!(
            ", c{} AS (SELECT a.id, array_distinct(array_concat(a.l, b.l)) AS l FROM c{n} a JOIN t b ON a.id = b.id)",
            n + 1
        )
    };
    let steps: String = (0..30).map(step).collect();
    let sql = format!(
        "WITH c0 AS (SELECT * FROM t WHERE id < 10){steps} SELECT sum(cardinality(l)) FROM c30"
    );
    let planning = async move { run(&ctx, &sql).await.unwrap().rows().unwrap() };
    // Unoptimised, DataFusion's own rules need more stack for this plan than a test has.
    let runtime = tokio::runtime::Handle::current();
    let deep =
        std::thread::Builder::new().stack_size(64 << 20).spawn(move || runtime.block_on(planning));
    assert_eq!(
        tokio::task::spawn_blocking(|| deep.unwrap().join().unwrap()).await.unwrap(),
        [["10"]]
    );
}
