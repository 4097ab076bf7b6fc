//! Estimates for the leaves of a plan: from statistics, which have what Parquet's footers say, from the ranges
//! and dictionaries of cached columns, and from samples of memory tables.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::concat;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::functions_table::generate_series::GenericSeriesState;
use datafusion::logical_expr::Accumulator;
use datafusion::physical_plan::memory::LazyMemoryExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion_cuda_kernels::{ResidentColumn, Uploader, value_type};
use itertools::Itertools;

use super::selectivity::{hashes_of, number};
use crate::exec::CachedTableExec;
use crate::plan::{ColumnEstimate, Estimate, GpuExec, Trust};
use crate::stock::{Plan, file_scan, memory_table, parquet_scan, sample_of};

/// A source that tells nothing is taken to be large enough for the device.
const ASSUMED_ROWS: f64 = 4e6;

/// A file without statistics, such as CSV, is taken to have a value in this many bytes.
const FILE_BYTES_PER_VALUE: f64 = 6.0;

/// One slice of a sample may have a single value, which then says little of the other rows.
const MIN_COMMON_SHARE: f64 = 0.25;

/// A string's view, which holds a short one whole.
const VIEW_BYTES: f64 = 16.0;

fn statistics(source: &Plan) -> Option<Arc<Statistics>> {
    StatisticsContext::new().compute(source.as_ref(), &StatisticsArgs::new()).ok()
}

/// Returns the rows that a source says it has. A memory table's statistics would visit every array.
pub(crate) fn counted_rows(source: &Plan) -> Option<usize> {
    match memory_table(source).filter(|_| source.fetch().is_none()) {
        Some(table) => Some(table.partitions().iter().flatten().map(RecordBatch::num_rows).sum()),
        None => statistics(source)?.num_rows.get_value().copied(),
    }
}

pub(super) fn of_source(source: &Plan) -> Arc<Estimate> {
    let cached = source.downcast_ref::<CachedTableExec>().map(|table| &table.island);
    if let Some(node) = cached.or(source.downcast_ref::<GpuExec>()) {
        return node.estimate.clone();
    }
    let schema = source.schema();
    let estimate = of_samples(source).or_else(|| of_statistics(source));
    let Some(mut estimate) = estimate else {
        let unknown = || Estimate::of_rows(ASSUMED_ROWS, Trust::Guessed, &schema);
        return Arc::new(
            of_series(source).or_else(|| of_file_sizes(source)).unwrap_or_else(unknown),
        );
    };
    for (column, field) in estimate.columns.iter_mut().zip(schema.fields()) {
        add_bounds(column, value_type(field.data_type()), estimate.rows);
    }
    Arc::new(estimate)
}

fn of_samples(source: &Plan) -> Option<Estimate> {
    let rows = memory_table(source).and_then(|_| counted_rows(source))? as f64;
    let mut estimate = Estimate::of_rows(rows, Trust::Exact, &source.schema());
    for (index, column) in estimate.columns.iter_mut().enumerate() {
        sample_of(source, index).and_then(|sample| add_sample(column, &sample, rows));
    }
    Some(estimate)
}

fn of_statistics(source: &Plan) -> Option<Estimate> {
    let (schema, known) = (source.schema(), statistics(source)?);
    let rows = *known.num_rows.get_value()? as f64;
    let trust = if known.num_rows.is_exact() == Some(true) { Trust::Exact } else { Trust::Derived };
    let mut estimate = Estimate::of_rows(rows, trust, &schema);
    let columns = estimate.columns.iter_mut().zip(&known.column_statistics).zip(schema.fields());
    for ((column, known), field) in columns.filter(|_| rows > 0.0) {
        let data_type = value_type(field.data_type());
        add_statistics(column, known, rows);
        if data_type.primitive_width().is_none() && parquet_scan(source).is_some() {
            add_encoded_size(column, known, data_type, rows);
        }
    }
    Some(estimate)
}

/// Returns the estimate for some columns of a cached table.
pub(crate) fn of_cached(rows: usize, schema: &Schema, columns: &[ResidentColumn]) -> Estimate {
    let mut estimate = Estimate::of_rows(rows as f64, Trust::Exact, schema);
    for ((column, cached), field) in estimate.columns.iter_mut().zip(columns).zip(schema.fields()) {
        let end = |end: ArrayRef| number(&ScalarValue::try_from_array(&end, 0).ok()?);
        column.range = cached.range().and_then(|ends| range_of(ends.map(end)));
        column.distinct = cached.dictionary_len().map(|len| len.max(1) as f64).or(column.distinct);
        add_bounds(column, value_type(field.data_type()), rows as f64);
    }
    estimate
}

fn range_of([least, greatest]: [Option<f64>; 2]) -> Option<[f64; 2]> {
    Some([least?, greatest?]).filter(|[least, greatest]| least <= greatest)
}

fn of_series(source: &Plan) -> Option<Estimate> {
    let generator = source.downcast_ref::<LazyMemoryExec>()?.generators().first()?.read();
    let series = generator.as_any().downcast_ref::<GenericSeriesState<i64>>()?;
    let [start, end, step] =
        [series.start(), series.end(), series.step()].map(|number| *number as f64);
    let rows = ((end - start) / step + f64::from(series.include_end())).ceil().max(0.0);
    let mut estimate = Estimate::of_rows(rows, Trust::Derived, &source.schema());
    for column in &mut estimate.columns {
        (column.distinct, column.range) =
            (Some(rows.max(1.0)), Some([start.min(end), start.max(end)]));
    }
    Some(estimate)
}

