//! Results that stay on the device. The kernels' own tests check layouts, waits and lifetimes.

use datafusion::arrow::array::{AsArray, Int64Array};
use datafusion::arrow::datatypes::{DataType, Float32Type, Int64Type};
use datafusion::error::DataFusionError;
use datafusion_cuda::export::{DeviceTable, DeviceTensor};
use datafusion_cuda::{GpuCacheExt, GpuDataFrameExt};

use super::*;

async fn on_device(ctx: &SessionContext, sql: &str) -> Result<DeviceTable> {
    ctx.sql(sql).await?.to_device().await
}

fn integers(tensor: Result<DeviceTensor>) -> Int64Array {
    tensor.unwrap().to_array().unwrap().as_primitive::<Int64Type>().clone()
}

#[tokio::test]
async fn rows_keep_their_order_wherever_the_plan_ran() {
    let ctx = with_table().await;
    set(&ctx, "gpu.batch_rows", 700).unwrap();
    let rows = (0..10_000i64).rev().filter(|i| i % 7 > 1);
    let expected: Vec<f32> = rows.flat_map(|i| [(i % 7) as f32, i as f32]).collect();
    for is_enabled in [true, false] {
        set(&ctx, "gpu.enabled", is_enabled).unwrap();
        let table = on_device(&ctx, "SELECT * FROM t WHERE k > 1 ORDER BY i DESC").await.unwrap();
        assert_eq!((table.num_rows(), table.schema().fields().len()), (expected.len() / 2, 3));
        let matrix = table.matrix(&["k", "i"], DataType::Float32).unwrap();
        assert_eq!(matrix.shape(), [table.num_rows(), 2]);
        let cells = matrix.to_array().unwrap();
        assert!(cells.as_primitive::<Float32Type>().values().to_vec() == expected);
        let (schema, whole) = table.to_arrow_device().unwrap();
        assert_eq!((schema.n_children, whole.array.length), (3, table.num_rows() as i64));
    }
}

#[tokio::test]
async fn a_result_outlives_its_cached_table_and_its_session() {
    let ctx = with_table().await;
    ctx.cache_table("t").await.unwrap();
    let table = on_device(&ctx, "SELECT i FROM t").await.unwrap();
    ctx.uncache_table("t").await.unwrap();
    drop(ctx);
    let column = table.column("i");
    drop(table);
    let mut values = integers(column).values().to_vec();
    values.sort();
    assert!(values.into_iter().eq(0..10_000));
}

#[tokio::test]
async fn nulls_need_a_fill_value_and_an_empty_result_has_a_shape() {
    let ctx = with_table().await;
    let sql = "SELECT nullif(k, 1) AS n FROM t WHERE i < 3 ORDER BY i";
    let table = on_device(&ctx, sql).await.unwrap();
    assert!(table.column("n").unwrap_err().to_string().contains("column n: it has nulls"));
    assert!(table.column("m").unwrap_err().to_string().contains("the result has only n"));
    assert_eq!(integers(table.with_fill(-1i64).column("n")), Int64Array::from(vec![0i64, -1, 2]));

    let empty = on_device(&ctx, "SELECT i, k FROM t WHERE i + k < 0").await.unwrap();
    assert_eq!(empty.matrix(&["i", "k"], DataType::Int8).unwrap().shape(), [0, 2]);
}

#[tokio::test]
async fn a_failed_query_a_missing_device_and_a_low_limit_are_errors() {
    let ctx = with_table().await;
    let error = on_device(&ctx, "SELECT i / k FROM t").await.unwrap_err();
    assert!(error.to_string().contains("Divide by zero"), "{error}");

    set(&ctx, "gpu.memory_limit", "128K").unwrap();
    let error = on_device(&ctx, "SELECT * FROM t").await.unwrap_err();
    assert!(matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)), "{error}");
    assert!(error.to_string().contains("gpu.memory_limit"), "{error}");

    let error = on_device(&session("cuda:999").unwrap(), "SELECT 1").await.unwrap_err();
    assert!(matches!(error, DataFusionError::Configuration(_)), "{error}");
}
