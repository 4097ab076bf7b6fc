//! One run of one node: its inputs, its way to the device, and its metrics.

use std::any::Any;
use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet};
use datafusion_cuda_kernels::{
    self as kernels, CacheBounds, DeviceMemoryPool, Pipeline, Stream, Tier,
};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use super::metrics::{Metrics, row_bytes, summary};
use super::operators::runtime_filter::FilterSlots;
use super::output::{failed, generate};
use super::query::{Query, QueryState};
use super::scan::parquet::RowLog;
use super::{PipelineStream, execute};
use crate::error::{from_device, to_device};
use crate::plan::{ColumnUse, Demand, GpuExec};
use crate::settings::{Settings, pool_size};

/// What all the nodes of one run of an island share.
pub(super) struct Island {
    pub task: Arc<TaskContext>,
    pub query: Arc<QueryState>,
    pub device_pool: Arc<DeviceMemoryPool>,
    pub filter_slots: FilterSlots,
    /// The log of each scan that numbers its rows, by its slot.
    pub row_logs: Mutex<HashMap<usize, Arc<RowLog>>>,
    /// Its place in DataFusion's memory pool.
    host: Arc<MemoryReservation>,
    launches: [(Tier, Count); 2],
}

#[derive(Clone)]
pub(super) struct Execution {
    island: Arc<Island>,
    pub node: Arc<GpuExec>,
    pub metrics: Metrics,
    pub settings: Settings,
    /// How many batches a source works on at once.
    pub parallelism: usize,
    /// All the island's kernels run here, in order. Only transfers have streams of their own.
    stream: Arc<Stream>,
}

impl Deref for Execution {
    type Target = Island;

    fn deref(&self) -> &Island {
        &self.island
    }
}

/// Stops an island's kernels when it is dropped, and lets go of the results that were kept for it.
pub(super) struct CancelOnDrop(Execution);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.device_pool.cancel();
        self.0.query.end_island(&self.0.node);
    }
}

