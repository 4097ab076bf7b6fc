//! One run of one node: its inputs, its way to the device, and its metrics.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion::common::internal_datafusion_err;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{
    MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet};
use datafusion_cuda_kernels::{
    self as kernels, Device, DeviceId, DeviceMemoryPool, MAX_BATCH_ROWS, Pipeline, Stream, Tier,
    Tiers,
};
use futures::{StreamExt, TryStreamExt, future, stream};

use super::metrics::{Metrics, row_bytes, summary};
use super::output::generate;
use super::parquet::RowLog;
use super::requests::{BestFirst, Requests};
use super::reuse::OpenInboxes;
use super::runtime_filter::RuntimeFilter;
use super::turns::Turns;
use super::{GpuExec, PipelineStream};
use crate::error::{from_device, to_device};

/// The options that an island was planned with.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Settings {
    pub device: &'static Device,
    pub memory_limit: Option<usize>,
    pub batch_rows: usize,
    pub decodes_parquet: bool,
    pub tiers: Tiers,
}

impl Settings {
    /// The rows in a segment of a cached table. They are on the device already, so nothing overlaps
    /// with their upload, and a launch takes as many as keep a large GPU busy for a while.
    pub fn segment_rows(&self) -> usize {
        const BATCHES_PER_SEGMENT: usize = 32;
        (self.batch_rows * BATCHES_PER_SEGMENT).min(MAX_BATCH_ROWS)
    }

    /// The most that the device may hold. The host device's memory is the host's, so unless it has a
    /// limit of its own it keeps to a share of DataFusion's pool.
    pub fn memory_limit_beside(&self, pool: &dyn MemoryPool) -> Option<usize> {
        /// Spilled rows may take another half.
        const POOL_SHARE: usize = 2;
        /// A tiny pool has no room for what would overflow a tiny device, so queries would fail that
        /// stock answers by spilling. This much is small beside the process itself.
        const MIN_BYTES: usize = 16 << 20;
        let pool = pool_size(pool).filter(|_| self.device.id() == DeviceId::Host);
        self.memory_limit.or(pool.map(|bytes| (bytes / POOL_SHARE).max(MIN_BYTES)))
    }
}

/// The size of DataFusion's memory pool, if it has one.
pub(crate) fn pool_size(pool: &dyn MemoryPool) -> Option<usize> {
    match pool.memory_limit() {
        MemoryLimit::Finite(bytes) => Some(bytes),
        _ => None,
    }
}

/// How many of a node's rows those above it will take. Unless that is all, first batches should be small.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Demand {
    All,
    /// The first rows may show that few of the others need to be read, as under a top-k.
    Pruned,
    /// A limit stops after any few.
    Limited,
}

#[derive(Clone)]
pub(crate) struct Execution {
    pub(super) settings: Settings,
    pub(super) task: Arc<TaskContext>,
    pub(super) inputs: Vec<Arc<dyn ExecutionPlan>>,
    pub(super) demand: Demand,
    /// How many batches a source works on at once.
    pub(super) parallelism: usize,
    /// Whether the node promises an order.
    pub(super) is_ordered: bool,
    pub(super) metrics: Metrics,
    /// The island's launches in each tier.
    launches: [(Tier, Count); 2],
    pub(super) device_pool: Arc<DeviceMemoryPool>,
    pub(super) turns: Turns,
    /// The island's place in DataFusion's memory pool.
    host: Arc<MemoryReservation>,
    row_bytes: usize,
    /// What is asked of this node's rows, and what it asks of each input's.
    pub(super) asked: Requests,
    pub(super) asking: Vec<Requests>,
    /// Present between a top-k and its scan if it [fetches columns late](super::late_fetch). The rows then
    /// have one more column, with their numbers.
    pub(super) row_log: Option<Arc<RowLog>>,
    /// For each join whose build side this node is on, the rows of the largest source there so far.
    largest_sources: Vec<Arc<AtomicUsize>>,
    /// All the island's kernels run here, in order. Only uploads have streams of their own.
    stream: Arc<Stream>,
}

/// Stops an island's kernels when it is dropped, and lets go of the results that were kept for it.
pub(super) struct CancelOnDrop {
    device_pool: Arc<DeviceMemoryPool>,
    _inboxes: OpenInboxes,
}

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.device_pool.cancel();
    }
}

/// Runs `work` off the async threads.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> kernels::Result<T> + Send + 'static,
) -> Result<T> {
    joined(SpawnedTask::spawn_blocking(work)).await?.map_err(from_device)
}

/// Waits for a task, and passes its panic on. It fails if the runtime has cancelled the task.
pub(super) async fn joined<T: 'static>(task: SpawnedTask<T>) -> Result<T> {
    task.join_unwind().await.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))
}

