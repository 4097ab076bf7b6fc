//! Work under a memory limit.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Float64Array, RecordBatch};
use arrow::datatypes::DataType::Float64;
use arrow::datatypes::Int64Type;
use datafusion_cuda_kernels::*;

#[test]
fn a_digest_gives_up_the_centroids_that_do_not_fit() -> Result<()> {
    const BATCHES: usize = 60;
    const ROWS: usize = 2000;
    let name = std::env::var("DATAFUSION_CUDA_TEST_DEVICE").unwrap_or("host".into());
    let (device, limit) = (Device::open(name.parse().unwrap())?, MemoryLimit::new(Some(2 << 20)));
    let stream = Stream::new(&DeviceMemoryPool::new(
        device,
        limit,
        Tiers::Fused,
        Box::new(|_| Ok(Box::new(()))),
    )?)?;
    let arguments = vec![Expr::input(0, &Float64).unwrap()];
    let median = Aggregate::new(AggregateFunction::ApproxMedian, arguments, vec![Float64]);
    let plan = AggregationPlan::new(vec![], vec![], vec![median], [Phase::Values; 2]).unwrap();
    let FeederSink::Digest(plan) = &plan.feeders()[0].sink else { panic!("it has no digest") };

    let weight = |centroids: Pipeline| -> Result<i64> {
        Ok(centroids.to_arrays(&stream)?[1].as_primitive::<Int64Type>().values().iter().sum())
    };
    let (mut digester, mut evicted) = (Digester::new(&stream, plan.clone())?, 0);
    for first in (0..BATCHES * ROWS).step_by(ROWS) {
        let values = Float64Array::from_iter_values((first..first + ROWS).map(|row| row as f64));
        let batch = RecordBatch::try_from_iter([("", Arc::new(values) as ArrayRef)])?;
        let (rows, _) = Uploader::new(batch.schema()).upload(&stream, &[batch])?;
        digester.push(&stream, rows, |centroids| weight(centroids).map(|own| evicted += own))?;
    }
    let kept = digester.finish(&stream)?.into_iter().map(weight).sum::<Result<i64>>()?;
    assert!(evicted > 0);
    assert_eq!(evicted + kept, (BATCHES * ROWS) as i64);
    Ok(())
}
