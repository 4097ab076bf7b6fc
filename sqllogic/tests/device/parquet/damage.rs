use std::fs;
use std::sync::Arc;

use datafusion::arrow::array::{Int32Array, Int64Array, ListArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::Int32Type;
use fastrand::Rng;

use super::writing::*;
use super::*;

/// Replaces every occurrence of `old` in the file, of which there must be one at least.
fn replace(path: &Path, old: &[u8], new: &[u8]) {
    let mut bytes = fs::read(path).unwrap();
    let starts: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(old)).collect();
    assert!(!starts.is_empty());
    starts.into_iter().for_each(|at| bytes[at..at + new.len()].copy_from_slice(new));
    fs::write(path, bytes).unwrap();
}

#[tokio::test]
async fn random_damage_gives_an_error_that_names_the_file_or_else_stocks_rows() {
    let (folder, mut errors) = (tempfile::tempdir().unwrap(), 0);
    let seeds =
        std::env::var("DATAFUSION_CUDA_TEST_SEEDS").map_or(150, |seeds| seeds.parse().unwrap());
    let ctx = session(&test_device()).unwrap();
    // Otherwise DataFusion would meet a damaged page index while it plans.
    set(&ctx, "datafusion.execution.collect_statistics", false).unwrap();
    for seed in 0..seeds {
        println!("seed {seed}");
        let (rng, name) = (&mut Rng::with_seed(seed), format!("{seed}.parquet"));
        let (path, table) = (folder.path().join(&name), random_table(rng, 200));
        let table = table.project(&[0, rng.usize(1..24)]).unwrap();
        // Most damage to a compressed page never gets past its codec.
        write(&path, &table, random_options(rng, if seed % 3 == 0 { seed } else { 0 }));
        let mut bytes = fs::read(&path).unwrap();
        let footer = u32::from_le_bytes(bytes[bytes.len() - 8..][..4].try_into().unwrap());
        let pages = 4..bytes.len() - 8 - footer as usize;
        for _ in 0..rng.usize(1..4) {
            let choices = [0, 0xFF, 0x7F, rng.u8(..)];
            bytes[rng.usize(pages.clone())] = pick(rng, &choices);
        }
        fs::write(&path, bytes).unwrap();

        register(&ctx, &path, ParquetReadOptions::default().schema(&table.schema())).await;
        let sql = "SELECT * FROM p ORDER BY id";
        match run(&ctx, sql).await {
            Err(error) => {
                assert!(error.to_string().contains(&name), "{error}");
                errors += 1;
            }
            Ok(ours) => {
                assert!(node_names(&ours).contains(&SCAN.into()));
                set(&ctx, "gpu.enabled", false).unwrap();
                // Stock panics on some of these files, and some damaged values cannot be shown.
                let frame = ctx.sql(sql).await.unwrap();
                if let Ok(Ok(stock)) = tokio::spawn(frame.collect()).await {
                    let rows = |batches: &[RecordBatch]| {
                        batches.iter().map(RecordBatch::num_rows).sum::<usize>()
                    };
                    assert_eq!(rows(&ours.batches), rows(&stock));
                    let sorted = |batches: &[RecordBatch]| {
                        let batches = batches.to_vec();
                        let mut rows = Outcome { plan: ours.plan.clone(), batches }.rows().unwrap();
                        rows.sort();
                        rows
                    };
                    assert_eq!(sorted(&ours.batches), sorted(&stock));
                }
                set(&ctx, "gpu.enabled", true).unwrap();
            }
        }
        fs::remove_file(path).unwrap();
    }
    assert!(errors > seeds / 10 && errors < seeds, "{errors} errors");
}

#[tokio::test]
async fn a_code_past_its_dictionary_is_an_error_however_it_is_decoded() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("codes.parquet");
    let k = Int32Array::from_iter_values((0..2400).map(|i| i % 1200 / 8));
    let v = Int32Array::from_iter_values((0..2400).map(|i| [10, 20, 30, 10][i % 4]));
    let batch = RecordBatch::try_from_iter([("k", Arc::new(k) as _), ("v", Arc::new(v) as _)]);
    write(&path, &batch.unwrap(), sized(10_000, 10_000));
    // The codes 0, 1, 2 and 0 take two bits each, and become four 3s.
    replace(&path, &[0b0010_0100; 8], &[0xFF; 8]);
    let ctx = reading(&path).await;
    for sql in ["SELECT sum(v) FROM p", "SELECT sum(v) FROM p WHERE k = 0"] {
        let error = error_of(&ctx, sql).await;
        assert!(
            error.contains("codes.parquet") && error.contains("past the end of its dictionary"),
            "{error}"
        );
    }
    scanned(&ctx, "SELECT sum(k) FROM p").await;
}