impl Execution {
    /// Starts an island, and returns the execution of the node at its top.
    pub(super) async fn start(
        settings: Settings,
        task: Arc<TaskContext>,
        input: Arc<dyn ExecutionPlan>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<(Self, CancelOnDrop)> {
        let inboxes = OpenInboxes::below(&input)?;
        let host = Arc::new(MemoryConsumer::new("GpuIsland").register(task.memory_pool()));
        let overflow = host.clone();
        let account = Box::new(move |bytes: usize| {
            let reservation = overflow.new_empty();
            reservation.try_grow(bytes).map(|()| Box::new(reservation) as _).map_err(to_device)
        });
        let limit = settings.memory_limit_beside(task.memory_pool().as_ref());
        let new_pool =
            move || DeviceMemoryPool::new(settings.device, limit, settings.tiers, account);
        let device_pool = Turns::of(&task).run(new_pool).await?;
        let launches = [(Tier::General, "general_launches"), (Tier::Fused, "fused_launches")];
        let execution = Self {
            launches: launches.map(|(tier, name)| (tier, summary(metrics).counter(name, 0))),
            settings,
            turns: Turns::of(&task),
            parallelism: task.session_config().target_partitions(),
            task,
            row_bytes: row_bytes(&input.schema()),
            inputs: vec![input],
            asked: Requests::default(),
            asking: vec![Requests::default()],
            row_log: None,
            largest_sources: Vec::new(),
            demand: Demand::All,
            is_ordered: false,
            metrics: Metrics::register(metrics),
            stream: Arc::new(Stream::new(&device_pool).map_err(from_device)?),
            device_pool: device_pool.clone(),
            host,
        };
        Ok((execution, CancelOnDrop { device_pool, _inboxes: inboxes }))
    }

    /// Returns its stream, for work that never blocks.
    pub(super) fn stream(&self) -> &Arc<Stream> {
        &self.stream
    }

    /// Returns a copy with a stream of its own, for work that overlaps the island's.
    pub(super) fn on_new_stream(&self) -> Result<Self> {
        Ok(Self {
            stream: Arc::new(Stream::new(&self.device_pool).map_err(from_device)?),
            ..self.clone()
        })
    }

    /// Returns a copy for one of `count` sources that are read side by side, and together hold what one would.
    pub(super) fn shared_by(&self, count: usize) -> Self {
        /// Smaller batches would cost more in launches than they save in memory.
        const MIN_ROWS: usize = 1 << 16;
        let batch_rows =
            self.batch_rows().div_ceil(count).max(MIN_ROWS.min(self.settings.batch_rows));
        let settings = Settings { batch_rows, ..self.settings };
        Self { settings, parallelism: self.parallelism.div_ceil(count), ..self.clone() }
    }

    pub(super) fn may_stop_early(&self) -> bool {
        self.demand != Demand::All
    }

    /// Returns an empty reservation in DataFusion's memory pool.
    pub(super) fn host_reservation(&self) -> MemoryReservation {
        self.host.new_empty()
    }

    /// What one batch may take, in Arrow's form. Batches pass through host memory too.
    pub(super) fn batch_bytes(&self) -> usize {
        const BATCHES_PER_POOL: usize = 16;
        const LEAST_BYTES: usize = 32 << 10;
        let pool = pool_size(self.task.memory_pool().as_ref()).unwrap_or(usize::MAX);
        self.device_pool.batch_bytes().min((pool / BATCHES_PER_POOL).max(LEAST_BYTES))
    }

    /// The most rows that this node gives at once: fewer than the setting if they are wide.
    pub(super) fn batch_rows(&self) -> usize {
        self.settings.batch_rows.min(self.fitting_rows())
    }

    /// The most rows that this node passes on at once from a source that has more than a batch.
    fn fitting_rows(&self) -> usize {
        self.batch_bytes().div_ceil(self.row_bytes.max(8))
    }

    /// Returns a copy for a join's build side, and the size of the largest source that it will read.
    pub(super) fn measuring_sources(&self) -> (Self, Arc<AtomicUsize>) {
        let (mut execution, largest) = (self.clone(), Arc::default());
        execution.largest_sources.push(Arc::clone(&largest));
        (execution, largest)
    }

    /// Says that this node is a source that has given `rows` rows so far.
    pub(super) fn note_source_rows(&self, rows: usize) {
        for largest in &self.largest_sources {
            largest.fetch_max(rows, Relaxed);
        }
    }

    pub(super) fn with_runtime_filters(
        mut self,
        input: usize,
        runtime_filters: impl Iterator<Item = RuntimeFilter>,
    ) -> Self {
        self.asking[input].runtime_filters.extend(runtime_filters);
        self
    }

    /// Runs an input that this node needs all of before it gives a row.
    pub(super) fn full_input(&self, index: usize) -> PipelineStream {
        let mut execution = Self { demand: Demand::All, ..self.clone() };
        execution.asking[index].best_first = None;
        execution.input(index)
    }

    /// Runs the only input of a node whose first rows may rule out most of the others.
    pub(super) fn input_to_prune(&self, best_first: Option<BestFirst>) -> PipelineStream {
        let mut execution = Self { demand: Demand::Pruned, ..self.clone() };
        execution.asking[0].best_first = best_first;
        execution.input(0)
    }

    /// Runs an input. Every pipeline that it gives has source rows, and room for one more operator.
    pub(super) fn input(&self, index: usize) -> PipelineStream {
        let node = self.inputs[index].downcast_ref::<GpuExec>().ok_or_else(|| {
            internal_datafusion_err!("{} was put between device nodes", self.inputs[index].name())
        });
        let node = match node.and_then(|node| node.check_uploaded_order().map(|()| node)) {
            Ok(node) => node,
            Err(error) => return stream::once(future::err(error)).boxed(),
        };
        let mut asked = self.asking[index].clone();
        asked.late.retain(|&late| asked.runtime_filters.iter().all(|filter| filter.column != late));
        let asking = asked.push_below(node.operator.as_ref(), node.inputs.len());
        let filters = asked.runtime_filters.clone();
        let execution = Self {
            asked,
            asking,
            inputs: node.inputs.clone(),
            is_ordered: !node.eq_properties().oeq_class().is_empty(),
            metrics: Metrics::register(&node.metrics),
            row_bytes: row_bytes(&node.schema()),
            ..self.clone()
        };
        let observer =
            (!node.is_transfer()).then(|| execution.metrics.observer(execution.row_bytes));
        let input = node.operator.clone().execute(execution.clone());
        let observed = input.map_ok(move |rows| observer.iter().fold(rows, Pipeline::observe));
        let filtered = observed
            .map_ok(move |rows| filters.iter().fold(rows, |rows, filter| filter.apply(rows)));
        execution.with_room(filtered.boxed())
    }

    /// Cuts each pipeline whose rows would not fit in a batch's bytes, and materialises each whose
    /// kernel is too large to fuse another operator into, or that has a late column which will be read.
    pub(super) fn with_room(self, mut input: PipelineStream) -> PipelineStream {
        generate(move |mut output| async move {
            while let Some(mut rows) = input.try_next().await? {
                let must_fetch = rows.late_columns().any(|late| !self.asked.late.contains(&late));
                while rows.max_len() > 0 && (must_fetch || rows.is_full(self.asked.takes_deferred))
                {
                    let batch;
                    (rows, batch) =
                        self.advance(rows, |rows, stream| rows.collect_some(stream)).await?;
                    output.one(Pipeline::from(&batch)).await;
                }
                output.all(rows.split(self.fitting_rows())).await;
            }
            Ok(())
        })
    }

    /// Runs `work` off the async threads, and counts the time that it takes on the host and on the
    /// device as this node's. It returns before the device is done, unless that has fallen far behind.
    pub(super) async fn on_device<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Arc<Stream>) -> kernels::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (stream, metrics) = (self.stream.clone(), self.metrics.clone());
        let launches = self.launches.clone();
        let timed = move || {
            let (compiled, compute) = (stream.compile_time(), metrics.compute.clone());
            let outcome =
                stream.timed(|| work(&stream), move |elapsed| compute.add_duration(elapsed));
            metrics.add_step(
                stream.compile_time() - compiled,
                stream.take_late_kernels(),
                stream.memory_pool().take_overflow(),
            );
            for (tier, count) in launches {
                count.add(stream.memory_pool().tiering.take_launches(tier));
            }
            outcome.and_then(|outcome| stream.pace().map(|()| outcome))
        };
        self.turns.run(timed).await
    }

    /// Waits for its stream, and fails if any kernel there has.
    pub(super) async fn synchronize(&self) -> Result<()> {
        let stream = self.stream.clone();
        if stream.is_idle() { Ok(()) } else { self.turns.run(move || stream.synchronize()).await }
    }

    /// As [`Self::on_device`], for work that changes `state`.
    pub(super) async fn advance<State: Send + 'static, T: Send + 'static>(
        &self,
        mut state: State,
        work: impl FnOnce(&mut State, &Arc<Stream>) -> kernels::Result<T> + Send + 'static,
    ) -> Result<(State, T)> {
        self.on_device(move |stream| work(&mut state, stream).map(|outcome| (state, outcome))).await
    }
}
