//! The plan nodes that run on the device.
//!
//! A connected run of them is an *island*. It has one partition and passes lazy [`Pipeline`]s from node
//! to node, so that neighbouring nodes end up in one kernel. [`DeviceToHostExec`] runs it.

mod aggregate;
mod cached;
mod cold_start;
mod dictionaries;
mod download;
mod dynamic_filter;
mod epilogue;
mod execution;
mod filter;
mod forecast;
mod gather;
mod grace_join;
mod join;
mod late_fetch;
mod library;
mod limit;
mod load;
mod merge;
mod metrics;
mod output;
mod parquet;
mod readback;
mod requests;
mod rerun;
mod result;
mod reuse;
mod row_buffer;
mod runtime_filter;
mod sort;
mod sorted_groups;
mod spill;
mod spill_buffer;
mod staging;
mod turns;
mod union;
mod unnest;
mod upload;
mod window;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{internal_err, plan_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{
    EquivalenceProperties, LexOrdering, OrderingRequirements, PhysicalExpr,
};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType, SchedulingType};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, Partitioning, PlanProperties,
};
use datafusion_cuda_kernels::{LibraryPart, Pipeline};
use futures::stream::BoxStream;
use itertools::Itertools;

pub(crate) use aggregate::Aggregate;
pub(crate) use cached::{CachedScan, CachedTableExec, ReadOriginal, map_cached_tables};
pub(crate) use cold_start::ColdStartExec;
pub(crate) use dictionaries::{has_narrow_keys, with_one_dictionary};
pub(crate) use download::DeviceToHostExec;
pub(crate) use dynamic_filter::{DynamicFilter, Extremes};
pub(crate) use epilogue::EpilogueExec;
use execution::{Execution, joined};
pub(crate) use execution::{Settings, blocking, pool_size};
pub(crate) use filter::Filter;
pub(crate) use forecast::sample_of;
pub(crate) use join::Join;
pub(crate) use late_fetch::late_sources;
pub(crate) use library::{missing_kernels, start_library};
pub(crate) use limit::Limit;
pub(crate) use load::{Loaded, Loading};
pub(crate) use parquet::ParquetScan;

pub use rerun::CpuReruns;
pub(crate) use rerun::RestorePartitionsExec;
pub(crate) use result::collect_on_device;
pub(crate) use reuse::Reuse;
pub(crate) use sort::Sort;
pub(crate) use sorted_groups::SortedKeys;
pub(crate) use union::Union;
pub(crate) use unnest::{Level, Unnest};
pub(crate) use upload::Upload;
pub(crate) use window::Window;

/// Each item must be consumed before the next is asked for.
type PipelineStream = BoxStream<'static, Result<Pipeline>>;

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// What `EXPLAIN` shows after a node's name. Empty values are left out.
pub(crate) type Details = Vec<(&'static str, String)>;

/// What is particular to one kind of node.
pub(crate) trait Operator: Any + Send + Sync {
    fn name(&self) -> &'static str;

    fn details(&self) -> Details;

    /// The input whose order the output has.
    fn ordered_input(&self) -> Option<usize> {
        None
    }

    /// The order that its one input must have, and that its output keeps.
    fn needed_sort(&self) -> Option<&Sort> {
        None
    }

    /// Traces an output column to each input and its column there, if a filter on the one may be
    /// pushed down to the others.
    fn sources_of(&self, _column: usize) -> Vec<(usize, usize)> {
        Vec::new()
    }

    /// How many integers the range of an output column has, if that is known.
    fn span_of(&self, _column: usize) -> Option<f64> {
        None
    }

    /// The dynamic filters that it fills in.
    fn published_filters(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        Vec::new()
    }

    /// The parts of the library that it needs besides the core.
    fn library_parts(&self) -> &'static [LibraryPart] {
        &[]
    }

    fn execute(self: Arc<Self>, execution: Execution) -> PipelineStream;
}

/// A node of an island. Its name in a plan is its operator's.
#[derive(Clone)]
pub(crate) struct GpuExec {
    operator: Arc<dyn Operator>,
    inputs: Vec<Arc<dyn ExecutionPlan>>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

fn single_partition(eq_properties: EquivalenceProperties) -> Arc<PlanProperties> {
    let partitioning = Partitioning::UnknownPartitioning(1);
    let properties =
        PlanProperties::new(eq_properties, partitioning, EmissionType::Both, Boundedness::Bounded);
    Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative))
}

