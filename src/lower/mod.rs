//! Turns DataFusion's nodes into device operators, or says why not. The same code both decides and
//! converts, so a report cannot disagree with a plan.

mod aggregate;
mod band;
mod expr;
mod failure;
mod functions;
mod interval;
mod join;
mod match_counts;
mod scan;
mod window;
mod window_functions;

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::physical_expr::LexOrdering;
use datafusion::physical_optimizer::output_requirements::OutputRequirementExec;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::buffer::BufferExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::limit::{GlobalLimitExec, LocalLimitExec};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::{InterleaveExec, UnionExec};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_cuda_kernels::{Expr, SortKey, Unsupported, check_type};
use itertools::Itertools;

use crate::exec::{DeviceToHostExec, Filter, GpuExec, Operator, Projection, Sort};
pub(crate) use scan::{is_file_scan, work_inside_scan};
pub(crate) use window_functions::window_aggregate;

/// What a node is to an island.
pub(crate) enum Role {
    /// It only moves rows between partitions or cuts them off, so inside an island nothing is
    /// left of it but its order and its limit.
    Exchange,
    Union,
    Operator(Arc<dyn Operator>),
}

pub(crate) struct Lowered {
    pub role: Role,
    /// The node's children, unless the operator stands for some of those too.
    pub inputs: Vec<Arc<dyn ExecutionPlan>>,
}

/// Fails with every reason that the node cannot run on the device. It must not be neutral.
pub(crate) fn lower(node: &Arc<dyn ExecutionPlan>) -> Result<Lowered, Vec<String>> {
    let mut inputs = node.children().into_iter().cloned().collect_vec();
    let mut lowering = Lowering::default();
    let role = if is_exchange(node) {
        Some(Role::Exchange)
    } else if is_union(node) {
        Some(Role::Union)
    } else {
        lowering.operator(node, &mut inputs).map(Role::Operator)
    };

    for plan in inputs.iter().chain([node]) {
        for field in plan.schema().fields() {
            lowering.accept(check_type(field.data_type()));
        }
        if plan.boundedness().is_unbounded() {
            lowering.refuse("its input is an unbounded stream");
        }
    }
    // The island may have to restore this order.
    let merged = node.downcast_ref().map(SortPreservingMergeExec::expr);
    for ordering in node.output_ordering().into_iter().chain(merged) {
        lowering.sort(ordering, &node.schema(), None);
    }
    lowering.finish(role.map(|role| Lowered { role, inputs }))
}

/// A sort that no node of the stock plan stands for.
pub(crate) fn lower_ordering(ordering: &LexOrdering, schema: &Schema) -> Result<Sort, Vec<String>> {
    let mut lowering = Lowering::default();
    let sort = lowering.sort(ordering, schema, None);
    lowering.finish(Some(sort))
}

fn only_buffers(node: &Arc<dyn ExecutionPlan>) -> bool {
    node.is::<CooperativeExec>() || node.is::<BufferExec>()
}

/// A source, a sink, a node that does no work on rows, or one of ours. It stays as it is.
pub(crate) fn is_neutral(node: &Arc<dyn ExecutionPlan>) -> bool {
    node.children().is_empty()
        || node.is::<GpuExec>()
        || node.is::<DeviceToHostExec>()
        || node.is::<DataSinkExec>()
        || node.is::<AnalyzeExec>()
        || node.is::<ScalarSubqueryExec>()
        || node.is::<OutputRequirementExec>()
        || (only_buffers(node) && is_neutral(node.children()[0]))
}

pub(crate) fn is_union(node: &Arc<dyn ExecutionPlan>) -> bool {
    node.is::<UnionExec>() || node.is::<InterleaveExec>()
}

pub(crate) fn is_exchange(node: &Arc<dyn ExecutionPlan>) -> bool {
    node.is::<RepartitionExec>()
        || node.is::<CoalescePartitionsExec>()
        || node.is::<SortPreservingMergeExec>()
        || node.is::<GlobalLimitExec>()
        || node.is::<LocalLimitExec>()
        || only_buffers(node)
}

