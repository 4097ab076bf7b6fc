use datafusion::error::DataFusionError;
use itertools::Itertools;

use super::*;

#[tokio::test]
async fn wide_rows_and_wide_aggregates_are_split() {
    let ctx = with_table().await;
    let columns = (0..200).map(|n| format!("i * {n} + k")).join(", ");
    same_as_stock(&ctx, &format!("SELECT {columns} FROM t WHERE i % 100 = 3")).await;
    let calls = (0..40).map(|n| format!("sum(i * {n} % 11), max(nullif(k, {n}))")).join(", ");
    same_as_stock(&ctx, &format!("SELECT i % 300, {calls} FROM t WHERE i % 3 = 0 GROUP BY 1"))
        .await;
}

#[tokio::test]
async fn many_joins_are_split() {
    let ctx = with_table().await;
    let joins =
        (1..8).map(|n| format!("LEFT JOIN t t{n} ON t{n}.i = t{}.i + {n}", n - 1)).join(" ");
    let flipped = (1..8).fold("t t0".to_owned(), |probe, n| {
        format!("t t{n} RIGHT JOIN ({probe}) ON t{n}.i = t{}.i + {n}", n - 1)
    });
    set(&ctx, "datafusion.optimizer.join_reordering", false).unwrap();
    same_as_stock(&ctx, &format!("SELECT count(t7.s), sum(t4.k) FROM t t0 {joins}")).await;
    same_as_stock(
        &ctx,
        &format!("SELECT count(t7.s), sum(t4.k) FROM {}", flipped.replace("(t t0)", "t t0")),
    )
    .await;
}

#[tokio::test]
async fn long_lists_and_many_literals_run() {
    let ctx = with_table().await;
    let list = (0..10_000).map(|n| n * 3).join(", ");
    same_as_stock(&ctx, &format!("SELECT count(*) FROM t WHERE i IN ({list})")).await;
    // More than the 4 KB that a kernel takes by value.
    let arms = (0..270).map(|n| format!("WHEN {n} THEN {}", n * 7)).join(" ");
    same_as_stock(&ctx, &format!("SELECT CASE i {arms} END FROM t WHERE i < 300")).await;
}

#[tokio::test]
async fn a_huge_expression_is_refused_with_its_limit() {
    let ctx = with_table().await;
    let arms = (0..1500).map(|n| format!("WHEN {n} THEN k")).join(" ");
    assert!(
        error_of(&ctx, &format!("SELECT CASE i {arms} END FROM t"))
            .await
            .contains("over 2000 operations")
    );
}

#[tokio::test]
async fn deep_nesting_and_many_functions_are_refused_too() {
    let ctx = with_table().await;
    let sum = (0..150).map(|n| format!("k * {n}")).join(" + ");
    let calls = (0..400)
        .map(|n| format!("strpos(s, '{n}') > 12"))
        .tree_reduce(|a, b| format!("({a} OR {b})"))
        .unwrap();
    for huge in [sum, calls] {
        assert!(error_of(&ctx, &format!("SELECT {huge} FROM t")).await.contains("too-large"));
    }
}

#[tokio::test]
async fn too_low_a_limit_is_an_error_that_the_session_survives() {
    let ctx = with_table().await;
    let sql = "SELECT s, count(*) FROM t GROUP BY s";
    set(&ctx, "gpu.memory_limit", "64K").unwrap();
    let error = run(&ctx, sql).await.err().unwrap();
    assert!(
        matches!(error.find_root(), DataFusionError::ResourcesExhausted(why) if why.contains("gpu.memory_limit")),
        "{error}"
    );
    set(&ctx, "gpu.memory_limit", "none").unwrap();
    same_as_stock(&ctx, sql).await;
}

#[tokio::test]
async fn a_limit_stops_an_endless_input() {
    let ctx = with_table().await;
    let outcome =
        run(&ctx, "SELECT value * 2 FROM range(1000000000000) WHERE value % 1000 = 7 LIMIT 50")
            .await
            .unwrap();
    assert_eq!(outcome.on_device().unwrap().rows().unwrap().len(), 50);
}

#[tokio::test]
async fn a_table_of_groups_grows_across_batches() {
    let ctx = with_table().await;
    set(&ctx, "gpu.batch_rows", 3000).unwrap();
    same_as_stock(
        &ctx,
        "SELECT value * 7919 % 30011 AS g, count(*), sum(value) FROM range(70000) GROUP BY g",
    )
    .await;
}

