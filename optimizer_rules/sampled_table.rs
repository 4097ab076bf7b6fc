//! A memory table that shows the ranges of a sample of its integers and dates. It stands in a plan only
//! while [the sides of joins are chosen](super::join_estimates).
//!
//! With no ranges, DataFusion takes a join of facts and a dimension to be as small as the dimension, and
//! then builds the next join's table from all the facts.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{Statistics, internal_err};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion::scalar::ScalarValue;

use crate::exec::sample_of;

#[derive(Debug)]
pub(super) struct SampledTable {
    pub table: Arc<dyn ExecutionPlan>,
    statistics: Arc<Statistics>,
    /// A copy, so that the nodes above compute theirs again once the table is back.
    properties: Arc<PlanProperties>,
}

fn reduced(mut extreme: impl Accumulator, sample: &[ArrayRef]) -> Option<Precision<ScalarValue>> {
    sample.chunks(1).try_for_each(|array| extreme.update_batch(array)).ok()?;
    extreme.evaluate().ok().filter(|value| !value.is_null()).map(Precision::Inexact)
}

impl SampledTable {
    /// Returns `None` unless `table` scans a memory table that has such a column.
    pub fn of(table: &Arc<dyn ExecutionPlan>) -> Option<Self> {
        let (schema, mut ranges) = (table.schema(), Vec::new());
        for (index, field) in schema.fields().iter().enumerate() {
            let data_type = field.data_type();
            if data_type.is_integer() || *data_type == DataType::Date32 {
                let sample = sample_of(table, index)?;
                let least = reduced(MinAccumulator::try_new(data_type).ok()?, &sample);
                let greatest = reduced(MaxAccumulator::try_new(data_type).ok()?, &sample);
                ranges.extend(least.zip(greatest).map(|range| (index, range)));
            }
        }
        ranges.first()?;
        let statistics = StatisticsContext::new().compute(table.as_ref(), &StatisticsArgs::new());
        let mut statistics = Arc::unwrap_or_clone(statistics.ok()?);
        for (index, range) in ranges {
            let column = statistics.column_statistics.get_mut(index)?;
            (column.min_value, column.max_value) = range;
        }
        let properties = Arc::new(PlanProperties::clone(table.properties()));
        Some(Self { table: table.clone(), statistics: Arc::new(statistics), properties })
    }
}

impl DisplayAs for SampledTable {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.table.fmt_as(format, f)
    }
}

impl ExecutionPlan for SampledTable {
    fn name(&self) -> &str {
        self.table.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, _: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        internal_err!("a sampled table was left in a plan")
    }

    fn statistics_from_inputs(
        &self,
        _: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        Ok(self.statistics.clone())
    }
}
