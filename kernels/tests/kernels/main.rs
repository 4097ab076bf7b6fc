//! The kernels on their own, against Arrow or plain Rust, at sizes around a warp and a tile.
//! They run on the device that `DATAFUSION_CUDA_TEST_DEVICE` names, or else on `host`, and in the tier that
//! `DATAFUSION_CUDA_TEST_TIER` names, or else fused.

mod bytes;
mod cached_lists;
mod digests;
mod export;
mod feeders;
mod formats;
mod frames;
mod guards;
mod levenshtein;
mod math;
mod numerals;
mod partitions;
mod regex;
mod row_by_row;
mod shared_strings;
mod string;
mod time;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::*;
use arrow::compute::kernels::cmp;
use arrow::compute::{SortColumn, SortOptions, concat_batches, filter_record_batch, lexsort};
use arrow::datatypes::{DataType, Field, Float64Type, Int64Type, Schema};
use datafusion_cuda_kernels::*;
use fastrand::Rng;

const SIZES: [usize; 8] = [0, 1, 31, 32, 33, 2048, 3073, 20_000];

fn stream() -> Arc<Stream> {
    let tiers = std::env::var("DATAFUSION_CUDA_TEST_TIER").unwrap_or("fused".into());
    stream_of(tiers.parse().unwrap(), None)
}

fn device() -> &'static Device {
    let name = std::env::var("DATAFUSION_CUDA_TEST_DEVICE").unwrap_or("host".into());
    Device::open(name.parse().unwrap()).unwrap()
}

fn stream_of(tiers: Tiers, limit: Option<usize>) -> Arc<Stream> {
    let pool = DeviceMemoryPool::new(
        device(),
        MemoryLimit::new(limit),
        tiers,
        Box::new(|_| Ok(Box::new(()))),
    );
    Arc::new(Stream::new(&pool.unwrap()).unwrap())
}

/// A key with repeats and nulls, the row's number, and a string. Sliced off a byte's boundary.
fn table(rows: usize) -> RecordBatch {
    let rng = &mut Rng::with_seed(rows as u64);
    let keys: Int64Array =
        (0..rows + 3).map(|_| (rng.u8(..10) > 0).then(|| rng.i64(-500..500))).collect();
    let strings = keys
        .iter()
        .map(|key| key.map(|key| "é".repeat(key.unsigned_abs() as usize % 12) + &key.to_string()));
    let (strings, numbers) =
        (StringViewArray::from_iter(strings), Int64Array::from_iter_values(-3..rows as i64));
    let columns: [(_, ArrayRef, _); 3] = [
        ("key", Arc::new(keys), true),
        ("row", Arc::new(numbers), true),
        ("text", Arc::new(strings), true),
    ];
    RecordBatch::try_from_iter_with_nullable(columns).unwrap().slice(3, rows)
}

fn upload(stream: &Stream, batch: &RecordBatch) -> Pipeline {
    let half = batch.num_rows() / 2;
    let halves = [batch.slice(0, half), batch.slice(half, batch.num_rows() - half)];
    Uploader::new(batch.schema()).upload(stream, &halves).unwrap().0
}

fn fetch(
    stream: &Stream,
    all: impl IntoIterator<Item = Pipeline>,
    types: &[DataType],
) -> RecordBatch {
    let schema = Arc::new(Schema::new(
        types.iter().map(|kind| Field::new("", kind.clone(), true)).collect::<Vec<_>>(),
    ));
    let all = all.into_iter().filter(|pipeline| pipeline.max_len() > 0);
    let pieces: Vec<_> = all
        .flat_map(|pipeline| {
            download(stream, &pipeline.collect(stream).unwrap(), &schema, 1000)
                .unwrap()
                .map(Result::unwrap)
        })
        .collect();
    concat_batches(&schema, &pieces).unwrap()
}

/// Collects `pipeline`, and waits to learn whether an expression failed.
fn collect_checked(stream: &Stream, pipeline: Pipeline) -> Result<Batch> {
    let batch = pipeline.collect(stream)?;
    stream.synchronize().map(|()| batch)
}

/// `expr` for each row, with `columns` as its inputs.
fn evaluate(expr: &Expr, columns: &[ArrayRef]) -> Result<ArrayRef> {
    let stream = stream();
    let columns = columns.iter().map(|column| ("", column.clone(), true));
    let pipeline = upload(&stream, &RecordBatch::try_from_iter_with_nullable(columns)?);
    let values =
        Pipeline::from(&collect_checked(&stream, pipeline.project(std::slice::from_ref(expr)))?);
    Ok(fetch(&stream, [values], std::slice::from_ref(expr.data_type())).column(0).clone())
}

const TYPES: [DataType; 3] = [DataType::Int64, DataType::Int64, DataType::Utf8View];

fn column(index: usize) -> Expr {
    Expr::input(index, &TYPES[index % 3]).unwrap()
}

