//! Lowers `AggregateExec`, joining a final half with its partial half where it can.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::Float64Array;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::AggregateUDF;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::{Column, IsNotNullExpr, lit};
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{
    AggregateExec, AggregateInputMode, AggregateMode, AggregateOutputMode, PhysicalGroupBy,
};
use datafusion_cuda_kernels::{
    self as kernels, AggregateFunction, AggregationPlan, Expr, GroupingSet, Phase, SortKey,
    Unsupported, value_type,
};
use itertools::Itertools;

use super::built_in::check_built_in;
use super::expr::OPERATIONS_PER_CALL;
use super::match_counts::MatchCounts;
use super::{Lowering, list, lower_ordering, named};
use crate::plan::{Aggregate, SortedKeys};
use crate::reason::{Code, Reason};
use crate::stock::{DynamicFilter, Extremes, constant, past_exchanges, types_of};

/// Lowered arguments, by themselves and their FILTER. Equal ones then share accumulators.
type Arguments = HashMap<(PhysicalExprRef, Option<PhysicalExprRef>), Expr>;

/// Fails for a numeric aggregate of run-end encoded values. DataFusion does not decode those, so the
/// type that it gives the result is not the one that the values would give.
pub(super) fn check_encodings(call: &AggregateFunctionExpr, schema: &Schema) -> Result<(), Reason> {
    use AggregateFunction::*;
    let only_picks_or_counts =
        matches!(aggregate_function(call.fun()), Ok(Count | Min | Max | First | Last));
    let types = call.expressions().into_iter().flat_map(|argument| argument.data_type(schema));
    match types
        .filter(|_| !only_picks_or_counts)
        .find(|data_type| matches!(data_type, DataType::RunEndEncoded(..)))
    {
        Some(runs) => Err(Reason::new(
            Code::Type,
            format!("{} of {runs} is not supported", call.fun().name()),
        )),
        None => Ok(()),
    }
}

/// Fails for a call that DataFusion plans but rejects when it runs, so that it gives its own error.
/// And it ignores the `DISTINCT` of an approximate percentile, unless it has rewritten that away.
fn check_call(
    call: &AggregateFunctionExpr,
    function: Option<AggregateFunction>,
) -> Result<(), Reason> {
    let ignores_distinct =
        call.is_distinct() && function == Some(AggregateFunction::ApproxPercentile);
    if ignores_distinct || call.create_accumulator().is_err() {
        let why = format!("{} with these arguments is not supported", call.fun().name());
        return Err(Reason::new(Code::Expression, why));
    }
    Ok(())
}

pub(super) fn aggregate_function(function: &AggregateUDF) -> Result<AggregateFunction, Reason> {
    let name = function.name();
    check_built_in(name, function.inner().as_ref())?;
    let known = AggregateFunction::ALL.into_iter().find(|(known, _)| *known == name);
    let refused =
        || Reason::new(Code::Expression, format!("the aggregate function {name} is not supported"));
    known.map(|(_, function)| function).ok_or_else(refused)
}

/// A set's id has a bit for each key that it omits, and above them how often the set came before.
fn grouping_sets(group_by: &PhysicalGroupBy) -> Vec<GroupingSet> {
    let mut repeats: HashMap<&[bool], u64> = HashMap::new();
    let sets = group_by.groups().iter().filter(|_| group_by.has_grouping_set()).map(|omits| {
        let earlier = *repeats.entry(omits).and_modify(|count| *count += 1).or_default();
        let id = omits.iter().fold(earlier, |id, &omits| id << 1 | u64::from(omits));
        GroupingSet { omits: omits.clone(), id }
    });
    sets.collect()
}

