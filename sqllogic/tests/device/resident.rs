//! Files whose columns stay resident once they are read again.
//!
//! Other tests release all of the device's memory, so those that count on what is resident run alone.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::object_store::memory::InMemory;
use datafusion::object_store::{ObjectStoreExt, PutPayload};
use datafusion_cuda::{GpuCacheExt, release_device_memory};
use datafusion_cuda_sqllogic::STOCK;
use tempfile::TempDir;

use super::*;

const TOTALS: &str = "SELECT kind, count(*), sum(i), min(text), max(k) FROM f GROUP BY kind";

/// A folder of files as the table `f`.
struct Folder {
    ctx: SessionContext,
    folder: TempDir,
    format: &'static str,
}

impl Folder {
    /// Has a file of 6,000 rows for each of `firsts`, in row groups of 2,000 and pages of 500.
    async fn of(format: &'static str, firsts: &[usize]) -> Self {
        let ctx = session(&test_device()).unwrap();
        set(&ctx, "gpu.auto_cache", true).unwrap();
        let this = Self { ctx, folder: tempfile::tempdir().unwrap(), format };
        for &first in firsts {
            this.write(&this.file(first), first).await;
        }
        this.register("f").await;
        this
    }

    fn file(&self, first: usize) -> PathBuf {
        self.folder.path().join(format!("{first:07}.{}", self.format))
    }

    async fn write(&self, path: &Path, first: usize) {
        let rows = format!(
            "SELECT value AS i, value % 7 AS k, 'kind ' || (value % 5) AS kind, \
             nullif('the text of row number ' || value, 'the text of row number ' || ({first} + 3)) AS text \
             FROM range({first}, {first} + 6000) ORDER BY i"
        );
        let options = match self.format {
            "parquet" => {
                "OPTIONS ('max_row_group_size' 2000, 'data_page_row_count_limit' 500, 'write_batch_size' 500)"
            }
            _ => "",
        };
        let copy =
            format!("COPY ({rows}) TO '{}' STORED AS {} {options}", path.display(), self.format);
        run(&session(STOCK).unwrap(), &copy).await.unwrap();
    }

    /// This lists the folder again.
    async fn register(&self, name: &str) {
        let (format, folder) = (self.format, self.folder.path().display());
        on_stock(&self.ctx, &format!("DROP TABLE IF EXISTS {name}")).await;
        on_stock(
            &self.ctx,
            &format!("CREATE EXTERNAL TABLE {name} STORED AS {format} LOCATION '{folder}/'"),
        )
        .await;
    }
}

/// Returns whether a query, which must give stock's rows, took any bytes from resident columns and from files.
async fn sources(ctx: &SessionContext, sql: &str) -> [bool; 2] {
    let outcome = same_as_stock(ctx, sql).await;
    let bytes = |name| metric(&outcome, "", name);
    [bytes("bytes_from_device") + bytes("bytes_from_host") > 0, bytes("bytes_from_files") > 0]
}

const READS: [bool; 2] = [false, true];
const LOADS: [bool; 2] = [true, true];
const IS_RESIDENT: [bool; 2] = [true, false];

async fn assert_stays(ctx: &SessionContext, sql: &str) {
    for expected in [READS, LOADS, IS_RESIDENT] {
        assert_eq!(sources(ctx, sql).await, expected, "{sql}");
    }
}

async fn resident(ctx: &SessionContext, total: &str) -> usize {
    let sql = format!("SELECT coalesce({total}, 0) FROM gpu_resident_columns()");
    on_stock(ctx, &sql).await.rows().unwrap()[0][0].parse().unwrap()
}

