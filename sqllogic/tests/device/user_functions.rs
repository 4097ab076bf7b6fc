//! Users' functions, with a CUDA body and without one.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Int64Array};
use datafusion::arrow::datatypes::DataType::{self, Int64, Utf8};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::exec_datafusion_err;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use datafusion::prelude::SessionContext;
use datafusion_cuda::GpuFunctionExt;
use datafusion_cuda_sqllogic::set;

use crate::{error_of, node_names, same_as_stock, with_table};

const PARAMETERS: [(&str, DataType); 2] = [("a", Int64), ("b", Int64)];

/// `share(a, b)` is `a / b`, and fails where `b` is zero.
fn share() -> ScalarUDF {
    let divide = |args: &[ColumnarValue]| {
        let args = ColumnarValue::values_to_arrays(args)?;
        let rows =
            args[0].as_primitive::<Int64Type>().iter().zip(args[1].as_primitive::<Int64Type>());
        let each =
            |(a, b): (i64, i64)| a.checked_div(b).ok_or_else(|| exec_datafusion_err!("no share"));
        let shares =
            rows.map(|(a, b)| a.zip(b).map(each).transpose()).collect::<Result<Int64Array, _>>()?;
        Ok(ColumnarValue::Array(Arc::new(shares)))
    };
    create_udf("share", vec![Int64; 2], Int64, Volatility::Immutable, Arc::new(divide))
}

#[tokio::test]
async fn a_cuda_body_is_fused_and_runs_only_for_the_rows_that_need_it() {
    let ctx = with_table().await;
    let body = "// Both are exact as doubles.\nreturn min(a / b, (int64_t)floor(sqrt(1e12)));";
    ctx.register_cuda_udf(share(), &PARAMETERS, body).unwrap();
    // On the host device, a division by zero would end the process.
    same_as_stock(
        &ctx,
        "SELECT share(i, nullif(k, 0)), CASE WHEN k > 0 THEN share(7, k) END FROM t",
    )
    .await;
    let outcome =
        same_as_stock(&ctx, "SELECT share(i, k) % 9, count(*) FROM t WHERE k > 0 GROUP BY 1").await;
    assert!(node_names(&outcome).contains(&"GpuAggregateExec".into()));
}

#[tokio::test]
async fn a_bad_body_is_refused_at_registration() {
    let ctx = with_table().await;
    let refusal = |parameters: &[(&str, DataType)], body: &str| {
        ctx.register_cuda_udf(share(), parameters, body).unwrap_err().strip_backtrace()
    };
    let message = refusal(&PARAMETERS, "i64 c = a;\nreturn c / misspelt;");
    assert!(message.contains("body of share") && message.contains("misspelt"), "{message}");
    assert!(message.contains("body:2") || message.contains("body(2)"), "{message}");
    assert!(refusal(&PARAMETERS, "#include <vector>\nreturn a;").contains("no #include"));
    assert!(refusal(&[("a", Int64), ("b", Utf8)], "return a;").contains("and not Utf8"));
    assert!(error_of(&ctx, "SELECT share(i, 2) FROM t").await.contains("Invalid function"));

    ctx.register_cuda_udf(share(), &[("a", DataType::Int32), ("b", Int64)], "return a / b;")
        .unwrap();
    assert!(
        error_of(&ctx, "SELECT share(i, 2) FROM t").await.contains("a CUDA body of (Int32, Int64)")
    );
}

async fn with_rust_only() -> SessionContext {
    let ctx = with_table().await;
    ctx.register_udf(share());
    set(&ctx, "gpu.strict", false).unwrap();
    ctx
}

#[tokio::test]
async fn an_unsupported_call_leaves_its_operator_on_the_device() {
    let ctx = with_rust_only().await;
    for (sql, on_device, on_cpu) in [
        (
            "SELECT share(i, 100) + 1, k, sum(share(i, 3)), first_value(s ORDER BY i) FROM t GROUP BY 1, 2",
            "GpuAggregateExec",
            "ProjectionExec",
        ),
        (
            "SELECT CASE WHEN k > 0 THEN share(9, k) END, count(*) FROM t GROUP BY 1",
            "GpuAggregateExec",
            "ProjectionExec",
        ),
        ("SELECT upper(s) || share(i, 3), k FROM t", "GpuProjectionExec", "ProjectionExec"),
        ("SELECT i FROM t WHERE share(i, 3) > 50 AND s LIKE '%77%'", "GpuFilterExec", "FilterExec"),
        (
            "SELECT bit_xor(i) OVER w, sum(i) OVER w, k FROM t WINDOW w AS (PARTITION BY k ORDER BY i) ORDER BY i",
            "GpuWindowExec",
            "BoundedWindowAggExec",
        ),
    ] {
        let outcome = same_as_stock(&ctx, sql).await;
        let names = node_names(&outcome);
        assert!(
            [on_device, on_cpu].iter().all(|name| names.contains(&(*name).into())),
            "{}",
            outcome.plan_text()
        );
    }
}

#[tokio::test]
async fn a_guarded_call_is_not_computed_for_more_rows() {
    let ctx = with_rust_only().await;
    for sql in [
        "SELECT sum(share(i, k)) FILTER (WHERE k > 0) FROM t WHERE i > 3",
        "SELECT max(upper(s)), count(CASE WHEN k > 0 THEN share(i, k) + 1 END) FROM t",
    ] {
        same_as_stock(&ctx, sql).await;
    }
}

#[tokio::test]
async fn an_expression_that_is_too_large_goes_to_the_cpu_whole() {
    let terms = (2..702).map(|factor| format!("i * {factor}")).collect::<Vec<_>>().join(", ");
    let sql =
        format!("SELECT greatest({terms}) > 700, max(upper(s)) FROM t WHERE i < 9 GROUP BY 1");
    same_as_stock(&with_rust_only().await, &sql).await;
}

#[tokio::test]
async fn a_reason_is_given_once_for_both_halves_of_an_aggregate() {
    let ctx = with_rust_only().await;
    set(&ctx, "gpu.strict", true).unwrap();
    let error = error_of(&ctx, "SELECT k, sum(share(i, 3)) FROM t GROUP BY 1").await;
    assert_eq!(error.matches("the function share").count(), 1, "{error}");
}
