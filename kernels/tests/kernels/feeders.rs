//! The aggregates that take their rows from a feeder: concatenations, sketches and percentiles.

use std::collections::{BTreeMap, BTreeSet};

use arrow::datatypes::UInt64Type;
use itertools::Itertools;

use super::*;

/// Few enough that a group spans several of a window's batches.
const BATCH_ROWS: usize = 700;

/// Runs `plan` and its feeders as the plan node does. With `spills`, every table's states are drained
/// and merged again.
pub fn run(
    stream: &Arc<Stream>,
    plan: &Arc<AggregationPlan>,
    input: &[Pipeline],
    spills: bool,
) -> Pipeline {
    let mut groups = Aggregation::new(stream, plan.clone()).unwrap();
    let own = plan.reads_input().then(|| (None, input.to_vec()));
    let fed = plan.feeders().iter().enumerate();
    let fed = fed.map(|(index, feeder)| (Some(index), feed(stream, feeder, input, spills)));
    let mut states = Vec::new();
    for (feeder, all) in own.into_iter().chain(fed) {
        for rows in all.into_iter().filter(|rows| rows.max_len() > 0) {
            groups.add_from(stream, feeder, rows).unwrap();
        }
        assert!(groups.advance(stream, true).unwrap());
        states.extend(spills.then(|| groups.drain(stream).unwrap()));
    }
    if spills { run(stream, &plan.merging(), &states, false) } else { groups.finish() }
}

fn feed(stream: &Arc<Stream>, feeder: &Feeder, input: &[Pipeline], spills: bool) -> Vec<Pipeline> {
    let mut all = match &feeder.sink {
        FeederSink::Groups(plan) => vec![run(stream, plan, input, spills)],
        FeederSink::Percentiles(plan) => {
            let mut selector = Selector::new(stream, plan.clone());
            let mut rows = input
                .iter()
                .flat_map(|rows| selector.push(stream, rows.clone()).unwrap())
                .collect_vec();
            let Selected { uncounted, mut counted } = selector.finish(stream).unwrap();
            rows.extend(uncounted);
            counted.push(run(stream, &plan.tally, &rows, spills));
            counted
        }
        FeederSink::Rows(selection) => {
            input.iter().flat_map(|rows| selection.select(stream, rows.clone()).unwrap()).collect()
        }
        FeederSink::Digest(plan) => {
            digested(stream, Digester::new(stream, plan.clone()).unwrap(), input)
        }
    };
    all.retain(|rows| rows.max_len() > 0);
    match &feeder.finalize {
        Finalize::None => all,
        Finalize::Expand(expansion) => {
            let expanded = all.into_iter().flat_map(|rows| expansion.expand(stream, rows).unwrap());
            expanded.chain(expansion.placeholders()).collect()
        }
        Finalize::Window(order, window) => {
            if !order.is_empty() {
                let mut sorter = Sorter::new(order.clone(), None);
                all.into_iter().for_each(|rows| sorter.push(stream, rows).unwrap());
                all = sorter.finish(stream, BATCH_ROWS).unwrap();
            }
            windowed(stream, window.clone(), all, BATCH_ROWS)
        }
    }
}

/// Returns all the centroids that `digester` makes of `input`.
pub fn digested(stream: &Stream, mut digester: Digester, input: &[Pipeline]) -> Vec<Pipeline> {
    let mut all = Vec::new();
    for rows in input {
        let keep = |centroids| {
            all.push(centroids);
            Ok(())
        };
        digester.push(stream, rows.clone(), keep).unwrap();
    }
    all.extend(digester.finish(stream).unwrap());
    all
}

pub fn windowed(
    stream: &Stream,
    plan: Arc<WindowPlan>,
    input: Vec<Pipeline>,
    batch_rows: usize,
) -> Vec<Pipeline> {
    let (mut windower, mut output) = (Windower::new(plan, batch_rows), Vec::new());
    for rows in input.into_iter().flat_map(|rows| rows.split(batch_rows)) {
        output.extend(windower.push(stream, &rows).unwrap());
    }
    output.extend(windower.finish(stream).unwrap());
    output
}

