//! Equal subplans are computed once, and the other readers take that result.
//!
//! The first reader that computes the whole result keeps it for those that have not started. A reader that a
//! join above it would filter runs on its own instead, as that may be far quicker. None ever waits for another.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion_cuda_kernels::{BufferedBatches, DeviceReservation};
use futures::TryStreamExt;

use crate::exec::output::{Output, generate};
use crate::exec::{Execution, PipelineStream};
use crate::plan::Reuse;

/// A result is kept only if it takes at most 1/n of what operators may reserve, as it cannot spill.
const MAX_SHARE: usize = 8;

pub(in crate::exec) struct SharedRows {
    rows: BufferedBatches,
    _reservation: DeviceReservation,
}

pub(in crate::exec) fn execute(reader: Arc<Reuse>, execution: Execution) -> PipelineStream {
    generate(move |mut output| async move {
        let filters = execution.filter_slots.read(&execution.node, |_| true);
        if let Some(shared) = execution.query.start_reader(&reader) {
            execution.metrics.counter("reused_rows").add(shared.rows.rows());
            let filtered = |rows| filters.iter().fold(rows, |rows, filter| filter.apply(rows));
            output.all(shared.rows.replayed().into_iter().map(filtered).collect()).await;
            Ok(())
        } else if reader.is_pruned || !filters.is_empty() || !execution.query.is_awaited(&reader) {
            output.stream(execution.input(0)).await
        } else {
            compute_for_all(&reader, execution, output).await
        }
    })
}

/// Gives the rows of the input, and keeps them for the other readers if they fit.
async fn compute_for_all(reader: &Reuse, execution: Execution, mut output: Output) -> Result<()> {
    let (mut input, mut rows) = (execution.input(0), BufferedBatches::default());
    let mut reservation = execution.device_pool.new_reservation();
    while let Some(more) = input.try_next().await? {
        (rows, ()) =
            execution.advance(rows, move |rows, stream| rows.append(stream, &more)).await?;
        let bytes = rows.bytes();
        if bytes > reservation.capacity() / MAX_SHARE || !reservation.try_resize(bytes) {
            let first = rows.replayed();
            drop((rows, reservation));
            output.all(first).await;
            return output.stream(input).await;
        }
    }
    drop(input);
    let shared = Arc::new(SharedRows { rows, _reservation: reservation });
    // Another island reads the rows on a stream of its own, and would not hear of a failure.
    execution.synchronize().await?;
    execution.query.share(reader, &shared);
    output.all(shared.rows.replayed()).await;
    Ok(())
}
