//! The general tier beside the fused one. The SQL files and the random queries check its results too.

use std::fs;
use std::path::Path;
use std::process::Command;

use datafusion_cuda::GpuCacheExt;
use datafusion_cuda_kernels::{Device, Tiers};
use datafusion_cuda_sqllogic::set_tiers;

use super::*;

fn launches(outcome: &Outcome) -> [usize; 2] {
    ["general_launches", "fused_launches"].map(|name| metric(outcome, "DeviceToHost", name))
}

/// Each has tables that grow, and more accumulators than one kernel takes.
fn wide_aggregates() -> [String; 4] {
    let sums = (1..14).map(|n| format!("sum(i % {n})")).collect::<Vec<_>>().join(", ");
    ["i % 1", "i / 2", "s", "i % 3000, s"].map(|keys| {
        format!("SELECT {keys}, count(*), min(s), {sums} FROM t WHERE k <> 3 GROUP BY {keys}")
    })
}

#[tokio::test]
async fn the_tiers_take_turns_on_one_table_and_are_counted() {
    let ctx = with_table().await;
    set(&ctx, "gpu.batch_rows", 3000).unwrap();
    for sql in wide_aggregates() {
        for (tiers, used) in [
            (Tiers::General, [true, false]),
            (Tiers::Fused, [false, true]),
            (Tiers::Alternating, [true, true]),
        ] {
            set_tiers(&ctx, Some(tiers));
            let outcome = same_as_stock(&ctx, &sql).await;
            assert_eq!(launches(&outcome).map(|count| count > 0), used, "{tiers:?}: {sql}");
        }
    }
}

#[tokio::test]
async fn both_tiers_give_one_error_and_count_the_same_rows() {
    let ctx = with_table().await;
    let mut seen = Vec::new();
    for tiers in [Tiers::General, Tiers::Fused] {
        set_tiers(&ctx, Some(tiers));
        let failing = "SELECT CAST(s AS INT) FROM t WHERE i = 4321";
        let guarded = "SELECT sum(70 / k) FROM t WHERE k <> 0 AND 70 / k > 20";
        let outcome = run(&ctx, guarded).await.unwrap().on_device().unwrap();
        assert_eq!(outcome.rows().unwrap(), [[(1429 * (70 + 35 + 23)).to_string()]]);
        let rows = metric(&outcome, "GpuFilter", "output_rows");
        seen.push((error_of(&ctx, failing).await, rows));
    }
    assert!(seen[0].0.contains("row number 4321") && seen[0].1 == 4287, "{seen:?}");
    assert_eq!(seen[0], seen[1]);
}

/// On a GPU, the temporaries then have room for only some of a launch's tiles.
#[tokio::test]
async fn temporaries_keep_to_a_low_limit() {
    let ctx = session(&test_device()).unwrap();
    on_stock(&ctx, "CREATE TABLE t AS SELECT value AS i FROM range(60000)").await;
    set_tiers(&ctx, Some(Tiers::General));
    set(&ctx, "gpu.memory_limit", "8M").unwrap();
    ctx.cache_table("t").await.unwrap();
    let terms = (2..10).map(|n| format!("i % {n}")).collect::<Vec<_>>();
    let sums = terms.iter().map(|term| format!("sum({term})")).collect::<Vec<_>>().join(", ");
    for sql in [
        format!("SELECT greatest({}) + i FROM t WHERE i % 3 = 1", terms.join(", ")),
        format!("SELECT {sums} FROM t WHERE i % 3 = 1"),
        format!("SELECT i * 7919 % 20011, {sums} FROM t GROUP BY 1"),
    ] {
        assert_eq!(metric(&same_as_stock(&ctx, &sql).await, "", "overflow_bytes"), 0, "{sql}");
    }
}

#[tokio::test]
async fn the_launches_of_a_cached_query_do_not_grow_with_its_rows() {
    if has_run_alone() {
        return;
    }
    let (device, mut counts) = (Device::open(test_device().parse().unwrap()).unwrap(), Vec::new());
    for rows in [70_000, 560_000] {
        let ctx = session(&test_device()).unwrap();
        let table = format!("SELECT value % 1000 AS k, value % 77 AS v FROM range({rows})");
        on_stock(&ctx, &format!("CREATE TABLE t AS {table}")).await;
        on_stock(&ctx, "CREATE TABLE few AS SELECT value AS k, value % 7 AS side FROM range(1000)")
            .await;
        set_tiers(&ctx, Some(Tiers::General));
        set(&ctx, "gpu.batch_rows", 20_000).unwrap();
        for table in ["t", "few"] {
            ctx.cache_table(table).await.unwrap();
        }
        device.start_profile();
        same_as_stock(&ctx, "SELECT side, sum(v) FROM few JOIN t USING (k) WHERE v > 9 GROUP BY 1")
            .await;
        let kernels = device.finish_profile().unwrap().kernels;
        counts.push(kernels.iter().map(|kernel| kernel.launches).sum::<usize>());
    }
    assert!(counts[0] > 0 && counts[0] == counts[1], "{counts:?}");
}

#[test]
fn the_lists_of_primitives_are_current() {
    if test_device() != "host" {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let mut write = Command::new(env!("CARGO_BIN_EXE_sqllogic"));
    assert!(write.arg("primitives").arg(folder.path()).status().unwrap().success());
    for name in ["core_primitives.cuh", "other_primitives.cuh"] {
        let built_in = Path::new(env!("CARGO_MANIFEST_DIR")).join("../kernels/cuda").join(name);
        assert!(
            fs::read(folder.path().join(name)).unwrap() == fs::read(built_in).unwrap(),
            "{name} is out of date: run `cargo run --bin sqllogic -- primitives kernels/cuda`"
        );
    }
}
