//! Reads a scan's files in parallel, while the island computes on earlier rows.
//!
//! ```text
//!  files ─ open ─▶ row groups ─ bundle ─▶ fetch ▸ decode a batch ▸ decode a batch … ─▶ island
//!       several at once                  several bundles at once, on a stream each
//! ```
//!
//! A *bundle* is one large row group, or small neighbours that together fill a batch.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::common::runtime::SpawnedTask;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion_cuda_kernels::{self as kernels, DecodedBatch, ParquetDecoder, Place, Stream};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use tokio::sync::mpsc;

use super::RowLog;
use super::file::{RowGroup, Scan, open};
use super::order::order_row_groups;
use super::row_group::{Fetched, readers};
use crate::error::from_device;
use crate::exec::scan::staging::{MAX_BATCH_BYTES, REMNANT_SHARE, upload_bytes};
use crate::exec::{Execution, joined};

/// Under a limit, the first batch has this many rows, and each later one twice as many.
const FIRST_ROWS: usize = 1 << 13;

/// Where some of a scan's rows come from.
#[derive(Clone)]
pub(in crate::exec::scan) enum Source {
    /// A file of one of its partitions, which is yet to be opened and pruned.
    File(usize, Box<PartitionedFile>),
    RowGroup(RowGroup),
}

type Finish<T> = dyn Fn(&Stream, Place, DecodedBatch) -> kernels::Result<T> + Send + Sync;

/// What `Finish` gave, the stream that may still be decoding it, and the reservation for its staging memory.
type Decoding<T> = (T, Stream, MemoryReservation);

/// Calls `finish` with each batch of about `expected` rows in all, and with its place among them. Returns
/// what that gives, once the island's stream may use it. It keeps the order of a lone partition.
pub(super) fn decoded<T: Send + 'static>(
    execution: &Execution,
    scan: Arc<Scan>,
    sources: Vec<Source>,
    decoder: Arc<ParquetDecoder>,
    expected: usize,
    log: Option<Arc<RowLog>>,
    finish: impl Fn(&Stream, Place, DecodedBatch) -> kernels::Result<T> + Send + Sync + 'static,
) -> BoxStream<'static, Result<T>> {
    let at_once = execution.parallelism;
    let (is_ordered, batch_rows) = (scan.files.is_ordered(), execution.settings.batch_rows);
    let reading = Arc::new(Reading {
        scan,
        execution: execution.clone(),
        decoder,
        log,
        finish: Box::new(finish),
        at_once,
        next_rows: (if execution.may_stop_early() {
            FIRST_ROWS.min(batch_rows)
        } else {
            batch_rows
        })
        .into(),
    });
    // A small table is one batch, but a larger one gives each thread a part.
    let share = if expected > 0 { expected.div_ceil(at_once) } else { batch_rows };
    let bundles =
        reading.clone().bundles(sources, share.clamp(batch_rows / REMNANT_SHARE, batch_rows));
    let each = bundles.map(move |bundle| match bundle {
        Ok(bundle) => reading.clone().batches(reading.scan.new_bundle(), bundle),
        Err(error) => stream::once(future::err(error)).boxed(),
    });
    let batches = match is_ordered {
        // Later bundles get as far as their first batch.
        true => each
            .map(StreamExt::into_future)
            .buffered(at_once)
            .flat_map(|(first, rest)| stream::iter(first).chain(rest))
            .boxed(),
        false => each.flatten_unordered(at_once).boxed(),
    };
    let island = execution.stream().clone();
    let arrived = move |(batch, decoding, _): Decoding<T>| {
        island.wait_for(&decoding).map(|()| batch).map_err(from_device)
    };
    read_ahead(batches).and_then(move |batch| future::ready(arrived(batch))).boxed()
}

/// Polls `items` in a task of its own, which stops when the result is dropped.
fn read_ahead<T: Send + 'static>(
    mut items: BoxStream<'static, Result<T>>,
) -> BoxStream<'static, Result<T>> {
    let (sender, mut receiver) = mpsc::channel(1);
    let task = SpawnedTask::spawn(async move {
        while let Some(item) = items.next().await
            && sender.send(item).await.is_ok()
        {}
    });
    let ended = joined(task).map(|outcome| outcome.err().map(Err));
    stream::poll_fn(move |context| receiver.poll_recv(context))
        .chain(ended.into_stream().filter_map(future::ready))
        .boxed()
}

struct Reading<T> {
    scan: Arc<Scan>,
    execution: Execution,
    decoder: Arc<ParquetDecoder>,
    log: Option<Arc<RowLog>>,
    finish: Box<Finish<T>>,
    at_once: usize,
    /// The most rows in the next batch.
    next_rows: AtomicUsize,
}

