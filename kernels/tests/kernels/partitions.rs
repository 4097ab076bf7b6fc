//! The partitioning pass, and the two things that it serves: many groups, and rows that are parked.

use itertools::Itertools;

use super::*;

fn upload(stream: &Stream, columns: Vec<ArrayRef>) -> Pipeline {
    let batch = RecordBatch::try_from_iter(columns.into_iter().map(|column| ("", column))).unwrap();
    Uploader::new(batch.schema()).upload(stream, &[batch]).unwrap().0
}

#[test]
fn rows_keep_their_order_and_their_strings_through_parts_and_the_host() {
    const PARTS: usize = 5;
    let (stream, types) = (stream(), [DataType::UInt32, DataType::Int64, DataType::Utf8]);
    let text = |row: i64| (row % 9 > 0).then(|| format!("{row}").repeat(row as usize % 7));
    for size in SIZES {
        // The second batch has wider numbers, and no row is in the last part.
        let batches = [0..size as i64, 1 << 40..(1 << 40) + 100];
        let part_of = |row: i64| (row * 7 % 13 % 4) as u32;
        let inputs = batches.clone().map(|rows| {
            let columns: Vec<ArrayRef> = vec![
                Arc::new(UInt32Array::from_iter_values(rows.clone().map(part_of))),
                Arc::new(Int64Array::from_iter_values(rows.clone())),
                Arc::new(StringArray::from_iter(rows.map(text))),
            ];
            Unpartitioned::collect(
                &stream,
                upload(&stream, columns),
                &Expr::input(0, &types[0]).unwrap(),
            )
            .unwrap()
        });
        let (batch, ranges) = partition(&stream, &inputs.each_ref(), PARTS).unwrap();
        let parked = Parked::start(&stream, &batch, &ranges[..PARTS - 1]).unwrap();
        assert!(ranges[PARTS - 1].is_empty());
        drop((inputs, batch));
        for (part, parked) in parked.iter().enumerate() {
            let restored =
                Parked::restored(&stream, parked.layout().clone(), parked.bytes(&stream).unwrap());
            let rows = fetch(
                &stream,
                [Pipeline::from(&restored.unwrap().upload(&stream).unwrap())],
                &types,
            );
            let expected =
                batches.iter().cloned().flatten().filter(|&row| part_of(row) == part as u32);
            assert_eq!(
                rows.column(1).as_primitive(),
                &Int64Array::from_iter_values(expected.clone())
            );
            assert_eq!(rows.column(2).as_string(), &StringArray::from_iter(expected.map(text)));
        }
    }
}

#[test]
fn many_groups_go_into_parts_and_come_back_for_keys_that_outgrow_their_code() {
    // The simulator's cache is made small for this test.
    let usual = if device().id() == DeviceId::Host { 16 << 20 } else { 64 << 20 };
    let cache_bytes =
        std::env::var("CUDA_SIM_L2_BYTES").map_or(usual, |bytes| bytes.parse().unwrap());
    let (stream, groups) = (stream(), cache_bytes as i64 / 32);
    let inputs = [0, 1, 2].map(|index| Expr::input(index, &DataType::Int64).unwrap());
    let sum = Aggregate {
        function: AggregateFunction::Sum,
        arguments: vec![inputs[2].clone()],
        is_distinct: false,
        order_by: Vec::new(),
        output: vec![DataType::Int64],
    };
    let plan =
        AggregationPlan::new(inputs[..2].to_vec(), Vec::new(), vec![sum], [Phase::Values; 2]);
    let plan = Arc::new(plan.unwrap());
    for widens in [false, true] {
        let (mut aggregation, mut expected) =
            (PartitionedAggregation::new(&stream, plan.clone()).unwrap(), BTreeMap::new());
        for batch in 0..16 {
            let shift = if widens && batch == 15 { 40 } else { 0 };
            let rows = (batch * groups / 8..(batch + 1) * groups / 8)
                .map(|row| [(row * 7919 % groups) << shift, row % 2, row]);
            let rows = rows.collect_vec();
            rows.iter().for_each(|&[a, b, value]| *expected.entry((a, b)).or_insert(0) += value);
            let column = |index: usize| {
                Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row[index]))) as _
            };
            let rows = upload(&stream, (0..3).map(column).collect())
                .followed_by(((15 - batch) * groups / 8) as usize);
            aggregation.add_from(&stream, None, rows).unwrap();
            assert!(aggregation.advance(&stream, batch == 15).unwrap());
        }
        let parts =
            aggregation.finish().into_iter().filter(|part| part.max_len() > 0).collect_vec();
        assert_eq!(parts.len() > 1, !widens);
        let all = fetch(&stream, parts, &[DataType::Int64, DataType::Int64, DataType::Int64]);
        let [a, b, sums] =
            [0, 1, 2].map(|index| all.column(index).as_primitive::<Int64Type>().values());
        let actual = (0..all.num_rows()).map(|row| ((a[row], b[row]), sums[row])).sorted();
        assert!(actual.eq(expected));
    }
}