fn integers(batch: &RecordBatch, index: usize) -> Vec<Option<i64>> {
    batch.column(index).as_primitive::<Int64Type>().iter().collect()
}

#[test]
fn a_filter_keeps_its_rows_in_order() {
    let stream = stream();
    for batch in SIZES.map(table) {
        let least = Expr::literal(Arc::new(Int64Array::from(vec![100]))).unwrap();
        let pipeline = upload(&stream, &batch)
            .filter(&column(0).compare(Comparison::Greater, Zeros::Equal, least).unwrap());
        let expected = filter_record_batch(
            &batch,
            &cmp::gt(batch.column(0), &Int64Array::new_scalar(100)).unwrap(),
        )
        .unwrap();
        assert_eq!(fetch(&stream, [pipeline], &TYPES).columns(), expected.columns());
    }
}

#[test]
fn a_value_past_the_guessed_width_is_kept() {
    let stream = stream();
    let numbers =
        Int64Array::from_iter_values((0..5000).map(|row| if row == 4000 { i64::MIN } else { 1 }));
    let strings = StringArray::from_iter_values(
        (0..5000).map(|row| if row == 4000 { "much longer than the rest" } else { "a" }),
    );
    let batch = RecordBatch::try_from_iter([
        ("n", Arc::new(numbers) as ArrayRef),
        ("s", Arc::new(strings)),
    ])
    .unwrap();
    assert_eq!(
        fetch(&stream, [upload(&stream, &batch)], &[DataType::Int64, DataType::Utf8]).columns(),
        batch.columns()
    );
}

#[test]
fn huge_strings_are_repacked_among_short_ones() {
    let (stream, rng) = (stream(), &mut Rng::with_seed(1));
    let sizes = [8184, 8185, 20, 8192, 0, 30_001, 9000, 13, 5, 100, 16_384, 40];
    let strings = sizes.map(|size| String::from_iter((0..size).map(|_| rng.alphanumeric())));
    let strings: ArrayRef = Arc::new(StringArray::from_iter_values(strings));
    let batch = RecordBatch::try_from_iter([("s", strings)]).unwrap();
    let fetched = fetch(&stream, [upload(&stream, &batch)], &[DataType::Utf8]);
    assert!(fetched.columns() == batch.columns());
}

#[test]
fn small_values_cross_the_link_narrow() {
    let prices = Decimal128Array::from_iter_values(0..10_000);
    let flags = StringViewArray::from_iter_values(["Y"; 10_000]);
    let batch = RecordBatch::try_from_iter([
        ("price", Arc::new(prices) as ArrayRef),
        ("flag", Arc::new(flags)),
    ])
    .unwrap();
    assert_eq!(Uploader::new(batch.schema()).upload(&stream(), &[batch]).unwrap().1, 10_000 * 4);
}

fn add_to(aggregation: &mut Aggregation, stream: &Stream, batch: &RecordBatch) {
    aggregation.add(stream, upload(stream, batch)).unwrap();
    assert!(aggregation.advance(stream, false).unwrap());
}

fn finish(aggregation: &mut Aggregation, stream: &Stream) -> [Pipeline; 1] {
    assert!(aggregation.advance(stream, true).unwrap());
    [aggregation.finish()]
}

#[test]
fn groups_are_summed() {
    let stream = stream();
    let sum = Aggregate::new(AggregateFunction::Sum, vec![column(1)], vec![DataType::Int64]);
    let plan =
        AggregationPlan::new(vec![column(0)], vec![], vec![sum], [Phase::Values; 2]).unwrap();
    let (mut aggregation, mut expected) =
        (Aggregation::new(&stream, Arc::new(plan)).unwrap(), BTreeMap::new());
    for batch in SIZES.map(table) {
        add_to(&mut aggregation, &stream, &batch);
        for (key, row) in integers(&batch, 0).into_iter().zip(integers(&batch, 1)) {
            *expected.entry(key).or_insert(0) += row.unwrap();
        }
    }
    let groups = fetch(&stream, finish(&mut aggregation, &stream), &TYPES[..2]);
    assert_eq!(groups.num_rows(), expected.len());
    assert_eq!(
        integers(&groups, 0)
            .into_iter()
            .zip(integers(&groups, 1).into_iter().flatten())
            .collect::<BTreeMap<_, _>>(),
        expected
    );
}

