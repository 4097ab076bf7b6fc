//! Long strings that many rows share, which must not be copied for each on their way up or down.

use arrow::buffer::{Buffer, OffsetBuffer};
use arrow::compute::take;
use itertools::Itertools;

use super::*;

const DOCUMENTS: usize = 400;
const DOCUMENT_BYTES: usize = 1500;
const HEAP_BYTES: usize = DOCUMENTS * DOCUMENT_BYTES;

/// A row's view, its validity and its key.
const ROW_BYTES: usize = 16 + 1 + 8;

fn documents() -> ArrayRef {
    let document = |number| format!("é{number:03}").repeat(DOCUMENT_BYTES / 5);
    Arc::new(StringViewArray::from_iter_values((0..DOCUMENTS).map(document)))
}

fn keys(numbers: impl IntoIterator<Item = usize>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(numbers.into_iter().map(|number| number as i64)))
}

fn batch_of<const N: usize>(columns: [ArrayRef; N]) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.map(|column| ("", column, true))).unwrap()
}

fn view_buffers(data: &ArrayData) -> Vec<Buffer> {
    match data.data_type() {
        DataType::Utf8View => data.buffers()[1..].to_vec(),
        _ => data.child_data().iter().flat_map(view_buffers).collect(),
    }
}

/// Returns the bytes of strings that some batches hold between them.
fn held_bytes(batches: &[RecordBatch]) -> usize {
    let buffers = batches.iter().flat_map(|batch| view_buffers(&batch.column(0).to_data()));
    let spans = buffers.map(|own| (own.as_ptr().addr(), own.as_ptr().addr() + own.len())).sorted();
    let merged =
        spans.coalesce(|a, b| if b.0 <= a.1 { Ok((a.0, a.1.max(b.1))) } else { Err((a, b)) });
    merged.map(|(start, end)| end - start).sum()
}

/// Downloads and checks the batches of one result.
#[derive(Default)]
struct Downloads {
    shared: SharedHeaps,
    pieces: Vec<RecordBatch>,
    rows: usize,
    moved_bytes: usize,
}

impl Downloads {
    fn add(&mut self, stream: &Stream, rows: &Pipeline, expected: ArrayRef) {
        let (batch, schema) =
            (rows.collect(stream).unwrap(), batch_of([expected.clone()]).schema());
        let pending = PendingDownload::start(stream, &batch, &self.shared).unwrap();
        (self.rows, self.moved_bytes) =
            (self.rows + batch.len(), self.moved_bytes + pending.bytes());
        let download = Arc::new(pending.wait(stream).unwrap());
        let pieces = download.pieces(schema.clone(), 0..batch.len(), 100);
        let pieces = pieces.map(Result::unwrap).collect_vec();
        pieces.iter().for_each(|piece| piece.column(0).to_data().validate_full().unwrap());
        assert!(concat_batches(&schema, &pieces).unwrap().column(0) == &expected);
        self.pieces.extend(pieces);
    }

    /// Looks up each batch of `probes` among `values` with a join. Keys past their end have no match.
    fn of_join(values: &ArrayRef, probes: impl IntoIterator<Item = Vec<usize>>) -> Self {
        let (stream, mut downloads) = (stream(), Self::default());
        let plan = JoinPlan {
            kind: JoinKind::Inner,
            keys: vec![(column(0), column(0))],
            nulls: Nulls::MatchNothing,
            condition: None,
            band: None,
            only_counts: false,
            left_types: vec![DataType::Int64, values.data_type().clone()],
            right_types: vec![DataType::Int64],
        };
        let (mut left, build) =
            (BufferedBatches::default(), [keys(0..values.len()), values.clone()]);
        left.append(&stream, &upload(&stream, &batch_of(build))).unwrap();
        let reservation = stream.memory_pool().new_reservation();
        let join = Arc::new(Join::build(&stream, Arc::new(plan), left, reservation).unwrap());
        for probe in probes {
            let rows = upload(&stream, &batch_of([keys(probe.clone())]));
            let pairs = join.probe(&stream, rows, usize::MAX).unwrap().next().unwrap().unwrap();
            let pairs = pairs.project(&[Expr::input(1, values.data_type()).unwrap()]);
            let matched = keys(probe.into_iter().filter(|&key| key < values.len()));
            downloads.add(&stream, &pairs, take(values, &matched, None).unwrap());
        }
        downloads
    }

    fn assert_within(&self, heap_bytes: usize) {
        let (moved, held) = (self.moved_bytes, held_bytes(&self.pieces));
        assert!(moved <= heap_bytes + self.rows * 3 * ROW_BYTES, "{moved} bytes were moved");
        assert!(held <= heap_bytes, "{held} bytes are held");
    }
}

#[test]
fn a_build_side_comes_down_once_for_all_batches() {
    let probes = (0..4).map(|_| (0..1000).map(|row| row * 7 % DOCUMENTS).collect());
    let downloads = Downloads::of_join(&documents(), probes);
    downloads.assert_within(HEAP_BYTES);
    assert!(downloads.pieces.iter().all(|piece| memory_size(piece) < 101 * (DOCUMENT_BYTES + 32)));
}

#[test]
fn batches_that_each_use_little_of_a_build_side_come_to_share_it() {
    // Nine in ten rows have no match, and no batch repeats a string.
    let probes = (0..30).map(|batch| (0..1000).map(|row| row * 4 + batch % 4).collect());
    Downloads::of_join(&documents(), probes).assert_within(2 * HEAP_BYTES);
}

