use std::fs::{self, File};
use std::sync::Arc;

use datafusion::arrow::array::{ListArray, RecordBatch, StructArray};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::parquet::data_type::Int32Type;
use datafusion::parquet::file::writer::SerializedFileWriter;
use datafusion::parquet::schema::parser::parse_message_type;
use datafusion_cuda::GpuCacheExt;
use datafusion_cuda_sqllogic::random::with_nested_columns;
use fastrand::Rng;

use super::writing::*;
use super::*;

const LISTS: &str =
    "SELECT i, numbers, words, things, vector, items, labels, point['inner'] FROM p ORDER BY i";

#[tokio::test]
async fn lists_and_maps_are_decoded_under_any_writer_options() {
    let folder = tempfile::tempdir().unwrap();
    for seed in 0..7 {
        let (rng, path) =
            (&mut Rng::with_seed(seed), folder.path().join(format!("{seed}.parquet")));
        let options = random_options(rng, seed).set_coerce_types(false);
        write(&path, &with_nested_columns(&counting(0..1500), seed).unwrap(), options);
        let ctx = reading(&path).await;
        set(&ctx, "gpu.batch_rows", pick(rng, &[333, 1 << 20])).unwrap();
        assert_eq!(cpu_columns(&scanned(&ctx, LISTS).await), [""; 0]);
        if seed == 3 {
            let expected = on_stock(&ctx, "SELECT * FROM p ORDER BY i").await.rows().unwrap();
            ctx.cache_table("p").await.unwrap();
            let cached =
                run(&ctx, "SELECT * FROM p ORDER BY i").await.unwrap().on_device().unwrap();
            assert_eq!(cached.rows().unwrap(), expected);
        }
    }
}

#[tokio::test]
async fn only_the_leaves_in_use_are_read() {
    let folder = tempfile::tempdir().unwrap();
    let table = with_nested_columns(&counting(0..5000), 1).unwrap();
    write(
        &folder.path().join("p.parquet"),
        &table,
        sized(1000, 5000).set_dictionary_enabled(false),
    );
    let ctx = reading(folder.path()).await;
    ctx.register_batch("m", table).unwrap();
    let sums = |table: &str, terms: &str| {
        format!("SELECT {terms} FROM (SELECT unnest(items) AS item FROM {table})")
    };
    for (table, node, bytes) in
        [("p", SCAN, "bytes_scanned"), ("m", "HostToDeviceExec", "output_bytes")]
    {
        let both =
            same_as_stock(&ctx, &sums(table, "sum(item['number']), max(item['word'])")).await;
        let one = same_as_stock(&ctx, &sums(table, "sum(item['number'])")).await;
        assert!(
            4 * metric(&one, node, bytes) < 3 * metric(&both, node, bytes),
            "{}",
            one.plan_text()
        );
    }
    let outcome =
        scanned(&ctx, "SELECT array_length(point['inner']) + 1, point['thing'] IS NULL FROM p")
            .await;
    assert_eq!(cpu_columns(&outcome), [""; 0]);
}

#[tokio::test]
async fn a_bare_repeated_field_is_a_list() {
    let folder = tempfile::tempdir().unwrap();
    let schema = Arc::new(parse_message_type("message m { repeated int32 old; }").unwrap());
    let file = File::create(folder.path().join("p.parquet")).unwrap();
    let mut writer = SerializedFileWriter::new(file, schema, sized(2, 100).build().into()).unwrap();
    let mut group = writer.next_row_group().unwrap();
    let mut column = group.next_column().unwrap().unwrap();
    let (definitions, repetitions) = ([1, 1, 1, 0, 1, 0, 1, 1], [0, 1, 1, 0, 0, 0, 0, 1]);
    column
        .typed::<Int32Type>()
        .write_batch(&[1, 2, 3, 4, 5, 6], Some(&definitions), Some(&repetitions))
        .unwrap();
    column.close().unwrap();
    group.close().unwrap();
    writer.close().unwrap();
    let outcome = scanned(&reading(folder.path()).await, "SELECT old, old[-1] FROM p").await;
    assert_eq!((outcome.rows().unwrap().len(), cpu_columns(&outcome).len()), (5, 0));
}

