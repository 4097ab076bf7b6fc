//! The window functions that have a device form, known by their Rust types.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::stddev::{Stddev, StddevPop};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::functions_aggregate::variance::{VariancePopulation, VarianceSample};
use datafusion::functions_window::cume_dist::CumeDist;
use datafusion::functions_window::lead_lag::{WindowShift, WindowShiftKind};
use datafusion::functions_window::nth_value::{NthValue, NthValueKind};
use datafusion::functions_window::ntile::Ntile;
use datafusion::functions_window::rank::Rank;
use datafusion::functions_window::row_number::RowNumber;
use datafusion::logical_expr::AggregateUDF;
use datafusion::logical_expr::function::PartitionEvaluatorArgs;
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, SlidingAggregateWindowExpr, StandardWindowExpr,
    StandardWindowFunctionExpr, WindowExpr,
};
use datafusion::physical_plan::windows::WindowUDFExpr;
use datafusion_cuda_kernels::{Expr, WindowFunction};

use super::Lowering;
use super::expr::constant;

type OfArgument = fn(Expr) -> WindowFunction;

/// All of these skip nulls.
pub(crate) fn window_aggregate(function: &AggregateUDF) -> Option<OfArgument> {
    fn spread<const OF_SAMPLE: bool, const ROOT: bool>(value: Expr) -> WindowFunction {
        WindowFunction::Spread { value, of_sample: OF_SAMPLE, root: ROOT }
    }
    let function = function.inner();
    let known: [(bool, OfArgument); _] = [
        (function.is::<Count>(), WindowFunction::Count),
        (function.is::<Sum>(), WindowFunction::Sum),
        (function.is::<Avg>(), WindowFunction::Average),
        (function.is::<Min>(), WindowFunction::Min),
        (function.is::<Max>(), WindowFunction::Max),
        (function.is::<VarianceSample>(), spread::<true, false>),
        (function.is::<VariancePopulation>(), spread::<false, false>),
        (function.is::<Stddev>(), spread::<true, true>),
        (function.is::<StddevPop>(), spread::<false, true>),
    ];
    known.into_iter().find_map(|(is_it, make)| is_it.then_some(make))
}

impl Lowering {
    pub(super) fn window_function(
        &mut self,
        call: &Arc<dyn WindowExpr>,
        schema: &Schema,
    ) -> Option<WindowFunction> {
        let any = call.as_any();
        let plain = any.downcast_ref().map(PlainAggregateWindowExpr::get_aggregate_expr);
        let aggregate =
            plain.or(any.downcast_ref().map(SlidingAggregateWindowExpr::get_aggregate_expr));
        let standard = any.downcast_ref().map(StandardWindowExpr::get_standard_func_expr);
        let function =
            match (aggregate, standard.and_then(|standard| standard.as_any().downcast_ref())) {
                // A FILTER is private, and shows only here. An earlier rule folds it into the argument.
                (Some(aggregate), _)
                    if !aggregate.is_distinct()
                        && format!("{call:?}").ends_with("filter: None }") =>
                {
                    match (window_aggregate(aggregate.fun()), aggregate.expressions().as_slice()) {
                        (Some(make), [argument]) => Some(make(self.expr(argument, schema))),
                        _ => None,
                    }
                }
                (_, Some(standard)) => self.standard_function(standard, schema),
                _ => None,
            };
        if function.is_none() {
            let name = call.name().split(" ORDER BY ").next().unwrap_or_default();
            self.refuse(format!("the window function {name} is not supported"));
        }
        function
    }

    fn standard_function(
        &mut self,
        call: &WindowUDFExpr,
        schema: &Schema,
    ) -> Option<WindowFunction> {
        let (function, args) = (call.fun().inner(), call.args());
        let (is_reversed, skips_nulls) = hidden_flags(call, schema)?;
        let direction = if is_reversed { -1 } else { 1 };
        let integer =
            |index: usize| match constant(args.get(index)?)?.cast_to(&DataType::Int64).ok()? {
                ScalarValue::Int64(value) => value,
                _ => None,
            };
        if let Some(shift) = function.downcast_ref::<WindowShift>() {
            let value = self.expr(call.expressions().first()?, schema);
            let forwards =
                if *shift.kind() == WindowShiftKind::Lead { direction } else { -direction };
            let offset = if args.len() > 1 { integer(1)? } else { 1 }.checked_mul(forwards)?;
            let default = args.get(2).map_or(Some(&ScalarValue::Null), constant)?;
            let default = self
                .accept(Expr::literal(default.cast_to(value.data_type()).ok()?.to_array().ok()?))?;
            return Some(WindowFunction::Shift { value, offset, default, skips_nulls });
        }
        if let Some(nth) = function.downcast_ref::<NthValue>() {
            let n = match nth.kind() {
                NthValueKind::First => 1,
                NthValueKind::Last => -1,
                NthValueKind::Nth => integer(1)?.checked_mul(direction)?,
            };
            return Some(WindowFunction::Nth {
                value: self.expr(args.first()?, schema),
                n,
                skips_nulls,
            });
        }
        Some(match function.downcast_ref::<Rank>() {
            Some(rank) if *rank == Rank::basic() => WindowFunction::Rank,
            Some(rank) if *rank == Rank::dense_rank() => WindowFunction::DenseRank,
            Some(rank) if *rank == Rank::percent_rank() => WindowFunction::PercentRank,
            _ if function.is::<RowNumber>() => WindowFunction::RowNumber,
            _ if function.is::<CumeDist>() => WindowFunction::CumeDist,
            _ if function.is::<Ntile>() => WindowFunction::Ntile(integer(0)?.try_into().ok()?),
            _ => return None,
        })
    }
}

/// Whether the call is reversed, and whether it ignores nulls. Both are private, so this looks for
/// the flags under which its function makes the same evaluator. `None` if it has bad arguments.
fn hidden_flags(call: &WindowUDFExpr, schema: &Schema) -> Option<(bool, bool)> {
    let own = format!("{:?}", call.create_evaluator().ok()?);
    let fields =
        call.args().iter().map(|arg| arg.return_field(schema).ok()).collect::<Option<Vec<_>>>()?;
    itertools::iproduct!([false, true], [false, true]).find(|&(is_reversed, skips_nulls)| {
        let arguments = PartitionEvaluatorArgs::new(call.args(), &fields, is_reversed, skips_nulls);
        call.fun()
            .partition_evaluator_factory(arguments)
            .is_ok_and(|evaluator| format!("{evaluator:?}") == own)
    })
}
