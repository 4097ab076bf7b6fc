use std::fs;
use std::os::unix::fs::symlink;

use datafusion_cuda::{GpuCacheExt, GpuDataFrameExt, release_device_memory};
use datafusion_cuda_sqllogic::planned_view::PlannedView;

use super::*;

const TOTALS: &str = "SELECT k, count(*), sum(i), max(s) FROM t WHERE i > 2 GROUP BY k";

async fn assert_reads_the_cache(ctx: &SessionContext, sql: &str) {
    let names = node_names(&same_as_stock(ctx, sql).await);
    assert!(
        names.contains(&"GpuCachedScanExec".into()) && !names.contains(&"HostToDeviceExec".into()),
        "{names:?}"
    );
}

#[tokio::test]
async fn a_cached_table_is_read_with_no_upload_until_it_is_uncached() {
    let ctx = with_table().await;
    ctx.cache_table("t").await.unwrap();
    set(&ctx, "gpu.strict", false).unwrap();
    set(&ctx, "gpu.min_rows", 100_000).unwrap();
    assert_reads_the_cache(&ctx, TOTALS).await;
    assert_reads_the_cache(&ctx, "SELECT a.s, b.i FROM t a JOIN t b ON a.k = b.i WHERE a.i < 20")
        .await;
    same_as_stock(&ctx, "SELECT encode(digest(s, 'blake3'), 'hex') FROM t").await;
    release_device_memory();
    assert_reads_the_cache(&ctx, TOTALS).await;

    ctx.uncache_table("t").await.unwrap();
    assert!(!run(&ctx, TOTALS).await.unwrap().plan_text().contains("Cached"));
}

#[tokio::test]
async fn keys_that_fill_their_range_all_find_room() {
    let ctx = with_table().await;
    let keys = "CREATE TABLE keys AS SELECT nullif(value / 70 - 500, 7) AS k, value % 3 AS third, \
                concat('name ', value % 300) AS name, \
                CAST(CASE value % 2 WHEN 0 THEN '0' ELSE '18446744073709551615' END AS BIGINT UNSIGNED) AS ends \
                FROM range(70000)";
    on_stock(&ctx, keys).await;
    ctx.cache_table("keys").await.unwrap();
    for by in ["k", "k, third", "name, ends"] {
        assert_reads_the_cache(&ctx, &format!("SELECT {by}, count(*) FROM keys GROUP BY {by}"))
            .await;
    }
    same_as_stock(&ctx, "SELECT i, count(*) FROM t RIGHT JOIN keys ON i = keys.k GROUP BY i").await;
}

#[tokio::test]
async fn no_write_leaves_a_stale_answer() {
    let ctx = with_table().await;
    run(&ctx, "CREATE VIEW v AS SELECT k, sum(i) AS total FROM t GROUP BY k").await.unwrap();
    let earlier = ctx.sql("INSERT INTO t VALUES (77, 9, 'planned before')").await.unwrap();
    for name in ["v", "t"] {
        ctx.cache_table(name).await.unwrap();
    }
    let check = async || {
        assert_reads_the_cache(&ctx, TOTALS).await;
        assert_reads_the_cache(&ctx, "SELECT k + total FROM v").await;
    };
    for write in [
        "INSERT INTO t SELECT i + 1, k + 1, s FROM t WHERE k = 6",
        "UPDATE t SET i = i * 2 WHERE k = 1",
        "DELETE FROM t WHERE k = 2",
    ] {
        run(&ctx, write).await.unwrap();
        check().await;
    }
    earlier.collect().await.unwrap();
    check().await;
    on_stock(&ctx, "EXPLAIN ANALYZE INSERT INTO t VALUES (5, 11, '')").await;
    check().await;

    run(&ctx, "CREATE OR REPLACE TABLE t AS SELECT i + 5 AS i, k, s FROM t WHERE k = 9")
        .await
        .unwrap();
    assert_eq!(
        same_as_stock(&ctx, TOTALS).await.rows().unwrap(),
        [["9", "1", "82", "planned before"]]
    );
}

#[tokio::test]
async fn a_copy_into_the_folder_of_a_cached_table_is_seen() {
    let (ctx, folder) = (with_table().await, tempfile::tempdir().unwrap());
    let folder = folder.path().display();
    set(&ctx, "datafusion.execution.collect_statistics", false).unwrap();
    run(&ctx, &format!("COPY (SELECT 1 AS n) TO '{folder}/a.csv'")).await.unwrap();
    run(&ctx, &format!("CREATE EXTERNAL TABLE files STORED AS CSV LOCATION '{folder}/a.csv'"))
        .await
        .unwrap();
    ctx.cache_table("files").await.unwrap();
    run(&ctx, &format!("COPY (SELECT 2 AS n) TO '{folder}/a.csv'")).await.unwrap();
    assert_reads_the_cache(&ctx, "SELECT n * 2 FROM files").await;
}

