use std::sync::Arc;

use datafusion_cuda_kernels::{Expr, Rows, WindowPlan, Windower};
use futures::{StreamExt, TryStreamExt};

use super::output::generate;
use super::{Details, Execution, Operator, RowStream, Sort};

pub(crate) struct Window {
    pub plan: Arc<WindowPlan>,
    /// By partition and then by order, unless there is neither.
    pub sort: Option<Sort>,
    /// For a top-n of each partition: which rows stay, and their columns.
    pub cut: Option<(Expr, Vec<Expr>)>,
    pub details: Details,
}

impl Operator for Window {
    fn name(&self) -> &'static str {
        "GpuWindowExec"
    }

    fn details(&self) -> Details {
        self.details.clone()
    }

    fn ordered_input(&self) -> Option<usize> {
        Some(0)
    }

    fn needed_sort(&self) -> Option<&Sort> {
        self.sort.as_ref()
    }

    fn execute(self: Arc<Self>, execution: Execution) -> RowStream {
        let input = execution.input(0);
        let all = windowed(execution, self.plan.clone(), input);
        let cut = move |rows: Rows| match &self.cut {
            Some((keeps, columns)) => rows.filter(keeps).project(columns),
            None => rows,
        };
        all.map_ok(cut).boxed()
    }
}

pub(super) fn windowed(
    execution: Execution,
    plan: Arc<WindowPlan>,
    mut input: RowStream,
) -> RowStream {
    generate(move |mut output| async move {
        let mut windower = Windower::new(plan, execution.batch_rows());
        while let Some(rows) = input.try_next().await? {
            let complete;
            (windower, complete) = execution
                .advance(windower, move |windower, stream| windower.push(stream, &rows))
                .await?;
            output.all(complete).await;
        }
        output.all(execution.on_device(move |stream| windower.finish(stream)).await?).await;
        Ok(())
    })
}
