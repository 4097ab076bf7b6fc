//! Turns DataFusion's nodes into device operators, or says why not. The same code both decides and
//! converts, so a report cannot disagree with a plan.

mod aggregate;
mod band;
mod built_in;
mod expr;
mod failure;
mod foreign;
mod join;
mod lookup;
mod match_counts;
mod operations;
mod scan;
mod split;
mod unnest;
mod window;
mod window_functions;

use datafusion::arrow::datatypes::Schema;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_optimizer::output_requirements::OutputRequirementExec;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion_cuda_kernels::{Expr, SortKey, check_key, check_type};
use itertools::Itertools;

use crate::exec::{ColdStartExec, DeviceToHostExec};
use crate::plan::{Filter, GpuExec, Operator, Sort, list};
use crate::reason::{Code, Reason};
use crate::stock::{DynamicFilter, EpilogueExec, Plan, is_exchange, is_union, only_buffers};
pub(crate) use foreign::is_provider_source;
pub(crate) use scan::{reading_fields_first, work_inside_scan};
pub(crate) use split::{lower_over_cpu_columns, supported_part_first};
pub use window_functions::{WINDOW_FUNCTIONS, window_aggregate};

/// What a node is to an island.
pub(crate) enum Role {
    /// It only moves rows between partitions or cuts them off, so inside an island nothing is
    /// left of it but its order and its limit.
    Exchange,
    Union,
    Operator(Operator),
}

pub(crate) struct Lowered {
    pub role: Role,
    /// The node's children, unless the operator stands for some of those too.
    pub inputs: Vec<Plan>,
    /// About how many simple operations its expressions do on a row.
    pub operations: usize,
}

/// Fails with every reason that the node cannot run on the device. It must not be neutral.
pub(crate) fn lower(node: &Plan) -> Result<Lowered, Vec<Reason>> {
    let mut lowering = Lowering::default();
    let lowered = lowering.role(node);
    lowering.checked(node, lowered)
}

/// A sort that no node of the stock plan stands for.
pub(crate) fn lower_ordering(ordering: &LexOrdering, schema: &Schema) -> Result<Sort, Vec<Reason>> {
    let mut lowering = Lowering::default();
    let sort = lowering.sort(ordering, schema, None);
    lowering.finish(Some(sort))
}

/// Whether `expr` is known to give a value for any row, and always the same one.
pub(crate) fn cannot_fail(expr: &PhysicalExprRef, schema: &Schema) -> bool {
    let mut lowering = Lowering::default();
    !lowering.expr(expr, schema).can_fail() && lowering.reasons.is_empty() && !is_volatile(expr)
}

/// A source, a sink, a node that does no work on rows, or one of ours. It stays as it is.
/// A scan is none of those if the device can take the work inside it.
pub(crate) fn is_neutral(node: &Plan) -> bool {
    (node.children().is_empty() && !(scan::can_unfold(node) && lower(node).is_ok()))
        || does_no_work(node)
        || is_provider_source(node)
        || (only_buffers(node) && is_neutral(node.children()[0]))
}

/// Whether it is one of ours, or one of DataFusion's that does no work on rows on the CPU.
fn does_no_work(node: &Plan) -> bool {
    node.is::<GpuExec>()
        || node.is::<DeviceToHostExec>()
        || node.is::<EpilogueExec>()
        || node.is::<ColdStartExec>()
        || node.is::<DataSinkExec>()
        || node.is::<AnalyzeExec>()
        || node.is::<ScalarSubqueryExec>()
        || node.is::<OutputRequirementExec>()
}

/// Lowers one node. It goes on after a refusal, with a stand-in, so as to find all the others.
#[derive(Default)]
struct Lowering {
    reasons: Vec<Reason>,
    depth: usize,
    /// The operations in the expression in hand.
    size: usize,
    operations: usize,
    /// It is present if unsupported expressions may be left to the CPU.
    on_cpu: Option<split::CpuColumns>,
}

impl Lowering {
    fn role(&mut self, node: &Plan) -> Option<Lowered> {
        let mut inputs = node.children().into_iter().cloned().collect_vec();
        let role = if is_exchange(node) {
            Role::Exchange
        } else if is_union(node) {
            Role::Union
        } else if inputs.is_empty() {
            let (filter, scan) = self.unfold(node)?;
            inputs.push(scan);
            Role::Operator(filter.into())
        } else {
            Role::Operator(self.operator(node, &mut inputs)?)
        };
        Some(Lowered { role, inputs, operations: self.operations })
    }

