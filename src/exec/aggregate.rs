use std::sync::Arc;

use datafusion_cuda_kernels::{Aggregation, AggregationPlan, Expr, Marking};
use futures::{StreamExt, TryStreamExt, stream};

use super::output::deferred;
use super::sort::sorted;
use super::window::windowed;
use super::{Details, Execution, Join, Operator, RowStream};

pub(crate) struct Aggregate {
    pub plan: Arc<AggregationPlan>,
    /// A join that counts its matches, if the aggregate needs no more of it than that.
    pub counted: Option<Arc<Join>>,
    pub columns: Vec<Expr>,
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
        let input = match self.counted.clone() {
            Some(join) => join.execute(execution.clone()),
            None => execution.whole_input(0),
        };
        let input = prepared(&execution, &self.plan, input);
        aggregated(execution, self.plan.clone(), input)
            .map_ok(move |rows| rows.project(&self.columns))
            .boxed()
    }
}

fn prepared(execution: &Execution, plan: &Arc<AggregationPlan>, input: RowStream) -> RowStream {
    let Some(preparation) = plan.preparation() else { return input };
    let (expanding, shared) = (execution.clone(), preparation.clone());
    let expanded = input.map_ok(move |rows| {
        let (execution, preparation) = (expanding.clone(), shared.clone());
        deferred(async move {
            execution.on_device(move |stream| preparation.expand(stream, rows)).await
        })
    });
    let all =
        expanded.try_flatten().chain(stream::iter(preparation.placeholders()).map(Ok)).boxed();
    preparation.markings().iter().fold(all, |rows, Marking { order, window }| {
        let rows =
            sorted(execution.clone(), order.clone(), window.input_types().to_vec(), None, rows);
        windowed(execution.clone(), window.clone(), rows)
    })
}

fn aggregated(execution: Execution, plan: Arc<AggregationPlan>, input: RowStream) -> RowStream {
    deferred(async move {
        let empty = execution.on_device(move |stream| Aggregation::new(stream, plan)).await?;
        let full = execution.consume(input, empty, Aggregation::update).await?;
        Ok(full.finish(execution.batch_rows))
    })
}
