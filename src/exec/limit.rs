use std::sync::Arc;

use datafusion_cuda_kernels::Rows;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Details, Execution, Operator, RowStream};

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

    fn execute(self: Arc<Self>, mut execution: Execution) -> RowStream {
        execution.may_stop_early |= self.fetch.is_some();
        let start = (Some(execution.input(0)), self.skip, self.fetch.unwrap_or(usize::MAX));
        let next = move |(input, skip, fetch): (Option<RowStream>, usize, usize)| {
            let execution = execution.clone();
            async move {
                let Some(mut input) = input.filter(|_| fetch > 0) else { return Ok(None) };
                let Some(rows) = input.try_next().await? else { return Ok(None) };
                let batch = execution.on_device(move |stream| rows.collect(stream)).await?;
                let rows = Rows::slice(&batch, skip, fetch);
                // Dropping the input stops its scans without waiting for another poll.
                let fetch = fetch - rows.max_len();
                Ok(Some((
                    rows,
                    ((fetch > 0).then_some(input), skip.saturating_sub(batch.len()), fetch),
                )))
            }
        };
        stream::try_unfold(start, next).boxed()
    }
}
