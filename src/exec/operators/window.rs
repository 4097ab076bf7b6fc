use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion_cuda_kernels::{Passes, Pipeline, WindowPlan, Windower};
use futures::{StreamExt, TryStreamExt};

use super::sort::{by_number, numbered};
use crate::exec::output::{generate, in_batches, preceded};
use crate::exec::{Execution, PipelineStream};
use crate::plan::Window;

pub(in crate::exec) fn execute(window: Arc<Window>, execution: Execution) -> PipelineStream {
    let input = in_batches(execution.input(0), execution.batch_rows());
    let all = windowed(execution, window.plan.clone(), input);
    let cut = move |rows: Pipeline| match &window.cut {
        Some((keeps, columns)) => rows.filter(keeps).project(columns),
        None => rows,
    };
    all.map_ok(cut).boxed()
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
