use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Float64Array, Int32Array, Int64Array, StringViewArray};
use datafusion::arrow::compute::{SortColumn, SortOptions, lexsort};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::config::ExtensionOptions;
use datafusion_cuda::{GpuOptions, Haystack};
use fastrand::Rng;

use super::*;

fn options() -> GpuOptions {
    let mut options = GpuOptions::default();
    options.set("device", &test_device()).unwrap();
    options.set("batch_rows", "300").unwrap();
    options
}

fn keys(rng: &mut Rng, rows: usize) -> Vec<ArrayRef> {
    let floats = [
        None,
        Some(f64::NAN),
        Some(-f64::NAN),
        Some(0.0),
        Some(-0.0),
        Some(1.5),
        Some(f64::NEG_INFINITY),
    ];
    let texts = [
        None,
        Some(""),
        Some("a string past twelve bytes"),
        Some("a string past twelve bytes, and more"),
    ];
    vec![
        Arc::new(Float64Array::from_iter((0..rows).map(|_| rng.choice(floats).unwrap()))),
        Arc::new(StringViewArray::from_iter((0..rows).map(|_| rng.choice(texts).unwrap()))),
        Arc::new(Int32Array::from_iter((0..rows).map(|_| rng.bool().then(|| rng.i32(-20..20))))),
    ]
}

#[test]
fn bounds_agree_with_arrows_row_order() {
    for (seed, rows) in (0..).zip([0, 1, 33, 2500]) {
        let rng = &mut Rng::with_seed(seed);
        let orders =
            [(); 3].map(|()| SortOptions { descending: rng.bool(), nulls_first: rng.bool() });
        let by = |columns: Vec<ArrayRef>| {
            Vec::from_iter(
                columns
                    .into_iter()
                    .zip(orders)
                    .map(|(values, order)| SortColumn { values, options: Some(order) }),
            )
        };
        let (sorted, needles) = (lexsort(&by(keys(rng, rows)), None).unwrap(), keys(rng, 700));
        let haystack = Haystack::try_new(&by(sorted.clone()), &options()).unwrap();

        let fields = sorted
            .iter()
            .zip(orders)
            .map(|(column, order)| SortField::new_with_options(column.data_type().clone(), order));
        let converter = RowConverter::new(fields.collect()).unwrap();
        let (sorted, wanted) = (
            converter.convert_columns(&sorted).unwrap(),
            converter.convert_columns(&needles).unwrap(),
        );
        let sorted = Vec::from_iter(sorted.iter());
        let lower = Vec::from_iter(
            wanted.iter().map(|needle| sorted.partition_point(|row| *row < needle) as u32),
        );
        let upper = Vec::from_iter(
            wanted.iter().map(|needle| sorted.partition_point(|row| *row <= needle) as u32),
        );
        assert_eq!(haystack.lower_bound(&needles).unwrap().values(), &lower[..]);
        assert_eq!(haystack.upper_bound(&needles).unwrap().values(), &upper[..]);
        assert!(
            haystack
                .contains(&needles)
                .unwrap()
                .values()
                .iter()
                .eq(lower.iter().zip(&upper).map(|(lower, upper)| lower < upper))
        );
    }
}

#[test]
fn an_unsorted_haystack_or_needles_of_another_type_are_refused() {
    let haystack = |values: Vec<i32>| {
        Haystack::try_new(
            &[SortColumn { values: Arc::new(Int32Array::from(values)), options: None }],
            &options(),
        )
    };
    assert!(
        haystack(vec![1, 2, 5, 4, 3])
            .err()
            .unwrap()
            .to_string()
            .contains("row 3 belongs before row 2")
    );
    let error =
        haystack(vec![1, 2]).unwrap().contains(&[Arc::new(Int64Array::from(vec![1]))]).unwrap_err();
    assert!(error.to_string().contains("the needles are (Int64) but the haystack is (Int32)"));
}

#[tokio::test]
async fn matches_are_counted_without_making_the_pairs() {
    let ctx = session(&test_device()).unwrap();
    let sql = "SELECT count(*) FROM range(100000) i JOIN range(100000) e ON e.value BETWEEN i.value - 100000 AND i.value + 99998";
    // Of ten billion pairs, only the first interval and the last event miss each other.
    assert_eq!(
        run(&ctx, sql).await.unwrap().on_device().unwrap().rows().unwrap(),
        [["9999999999"]]
    );
}

#[tokio::test]
async fn a_condition_with_no_inequality_tries_every_pair() {
    let outcome = same_as_stock(
        &with_table().await,
        "SELECT a.i, b.i FROM t a JOIN (SELECT i FROM t WHERE i < 9) b ON (a.i + b.i) % 5000 = 0",
    )
    .await;
    assert!(outcome.plan_text().contains("GpuNestedLoopJoinExec"));
}
