//! A file that another program replaces while a query reads it.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::{
    DefaultParquetFileReaderFactory, ParquetRowSelection,
};
use datafusion::datasource::physical_plan::{
    FileScanConfigBuilder, ParquetFileReaderFactory, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::ObjectStoreExt;
use datafusion::object_store::local::LocalFileSystem;
use datafusion::parquet::arrow::arrow_reader::RowSelection;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::physical_expr::expressions::col;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion_cuda_sqllogic::optimised_again;
use tempfile::TempDir;

use super::writing::*;
use super::*;

const CHANGED: &str = "has changed since it was listed";

/// Two files of one layout, in each of which `a` equals `b`. The table is `table/p.parquet`.
struct Twins(TempDir);

impl Twins {
    fn rows(first: i64) -> RecordBatch {
        let values: ArrayRef = Arc::new(Int64Array::from_iter_values(first..first + 100_000));
        RecordBatch::try_from_iter([("a", values.clone()), ("b", values)]).unwrap()
    }

    fn new() -> Self {
        let twins = Self(tempfile::tempdir().unwrap());
        for (name, first) in [("0", 0), ("1", 1_000_000)] {
            let options = sized(5000, 100_000).set_dictionary_enabled(false);
            write(&twins.path(name), &Self::rows(first), options);
        }
        fs::create_dir(twins.path("table")).unwrap();
        twins.put_in_place("0");
        twins
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn put_in_place(&self, name: &str) {
        fs::hard_link(self.path(name), self.path("new")).unwrap();
        fs::rename(self.path("new"), self.path("table/p.parquet")).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_late_fetch_never_mixes_two_versions() {
    let (twins, is_done) = (Arc::new(Twins::new()), Arc::new(AtomicBool::new(false)));
    let ctx = reading(&twins.path("table/p.parquet")).await;
    let sql = "SELECT a, b FROM p ORDER BY a DESC LIMIT 3";
    assert_eq!(metric(&scanned(&ctx, sql).await, "GpuLateFetchExec", "fetched_rows"), 3);
    let replacing = std::thread::spawn({
        let (twins, is_done) = (twins.clone(), is_done.clone());
        move || {
            for name in ["1", "0"].iter().cycle().take_while(|_| !is_done.load(Relaxed)) {
                twins.put_in_place(name);
                std::thread::sleep(std::time::Duration::from_millis(7));
            }
        }
    });
    for _ in 0..40 {
        match run(&ctx, sql).await {
            Ok(outcome) => assert!(outcome.rows().unwrap().iter().all(|row| row[0] == row[1])),
            Err(error) => assert!(error.to_string().contains(CHANGED), "{error}"),
        }
    }
    is_done.store(true, Relaxed);
    replacing.join().unwrap();
}

#[tokio::test]
async fn a_file_that_changes_after_planning_fails_that_query_alone() {
    for (decodes, is_strict) in [(true, true), (false, true), (true, false)] {
        let twins = Twins::new();
        let ctx = reading(&twins.path("table")).await;
        set(&ctx, "gpu.decode_parquet", decodes).unwrap();
        set(&ctx, "gpu.strict", is_strict).unwrap();
        set(&ctx, "gpu.min_rows", usize::MAX).unwrap();
        let sql = "SELECT min(a + b) FROM p";
        let plan = ctx.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
        twins.put_in_place("1");
        let error = Outcome::of_plan(plan, ctx.task_ctx()).await.err().unwrap().to_string();
        assert!(error.contains(CHANGED) && error.contains("p.parquet"), "{error}");
        assert_eq!(run(&ctx, sql).await.unwrap().rows().unwrap(), [["2000000"]]);
    }
}

#[tokio::test]
async fn so_does_a_csv_file_that_is_read_in_parts() {
    let (ctx, folder) = (session(&test_device()).unwrap(), tempfile::tempdir().unwrap());
    let (path, new) = (folder.path().join("c.csv"), folder.path().join("new"));
    let text = |value: &str| format!("n\n{}", format!("{value}\n").repeat(1000));
    fs::write(&path, text("1")).unwrap();
    fs::write(&new, text("2")).unwrap();
    set(&ctx, "datafusion.optimizer.repartition_file_min_size", 1).unwrap();
    ctx.register_csv("c", path.to_str().unwrap(), Default::default()).await.unwrap();
    let sql = "SELECT sum(n) FROM c";
    let plan = ctx.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
    fs::rename(new, path).unwrap();
    assert!(
        Outcome::of_plan(plan, ctx.task_ctx()).await.err().unwrap().to_string().contains(CHANGED)
    );
    assert_eq!(same_as_stock(&ctx, sql).await.rows().unwrap(), [["2000"]]);
}

/// What a provider has attached to its file.
struct Key;

/// It needs the [`Key`], and replaces the file when it makes its second reader if it has `twins`.
struct OwnReaders {
    twins: Option<Arc<Twins>>,
    has_read: AtomicBool,
}

impl std::fmt::Debug for OwnReaders {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("OwnReaders")
    }
}

impl ParquetFileReaderFactory for OwnReaders {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        hint: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Box<dyn AsyncFileReader + Send>> {
        assert!(file.extensions.contains::<Key>());
        if let Some(twins) = self.twins.as_ref().filter(|_| self.has_read.swap(true, Relaxed)) {
            twins.put_in_place("1");
        }
        let stock = DefaultParquetFileReaderFactory::new(Arc::new(LocalFileSystem::new()));
        stock.create_reader(partition, file, hint, metrics)
    }
}

#[tokio::test]
async fn a_late_fetch_keeps_a_providers_rows_reader_and_extensions() {
    let (ctx, twins, schema) =
        (session(&test_device()).unwrap(), Arc::new(Twins::new()), Twins::rows(0).schema());
    set(&ctx, "datafusion.execution.target_partitions", 1).unwrap();
    let path = twins.path("table/p.parquet").to_str().unwrap().into();
    let chosen = RowSelection::from_consecutive_ranges([10..500, 900..70_000].into_iter(), 100_000);
    let file = PartitionedFile::new_from_meta(LocalFileSystem::new().head(&path).await.unwrap())
        .with_extension(ParquetRowSelection::new(chosen))
        .with_extension(Key);
    let top = async |twins| {
        let readers = Arc::new(OwnReaders { twins, has_read: AtomicBool::new(false) });
        let source =
            Arc::new(ParquetSource::new(schema.clone()).with_parquet_file_reader_factory(readers));
        let mut statistics = datafusion::common::Statistics::new_unknown(&schema);
        statistics.num_rows = datafusion::common::stats::Precision::Inexact(100_000);
        let scan = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), source);
        let scan = DataSourceExec::from_data_source(
            scan.with_file(file.clone()).with_statistics(statistics).build(),
        );
        let order =
            LexOrdering::new([PhysicalSortExpr::new_default(col("a", &schema)?).desc()]).unwrap();
        let plan = Arc::new(SortExec::new(order, scan).with_fetch(Some(2)));
        Outcome::of_plan(optimised_again(plan, &ctx)?, ctx.task_ctx()).await
    };
    let outcome = top(None).await.unwrap();
    assert_eq!(outcome.rows().unwrap(), [["69999"; 2], ["69998"; 2]]);
    assert_eq!(metric(&outcome, "GpuLateFetchExec", "fetched_rows"), 2);
    assert!(top(Some(twins)).await.err().unwrap().to_string().contains(CHANGED));
}
