use std::fs::File;
use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::datatypes::Int32Type;
use datafusion::parquet::basic::Encoding;
use datafusion::parquet::data_type::{
    ByteArray, ByteArrayType, DataType, FixedLenByteArrayType, Int96, Int96Type,
};
use datafusion::parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use datafusion::parquet::schema::parser::parse_message_type;
use datafusion_cuda::GpuCacheExt;
use fastrand::Rng;

use super::writing::*;
use super::*;

/// A sort moves its rows with the library's kernels, so that few are compiled for the many forms.
const EVERYTHING: &str = "SELECT * EXCEPT (s), s['number'], s['inner']['text'] FROM p ORDER BY id";

#[tokio::test]
async fn every_type_is_decoded_under_any_writer_options() {
    let folder = tempfile::tempdir().unwrap();
    let seeds =
        std::env::var("DATAFUSION_CUDA_TEST_SEEDS").map_or(21, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let (rng, path) =
            (&mut Rng::with_seed(seed), folder.path().join(format!("{seed}.parquet")));
        let rows = pick(rng, &[1, 33, 513, 2100, 2100]);
        write(&path, &random_table(rng, rows), random_options(rng, seed));
        let ctx = reading(&path).await;
        set(&ctx, "gpu.batch_rows", pick(rng, &[350, 1000, 1 << 20])).unwrap();
        // With statistics, a table of one row needs no sort.
        let sql = EVERYTHING.replace("BY id", "BY id % 100000");
        let ours = run(&ctx, &sql).await.unwrap().on_device().unwrap();
        assert!(node_names(&ours).contains(&SCAN.into()) && cpu_columns(&ours).is_empty());
        // Without statistics, stock does not take one float among NaNs for a constant.
        let stock = session(datafusion_cuda_sqllogic::STOCK).unwrap();
        set(&stock, "datafusion.execution.collect_statistics", false).unwrap();
        register(&stock, &path, ParquetReadOptions::default()).await;
        let expected = run(&stock, &sql).await.unwrap();
        assert_eq!(ours.schema(), expected.schema());
        assert!(ours.rows().unwrap() == expected.rows().unwrap(), "{}", ours.plan_text());
        if seed % 3 == 0 {
            // The page index leaves parts of pages.
            scanned(
                &ctx,
                &format!(
                    "SELECT id, d21, text FROM p WHERE id = 0 OR id BETWEEN {} AND 1700",
                    rows / 5
                ),
            )
            .await;
        }
        if seed % 7 == 1 {
            let sql = "SELECT * FROM p ORDER BY id";
            let expected = on_stock(&ctx, sql).await.rows().unwrap();
            ctx.cache_table("p").await.unwrap();
            assert_eq!(
                run(&ctx, sql).await.unwrap().on_device().unwrap().rows().unwrap(),
                expected
            );
        }
    }
}

#[tokio::test]
async fn other_columns_come_from_the_cpu_in_the_same_scan() {
    let (folder, rows) = (tempfile::tempdir().unwrap(), 0..3000);
    let lists = rows.clone().map(|i| (i % 5 > 0).then(|| (0..i % 4).map(Some)));
    let (plain, lists) =
        (counting(0..3000), ListArray::from_iter_primitive::<Int32Type, _, _>(lists));
    let columns = ["i", "k", "x", "s"].into_iter().zip(plain.columns().to_vec());
    let batch = RecordBatch::try_from_iter(columns.chain([("l", Arc::new(lists) as _)])).unwrap();
    let unusual = sized(100, 1000)
        .set_dictionary_enabled(false)
        .set_column_encoding("k".into(), Encoding::DELTA_BINARY_PACKED)
        .set_column_encoding("x".into(), Encoding::BYTE_STREAM_SPLIT)
        .set_column_encoding("s".into(), Encoding::DELTA_BYTE_ARRAY);
    write(&folder.path().join("1.parquet"), &batch.slice(0, 1500), sized(100, 1000));
    write(&folder.path().join("2.parquet"), &batch.slice(1500, 1500), unusual);
    let ctx = reading(folder.path()).await;
    let outcome = scanned(&ctx, "SELECT * FROM p WHERE i BETWEEN 250 AND 2750 ORDER BY i").await;
    assert_eq!(
        cpu_columns(&outcome),
        [
            "k: it uses DELTA_BINARY_PACKED",
            "l: only some of its lists are wanted",
            "s: it uses DELTA_BYTE_ARRAY",
            "x: it uses BYTE_STREAM_SPLIT"
        ]
    );
}

