//! Tensors and Arrow device arrays, read back as a consumer would and compared with Arrow's own casts.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;
use std::slice;

use arrow::buffer::Buffer;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{cast, interleave, is_null};
use arrow::datatypes::{DataType::*, Float32Type, Int16Type, Int32Type, TimeUnit};

use super::*;

/// Uploads `batch` in uneven pieces, so that they differ in form and start within a bitmap's word.
fn result_of(batch: &RecordBatch) -> ResultTable {
    let (stream, rows) = (stream(), batch.num_rows());
    let mut table = ResultTable::new(&stream, batch.schema(), MemoryLimit::new(None));
    for ends in [0, rows.min(3), rows.min(8), rows.min(45), rows].windows(2) {
        table.append(&stream, &upload(&stream, &batch.slice(ends[0], ends[1] - ends[0]))).unwrap();
    }
    stream.synchronize().unwrap();
    table
}

fn batch_of(columns: impl IntoIterator<Item = ArrayRef>) -> RecordBatch {
    let named = columns.into_iter().enumerate().map(|(at, array)| (format!("c{at}"), array, true));
    RecordBatch::try_from_iter_with_nullable(named).unwrap()
}

fn names_of(batch: &RecordBatch) -> Vec<&str> {
    batch.schema_ref().fields().iter().map(|field| field.name().as_str()).collect()
}

fn filled(array: &dyn Array, fill: &dyn Array, data_type: &DataType) -> ArrayRef {
    let (array, fill) = (cast(array, data_type).unwrap(), cast(fill, data_type).unwrap());
    zip(&is_null(&array).unwrap(), &Scalar::new(fill), &array).unwrap()
}

fn row_major(columns: &[ArrayRef]) -> ArrayRef {
    let cells = itertools::iproduct!(0..columns[0].len(), 0..columns.len());
    let cells = Vec::from_iter(cells.map(|(row, column)| (column, row)));
    interleave(&Vec::from_iter(columns.iter().map(AsRef::as_ref)), &cells).unwrap()
}

fn error_of<T>(outcome: Result<T>) -> String {
    outcome.err().expect("an error").to_string()
}

#[test]
fn matrices_of_any_width_are_row_major() {
    let (rng, fill) = (&mut Rng::with_seed(1), Int64Array::from(vec![-7]));
    let shapes = SIZES[..7].iter().flat_map(|&rows| [(rows, 1), (rows, 2), (rows, 3)]);
    for (rows, width) in shapes.chain([(700, 17), (200, 32), (200, 33), (130, 70)]) {
        let batch = batch_of((0..width).map(|column| {
            let most = 1 << (column * 13 % 63);
            let value = |_| (column % 2 == 1 || rng.u8(..9) > 0).then(|| rng.i64(-most..most));
            Arc::new(Int64Array::from_iter((0..rows).map(value))) as _
        }));
        let matrix = result_of(&batch).matrix(&names_of(&batch), &Int64, Some(&fill)).unwrap();
        let columns = Vec::from_iter(batch.columns().iter().map(|own| filled(own, &fill, &Int64)));
        assert_eq!(matrix.shape(), [rows, width]);
        assert!(matrix.to_array().unwrap() == row_major(&columns), "{rows} by {width}");
    }
}

#[test]
fn columns_are_cast_as_in_sql() {
    let rng = &mut Rng::with_seed(2);
    let floats = (0..300).map(|row| (row % 7 > 0).then(|| rng.f64() * 200.0 - 100.0));
    let floats = Float64Array::from_iter(floats);
    let types = [Float64, Float32, Int32, Decimal128(20, 3), Boolean];
    let columns = types.map(|own| cast(&floats, &own).unwrap());
    let batch = batch_of(columns.into_iter().chain([new_null_array(&Null, 300)]));
    let (table, fill) = (result_of(&batch), Float64Array::from(vec![9.0]));
    for to in [Float32, Int16] {
        let matrix = table.matrix(&names_of(&batch), &to, Some(&fill)).unwrap();
        let columns = Vec::from_iter(batch.columns().iter().map(|own| filled(own, &fill, &to)));
        assert_eq!(&matrix.to_array().unwrap(), &row_major(&columns));
    }
    for index in [0, 1, 2, 4] {
        let (array, name) = (batch.column(index), names_of(&batch)[index]);
        let column = table.column(name, Some(&fill)).unwrap();
        assert_eq!(column.shape(), [300]);
        assert_eq!(&column.to_array().unwrap(), &filled(array, &fill, array.data_type()));
    }
}