#[tokio::test]
async fn the_second_scan_of_any_format_keeps_its_columns() {
    if has_run_alone() {
        return;
    }
    for format in ["parquet", "csv", "json"] {
        let Folder { ctx, .. } = &Folder::of(format, &[0, 6000]).await;
        set(ctx, "datafusion.optimizer.repartition_file_min_size", 1000).unwrap();
        on_stock(ctx, &format!("EXPLAIN {TOTALS}")).await;
        run(ctx, &format!("EXPLAIN {TOTALS}")).await.unwrap();
        assert_stays(ctx, TOTALS).await;
        assert_eq!(resident(ctx, "sum(rows)").await, 4 * 12_000);
        assert_eq!(sources(ctx, "SELECT i, text FROM f WHERE i % 1000 = 3").await, IS_RESIDENT);

        set(ctx, "gpu.auto_cache", false).unwrap();
        assert_eq!(sources(ctx, TOTALS).await, READS);
        set(ctx, "gpu.auto_cache", true).unwrap();
        assert!(release_device_memory() > 0);
        assert_eq!(resident(ctx, "count(*)").await, 0);
        assert_eq!(sources(ctx, TOTALS).await, LOADS);
    }
}

#[tokio::test]
async fn only_what_a_query_reads_is_loaded() {
    if has_run_alone() {
        return;
    }
    let Folder { ctx, .. } = &Folder::of("parquet", &[0, 6000]).await;
    for _ in 0..3 {
        run(ctx, "SELECT i, text FROM f WHERE k = 1 LIMIT 5").await.unwrap();
    }
    assert_eq!(resident(ctx, "count(*)").await, 0);

    // Two pages of one row group, and then one of those.
    let sum = |rows: &str| format!("SELECT sum(k), count(i) FROM f WHERE i BETWEEN {rows}");
    same_as_stock(ctx, &sum("2600 AND 3200")).await;
    assert_eq!(resident(ctx, "sum(rows)").await, 2 * 1000);
    assert_eq!(sources(ctx, &sum("3100 AND 3300")).await, IS_RESIDENT);
    assert_eq!(sources(ctx, &sum("3100 AND 4100")).await, LOADS);

    // Columns that were loaded for different rows must still line up.
    assert_eq!(sources(ctx, "SELECT text FROM f WHERE length(text) > 26").await, LOADS);
    assert_eq!(
        sources(ctx, "SELECT i, k, text FROM f WHERE i BETWEEN 2700 AND 3400").await,
        IS_RESIDENT
    );
}

#[tokio::test]
async fn a_top_k_keeps_the_rows_that_it_reads_and_still_fetches_late() {
    if has_run_alone() {
        return;
    }
    let folder = Folder::of("parquet", &Vec::from_iter((0..8).map(|file| 6000 * file))).await;
    let Folder { ctx, .. } = &folder;
    set(ctx, "datafusion.execution.target_partitions", 1).unwrap();
    let sql = "SELECT * FROM f ORDER BY i DESC LIMIT 1";
    same_as_stock(ctx, sql).await;
    for _ in 0..2 {
        let outcome = same_as_stock(ctx, sql).await;
        assert!(metric(&outcome, "", "bytes_from_device") > 0, "{}", outcome.plan_text());
        assert_eq!(metric(&outcome, "GpuLateFetchExec", "fetched_rows"), 1);
    }
    assert_eq!(resident(ctx, "sum(rows)").await, 2000);
}

#[tokio::test]
async fn a_new_file_loads_only_itself_and_is_grouped_with_the_others() {
    if has_run_alone() {
        return;
    }
    for format in ["parquet", "csv"] {
        let folder = Folder::of(format, &[0, 6000]).await;
        let Folder { ctx, .. } = &folder;
        set(ctx, "datafusion.optimizer.repartition_file_min_size", 1000).unwrap();
        assert_stays(ctx, TOTALS).await;
        folder.write(&folder.file(900_000), 900_000).await;
        folder.register("f").await;
        for _ in 0..2 {
            let bytes = metric(&same_as_stock(ctx, TOTALS).await, "", "bytes_from_files") as u64;
            assert!(
                (1..=folder.file(900_000).metadata().unwrap().len()).contains(&bytes),
                "{bytes}"
            );
        }
        assert_eq!(sources(ctx, TOTALS).await, IS_RESIDENT);
    }
}