#[tokio::test]
async fn a_frame_is_stored_compactly() {
    let ctx = with_table().await;
    let frame = ctx.sql("SELECT i, CAST(k AS DECIMAL(20, 0)) AS d, 'one of seven long strings: ' || k AS s FROM t").await.unwrap();
    let cached = frame.cache_on_device().await.unwrap();
    let listed =
        on_stock(&ctx, "SELECT rows, bytes FROM gpu_cached_tables()").await.rows().unwrap();
    assert!(
        listed[0][0] == "10000" && listed[0][1].parse::<usize>().unwrap() < 6 * 10_000,
        "{listed:?}"
    );
    ctx.register_table("frame", cached.into_view()).unwrap();
    assert_reads_the_cache(
        &ctx,
        "SELECT s, sum(d), min(i) FROM frame WHERE s LIKE '%3' OR i < 3 GROUP BY s",
    )
    .await;
    ctx.deregister_table("frame").unwrap();
    assert!(on_stock(&ctx, "SELECT * FROM gpu_cached_tables()").await.rows().unwrap().is_empty());
}

#[tokio::test]
async fn a_table_with_no_column_that_fits_is_refused_and_still_reads() {
    let ctx = with_table().await;
    on_stock(
        &ctx,
        "CREATE OR REPLACE TABLE t AS SELECT i << 40 AS i, i << 41 AS k, s FROM t, range(2)",
    )
    .await;
    set(&ctx, "gpu.memory_limit", "128K").unwrap();
    // A GPU would otherwise park the columns on the host.
    set(&ctx, "gpu.pinned_cache_limit", 0).unwrap();
    let error = ctx.cache_table("t").await.unwrap_err().to_string();
    assert!(
        error.contains("Resources exhausted") && error.contains("raise gpu.memory_limit"),
        "{error}"
    );
    same_as_stock(&ctx, TOTALS).await;
}

#[tokio::test]
async fn a_table_that_fits_in_part_keeps_the_columns_that_queries_read() {
    let ctx = with_table().await;
    let columns: Vec<_> = (0..12).map(|n| format!("(value << 40) + {n} AS c{n}")).collect();
    let create = format!("CREATE TABLE wide AS SELECT {} FROM range(100000)", columns.join(", "));
    on_stock(&ctx, &create).await;
    set(&ctx, "gpu.memory_limit", "8M").unwrap();
    ctx.cache_table("wide").await.unwrap();
    let listed = "SELECT resident, resident_bytes BETWEEN 1 AND 8388608 FROM gpu_cached_tables()";
    assert_eq!(on_stock(&ctx, listed).await.rows().unwrap(), [["false", "true"]]);
    // Columns that were loaded at different times must still line up row by row.
    for n in [11, 1, 10, 5, 9] {
        let sql = format!("SELECT min(c{n} - c0), max(c{n} - c0), max(c{n}) FROM wide");
        // Only a column that is wanted again takes the place of one that has been read.
        same_as_stock(&ctx, &sql).await;
        assert_reads_the_cache(&ctx, &sql).await;
    }
}

#[tokio::test]
async fn a_filter_skips_the_zones_that_it_rules_out() {
    let ctx = with_table().await;
    set(&ctx, "datafusion.execution.target_partitions", 1).unwrap();
    let create = "CREATE TABLE z AS SELECT value AS i, value / 8192 % 4 AS phase, \
                  CAST(value - 50000 AS DOUBLE) AS x, 'name ' || (100 + value / 1000) AS s, \
                  CASE WHEN value < 90000 THEN value END AS n FROM range(100000)";
    on_stock(&ctx, create).await;
    ctx.cache_table("z").await.unwrap();
    for (filter, is_selective) in [
        ("i BETWEEN 40959 AND 40960", true),
        ("i < 5 OR i >= 99999", true),
        ("i > 100000", true),
        ("phase = 2", true),
        ("x = -0.0 OR x = 0.0", true),
        ("s = 'name 150'", true),
        ("s > 'name 190'", true),
        ("n IS NULL", true),
        ("n > 80000", true),
        ("phase <> 2", false),
        ("n IS DISTINCT FROM 7", false),
        ("i < 5 OR i % 9 = 0", false),
    ] {
        let sql = format!("SELECT count(*), sum(i), min(s) FROM z WHERE {filter}");
        let scanned = metric(&same_as_stock(&ctx, &sql).await, "GpuCachedScanExec", "output_rows");
        assert!(!is_selective || scanned < 30_000, "{filter}: {scanned}");
    }
    let failing = "SELECT count(*) FROM z WHERE 1 / (i - 70000) + i < 5";
    assert!(error_of(&ctx, failing).await.contains("Divide by zero"));
}

