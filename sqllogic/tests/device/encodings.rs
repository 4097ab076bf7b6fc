//! Arrow types that the device holds in another form. Each comes back exactly, or stays on the CPU.

use std::sync::Arc;

use datafusion::arrow::array::*;
use datafusion::arrow::compute::{cast, concat_batches};
use datafusion::arrow::datatypes::{DataType, Field, Int8Type, Int32Type, UnionFields};
use datafusion::datasource::MemTable;
use datafusion_cuda::{GpuCacheExt, PlacementReport};

use super::*;

/// Registers `c` as a table of that name, beside its row numbers `i`.
fn register(ctx: &SessionContext, column: ArrayRef) {
    let numbers = Arc::new(Int64Array::from_iter_values(0..column.len() as i64));
    let batch = RecordBatch::try_from_iter([("i", numbers as ArrayRef), ("c", column)]).unwrap();
    ctx.deregister_table("c").unwrap();
    ctx.register_table(
        "c",
        Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]]).unwrap()),
    )
    .unwrap();
}

fn whole(outcome: &Outcome) -> RecordBatch {
    concat_batches(&outcome.schema(), &outcome.batches).unwrap()
}

const CARRY: &str = "SELECT c, i FROM c WHERE i <> 1 ORDER BY i DESC";

async fn from_sql(ctx: &SessionContext, value: &str) -> ArrayRef {
    let sql = format!("SELECT CASE WHEN value <> 2 THEN {value} END FROM range(6)");
    whole(&on_stock(ctx, &sql).await).column(0).clone()
}

#[tokio::test]
async fn nested_types_come_back_as_they_went() {
    let ctx = with_table().await;
    let item = Arc::new(Field::new("another name", DataType::Int64, true));
    let lists = from_sql(&ctx, "[value, NULL]").await;
    let mut columns = Vec::new();
    for layout in [
        DataType::LargeList(item.clone()),
        DataType::FixedSizeList(item.clone(), 2),
        DataType::ListView(item.clone()),
        DataType::LargeListView(item),
    ] {
        columns.push(cast(&lists, &layout).unwrap());
    }
    for value in [
        "[]",
        "[NULL]",
        "[[value], [], NULL]",
        "[-0e0, CAST('NaN' AS DOUBLE), -CAST('NaN' AS DOUBLE)]",
        "{a: value, b: {c: NULL, d: ['x', '', NULL]}, e: INTERVAL '1 day'}",
        "MAP {'b': value, 'a': NULL}",
        "arrow_cast(value, 'Float16')",
        "CAST(-value AS DECIMAL(60, 3))",
    ] {
        columns.push(from_sql(&ctx, value).await);
    }
    for column in columns {
        register(&ctx, column.slice(1, 5));
        let expected = whole(&on_stock(&ctx, CARRY).await);
        assert_eq!(whole(&same_as_stock(&ctx, CARRY).await), expected);
        ctx.cache_table("c").await.unwrap();
        assert_eq!(whole(&same_as_stock(&ctx, CARRY).await), expected);
    }
}

