//! A rewritten stage, as the scheduler must see it.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::serde::protobuf::{ShuffleWritePartition, TaskColumnStats};
use ballista_executor::execution_engine::QueryStageExecutor;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::metrics::{Count, Metric, MetricValue, MetricsSet};

#[derive(Debug)]
pub(crate) struct GpuStage {
    pub name: String,
    pub inner: Arc<dyn QueryStageExecutor>,
    /// How many the stock plan has. Every task of a stage must report equally many.
    pub metric_sets: usize,
}

/// The metrics of device nodes that are summed into the writer's.
const TOTALS: [&str; 4] =
    ["cpu_reruns", "bytes_from_device", "bytes_from_host", "bytes_from_files"];

impl GpuStage {
    fn total(&self, metric: &str) -> usize {
        let sets = self.inner.collect_plan_metrics();
        sets.iter().filter_map(|set| set.sum_by_name(metric)).map(|own| own.as_usize()).sum()
    }

    /// A device operator takes this metric when it starts. None counts if the CPU had to take over.
    fn operators_run(&self) -> usize {
        let has_run = |set: &&MetricsSet| set.sum_by_name("fused_time").is_some();
        let started = self.inner.collect_plan_metrics().iter().filter(has_run).count();
        if self.total("cpu_reruns") > 0 { 0 } else { started }
    }
}

#[async_trait]
impl QueryStageExecutor for GpuStage {
    async fn execute_query_stage(
        &self,
        task: usize,
        context: Arc<TaskContext>,
    ) -> Result<Vec<ShuffleWritePartition>> {
        log::debug!("{} starts", self.name);
        let written = self.inner.execute_query_stage(task, context).await?;
        log::info!("{} ran {} operators on the device", self.name, self.operators_run());
        Ok(written)
    }

    /// The writer's, with `gpu_operators` and the [`TOTALS`] added. The stock nodes below it have not run.
    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        let mut sets = self.inner.collect_plan_metrics();
        sets.truncate(1);
        sets.resize_with(self.metric_sets, MetricsSet::new);
        let totals = TOTALS.map(|name| (name, self.total(name)));
        for (name, value) in [("gpu_operators", self.operators_run())].into_iter().chain(totals) {
            let count = Count::new();
            count.add(value);
            let value = MetricValue::Count { name: name.into(), count };
            sets[0].push(Arc::new(Metric::new(value, Some(0))));
        }
        sets
    }

    fn collect_column_stats(&self) -> Vec<TaskColumnStats> {
        self.inner.collect_column_stats()
    }
}

impl fmt::Display for GpuStage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}
