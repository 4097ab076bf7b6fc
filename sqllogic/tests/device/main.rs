//! Runs on the device that `DATAFUSION_CUDA_TEST_DEVICE` names, or else on `host`.

mod cached;
mod costs;
mod encodings;
mod export;
mod files;
mod gpu_check;
mod grouping;
mod join_plans;
mod layers;
mod limits;
mod opening;
mod parquet;
mod payloads;
mod planning;
mod plans;
mod providers;
mod random;
mod replanning;
mod reruns;
mod resident;
mod reuse;
mod scans;
mod search;
mod sorted;
mod spilling;
mod tiers;
mod user_functions;
mod windows;
mod writes;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use datafusion_cuda_sqllogic::{Outcome, count_reruns, session, set, test_device};

/// A strict session, and a table `t` of 10,000 rows in four partitions.
async fn with_table() -> SessionContext {
    let ctx = session(&test_device()).unwrap();
    on_stock(&ctx, "CREATE TABLE t AS SELECT value AS i, value % 7 AS k, 'row number ' || value AS s FROM range(10000)").await;
    ctx
}

/// Runs the current test again in a process of its own, unless it is alone already. A profile counts
/// all that a device runs, so a test that reads one cannot have neighbours.
fn has_run_alone() -> bool {
    const IS_ALONE: &str = "DATAFUSION_CUDA_TEST_IS_ALONE";
    let thread = std::thread::current();
    let name = thread.name().unwrap();
    if name == "main" || std::env::var_os(IS_ALONE).is_some() {
        return false;
    }
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    let output = again.args(["--exact", name]).env(IS_ALONE, "1").output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
    true
}

async fn run(ctx: &SessionContext, sql: &str) -> Result<Outcome> {
    Outcome::of(ctx.sql(sql).await?).await
}

async fn on_stock(ctx: &SessionContext, sql: &str) -> Outcome {
    set(ctx, "gpu.enabled", false).unwrap();
    let outcome = run(ctx, sql).await.unwrap();
    set(ctx, "gpu.enabled", true).unwrap();
    outcome
}

async fn error_of(ctx: &SessionContext, sql: &str) -> String {
    run(ctx, sql).await.err().expect("an error").strip_backtrace()
}

/// Asserts that the device ran and gave stock's rows, in stock's order if the query has one.
async fn same_as_stock(ctx: &SessionContext, sql: &str) -> Outcome {
    let (stock, ours) =
        (on_stock(ctx, sql).await, run(ctx, sql).await.unwrap().on_device().unwrap());
    let (mut expected, mut actual) = (stock.rows().unwrap(), ours.rows().unwrap());
    if !sql.rsplit(')').next().unwrap().contains("ORDER BY") {
        expected.sort();
        actual.sort();
    }
    assert_eq!(ours.schema(), stock.schema());
    let differing = expected.iter().zip(&actual).find(|(expected, actual)| expected != actual);
    assert!(expected == actual, "{sql}\n{}\n{differing:?}", ours.plan_text());
    ours
}

fn node_names(outcome: &Outcome) -> Vec<String> {
    outcome.plan_text().lines().map(|line| line.trim().split(':').next().unwrap().into()).collect()
}

/// Summed over the nodes whose names start so.
fn metric(outcome: &Outcome, node: &str, name: &str) -> usize {
    let mut sum = 0;
    let visit = outcome.plan.apply(|plan| {
        let metrics = plan.metrics().filter(|_| plan.name().starts_with(node)).unwrap_or_default();
        sum +=
            metrics.sum(|metric| metric.value().name() == name).map_or(0, |value| value.as_usize());
        Ok(TreeNodeRecursion::Continue)
    });
    visit.map(|_| sum).unwrap()
}