#[test]
fn many_groups_are_counted() {
    let stream = stream();
    let count = Aggregate::new(AggregateFunction::Count, vec![], vec![DataType::Int64]);
    let plan =
        AggregationPlan::new(vec![column(0)], vec![], vec![count], [Phase::Values; 2]).unwrap();
    let mut aggregation = Aggregation::new(&stream, Arc::new(plan)).unwrap();
    // Each key comes twice in a row and twice more in the next batch, which brings new keys too.
    for keys in [0..20_000, 0..25_000] {
        let keys = Arc::new(Int64Array::from_iter_values(keys.flat_map(|key| [key, key])));
        let batch = RecordBatch::try_from_iter([("key", keys as _)]).unwrap();
        add_to(&mut aggregation, &stream, &batch);
    }
    let groups = fetch(&stream, finish(&mut aggregation, &stream), &TYPES[..2]);
    let mut groups: Vec<_> = integers(&groups, 0).into_iter().zip(integers(&groups, 1)).collect();
    groups.sort();
    let expected = (0..25_000).map(|key| (Some(key), Some(if key < 20_000 { 4 } else { 2 })));
    assert!(groups.into_iter().eq(expected));
}

#[test]
fn a_sort_is_stable_by_integers_and_by_strings() {
    let stream = stream();
    let options = SortOptions { descending: true, nulls_first: false };
    for (batch, key) in itertools::iproduct!(SIZES.map(table), [0, 2]) {
        let mut sorter = Sorter::new(vec![SortKey { value: column(key), options }], None);
        sorter.push(&stream, upload(&stream, &batch)).unwrap();
        let sorted = fetch(&stream, sorter.finish(&stream, 5000).unwrap(), &TYPES);
        let by = [(key, Some(options)), (1, None)]
            .map(|(index, options)| SortColumn { values: batch.column(index).clone(), options });
        assert_eq!(sorted.column(1), &lexsort(&by, None).unwrap()[1]);
    }
}

#[test]
fn a_join_gives_every_pair_in_probe_order() {
    let (stream, build) = (stream(), table(700));
    for (probe, key) in itertools::iproduct!(SIZES[..7].iter().copied().map(table), [0, 2]) {
        let plan = JoinPlan {
            kind: JoinKind::Inner,
            keys: vec![(column(key), column(key))],
            nulls: Nulls::MatchNothing,
            condition: None,
            band: None,
            only_counts: false,
            left_types: TYPES.to_vec(),
            right_types: TYPES.to_vec(),
        };
        let mut left = BufferedBatches::default();
        left.append(&stream, &upload(&stream, &build)).unwrap();
        let join = Arc::new(
            Join::build(&stream, Arc::new(plan), left, stream.memory_pool().new_reservation())
                .unwrap(),
        );
        let pairs = join.probe(&stream, upload(&stream, &probe), 999).unwrap();
        let pairs = fetch(
            &stream,
            pairs.map(|pipeline| pipeline.unwrap().project(&[column(4), column(1)])),
            &TYPES[..2],
        );

        assert!(integers(&pairs, 0).is_sorted());
        let mut actual: Vec<_> = integers(&pairs, 0)
            .into_iter()
            .flatten()
            .zip(integers(&pairs, 1).into_iter().flatten())
            .collect();
        actual.sort();
        let all =
            itertools::iproduct!((0..).zip(integers(&probe, 0)), (0..).zip(integers(&build, 0)));
        let expected: Vec<(i64, i64)> = all
            .filter(|(left, right)| left.1.is_some() && left.1 == right.1)
            .map(|(left, right)| (left.0, right.0))
            .collect();
        assert_eq!(actual, expected);
    }
}

#[test]
fn a_window_aggregates_each_frame() {
    let (stream, batch) = (stream(), table(200));
    let mut plan = WindowPlan::new(vec![], vec![], TYPES.to_vec());
    let frame = Frame { start: Edge::Rows(-70), end: Edge::Rows(0) };
    let value = column(1).cast(&DataType::Float64).unwrap();
    let variance = WindowFunction::Variance { value, is_sample: false, is_stddev: false };
    let functions = [WindowFunction::Sum(column(1)), WindowFunction::Min(column(2)), variance];
    let results = [DataType::Int64, DataType::Utf8View, DataType::Float64];
    for (function, result) in functions.into_iter().zip(&results) {
        plan.add(function, frame.clone(), result.clone()).unwrap();
    }
    let mut windower = Windower::new(Arc::new(plan), 1000);
    assert!(windower.push(&stream, &upload(&stream, &batch)).unwrap().is_empty());
    let output = fetch(&stream, windower.finish(&stream).unwrap(), &[TYPES, results].concat());

    let (sums, minima) = (integers(&output, 3), output.column(4).as_string_view());
    for (row, (sum, minimum)) in sums.into_iter().zip(minima).enumerate() {
        let frame = batch.slice(row.saturating_sub(70), row.min(70) + 1);
        assert_eq!(sum, integers(&frame, 1).into_iter().sum());
        assert_eq!(minimum, frame.column(2).as_string_view().iter().flatten().min());
        let variance = output.column(5).as_primitive::<Float64Type>().value(row);
        assert!((variance - (frame.num_rows().pow(2) - 1) as f64 / 12.0).abs() < 1e-9);
    }
}
