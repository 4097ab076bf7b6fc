//! Medians and covariances over window frames, against each frame computed on its own.

use itertools::Itertools;

use super::feeders::windowed;
use super::*;

const TYPES: [DataType; 3] = [DataType::Int64, DataType::Float64, DataType::Float64];

/// Frames by their edges' offsets in rows, where `None` is unbounded: narrow, wide, often empty, running,
/// to the end, and whole.
const FRAMES: [(Option<i64>, Option<i64>); 6] = [
    (Some(-3), Some(0)),
    (Some(-200), Some(90)),
    (Some(5), Some(6)),
    (None, Some(0)),
    (Some(-1), None),
    (None, None),
];

fn input(index: usize) -> Expr {
    Expr::input(index, &TYPES[index]).unwrap()
}

/// Partitions of very different sizes, and two columns with repeats and nulls.
fn partitioned(rows: usize) -> RecordBatch {
    let rng = &mut Rng::with_seed(rows as u64);
    let partitions = Int64Array::from_iter_values((1..=rows).map(|row| (row.ilog2() / 2).into()));
    let mut floats = || {
        let value = |row| (row > 0 && rng.u8(..5) > 0).then(|| f64::from(rng.i8(..)) / 4.0);
        Arc::new(Float64Array::from_iter((0..rows).map(value)))
    };
    let columns: [ArrayRef; 3] = [Arc::new(partitions), floats(), floats()];
    RecordBatch::try_from_iter_with_nullable(columns.map(|column| ("", column, true))).unwrap()
}

/// Checks `function` against `oracle`, which is given the two columns in a frame.
fn check(function: WindowFunction, oracle: impl Fn(&[(Option<f64>, Option<f64>)]) -> Option<f64>) {
    let stream = stream();
    let sizes = [(1, 1000), (32, 1000), (1100, 300)];
    for ((rows, batch_rows), (start, end)) in itertools::iproduct!(sizes, FRAMES) {
        let batch = partitioned(rows);
        let mut plan = WindowPlan::new(vec![input(0)], vec![], TYPES.to_vec());
        let edge = |offset: Option<i64>| offset.map_or(Edge::Unbounded, Edge::Rows);
        let frame = Frame { start: edge(start), end: edge(end) };
        plan.add(function.clone(), frame, DataType::Float64).unwrap();
        let output = windowed(&stream, Arc::new(plan), vec![upload(&stream, &batch)], batch_rows);
        let result = [Expr::input(3, &DataType::Float64).unwrap()];
        let output =
            fetch(&stream, output.into_iter().map(|all| all.project(&result)), &TYPES[2..]);
        assert_eq!(output.num_rows(), rows);

        let floats = |index: usize| batch.column(index).as_primitive::<Float64Type>();
        let (keys, pairs) = (integers(&batch, 0), floats(1).iter().zip(floats(2)).collect_vec());
        for (row, actual) in output.column(0).as_primitive::<Float64Type>().iter().enumerate() {
            let low = keys.partition_point(|key| *key < keys[row]);
            let high = keys.partition_point(|key| *key <= keys[row]);
            let moved = |by: i64| row.saturating_add_signed(by as isize).clamp(low, high);
            let expected =
                oracle(&pairs[start.map_or(low, moved)..end.map_or(high, |end| moved(end + 1))]);
            let is_close = actual.zip(expected).is_some_and(|(a, b)| (a - b).abs() < 1e-9);
            assert!(
                is_close || actual == expected,
                "{actual:?} for {expected:?} in row {row} of {start:?} to {end:?}"
            );
        }
    }
}

#[test]
fn each_frame_has_its_median() {
    check(WindowFunction::Median(input(1)), |frame| {
        let values = frame.iter().flat_map(|pair| pair.0).sorted_by(f64::total_cmp).collect_vec();
        Some((values[values.len().checked_sub(1)? / 2] + values[values.len() / 2]) / 2.0)
    });
}

#[test]
fn each_frame_has_its_correlation() {
    check(WindowFunction::bivariate("Correlation", input(1), input(2)).unwrap(), |frame| {
        let pairs = frame.iter().flat_map(|&(y, x)| Some([y?, x?])).collect_vec();
        // These sums are exact, as the values are small multiples of a quarter.
        let scatter = |a: usize, b: usize| {
            let sum = |term: &dyn Fn(&[f64; 2]) -> f64| pairs.iter().map(term).sum::<f64>();
            pairs.len() as f64 * sum(&|own| own[a] * own[b])
                - sum(&|own| own[a]) * sum(&|own| own[b])
        };
        let spread = (scatter(0, 0) * scatter(1, 1)).sqrt();
        (spread > 0.0).then(|| scatter(0, 1) / spread)
    });
}
