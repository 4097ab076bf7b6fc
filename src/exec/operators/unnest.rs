use std::sync::Arc;

use datafusion_cuda_kernels::Repeats;
use futures::{StreamExt, TryStreamExt};

use crate::exec::output::{generate, in_batches};
use crate::exec::{Execution, PipelineStream};
use crate::plan::{Level, Unnest};

pub(in crate::exec) fn execute(unnest: Arc<Unnest>, execution: Execution) -> PipelineStream {
    let repeat = |input, level: &Level| repeated(execution.clone(), level.clone(), input);
    let rows = unnest.levels.iter().fold(execution.input(0), repeat);
    rows.map_ok(move |rows| rows.project(&unnest.columns)).boxed()
}

fn repeated(execution: Execution, level: Level, input: PipelineStream) -> PipelineStream {
    generate(move |mut output| async move {
        let (mut input, most) =
            (in_batches(input, execution.settings.batch_rows), execution.batch_rows());
        while let Some(rows) = input.try_next().await? {
            let count = level.count.clone();
            let mut repeats =
                execution.on_device(move |stream| Repeats::new(stream, rows, &count)).await?;
            while !repeats.is_done() {
                let rows;
                (repeats, rows) = execution
                    .advance(repeats, move |repeats, stream| repeats.next(stream, most))
                    .await?;
                output.one(rows.project(&level.columns)).await;
            }
        }
        Ok(())
    })
}