/// The partial half that feeds `last` through nothing but exchanges.
fn partial_half(last: &AggregateExec) -> Option<&AggregateExec> {
    past_exchanges(last.input()).downcast_ref::<AggregateExec>().filter(|first| {
        *first.mode() == AggregateMode::Partial
            && last.mode().input_mode() == AggregateInputMode::Partial
            // Only the partial half is reversed, or told that its input is in order.
            && first.aggr_expr().iter().map(|call| call.field().data_type().clone()).eq(last.aggr_expr().iter().map(|call| call.field().data_type().clone()))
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
        let groups = first.group_expr().expr();
        let keys = groups.iter().map(|(key, _)| self.key(key, &schema)).collect_vec();
        let mut counted = MatchCounts::under(first);
        let mut state_columns = self.columns(&schema, None).into_iter().skip(groups.len());
        let (mut aggregates, mut known) = (Vec::new(), Arguments::new());
        for (call, filter) in first.aggr_expr().iter().zip(first.filter_expr()) {
            let function =
                self.accept(aggregate_function(call.fun()).map_err(|why| why.within(call.name())));
            // Stock then sorts each batch's rows out by group, and calls an accumulator for each.
            if !groups.is_empty() && !call.is_distinct() && !call.groups_accumulator_supported() {
                self.operations += 2 * OPERATIONS_PER_CALL;
            }
            let state = call.state_fields().unwrap_or_default();
            let (arguments, order_by) = match (&mut counted, takes) {
                (Some(counted), _) => (counted.counts.next().into_iter().collect(), Vec::new()),
                (_, Phase::State) => {
                    (state_columns.by_ref().take(state.len()).collect(), Vec::new())
                }
                _ => self.arguments(call, function, filter, &schema, &mut known),
            };
            let fields = if gives == Phase::State { state } else { vec![call.field()] };
            let output = fields.iter().map(|field| field.data_type().clone()).collect();
            aggregates.extend(function.map(|function| kernels::Aggregate {
                function,
                arguments,
                is_distinct: call.is_distinct() && !ignores_repeats(function),
                order_by,
                output,
            }));
        }
        let numbers_rows = aggregates.iter().any(|aggregate| {
            matches!(aggregate.function, AggregateFunction::First | AggregateFunction::Last)
        });
        let read = aggregates.iter().flat_map(|call: &kernels::Aggregate| {
            call.arguments.iter().chain(call.order_by.iter().map(|key| &key.value))
        });
        let read = read.chain(&keys).cloned().collect();
        // A number of matches is a partial count.
        let phases = [if counted.is_some() { Phase::State } else { takes }, gives];
        let plan =
            AggregationPlan::new(keys, grouping_sets(first.group_expr()), aggregates, phases);
        let plan = plan
            .map_err(|reasons| self.reasons.extend(reasons.into_iter().map(Reason::from)))
            .ok()?;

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
        if first.group_expr().has_grouping_set() {
            details.push(("sets", first.group_expr().groups().len().to_string()));
        }
        let counted = counted.map(|counted| {
            *inputs = counted.inputs;
            details.push(("counting", counted.join.name.into()));
            details.extend(counted.join.details.iter().cloned());
            Arc::new(counted.join)
        });
        // The id of a grouping set is as narrow as it can be.
        let types = types_of(&last.schema());
        let columns =
            types.iter().enumerate().map(|(index, data_type)| match index == groups.len() {
                true if first.group_expr().has_grouping_set() => {
                    Expr::input(index, &DataType::UInt64)?.cast(data_type)
                }
                _ => Expr::input(index, data_type),
            });
        let columns = self.accept(columns.collect::<Result<_, _>>())?;
        Some(Aggregate {
            sorted_keys: sorted_keys(first).filter(|_| counted.is_none()),
            inputs: read,
            plan: Arc::new(plan),
            counted,
            numbers_rows,
            extremes: extremes(first),
            columns,
            details,
        })
    }

    /// A call's arguments as [`AggregateFunction`] has them, null where `filter` does not hold, and
    /// the order that it depends on.
    fn arguments(
        &mut self,
        call: &AggregateFunctionExpr,
        function: Option<AggregateFunction>,
        filter: &Option<PhysicalExprRef>,
        schema: &Schema,
        known: &mut Arguments,
    ) -> (Vec<Expr>, Vec<SortKey>) {
        use AggregateFunction::*;
        self.accept(check_encodings(call, schema));
        let (mut arguments, mut order_by) = (call.expressions(), Vec::new());
        let mut lowered = Vec::new();
        if matches!(
            function,
            Some(ApproxMedian | ApproxPercentile | ApproxDistinct | StringAgg | ArrayAgg)
        ) {
            self.accept(check_call(call, function));
        }
        let counts = |value: &PhysicalExprRef| -> PhysicalExprRef {
            match call.ignore_nulls() || call.fun().name() == "any_value" {
                true => Arc::new(IsNotNullExpr::new(value.clone())),
                false => lit(true),
            }
        };
        match (function, arguments.as_slice()) {
            (Some(Count), [only])
                if filter.is_none()
                    && !call.is_distinct()
                    && constant(only).is_some_and(|value| !value.is_null()) =>
            {
                arguments.clear()
            }
            (Some(First | Last), [value]) => {
                let is_counted = counts(value);
                arguments.push(is_counted);
                order_by = self.sort_keys(call.order_bys(), schema);
                let number = self.accept(Expr::input(self.input_width(schema), &DataType::UInt64));
                order_by.extend(number.map(|value| SortKey { value, options: Default::default() }));
            }
            (Some(Percentile | ApproxPercentile), [_, given, centroids @ ..]) => {
                lowered.extend(self.accept(fraction(call, given)));
                lowered.extend(centroids.iter().map(|count| self.expr(count, schema)));
                arguments.truncate(1);
            }
            (Some(StringAgg), [_, separator]) => {
                lowered.push(self.expr(separator, schema));
                order_by = self.order_of_elements(call, schema);
                arguments.truncate(1);
            }
            // The element is computed only in the rows that count, so it needs no `filter`.
            (Some(ArrayAgg), [element]) => {
                lowered.push(self.expr(element, schema));
                order_by = self.order_of_elements(call, schema);
                arguments = vec![counts(element)];
            }
            _ => {}
        }
        for argument in arguments {
            let known = known.entry((argument.clone(), filter.clone())).or_insert_with(|| {
                let value = self.expr(&argument, schema);
                filter
                    .iter()
                    .fold(value, |value, filter| value.only_when(self.predicate(filter, schema)))
            });
            lowered.push(known.clone());
        }
        (lowered, order_by)
    }

    /// To share a sort, DataFusion may turn a call's order round and mark it to reverse its result.
    fn order_of_elements(&mut self, call: &AggregateFunctionExpr, schema: &Schema) -> Vec<SortKey> {
        let mut keys = self.sort_keys(call.order_bys(), schema);
        if call.is_reversed() {
            keys.iter_mut().for_each(|key| key.options = !key.options);
        }
        keys
    }
}

/// The keys that an aggregate's input is sorted by, up to any float. Zeros of both signs are one group,
/// but not one place in an order.
fn sorted_keys(aggregate: &AggregateExec) -> Option<SortedKeys> {
    let (groups, schema) = (aggregate.group_expr(), aggregate.input().schema());
    let ordering =
        aggregate.properties().output_ordering().filter(|_| !groups.has_grouping_set())?;
    let keys = ordering.iter().map_while(|sorted| {
        let (key, _) = groups.expr().get(sorted.expr.downcast_ref::<Column>()?.index())?;
        let is_float = value_type(&key.data_type(&schema).ok()?).is_floating();
        (!is_float).then(|| (PhysicalSortExpr::new(key.clone(), sorted.options), sorted.clone()))
    });
    let (input, output): (Vec<_>, Vec<_>) = keys.unzip();
    Some(SortedKeys {
        are_all: input.len() == groups.expr().len(),
        input: lower_ordering(&LexOrdering::new(input)?, &schema).ok()?,
        output: Some(lower_ordering(&LexOrdering::new(output)?, &aggregate.schema()).ok()?),
    })
}

/// The dynamic filter of an aggregate, if it has only minima and maxima of columns that scans prune by.
fn extremes(aggregate: &AggregateExec) -> Option<Extremes> {
    let filter = DynamicFilter::for_pruning(aggregate, aggregate.aggr_expr().len())?;
    let calls = aggregate.aggr_expr().iter().zip(aggregate.filter_expr()).map(|(call, filter)| {
        let column = call.expressions().pop()?.downcast_ref::<Column>()?.index();
        let is_max = aggregate_function(call.fun()).ok()? == AggregateFunction::Max;
        filter.is_none().then_some((column, is_max))
    });
    Some(Extremes { filter, calls: calls.collect::<Option<_>>()? })
}

fn ignores_repeats(function: AggregateFunction) -> bool {
    use AggregateFunction::*;
    matches!(function, Min | Max | BitAnd | BitOr | First | Last | ApproxDistinct)
}

/// How far through the values in ascending order a percentile is.
fn fraction(call: &AggregateFunctionExpr, given: &PhysicalExprRef) -> Result<Expr, Unsupported> {
    let Some(&ScalarValue::Float64(Some(fraction @ 0.0..=1.0))) = constant(given) else {
        return Err(Unsupported::Expression(
            "a percentile that is not a constant from 0 to 1".into(),
        ));
    };
    let descends = call.order_bys().first().is_some_and(|key| key.options.descending);
    Expr::literal(Arc::new(Float64Array::from(vec![if descends {
        1.0 - fraction
    } else {
        fraction
    }])))
}
