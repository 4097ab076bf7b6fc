//! Seeded tables, and files of them under random writer options.

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::{cast, nullif};
use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::parquet::arrow::ArrowWriter;
use datafusion::parquet::file::properties::WriterPropertiesBuilder;
pub use datafusion_cuda_sqllogic::random::{pick, random_options, sized};
use fastrand::Rng;

pub fn write(path: &Path, batch: &RecordBatch, options: WriterPropertiesBuilder) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    let file = File::create(path).unwrap();
    let mut writer = ArrowWriter::try_new(file, batch.schema(), Some(options.build())).unwrap();
    writer.write(batch).unwrap();
    writer.close().unwrap();
}

/// Numbers of up to `bits` bits with runs, repeats and both signs, or with none of those.
fn numbers(rng: &mut Rng, rows: usize, bits: u32) -> Vec<i128> {
    let (bits, is_signed) = (pick(rng, &[bits.min(6), bits.min(14), bits, bits]), rng.bool());
    let (distinct, longest_run) = (pick(rng, &[1, 3, 200, rows]), pick(rng, &[1, 1, 40]));
    let number = |_| rng.i128(if is_signed { -(1 << bits) } else { 0 }..1 << bits);
    let pool: Vec<i128> = (0..distinct).map(number).collect();
    let run = || vec![pick(rng, &pool); rng.usize(1..=longest_run)];
    std::iter::repeat_with(run).flatten().take(rows).collect()
}

fn null_flags(rng: &mut Rng, rows: usize) -> BooleanArray {
    let (share, longest_run) = (pick(rng, &[0.0, 0.0, 0.01, 0.5, 1.0]), pick(rng, &[1, 70]));
    let run = || vec![Some(rng.f64() < share); rng.usize(1..=longest_run)];
    std::iter::repeat_with(run).flatten().take(rows).collect()
}

fn column(rng: &mut Rng, rows: usize, data_type: &DataType) -> ArrayRef {
    use DataType::*;
    let integers = |rng: &mut Rng, bits| {
        Int64Array::from_iter_values(numbers(rng, rows, bits).into_iter().map(|n| n as i64))
    };
    let values: ArrayRef = match data_type {
        Boolean => Arc::new(BooleanArray::from_unary(&integers(rng, 6), |n| n % 2 == 0)),
        Date64 => Arc::new(Date64Array::from_unary(&integers(rng, 20), |days| days * 86_400_000)),
        &Decimal128(digits, scale) => {
            let values = Decimal128Array::from(numbers(rng, rows, u32::from(digits) * 3));
            Arc::new(values.with_precision_and_scale(digits, scale).unwrap())
        }
        &FixedSizeBinary(width) => {
            let values = numbers(rng, rows, 120)
                .into_iter()
                .map(|n| n.to_le_bytes()[..width as usize].to_vec());
            Arc::new(FixedSizeBinaryArray::try_from_iter(values).unwrap())
        }
        Utf8 | LargeUtf8 | Binary | Dictionary(..) => {
            let most = pick(rng, &[1, 3, 8, 100]);
            let text = |n: i128| {
                "é".repeat(n.unsigned_abs() as usize % most)
                    + &(n % 10i128.pow(most.min(9) as u32)).to_string()
            };
            cast(
                &StringArray::from_iter_values(numbers(rng, rows, 40).into_iter().map(text)),
                data_type,
            )
            .unwrap()
        }
        // Any bits are a value of the other types, NaNs included.
        _ => {
            let width = data_type.primitive_width().unwrap();
            let values = integers(rng, 8 * width as u32 - 1);
            let bytes: Vec<u8> = values
                .values()
                .iter()
                .flat_map(|n| n.to_le_bytes().into_iter().take(width))
                .collect();
            let data = ArrayData::builder(data_type.clone()).len(rows).add_buffer(bytes.into());
            make_array(data.align_buffers(true).build().unwrap())
        }
    };
    nullif(&values, &null_flags(rng, rows)).unwrap()
}

/// A table with the row's number in `id`, a column of each type that the device decodes, and a struct `s`.
pub fn random_table(rng: &mut Rng, rows: usize) -> RecordBatch {
    use DataType::*;
    let types = [
        ("flag", Boolean),
        ("i8", Int8),
        ("i16", Int16),
        ("i32", Int32),
        ("i64", Int64),
        ("u8", UInt8),
        ("u16", UInt16),
        ("u32", UInt32),
        ("u64", UInt64),
        ("f32", Float32),
        ("f64", Float64),
        ("day", Date32),
        ("day_ms", Date64),
        ("moment", Timestamp(TimeUnit::Nanosecond, None)),
        ("d9", Decimal128(9, 2)),
        ("d18", Decimal128(18, 0)),
        ("d21", Decimal128(21, 3)),
        ("d38", Decimal128(38, 10)),
        ("text", Utf8),
        ("large", LargeUtf8),
        ("coded", Dictionary(Box::new(Int32), Box::new(Utf8))),
        ("bytes", Binary),
        ("fixed", FixedSizeBinary(pick(rng, &[1, 5, 14]))),
    ];
    let mut columns: Vec<(&str, ArrayRef)> =
        vec![("id", Arc::new(Int64Array::from_iter_values(0..rows as i64)))];
    columns.extend(types.iter().map(|(name, data_type)| (*name, column(rng, rows, data_type))));
    let (number, text) = (column(rng, rows, &Int32), column(rng, rows, &Utf8));
    let inner = structure(rng, vec![("text", text)]);
    columns.push(("s", structure(rng, vec![("number", number), ("inner", inner)])));
    let with_nullability = |(name, array): (&'static str, ArrayRef)| {
        let is_nullable = array.logical_null_count() > 0 || rng.bool();
        (name, array, is_nullable)
    };
    RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(with_nullability)).unwrap()
}

fn structure(rng: &mut Rng, children: Vec<(&str, ArrayRef)>) -> ArrayRef {
    let fields = children
        .iter()
        .map(|(name, array)| Field::new(*name, array.data_type().clone(), true))
        .collect();
    let nulls = NullBuffer::new(!null_flags(rng, children[0].1.len()).values());
    Arc::new(StructArray::new(
        fields,
        children.into_iter().map(|(_, array)| array).collect(),
        Some(nulls),
    ))
}

/// The numbers `i` in order, with `k = i % 7`, a float `x` and a string `s` of 50 values.
pub fn counting(numbers: std::ops::Range<i64>) -> RecordBatch {
    let all = || numbers.clone();
    let columns: [(_, ArrayRef, _); 4] = [
        ("i", Arc::new(Int64Array::from_iter_values(all())), true),
        ("k", Arc::new(Int32Array::from_iter_values(all().map(|i| (i % 7) as i32))), true),
        (
            "x",
            Arc::new(Float64Array::from_iter_values(all().map(|i| (i * 37 % 1001) as f64))),
            true,
        ),
        (
            "s",
            Arc::new(StringArray::from_iter_values(
                all().map(|i| format!("category number {}", i % 50)),
            )),
            true,
        ),
    ];
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}
