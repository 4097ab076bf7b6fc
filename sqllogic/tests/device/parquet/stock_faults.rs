//! Files that stock misreads. Our sessions must not, whether the device or DataFusion decodes them.

use std::fs;
use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, Float64Array, Int64Array, ListArray, RecordBatch, StructArray,
};
use datafusion::arrow::datatypes::{Field, Int64Type};
use datafusion::parquet::file::metadata::{ParquetMetaDataReader, ParquetMetaDataWriter};
use datafusion::parquet::file::properties::EnabledStatistics;
use datafusion::parquet::file::statistics::Statistics;

use super::writing::*;
use super::*;

/// Asserts the rows of `sql` on the device, with the CPU decoding for it, and on the CPU alone.
async fn assert_everywhere(path: &Path, sql: &str, expected: &[&[&str]]) {
    for (decodes, is_strict) in [(true, true), (false, true), (true, false)] {
        let ctx = reading(path).await;
        set(&ctx, "gpu.decode_parquet", decodes).unwrap();
        set(&ctx, "gpu.strict", is_strict).unwrap();
        set(&ctx, "gpu.min_rows", usize::MAX).unwrap();
        set(&ctx, "datafusion.execution.target_partitions", 1).unwrap();
        set(&ctx, "gpu.batch_rows", 10_000).unwrap();
        let outcome = run(&ctx, sql).await.unwrap();
        assert_eq!(outcome.rows().unwrap(), expected, "{sql}\n{}", outcome.plan_text());
        assert_eq!(outcome.check_device_ran().is_ok(), is_strict);
    }
}

#[tokio::test]
async fn a_required_field_of_a_null_struct_is_null() {
    let (ids, folder) = (0..140_000, tempfile::tempdir().unwrap());
    let x: ArrayRef = Arc::new(Int64Array::from_iter_values(ids.clone().map(|id| id + 1)));
    let tags = ids.clone().map(|id| Some([Some(id)]));
    let tags: ArrayRef = Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>(tags));
    let fields = [("x", &x), ("tags", &tags)]
        .map(|(name, own)| Field::new(name, own.data_type().clone(), false));
    let nulls = ids.clone().map(|id| id % 3 > 0).collect();
    let point = StructArray::new(fields.into_iter().collect(), vec![x, tags], Some(nulls));
    let columns = [
        ("id", Arc::new(Int64Array::from_iter_values(ids)) as ArrayRef),
        ("point", Arc::new(point)),
    ];
    write(
        &folder.path().join("p.parquet"),
        &RecordBatch::try_from_iter(columns).unwrap(),
        sized(1000, 50_000),
    );

    let fields = "SELECT id, point['x'], point['tags'] FROM p";
    let rows: [&[&str]; 2] = [&["60000", "NULL", "NULL"], &["60001", "60002", "[60001]"]];
    // These fetch late, skip pages, and read whole row groups.
    for rest in [
        "ORDER BY abs(2 * id - 120001), id LIMIT 2",
        "WHERE id BETWEEN 60000 AND 60001",
        "WHERE id / 2 = 30000",
    ] {
        assert_everywhere(folder.path(), &format!("{fields} {rest}"), &rows).await;
    }
    let counts = "SELECT count(point['x']), count(point['tags']), count(point) FROM p";
    assert_everywhere(folder.path(), counts, &[&["93333"; 3]]).await;
    let stock = on_stock(&reading(folder.path()).await, counts).await;
    assert_ne!(stock.rows().unwrap(), [["93333"; 3]], "stock is mended, so the workaround can go");
}

/// Writes `id` and `k`, which is `id` but for one null, with bounds but no counts of nulls.
fn write_without_null_counts(path: &Path) {
    let ids = 0..240_000;
    let k = Int64Array::from_iter(ids.clone().map(|id| (id != 100_077).then_some(id)));
    let columns =
        [("id", Arc::new(Int64Array::from_iter_values(ids)) as ArrayRef), ("k", Arc::new(k))];
    let options = sized(20_000, 20_000).set_statistics_enabled(EnabledStatistics::Chunk);
    write(
        path,
        &RecordBatch::try_from_iter(columns).unwrap(),
        options.set_created_by("impala".into()),
    );

    let footer =
        ParquetMetaDataReader::new().parse_and_finish(&fs::File::open(path).unwrap()).unwrap();
    let mut footer = footer.into_builder();
    let mut groups = footer.take_row_groups();
    for chunk in groups.iter_mut().flat_map(|group| group.columns_mut()) {
        let Some(Statistics::Int64(known)) = chunk.statistics() else { unreachable!() };
        let bounds = Statistics::int64(
            known.min_opt().copied(),
            known.max_opt().copied(),
            None,
            None,
            false,
        );
        *chunk = chunk.clone().into_builder().set_statistics(bounds).build().unwrap();
    }
    let file = fs::File::options().append(true).open(path).unwrap();
    ParquetMetaDataWriter::new(file, &footer.set_row_groups(groups).build()).finish().unwrap();
}

#[tokio::test]
async fn a_missing_count_of_nulls_is_not_zero() {
    let folder = tempfile::tempdir().unwrap();
    write_without_null_counts(&folder.path().join("p.parquet"));
    let top = "SELECT id FROM p ORDER BY k DESC LIMIT 2";
    assert_everywhere(folder.path(), top, &[&["100077"], &["239999"]]).await;
    assert_everywhere(folder.path(), "SELECT id FROM p WHERE k IS NULL", &[&["100077"]]).await;
    assert_everywhere(folder.path(), "SELECT count(k) FROM p", &[&["239999"]]).await;

    let ctx = reading(folder.path()).await;
    let pruned = scanned(&ctx, "SELECT sum(id) FROM p WHERE k < 30000").await;
    assert_eq!(metric(&pruned, SCAN, "output_rows"), 40_000);
    let stock = on_stock(&ctx, "SELECT count(k) FROM p").await;
    assert_eq!(stock.rows().unwrap(), [["240000"]], "stock is mended, so the workaround can go");
}

#[tokio::test]
async fn a_count_of_nulls_that_is_present_spares_the_scan() {
    let folder = tempfile::tempdir().unwrap();
    write(&folder.path().join("p.parquet"), &counting(0..100), sized(10, 50));
    let outcome = run(&reading(folder.path()).await, "SELECT count(k) FROM p").await.unwrap();
    assert_eq!(outcome.rows().unwrap(), [["100"]]);
    assert!(!outcome.plan_text().contains("p.parquet"), "{}", outcome.plan_text());
}

#[tokio::test]
async fn floats_with_equal_bounds_may_be_nans() {
    let folder = tempfile::tempdir().unwrap();
    let x: ArrayRef = Arc::new(Float64Array::from(vec![1.5, f64::NAN, 1.5]));
    let rows = RecordBatch::try_from_iter([("x", x)]).unwrap();
    write(&folder.path().join("p.parquet"), &rows, sized(10, 10));
    let sql = "SELECT sum(x) FROM p";
    assert_everywhere(folder.path(), sql, &[&["NaN"]]).await;
    let stock = on_stock(&reading(folder.path()).await, sql).await;
    assert_eq!(stock.rows().unwrap(), [["4.5"]], "stock is mended, so the workaround can go");
}