fn write_column<T: DataType>(
    group: &mut SerializedRowGroupWriter<File>,
    values: impl Iterator<Item = T::T>,
) {
    let (mut column, values) = (group.next_column().unwrap().unwrap(), values.collect::<Vec<_>>());
    let levels: Vec<i16> = (0..values.len() / 3).flat_map(|_| [1, 0, 1, 1]).collect();
    column.typed::<T>().write_batch(&values, Some(&levels), None).unwrap();
    column.close().unwrap();
}

#[tokio::test]
async fn forms_that_only_other_writers_use_are_decoded() {
    let schema = "message m {
        optional int96 moment;
        optional binary variable (DECIMAL(38, 2));
        optional fixed_len_byte_array(7) seven (DECIMAL(15, 2));
        optional fixed_len_byte_array(1) one (DECIMAL(2, 0));
    }";
    let (folder, schema) =
        (tempfile::tempdir().unwrap(), Arc::new(parse_message_type(schema).unwrap()));
    for has_dictionary in [false, true] {
        let (rng, path) =
            (&mut Rng::with_seed(1), folder.path().join(format!("{has_dictionary}.parquet")));
        let options = sized(100, 1000).set_dictionary_enabled(has_dictionary).build();
        let mut writer =
            SerializedFileWriter::new(File::create(&path).unwrap(), schema.clone(), options.into())
                .unwrap();
        let mut group = writer.next_row_group().unwrap();
        let moment =
            |_| Int96::from(vec![rng.u32(..), rng.u32(..20_000), rng.u32(2_400_000..2_500_000)]);
        write_column::<Int96Type>(&mut group, (0..600).map(moment));
        let mut decimal = |length: usize, bits: u32| {
            ByteArray::from(rng.i128(-(1 << bits)..1 << bits).to_be_bytes()[16 - length..].to_vec())
        };
        write_column::<ByteArrayType>(
            &mut group,
            (0..600).map(|i| decimal(i % 16 + 1, i as u32 % 16 * 8 + 5)),
        );
        write_column::<FixedLenByteArrayType>(&mut group, (0..600).map(|_| decimal(7, 30).into()));
        write_column::<FixedLenByteArrayType>(&mut group, (0..600).map(|_| decimal(1, 6).into()));
        group.close().unwrap();
        writer.close().unwrap();
        for unit in ["ns", "us", "ms", "s"] {
            let ctx = session(&test_device()).unwrap();
            set(&ctx, "datafusion.execution.parquet.coerce_int96", unit).unwrap();
            on_stock(
                &ctx,
                &format!("CREATE EXTERNAL TABLE p STORED AS PARQUET LOCATION '{}'", path.display()),
            )
            .await;
            assert_eq!(
                cpu_columns(&scanned(&ctx, "SELECT * FROM p ORDER BY seven").await),
                [""; 0]
            );
        }
    }
}

#[tokio::test]
async fn later_columns_are_decoded_only_for_the_rows_that_pass() {
    let folder = tempfile::tempdir().unwrap();
    for seed in 0..7 {
        let (rng, path) =
            (&mut Rng::with_seed(seed), folder.path().join(format!("{seed}.parquet")));
        let options = random_options(rng, seed).set_statistics_enabled(Default::default());
        write(&path, &counting(-2000..3000), options);
        let ctx = reading(&path).await;
        set(&ctx, "gpu.batch_rows", 1300).unwrap();
        let outcome =
            scanned(&ctx, "SELECT i, CASE WHEN i > 0 THEN x END, x FROM p WHERE k = 3").await;
        assert!(outcome.plan_text().contains("decoded_late=[i, x]"), "{}", outcome.plan_text());
        let outcome = scanned(&ctx, "SELECT sum(x) FROM p WHERE k > 0").await;
        assert!(!outcome.plan_text().contains("decoded_late"));
    }
}