#[tokio::test]
async fn explain_reports_on_its_own_plan_and_not_on_a_reload() {
    let ctx = with_table().await;
    ctx.cache_table("t").await.unwrap();
    run(&ctx, "INSERT INTO t VALUES (1, 2, 'three')").await.unwrap();
    let rows = run(&ctx, "EXPLAIN SELECT max(s) FROM t").await.unwrap().rows().unwrap();
    assert!(format!("{rows:?}").contains("1 of 1 operators"), "{rows:?}");
}

#[tokio::test]
async fn files_that_change_from_outside_are_seen() {
    let (ctx, folder) = (with_table().await, tempfile::tempdir().unwrap());
    let path = |name: &str| folder.path().join(name);
    let write = |name: &str, number: u32| fs::write(path(name), format!("n\n{number}\n")).unwrap();
    fs::create_dir(path("folder")).unwrap();
    write("folder/a.csv", 1);
    write("other.csv", 2);
    symlink(path("folder/a.csv"), path("link.csv")).unwrap();
    for (name, place) in [("file", "folder/a.csv"), ("folder", "folder/"), ("link", "link.csv")] {
        let place = path(place).display().to_string();
        run(&ctx, &format!("CREATE EXTERNAL TABLE {name} STORED AS CSV LOCATION '{place}'"))
            .await
            .unwrap();
    }
    run(&ctx, "CREATE VIEW v AS SELECT n + 0 AS n FROM file WHERE n > 0").await.unwrap();
    ctx.register_table("planned", PlannedView::of(ctx.table("v").await.unwrap())).unwrap();
    let tables = ["v", "planned", "file", "folder", "link"];
    for table in tables {
        ctx.cache_table(table).await.unwrap();
    }
    let check = async |table: &str, total: &str| {
        let sql = format!("SELECT sum(n) FROM {table}");
        assert_eq!(run(&ctx, &sql).await.unwrap().rows().unwrap(), [[total]], "{table}");
        assert_reads_the_cache(&ctx, &sql).await;
    };

    // The same size and the same time of modification leave only the time of change to tell by.
    let modified = path("folder/a.csv").metadata().unwrap().modified().unwrap();
    write("folder/a.csv", 3);
    fs::File::open(path("folder/a.csv")).unwrap().set_modified(modified).unwrap();
    for table in tables {
        check(table, "3").await;
    }
    fs::remove_file(path("link.csv")).unwrap();
    symlink(path("other.csv"), path("link.csv")).unwrap();
    check("link", "2").await;
    run(&ctx, &format!("COPY (SELECT 4 AS n) TO '{}'", path("other.csv").display())).await.unwrap();
    check("link", "4").await;

    // Stock sees a new file once its own copy of the listing has gone.
    write("folder/b.csv", 10);
    assert_reads_the_cache(&ctx, "SELECT sum(n) FROM folder").await;
    ctx.runtime_env().cache_manager.get_list_files_cache().unwrap().clear();
    check("folder", "13").await;
    fs::remove_file(path("folder/a.csv")).unwrap();
    assert_eq!(
        run(&ctx, "SELECT sum(n) FROM file").await.unwrap().rows().unwrap(),
        on_stock(&ctx, "SELECT sum(n) FROM file").await.rows().unwrap()
    );
}

#[tokio::test]
async fn a_write_by_a_session_without_our_rules_is_seen() {
    let (ctx, other) = (with_table().await, SessionContext::new());
    other.register_table("t", ctx.table_provider("t").await.unwrap()).unwrap();
    ctx.cache_table("t").await.unwrap();
    for write in [
        "INSERT INTO t VALUES (7, 77, 'new')",
        "UPDATE t SET i = i + 1 WHERE k = 1",
        "DELETE FROM t WHERE k = 2",
    ] {
        other.sql(write).await.unwrap().collect().await.unwrap();
        assert_reads_the_cache(&ctx, TOTALS).await;
    }
}

