//! Feeds Arrow batches to the device.
//!
//! Each input partition is read by a task of its own, which gathers small batches and stages them
//! as one, on a stream of its own, while the island computes on earlier ones.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::JoinSet;
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion_cuda_kernels::{self as kernels, Place, Stream};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use tokio::sync::mpsc;

use super::gather::{Gathered, Source};
use crate::error::from_device;
use crate::exec::Execution;
use crate::stock::{Batches, Plan, file_scan, parquet_scan};

/// Wide rows end a batch before `gpu.batch_rows` does. This is the width that just fits the default.
pub(super) const MAX_BATCH_BYTES: usize = 256 << 20;

/// How many of an island's batches may be on their way up. Most shrink as they are staged.
const BATCHES_FOR_UPLOADS: usize = 6;

/// What is left at the end of a partition is uploaded with the others' if it is under this share
/// of a batch, so that a small table in many partitions is still one batch.
pub(super) const REMNANT_SHARE: usize = 16;

/// Whether the batches of several partitions may be mixed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Partitions {
    Mixed,
    Apart,
}

/// Returns what each of `in_flight` batches may take on its way up.
pub(super) fn upload_bytes(execution: &Execution, in_flight: usize) -> usize {
    let all = execution.batch_bytes() * BATCHES_FOR_UPLOADS;
    all.min(execution.device_pool.max_upload_bytes()) / in_flight
}

/// Returns the partitions of a plan on the CPU.
pub(super) fn partitions_of(input: &Plan, execution: &Execution) -> Vec<Batches> {
    let (task, scan_time) = (&execution.task, execution.metrics.scan_time());
    if let Some(scan) = file_scan(input).filter(|_| parquet_scan(input).is_none()) {
        let files = scan.file_groups.iter().flat_map(|group| group.iter());
        execution
            .metrics
            .byte_sources()
            .files
            .add(files.map(|file| file.effective_size() as usize).sum());
    }
    let partitions = (0..input.output_partitioning().partition_count()).map(|partition| {
        let (input, task, scan_time) = (input.clone(), task.clone(), scan_time.clone());
        let mut batches =
            stream::once(async move { input.execute(partition, task) }).try_flatten().boxed();
        let timed = stream::poll_fn(move |context| {
            let _timer = scan_time.timer();
            batches.poll_next_unpin(context)
        });
        timed.boxed()
    });
    partitions.collect()
}

/// Calls `stage` with each group of batches and its place in the input, and returns what that gives
/// once the island's stream may use it. It keeps the order of a lone partition.
pub(super) fn staged<T: Send + 'static>(
    execution: Execution,
    partitions: Vec<Batches>,
    mixing: Partitions,
    stage: impl Fn(&Stream, Place, &[RecordBatch]) -> kernels::Result<T> + Send + Sync + 'static,
) -> BoxStream<'static, Result<T>> {
    let (sender, mut receiver) = mpsc::channel(1);
    let at_once = execution.parallelism.div_ceil(partitions.len().max(1));
    let feed = Arc::new(Feed {
        execution: execution.clone(),
        stage: Arc::new(stage),
        sender,
        at_once,
        partitions: partitions.len(),
        mixing,
    });
    // Reading only ever gives an error, and dropping it stops the tasks.
    let failure = feed.read_all(partitions).into_stream().try_filter_map(|()| future::ok(None));
    // Only now, so that the kernels of earlier batches did not wait for this copy.
    let arrived = stream::poll_fn(move |context| receiver.poll_recv(context)).map(
        move |(staged, copying): (T, Arc<Stream>)| {
            execution.stream().wait_for(&copying).map(|()| staged).map_err(from_device)
        },
    );
    stream::select(arrived, failure).boxed()
}

type Stage<T> = dyn Fn(&Stream, Place, &[RecordBatch]) -> kernels::Result<T> + Send + Sync;

struct Feed<T> {
    execution: Execution,
    stage: Arc<Stage<T>>,
    /// Takes what was staged, and the stream that may still be copying it.
    sender: mpsc::Sender<(T, Arc<Stream>)>,
    partitions: usize,
    /// How many batches of each are staged in parallel.
    at_once: usize,
    mixing: Partitions,
}

impl<T: Send + 'static> Feed<T> {
    /// All at once, since a CPU join below may make each of its partitions wait for the others.
    async fn read_all(self: Arc<Self>, partitions: Vec<Batches>) -> Result<()> {
        let mut tasks = JoinSet::new();
        for (partition, batches) in partitions.into_iter().enumerate() {
            tasks.spawn(self.clone().read(partition, batches));
        }
        let mut remnants = Vec::new();
        while let Some(outcome) = tasks.join_next().await {
            remnants
                .extend(outcome.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??);
        }
        let batches =
            stream::iter(remnants).flat_map(|remnant| stream::iter(remnant.batches)).map(Ok);
        self.send(self.partitions, self.gather(batches.boxed())).await
    }

    /// Gives the partition's remnant.
    async fn read(self: Arc<Self>, partition: usize, batches: Batches) -> Result<Option<Gathered>> {
        let (mut remnant, may_hold_back) =
            (None, self.mixing == Partitions::Mixed && !self.execution.may_stop_early());
        let worth_sending = self.gather(batches).try_filter_map(|gathered| {
            let is_small = gathered.rows < self.execution.settings.batch_rows / REMNANT_SHARE;
            if gathered.is_last && is_small && may_hold_back {
                remnant = Some(gathered);
                return future::ok(None);
            }
            future::ok(Some(gathered))
        });
        self.send(partition, worth_sending).await?;
        Ok(remnant)
    }

    fn gather(&self, batches: Batches) -> impl futures::Stream<Item = Result<Gathered>> + use<T> {
        let execution = self.execution.clone();
        // However narrow a row is, an operator may need a word for it, such as a join's slot.
        let most = execution.settings.batch_rows.min(execution.batch_bytes() / size_of::<u64>());
        let first = if execution.may_stop_early() { 1 } else { most };
        // Besides those being staged, one waits and one is being computed on.
        let in_flight = self.partitions * self.at_once + 2;
        stream::try_unfold((Source::new(batches), first), move |(mut source, wanted)| {
            let bytes = upload_bytes(&execution, in_flight).min(MAX_BATCH_BYTES);
            let reservation = execution.host_reservation();
            async move {
                let gathered = source.take(wanted..=most, bytes, reservation).await?;
                let next = most.min(gathered.rows * 2);
                Ok((gathered.rows > 0).then_some((gathered, (source, next))))
            }
        })
    }

    /// Stages groups in parallel, and passes them on in order.
    async fn send(
        &self,
        partition: usize,
        groups: impl futures::Stream<Item = Result<Gathered>>,
    ) -> Result<()> {
        let upload = |(number, gathered): (usize, Result<Gathered>)| {
            let (stage, execution) = (self.stage.clone(), self.execution.on_new_stream());
            gathered.map(|gathered| async move {
                let work = move |stream: &Arc<Stream>| {
                    Ok((stage(stream, (partition, number), gathered.batches())?, stream.clone()))
                };
                execution?.on_device(work).await
            })
        };
        let mut uploads = std::pin::pin!(groups.enumerate().map(upload).try_buffered(self.at_once));
        while let Some(uploaded) = uploads.try_next().await? {
            if self.sender.send(uploaded).await.is_err() {
                break;
            }
        }
        Ok(())
    }
}
