//! Lowers `AggregateExec`, joining a final half with its partial half where it can.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{
    AggregateExec, AggregateInputMode, AggregateMode, AggregateOutputMode,
};
use datafusion_cuda_kernels::{self as kernels, AggregateFunction, AggregationPlan, Expr, Phase};
use itertools::Itertools;

use super::expr::constant;
use super::match_counts::MatchCounts;
use super::{Lowering, list, named, past_exchanges};
use crate::exec::Aggregate;

/// The partial half that feeds `last` through nothing but exchanges.
fn partial_half(last: &AggregateExec) -> Option<&AggregateExec> {
    past_exchanges(last.input()).downcast_ref::<AggregateExec>().filter(|first| {
        *first.mode() == AggregateMode::Partial
            && last.mode().input_mode() == AggregateInputMode::Partial
            && first.aggr_expr() == last.aggr_expr()
            && first.output_group_expr() == last.group_expr().input_exprs()
    })
}

impl Lowering {
    /// Replaces `inputs` if the operator stands for more nodes than one. A limit on an aggregate
    /// is ignored, as it is only a hint from a limit above.
    pub(super) fn aggregate(
        &mut self,
        last: &AggregateExec,
        inputs: &mut Vec<Arc<dyn ExecutionPlan>>,
    ) -> Option<Aggregate> {
        let first = partial_half(last).unwrap_or(last);
        *inputs = vec![first.input().clone()];
        let schema = first.input().schema();
        let takes = if first.mode().input_mode() == AggregateInputMode::Raw {
            Phase::Values
        } else {
            Phase::State
        };
        let gives = if last.mode().output_mode() == AggregateOutputMode::Final {
            Phase::Values
        } else {
            Phase::State
        };
        if first.group_expr().has_grouping_set() {
            self.refuse("grouping sets are not supported");
        }

        let groups = first.group_expr().expr();
        let keys = groups.iter().map(|(key, _)| self.expr(key, &schema)).collect();
        let mut counted = MatchCounts::under(first);
        // A number of matches is a partial count.
        let mut plan = self.accept(AggregationPlan::new(
            keys,
            if counted.is_some() { Phase::State } else { takes },
            gives,
        ))?;
        let mut state_columns = self.columns(&schema, None).into_iter().skip(groups.len());
        // Equal arguments become one expression, and so share accumulators.
        let mut known: HashMap<(PhysicalExprRef, Option<PhysicalExprRef>), Expr> = HashMap::new();
        for (call, filter) in first.aggr_expr().iter().zip(first.filter_expr()) {
            let function = self.function(call);
            let state = call.state_fields().unwrap_or_default();
            let counts_rows = function == Some(AggregateFunction::Count) && filter.is_none();
            let mut argument = |argument: PhysicalExprRef| {
                let lowered =
                    known.entry((argument.clone(), filter.clone())).or_insert_with(|| {
                        let value = self.expr(&argument, &schema);
                        filter.iter().fold(value, |value, filter| {
                            value.only_when(self.predicate(filter, &schema))
                        })
                    });
                lowered.clone()
            };
            let arguments = match (takes, call.expressions().as_slice()) {
                _ if counted.is_some() => {
                    counted.iter_mut().flat_map(|counted| counted.counts.next()).collect()
                }
                (Phase::State, _) => state_columns.by_ref().take(state.len()).collect(),
                (_, [only])
                    if counts_rows && constant(only).is_some_and(|value| !value.is_null()) =>
                {
                    Vec::new()
                }
                (_, arguments) => arguments.iter().cloned().map(&mut argument).collect(),
            };
            let fields = if gives == Phase::State { state } else { vec![call.field()] };
            let output = fields.iter().map(|field| field.data_type().clone()).collect();
            // After a refusal the arguments may be stand-ins.
            if let Some(function) = function.filter(|_| self.reasons.is_empty()) {
                self.accept(plan.add(kernels::Aggregate { function, arguments, output }));
            }
        }

        let mode = match (takes, gives) {
            (Phase::Values, Phase::Values) => AggregateMode::Single,
            (Phase::Values, Phase::State) => AggregateMode::Partial,
            (Phase::State, Phase::Values) => AggregateMode::Final,
            (Phase::State, Phase::State) => AggregateMode::PartialReduce,
        };
        let mut details = vec![
            ("mode", format!("{mode:?}")),
            ("gby", list(groups.iter().map(|(key, name)| named(key, name)))),
            ("aggr", list(first.aggr_expr().iter().map(|call| call.name()).collect_vec())),
        ];
        let counted = counted.map(|counted| {
            *inputs = counted.inputs;
            details.push(("counting", counted.join.name.into()));
            details.extend(counted.join.details.iter().cloned());
            Arc::new(counted.join)
        });
        Some(Aggregate { plan: Arc::new(plan), counted, details })
    }

    /// Known by its Rust type, so a user's function with a built-in's name is not mistaken for it.
    fn function(&mut self, call: &AggregateFunctionExpr) -> Option<AggregateFunction> {
        let (implementation, name) = (call.fun().inner(), call.fun().name());
        let known = [
            (implementation.is::<Count>(), AggregateFunction::Count),
            (implementation.is::<Sum>(), AggregateFunction::Sum),
            (implementation.is::<Min>(), AggregateFunction::Min),
            (implementation.is::<Max>(), AggregateFunction::Max),
            (implementation.is::<Avg>(), AggregateFunction::Average),
        ];
        let function = known.into_iter().find_map(|(is_it, function)| is_it.then_some(function));
        match function {
            None => self.refuse(format!("the aggregate function {name} is not supported")),
            Some(AggregateFunction::Min | AggregateFunction::Max) => {}
            Some(_) if call.is_distinct() => {
                self.refuse(format!("{name}(DISTINCT) beside other aggregates is not supported"))
            }
            Some(_) => {}
        }
        function
    }
}
