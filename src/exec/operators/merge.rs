//! Merges sorted streams of rows, holding only a few batches of each.

use datafusion_cuda_kernels::Merger;
use futures::TryStreamExt;
use itertools::Itertools;

use crate::error::from_device;
use crate::exec::output::{generate, in_batches};
use crate::exec::{Execution, PipelineStream};
use crate::plan::Sort;

/// Returns the rows of `count` inputs, each of which `start` gives in `order`.
pub(in crate::exec) fn merged(
    execution: &Execution,
    order: &Sort,
    count: usize,
    mut start: impl FnMut(Execution, usize) -> PipelineStream,
) -> PipelineStream {
    let (shared, execution, keys) =
        (execution.shared_by(count), execution.clone(), order.keys.clone());
    let inputs =
        (0..count).map(|index| in_batches(start(shared.clone(), index), shared.batch_rows()));
    let mut inputs = inputs.collect_vec();
    generate(move |mut output| async move {
        let mut merger = Merger::new(keys, count, execution.batch_rows());
        while let Some(index) = merger.next_input().map_err(from_device)? {
            let rows = inputs[index].try_next().await?;
            let ready;
            (merger, ready) = execution
                .advance(merger, move |merger, stream| merger.push(stream, index, rows))
                .await?;
            output.all(ready).await;
        }
        Ok(())
    })
}
