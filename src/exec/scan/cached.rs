//! Reads columns that are on the device already, or parked beside it.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion_cuda_kernels::{Home, Pipeline, ResidentColumn, ResidentScan, Stream};

use super::staging::upload_bytes;
use crate::error::from_device;
use crate::exec::output::generate;
use crate::exec::{Execution, PipelineStream};
use crate::plan::CachedScan;

/// Under a limit, a scan starts with this many rows and doubles them with each batch.
const FIRST_ROWS: usize = 1 << 16;

/// The batches that are being copied from the host while the island computes on an earlier one.
const COPIES_AHEAD: usize = 2;

pub(in crate::exec) fn execute(scan: Arc<CachedScan>, execution: Execution) -> PipelineStream {
    read(scan.columns.clone(), scan.rows, execution)
}

/// Gives the `rows` rows that each of `columns` has.
pub(super) fn read(
    mut columns: Vec<ResidentColumn>,
    rows: usize,
    execution: Execution,
) -> PipelineStream {
    generate(move |mut output| async move {
        let bytes_in = |home| columns.iter().map(|column| column.bytes_in(home)).sum::<usize>();
        let (sources, is_parked) = (execution.metrics.byte_sources(), bytes_in(Home::Host) > 0);
        sources.device.add(bytes_in(Home::Device));
        sources.host.add(bytes_in(Home::Host));
        if is_parked && !execution.may_stop_early() {
            let bounds = execution.cache_bounds();
            let promote = move |columns: &mut Vec<ResidentColumn>, stream: &Arc<Stream>| {
                columns.iter_mut().try_for_each(|column| column.promote(stream, bounds))
            };
            (columns, ()) = execution.on_new_stream()?.advance(columns, promote).await?;
        }
        let mut scan = ResidentScan::new(columns, rows);
        let mut most = if execution.may_stop_early() {
            FIRST_ROWS.min(execution.batch_rows())
        } else {
            usize::MAX
        };
        let mut ready: VecDeque<(Pipeline, Option<Execution>)> = VecDeque::new();
        loop {
            while scan.rows() > 0 && ready.len() <= if is_parked { COPIES_AHEAD } else { 0 } {
                let fitting =
                    upload_bytes(&execution, 4 * COPIES_AHEAD).checked_div(scan.copied_row_bytes());
                let Some(fitting) = fitting else {
                    let most = execution.settings.segment_rows();
                    ready.push_back((
                        scan.next(execution.stream(), most).map_err(from_device)?,
                        None,
                    ));
                    continue;
                };
                let (copying, count) =
                    (execution.on_new_stream()?, fitting.clamp(1, execution.settings.batch_rows));
                let rows;
                (scan, rows) =
                    copying.advance(scan, move |scan, stream| scan.next(stream, count)).await?;
                ready.push_back((rows, Some(copying)));
            }
            let Some((mut rows, copying)) = ready.pop_front() else { return Ok(()) };
            if let Some(copying) = copying {
                execution.stream().wait_for(copying.stream()).map_err(from_device)?;
            }
            while rows.max_len() > 0 {
                output.one(rows.take_first(most.min(rows.max_len()))).await;
                most = most.saturating_mul(2);
            }
        }
    })
}
