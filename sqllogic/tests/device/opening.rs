//! A GPU that takes long to open.

use super::*;

#[tokio::test]
#[ignore = "needs the simulator, and CUDA_SIM_OPEN_MILLISECONDS"]
async fn a_small_query_does_not_wait_for_the_gpu_to_open() {
    let ctx = session("cuda").unwrap();
    let sql = "SELECT value % 2, sum(value) FROM range(200000) GROUP BY 1";
    for (key, value) in [("strict", "false"), ("min_rows", "100000"), ("cold_start", "auto")] {
        set(&ctx, &format!("gpu.{key}"), value).unwrap();
    }
    let report =
        run(&ctx, &format!("EXPLAIN {sql}")).await.unwrap().rows().unwrap().concat().concat();
    assert!(
        report.contains("the GPU is being opened for later queries [not worth it: cold-start]"),
        "{report}"
    );
    set(&ctx, "gpu.cold_start", "wait").unwrap();
    same_as_stock(&ctx, sql).await;
}