#[tokio::test]
async fn what_would_come_back_changed_stays_on_the_cpu() {
    let ctx = with_table().await;
    set(&ctx, "gpu.strict", false).unwrap();
    let variants = [Field::new("n", DataType::Int32, true), Field::new("s", DataType::Utf8, true)];
    let union = |ids: [i8; 2], offsets: Option<Vec<i32>>| -> ArrayRef {
        let children: Vec<ArrayRef> = vec![
            Arc::new(Int32Array::from(vec![Some(1), None, None, Some(4)])),
            Arc::new(StringArray::from(vec![Some("a"), None, None, None])),
        ];
        let (fields, chosen) =
            (UnionFields::try_new(ids, variants.clone()).unwrap(), [0, 0, 1, 1].map(|at| ids[at]));
        Arc::new(
            UnionArray::try_new(fields, chosen.to_vec().into(), offsets.map(Into::into), children)
                .unwrap(),
        )
    };
    let in_struct = |child: ArrayRef| Arc::new(StructArray::try_from(vec![("x", child)]).unwrap());
    let labels: DictionaryArray<Int8Type> = ["a", "b", "a", "c"].into_iter().collect();
    let runs: RunArray<Int32Type> = ["a", "a", "b", "c"].into_iter().collect();
    for column in [
        union([0, 1], None),
        union([3, 7], Some(vec![0, 1, 0, 1])),
        in_struct(union([3, 7], None)),
        in_struct(Arc::new(labels)),
        in_struct(Arc::new(runs)),
    ] {
        register(&ctx, column);
        let (stock, ours) = (on_stock(&ctx, CARRY).await, run(&ctx, CARRY).await.unwrap());
        assert_eq!(ours.rows().unwrap(), stock.rows().unwrap());
        let report = PlacementReport::of(&ours.plan, ctx.copied_config().options()).to_string();
        assert!(report.starts_with("0 of") && report.contains("[unsupported: type]"), "{report}");
        assert!(
            ctx.cache_table("c")
                .await
                .unwrap_err()
                .to_string()
                .contains("cannot cache the column c")
        );
    }
}

#[tokio::test]
async fn a_null_among_the_values_of_any_dictionary_is_a_null() {
    let ctx = with_table().await;
    let values = StringArray::from(vec![Some("7"), None, Some("0")]);
    for value_type in
        [DataType::Utf8, DataType::LargeUtf8, DataType::Utf8View, DataType::Binary, DataType::Int64]
    {
        let keys = Int8Array::from(vec![Some(0), Some(1), None, Some(2), Some(1)]);
        register(&ctx, Arc::new(DictionaryArray::new(keys, cast(&values, &value_type).unwrap())));
        for _ in ["uploaded", "cached"] {
            let nulls = run(&ctx, "SELECT i FROM c WHERE c IS NULL ORDER BY i").await.unwrap();
            assert_eq!(nulls.on_device().unwrap().rows().unwrap(), [["1"], ["2"], ["4"]]);
            ctx.cache_table("c").await.unwrap();
        }
    }
}

/// 20,000 rows with one dictionary, whose entries first come up one after another.
fn register_sorted_labels(ctx: &SessionContext, key_type: DataType, count: usize) {
    let keys = Int32Array::from_iter_values((0..20_000).map(|row| (row * count / 20_000) as i32));
    let labels = StringArray::from_iter_values((0..count).map(|label| format!("label {label}")));
    let data_type = DataType::Dictionary(Box::new(key_type), Box::new(DataType::Utf8));
    register(ctx, cast(&DictionaryArray::new(keys, Arc::new(labels)), &data_type).unwrap());
    set(ctx, "gpu.batch_rows", 3000).unwrap();
}

#[tokio::test]
async fn full_dictionaries_pass_through_operators_on_the_cpu() {
    let ctx = with_table().await;
    set(&ctx, "gpu.strict", false).unwrap();
    for (key_type, count) in
        [(DataType::Int8, 127), (DataType::UInt8, 255), (DataType::Int16, 20_000)]
    {
        register_sorted_labels(&ctx, key_type, count);
        for sql in [
            "SELECT c, encode(digest(CAST(c AS VARCHAR), 'blake3'), 'hex') FROM c JOIN t ON c.i % 10000 = t.i",
            "SELECT c, bit_xor(i) OVER (PARTITION BY i % 3 ORDER BY i) FROM c WHERE i % 5 > 0",
            "SELECT c, i FROM c WHERE i % 5 > 0 ORDER BY [i % 9], i",
        ] {
            same_as_stock(&ctx, sql).await;
        }
        let rows = same_as_stock(&ctx, "SELECT c FROM c WHERE i >= 0").await;
        assert_eq!(whole(&rows).num_rows(), 20_000);
    }
}

