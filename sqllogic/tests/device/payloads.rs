//! Work that is spared: columns that are fetched late, inputs that are left unread, and expressions
//! that are computed for a dictionary's entries.

use itertools::Itertools;

use super::*;

const UPLOAD: &str = "HostToDeviceExec";

/// `v` has a list and a long string for each of 100,000 rows, in batches of 1,000.
async fn with_vectors() -> SessionContext {
    let ctx = with_table().await;
    set(&ctx, "datafusion.execution.batch_size", 1000).unwrap();
    let columns = "value AS i, value * 7919 % 100003 AS score, 'a string with a heap ' || value AS s, \
        CASE WHEN value % 5 > 0 THEN array_repeat(value, 16) END AS list";
    on_stock(&ctx, &format!("CREATE TABLE v AS SELECT {columns} FROM range(100000)")).await;
    set(&ctx, "gpu.batch_rows", 5000).unwrap();
    ctx
}

#[tokio::test]
async fn a_payload_is_uploaded_only_for_the_rows_that_stay() {
    let ctx = with_vectors().await;
    for sql in [
        "SELECT * FROM v ORDER BY score DESC LIMIT 7",
        "SELECT list, list AS again, i + 1 FROM v WHERE i % 3 = 0 ORDER BY score LIMIT 7",
        "SELECT s, list FROM v WHERE score < 100",
        "SELECT s, list FROM v WHERE score < 0",
        "SELECT t.s, v.s, list FROM t JOIN v ON t.i * 100 = score",
        "SELECT t.s, v.s, list FROM t JOIN v ON k = score AND t.i % 1000 < length(v.s)",
        "SELECT max(s), count(list) FROM v WHERE score < 100",
    ] {
        let outcome = same_as_stock(&ctx, sql).await;
        assert!(metric(&outcome, UPLOAD, "output_bytes") < 100_000 * 100, "{sql}");
    }
}

#[tokio::test]
async fn a_payload_is_whole_though_most_rows_stay() {
    let ctx = with_vectors().await;
    let outcome = same_as_stock(&ctx, "SELECT s, list FROM v WHERE score > 100").await;
    assert!(metric(&outcome, UPLOAD, "output_bytes") > 100_000 * 150);
}

#[tokio::test]
async fn a_top_k_stops_once_a_sorted_key_is_past_its_last_row() {
    let ctx = with_table().await;
    let sql =
        "SELECT value, value * 7919 % 1000 AS v FROM range(100000000000) ORDER BY value, v LIMIT 5";
    same_as_stock(&ctx, sql).await;

    // Here the first key ties over several batches.
    set(&ctx, "datafusion.execution.target_partitions", 1).unwrap();
    set(&ctx, "gpu.batch_rows", 1000).unwrap();
    let sorted =
        "SELECT value / 20000 AS day, value * 7919 % 100003 AS v FROM range(200000) ORDER BY day";
    let batches = on_stock(&ctx, sorted).await.batches;
    let table =
        datafusion::datasource::MemTable::try_new(batches[0].schema(), vec![batches]).unwrap();
    let order = vec![vec![datafusion::prelude::col("day").sort(true, false)]];
    ctx.register_table("days", std::sync::Arc::new(table.with_sort_order(order))).unwrap();
    for limit in [3, 20_000, 20_001] {
        let sql = format!("SELECT * FROM days ORDER BY day, v DESC LIMIT {limit}");
        assert!(metric(&same_as_stock(&ctx, &sql).await, UPLOAD, "output_rows") < 60_000);
    }
}

#[tokio::test]
async fn expressions_of_a_dictionary_give_each_row_its_own_result() {
    let ctx = with_table().await;
    let label =
        "CASE WHEN i % 11 > 0 THEN CASE WHEN k = 0 THEN 'not a number' ELSE '' || k END END";
    on_stock(&ctx, &format!("CREATE TABLE plain AS SELECT i, {label} AS d FROM t")).await;
    let coded = "SELECT i, arrow_cast(d, 'Dictionary(Int16, Utf8)') AS d FROM plain";
    on_stock(&ctx, &format!("CREATE TABLE coded AS {coded}")).await;
    datafusion_cuda::GpuCacheExt::cache_table(&ctx, "plain").await.unwrap();
    for table in ["plain", "coded"] {
        for sql in [
            "SELECT i FROM {} WHERE d LIKE '%num%' OR d ~ '[35]'",
            "SELECT i, upper(coalesce(d, 'none at all')), d IN ('1', '2', '3', '4', 'x') FROM {}",
            "SELECT concat(d, '!'), count(*), max(lower(d)) FROM {} GROUP BY 1",
            "SELECT sum(CASE WHEN d NOT LIKE 'not%' THEN CAST(btrim(d) AS INT) END) FROM {}",
            "SELECT count(*) FROM {} WHERE strpos(d, '' || i) > 0",
        ] {
            // Stock would cast every entry of the dictionary, whatever guards it.
            let stock = on_stock(&ctx, &sql.replace("{}", "plain")).await;
            let ours = run(&ctx, &sql.replace("{}", table)).await.unwrap().on_device().unwrap();
            let [expected, actual] =
                [stock, ours].map(|outcome| outcome.rows().unwrap().into_iter().sorted());
            assert!(expected.eq(actual), "{sql} of {table}");
        }
    }
}

#[tokio::test]
async fn long_entries_that_a_filter_leaves_unused_change_no_result() {
    let ctx = session(&test_device()).unwrap();
    let body = "CASE WHEN value % 7 > 0 THEN repeat('word ' || (value % 500), 40) END";
    let rows = format!("SELECT value AS i, {body} AS body FROM range(4000)");
    on_stock(&ctx, &format!("CREATE TABLE docs AS {rows}")).await;
    datafusion_cuda::GpuCacheExt::cache_table(&ctx, "docs").await.unwrap();
    for sql in [
        "SELECT i, md5(body), length(coalesce(body, 'none')) FROM docs WHERE i % 100 < 2",
        "SELECT i, strpos(body, '1w') FROM docs WHERE i % 9 = 0 AND body LIKE '%3w%' AND i % 2 = 0",
        "SELECT count(*), max(strpos(body, '1w')) FROM docs JOIN range(40) ON i = value * value",
        "SELECT count(strpos(body, '1w')) FROM docs WHERE i % 10 = 11",
    ] {
        same_as_stock(&ctx, sql).await;
    }
}

#[tokio::test]
async fn a_few_intervals_are_built_and_the_points_stream_past() {
    let ctx = with_table().await;
    let columns =
        "value % 7 AS k, value * 40 AS lo, nullif(value * 40 + value * value % 130, 41) AS hi";
    on_stock(&ctx, &format!("CREATE TABLE w AS SELECT {columns} FROM range(200)")).await;
    set(&ctx, "gpu.memory_limit", "256K").unwrap();
    for on in
        ["i BETWEEN lo AND hi", "w.k = t.k AND hi > i AND lo < i", "lo <= i + 5 AND hi >= i - 5"]
    {
        for kind in ["JOIN", "FULL JOIN"] {
            let outcome =
                same_as_stock(&ctx, &format!("SELECT lo, s FROM w {kind} t ON {on}")).await;
            assert!(node_names(&outcome).contains(&"GpuBandJoinExec".into()));
            assert_eq!(metric(&outcome, "GpuBandJoinExec", "offloaded_bytes"), 0, "{on}");
        }
    }
}
