//! One run of one node: its inputs, its way to the device, and its metrics.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::common::internal_datafusion_err;
use datafusion::common::runtime::SpawnedTask;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType, Time,
};
use datafusion_cuda_kernels::{self as kernels, Device, Observer, Rows, Stream, value_type};
use futures::{StreamExt, TryStreamExt, future, stream};

use super::{GpuExec, RowStream};
use crate::error::from_device;

/// What one batch of a node's output may take, in Arrow's form.
const MAX_OUTPUT_BYTES: usize = 1 << 30;

/// The options that an island was planned with.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Settings {
    pub device: &'static Device,
    pub memory_limit: Option<usize>,
    pub batch_rows: usize,
}

impl Settings {
    fn stream(&self) -> Result<Arc<Stream>> {
        Stream::new(self.device, self.memory_limit).map(Arc::new).map_err(from_device)
    }
}

#[derive(Clone)]
pub(crate) struct Execution {
    pub(super) settings: Settings,
    /// The most rows that this node gives at once: fewer than the setting if they are wide.
    pub(super) batch_rows: usize,
    pub(super) task: Arc<TaskContext>,
    pub(super) inputs: Vec<Arc<dyn ExecutionPlan>>,
    /// Whether a limit above may stop after a few rows, so that first batches should be small.
    pub(super) may_stop_early: bool,
    pub(super) metrics: Metrics,
    /// All the island's kernels run here, in order. Only uploads have streams of their own.
    stream: Arc<Stream>,
}

#[derive(Clone)]
pub(super) struct Metrics {
    pub rows: Count,
    pub bytes: Count,
    compute: Time,
    compile: Time,
}

impl Metrics {
    fn register(set: &ExecutionPlanMetricsSet) -> Self {
        Self {
            rows: MetricBuilder::new(set).with_type(MetricType::Summary).output_rows(0),
            bytes: MetricBuilder::new(set).with_type(MetricType::Summary).output_bytes(0),
            compute: MetricBuilder::new(set).with_type(MetricType::Summary).elapsed_compute(0),
            compile: MetricBuilder::new(set).subset_time("compile_time", 0),
        }
    }
}

/// The bytes of a row in Arrow's form, with a string as its 16-byte view.
fn row_bytes(schema: &Schema) -> usize {
    let width = |field: &FieldRef| match value_type(field.data_type()) {
        DataType::Boolean | DataType::Null => 1,
        other => other.primitive_width().unwrap_or(16),
    };
    schema.fields().iter().map(width).sum()
}

impl Execution {
    /// For the node at the top of an island.
    pub(super) fn start(
        settings: Settings,
        task: Arc<TaskContext>,
        input: Arc<dyn ExecutionPlan>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> Result<Self> {
        let stream = settings.stream()?;
        let metrics = Metrics::register(metrics);
        Ok(Self {
            batch_rows: settings.batch_rows,
            settings,
            task,
            inputs: vec![input],
            may_stop_early: false,
            metrics,
            stream,
        })
    }

    /// For work that overlaps the island's.
    pub(super) fn on_new_stream(&self) -> Result<Self> {
        Ok(Self { stream: self.settings.stream()?, ..self.clone() })
    }

    /// Runs an input that this node needs all of before it gives a row.
    pub(super) fn whole_input(&self, index: usize) -> RowStream {
        Self { may_stop_early: false, ..self.clone() }.input(index)
    }

    /// Runs an input. No item of the stream is known to be empty, or too large to add an operator to.
    pub(super) fn input(&self, index: usize) -> RowStream {
        let Some(node) = self.inputs[index].downcast_ref::<GpuExec>() else {
            let error = internal_datafusion_err!(
                "{} was put between device nodes",
                self.inputs[index].name()
            );
            return stream::once(future::err(error)).boxed();
        };
        let mut execution = Self {
            inputs: node.inputs.clone(),
            metrics: Metrics::register(&node.metrics),
            ..self.clone()
        };
        let configured = self.settings.batch_rows;
        execution.batch_rows =
            configured.min(MAX_OUTPUT_BYTES.div_ceil(row_bytes(&node.schema()).max(1)));
        let mut rows = node.operator.clone().execute(execution.clone());
        if !node.is_transfer() {
            let observer = execution.observer(node);
            rows = rows.map_ok(move |rows| rows.observe(&observer)).boxed();
        }
        let rows =
            rows.try_filter(|rows| future::ready(rows.max_len() > 0)).and_then(move |rows| {
                let execution = execution.clone();
                async move {
                    match rows.is_full() {
                        true => {
                            execution
                                .on_device(move |stream| Ok(Rows::from(&rows.collect(stream)?)))
                                .await
                        }
                        false => Ok(rows),
                    }
                }
            });
        rows.try_filter(|rows| future::ready(rows.max_len() > 0)).boxed()
    }

    /// A node's rows are computed by a kernel further up, which reports back here.
    fn observer(&self, node: &GpuExec) -> Observer {
        let (metrics, row_bytes) = (self.metrics.clone(), row_bytes(&node.schema()));
        let fused = MetricBuilder::new(&node.metrics)
            .with_type(MetricType::Summary)
            .subset_time("fused_time", 0);
        Arc::new(move |rows: usize, elapsed: Duration| {
            metrics.rows.add(rows);
            metrics.bytes.add(rows * row_bytes);
            fused.add_duration(elapsed);
        })
    }

    /// Runs `work` off the async threads, and counts its time as this node's.
    pub(super) async fn on_device<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Arc<Stream>) -> kernels::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (stream, metrics) = (self.stream.clone(), self.metrics.clone());
        let task = SpawnedTask::spawn_blocking(move || {
            let (started, compiled) = (Instant::now(), stream.compile_time());
            let outcome = work(&stream);
            let compiling = stream.compile_time() - compiled;
            metrics.compile.add_duration(compiling);
            metrics.compute.add_duration(started.elapsed().saturating_sub(compiling));
            outcome
        });
        let outcome = task
            .join_unwind()
            .await
            .map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))?;
        outcome.map_err(from_device)
    }

    /// As [`Self::on_device`], for work that changes `state`.
    pub(super) async fn advance<State: Send + 'static, T: Send + 'static>(
        &self,
        mut state: State,
        work: impl FnOnce(&mut State, &Arc<Stream>) -> kernels::Result<T> + Send + 'static,
    ) -> Result<(State, T)> {
        self.on_device(move |stream| work(&mut state, stream).map(|outcome| (state, outcome))).await
    }

    /// Gives every item of an input to `update`.
    pub(super) async fn consume<State: Send + 'static>(
        &self,
        input: RowStream,
        state: State,
        update: fn(&mut State, &Stream, Rows) -> kernels::Result<()>,
    ) -> Result<State> {
        let step = |mut state: State, rows: Rows| {
            self.on_device(move |stream| update(&mut state, stream, rows).map(|()| state))
        };
        input.try_fold(state, step).await
    }
}