#[tokio::test]
async fn more_values_than_keys_take_several_dictionaries() {
    let ctx = with_table().await;
    set(&ctx, "datafusion.execution.batch_size", 100).unwrap();
    set(&ctx, "datafusion.execution.target_partitions", 1).unwrap();
    let sql = "SELECT value, arrow_cast('a' || value, 'Dictionary(Int8, Utf8)'), \
               arrow_cast(nullif(value / 3, 5), 'Dictionary(UInt8, Int64)') FROM range(2000)";
    let expected = on_stock(&ctx, sql).await.rows().unwrap();
    set(&ctx, "datafusion.execution.batch_size", 8192).unwrap();
    assert!(run(&ctx, sql).await.unwrap().on_device().unwrap().rows().unwrap() == expected);
}

#[tokio::test]
async fn an_arrow_file_gets_one_dictionary() {
    let (ctx, folder) = (with_table().await, tempfile::tempdir().unwrap());
    register_sorted_labels(&ctx, DataType::Int32, 9000);
    let rows = "SELECT i, c FROM c WHERE i % 5 > 0";
    run(&ctx, &format!("CREATE TABLE made_on_the_device AS {rows}")).await.unwrap();
    let folder = folder.path().display();
    for (name, source) in [("a", format!("({rows})")), ("b", "made_on_the_device".into())] {
        run(&ctx, &format!("COPY {source} TO '{folder}/{name}/' STORED AS ARROW")).await.unwrap();
        run(
            &ctx,
            &format!("CREATE EXTERNAL TABLE {name} STORED AS ARROW LOCATION '{folder}/{name}/'"),
        )
        .await
        .unwrap();
        run(&ctx, &format!("INSERT INTO {name} {rows}")).await.unwrap().on_device().unwrap();
        let matching = format!("SELECT count(*) FROM {name} x JOIN c ON x.i = c.i AND x.c = c.c");
        assert_eq!(run(&ctx, &matching).await.unwrap().rows().unwrap(), [["32000"]]);
    }
}

#[tokio::test]
async fn an_encoded_join_key_of_any_type_gives_its_range() {
    let ctx = with_table().await;
    let ends = Int32Array::from(vec![1, 3, 4]);
    for value in
        ["arrow_cast(value, 'Duration(ms)')", "to_timestamp(value)", "CAST(value AS DECIMAL(9, 2))"]
    {
        let values = from_sql(&ctx, value).await;
        let dictionary = DictionaryArray::new(Int8Array::from(vec![1, 3, 1, 4]), values.clone());
        for column in [
            Arc::new(dictionary) as ArrayRef,
            Arc::new(RunArray::try_new(&ends, &values.slice(3, 3)).unwrap()),
        ] {
            register(&ctx, column);
            let outcome =
                run(&ctx, "SELECT count(*), count(a.c) FROM c a JOIN c b ON a.c = b.c").await;
            assert_eq!(outcome.unwrap().on_device().unwrap().rows().unwrap(), [["6", "6"]]);
        }
    }
}

#[tokio::test]
async fn a_mean_of_runs_fails_as_it_does_on_stock() {
    let ctx = with_table().await;
    set(&ctx, "gpu.strict", false).unwrap();
    for value in [
        "CAST(value AS DECIMAL(30, 6))",
        "CAST(value AS DECIMAL(9, 2))",
        "arrow_cast(value, 'Duration(ms)')",
    ] {
        let (ends, values) = (Int32Array::from(vec![1, 3, 4]), from_sql(&ctx, value).await);
        register(&ctx, Arc::new(RunArray::try_new(&ends, &values.slice(3, 3)).unwrap()));
        for sql in ["SELECT avg(c) FROM c", "SELECT avg(c) OVER (ORDER BY i) FROM c"] {
            let error = error_of(&ctx, sql).await;
            assert!(error.contains("AvgAccumulator for (RunEndEncoded"), "{error}");
        }
    }
}