#[tokio::test]
async fn false_statistics_never_truncate_a_value() {
    let (folder, large) = (tempfile::tempdir().unwrap(), 0x1234_5678_9ABC_i64);
    let path = folder.path().join("p.parquet");
    let values =
        Int64Array::from_iter_values((0..3000).map(|i| if i == 2500 { 99 } else { i % 50 }));
    let values = [("k", counting(0..3000).column(1).clone()), ("v", Arc::new(values) as _)];
    write(
        &path,
        &RecordBatch::try_from_iter(values).unwrap(),
        sized(100, 1000).set_dictionary_enabled(false),
    );
    let pair = |first: i64| [first, 1].map(i64::to_le_bytes).concat();
    replace(&path, &pair(99), &pair(large));
    let ctx = reading(&path).await;
    set(&ctx, "gpu.batch_rows", 1000).unwrap();
    for sql in ["SELECT sum(v) FROM p", "SELECT sum(v) FROM p WHERE k = 1"] {
        assert!(scanned(&ctx, sql).await.rows().unwrap()[0][0].parse::<i64>().unwrap() > large);
    }
}

#[tokio::test]
async fn a_footer_that_gives_no_rows_loses_none_of_its_row_groups() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("p.parquet");
    let k = Int32Array::from_iter_values(0..7);
    let l = ListArray::from_iter_primitive::<Int32Type, _, _>((0..7).map(|i| Some([Some(i)])));
    let batch = RecordBatch::try_from_iter([("k", Arc::new(k) as _), ("l", Arc::new(l) as _)]);
    write(&path, &batch.unwrap(), sized(10, 4));
    // In Thrift, this is the file's count of 7 rows and the start of its list of two row groups.
    replace(&path, &[0x16, 14, 0x19, 0x2C], &[0x16, 0]);
    let outcome = run(&reading(&path).await, "SELECT k, l FROM p ORDER BY k").await.unwrap();
    assert!(node_names(&outcome).contains(&SCAN.into()));
    let expected: Vec<_> = (0..7).map(|i| [i.to_string(), format!("[{i}]")]).collect();
    assert_eq!(outcome.rows().unwrap(), expected);
}

#[tokio::test]
async fn invalid_utf8_is_refused_as_stock_refuses_it() {
    let folder = tempfile::tempdir().unwrap();
    for (has_dictionary, length) in [(false, 5), (true, 5), (false, 300)] {
        let path = folder.path().join(format!("{has_dictionary}-{length}.parquet"));
        let strings = StringArray::from(vec!["a".into(), "m".repeat(length) + "##", "z".into()]);
        let batch = RecordBatch::try_from_iter([("s", Arc::new(strings) as _)]).unwrap();
        write(&path, &batch, sized(10, 10).set_dictionary_enabled(has_dictionary));
        replace(&path, b"##", b"#\xC3");
        let (ctx, sql) = (reading(&path).await, "SELECT s FROM p ORDER BY s");
        let error = error_of(&ctx, sql).await;
        assert!(error.contains("not valid UTF-8") && error.contains(".parquet"), "{error}");
        set(&ctx, "gpu.enabled", false).unwrap();
        assert!(error_of(&ctx, sql).await.contains("UTF-8"));
    }
}

#[tokio::test]
async fn a_file_that_is_cut_short_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("short.parquet");
    write(&path, &counting(0..5000), sized(100, 1000));
    let bytes = fs::read(&path).unwrap();
    // One has lost its footer, and the other keeps it but has lost pages.
    let footer = bytes.len()
        - 8
        - u32::from_le_bytes(bytes[bytes.len() - 8..][..4].try_into().unwrap()) as usize;
    for cut in [bytes[..footer].to_vec(), [&bytes[..footer / 4], &bytes[footer..]].concat()] {
        fs::write(&path, cut).unwrap();
        let (ctx, schema) = (session(&test_device()).unwrap(), counting(0..1).schema());
        set(&ctx, "datafusion.execution.collect_statistics", false).unwrap();
        register(&ctx, &path, ParquetReadOptions::default().schema(&schema)).await;
        let error = error_of(&ctx, "SELECT sum(i) FROM p").await;
        assert!(error.contains("cannot read") && error.contains("short.parquet"), "{error}");
    }
}