#[test]
fn a_fixed_size_list_is_a_matrix() {
    let (rng, fill) = (&mut Rng::with_seed(3), Float32Array::from(vec![-1.0]));
    for size in [0, 2, 50] {
        let mut list = |row| {
            let values = (0..size).map(|_| (rng.u8(..20) > 0).then(|| rng.f32() * 100.0));
            (row != 50).then_some(Vec::from_iter(values))
        };
        let lists = (0..100).map(&mut list);
        let lists = FixedSizeListArray::from_iter_primitive::<Float32Type, _, _>(lists, size);
        let values = lists.values().clone();
        let table = result_of(&batch_of([new_null_array(&Int8, 100), Arc::new(lists) as _]));

        let own = table.column("c1", Some(&fill)).unwrap();
        assert_eq!(own.shape(), [100, size as usize]);
        assert_eq!(&own.to_array().unwrap(), &filled(&values, &fill, &Float32));
        let whole = table.matrix(&["c1"], &Int32, Some(&fill)).unwrap();
        assert_eq!(&whole.to_array().unwrap(), &filled(&values, &fill, &Int32));
        assert!(size == 0 || error_of(table.column("c1", None)).contains("c1: it has nulls"));
        assert!(error_of(table.matrix(&["c0", "c1"], &Int32, None)).contains("c1: a list must"));
    }
}

#[test]
fn errors_name_the_column() {
    let numbers = |last| Arc::new(Int64Array::from_iter([Some(1); 99].into_iter().chain([last])));
    let columns: [(_, ArrayRef); 8] = [
        ("fine", numbers(Some(1))),
        ("large", numbers(Some(70_000))),
        ("gap", numbers(None)),
        ("twice", numbers(None)),
        ("twice", numbers(None)),
        ("text", new_null_array(&Utf8, 100)),
        ("price", new_null_array(&Decimal128(9, 2), 100)),
        ("list", new_null_array(&DataType::new_list(Int8, true), 100)),
    ];
    let table = result_of(&RecordBatch::try_from_iter(columns).unwrap());
    let (large, null) = (Int64Array::from(vec![70_000]), Int64Array::new_null(1));
    for (outcome, expected) in [
        (table.matrix(&["fine", "gap", "large"], &Int64, None), "column gap: it has nulls"),
        (
            table.matrix(&["fine", "large"], &Int16, None),
            "large: Cast error: Can't cast value 70000",
        ),
        (table.matrix(&["text"], &Int64, None), "text: it has values of Utf8, not numbers"),
        (table.matrix(&["fine"], &Utf8, None), "a matrix of Utf8"),
        (table.matrix(&[], &Int64, None), "of no columns"),
        (table.matrix(&["gap"], &Int16, Some(&large)), "fill value does not fit in Int16"),
        (table.column("gap", Some(&null)), "fill value must be"),
        (table.column("price", None), "price: it has values of Decimal128"),
        (table.column("twice", None), "twice: several columns"),
        (table.column("other", None), "other: the result has only fine, large"),
    ] {
        let error = error_of(outcome);
        assert!(error.contains(expected), "{error}");
    }
    assert!(error_of(table.to_arrow_device()).contains("column list: the type List"));
}

#[test]
fn a_column_that_could_be_null_but_is_not_needs_no_fill() {
    let (stream, batch) = (stream(), table(500));
    let rows = upload(&stream, &batch).filter(&!column(0).is_null());
    let mut table = ResultTable::new(&stream, batch.schema(), MemoryLimit::new(None));
    table.append(&stream, &rows).unwrap();
    stream.synchronize().unwrap();
    let expected = Int64Array::from_iter_values(integers(&batch, 0).into_iter().flatten());
    assert_eq!(table.column("key", None).unwrap().to_array().unwrap().as_ref(), &expected);
}