impl GpuExec {
    /// `eq_properties` must hold for all the output rows together.
    pub fn new(
        operator: Arc<dyn Operator>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
        eq_properties: EquivalenceProperties,
    ) -> Self {
        Self {
            operator,
            inputs,
            properties: single_partition(eq_properties),
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }

    pub fn with_eq_properties(self, eq_properties: EquivalenceProperties) -> Self {
        Self { properties: single_partition(eq_properties), ..self }
    }

    pub fn operator<T: Operator>(&self) -> Option<&T> {
        (self.operator.as_ref() as &dyn Any).downcast_ref()
    }

    pub fn inputs(&self) -> &[Arc<dyn ExecutionPlan>] {
        &self.inputs
    }

    pub fn eq_properties(&self) -> &EquivalenceProperties {
        &self.properties.eq_properties
    }

    pub fn is_transfer(&self) -> bool {
        self.operator::<Upload>().is_some()
    }

    /// The order that an upload passes on from the CPU, and that the nodes above it rely on.
    pub fn uploaded_order(&self) -> Option<&LexOrdering> {
        self.properties.output_ordering().filter(|_| self.is_transfer())
    }

    /// Fails if a rule has given an upload an input that lacks an order that it advertises.
    fn check_uploaded_order(&self) -> Result<()> {
        let Some(upload) = self.operator::<Upload>() else { return Ok(()) };
        let input = &self.inputs[0];
        for ordering in self.eq_properties().oeq_class().iter() {
            if (input.output_partitioning().partition_count() > 1 && upload.merge.is_none())
                || !input.equivalence_properties().ordering_satisfy(ordering.clone())?
            {
                return plan_err!(
                    "a device plan relies on the order [{ordering}], which the {} below it no longer \
                     gives: plan the query again, and do not rewrite the result",
                    input.name()
                );
            }
        }
        Ok(())
    }

    /// Whether it is where an island's rows come from.
    pub fn is_source(&self) -> bool {
        self.is_transfer() || self.inputs.is_empty()
    }
}

fn show(
    name: &str,
    mut details: Details,
    format: DisplayFormatType,
    f: &mut fmt::Formatter,
) -> fmt::Result {
    details.retain(|(_, value)| !value.is_empty());
    let details = details.iter().map(|(key, value)| format!("{key}={value}")).collect_vec();
    match format {
        DisplayFormatType::TreeRender => {
            details.iter().try_for_each(|detail| writeln!(f, "{detail}"))
        }
        _ if details.is_empty() => f.write_str(name),
        _ => write!(f, "{name}: {}", details.join(", ")),
    }
}

impl DisplayAs for GpuExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        show(self.name(), self.operator.details(), format, f)
    }
}

impl fmt::Debug for GpuExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple(self.name()).field(&self.operator.details()).field(&self.inputs).finish()
    }
}

impl ExecutionPlan for GpuExec {
    fn name(&self) -> &str {
        self.operator.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    // A provider may return a device plan from its `scan`, and DataFusion's rules then run on it
    // again. These requirements make them keep the order that an upload was planned with. No device
    // node says that it maintains its input's order, or they would push sorts into the island.
    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        let merges = self.operator::<Upload>().is_some_and(|upload| upload.merge.is_some());
        let distribution = match self.uploaded_order().filter(|_| !merges) {
            Some(_) => Distribution::SinglePartition,
            None => Distribution::UnspecifiedDistribution,
        };
        InputDistributionRequirements::new(vec![distribution; self.inputs.len()])
    }

    fn required_input_ordering(&self) -> Vec<Option<OrderingRequirements>> {
        vec![self.uploaded_order().cloned().map(Into::into); self.inputs.len()]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false; self.inputs.len()]
    }

    fn dynamic_expressions_produced(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        self.operator.published_filters()
    }

    /// Its expressions have become device code, so later rules have none to rewrite.
    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self::new(self.operator.clone(), inputs, self.eq_properties().clone())))
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!(
            "the rows of {} are on the device, and only a DeviceToHostExec can read them",
            self.name()
        )
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