impl Execution {
    /// Starts the island that ends with `top`. The work of whatever takes its [rows](Self::rows) goes to `metrics`.
    pub async fn start(
        top: GpuExec,
        query: &Query,
        settings: Settings,
        task: Arc<TaskContext>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<(Self, CancelOnDrop)> {
        let query = query.start_island(&top, &task);
        let host = Arc::new(MemoryConsumer::new("GpuIsland").register(task.memory_pool()));
        let overflow = host.clone();
        let account = Box::new(move |bytes: usize| {
            let reservation = overflow.new_empty();
            reservation.try_grow(bytes).map(|()| Box::new(reservation) as _).map_err(to_device)
        });
        let limit = settings.memory_limit_beside(task.memory_pool().as_ref());
        let new_pool =
            move || DeviceMemoryPool::new(settings.device, limit, settings.tiers, account);
        let device_pool = query.permits.run(new_pool).await?;
        let launches = [(Tier::General, "general_launches"), (Tier::Fused, "fused_launches")];
        let execution = Self {
            node: Arc::new(top),
            metrics: Metrics::register(metrics),
            settings,
            parallelism: task.session_config().target_partitions(),
            stream: Arc::new(Stream::new(&device_pool).map_err(from_device)?),
            island: Arc::new(Island {
                task,
                query,
                device_pool,
                filter_slots: FilterSlots::default(),
                row_logs: Mutex::default(),
                host,
                launches: launches.map(|(tier, name)| (tier, summary(metrics).counter(name, 0))),
            }),
        };
        Ok((execution.clone(), CancelOnDrop(execution)))
    }

    /// Returns its stream, for work that never blocks.
    pub fn stream(&self) -> &Arc<Stream> {
        &self.stream
    }

    /// Returns a copy with a stream of its own, for work that overlaps the island's.
    pub fn on_new_stream(&self) -> Result<Self> {
        Ok(Self {
            stream: Arc::new(Stream::new(&self.device_pool).map_err(from_device)?),
            ..self.clone()
        })
    }

    /// Returns a copy for one of `count` sources that are read side by side, and together hold what one would.
    pub fn shared_by(&self, count: usize) -> Self {
        /// Smaller batches would cost more in launches than they save in memory.
        const MIN_ROWS: usize = 1 << 16;
        let batch_rows =
            self.batch_rows().div_ceil(count).max(MIN_ROWS.min(self.settings.batch_rows));
        let settings = Settings { batch_rows, ..self.settings };
        Self { settings, parallelism: self.parallelism.div_ceil(count), ..self.clone() }
    }

    pub fn may_stop_early(&self) -> bool {
        self.node.required.demand != Demand::All
    }

    pub fn cache_bounds(&self) -> CacheBounds {
        self.settings.cache_bounds(self.task.memory_pool().as_ref())
    }

    /// Returns an empty reservation in DataFusion's memory pool.
    pub fn host_reservation(&self) -> MemoryReservation {
        self.host.new_empty()
    }

    /// What one batch may take, in Arrow's form. Batches pass through host memory too.
    pub fn batch_bytes(&self) -> usize {
        const BATCHES_PER_POOL: usize = 16;
        const LEAST_BYTES: usize = 32 << 10;
        let pool = pool_size(self.task.memory_pool().as_ref()).unwrap_or(usize::MAX);
        self.device_pool.batch_bytes().min((pool / BATCHES_PER_POOL).max(LEAST_BYTES))
    }

    /// The most rows that this node gives at once: fewer than the setting if they are wide.
    pub fn batch_rows(&self) -> usize {
        self.settings.batch_rows.min(self.fitting_rows())
    }

    /// The most rows that this node passes on at once from a source that has more than a batch.
    pub fn fitting_rows(&self) -> usize {
        self.batch_bytes().div_ceil(row_bytes(&self.node.schema()).max(8))
    }

    /// Runs an input of its node.
    pub fn input(&self, index: usize) -> PipelineStream {
        let input = &self.node.inputs[index];
        match (input.clone() as Arc<dyn Any + Send + Sync>).downcast() {
            Ok(node) => Self { node, ..self.clone() }.rows(),
            Err(_) => {
                failed(internal_datafusion_err!("{} was put between device nodes", input.name()))
            }
        }
    }

    /// Runs its node. Every pipeline that this gives has source rows, and room for one more operator.
    pub fn rows(&self) -> PipelineStream {
        let node = &self.node;
        if let Err(error) = node.check_uploaded_order() {
            return failed(error);
        }
        let execution = Self { metrics: Metrics::register(&node.metrics), ..self.clone() };
        let observer =
            (!node.is_transfer()).then(|| execution.metrics.observer(row_bytes(&node.schema())));
        let filters = self.filter_slots.read(node, |slot| slot.is_applied);
        let rows = execute(execution.clone()).map_ok(move |rows| {
            let rows = observer.iter().fold(rows, Pipeline::observe);
            filters.iter().fold(rows, |rows, filter| filter.apply(rows))
        });
        execution.with_room(rows.boxed(), node.required.columns.clone())
    }

    /// Cuts each pipeline whose rows would not fit in a batch's bytes, and materialises each whose
    /// kernel is too large to fuse another operator into, or that has a late column which `usage` reads.
    pub fn with_room(self, mut input: PipelineStream, usage: ColumnUse) -> PipelineStream {
        generate(move |mut output| async move {
            while let Some(mut rows) = input.try_next().await? {
                let must_fetch = rows.late_columns().any(|late| !usage.carried.contains(&late));
                while rows.max_len() > 0 && (must_fetch || rows.is_full(usage.takes_deferred)) {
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
    pub async fn on_device<T: Send + 'static>(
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
        self.query.permits.run(timed).await
    }

    /// Waits for its stream, and fails if any kernel there has.
    pub async fn synchronize(&self) -> Result<()> {
        let stream = self.stream.clone();
        if stream.is_idle() {
            Ok(())
        } else {
            self.query.permits.run(move || stream.synchronize()).await
        }
    }

    /// As [`Self::on_device`], for work that changes `state`.
    pub async fn advance<State: Send + 'static, T: Send + 'static>(
        &self,
        mut state: State,
        work: impl FnOnce(&mut State, &Arc<Stream>) -> kernels::Result<T> + Send + 'static,
    ) -> Result<(State, T)> {
        self.on_device(move |stream| work(&mut state, stream).map(|outcome| (state, outcome))).await
    }
}