/// Copies a consumer's bytes to the host. On a GPU, it first has the null stream wait for `event`.
fn read(device_type: i32, event: *mut c_void, address: *const c_void, bytes: usize) -> Buffer {
    if bytes == 0 {
        return Buffer::from_vec(Vec::<i128>::new());
    } else if device_type == 1 {
        // SAFETY: the export says that the host has this many bytes there.
        return unsafe { slice::from_raw_parts(address.cast::<u8>(), bytes) }.into();
    }
    let mut host = vec![0u8; bytes];
    // SAFETY: these functions take up to four integers or pointers, in registers, and ignore the rest.
    // Each pointer is to a local or from the export.
    unsafe {
        let (driver, mut context) = (libloading::Library::new("libcuda.so.1").unwrap(), 0);
        let call = |name: &str, [a, b, c, d]: [usize; 4]| {
            let function =
                driver.get::<unsafe extern "C" fn(usize, usize, usize, usize) -> u32>(name);
            assert_eq!(function.unwrap()(a, b, c, d), 0, "{name}");
        };
        call("cuDevicePrimaryCtxRetain", [&raw mut context as usize, 0, 0, 0]);
        call("cuCtxSetCurrent", [context, 0, 0, 0]);
        if let Some(&event) = event.cast::<usize>().as_ref() {
            call("cuStreamWaitEvent", [0, event, 0, 0]);
        }
        call("cuMemcpyDtoHAsync_v2", [host.as_mut_ptr() as usize, address as usize, bytes, 0]);
    }
    host.as_slice().into()
}

#[test]
fn both_forms_of_dlpack_outlive_the_table() {
    let numbers = Arc::new(Int16Array::from_iter_values(0..100)) as ArrayRef;
    let table = result_of(&batch_of([numbers.clone(), cast(&numbers, &Boolean).unwrap()]));
    let matrix = table.matrix(&["c0"; 3], &Int16, None).unwrap();
    let versioned = matrix.to_dlpack(ConsumerStream::LEGACY_DEFAULT).unwrap();
    let flags = table.column("c1", None).unwrap();
    let legacy = flags.to_legacy_dlpack(ConsumerStream::LEGACY_DEFAULT).unwrap();
    drop((table, matrix, flags));

    let check = |view: &DLTensor, layout: [&[i64]; 2], dtype: [u8; 2], bytes: &[u8]| {
        // SAFETY: both have `ndim` values.
        let own = [view.shape, view.strides]
            .map(|at| unsafe { slice::from_raw_parts(at, view.ndim as _) });
        assert_eq!((own, [view.dtype.code, view.dtype.bits], view.dtype.lanes), (layout, dtype, 1));
        assert_eq!(read(view.device.device_type, 0 as _, view.data, bytes.len()).as_slice(), bytes);
    };
    let cells = row_major(&vec![numbers; 3]);
    let cells = cells.as_primitive::<Int16Type>().values().inner();
    // SAFETY: each struct is live until its deleter is called.
    unsafe {
        assert_eq!(versioned.as_ref().version.major, 1);
        check(&versioned.as_ref().dl_tensor, [&[100, 3], &[3, 1]], [0, 16], cells);
        check(&legacy.as_ref().dl_tensor, [&[100], &[1]], [6, 8], &[&[0], &[1; 99][..]].concat());
        versioned.as_ref().deleter.unwrap()(NonNull::as_ptr(versioned));
        legacy.as_ref().deleter.unwrap()(NonNull::as_ptr(legacy));
    }
}

#[test]
fn dlpack_stream_numbers_follow_the_protocol() {
    // SAFETY: no result is used as a stream.
    let parse = |number| unsafe { ConsumerStream::from_dlpack(number) };
    assert_eq!([None, Some(1)].map(parse), [Some(ConsumerStream::LEGACY_DEFAULT); 2]);
    assert_eq!(parse(Some(2)), Some(ConsumerStream::PER_THREAD_DEFAULT));
    assert_eq!(parse(Some(-1)), Some(ConsumerStream::NONE));
    assert_eq!([Some(0), Some(-2)].map(parse), [None; 2]);
}

