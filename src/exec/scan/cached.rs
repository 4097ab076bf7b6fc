//! Reads a table that is on the device already.

use std::sync::Arc;

use datafusion_cuda_kernels::CachedColumn;

use crate::exec::output::generate;
use crate::exec::{Execution, PipelineStream};
use crate::plan::CachedScan;

/// Under a limit, a scan starts with this many rows and doubles them with each batch.
const FIRST_ROWS: usize = 1 << 16;

pub(in crate::exec) fn execute(scan: Arc<CachedScan>, execution: Execution) -> PipelineStream {
    generate(move |mut output| async move {
        let mut most = if execution.may_stop_early() {
            FIRST_ROWS.min(execution.batch_rows())
        } else {
            usize::MAX
        };
        for mut segment in CachedColumn::scan(&scan.columns, scan.rows, scan.segment_rows) {
            while segment.max_len() > 0 {
                output.one(segment.take_first(most.min(segment.max_len()))).await;
                most = most.saturating_mul(2);
            }
        }
        Ok(())
    })
}
