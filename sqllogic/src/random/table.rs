//! Random tables: any supported type, nulls, skew, extreme values, and uneven, sliced batches.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Decimal128Array, Float64Array, Int64Array, RecordBatch, StringArray,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use fastrand::Rng;

/// Around a warp, around a tile, and several tiles.
const ROW_COUNTS: [usize; 12] = [0, 1, 31, 32, 33, 200, 700, 2048, 2049, 3073, 5000, 12_000];

/// Past the default `gpu.min_rows`, and enough for a top 3 to fetch its columns late.
pub const LARGE_ROWS: usize = 100_003;

/// Returns the size of a table that is not large.
pub fn random_size(rng: &mut Rng) -> usize {
    pick(rng, &ROW_COUNTS).max(pick(rng, &ROW_COUNTS))
}

/// Returns one of `choices`.
pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub data_type: DataType,
    /// Whether it may hold its type's extremes. Floats otherwise add up exactly in any order.
    pub is_wild: bool,
    distinct: u64,
    step: i128,
}

impl Column {
    pub fn random(rng: &mut Rng, name: String) -> Self {
        use DataType::*;
        let zone = pick(rng, &[None, None, Some("Europe/Berlin"), Some("-03:30")]);
        let timestamp =
            Timestamp(pick(rng, &[TimeUnit::Second, TimeUnit::Nanosecond]), zone.map(Into::into));
        let rare = [
            Dictionary(Box::new(Int32), Box::new(Utf8)),
            Binary,
            Time64(TimeUnit::Microsecond),
            Duration(TimeUnit::Millisecond),
            Interval(IntervalUnit::MonthDayNano),
        ];
        let decimal =
            pick(rng, &[Decimal128(9, 2), Decimal128(15, 2), Decimal128(20, 0), Decimal128(30, 6)]);
        let types = [
            Boolean,
            Int8,
            Int16,
            Int32,
            Int32,
            Int64,
            Int64,
            UInt8,
            UInt16,
            UInt32,
            UInt64,
            Float32,
            Float64,
            Float64,
            decimal.clone(),
            decimal,
            Date32,
            Date64,
            timestamp.clone(),
            timestamp,
            pick(rng, &rare),
            pick(rng, &rare),
            Utf8,
            LargeUtf8,
            Utf8View,
            Utf8View,
        ];
        Self {
            name,
            data_type: pick(rng, &types),
            is_wild: rng.u8(..4) == 0,
            distinct: pick(rng, &[2, 5, 40, 600, 20_000]),
            step: pick(rng, &[1, 1, 7, 1009, 1 << 33]),
        }
    }

    /// A number for each row, which tables with this column turn into the same value.
    pub fn codes(&self, rng: &mut Rng, rows: usize) -> Vec<Option<u64>> {
        let (null_share, shape) = (pick(rng, &[0.0, 0.0, 0.0, 0.05, 0.3, 0.97]), rng.u8(..4));
        let code = |row: usize| {
            let code = match shape {
                0 => row as u64,
                1 => (self.distinct as f64 * rng.f64().powi(6)) as u64,
                _ => rng.u64(..self.distinct),
            };
            (rng.f64() >= null_share).then_some(code)
        };
        (0..rows).map(code).collect()
    }

