use datafusion_cuda_sqllogic::random::{Family, check};
use datafusion_cuda_sqllogic::test_device;

/// The plans of the queries that had rows to compare, which must be most of them.
async fn plans(family: Family, seeds: u64) -> String {
    let mut plans = Vec::new();
    for seed in 0..seeds {
        plans.extend(
            check(family, seed, &test_device()).await.unwrap_or_else(|error| panic!("{error}")),
        );
    }
    assert!(plans.len() as u64 > seeds * 2 / 3, "only {} queries were compared", plans.len());
    plans.concat()
}

#[tokio::test]
async fn expressions() {
    assert!(plans(Family::Expressions, 30).await.contains("GpuFilterExec"));
}

#[tokio::test]
async fn aggregates() {
    assert!(plans(Family::Aggregate, 24).await.contains("GpuAggregateExec"));
}

#[tokio::test]
async fn sorts() {
    assert!(plans(Family::Sort, 24).await.contains("fetch="));
}

#[tokio::test]
async fn joins() {
    let plans = plans(Family::Join, 60).await;
    let kinds = [
        "Inner",
        "Left",
        "Right",
        "Full",
        "LeftSemi",
        "LeftAnti",
        "LeftMark",
        "RightSemi",
        "RightAnti",
        "RightMark",
    ];
    let features = ["MatchEachOther", "MatchAnything", "GpuBandJoinExec"].map(String::from);
    for feature in kinds.map(|kind| format!("join_type={kind},")).into_iter().chain(features) {
        assert!(plans.contains(&feature), "no seed made a plan with {feature}");
    }
}

#[tokio::test]
async fn band_joins() {
    let plans = plans(Family::Band, 36).await;
    for feature in [
        "GpuBandJoinExec: join_type=Inner",
        "GpuBandJoinExec: join_type=Full",
        "counting=GpuBandJoinExec",
    ] {
        assert!(plans.contains(feature), "no seed made a plan with {feature}");
    }
}

#[tokio::test]
async fn windows() {
    let plans = plans(Family::Window, 30).await;
    for feature in ["ROWS BETWEEN", "RANGE BETWEEN", "GROUPS BETWEEN", "IGNORE NULLS", "FILTER"] {
        assert!(plans.contains(feature), "no seed made a plan with {feature}");
    }
}

#[tokio::test]
async fn functions() {
    assert!(plans(Family::Functions, 20).await.contains("GpuProjectionExec"));
}

#[tokio::test]
async fn statistics() {
    assert!(plans(Family::Statistics, 10).await.contains("sets="));
}

#[tokio::test]
async fn nested_columns() {
    assert!(plans(Family::Nested, 24).await.contains("GpuUnnestExec"));
}

#[tokio::test]
async fn top_rows_of_large_files() {
    assert!(plans(Family::TopK, 8).await.contains("fetched_rows="));
}

#[tokio::test]
async fn seeds_that_have_found_a_fault() {
    // An interleave of islands that is optimised again, and a boolean key in a table that has spilled.
    for (family, seed) in [(Family::Join, 100_086), (Family::Statistics, 100_142)] {
        check(family, seed, &test_device()).await.unwrap_or_else(|why| panic!("{why}"));
    }
}