#[tokio::test]
async fn damaged_lists_give_an_error_that_names_the_file_or_else_all_the_rows() {
    let (folder, mut errors) = (tempfile::tempdir().unwrap(), 0);
    let ctx = session(&test_device()).unwrap();
    set(&ctx, "datafusion.execution.collect_statistics", false).unwrap();
    let table = with_nested_columns(&counting(0..60), 0).unwrap();
    let table = table
        .project(&["numbers", "labels"].map(|name| table.schema().index_of(name).unwrap()))
        .unwrap();
    for seed in 0..100 {
        let (rng, name) = (&mut Rng::with_seed(seed), format!("{seed}.parquet"));
        let path = folder.path().join(&name);
        write(&path, &table, random_options(rng, 0).set_coerce_types(false));
        let mut bytes = fs::read(&path).unwrap();
        let footer = u32::from_le_bytes(bytes[bytes.len() - 8..][..4].try_into().unwrap());
        let pages = 4..bytes.len() - 8 - footer as usize;
        (0..3).for_each(|_| bytes[rng.usize(pages.clone())] = rng.u8(..));
        fs::write(&path, bytes).unwrap();
        register(&ctx, &path, ParquetReadOptions::default().schema(&table.schema())).await;
        match run(&ctx, "SELECT numbers, labels, numbers[1] FROM p").await {
            Ok(outcome) => assert_eq!(outcome.on_device().unwrap().rows().unwrap().len(), 60),
            Err(error) => {
                assert!(error.to_string().contains(&name), "{seed}: {error}");
                errors += 1;
            }
        }
    }
    assert!((10..100).contains(&errors), "{errors} errors");
}

#[tokio::test]
async fn a_run_of_long_lists_is_cut_into_batches_that_fit() {
    let folder = tempfile::tempdir().unwrap();
    let lists = (0..40_000)
        .map(|row| Some((0..if row < 39_500 { 0 } else { 2000 }).map(|i| Some(i % 3 + 1))));
    let lists = ListArray::from_iter_primitive::<Int64Type, _, _>(lists);
    write(
        &folder.path().join("p.parquet"),
        &RecordBatch::try_from_iter([("l", Arc::new(lists) as _)]).unwrap(),
        sized(8, 40_000),
    );
    let ctx = reading(folder.path()).await;
    set(&ctx, "gpu.memory_limit", "8M").unwrap();
    let outcome = scanned(&ctx, "SELECT sum(l[1]), sum(l[-1]) FROM p").await;
    assert_eq!((cpu_columns(&outcome).len(), metric(&outcome, SCAN, "overflow_bytes")), (0, 0));
}

#[tokio::test]
async fn a_required_field_of_a_null_struct_is_null_however_it_is_read() {
    let folder = tempfile::tempdir().unwrap();
    let (_, columns, _) = StructArray::from(counting(0..300)).into_parts();
    let nulls = Some((0..300).map(|row| row % 3 > 0).collect());
    let whole = StructArray::new(
        vec![Field::new("a", DataType::Int64, false)].into(),
        columns[..1].to_vec(),
        nulls,
    );
    write(
        &folder.path().join("p.parquet"),
        &RecordBatch::try_from_iter([("s", Arc::new(whole) as _)]).unwrap(),
        sized(100, 1000),
    );
    let ctx = reading(folder.path()).await;
    for _ in 0..2 {
        let outcome =
            run(&ctx, "SELECT count(s.a), sum(s.a) FROM p").await.unwrap().on_device().unwrap();
        assert_eq!(outcome.rows().unwrap(), [["200", "30000"]]);
        ctx.cache_table("p").await.unwrap();
    }
}
