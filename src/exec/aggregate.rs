use std::sync::Arc;

use datafusion_cuda_kernels::{Aggregation, AggregationPlan};

use super::execution::deferred;
use super::{Details, Execution, Operator, RowStream};

pub(crate) struct Aggregate {
    pub plan: Arc<AggregationPlan>,
    pub details: Details,
}

impl Operator for Aggregate {
    fn name(&self) -> &'static str {
        "GpuAggregateExec"
    }

    fn details(&self) -> Details {
        self.details.clone()
    }

    fn execute(self: Arc<Self>, execution: Execution) -> RowStream {
        deferred(async move {
            let empty = execution
                .on_device(move |stream| Aggregation::new(stream, self.plan.clone()))
                .await?;
            let full = execution.consume(0, empty, Aggregation::update).await?;
            Ok(full.finish(execution.settings.batch_rows))
        })
    }
}
