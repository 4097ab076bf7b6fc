//! Cached lists, some of whose row groups the device decodes and others the CPU.

use arrow::buffer::Buffer;
use arrow::datatypes::Int32Type;
use itertools::Itertools;

use super::*;

const ROWS: usize = 40;

fn lists() -> ArrayRef {
    let lists = (0..ROWS as i32).map(|row| Some([Some(row % 3), Some(7)]));
    Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists))
}

/// Returns [`lists`] as one uncompressed PLAIN page, of an optional list of optional elements.
fn chunk() -> Chunk {
    let count = 2 * ROWS;
    let varint = |number: usize| [number as u8 | 0x80, (number >> 7) as u8];
    let prefixed = |levels: &[u8]| [&(levels.len() as u32).to_le_bytes(), levels].concat();
    let repetitions = [&varint((count / 8) << 1 | 1)[..], &[0b1010_1010; 2 * ROWS / 8]].concat();
    let definitions = [&varint(count << 1)[..], &[3]].concat();
    let values = lists().as_list::<i32>().values().to_data().buffers()[0].to_vec();
    let body = [prefixed(&repetitions), prefixed(&definitions), values].concat();

    // In Thrift's compact protocol, 0x15 starts the next field as an integer, and 0x2C the one after as a struct.
    let fields = |numbers: &[usize]| {
        numbers.iter().flat_map(|number| [&[0x15][..], &varint(number << 1)].concat()).collect_vec()
    };
    let (outer, inner) = (fields(&[0, body.len(), body.len()]), fields(&[count, 0, 3, 3]));
    let page = [outer, vec![0x2C], inner, vec![0, 0], body].concat();
    let layout = ChunkLayout {
        place: "a test".into(),
        codec: Codec::Uncompressed,
        max_level: 3,
        list: Some(ListLevels { list: 1, element: 2, present: 2 }),
        is_nullable: true,
        rows: ROWS,
        uncompressed_bytes: page.len(),
    };
    let (segments, wanted) = (vec![(0, Buffer::from_vec(page))], 0..ROWS);
    Chunk::parse(layout, ValueFormat::Signed(4), segments, &[wanted]).unwrap()
}

#[test]
fn a_cached_list_is_whole_whichever_side_decodes_each_row_group() {
    let (stream, data_type) = (stream(), lists().data_type().clone());
    for on_device in [[true, false], [false, true], [true, true], [false, false]] {
        let loaders = [ColumnLoader::new(&data_type, stream.memory_pool())];
        let decoder = ParquetDecoder::for_cache(&loaders);
        for (place, on_device) in on_device.into_iter().enumerate() {
            let source = match on_device {
                true => ColumnSource::Chunks(vec![vec![chunk()]]),
                false => ColumnSource::Arrays(vec![Box::new([Ok(lists())].into_iter())]),
            };
            let mut reader = RowGroupReader::new(vec![source], ROWS);
            let batch = decoder.decode(&stream, &mut reader, ROWS, 1 << 20).unwrap();
            decoder.load(&stream, batch, &loaders, (0, place)).unwrap();
        }
        let column = loaders[0].finish(&stream, 1000).unwrap().unwrap();
        let entry = CacheEntry::new(CacheBounds::new(device(), MemoryLimit::new(None), None, None));
        let (column, mut all) = (entry.keep(column, Victims::Any), ResidentColumn::default());
        all.push(Extent { entry, rows: 0..2 * ROWS }, column);
        let rows = [ResidentScan::new(vec![all], 2 * ROWS).next(&stream, usize::MAX).unwrap()];
        let expected = arrow::compute::concat(&[&lists(), &lists()]).unwrap();
        let fetched = fetch(&stream, rows, std::slice::from_ref(&data_type));
        assert_eq!(fetched.column(0), &expected, "{on_device:?}");
    }
}
