//! Where work goes on machines that these tests only imagine.

use std::sync::Arc;

use datafusion::datasource::MemTable;
use datafusion_cuda::GpuDataFrameExt;
use datafusion_cuda_kernels::Rates;
use datafusion_cuda_sqllogic::{TWO_CORES, set_rates};

use super::*;

const PCIE_3: Rates =
    Rates { link: Some(12e9), memory: 300e9, launch: 5e-6, round_trip: 30e-6, ..TWO_CORES };
const MANY_CORES: Rates = Rates { cores: 64, ..PCIE_3 };
const FAST_LINK: Rates = Rates { cores: 16, link: Some(400e9), memory: 3000e9, ..PCIE_3 };
const SLOW_LINK: Rates = Rates { cores: 8, link: Some(0.2e9), ..PCIE_3 };

/// A session at the default settings. `t` has 100 million rows, in which the same batches come again and again.
async fn with_large_table() -> SessionContext {
    let ctx = session(&test_device()).unwrap();
    let columns = "value * 7919 % 100003 AS i, value % 7 AS k, value / 3e0 AS x";
    let rows = on_stock(&ctx, &format!("SELECT {columns} FROM range(100000)")).await.batches;
    ctx.register_table(
        "t",
        Arc::new(MemTable::try_new(rows[0].schema(), vec![rows; 1000]).unwrap()),
    )
    .unwrap();
    set(&ctx, "datafusion.execution.target_partitions", 64).unwrap();
    set(&ctx, "gpu.strict", false).unwrap();
    set(&ctx, "gpu.min_rows", 100_000).unwrap();
    ctx
}

async fn moves(ctx: &SessionContext, rates: Rates, sql: &str) -> bool {
    set_rates(ctx, rates);
    let report = ctx.sql(sql).await.unwrap().placement().await.unwrap();
    let mut reasons = report.cpu_nodes().iter().flat_map(|node| node.reasons());
    assert!(
        reasons.all(|reason| ["cheap-island", "serves-cpu"].contains(&reason.code())),
        "{report}"
    );
    report.device_node_count() > 0
}

#[tokio::test]
async fn work_moves_only_where_the_cores_would_not_end_before_the_link() {
    let ctx = with_large_table().await;
    for (sql, expected) in [
        ("SELECT sum(x) FROM t", [false, false, false, false, false]),
        ("SELECT k, sum(x), max(i) FROM t GROUP BY k", [false, true, false, true, false]),
        ("SELECT sum(exp(sin(x)) * ln(x + i)) FROM t", [true, true, false, true, false]),
        (
            "SELECT max(r) FROM (SELECT avg(x) OVER (ORDER BY i ROWS 9 PRECEDING) AS r FROM t)",
            [true; 5],
        ),
    ] {
        let mut actual = Vec::new();
        for rates in [TWO_CORES, PCIE_3, MANY_CORES, FAST_LINK, SLOW_LINK] {
            actual.push(moves(&ctx, rates, sql).await);
        }
        assert_eq!(actual, expected, "{sql}");
    }
}

#[tokio::test]
async fn two_cores_weigh_the_algorithm_that_each_side_would_use() {
    let ctx = with_large_table().await;
    for (sql, expected) in [
        ("SELECT x FROM t ORDER BY x LIMIT 10", false),
        ("SELECT x FROM t ORDER BY x LIMIT 10 OFFSET 5000000", true),
        ("SELECT approx_median(x + i) FROM t", false),
        ("SELECT first_value(sin(x) ORDER BY exp(i)), last_value(ln(x)) FROM t GROUP BY k", true),
    ] {
        assert_eq!(moves(&ctx, TWO_CORES, sql).await, expected, "{sql}");
    }
}

#[tokio::test]
async fn only_the_cores_of_the_session_count() {
    let (ctx, sql) = (with_large_table().await, "SELECT k, sum(x), max(i) FROM t GROUP BY k");
    assert!(!moves(&ctx, MANY_CORES, sql).await);
    set(&ctx, "datafusion.execution.target_partitions", 2).unwrap();
    assert!(moves(&ctx, MANY_CORES, sql).await);
}

#[tokio::test]
async fn counting_the_pairs_of_an_inequality_always_moves() {
    let ctx = with_large_table().await;
    let sql = "SELECT count(*) FROM range(50000) a JOIN range(50000) b ON a.value < b.value";
    for rates in [TWO_CORES, PCIE_3, MANY_CORES, FAST_LINK, SLOW_LINK] {
        assert!(moves(&ctx, rates, sql).await, "{rates}");
    }
}

#[tokio::test]
async fn decoding_counts_only_if_the_device_does_it() {
    let (ctx, folder) = (with_large_table().await, tempfile::tempdir().unwrap());
    let path = folder.path().join("p.parquet").display().to_string();
    on_stock(&ctx, &format!("COPY (SELECT value % 1000 AS i FROM range(1000000)) TO '{path}'"))
        .await;
    on_stock(&ctx, &format!("CREATE EXTERNAL TABLE p STORED AS PARQUET LOCATION '{path}'")).await;
    assert!(moves(&ctx, PCIE_3, "SELECT sum(i) FROM p").await);
    set(&ctx, "gpu.decode_parquet", false).unwrap();
    assert!(!moves(&ctx, PCIE_3, "SELECT sum(i) FROM p").await);
}