/// The groups of a test: none, those of column 0, or both as grouping sets.
#[derive(Clone, Copy, PartialEq)]
pub enum Grouping {
    None,
    ByKey,
    Rollup,
}

/// A group's key. The outer `None` is the group of all rows.
pub type Key = Option<Option<i64>>;

/// Returns the key of each group, and the columns of `calls`.
pub fn aggregated(
    batch: &RecordBatch,
    grouping: Grouping,
    calls: &[Aggregate],
    spills: bool,
) -> (Vec<Key>, Vec<ArrayRef>) {
    let keys = if grouping == Grouping::None { vec![] } else { vec![column(0)] };
    let sets = [false, true].map(|omits| GroupingSet { omits: vec![omits], id: omits.into() });
    let sets = if grouping == Grouping::Rollup { sets.to_vec() } else { vec![] };
    let mut types = [DataType::Int64, DataType::UInt64][..keys.len() + sets.len() / 2].to_vec();
    let width = types.len();
    types.extend(calls.iter().map(|call| call.output[0].clone()));

    let stream = stream();
    let plan = AggregationPlan::new(keys, sets, calls.to_vec(), [Phase::Values; 2]).unwrap();
    let input = upload(&stream, batch).split(BATCH_ROWS * 3);
    let groups = fetch(&stream, [run(&stream, &Arc::new(plan), &input, spills)], &types);
    let keys = (0..groups.num_rows()).map(|row| match grouping {
        Grouping::None => None,
        Grouping::Rollup if groups.column(1).as_primitive::<UInt64Type>().value(row) == 1 => None,
        _ => {
            let keys = groups.column(0).as_primitive::<Int64Type>();
            Some(keys.is_valid(row).then(|| keys.value(row)))
        }
    });
    (keys.collect(), groups.columns()[width..].to_vec())
}

/// Returns the rows of each group.
pub fn members(batch: &RecordBatch, grouping: Grouping) -> BTreeMap<Key, Vec<usize>> {
    let mut groups = BTreeMap::<Key, Vec<usize>>::new();
    if grouping != Grouping::ByKey {
        groups.insert(None, (0..batch.num_rows()).collect());
    }
    if grouping != Grouping::None {
        for (row, key) in integers(batch, 0).into_iter().enumerate() {
            groups.entry(Some(key)).or_default().push(row);
        }
    }
    groups
}

/// A skewed key, a number, and a string that may be empty or long. Key 3 has only null strings.
fn skewed(rows: usize) -> RecordBatch {
    let rng = &mut Rng::with_seed(rows as u64);
    // The first row is the widest and the second is null, so that all sizes have one form.
    let mut optional = |row: usize, most: f64, power: i32| match row {
        0 => Some(most as i64),
        _ => (row > 1 && rng.u8(..10) > 0).then(|| (most * rng.f64().powi(power)) as i64),
    };
    let keys: Int64Array = (0..rows).map(|row| optional(row, 100.0, 8)).collect();
    let numbers: Int64Array = (0..rows).map(|row| optional(row, 100.0, 1)).collect();
    let strings = keys.iter().enumerate().map(|(row, key)| {
        let size = optional(row, 60.0, 4).filter(|_| key != Some(3))? as usize;
        Some("aé€bcd".chars().cycle().skip(row % 5).take(size).collect::<String>())
    });
    let strings = StringViewArray::from_iter(strings);
    let columns: [ArrayRef; 3] = [Arc::new(keys), Arc::new(numbers), Arc::new(strings)];
    RecordBatch::try_from_iter_with_nullable(columns.map(|column| ("", column, true))).unwrap()
}

fn string_agg(separator: &str) -> Aggregate {
    let separator = Expr::literal(Arc::new(StringArray::from(vec![separator]))).unwrap();
    Aggregate::new(
        AggregateFunction::StringAgg,
        vec![separator, column(2)],
        vec![DataType::LargeUtf8],
    )
}

