use datafusion_cuda_kernels::Pipeline;
use futures::{StreamExt, TryStreamExt, stream};

use crate::exec::output::generate;
use crate::exec::{Execution, PipelineStream};
use crate::plan::Limit;

pub(in crate::exec) fn limited(
    execution: Execution,
    limit: Limit,
    mut input: PipelineStream,
) -> PipelineStream {
    let (mut skip, mut fetch) = (limit.skip, limit.fetch.unwrap_or(usize::MAX));
    generate(move |mut output| async move {
        while fetch > 0
            && let Some(rows) = input.try_next().await?
        {
            let batch = execution.on_device(move |stream| rows.collect(stream)).await?;
            let rows = Pipeline::slice(&batch, skip, fetch);
            (skip, fetch) = (skip.saturating_sub(batch.len()), fetch - rows.max_len());
            if fetch == 0 {
                // This stops its scans without waiting for another poll.
                input = stream::empty().boxed();
            }
            output.one(rows).await;
        }
        Ok(())
    })
}