#[test]
fn few_strings_of_a_large_heap_move_few_bytes_however_many_rows_have_them() {
    for rows in [3, 3000] {
        let probe = (0..rows).map(|row| row % 3 * 150).collect();
        Downloads::of_join(&documents(), [probe]).assert_within(3 * (DOCUMENT_BYTES + 8));
    }
}

#[test]
fn strings_within_lists_are_shared_too() {
    let elements = documents().as_string_view().iter().flatten().map(String::from).collect_vec();
    let elements = elements.into_iter().flat_map(|own| [Some(own), None, Some("short".into())]);
    let lists: ArrayRef = Arc::new(ListArray::new(
        Field::new_list_field(DataType::Utf8View, true).into(),
        OffsetBuffer::from_lengths([1, 2, 0, 3].repeat(DOCUMENTS / 2)),
        Arc::new(StringViewArray::from_iter(elements)),
        Some((0..2 * DOCUMENTS).map(|row| row % 8 != 2).collect()),
    ));
    let probes = (0..3).map(|_| (0..2000).map(|row| row * 7 % lists.len()).collect());
    Downloads::of_join(&lists, probes).assert_within(HEAP_BYTES + 5 * DOCUMENTS);

    // An upload cannot share them, so its size must count every copy.
    let repeated = take(&lists, &keys([0; 5000]), None).unwrap();
    assert!(Uploader::size_of(&batch_of([repeated])) >= 5000 * DOCUMENT_BYTES);
}

#[test]
fn strings_that_nothing_shares_belong_to_their_pieces() {
    let (stream, mut downloads) = (stream(), Downloads::default());
    let rows = upload(&stream, &batch_of([documents()])).split(DOCUMENTS / 2);
    for (rows, first) in rows.iter().zip([0, DOCUMENTS / 2]) {
        downloads.add(&stream, rows, documents().slice(first, DOCUMENTS / 2));
    }
    let buffers = downloads.pieces.iter().flat_map(|own| view_buffers(&own.column(0).to_data()));
    assert!(buffers.map(|buffer| buffer.len()).all(|bytes| bytes <= 100 * DOCUMENT_BYTES));
}

#[test]
fn a_freed_heap_is_not_mistaken_for_the_next_at_its_address() {
    let (stream, mut downloads) = (stream(), Downloads::default());
    for letter in ["a", "b", "c"] {
        let one = StringViewArray::from_iter_values([letter.repeat(100_000)]);
        let rows = take(&one, &keys([0; 4]), None).unwrap();
        downloads.add(&stream, &upload(&stream, &batch_of([rows.clone()])), rows);
    }
}

#[test]
fn arrays_that_share_buffers_are_uploaded_with_one_copy_of_them() {
    let (stream, documents) = (stream(), documents());
    let rows = take(&documents, &keys((0..2000).map(|row| row * 7 % DOCUMENTS)), None).unwrap();
    // The pieces of a download hold spans of a heap that overlap, and slices hold all of it.
    let probe = (0..2000).map(|row| row * 7 % DOCUMENTS).collect();
    let slices = (0..20).map(|piece| batch_of([rows.slice(100 * piece, 100)])).collect();
    for batches in [Downloads::of_join(&documents, [probe]).pieces, slices] {
        let (uploaded, sent) =
            Uploader::new(batches[0].schema()).upload(&stream, &batches).unwrap();
        assert!(sent <= HEAP_BYTES + rows.len() * ROW_BYTES, "{sent} bytes were sent");
        assert!(fetch(&stream, [uploaded], &[DataType::Utf8View]).column(0) == &rows);
    }
}

#[test]
fn rows_still_share_their_strings_once_a_filter_has_repacked_them() {
    let stream = stream();
    let numbers = keys((0..8000).map(|row| if row % 8 == 0 { 0 } else { row % DOCUMENTS }));
    let batch = batch_of([numbers.clone(), take(&documents(), &numbers, None).unwrap()]);
    let is_first =
        column(0).compare(Comparison::Equal, Zeros::Equal, Expr::literal(keys([0])).unwrap());
    let mut kept = BufferedBatches::default();
    kept.append(&stream, &upload(&stream, &batch).filter(&is_first.unwrap())).unwrap();
    assert!(kept.bytes() < HEAP_BYTES / 8, "{} bytes are kept", kept.bytes());
    let fetched = fetch(&stream, kept.into_pipelines(), &TYPES[1..]);
    assert!(fetched.column(1) == &take(&documents(), &keys([0; 1000]), None).unwrap());
}

#[test]
fn a_scans_dictionary_comes_down_again_after_it_has_grown() {
    let (stream, mut downloads) = (stream(), Downloads::default());
    let (data_type, forecast) = (DataType::Utf8View, Forecast::of_type(&DataType::Utf8View, false));
    let column = ParquetColumn { data_type, forecast, repeats: true, is_read_late: false };
    let decoder = ParquetDecoder::new(&[column]);
    for entries in [50, 80] {
        let rows = take(&documents(), &keys((0..500).map(|row| row % entries)), None).unwrap();
        let source = ColumnSource::Arrays(vec![Box::new([Ok(rows.clone())].into_iter())]);
        let mut reader = RowGroupReader::new(vec![source], rows.len());
        let batch = decoder.decode(&stream, &mut reader, rows.len(), 1 << 30).unwrap();
        downloads.add(&stream, &decoder.pipeline(&stream, batch).unwrap(), rows);
    }
}