fn of_file_sizes(source: &Plan) -> Option<Estimate> {
    let scan = file_scan(source)?;
    let files = scan.file_groups.iter().flat_map(|group| group.iter());
    let bytes = files.map(|file| file.effective_size() as f64).sum::<f64>();
    let values = scan.file_schema().fields().len().max(1) as f64;
    Some(Estimate::of_rows(bytes / FILE_BYTES_PER_VALUE / values, Trust::Derived, &source.schema()))
}

fn add_statistics(column: &mut ColumnEstimate, known: &ColumnStatistics, rows: f64) {
    column.range =
        range_of([&known.min_value, &known.max_value].map(|end| number(end.get_value()?)));
    column.nulls =
        known.null_count.get_value().map_or(0.0, |&nulls| (nulls as f64 / rows).min(1.0));
    let distinct = known.distinct_count.get_value().map(|&count| count.max(1) as f64);
    column.distinct = distinct.or(column.distinct);
}

/// A Parquet column that takes few bits a row must be codes, and has about as many values as they tell apart.
fn add_encoded_size(
    column: &mut ColumnEstimate,
    known: &ColumnStatistics,
    data_type: &DataType,
    rows: f64,
) {
    const MAX_CODE_BITS: f64 = 16.0;
    let Some(bytes) = known.byte_size.get_value().map(|&bytes| bytes as f64 / rows) else { return };
    if data_type.is_nested() {
        column.bytes = column.bytes.max(bytes);
    } else if bytes * 8.0 <= MAX_CODE_BITS {
        column.distinct = column.distinct.or(Some((bytes * 8.0).exp2().clamp(2.0, rows.max(2.0))));
        column.bytes = VIEW_BYTES;
    } else {
        column.bytes = VIEW_BYTES + bytes;
    }
}

/// The slices of a sample have neighbouring rows, which often repeat a value that occurs nowhere else. So each
/// run of equal values counts as one draw, and Chao's estimator tells from the values that were drawn once and
/// twice how many were missed.
fn add_sample(column: &mut ColumnEstimate, sample: &[ArrayRef], rows: f64) -> Option<()> {
    sample.first().filter(|slice| !value_type(slice.data_type()).is_nested())?;
    let values = concat(&sample.iter().map(AsRef::as_ref).collect_vec())
        .ok()
        .filter(|all| !all.is_empty())?;
    let (mut hashes, size) = (hashes_of(&values)?, values.len() as f64);
    column.nulls = values.logical_null_count() as f64 / size;
    let counted = hashes.iter().copied().sorted_unstable().dedup_with_count();
    let commonest = counted.max().map(|(count, hash)| (hash, count as f64 / size));
    column.commonest = commonest.filter(|&(_, share)| share > MIN_COMMON_SHARE);
    hashes.dedup();
    let most = rows * hashes.len() as f64 / size;
    let counts = hashes
        .into_iter()
        .sorted_unstable()
        .dedup_with_count()
        .map(|(count, _)| count)
        .collect_vec();
    let [once, twice] =
        [1, 2].map(|times| counts.iter().filter(|&&count| count == times).count() as f64);
    let mut missed = once * (once - 1.0).max(0.0) / (2.0 * twice + 2.0);
    if twice == 0.0 && once > 8.0 {
        missed = most;
    } else if once > size / 8.0 && counts.iter().any(|&count| count > 4) && once > 4.0 * twice {
        // That is only a lower bound, and far too low for a long tail behind a few common values.
        missed = (missed * rows * once / size).sqrt();
    }
    column.distinct = Some((counts.len() as f64 + missed).min(most).max(1.0));
    if value_type(values.data_type()).primitive_width().is_some() {
        let (least, greatest) = (
            MinAccumulator::try_new(values.data_type()),
            MaxAccumulator::try_new(values.data_type()),
        );
        column.range = range_of([extreme(least.ok()?, &values), extreme(greatest.ok()?, &values)]);
    } else if column.bytes > VIEW_BYTES {
        column.bytes =
            VIEW_BYTES + sample.iter().map(Uploader::string_bytes).sum::<usize>() as f64 / size;
    }
    Some(())
}

fn extreme(mut accumulator: impl Accumulator, values: &ArrayRef) -> Option<f64> {
    accumulator.update_batch(std::slice::from_ref(values)).ok()?;
    number(&accumulator.evaluate().ok()?)
}

/// A column has no more values than its source has rows, or than its range has room for.
fn add_bounds(column: &mut ColumnEstimate, data_type: &DataType, rows: f64) {
    column.source_rows = Some(rows as usize);
    let unit = match data_type {
        DataType::Decimal32(_, scale)
        | DataType::Decimal64(_, scale)
        | DataType::Decimal128(_, scale) => 0.1f64.powi(i32::from(*scale)),
        _ if data_type.is_integer() || *data_type == DataType::Date32 => 1.0,
        _ => return,
    };
    let room =
        column.range.map(|[least, greatest]| ((greatest - least) / unit + 1.0).min(rows).max(1.0));
    column.distinct = column.distinct.into_iter().chain(room).reduce(f64::min);
}
