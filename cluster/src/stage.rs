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

impl GpuStage {
    /// A device operator takes this metric when it starts.
    fn operators_run(&self) -> usize {
        let has_run = |set: &&MetricsSet| set.sum_by_name("fused_time").is_some();
        self.inner.collect_plan_metrics().iter().filter(has_run).count()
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

    /// The writer's, with `gpu_operators` added. The stock nodes below it have not run.
    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        let mut sets = self.inner.collect_plan_metrics();
        sets.truncate(1);
        sets.resize_with(self.metric_sets, MetricsSet::new);
        let count = Count::new();
        count.add(self.operators_run());
        let operators = MetricValue::Count { name: "gpu_operators".into(), count };
        sets[0].push(Arc::new(Metric::new(operators, Some(0))));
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