    pub fn values(&self, codes: &[Option<u64>]) -> Result<ArrayRef> {
        use DataType::*;
        let edge =
            |code: u64| (self.is_wild && code.is_multiple_of(2)).then_some(code as usize / 2);
        let integer = |code: u64, low: i128, high: i128| match edge(code) {
            Some(edge) => [low, high, 0, low + 1, high - 1, high / 2 + 1][edge % 6],
            None => ((code as i128 - 3) * self.step - low).rem_euclid(high - low + 1) + low,
        };
        let integers = |low: i128, high: i128| -> Decimal128Array {
            codes.iter().map(|code| code.map(|code| integer(code, low, high))).collect()
        };
        let bits = self.data_type.primitive_width().unwrap_or(1).min(8) * 8;
        let array: ArrayRef = match &self.data_type {
            Boolean => Arc::new(BooleanArray::from_iter(
                codes.iter().map(|code| code.map(|code| code % 2 == 0)),
            )),
            &Decimal128(precision, scale) => {
                let most = 10i128.pow(precision.into()) - 1;
                Arc::new(integers(-most, most).with_precision_and_scale(precision, scale)?)
            }
            Float32 | Float64 => {
                let edges = [
                    0.0,
                    -0.0,
                    f64::NAN,
                    -f64::NAN,
                    f64::INFINITY,
                    f64::NEG_INFINITY,
                    5e-324,
                    -1e300,
                ];
                let float = |code: u64| {
                    edge(code).map_or((code as f64 - 3.0) / 4.0, |edge| edges[edge % 8])
                };
                Arc::new(Float64Array::from_iter(codes.iter().map(|code| code.map(float))))
            }
            Utf8 | LargeUtf8 | Utf8View | Binary | Dictionary(..) => Arc::new(
                StringArray::from_iter(codes.iter().map(|code| code.map(|code| self.text(code)))),
            ),
            Date32 => cast(&integers(-300_000, 300_000).with_precision_and_scale(38, 0)?, &Int32)?,
            Time64(_) => {
                cast(&integers(0, 86_399_999_999).with_precision_and_scale(38, 0)?, &Int64)?
            }
            Duration(_) | Interval(_) => {
                let count =
                    cast(&integers(-1 << 40, 1 << 40).with_precision_and_scale(38, 0)?, &Int64)?;
                cast(&count, &Duration(TimeUnit::Millisecond))?
            }
            Date64 | Timestamp(..) => {
                let seconds = cast(
                    &integers(-9_000_000_000, 9_000_000_000).with_precision_and_scale(38, 0)?,
                    &Int64,
                )?;
                cast(&seconds, &Timestamp(TimeUnit::Second, Some("UTC".into())))?
            }
            signed if signed.is_signed_integer() => Arc::new(
                integers(-1 << (bits - 1), (1 << (bits - 1)) - 1)
                    .with_precision_and_scale(38, 0)?,
            ),
            _ => Arc::new(integers(0, (1 << bits) - 1).with_precision_and_scale(38, 0)?),
        };
        Ok(cast(&array, &self.data_type)?)
    }

    /// From empty to well past the inline size, with long common prefixes and prefixes of each other.
    fn text(&self, mut code: u64) -> String {
        let letters =
            if self.is_wild { ["\0", "é", "%", "日", "a"] } else { ["a", "b", "c", "_", "z"] };
        let mut text = match self.step {
            1 => String::new(),
            7 => "prefix".into(),
            1009 => "ab".repeat(code as usize % 9),
            _ => "a long common prefix, ".repeat(1 + code as usize % 3),
        };
        while code > 0 {
            text += letters[code as usize % 5];
            code /= 5;
        }
        text
    }
}

/// Rows, and how they are cut into partitions and batches.
#[derive(Clone)]
pub struct Table {
    pub rows: RecordBatch,
    pub partitions: Vec<Vec<Range<usize>>>,
}

impl Table {
    pub fn batches(&self) -> Vec<Vec<RecordBatch>> {
        let batch = |range: &Range<usize>| self.rows.slice(range.start, range.len());
        self.partitions.iter().map(|ranges| ranges.iter().map(batch).collect()).collect()
    }

    pub fn in_memory(&self) -> Result<Arc<dyn TableProvider>> {
        Ok(Arc::new(MemTable::try_new(self.rows.schema(), self.batches())?))
    }
}

/// A table with `columns` after a unique `id`.
pub fn random_table(rng: &mut Rng, columns: &[Column], rows: usize) -> Result<Table> {
    let mut arrays: Vec<(&str, ArrayRef, bool)> =
        vec![("id", Arc::new(Int64Array::from_iter_values(0..rows as i64)), false)];
    for column in columns {
        arrays.push((&column.name, column.values(&column.codes(rng, rows))?, true));
    }
    let whole = RecordBatch::try_from_iter_with_nullable(arrays)?;

    let mut partitions = vec![Vec::new(); rng.usize(1..=3)];
    let mut start = 0;
    while start < rows {
        let (size, partition) =
            (rng.usize(..=rows.div_ceil(3)).min(rows - start), rng.usize(..partitions.len()));
        partitions[partition].push(start..start + size);
        start += size;
    }
    Ok(Table { rows: whole, partitions })
}