/// What gives `node` all its rows.
fn past_exchanges(mut node: &Arc<dyn ExecutionPlan>) -> &Arc<dyn ExecutionPlan> {
    while is_exchange(node) && node.fetch().is_none() && !node.is::<GlobalLimitExec>() {
        node = node.children()[0];
    }
    node
}

/// Lowers one node. It goes on after a refusal, with a stand-in, so as to find all the others.
#[derive(Default)]
struct Lowering {
    reasons: Vec<String>,
    depth: usize,
    /// The operations in the expression in hand.
    size: usize,
}

impl Lowering {
    fn refuse(&mut self, reason: impl Into<String>) {
        self.reasons.push(reason.into());
    }

    fn accept<T>(&mut self, outcome: Result<T, Unsupported>) -> Option<T> {
        outcome.map_err(|Unsupported(reason)| self.refuse(reason)).ok()
    }

    fn finish<T>(self, lowered: Option<T>) -> Result<T, Vec<String>> {
        lowered
            .filter(|_| self.reasons.is_empty())
            .ok_or_else(|| self.reasons.into_iter().unique().collect())
    }

    fn operator(
        &mut self,
        node: &Arc<dyn ExecutionPlan>,
        inputs: &mut Vec<Arc<dyn ExecutionPlan>>,
    ) -> Option<Arc<dyn Operator>> {
        let schema = inputs[0].schema();
        if let Some(filter) = node.downcast_ref::<FilterExec>() {
            Some(Arc::new(self.filter(filter, &schema)))
        } else if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
            let columns =
                projection.expr().iter().map(|column| self.expr(&column.expr, &schema)).collect();
            let shown = projection.expr().iter().map(|column| named(&column.expr, &column.alias));
            Some(Arc::new(Projection { columns, details: vec![("expr", list(shown))] }))
        } else if let Some(sort) = node.downcast_ref::<SortExec>() {
            Some(Arc::new(self.sort(sort.expr(), &schema, sort.fetch())))
        } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
            Some(Arc::new(self.aggregate(aggregate, inputs)?))
        } else if let Some(join) = join::describe(node) {
            *inputs = join.inputs.to_vec();
            Some(Arc::new(self.join(&join, false)))
        } else if let Some(window) = self.window(node, &schema) {
            Some(Arc::new(window))
        } else {
            self.refuse("there is no such operator on the device");
            None
        }
    }

    fn filter(&mut self, filter: &FilterExec, schema: &Schema) -> Filter {
        let projection = filter.projection().as_deref();
        Filter {
            predicate: self.predicate(filter.predicate(), schema),
            columns: self.columns(schema, projection),
            details: vec![
                ("predicate", filter.predicate().to_string()),
                ("projection", projection.map(list).unwrap_or_default()),
            ],
        }
    }

    fn sort(&mut self, ordering: &LexOrdering, schema: &Schema, fetch: Option<usize>) -> Sort {
        let keys = ordering
            .iter()
            .map(|key| SortKey { value: self.expr(&key.expr, schema), options: key.options });
        Sort { keys: keys.collect(), ordering: ordering.clone(), fetch }
    }

    /// The chosen columns of `schema`, or all of them.
    fn columns(&mut self, schema: &Schema, chosen: Option<&[usize]>) -> Vec<Expr> {
        let indices =
            chosen.map_or_else(|| (0..schema.fields().len()).collect(), <[usize]>::to_vec);
        indices
            .into_iter()
            .filter_map(|index| self.accept(Expr::input(index, schema.field(index).data_type())))
            .collect()
    }
}

pub(crate) fn types_of(schema: &Schema) -> Vec<DataType> {
    schema.fields().iter().map(|field| field.data_type().clone()).collect()
}

fn list(items: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    format!("[{}]", items.into_iter().join(", "))
}

fn named(expr: impl std::fmt::Display, name: &str) -> String {
    format!("{expr} as {name}")
}
