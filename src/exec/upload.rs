//! `HostToDeviceExec`, where an island takes its input from the CPU.
//!
//! Each input partition is read by a task of its own, which gathers small batches and uploads them
//! as one, on a stream of its own, while the island computes on earlier ones.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::JoinSet;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion_cuda_kernels::{DeviceId, Rows, Uploader};
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use tokio::sync::mpsc;

use super::{Details, Execution, Operator, RowStream};

/// Wide rows end a batch before `gpu.batch_rows` does. This is the width that just fits the default.
const MAX_BATCH_BYTES: usize = 256 << 20;

/// What is left at the end of a partition is uploaded with the others' if it is under this share
/// of a batch, so that a small table in many partitions is still one batch.
const REMNANT_SHARE: usize = 16;

/// It keeps the order of an input that has one partition.
pub(crate) struct Upload {
    pub device: DeviceId,
}

impl Operator for Upload {
    fn name(&self) -> &'static str {
        "HostToDeviceExec"
    }

    fn details(&self) -> Details {
        vec![("device", self.device.to_string())]
    }

    fn execute(self: Arc<Self>, execution: Execution) -> RowStream {
        let uploader = Arc::new(Uploader::new(execution.inputs[0].schema()));
        let (sender, mut receiver) = mpsc::channel(1);
        let reading = Feed { execution, uploader, sender }.read_all_partitions();
        // `reading` only ever gives an error, and dropping it stops the tasks.
        let failure = reading.into_stream().try_filter_map(|()| future::ok(None));
        stream::select(stream::poll_fn(move |context| receiver.poll_recv(context)).map(Ok), failure)
            .boxed()
    }
}

#[derive(Clone)]
struct Feed {
    execution: Execution,
    uploader: Arc<Uploader>,
    sender: mpsc::Sender<Rows>,
}

impl Feed {
    /// All at once, since a CPU join below may make each of its partitions wait for the others.
    async fn read_all_partitions(self) -> Result<()> {
        let input = &self.execution.inputs[0];
        let partitions = input.output_partitioning().partition_count();
        let cores = self.execution.task.session_config().target_partitions();
        let mut tasks = JoinSet::new();
        for partition in 0..partitions {
            let batches = input.execute(partition, self.execution.task.clone())?;
            tasks.spawn(self.clone().read(batches, cores.div_ceil(partitions)));
        }

        let mut remnants = Vec::new();
        while let Some(outcome) = tasks.join_next().await {
            remnants
                .extend(outcome.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??);
        }
        let remnants = self.gather(stream::iter(remnants).map(Ok));
        self.send(remnants.map_ok(|gathered| gathered.batches), 1).await
    }

    /// Gives the partition's remnant.
    async fn read(
        self,
        batches: SendableRecordBatchStream,
        at_once: usize,
    ) -> Result<Vec<RecordBatch>> {
        let mut remnant = Vec::new();
        let worth_sending = self.gather(batches).try_filter_map(|gathered| {
            let is_small = gathered.rows < self.execution.settings.batch_rows / REMNANT_SHARE;
            if gathered.is_last && is_small && !self.execution.may_stop_early {
                remnant = gathered.batches;
                return future::ok(None);
            }
            future::ok(Some(gathered.batches))
        });
        self.send(worth_sending, at_once).await?;
        Ok(remnant)
    }

    fn gather<S>(&self, batches: S) -> impl futures::Stream<Item = Result<Gathered>> + use<S>
    where
        S: futures::Stream<Item = Result<RecordBatch>> + Unpin,
    {
        let most = self.execution.settings.batch_rows;
        let first = if self.execution.may_stop_early { 1 } else { most };
        stream::try_unfold(
            (batches.fuse(), None, first),
            move |(mut batches, mut rest, wanted)| async move {
                let gathered = Gathered::take(&mut batches, &mut rest, wanted, most).await?;
                let next = most.min(gathered.rows * 2);
                Ok((gathered.rows > 0).then_some((gathered, (batches, rest, next))))
            },
        )
    }

    /// Stages `at_once` groups in parallel, and passes them on in order.
    async fn send(
        &self,
        groups: impl futures::Stream<Item = Result<Vec<RecordBatch>>>,
        at_once: usize,
    ) -> Result<()> {
        let upload = |batches: Vec<RecordBatch>| {
            let (uploader, execution) = (self.uploader.clone(), self.execution.on_new_stream());
            async move { execution?.on_device(move |stream| uploader.upload(stream, &batches)).await }
        };
        let mut uploads = std::pin::pin!(groups.map_ok(upload).try_buffered(at_once));
        while let Some((rows, bytes)) = uploads.try_next().await? {
            self.execution.metrics.rows.add(rows.max_len());
            self.execution.metrics.bytes.add(bytes);
            if self.sender.send(rows).await.is_err() {
                break;
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct Gathered {
    batches: Vec<RecordBatch>,
    rows: usize,
    is_last: bool,
}

impl Gathered {
    /// From `wanted` to `most` more rows. `rest` holds what did not fit last time.
    async fn take(
        batches: &mut (impl futures::Stream<Item = Result<RecordBatch>> + Unpin),
        rest: &mut Option<RecordBatch>,
        wanted: usize,
        most: usize,
    ) -> Result<Self> {
        let (mut gathered, mut bytes) = (Self::default(), 0);
        while gathered.rows < wanted && bytes < MAX_BATCH_BYTES {
            let next = match rest.take() {
                None => batches.try_next().await?,
                rest => rest,
            };
            let Some(mut batch) = next else {
                gathered.is_last = true;
                break;
            };
            let room = most - gathered.rows;
            if batch.num_rows() > room {
                *rest = Some(batch.slice(room, batch.num_rows() - room));
                batch = batch.slice(0, room);
            }
            gathered.rows += batch.num_rows();
            bytes += Uploader::size_of(&batch);
            gathered.batches.push(batch);
        }
        Ok(gathered)
    }
}
