use std::sync::Arc;

use datafusion_cuda_kernels::{Aggregation, AggregationPlan};

use super::execution::deferred;
use super::{Details, Execution, Join, Operator, RowStream};

pub(crate) struct Aggregate {
    pub plan: Arc<AggregationPlan>,
    /// A join that counts its matches, if the aggregate needs no more of it than that.
    pub counted: Option<Arc<Join>>,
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
            let input = match self.counted.clone() {
                Some(join) => join.execute(execution.clone()),
                None => execution.whole_input(0),
            };
            let empty = execution
                .on_device(move |stream| Aggregation::new(stream, self.plan.clone()))
                .await?;
            let full = execution.consume(input, empty, Aggregation::update).await?;
            Ok(full.finish(execution.batch_rows))
        })
    }
}