fn descending(index: usize) -> Vec<SortKey> {
    vec![SortKey { value: column(index), options: SortOptions::default().desc().nulls_last() }]
}

/// Checks `call` against `arrange`, which puts a group's numbers and strings in order.
fn check_string_agg(
    call: impl Fn(&str) -> Aggregate,
    cases: &[(Grouping, usize, &str)],
    arrange: impl Fn(&mut Vec<(Option<i64>, &str)>),
) {
    for &(grouping, rows, separator) in cases {
        let batch = skewed(rows);
        let (numbers, strings) = (integers(&batch, 1), batch.column(2).as_string_view());
        let expected = members(&batch, grouping).into_iter().map(|(key, rows)| {
            let rows = rows.into_iter().filter(|&row| strings.is_valid(row));
            let mut rows = rows.map(|row| (numbers[row], strings.value(row))).collect_vec();
            arrange(&mut rows);
            (key, (!rows.is_empty()).then(|| rows.iter().map(|row| row.1).join(separator)))
        });
        let (keys, results) = aggregated(&batch, grouping, &[call(separator)], rows == 33);
        let results = results[0].as_string::<i64>().iter().map(|own| own.map(String::from));
        assert!(keys.into_iter().zip(results).sorted().eq(expected), "{rows} rows, {separator:?}");
    }
}

#[test]
fn strings_are_concatenated_in_the_order_of_the_input() {
    let sizes = [(0, ","), (33, ""), (3073, ""), (3073, ", "), (200, "a separator of many words")];
    let cases = itertools::iproduct!([Grouping::None, Grouping::ByKey], sizes);
    let cases = cases.map(|(grouping, (rows, separator))| (grouping, rows, separator));
    check_string_agg(string_agg, &cases.collect_vec(), |_| {});
}

#[test]
fn strings_are_concatenated_in_a_stable_order_in_each_grouping_set() {
    let call = |separator: &str| Aggregate { order_by: descending(1), ..string_agg(separator) };
    let cases = [0, 1500].map(|rows| (Grouping::Rollup, rows, "|"));
    check_string_agg(call, &cases, |rows| rows.sort_by_key(|row| std::cmp::Reverse(row.0)));
}

#[test]
fn distinct_strings_are_concatenated_once() {
    let call = |separator: &str| Aggregate {
        is_distinct: true,
        order_by: descending(2),
        ..string_agg(separator)
    };
    check_string_agg(call, &[(Grouping::ByKey, 3073, "|")], |rows| {
        rows.sort_by_key(|row| std::cmp::Reverse(row.1));
        rows.dedup_by_key(|row| row.1);
    });
}

#[test]
fn a_concatenation_past_the_longest_string_is_refused_before_it_is_built() {
    let stream = stream();
    let mut plan = WindowPlan::new(vec![], vec![], TYPES.to_vec());
    let separator = "-".repeat(1 << 20).into();
    let function = WindowFunction::Concatenation { value: column(2), separator };
    let frame = Frame { start: Edge::Unbounded, end: Edge::Unbounded };
    plan.add(function, frame, DataType::Utf8View).unwrap();
    let mut windower = Windower::new(Arc::new(plan), 1 << 20);
    windower.push(&stream, &upload(&stream, &skewed(3073))).unwrap();
    assert!(matches!(windower.finish(&stream), Err(Error::TooLarge(why)) if why.contains("2 GiB")));
}

fn approx_distinct(index: usize) -> Aggregate {
    Aggregate::new(AggregateFunction::ApproxDistinct, vec![column(index)], vec![DataType::UInt64])
}

