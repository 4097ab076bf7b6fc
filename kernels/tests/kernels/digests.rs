//! Approximate percentiles of more values than are kept apart.

use itertools::Itertools;

use super::feeders::{Grouping, aggregated, digested, members, run};
use super::*;

const FRACTIONS: [f64; 7] = [0.0, 0.001, 0.1, 0.5, 0.77, 0.999, 1.0];

/// Enough distinct values for one compression, and some more.
const ROWS: usize = 300_000;

fn percentile(fraction: f64) -> Aggregate {
    let fraction = Expr::literal(Arc::new(Float64Array::from(vec![fraction]))).unwrap();
    let arguments = vec![fraction, Expr::input(1, &DataType::Float64).unwrap()];
    Aggregate::new(AggregateFunction::ApproxPercentile, arguments, vec![DataType::Float64])
}

/// Returns a call for each of [`FRACTIONS`], which share one digest.
fn percentiles() -> [Aggregate; 7] {
    let mut calls = FRACTIONS.map(percentile);
    let value = calls[0].arguments[1].clone();
    calls.iter_mut().for_each(|call| call.arguments[1] = value.clone());
    calls
}

fn batch_of(rows: impl Iterator<Item = (i64, Option<f64>)>) -> RecordBatch {
    let (keys, values): (Vec<_>, Vec<_>) = rows.unzip();
    let columns: [ArrayRef; 2] =
        [Arc::new(Int64Array::from(keys)), Arc::new(Float64Array::from(values))];
    RecordBatch::try_from_iter_with_nullable(columns.map(|column| ("", column, true))).unwrap()
}

/// Returns how many ranks lie between `estimate` and the percentile of the `sorted` values.
fn rank_error(sorted: &[f64], fraction: f64, estimate: f64) -> f64 {
    let below = sorted.partition_point(|value| *value < estimate) as f64;
    let through = sorted.partition_point(|value| *value <= estimate) as f64;
    let wanted = fraction * sorted.len() as f64;
    (below - wanted).max(wanted - through).max(0.0)
}

/// Groups 0 to 4 are large and each awkward in its own way, 5 has only nulls, and the rest are tiny.
fn awkward() -> RecordBatch {
    let rng = &mut Rng::with_seed(1);
    batch_of((0..ROWS + ROWS / 4).map(|row| {
        let key = [0, 0, 0, 1, 1, 2, 3, 4, 6 + rng.i64(0..3000)][row % 9];
        let value = match key {
            _ if row % 1000 == 0 => return (5 * (row as i64 / 1000 % 2), None),
            0 => 1e9 + rng.f64(),
            1 if row % 5000 == 1 => f64::INFINITY,
            1 if row % 500 == 1 => -1e308 * rng.f64(),
            1 => 1.7e18 + 1e3 * row as f64,
            2 => (40.0 * rng.f64()).exp(),
            3 if rng.u8(..10) < 4 => 0.1,
            _ => rng.f64().powi(3),
        };
        (key, Some(value))
    }))
}

#[test]
fn an_estimate_is_near_in_rank_whatever_the_values_and_the_groups() {
    let batch = awkward();
    let (values, groups) =
        (batch.column(1).as_primitive::<Float64Type>(), members(&batch, Grouping::Rollup));
    let (keys, results) = aggregated(&batch, Grouping::Rollup, &percentiles(), false);
    assert_eq!(keys.len(), groups.len());
    for (row, key) in keys.iter().enumerate() {
        let own = groups[key].iter().filter(|&&row| values.is_valid(row));
        let sorted = own.map(|&row| values.value(row)).sorted_by(f64::total_cmp).collect_vec();
        for (fraction, estimates) in FRACTIONS.into_iter().zip(&results) {
            assert_eq!(estimates.is_null(row), sorted.is_empty());
            let error =
                rank_error(&sorted, fraction, estimates.as_primitive::<Float64Type>().value(row));
            // That is the share of the ranks that one of DataFusion's 100 centroids may take there.
            let centroid = (8.0 * fraction.min(1.0 - fraction)).sqrt() / 100.0;
            let allowed = centroid * sorted.len() as f64 + f64::from(centroid > 0.0);
            assert!(
                error <= allowed,
                "{error} ranks of {} for {fraction} in {key:?}",
                sorted.len()
            );
        }
    }
}

/// Returns the weights of the centroids that `call` makes of `batches`.
fn weights(stream: &Stream, call: Aggregate, batches: &[RecordBatch]) -> Vec<i64> {
    let plan = AggregationPlan::new(vec![], vec![], vec![call], [Phase::Values; 2]).unwrap();
    let FeederSink::Digest(plan) = &plan.feeders()[0].sink else { panic!("it has no digest") };
    let input = batches.iter().map(|batch| upload(stream, batch)).collect_vec();
    let all = digested(stream, Digester::new(stream, plan.clone()).unwrap(), &input);
    let centroids = fetch(stream, all, &[DataType::Float64, DataType::Int64, DataType::Boolean]);
    integers(&centroids, 1).into_iter().flatten().collect()
}

fn distinct_values(rows: usize) -> RecordBatch {
    batch_of((0..rows).map(|row| (0, Some((row as f64).sin()))))
}

#[test]
fn a_digest_has_twice_the_centroids_that_are_asked_for() {
    let (stream, batch) = (stream(), distinct_values(ROWS));
    let mut call = percentile(0.5);
    call.arguments.insert(1, Expr::literal(Arc::new(Int64Array::from(vec![300]))).unwrap());
    let batches = [batch.clone(), batch.slice(0, 100), batch.slice(0, 100)];
    let weights = weights(&stream, call, &batches);
    assert!((500..=603).contains(&weights.len()), "{} centroids", weights.len());
    assert_eq!(weights.iter().sum::<i64>(), ROWS as i64 + 200);
}

#[test]
fn values_that_repeat_are_never_merged() {
    let (stream, batch) = (stream(), distinct_values(5000));
    let weights = weights(&stream, percentile(0.5), &vec![batch; 4]);
    assert_eq!(weights, [4; 5000]);
}

#[test]
fn long_keys_and_single_precision_survive_a_compression() {
    let names = ["the first of two long names", "the second of two long names"];
    let keys = StringViewArray::from_iter_values((0..ROWS).map(|row| names[row % 2]));
    let values = (0..ROWS).map(|row| (row * 7919 % ROWS + row % 2 * ROWS) as f32);
    let columns: [ArrayRef; 2] = [Arc::new(keys), Arc::new(Float32Array::from_iter_values(values))];
    let batch = RecordBatch::try_from_iter(columns.map(|column| ("", column))).unwrap();
    let types = [DataType::Utf8View, DataType::Float32];
    let [key, value] = [0, 1].map(|index| Expr::input(index, &types[index]).unwrap());
    let median = Aggregate::new(AggregateFunction::ApproxMedian, vec![value], types[1..].to_vec());
    let plan = AggregationPlan::new(vec![key], vec![], vec![median], [Phase::Values; 2]);
    let (plan, stream) = (Arc::new(plan.unwrap()), stream());

    let groups = fetch(&stream, [run(&stream, &plan, &[upload(&stream, &batch)], false)], &types);
    assert_eq!(groups.num_rows(), 2);
    let medians = groups.column(1).as_primitive::<arrow::datatypes::Float32Type>().values();
    for (name, median) in groups.column(0).as_string_view().iter().zip(medians) {
        let group = names.iter().position(|&own| Some(own) == name).unwrap();
        assert!((median / ROWS as f32 - group as f32 - 0.5).abs() < 1e-4, "{median}");
    }
}
