use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion_cuda_kernels::{Expr, LibraryPart, Passes, Pipeline, WindowPlan, Windower};
use futures::{StreamExt, TryStreamExt};

use super::output::{generate, in_batches, preceded};
use super::sort::{by_number, numbered};
use super::{Details, Execution, Operator, PipelineStream, Sort};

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

    fn library_parts(&self) -> &'static [LibraryPart] {
        &[LibraryPart::Sorts, LibraryPart::Windows]
    }

    fn execute(self: Arc<Self>, execution: Execution) -> PipelineStream {
        let input = in_batches(execution.input(0), execution.batch_rows());
        let all = windowed(execution, self.plan.clone(), input);
        let cut = move |rows: Pipeline| match &self.cut {
            Some((keeps, columns)) => rows.filter(keeps).project(columns),
            None => rows,
        };
        all.map_ok(cut).boxed()
    }
}

pub(super) fn windowed(
    execution: Execution,
    plan: Arc<WindowPlan>,
    mut input: PipelineStream,
) -> PipelineStream {
    generate(move |mut output| async move {
        let mut windower = Windower::new(plan.clone(), execution.batch_rows());
        let mut reservation = execution.device_pool.new_reservation();
        while let Some(rows) = input.try_next().await? {
            let complete;
            (windower, complete) = execution
                .advance(windower, move |windower, stream| windower.push(stream, &rows))
                .await?;
            output.all(complete).await;
            if !reservation.try_resize(windower.bytes_to_advance())
                && let Some(passes) = plan.passes()
            {
                drop(reservation);
                let rest = preceded(windower.into_pipelines(), input);
                return output.stream(in_passes(execution, passes, rest)).await;
            }
        }
        output.all(execution.on_device(move |stream| windower.finish(stream)).await?).await;
        Ok(())
    })
}

/// Computes a partition that is too large to buffer. For a frame that ends at `UNBOUNDED FOLLOWING`,
/// the rows are sorted in reverse so that it becomes a running frame, and those sorts can spill.
fn in_passes(execution: Execution, passes: Passes, input: PipelineStream) -> PipelineStream {
    let Passes { forwards, backwards, columns } = passes;
    let (width, results) = (backwards.input_width(), columns.len());
    let rows = reversed(&execution, windowed(execution.clone(), forwards, input), width);
    let rows = windowed(execution.clone(), backwards, rows);
    reversed(&execution, rows.map_ok(move |rows| rows.project(&columns)).boxed(), results)
}

fn reversed(execution: &Execution, input: PipelineStream, width: usize) -> PipelineStream {
    by_number(execution.clone(), numbered(input), width, SortOptions::default().desc())
}