impl<T: Send + 'static> Reading<T> {
    /// Besides those being decoded, one batch waits and one is being computed on.
    fn batch_bytes(&self) -> usize {
        upload_bytes(&self.execution, self.at_once + 2)
    }

    /// Returns the row groups of each source in turn, within the limit that each partition has.
    fn row_groups(&self, sources: Vec<Source>) -> BoxStream<'static, Result<RowGroup>> {
        let (scan, config) = (self.scan.clone(), self.scan.files.config());
        let left: Arc<[AtomicUsize]> =
            config.file_groups.iter().map(|_| config.limit.unwrap_or(usize::MAX).into()).collect();
        let (is_needed, best_first) = (left.clone(), scan.best_first);
        let opened = stream::iter(sources).map(move |source| match source {
            Source::RowGroup(group) => future::ok((None, vec![group])).boxed(),
            Source::File(partition, _) if is_needed[partition].load(Relaxed) == 0 => {
                future::ok((None, Vec::new())).boxed()
            }
            Source::File(partition, file) => {
                let opening =
                    scan.for_file(file.path().to_string(), open(scan.clone(), partition, *file));
                opening.map(move |groups| groups.map(|groups| (Some(partition), groups))).boxed()
            }
        });
        let limited = move |(partition, mut groups): (Option<usize>, Vec<RowGroup>)| {
            if let Some(left) = partition.map(|partition| &left[partition]) {
                best_first.and_then(|best| order_row_groups(best, &mut groups));
                groups.retain_mut(|group| {
                    group.truncate(left.load(Relaxed));
                    left.fetch_sub(group.rows(), Relaxed) > 0
                });
            }
            stream::iter(groups).map(Ok)
        };
        opened.buffered(self.at_once).map_ok(limited).try_flatten().boxed()
    }

    fn bundles(
        self: Arc<Self>,
        sources: Vec<Source>,
        most_rows: usize,
    ) -> BoxStream<'static, Result<Vec<RowGroup>>> {
        let bundles = async_try_stream(move |mut output| async move {
            let (mut groups, mut bundle) = (self.row_groups(sources), Vec::new());
            let (mut rows, mut bytes) = (0, 0usize);
            while let Some(group) = groups.try_next().await? {
                let (most_rows, own_bytes) =
                    (most_rows.min(self.next_rows.load(Relaxed)), group.compressed_bytes());
                let fits = rows + group.rows() <= most_rows
                    && bytes.saturating_add(own_bytes) <= self.batch_bytes().min(MAX_BATCH_BYTES);
                if !fits && !bundle.is_empty() {
                    output.emit(std::mem::take(&mut bundle)).await;
                    (rows, bytes) = (0, 0);
                }
                (rows, bytes) = (rows + group.rows(), bytes.saturating_add(own_bytes));
                bundle.push(group);
            }
            if !bundle.is_empty() {
                output.emit(bundle).await;
            }
            Ok(())
        });
        bundles.boxed()
    }

    fn batches(
        self: Arc<Self>,
        number: usize,
        bundle: Vec<RowGroup>,
    ) -> BoxStream<'static, Result<Decoding<T>>> {
        let batches = async_try_stream(move |mut output| async move {
            let fetch = |group: RowGroup| {
                self.scan.for_file(group.file.readers.file.path().to_string(), group.fetch())
            };
            let fetched: Vec<_> =
                stream::iter(bundle).map(fetch).buffered(self.at_once).try_collect().await?;
            self.scan
                .metrics
                .byte_sources()
                .files
                .add(fetched.iter().flatten().map(Fetched::bytes).sum());
            if let Some(log) = &self.log {
                fetched.iter().flatten().for_each(|fetched| log.add(number, &fetched.group));
            }
            let execution = self.execution.on_new_stream()?;
            let page_bytes = self.batch_bytes() / self.scan.files.0.schema().fields().len().max(1);
            let parse =
                move |_: &Arc<Stream>| readers(fetched.into_iter().flatten().collect(), page_bytes);
            let mut readers = VecDeque::from(execution.on_device(parse).await?);
            for part in 0.. {
                let Some(reader) = readers.pop_front() else { break };
                let this = self.clone();
                let (reader, (batch, reservation)) = execution
                    .advance(reader, move |reader, stream| {
                        this.decode(stream, reader, (number, part))
                    })
                    .await?;
                if reader.rows() > 0 {
                    readers.push_front(reader);
                }
                // The island takes over a stream's work at a time of its own choosing. So it gets one that has
                // only this batch, and the bundle's can go on with the next.
                let handed_over = Stream::new(&execution.device_pool).map_err(from_device)?;
                handed_over.wait_for(execution.stream()).map_err(from_device)?;
                output.emit((batch, handed_over, reservation)).await;
            }
            Ok(())
        });
        batches.boxed()
    }

    fn decode(
        &self,
        stream: &Stream,
        reader: &mut kernels::RowGroupReader,
        place: Place,
    ) -> kernels::Result<(T, MemoryReservation)> {
        let (rows, bytes) = (self.next_rows.load(Relaxed), self.batch_bytes().min(MAX_BATCH_BYTES));
        self.next_rows.store(self.execution.settings.batch_rows.min(2 * rows), Relaxed);
        let (batch, reservation) =
            (self.decoder.decode(stream, reader, rows, bytes)?, self.execution.host_reservation());
        reservation.grow(batch.sent_bytes);
        Ok(((self.finish)(stream, place, batch)?, reservation))
    }
}