    /// Checks the rows that go into a node and out of it.
    fn checked(mut self, node: &Plan, lowered: Option<Lowered>) -> Result<Lowered, Vec<Reason>> {
        let inputs =
            lowered.as_ref().map_or(node.children(), |lowered| lowered.inputs.iter().collect());
        for plan in inputs.into_iter().chain([node]) {
            for field in plan.schema().fields() {
                self.accept(check_type(field.data_type()));
            }
            if plan.boundedness().is_unbounded() {
                self.refuse(Code::Unbounded, "its input is an unbounded stream");
            }
        }
        // The island may have to restore this order.
        let merged = node.downcast_ref().map(SortPreservingMergeExec::expr);
        for ordering in node.output_ordering().into_iter().chain(merged) {
            self.sort(ordering, &node.schema(), None);
        }
        self.finish(lowered)
    }

    fn refuse(&mut self, code: Code, message: impl Into<String>) {
        self.reasons.push(Reason::new(code, message));
    }

    fn accept<T>(&mut self, outcome: Result<T, impl Into<Reason>>) -> Option<T> {
        outcome.map_err(|why| self.reasons.push(why.into())).ok()
    }

    fn finish<T>(self, lowered: Option<T>) -> Result<T, Vec<Reason>> {
        lowered
            .filter(|_| self.reasons.is_empty())
            .ok_or_else(|| self.reasons.into_iter().unique().collect())
    }

    fn operator(&mut self, node: &Plan, inputs: &mut Vec<Plan>) -> Option<Operator> {
        let schema = inputs[0].schema();
        if let Some(filter) = node.downcast_ref::<FilterExec>() {
            Some(Operator::from(self.filter(filter, &schema)))
        } else if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
            let columns =
                projection.expr().iter().map(|column| self.expr(&column.expr, &schema)).collect();
            let shown = projection.expr().iter().map(|column| named(&column.expr, &column.alias));
            Some(Operator::from(Filter {
                predicate: None,
                columns,
                details: vec![("expr", list(shown))],
            }))
        } else if let Some(sort) = node.downcast_ref::<SortExec>() {
            let dynamic_filter = DynamicFilter::for_pruning(sort, 1);
            Some(Operator::from(Sort {
                dynamic_filter,
                ..self.sort(sort.expr(), &schema, sort.fetch())
            }))
        } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
            Some(Operator::from(self.aggregate(aggregate, inputs)?))
        } else if let Some(unnest) = node.downcast_ref::<UnnestExec>() {
            Some(Operator::from(self.unnest(unnest, &schema)?))
        } else if let Some(join) = join::describe(node, false) {
            *inputs = join.inputs.to_vec();
            Some(Operator::from(self.join(node.as_ref(), &join, false)))
        } else if let Some(window) = self.window(node, &schema) {
            Some(Operator::from(window))
        } else {
            self.refuse(Code::Operator, format!("there is no {} on the device", node.name()));
            None
        }
    }

    fn filter(&mut self, filter: &FilterExec, schema: &Schema) -> Filter {
        let projection = filter.projection().as_deref();
        Filter {
            predicate: Some(self.predicate(filter.predicate(), schema)),
            columns: self.columns(schema, projection),
            details: vec![
                ("predicate", filter.predicate().to_string()),
                ("projection", projection.map(list).unwrap_or_default()),
            ],
        }
    }

    fn sort(&mut self, ordering: &LexOrdering, schema: &Schema, fetch: Option<usize>) -> Sort {
        Sort {
            keys: self.sort_keys(ordering, schema),
            ordering: ordering.clone(),
            fetch,
            sorted_keys: 0,
            dynamic_filter: None,
        }
    }

    fn sort_keys(&mut self, ordering: &[PhysicalSortExpr], schema: &Schema) -> Vec<SortKey> {
        let key = |key: &PhysicalSortExpr| SortKey {
            value: self.key(&key.expr, schema),
            options: key.options,
        };
        ordering.iter().map(key).collect()
    }

    /// An expression whose values are to be compared.
    fn key(&mut self, key: &PhysicalExprRef, schema: &Schema) -> Expr {
        let lowered = self.expr(key, schema);
        self.accept(check_key(lowered.data_type()).map_err(|why| Reason::from(why).within(key)));
        lowered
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

fn named(expr: impl std::fmt::Display, name: &str) -> String {
    format!("{expr} as {name}")
}
