//! Brings an island's rows back as Arrow batches, in three stages that overlap: the island's kernels,
//! the copies, and the widening of narrow columns on several threads.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion_cuda_kernels::{
    self as kernels, Batch, Download, PendingDownload, Pipeline, SharedHeaps,
};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use crate::error::from_device;
use crate::exec::metrics::row_bytes;
use crate::exec::{Execution, PipelineStream, blocking};

/// One batch is copied while the one before it is widened.
const COPIES_AT_ONCE: usize = 2;

/// A thread widens about this much at a time, which is still in its cache when it is read.
const CHUNK_BYTES: usize = 1 << 20;

/// Some rows on their way down, on a stream of their own.
struct Copying {
    execution: Execution,
    download: PendingDownload,
    rows: usize,
}

/// Some rows in host memory.
struct Copied {
    download: Arc<Download>,
    rows: usize,
    _reservation: MemoryReservation,
}

/// Returns the rows of `input` in order, a few batches at a time.
pub(super) fn downloaded(
    execution: Execution,
    input: PipelineStream,
    schema: SchemaRef,
) -> BoxStream<'static, Result<Vec<RecordBatch>>> {
    let config = execution.task.session_config();
    let (piece_rows, threads) = (config.batch_size(), config.target_partitions());
    let chunk_rows = (CHUNK_BYTES / row_bytes(&schema).max(1)).max(1).next_multiple_of(piece_rows);
    let heaps = Arc::new(SharedHeaps::default());
    let copies = input
        .map_ok(move |rows| start_copies(execution.clone(), rows, heaps.clone()))
        .try_flatten();
    let chunks =
        copies.map_ok(Copying::finish).try_buffered(COPIES_AT_ONCE).map_ok(move |copied| {
            let (copied, schema) = (Arc::new(copied), schema.clone());
            let chunks = ranges(copied.rows, chunk_rows)
                .map(move |rows| Ok(widen(copied.clone(), schema.clone(), rows, piece_rows)));
            stream::iter(chunks)
        });
    chunks.try_flatten().try_buffered(threads).boxed()
}

fn ranges(count: usize, each: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).step_by(each).map(move |first| first..count.min(first + each))
}

/// Collects the rows, and starts a copy for each batch of them as it is asked for.
fn start_copies(
    island: Execution,
    rows: Pipeline,
    heaps: Arc<SharedHeaps>,
) -> BoxStream<'static, Result<Copying>> {
    let copies = async move {
        let (batch_rows, copying) = (island.batch_rows(), island.on_new_stream()?);
        let shared = heaps.clone();
        let collecting = island.on_device(move |stream| {
            let batch = rows.collect(stream)?;
            // Several copies cannot all take over the kernels' errors, so those are settled first.
            if batch.len() > batch_rows {
                return stream.synchronize().map(|()| (None, batch));
            }
            copying.stream().wait_for(stream)?;
            Ok((Some(Copying::start(copying, &batch, &shared)?), batch))
        });
        Ok::<_, DataFusionError>(match collecting.await? {
            (Some(only), _) => stream::iter([Ok(only)]).boxed(),
            (None, batch) => {
                let slices = ranges(batch.len(), batch_rows);
                let start = move |rows| {
                    let (copying, slice) = (island.on_new_stream(), batch.slice(rows));
                    let heaps = heaps.clone();
                    async move {
                        let copying = copying?;
                        copying
                            .clone()
                            .on_device(move |_| Copying::start(copying, &slice, &heaps))
                            .await
                    }
                };
                stream::iter(slices).then(start).boxed()
            }
        })
    };
    stream::once(copies).try_flatten().boxed()
}

impl Copying {
    fn start(execution: Execution, batch: &Batch, heaps: &SharedHeaps) -> kernels::Result<Self> {
        let download = PendingDownload::start(execution.stream(), batch, heaps)?;
        Ok(Self { execution, download, rows: batch.len() })
    }

    async fn finish(self) -> Result<Copied> {
        let Self { execution, download, rows } = self;
        let (reservation, bytes) = (execution.host_reservation(), download.bytes());
        reservation.resize(bytes);
        execution.synchronize().await?;
        execution.metrics.rows.add(rows);
        execution.metrics.bytes.add(bytes);
        let download = download.wait(execution.stream()).map_err(from_device)?;
        Ok(Copied { download: Arc::new(download), rows, _reservation: reservation })
    }
}

async fn widen(
    copied: Arc<Copied>,
    schema: SchemaRef,
    rows: Range<usize>,
    piece_rows: usize,
) -> Result<Vec<RecordBatch>> {
    let is_small = copied.rows <= piece_rows;
    let pieces = move || {
        Arc::clone(&copied)
            .download
            .clone()
            .pieces(schema, rows, piece_rows)
            .collect::<kernels::Result<Vec<_>>>()
    };
    if is_small { pieces().map_err(from_device) } else { blocking(pieces).await }
}
