//! Splits a node so that an unsupported call costs only itself. The call goes into a node of its own,
//! which stays on the CPU with its reason, and the rest can move.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::projection::ProjectionExpr;
use datafusion::physical_expr::window::WindowExpr;
use datafusion::physical_expr::{PhysicalExprRef, conjunction, split_conjunction};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::{FilterExec, FilterExecBuilder};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{Distribution, ExecutionPlanProperties};
use datafusion_cuda_kernels::Expr;
use itertools::Itertools;

use super::expr::OPERATIONS_PER_CALL;
use super::match_counts::MatchCounts;
use super::{Lowered, Lowering, lower};
use crate::stock::{Plan, past_exchanges, window_calls};

/// The expressions that a projection below the operator is to compute on the CPU.
#[derive(Default)]
pub(super) struct CpuColumns {
    exprs: Vec<PhysicalExprRef>,
    /// How many there will be, as an earlier lowering found.
    count: usize,
    /// The input's own columns that the operator still reads.
    pub read: Vec<usize>,
    /// How many enclosing expressions compute the one in hand for only some rows. Computing it for all
    /// could raise an error that stock does not.
    pub guards: usize,
}

impl Lowering {
    /// Returns the number of columns that an operator gets, given the stock node's input.
    pub(super) fn input_width(&self, schema: &Schema) -> usize {
        schema.fields().len() + self.on_cpu.as_ref().map_or(0, |cpu| cpu.count)
    }

    /// Returns what `lower` makes of `expr`, or if that fails and the CPU may take over, a column for it.
    pub(super) fn or_on_cpu(
        &mut self,
        expr: &PhysicalExprRef,
        schema: &Schema,
        lower: impl FnOnce(&mut Self) -> Expr,
    ) -> Expr {
        let Some(cpu) = self.on_cpu.as_ref().filter(|cpu| cpu.guards == 0) else {
            return lower(self);
        };
        let (reasons, operations, exprs, read) =
            (self.reasons.len(), self.operations, cpu.exprs.len(), cpu.read.len());
        let lowered = lower(self);
        let column = expr.data_type(schema).ok().filter(|_| self.reasons.len() > reasons);
        let column = column
            .and_then(|data_type| Expr::input(schema.fields().len() + exprs, &data_type).ok());
        let (Some(column), Some(cpu)) = (column, &mut self.on_cpu) else { return lowered };
        cpu.read.truncate(read);
        cpu.exprs.splice(exprs.., [expr.clone()]);
        self.reasons.truncate(reasons);
        self.operations = operations;
        column
    }
}

/// Lowers a projection or an aggregate over a projection that computes its unsupported expressions.
pub(crate) fn lower_over_cpu_columns(node: &Plan) -> Option<Lowered> {
    let halves = [node, past_exchanges(node.children().first()?)];
    let mut aggregates = halves.into_iter().filter_map(|half| half.downcast_ref::<AggregateExec>());
    // A FILTER guards its call's arguments, and an aggregate that counts a join's matches has no rows to add to.
    let is_plain = node.is::<AggregateExec>()
        && aggregates.all(|half| {
            half.filter_expr().iter().all(Option::is_none) && MatchCounts::under(half).is_none()
        });
    (is_plain || node.is::<ProjectionExec>()).then_some(())?;

    let attempt = |count: usize| {
        let on_cpu = Some(CpuColumns { count, ..CpuColumns::default() });
        let mut lowering = Lowering { on_cpu, ..Lowering::default() };
        let lowered = lowering.role(node);
        lowering.on_cpu.take().map(|cpu| (cpu, lowered, lowering))
    };
    let (CpuColumns { exprs, read, .. }, lowered, lowering) = attempt(attempt(0)?.0.exprs.len())?;
    let mut lowered =
        lowered.filter(|lowered| is_plain || lowered.operations >= OPERATIONS_PER_CALL)?;
    let (input, schema) = (&lowered.inputs[0], lowered.inputs[0].schema());
    // An unread column keeps its place but is not uploaded. An order may rest on any of them.
    let kept = schema.fields().iter().enumerate().map(|(index, field)| {
        let column: PhysicalExprRef =
            match read.contains(&index) || input.output_ordering().is_some() {
                true => Arc::new(Column::new(field.name(), index)),
                false => Arc::new(Literal::new(ScalarValue::Null)),
            };
        ProjectionExpr::new(column, field.name())
    });
    let computed = exprs
        .iter()
        .enumerate()
        .map(|(index, expr)| ProjectionExpr::new(expr.clone(), format!("__cpu_{index}")));
    lowered.inputs[0] =
        Arc::new(ProjectionExec::try_new(kept.chain(computed), input.clone()).ok()?);
    lowering.checked(node, Some(lowered)).ok()
}

/// Returns a plan that gives what a filter or a window does, with the part that the device supports in a
/// node of its own below the rest.
pub(crate) fn supported_part_first(node: &Plan) -> Option<Plan> {
    node.downcast_ref().map_or_else(|| split_window(node), split_filter)
}

fn split_filter(filter: &FilterExec) -> Option<Plan> {
    let (schema, mut first, mut rest) = (filter.input().schema(), Vec::new(), Vec::new());
    for test in split_conjunction(filter.predicate()) {
        let mut lowering = Lowering::default();
        // A test that can fail may count on the earlier ones to reject the rows in which it would.
        let may_lead = !lowering.predicate(test, &schema).can_fail() || rest.is_empty();
        if may_lead && lowering.reasons.is_empty() { &mut first } else { &mut rest }
            .push(test.clone());
    }
    first.first().and(rest.first())?;
    let below = Arc::new(FilterExec::try_new(conjunction(first), filter.input().clone()).ok()?);
    let above = FilterExecBuilder::from(filter).with_input(below).with_predicate(conjunction(rest));
    Some(Arc::new(above.build().ok()?))
}

fn split_window(node: &Plan) -> Option<Plan> {
    type Calls = Vec<Arc<dyn WindowExpr>>;
    let bounded = node.downcast_ref::<BoundedWindowAggExec>();
    let calls = window_calls(node)?;
    let input = node.children()[0];
    let is_split = !matches!(
        node.input_distribution_requirements().into_per_child()[0],
        Distribution::SinglePartition
    );
    let window = |calls: Calls, input: Plan| -> Option<Plan> {
        Some(match bounded {
            Some(window) => Arc::new(
                BoundedWindowAggExec::try_new(
                    calls,
                    input,
                    window.input_order_mode.clone(),
                    is_split,
                )
                .ok()?,
            ),
            None => Arc::new(WindowAggExec::try_new(calls, input, is_split).ok()?),
        })
    };
    let (first, rest): (Vec<usize>, Vec<usize>) = (0..calls.len()).partition(|&call| {
        window(vec![calls[call].clone()], input.clone()).is_some_and(|alone| lower(&alone).is_ok())
    });
    first.first().and(rest.first())?;
    let chosen = |numbers: &[usize]| numbers.iter().map(|&call| calls[call].clone()).collect();
    let both = window(chosen(&rest), window(chosen(&first), input.clone())?)?;

    let (schema, width) = (node.schema(), input.schema().fields().len());
    let sources =
        (0..width).chain(first.iter().chain(&rest).map(|call| width + call)).collect_vec();
    if sources.is_sorted() {
        return Some(both);
    }
    let columns = (0..sources.len()).sorted_by_key(|&place| sources[place]).zip(schema.fields());
    let columns = columns.map(|(place, field)| {
        ProjectionExpr::new(Arc::new(Column::new(field.name(), place)), field.name())
    });
    Some(Arc::new(ProjectionExec::try_new(columns, both).ok()?))
}
