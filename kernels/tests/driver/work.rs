//! Small pieces of work, each of which checks its own answer.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Int64Type, Schema};
use datafusion_cuda_kernels::*;
use itertools::Itertools;

/// Makes a number too wide for staging to narrow, so that a row takes 8 bytes.
pub const WIDE: i64 = 1 << 40;

pub fn upload_columns(
    stream: &Stream,
    columns: impl IntoIterator<Item = ArrayRef>,
) -> Result<Pipeline> {
    let batch = RecordBatch::try_from_iter(columns.into_iter().map(|column| ("", column)))?;
    Ok(Uploader::new(batch.schema()).upload(stream, &[batch])?.0)
}

pub fn upload(stream: &Stream, values: impl IntoIterator<Item = i64>) -> Result<Pipeline> {
    upload_columns(stream, [Arc::new(Int64Array::from_iter_values(values)) as _])
}

fn wide_values(bytes: usize) -> impl Iterator<Item = i64> {
    WIDE..WIDE + bytes as i64 / 8
}

/// Uploads a column that takes `bytes`.
pub fn occupy(stream: &Stream, bytes: usize) -> Pipeline {
    upload(stream, wide_values(bytes)).unwrap()
}

/// Checks a column that [`occupy`] made.
pub fn check_occupant(stream: &Stream, pipeline: Pipeline) {
    let bytes = pipeline.max_len() * 8;
    assert!(fetch(stream, [pipeline], 0).unwrap().into_iter().eq(wide_values(bytes)));
}

fn number(index: usize) -> Expr {
    Expr::input(index, &DataType::Int64).unwrap()
}

/// Downloads one column.
pub fn fetch(
    stream: &Stream,
    all: impl IntoIterator<Item = Pipeline>,
    column: usize,
) -> Result<Vec<i64>> {
    let schema = Arc::new(Schema::new(vec![Field::new("", DataType::Int64, true)]));
    let mut values = Vec::new();
    for pipeline in all.into_iter().filter(|pipeline| pipeline.max_len() > 0) {
        let batch = pipeline.project(&[number(column)]).collect(stream)?;
        for piece in download(stream, &batch, &schema, usize::MAX >> 1)? {
            values.extend(piece?.column(0).as_primitive::<Int64Type>().values());
        }
    }
    Ok(values)
}

/// Uses status words and a look-back chain.
pub fn filter(stream: &Stream) -> Result<()> {
    let least = Expr::literal(Arc::new(Int64Array::from(vec![1000]))).unwrap();
    let test = number(0).compare(Comparison::Greater, Zeros::Equal, least).unwrap();
    let kept = fetch(stream, [upload(stream, 0..5000)?.filter(&test)], 0)?;
    assert!(kept.into_iter().eq(1001..5000));
    Ok(())
}

/// Uses group records, and rehashes them.
pub fn aggregate(stream: &Stream) -> Result<()> {
    let sum = Aggregate::new(AggregateFunction::Sum, vec![number(0)], vec![DataType::Int64]);
    let plan =
        AggregationPlan::new(vec![number(0)], vec![], vec![sum], [Phase::Values; 2]).unwrap();
    let mut aggregation = Aggregation::new(stream, Arc::new(plan))?;
    for keys in [0..100, 0..300] {
        aggregation.add(stream, upload(stream, keys)?)?;
        assert!(aggregation.advance(stream, true)?);
    }
    let sums = fetch(stream, [aggregation.finish()], 1)?;
    let expected = (0..300).map(|key| if key < 100 { 2 * key } else { key });
    assert!(sums.into_iter().sorted().eq(expected.sorted()));
    Ok(())
}

/// Sums 64 columns for each of 500 groups, and takes the groups out whenever they have no room.
pub fn wide_aggregate(stream: &Stream) -> Result<()> {
    const SUMS: usize = 64;
    let sum =
        |index| Aggregate::new(AggregateFunction::Sum, vec![number(index)], vec![DataType::Int64]);
    let sums = (1..=SUMS).map(sum).collect();
    let plan =
        Arc::new(AggregationPlan::new(vec![number(0)], vec![], sums, [Phase::Values; 2]).unwrap());
    let column =
        |factor| Arc::new(Int64Array::from_iter_values((0..500).map(|key| key * factor))) as _;
    let (mut aggregation, mut last_sums) = (Aggregation::new(stream, plan)?, Vec::new());
    aggregation.add(stream, upload_columns(stream, (1..=SUMS as i64 + 1).map(column))?)?;
    loop {
        let is_done = aggregation.advance(stream, true)?;
        last_sums.extend(fetch(stream, [aggregation.finish()], SUMS)?);
        if is_done {
            break;
        }
        aggregation.drain(stream)?;
    }
    assert!(last_sums.into_iter().sorted().eq((0..500).map(|key| key * (SUMS as i64 + 1))));
    Ok(())
}

/// Uses the radix sort's bits and scans, and the common prefixes of long strings.
pub fn sort(stream: &Stream) -> Result<()> {
    let strings = (0..600).map(|row| format!("a long common prefix {:03}", 599 - row));
    let columns: [ArrayRef; 2] = [
        Arc::new(StringArray::from_iter_values(strings)),
        Arc::new(Int64Array::from_iter_values(0..600)),
    ];
    let value = Expr::input(0, &DataType::Utf8).unwrap();
    let mut sorter = Sorter::new(vec![SortKey { value, options: Default::default() }], None);
    sorter.push(stream, upload_columns(stream, columns)?)?;
    assert!(fetch(stream, sorter.finish(stream, 1000)?, 1)?.into_iter().eq((0..600).rev()));
    Ok(())
}

/// Uses a join's slots, its runtime filter, its lists of repeated keys and its match flags.
pub fn join(stream: &Arc<Stream>, keys: &[i64]) -> Result<()> {
    let plan = JoinPlan {
        kind: JoinKind::Left,
        keys: vec![(number(0), number(0))],
        nulls: Nulls::MatchNothing,
        condition: None,
        band: None,
        only_counts: false,
        left_types: vec![DataType::Int64],
        right_types: vec![DataType::Int64],
    };
    let mut left = BufferedBatches::default();
    left.append(stream, &upload(stream, keys.iter().copied())?)?;
    let mut join =
        Join::build(stream, Arc::new(plan), left, stream.memory_pool().new_reservation())?;
    let mut probe = upload(stream, keys.iter().copied().unique().step_by(2))?;
    for runtime_filter in join.runtime_filters(stream, 0.01)? {
        probe = probe.filter(&runtime_filter.predicate);
    }
    let join = Arc::new(join);
    let matched: Vec<_> = join.probe(stream, probe, 1000)?.try_collect()?;
    let matched = fetch(stream, matched, 0)?;
    let unmatched = fetch(stream, join.finish(1000), 0)?;
    let probed: std::collections::HashSet<_> = keys.iter().unique().step_by(2).collect();
    let expected: (Vec<i64>, Vec<i64>) = keys.iter().sorted().partition(|key| probed.contains(key));
    assert_eq!(
        (matched.into_iter().sorted().collect(), unmatched.into_iter().sorted().collect()),
        expected
    );
    Ok(())
}

/// Keys that are too far apart for a slot each.
pub fn sparse_keys(count: i64) -> Vec<i64> {
    (0..count).map(|key| key * WIDE).collect()
}

/// Every algorithm that uses atomics.
pub fn everything(stream: &Arc<Stream>) -> Result<()> {
    filter(stream)?;
    aggregate(stream)?;
    sort(stream)?;
    join(stream, &sparse_keys(500))?;
    join(stream, &(0..500).map(|row| row / 2).collect_vec())
}
