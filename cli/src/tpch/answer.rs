//! A query's rows, and whether they are right.

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::error::Result;
use datafusion::physical_expr::LexOrdering;
use itertools::Itertools;
use tpchgen::q_and_a::answers_sf1;

type Table = Vec<Vec<String>>;

fn text_rows(
    batches: &[RecordBatch],
    columns: impl Fn(&RecordBatch) -> Result<Vec<ArrayRef>>,
) -> Result<Table> {
    let mut rows = Vec::new();
    for batch in batches {
        let columns = columns(batch)?;
        for row in 0..batch.num_rows() {
            rows.push(
                columns.iter().map(|column| array_value_to_string(column, row)).try_collect()?,
            );
        }
    }
    Ok(rows)
}

fn all_columns(batch: &RecordBatch) -> Result<Vec<ArrayRef>> {
    Ok(batch.columns().to_vec())
}

/// The same rows, in the same order but for ties. Every number in TPC-H is exact.
pub fn equals_stock(
    ours: &[RecordBatch],
    stock: &[RecordBatch],
    ordering: Option<&LexOrdering>,
) -> Result<bool> {
    let keys = |batch: &RecordBatch| {
        let keys = ordering.into_iter().flatten();
        keys.map(|key| key.expr.evaluate(batch)?.into_array(batch.num_rows())).collect()
    };
    let sorted = |batches| {
        text_rows(batches, all_columns).map(|rows| rows.into_iter().sorted().collect_vec())
    };
    Ok(text_rows(ours, keys)? == text_rows(stock, keys)? && sorted(ours)? == sorted(stock)?)
}

/// Compares with the published answer for scale 1.
pub fn is_official(number: u8, ours: &[RecordBatch]) -> Result<bool> {
    let official =
        answers_sf1::answer(number.into()).unwrap_or_default().trim().lines().skip(1).collect_vec();
    let ours = text_rows(ours, all_columns)?;
    let agrees = |(column, (ours, official)): (usize, (&String, &str))| match (number, column) {
        // `tpchgen`'s copy of this answer has lost the last two digits of each part key.
        (11, 0) => ours[..ours.len().saturating_sub(2)] == *official.trim(),
        _ => same_value(ours.trim(), official.trim()),
    };
    let same_row = |(ours, official): (&Vec<String>, &&str)| {
        official.split('|').count() == ours.len()
            && ours.iter().zip(official.split('|')).enumerate().all(agrees)
    };
    Ok(ours.len() == official.len() && ours.iter().zip(&official).all(same_row))
}

/// Published fractions are rounded to two places, and that of query 17 to seven digits.
fn same_value(ours: &str, official: &str) -> bool {
    match (ours.parse::<f64>(), official.parse::<f64>()) {
        (Ok(ours), Ok(value)) if official.contains('.') => {
            (ours - value).abs() <= 0.0051 + value.abs().min(1e6) * 1e-7
        }
        _ => ours == official,
    }
}
