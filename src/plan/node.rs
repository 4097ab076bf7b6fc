//! A node of an island, and how DataFusion sees it.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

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
use itertools::Itertools;

use super::explain::details;
use super::{Estimate, Operator, Requirements, Upload};
use crate::stock::{Plan, has_no_expressions};

/// What `EXPLAIN` shows after a node's name. Empty values are left out.
pub(crate) type Details = Vec<(&'static str, String)>;

/// A node of an island. Its name in a plan is its operator's.
#[derive(Clone)]
pub(crate) struct GpuExec {
    pub operator: Operator,
    /// Device nodes, but for the input of an upload.
    pub inputs: Vec<Plan>,
    pub estimate: Arc<Estimate>,
    /// About how many simple operations its expressions do on a row.
    pub operations: usize,
    /// Whether nodes above may rely on the order of its rows.
    pub is_ordered: bool,
    pub required: Requirements,
    /// For each key of a join that it may make a runtime filter of, that key's index and the slot's number.
    pub filled_slots: Vec<(usize, usize)>,
    /// The slot of the log that a late fetch shares with the scan which numbers its rows.
    pub row_log: Option<usize>,
    pub metrics: ExecutionPlanMetricsSet,
    properties: Arc<PlanProperties>,
}

pub(crate) fn single_partition(eq_properties: EquivalenceProperties) -> Arc<PlanProperties> {
    let partitioning = Partitioning::UnknownPartitioning(1);
    let properties =
        PlanProperties::new(eq_properties, partitioning, EmissionType::Both, Boundedness::Bounded);
    Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative))
}

impl GpuExec {
    /// `eq_properties` must hold for all the output rows together.
    pub fn new(
        operator: impl Into<Operator>,
        inputs: Vec<Plan>,
        eq_properties: EquivalenceProperties,
        estimate: Arc<Estimate>,
    ) -> Self {
        Self {
            operator: operator.into(),
            inputs,
            estimate,
            operations: 0,
            is_ordered: !eq_properties.oeq_class().is_empty(),
            required: Requirements::default(),
            filled_slots: Vec::new(),
            row_log: None,
            metrics: ExecutionPlanMetricsSet::new(),
            properties: single_partition(eq_properties),
        }
    }

    pub fn doing(self, operations: usize) -> Self {
        Self { operations, ..self }
    }

    /// Returns a copy with other inputs, and with metrics of its own.
    pub fn with_inputs(&self, inputs: Vec<Plan>) -> Self {
        Self { inputs, metrics: ExecutionPlanMetricsSet::new(), ..self.clone() }
    }

    /// Returns a copy in which `change` has replaced each input that is on the device.
    pub fn map_inputs(&self, mut change: impl FnMut(usize, &Self) -> Self) -> Self {
        let inputs = self.inputs.iter().enumerate().map(|(index, input)| {
            input.downcast_ref().map_or_else(|| input.clone(), |node| Arc::new(change(index, node)))
        });
        self.with_inputs(inputs.collect())
    }

    /// Returns its inputs, unless it is a source.
    pub fn device_inputs(&self) -> impl Iterator<Item = &Self> {
        self.inputs.iter().filter_map(|input| input.downcast_ref())
    }

    /// Returns it and all the nodes of its island that lie below it.
    pub fn island(&self) -> impl Iterator<Item = &Self> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            pending.pop().inspect(|node| pending.extend(node.device_inputs()))
        })
    }

    pub fn with_eq_properties(self, eq_properties: EquivalenceProperties) -> Self {
        let is_ordered = !eq_properties.oeq_class().is_empty();
        Self { properties: single_partition(eq_properties), is_ordered, ..self }
    }

    pub fn operator<T: Any>(&self) -> Option<&T> {
        self.operator.get()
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
    pub fn check_uploaded_order(&self) -> Result<()> {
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

pub(crate) fn show(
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
        show(self.name(), details(self), format, f)
    }
}

impl fmt::Debug for GpuExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple(self.name()).field(&details(self)).field(&self.inputs).finish()
    }
}

impl ExecutionPlan for GpuExec {
    fn name(&self) -> &str {
        self.operator.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Plan> {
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

    has_no_expressions!();

    fn with_new_children(self: Arc<Self>, inputs: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(self.with_inputs(inputs)))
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