#[tokio::test]
async fn a_view_of_changing_values_is_refused_with_advice() {
    let ctx = with_table().await;
    run(&ctx, "CREATE VIEW today AS SELECT current_date() AS day").await.unwrap();
    for (view, function) in [
        ("SELECT i, now() FROM t", "now()"),
        ("SELECT i FROM t WHERE i < (SELECT 100 * random())", "random()"),
        ("SELECT k, max(uuid()) FROM t GROUP BY k", "uuid()"),
        ("SELECT * FROM t, today", "current_date()"),
    ] {
        run(&ctx, &format!("CREATE OR REPLACE VIEW v AS {view}")).await.unwrap();
        let frame = ctx.sql(view).await.unwrap();
        for error in
            [ctx.cache_table("v").await.unwrap_err(), frame.cache_on_device().await.unwrap_err()]
        {
            let error = error.to_string();
            assert!(error.contains(function) && error.contains("CREATE TABLE"), "{error}");
        }
    }
}

#[tokio::test]
async fn with_our_rules_off_a_cached_view_has_stocks_plan() {
    let ctx = with_table().await;
    run(&ctx, "CREATE VIEW v AS SELECT k, sum(i) AS total FROM t GROUP BY k").await.unwrap();
    let sql = "SELECT total FROM v JOIN t USING (k) WHERE v.k > 3 AND i < 9";
    let before = on_stock(&ctx, sql).await.plan_text();
    ctx.cache_table("v").await.unwrap();
    assert_eq!(on_stock(&ctx, sql).await.plan_text(), before);
}

#[tokio::test]
async fn a_cached_frame_has_the_types_of_its_result() {
    let ctx = with_table().await;
    let sql = "SELECT row_number() OVER (ORDER BY i) - 1 AS n, CASE k WHEN 0 THEN 1 ELSE 0.5 END AS x FROM t";
    let cached = ctx.sql(sql).await.unwrap().cache_on_device().await.unwrap();
    let (ours, stock) =
        (Outcome::of(cached).await.unwrap().on_device().unwrap(), on_stock(&ctx, sql).await);
    assert_eq!(ours.schema(), stock.schema());
    assert!(ours.rows().unwrap() == stock.rows().unwrap());
}

#[tokio::test]
async fn ranges_choose_the_side_that_a_join_builds() {
    let ctx = with_table().await;
    on_stock(&ctx, "CREATE TABLE u AS SELECT value AS j FROM range(1000)").await;
    for table in ["t", "u"] {
        ctx.cache_table(table).await.unwrap();
    }
    for (filter, keys) in [("i < 50", "on=[(k@"), ("i > 50", "on=[(j@")] {
        let sql = format!("SELECT count(*) FROM u JOIN t ON j = k WHERE {filter}");
        assert!(same_as_stock(&ctx, &sql).await.plan_text().contains(keys), "{filter}");
    }
}

#[tokio::test]
async fn a_setting_that_changes_how_files_are_read_is_seen() {
    let (ctx, folder) = (with_table().await, tempfile::tempdir().unwrap());
    let path = folder.path().join("a.csv");
    fs::write(&path, "1\n2\n").unwrap();
    run(
        &ctx,
        &format!("CREATE EXTERNAL TABLE file(n INT) STORED AS CSV LOCATION '{}'", path.display()),
    )
    .await
    .unwrap();
    ctx.cache_table("file").await.unwrap();
    set(&ctx, "datafusion.catalog.has_header", false).unwrap();
    assert_reads_the_cache(&ctx, "SELECT sum(n) FROM file").await;
    assert_eq!(run(&ctx, "SELECT sum(n) FROM file").await.unwrap().rows().unwrap(), [["3"]]);
}

#[tokio::test]
async fn a_low_limit_evicts_only_the_tables_of_its_own_session() {
    let sessions = [with_table().await, with_table().await];
    for ctx in &sessions {
        ctx.cache_table("t").await.unwrap();
    }
    set(&sessions[0], "gpu.memory_limit", "128K").unwrap();
    same_as_stock(&sessions[0], "SELECT sum(value) FROM range(1000)").await;
    for (ctx, is_resident) in sessions.iter().zip(["false", "true"]) {
        let listed = on_stock(ctx, "SELECT resident FROM gpu_cached_tables()").await;
        assert_eq!(listed.rows().unwrap(), [[is_resident]]);
    }
}
