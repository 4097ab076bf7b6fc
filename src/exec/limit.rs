use std::sync::Arc;

use datafusion_cuda_kernels::Pipeline;
use futures::{StreamExt, TryStreamExt, stream};

use super::execution::Demand;
use super::output::generate;
use super::{Details, Execution, Operator, PipelineStream};

#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub skip: usize,
    pub fetch: Option<usize>,
}

impl Operator for Limit {
    fn name(&self) -> &'static str {
        "GpuLimitExec"
    }

    fn details(&self) -> Details {
        let fetch = self.fetch.map(|fetch| fetch.to_string());
        vec![("skip", self.skip.to_string()), ("fetch", fetch.unwrap_or_default())]
    }

    fn ordered_input(&self) -> Option<usize> {
        Some(0)
    }

    fn execute(self: Arc<Self>, mut execution: Execution) -> PipelineStream {
        if self.fetch.is_some() {
            execution.demand = Demand::Limited;
        }
        let input = execution.input(0);
        limited(execution, *self, input)
    }
}

pub(super) fn limited(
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
