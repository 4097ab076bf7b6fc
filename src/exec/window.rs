use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion_cuda_kernels::{Expr, Passes, Rows, WindowPlan, Windower};
use futures::{StreamExt, TryStreamExt};

use super::output::{generate, preceded};
use super::sort::{by_number, numbered};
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
        let mut windower = Windower::new(plan.clone(), execution.batch_rows());
        let mut claim = execution.budget.claim();
        while let Some(rows) = input.try_next().await? {
            let complete;
            (windower, complete) = execution
                .advance(windower, move |windower, stream| windower.push(stream, &rows))
                .await?;
            output.all(complete).await;
            if !claim.try_resize(windower.bytes_to_advance())
                && let Some(passes) = plan.passes()
            {
                drop(claim);
                let rest = preceded(windower.into_rows(), input);
                return output.stream(in_passes(execution, passes, rest)).await;
            }
        }
        output.all(execution.on_device(move |stream| windower.finish(stream)).await?).await;
        Ok(())
    })
}

/// For a partition that is too large to hold. The sorts that turn the rows round spill them.
fn in_passes(execution: Execution, passes: Passes, input: RowStream) -> RowStream {
    let Passes { forwards, backwards, columns } = passes;
    let (width, results) = (backwards.input_width(), columns.len());
    let rows = reversed(&execution, windowed(execution.clone(), forwards, input), width);
    let rows = windowed(execution.clone(), backwards, rows);
    reversed(&execution, rows.map_ok(move |rows| rows.project(&columns)).boxed(), results)
}

fn reversed(execution: &Execution, input: RowStream, width: usize) -> RowStream {
    by_number(execution.clone(), numbered(input), width, SortOptions::default().desc())
}
