//! Rows that an operator holds as they are until its input ends.

use datafusion_cuda_kernels::{
    self as kernels, BufferedBatches, DeviceReservation, Pipeline, Stream,
};
use futures::{StreamExt, stream};

use super::SpillPartitions;
use crate::exec::output::generate;
use crate::exec::{Execution, PipelineStream};

/// Keeps rows in order: on the device while they fit, and from then on spilled.
pub(in crate::exec) struct RowBuffer {
    execution: Execution,
    buffered: BufferedBatches,
    reservation: DeviceReservation,
    /// Present once the rows have outgrown the reservation.
    spilled: Option<SpillPartitions>,
}

impl RowBuffer {
    pub fn new(execution: Execution) -> Self {
        let reservation = execution.device_pool.new_reservation();
        Self { execution, buffered: BufferedBatches::default(), reservation, spilled: None }
    }

    pub fn push(&mut self, stream: &Stream, rows: &Pipeline) -> kernels::Result<()> {
        let Self { execution, buffered, reservation, spilled } = self;
        buffered.append(stream, rows)?;
        if spilled.is_none() && reservation.try_resize(buffered.bytes()) {
            return Ok(());
        }
        let spilled = spilled.get_or_insert_with(|| SpillPartitions::new(execution, None, 1));
        for all in std::mem::take(buffered).into_pipelines() {
            for rows in all.split(execution.batch_rows()) {
                spilled.write(stream, rows)?;
            }
        }
        reservation.try_resize(0);
        Ok(())
    }

    /// Returns all the rows. Whatever keeps them must reserve their memory anew.
    pub fn finish(self) -> PipelineStream {
        let Self { buffered, spilled, .. } = self;
        generate(move |mut output| async move {
            if let Some(spilled) = spilled {
                let rows = spilled.fill(stream::empty().boxed()).await?.remove(0);
                output.stream(rows.read()).await?;
            }
            output.all(buffered.into_pipelines()).await;
            Ok(())
        })
    }
}