#[tokio::test]
async fn short_runs_and_scattered_nulls_are_decoded_whole_and_late() {
    let folder = tempfile::tempdir().unwrap();
    let rng = &mut Rng::with_seed(0);
    let mut runs = |longest: usize, values: i64, nulls: u8| -> ArrayRef {
        let mut all = Vec::new();
        while all.len() < 30_000 {
            let value = rng.i64(-5..values);
            all.extend((0..rng.usize(1..=longest)).map(|_| value).collect::<Vec<_>>());
        }
        let all = all[..30_000].iter().map(|&value| (rng.u8(..100) >= nulls).then_some(value));
        Arc::new(Int64Array::from_iter(all))
    };
    let columns = [
        ("k", runs(1, 50, 3)),
        ("a", runs(20, 3, 5)),
        ("b", runs(40, 1 << 40, 50)),
        ("c", runs(9, 9, 100)),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    write(&folder.path().join("p.parquet"), &batch, sized(7000, 20_000));
    let ctx = reading(folder.path()).await;
    set(&ctx, "gpu.batch_rows", 3001).unwrap();
    scanned(&ctx, "SELECT k + 1, a, b, c FROM p").await;
    let outcome = scanned(&ctx, "SELECT a, b, c FROM p WHERE k = 3").await;
    assert!(outcome.plan_text().contains("decoded_late=[a, b, c]"), "{}", outcome.plan_text());
    scanned(
        &ctx,
        "SELECT a, b, c FROM (SELECT value FROM range(99) WHERE value = 7) JOIN p ON value = k",
    )
    .await;
}

#[tokio::test]
async fn strings_are_grouped_by_their_codes_until_there_are_too_many() {
    let folder = tempfile::tempdir().unwrap();
    // Every row group has strings that no earlier one had, and the last table outgrows the dictionary.
    for (name, rows, run) in [("few", 20_000, 500), ("many", 150_000, 30)] {
        let strings = (0..rows).map(|i| (i % 11 > 0).then(|| format!("the string {}", i / run)));
        let batch =
            RecordBatch::try_from_iter([("s", Arc::new(StringArray::from_iter(strings)) as _)]);
        let path = folder.path().join(name).join("p.parquet");
        write(&path, &batch.unwrap(), sized(1000, 5000));
        let ctx = reading(&path).await;
        set(&ctx, "gpu.batch_rows", 5000).unwrap();
        let outcome = scanned(&ctx, "SELECT s, count(*) FROM p GROUP BY s").await;
        assert!(metric(&outcome, SCAN, "uploaded_bytes") < 3 * rows);
    }
}

#[tokio::test]
async fn huge_pages_and_tiny_ones_are_sent_once_and_keep_to_the_memory_limit() {
    let (folder, rows) = (tempfile::tempdir().unwrap(), 200_000);
    let sql = "SELECT k, sum(i) FROM p GROUP BY k";
    for (page_rows, group_rows) in [(rows, rows), (50, 2000)] {
        let path = folder.path().join(format!("{page_rows}.parquet"));
        let options = sized(page_rows, group_rows)
            .set_dictionary_enabled(false)
            .set_data_page_size_limit(usize::MAX);
        write(&path, &counting(0..rows as i64), options);
        let ctx = reading(&path).await;
        set(&ctx, "gpu.batch_rows", 10_000).unwrap();
        let outcome = scanned(&ctx, sql).await;
        assert_eq!(cpu_columns(&outcome), [""; 0]);
        assert!(metric(&outcome, SCAN, "uploaded_bytes") < 16 * rows);

        set(&ctx, "gpu.memory_limit", "2M").unwrap();
        let on_cpu = cpu_columns(&scanned(&ctx, sql).await);
        assert_eq!(
            on_cpu.contains(&"i: a page is too large for the memory limit".into()),
            page_rows == rows
        );
    }
}