#[tokio::test]
async fn a_rewrite_with_the_same_inode_size_and_time_is_seen() {
    let folder = Folder::of("csv", &[100_000]).await;
    let (path, other) = (folder.file(100_000), tempfile::tempdir().unwrap());
    let modified = path.metadata().unwrap().modified().unwrap();
    let versions =
        [200_000, 300_000].map(|first| (first, other.path().join(format!("{first}.csv"))));
    for (first, version) in &versions {
        folder.write(version, *first).await;
    }
    for (_, version) in versions.iter().cycle().take(4) {
        for _ in 0..3 {
            same_as_stock(&folder.ctx, TOTALS).await;
        }
        fs::write(&path, fs::read(version).unwrap()).unwrap();
        fs::File::options().write(true).open(&path).unwrap().set_modified(modified).unwrap();
    }
}

#[tokio::test]
async fn tables_that_read_one_file_differently_share_nothing() {
    let folder = Folder::of("csv", &[0]).await;
    let (ctx, path) = (&folder.ctx, folder.file(0));
    fs::write(&path, "1;2,3\n4;5,6\n").unwrap();
    let readings = [
        ("VARCHAR", ",", false),
        ("VARCHAR", ";", false),
        ("VARCHAR", ";", true),
        ("DOUBLE", ";", false),
    ];
    for (number, (data_type, delimiter, has_header)) in readings.into_iter().enumerate() {
        let create = format!(
            "CREATE EXTERNAL TABLE t{number} (a {data_type}, b VARCHAR) STORED AS CSV LOCATION '{}' \
             OPTIONS ('delimiter' '{delimiter}', 'has_header' '{has_header}')",
            path.display()
        );
        on_stock(ctx, &create).await;
        for _ in 0..2 {
            same_as_stock(ctx, &format!("SELECT a, b FROM t{number} WHERE b <> ''")).await;
        }
    }
}

#[tokio::test]
async fn a_remote_file_is_known_by_its_store_and_its_tag() {
    if has_run_alone() {
        return;
    }
    let Folder { ctx, .. } = &Folder::of("csv", &[0]).await;
    let url =
        datafusion::execution::object_store::ObjectStoreUrl::parse("memory://bucket").unwrap();
    let put = async |store: &InMemory, text: &'static str| {
        store.put(&"t.csv".into(), PutPayload::from_static(text.as_bytes())).await.unwrap();
    };
    // Both stores give their first object the same tag.
    let [first, second] = [(); 2].map(|()| Arc::new(InMemory::new()));
    put(&first, "a\n1\n2\n").await;
    put(&second, "a\n3\n4\n").await;
    ctx.register_object_store(url.as_ref(), first.clone());
    on_stock(ctx, "CREATE EXTERNAL TABLE r STORED AS CSV LOCATION 'memory://bucket/t.csv'").await;
    let sql = "SELECT sum(a) FROM r";
    assert_stays(ctx, sql).await;
    ctx.register_object_store(url.as_ref(), second.clone());
    assert_stays(ctx, sql).await;
    put(&second, "a\n5\n6\n").await;
    assert!(sources(ctx, sql).await[1]);
}

