//! Compares the generated part of a few kernels with the files in `snapshots/`.
//!
//! After a deliberate change, rewrite the files with this command, and review their diff:
//!
//! ```sh
//! UPDATE_SNAPSHOTS=1 cargo test -p datafusion-cuda-kernels --test snapshots
//! ```

use std::path::Path;
use std::sync::Arc;
use std::{env, fs};

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use arrow::datatypes::DataType::Int64;
use datafusion_cuda_kernels::*;
use itertools::Itertools;

/// Uploads two `BIGINT` columns with no nulls.
fn upload(stream: &Stream, columns: [[i64; 3]; 2]) -> Result<Pipeline> {
    let array = |values: [i64; 3]| ("", Arc::new(Int64Array::from(values.to_vec())) as ArrayRef);
    let batch = RecordBatch::try_from_iter(columns.map(array))?;
    Ok(Uploader::new(batch.schema()).upload(stream, &[batch])?.0)
}

/// `sales(item, amount)`, whose values fit in one byte and in two.
fn sales(stream: &Stream) -> Result<Pipeline> {
    upload(stream, [[1, 2, 2], [50, 500, 5000]])
}

fn column(index: usize) -> Expr {
    Expr::input(index, &Int64).unwrap()
}

/// `SELECT item, amount FROM sales WHERE amount > 100`
fn filter_collect(stream: &Arc<Stream>) -> Result<()> {
    let hundred = Expr::literal(Arc::new(Int64Array::from(vec![100]))).unwrap();
    let predicate = column(1).compare(Comparison::Greater, Zeros::Equal, hundred).unwrap();
    sales(stream)?.filter(&predicate).collect(stream).map(drop)
}

/// `SELECT category, sum(amount) FROM items JOIN sales ON id = item GROUP BY category`
fn probe_aggregate(stream: &Arc<Stream>) -> Result<()> {
    let mut items = BufferedBatches::default();
    items.append(stream, &upload(stream, [[1, 2, 3], [7, 7, 8]])?)?;
    let plan = JoinPlan {
        kind: JoinKind::Inner,
        keys: vec![(column(0), column(0))],
        nulls: Nulls::MatchNothing,
        condition: None,
        band: None,
        only_counts: false,
        left_types: vec![Int64; 2],
        right_types: vec![Int64; 2],
    };
    let reservation = stream.memory_pool().new_reservation();
    let join = Arc::new(Join::build(stream, Arc::new(plan), items, reservation)?);

    let sum = Aggregate::new(AggregateFunction::Sum, vec![column(3)], vec![Int64]);
    let plan = AggregationPlan::new(vec![column(1)], vec![], vec![sum], [Phase::Values; 2]);
    let mut aggregation = Aggregation::new(stream, Arc::new(plan.unwrap()))?;
    for pipeline in join.probe(stream, sales(stream)?, 1000)? {
        aggregation.add(stream, pipeline?)?;
    }
    aggregation.advance(stream, true).map(drop)
}

/// Finds the only dumped kernel with this entry, and compares what follows its headers.
fn check(dumps: &Path, entry: &str, snapshot: &str) {
    let files = fs::read_dir(dumps).unwrap().map(Result::unwrap);
    let files = files.filter(|file| file.file_name().to_string_lossy().starts_with(entry));
    let source = fs::read_to_string(files.exactly_one().unwrap().path()).unwrap();
    let generated = &source[source.rfind("struct P {").unwrap()..];

    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/snapshots").join(snapshot);
    if env::var_os("UPDATE_SNAPSHOTS").is_some() {
        fs::write(&path, generated).unwrap();
    }
    assert!(
        generated == fs::read_to_string(&path).unwrap(),
        "{snapshot} differs. To accept this source, set UPDATE_SNAPSHOTS=1:\n{generated}"
    );
}

#[test]
fn generated_kernels_match_their_snapshots() -> Result<()> {
    let dumps = tempfile::tempdir().unwrap();
    // SAFETY: this is the program's only test, and no device has started its threads yet.
    unsafe { env::set_var("DATAFUSION_CUDA_DUMP", dumps.path()) };
    let (device, host) = (Device::open(DeviceId::Host)?, Box::new(|_| Ok(Box::new(()) as _)));
    let memory_pool = DeviceMemoryPool::new(device, MemoryLimit::new(None), Tiers::Fused, host)?;
    let stream = Arc::new(Stream::new(&memory_pool)?);

    filter_collect(&stream)?;
    check(dumps.path(), "collect_kernel", "filter_collect.cu");
    probe_aggregate(&stream)?;
    check(dumps.path(), "aggregate_codes_kernel", "probe_aggregate.cu");
    Ok(())
}