#[test]
fn a_sketch_counts_few_values_exactly() {
    for (rows, grouping, spills) in [
        (0, Grouping::Rollup, false),
        (3073, Grouping::Rollup, false),
        (3073, Grouping::ByKey, true),
    ] {
        let batch = skewed(rows);
        let strings = batch.column(2).as_string_view().iter().collect_vec();
        let expected = members(&batch, grouping).into_iter().map(|(key, rows)| {
            (key, BTreeSet::from_iter(rows.into_iter().flat_map(|row| strings[row])).len() as u64)
        });
        let (keys, counts) = aggregated(&batch, grouping, &[approx_distinct(2)], spills);
        let counts = counts[0].as_primitive::<UInt64Type>().values().to_vec();
        assert_eq!(keys.into_iter().zip(counts).sorted().collect_vec(), expected.collect_vec());
    }
}

#[test]
fn a_sketch_counts_many_values_closely() {
    // Consecutive integers and multiples of a power of two are what a weak hash fails on.
    for (count, step) in [(5000, 1), (20_000, 1 << 32), (100_000, 1)] {
        let values = (0..count).chain(0..count / 5).map(|value| (1 << 50) + value * step);
        let values: ArrayRef = Arc::new(Int64Array::from_iter_values(values));
        let batch = RecordBatch::try_from_iter([("", values)]).unwrap();
        let (_, counts) = aggregated(&batch, Grouping::None, &[approx_distinct(0)], false);
        let estimate = counts[0].as_primitive::<UInt64Type>().value(0);
        assert!((estimate as f64 / count as f64 - 1.0).abs() < 0.02, "{estimate} for {count}");
    }
}

#[test]
fn an_approximate_percentile_interpolates_between_neighbours() {
    let (batch, fractions) = (skewed(1000), [0.0, 0.07, 0.5, 0.95, 1.0]);
    let (numbers, groups) = (integers(&batch, 1), members(&batch, Grouping::ByKey));
    for fraction in fractions {
        let given = Expr::literal(Arc::new(Float64Array::from(vec![fraction]))).unwrap();
        let arguments = vec![given, column(1).cast(&DataType::Float64).unwrap()];
        let call =
            Aggregate::new(AggregateFunction::ApproxPercentile, arguments, vec![DataType::Float64]);
        let (keys, results) = aggregated(&batch, Grouping::ByKey, &[call], false);
        assert_eq!(keys.len(), groups.len());
        for (key, result) in keys.iter().zip(results[0].as_primitive::<Float64Type>()) {
            let values = groups[key].iter().flat_map(|&row| numbers[row]).sorted();
            let values = values.map(|value| value as f64).collect_vec();
            let expected = values.len().checked_sub(1).map(|last| {
                let rank = fraction * values.len() as f64;
                let place = (rank as usize).min(last);
                let (before, after) = (place.saturating_sub(1), (place + 1).min(last));
                let slope = (values[after] - values[before]) / (after - before).max(1) as f64;
                (values[place] + (rank - place as f64 - 0.5) * slope)
                    .clamp(values[before], values[after])
            });
            assert_eq!(result, expected, "{fraction} of {values:?}");
        }
    }
}

#[test]
fn a_median_of_many_distinct_values_sorts_few_of_them() {
    const ROWS: usize = 70_001;
    let values: ArrayRef =
        Arc::new(Float64Array::from_iter_values((0..ROWS).map(|row| (row * 7919 % ROWS) as f64)));
    let batch = RecordBatch::try_from_iter([("value", values)]).unwrap();
    let median = [Aggregate::new(
        AggregateFunction::Median,
        vec![Expr::input(0, &DataType::Float64).unwrap()],
        vec![DataType::Float64],
    )];
    let (_, results) = aggregated(&batch, Grouping::None, &median, false);
    assert_eq!(results[0].as_primitive::<Float64Type>().value(0), 35_000.0);

    let plan =
        AggregationPlan::new(Vec::new(), Vec::new(), median.to_vec(), [Phase::Values; 2]).unwrap();
    let stream = stream();
    let fed = feed(&stream, &plan.feeders()[0], &[upload(&stream, &batch)], false);
    assert!(fed.iter().map(Pipeline::max_len).sum::<usize>() < ROWS / 20);
}