#[tokio::test]
async fn it_keeps_to_its_bound_resists_a_large_scan_and_gives_way() {
    if has_run_alone() {
        return;
    }
    let small = Folder::of("parquet", &[0]).await;
    let large = Folder {
        ctx: small.ctx.clone(),
        ..Folder::of("parquet", &[0, 6000, 12_000, 18_000, 24_000]).await
    };
    let ctx = &small.ctx;
    large.register("large").await;
    set(ctx, "gpu.auto_cache_limit", "900K").unwrap();
    set(ctx, "gpu.pinned_cache_limit", 0).unwrap();
    assert_stays(ctx, TOTALS).await;
    for _ in 0..4 {
        assert!(sources(ctx, &TOTALS.replace("FROM f", "FROM large")).await[1]);
        assert!(resident(ctx, "sum(device_bytes)").await <= 900 << 10);
    }
    assert_eq!(sources(ctx, TOTALS).await, IS_RESIDENT);

    // A cached table takes the room, although the spare columns were read later than it ever was.
    on_stock(
        ctx,
        "CREATE TABLE wide AS SELECT value << 40 AS a, value << 41 AS b FROM range(310000)",
    )
    .await;
    set(ctx, "gpu.memory_limit", "8704K").unwrap();
    let before = resident(ctx, "sum(device_bytes)").await;
    ctx.cache_table("wide").await.unwrap();
    assert_eq!(
        on_stock(ctx, "SELECT resident FROM gpu_cached_tables()").await.rows().unwrap(),
        [["true"]]
    );
    assert!(resident(ctx, "sum(device_bytes)").await < before);
    same_as_stock(ctx, TOTALS).await;
}

#[tokio::test]
async fn cache_table_fills_and_favours_the_same_store() {
    if has_run_alone() {
        return;
    }
    let folder = Folder::of("parquet", &[0, 6000]).await;
    let Folder { ctx, .. } = &folder;
    ctx.cache_table("f").await.unwrap();
    assert_eq!(resident(ctx, "sum(rows) FILTER (WHERE in_cached_table)").await, 4 * 12_000);
    folder.register("same_files").await;
    assert_eq!(sources(ctx, &TOTALS.replace("FROM f", "FROM same_files")).await, IS_RESIDENT);

    let bytes = resident(ctx, "sum(device_bytes)").await;
    on_stock(ctx, "INSERT INTO f VALUES (-1, 1, 'another kind', 'one more')").await;
    assert_eq!(resident(ctx, "sum(device_bytes)").await, bytes);
    same_as_stock(ctx, TOTALS).await;
    assert_eq!(resident(ctx, "sum(rows)").await, 4 * 12_001);
    ctx.uncache_table("f").await.unwrap();
    assert_eq!(resident(ctx, "count(*)").await, 0);
}

#[tokio::test]
async fn a_light_query_moves_to_the_device_once_its_file_is_known() {
    if has_run_alone() {
        return;
    }
    let folder = Folder::of("csv", &[0]).await;
    let (ctx, sql) = (&folder.ctx, "SELECT i, text FROM f WHERE i = 7");
    set(ctx, "gpu.strict", false).unwrap();
    set(ctx, "gpu.min_rows", 1).unwrap();
    assert!(run(ctx, sql).await.unwrap().check_device_ran().is_err());
    assert_eq!(sources(ctx, sql).await, LOADS);
    assert_eq!(sources(ctx, sql).await, IS_RESIDENT);
}

#[tokio::test]
async fn columns_that_a_gpu_has_no_room_for_stream_from_the_host() {
    if test_device() == "host" || has_run_alone() {
        return;
    }
    let Folder { ctx, .. } = &Folder::of("parquet", &[0, 6000, 12_000]).await;
    set(ctx, "gpu.memory_limit", "1M").unwrap();
    assert_stays(ctx, TOTALS).await;
    assert!(resident(ctx, "sum(host_bytes)").await > 0);
    assert_eq!(sources(ctx, "SELECT i, kind, text FROM f WHERE i % 1000 < 4").await, IS_RESIDENT);

    // They move to the device once it has room, and back when it has none.
    set(ctx, "gpu.memory_limit", "none").unwrap();
    assert_eq!(sources(ctx, TOTALS).await, IS_RESIDENT);
    assert_eq!(resident(ctx, "sum(host_bytes)").await, 0);
    set(ctx, "gpu.memory_limit", "256K").unwrap();
    assert_eq!(sources(ctx, TOTALS).await, IS_RESIDENT);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_history_of_rewrites_renames_deletions_and_evictions_leaves_a_stale_answer() {
    if has_run_alone() {
        return;
    }
    for seed in 0..4 {
        datafusion_cuda_sqllogic::random::check_history(seed, &test_device()).await.unwrap();
    }
}