/// Reads one child as an array of `data_type`, which Arrow then validates in full.
fn import(whole: &ArrowDeviceArray, child: &ArrowArray, data_type: &DataType) -> ArrayRef {
    let rows = child.length as usize;
    // SAFETY: it has this many buffers.
    let addresses = unsafe { slice::from_raw_parts(child.buffers, child.n_buffers as usize) };
    let read = |at: usize, bytes| read(whole.device_type, whole.sync_event, addresses[at], bytes);
    let buffers = match data_type {
        Null => Vec::new(),
        Boolean => vec![read(1, rows.div_ceil(8))],
        Utf8 | Binary | LargeUtf8 => {
            let width = if *data_type == LargeUtf8 { 8 } else { 4 };
            let offsets = read(1, (rows + 1) * width);
            let end = offsets.typed_data::<u32>()[rows * width / 4];
            vec![offsets, read(2, end as usize)]
        }
        _ => vec![read(1, rows * data_type.primitive_width().unwrap())],
    };
    let nulls = addresses.first().filter(|at| !at.is_null()).map(|_| read(0, rows.div_ceil(8)));
    assert_eq!(addresses.len(), if *data_type == Null { 0 } else { 1 + buffers.len() });
    let array = ArrayData::try_new(data_type.clone(), rows, nulls, 0, buffers, vec![]).unwrap();
    let array = make_array(array);
    assert_eq!(array.logical_null_count(), child.null_count as usize);
    array
}

#[test]
fn a_table_is_an_arrow_struct_array() {
    let zoned = Timestamp(TimeUnit::Microsecond, Some("+01:00".into()));
    for rows in SIZES[..7].iter().copied() {
        let source = table(rows);
        let (key, row, text) = (source.column(0), source.column(1), source.column(2));
        let as_type = |array: &ArrayRef, to| cast(array, &to).unwrap();
        let short = as_type(key, Utf8);
        let coded = DictionaryArray::<Int32Type>::from_iter(short.as_string::<i32>());
        let odd = cmp::gt(key, &Int64Array::new_scalar(0)).unwrap();
        let huge =
            (0..rows).map(|row| vec![row as u8; if row % 1000 == 30 { 9001 } else { row % 2 }]);
        let columns: [(ArrayRef, _, _); 13] = [
            (key.clone(), Int64, "l"),
            (as_type(row, UInt32), UInt32, "I"),
            (as_type(key, Float32), Float32, "f"),
            (as_type(key, Decimal128(30, 2)), Decimal128(30, 2), "d:30,2"),
            (as_type(key, Decimal64(12, 1)), Decimal64(12, 1), "d:12,1,64"),
            (as_type(key, zoned.clone()), zoned.clone(), "tsu:+01:00"),
            (as_type(row, Date32), Date32, "tdD"),
            (Arc::new(odd), Boolean, "b"),
            (text.clone(), Utf8, "u"),
            (as_type(&short, LargeUtf8), LargeUtf8, "U"),
            (Arc::new(coded), Utf8, "u"),
            (Arc::new(BinaryArray::from_iter_values(huge)), Binary, "z"),
            (new_null_array(&Null, rows), Null, "n"),
        ];
        let batch = batch_of(columns.iter().map(|column| column.0.clone()));
        let (schema, whole) = result_of(&batch).to_arrow_device().unwrap();
        assert_eq!(
            [whole.array.length, whole.array.n_children, schema.n_children],
            [rows as _, 13, 13]
        );
        assert_eq!(whole.sync_event.is_null(), whole.device_type == 1);
        for (index, (expected, data_type, format)) in columns.iter().enumerate() {
            // SAFETY: both have this child, and its texts end with a NUL.
            let (child, texts) = unsafe {
                let field = &**schema.children.add(index);
                let texts = [schema.format, field.format, field.name].map(|at| CStr::from_ptr(at));
                (&**whole.array.children.add(index), texts.map(|text| text.to_str().unwrap()))
            };
            assert_eq!(texts, ["+s", format, names_of(&batch)[index]]);
            let expected = cast(expected, data_type).unwrap();
            assert!(import(&whole, child, data_type) == expected, "column {index} of {rows} rows");
        }
    }
}

#[test]
fn a_schema_keeps_metadata_and_nullability() {
    let field = Field::new("a", Int8, true).with_metadata([("key".into(), "é".into())].into());
    let empty = RecordBatch::new_empty(Schema::new(vec![field]).into());
    let (schema, _) = result_of(&empty).to_arrow_device().unwrap();
    let [one, two, three] = [1, 2, 3].map(i32::to_ne_bytes);
    let expected = [&one[..], &three, b"key", &two, "é".as_bytes()].concat();
    assert!(schema.metadata.is_null() && schema.flags == 0);
    // SAFETY: it has one child, with metadata.
    unsafe {
        let child = &**schema.children;
        assert_eq!(slice::from_raw_parts(child.metadata.cast::<u8>(), expected.len()), expected);
        assert_eq!(child.flags, 2);
    }
}
