//! A `COPY` or an `INSERT` writes all its files or none.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::*;

/// Its first 30,000 rows reach the sink, and then it fails.
const FAILING: &str = "SELECT value AS n, 1 / (value - 30000) AS q, CAST(value % 3 AS VARCHAR) AS p FROM range(40000)";
const SOUND: &str =
    "SELECT value AS n, value + 1 AS q, CAST(value % 3 AS VARCHAR) AS p FROM range(40000)";

fn files_in(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let contents = |path: PathBuf| match path.is_dir() {
        true => files_in(&path),
        false => fs::read(&path).into_iter().map(|bytes| (path.clone(), bytes)).collect(),
    };
    paths.flat_map(contents).collect()
}

#[tokio::test]
async fn a_failed_write_leaves_no_file_and_replaces_none() {
    // A small buffer makes each file a multipart upload.
    for (format, buffer) in
        itertools::iproduct!(["parquet", "csv", "json", "arrow"], [1 << 24, 4096])
    {
        let (ctx, folder) = (session(&test_device()).unwrap(), tempfile::tempdir().unwrap());
        set(&ctx, "gpu.batch_rows", 5000).unwrap();
        set(&ctx, "datafusion.execution.target_partitions", 1).unwrap();
        set(&ctx, "datafusion.execution.objectstore_writer_buffer_size", buffer).unwrap();
        let root = folder.path().display();
        let writes = |rows: &str| {
            [
                format!("COPY ({rows}) TO '{root}/one.{format}'"),
                format!("COPY ({rows}) TO '{root}/parts/' STORED AS {format} PARTITIONED BY (p)"),
                format!("INSERT INTO t {rows}"),
            ]
        };
        let table = format!(
            "CREATE EXTERNAL TABLE t (n BIGINT, q BIGINT, p VARCHAR) STORED AS {format} LOCATION '{root}/t/'"
        );
        run(&ctx, &table).await.unwrap();
        for sql in writes(SOUND) {
            assert_eq!(run(&ctx, &sql).await.unwrap().rows().unwrap(), [["40000"]]);
        }
        let before = files_in(folder.path());
        for sql in writes(FAILING) {
            assert!(error_of(&ctx, &sql).await.contains("Divide by zero"), "{sql}");
        }
        // Uploads are aborted in the background, and no listing shows one meanwhile.
        let mut after = files_in(folder.path());
        for _ in (0..3000).take_while(|_| files_in(folder.path()) != before) {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        after.retain(|path, _| !path.to_str().unwrap().contains('#'));
        assert!(
            after == before && files_in(folder.path()) == before,
            "{format}, {buffer}: {:?}",
            after.keys()
        );
        assert_eq!(
            run(&ctx, "SELECT count(n + 1) FROM t").await.unwrap().rows().unwrap(),
            [["40000"]]
        );
    }
}

#[tokio::test]
async fn if_one_file_cannot_be_written_the_others_are_taken_back() {
    let (ctx, folder) = (session(&test_device()).unwrap(), tempfile::tempdir().unwrap());
    fs::write(folder.path().join("p=1"), "not a folder").unwrap();
    let before = files_in(folder.path());
    let sql = format!(
        "COPY ({SOUND}) TO '{}/' STORED AS CSV PARTITIONED BY (p)",
        folder.path().display()
    );
    assert!(error_of(&ctx, &sql).await.contains("p=1"));
    assert!(files_in(folder.path()) == before);
}