#[tokio::test]
async fn patterns_of_plain_pieces_match_as_on_stock() {
    let ctx = with_table().await;
    let text = "translate(to_hex(i * i * 7919), '0123456789abcdef', 'ababababaaaabbbé')";
    on_stock(
        &ctx,
        &format!(
            "CREATE TABLE w AS SELECT nullif(repeat({text}, k), 'a') AS s FROM t WHERE i < 2000"
        ),
    )
    .await;
    let patterns =
        ["%", "%%", "a%a", "ab%ba%ab", "%aéb%", "%abab%%bab%é", "%aabbaabba%b", "a%b%a%b%a%b%a"];
    let counts = patterns.map(|pattern| format!("sum(CAST(s LIKE '{pattern}' AS INT))")).join(", ");
    same_as_stock(&ctx, &format!("SELECT {counts} FROM w")).await;
}

/// The strings that groups, sorts and joins keep must outlive the batches that they came in.
#[tokio::test]
async fn kept_strings_survive_the_release_of_their_batches() {
    let ctx = with_table().await;
    on_stock(&ctx, "CREATE TABLE long AS SELECT i, k, (i * 7919 % 10007) || repeat('x', 2000) AS s, k || repeat('y', 20) AS g FROM t").await;
    set(&ctx, "gpu.batch_rows", 1000).unwrap();
    same_as_stock(&ctx, "SELECT g, min(s), max(s) FROM long GROUP BY g").await;
    same_as_stock(&ctx, "SELECT s FROM long ORDER BY s DESC LIMIT 3").await;
    same_as_stock(
        &ctx,
        "SELECT long.s, t.s FROM long JOIN t ON long.i = t.i WHERE long.i % 100 = 0",
    )
    .await;
}

#[tokio::test]
async fn a_string_that_many_rows_share_crosses_the_link_once() {
    let ctx = with_table().await;
    on_stock(
        &ctx,
        "CREATE TABLE one AS SELECT 0 AS z, arrow_cast(repeat('x', 5000), 'Utf8View') AS s",
    )
    .await;
    let outcome = same_as_stock(&ctx, "SELECT one.s FROM one JOIN t ON z = i / 2000").await;
    let bytes = outcome
        .plan
        .metrics()
        .unwrap()
        .sum(|metric| metric.value().name() == "output_bytes")
        .unwrap()
        .as_usize();
    assert!(bytes < 2000 * 20 + 5000, "{bytes}");
}

#[tokio::test(flavor = "multi_thread")]
async fn queries_run_side_by_side() {
    let ctx = with_table().await;
    let query = |n: usize| {
        format!(
            "SELECT a.k, sum(b.i + {n}) FROM t a JOIN t b ON a.i = b.i GROUP BY a.k ORDER BY a.k"
        )
    };
    let queries = (0..12).map(query).collect_vec();
    let outcomes =
        futures::future::try_join_all(queries.iter().map(|sql| run(&ctx, sql))).await.unwrap();
    for (sql, outcome) in queries.iter().zip(outcomes) {
        assert_eq!(
            outcome.on_device().unwrap().rows().unwrap(),
            on_stock(&ctx, sql).await.rows().unwrap()
        );
    }
}

#[tokio::test]
async fn a_case_of_constants_is_a_table_however_many_arms_it_has() {
    let ctx = with_table().await;
    let arms = |count: usize, arm: fn(usize) -> String| (0..count).map(arm).collect::<String>();
    for case in [
        format!("CASE s {} END", arms(2000, |n| format!("WHEN 'row number {}' THEN {n} ", n * 3))),
        // The first arm that matches wins, and an arm may give null.
        format!(
            "CASE nullif(i, 4) % 50 WHEN 7 THEN NULL {} ELSE s END",
            arms(300, |n| format!("WHEN {} THEN 'a long label {n}' ", n % 40))
        ),
        format!(
            "CASE {} ELSE -1 END",
            arms(20, |n| format!("WHEN i IN ({n}, {}) OR i = {} THEN {n} ", n + 1, n * 100))
        ),
    ] {
        same_as_stock(&ctx, &format!("SELECT i, {case} FROM t")).await;
    }
}
