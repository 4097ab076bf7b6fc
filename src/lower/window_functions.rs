//! The window functions that have a device form, by name.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::Int64Array;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::function::PartitionEvaluatorArgs;
use datafusion::logical_expr::{AggregateUDF, PartitionEvaluator};
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::window::{
    PlainAggregateWindowExpr, SlidingAggregateWindowExpr, StandardWindowExpr,
    StandardWindowFunctionExpr, WindowExpr,
};
use datafusion::physical_plan::windows::WindowUDFExpr;
use datafusion_cuda_kernels::{AggregateFunction, Expr, WindowFunction};

use super::Lowering;
use super::aggregate::{aggregate_function, check_encodings};
use super::built_in::check_built_in;
use crate::reason::Code;
use crate::reason::Reason;
use crate::stock::constant;

/// Those that are not aggregates.
pub const WINDOW_FUNCTIONS: [&str; 11] = [
    "row_number",
    "rank",
    "dense_rank",
    "percent_rank",
    "cume_dist",
    "ntile",
    "lag",
    "lead",
    "first_value",
    "last_value",
    "nth_value",
];

/// Returns an aggregate that has a window form. All of these skip the rows in which an argument is null.
pub fn window_aggregate(function: &AggregateUDF) -> Option<AggregateFunction> {
    use AggregateFunction::*;
    aggregate_function(function).ok().filter(|known| match known {
        Count => function.name() == "count",
        Sum | Average | Min | Max | Variance { .. } | Bivariate(_) | Median => true,
        _ => false,
    })
}

fn window_form(function: AggregateFunction, arguments: &[Expr]) -> Option<WindowFunction> {
    use AggregateFunction::*;
    let value = arguments.first()?.clone();
    Some(match (function, &arguments[1..]) {
        (Count, []) => WindowFunction::Count(value),
        (Sum, []) => WindowFunction::Sum(value),
        (Average, []) => WindowFunction::Average(value),
        (Min, []) => WindowFunction::Min(value),
        (Max, []) => WindowFunction::Max(value),
        (Median, []) => WindowFunction::Median(value),
        (Variance { is_sample, is_stddev }, []) => {
            WindowFunction::Variance { value, is_sample, is_stddev }
        }
        (Bivariate(which), [x]) => WindowFunction::bivariate(which, value, x.clone())?,
        _ => return None,
    })
}

fn refused(what: impl std::fmt::Display) -> Reason {
    Reason::new(Code::Expression, format!("{what} is not supported"))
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
        let function = match (
            aggregate,
            standard.and_then(|standard| standard.as_any().downcast_ref::<WindowUDFExpr>()),
        ) {
            (Some(aggregate), _) => {
                // A FILTER is private, and no probe can find one that is true for its rows. So it
                // shows only here.
                self.aggregate_over(
                    aggregate,
                    !format!("{call:?}").ends_with("filter: None }"),
                    schema,
                )
            }
            (_, Some(standard)) => {
                let name = standard.fun().name();
                check_built_in(name, standard.fun().inner().as_ref()).and_then(|()| {
                    self.standard_function(standard, schema)
                        .ok_or_else(|| refused(format_args!("{name} with these arguments")))
                })
            }
            _ => Err(refused("this kind of window function")),
        };
        self.accept(function.map_err(|why| why.within(call.name())))
    }

    fn aggregate_over(
        &mut self,
        call: &AggregateFunctionExpr,
        has_filter: bool,
        schema: &Schema,
    ) -> Result<WindowFunction, Reason> {
        let name = call.fun().name();
        check_built_in(name, call.fun().inner().as_ref())?;
        check_encodings(call, schema)?;
        match window_aggregate(call.fun()) {
            _ if call.is_distinct() => Err(refused("DISTINCT in a window")),
            Some(_) if has_filter => {
                Err(Reason::new(Code::HiddenWork, "its FILTER was not folded into its argument"))
            }
            Some(function) => {
                let arguments: Vec<Expr> =
                    call.expressions().iter().map(|argument| self.expr(argument, schema)).collect();
                window_form(function, &arguments)
                    .ok_or_else(|| refused(format_args!("{name} with these arguments")))
            }
            None => Err(refused(format_args!("the window function {name}"))),
        }
    }

    fn standard_function(
        &mut self,
        call: &WindowUDFExpr,
        schema: &Schema,
    ) -> Option<WindowFunction> {
        let args = call.args();
        let integer =
            |index: usize| match constant(args.get(index)?)?.cast_to(&DataType::Int64).ok()? {
                ScalarValue::Int64(value) => value,
                _ => None,
            };
        let (is_reversed, skips_nulls) = hidden_flags(call, schema, integer(1).unwrap_or(1))?;
        let direction = if is_reversed { -1 } else { 1 };
        let mut nth = |n: i64| {
            Some(WindowFunction::Nth { value: self.expr(args.first()?, schema), n, skips_nulls })
        };
        Some(match call.fun().name() {
            "row_number" => WindowFunction::RowNumber,
            "rank" => WindowFunction::Rank,
            "dense_rank" => WindowFunction::DenseRank,
            "percent_rank" => WindowFunction::PercentRank,
            "cume_dist" => WindowFunction::CumeDist,
            "ntile" => WindowFunction::Ntile(integer(0)?.try_into().ok()?),
            "first_value" => nth(1)?,
            "last_value" => nth(-1)?,
            "nth_value" => nth(integer(1)?.checked_mul(direction)?)?,
            name @ ("lag" | "lead") => {
                let value = self.expr(call.expressions().first()?, schema);
                let forwards = if name == "lead" { direction } else { -direction };
                let offset = if args.len() > 1 { integer(1)? } else { 1 }.checked_mul(forwards)?;
                let default = args.get(2).map_or(Some(&ScalarValue::Null), constant)?;
                let default =
                    Expr::literal(default.cast_to(value.data_type()).ok()?.to_array().ok()?)
                        .ok()?;
                WindowFunction::Shift { value, offset, default, skips_nulls }
            }
            _ => return None,
        })
    }
}

/// Whether the call is reversed, and whether it ignores nulls. Both are private, so this looks for
/// the flags under which its function behaves as the call does. `None` if it has bad arguments.
fn hidden_flags(call: &WindowUDFExpr, schema: &Schema, n: i64) -> Option<(bool, bool)> {
    let observed = behaviour(call.create_evaluator().ok()?, n);
    let fields =
        call.args().iter().map(|arg| arg.return_field(schema).ok()).collect::<Option<Vec<_>>>()?;
    itertools::iproduct!([false, true], [false, true]).find(|&(is_reversed, skips_nulls)| {
        let arguments = PartitionEvaluatorArgs::new(call.args(), &fields, is_reversed, skips_nulls);
        call.fun()
            .partition_evaluator_factory(arguments)
            .is_ok_and(|evaluator| behaviour(evaluator, n) == observed)
    })
}

#[derive(PartialEq)]
enum Behaviour {
    /// The rows that `lag` or `lead` looks at, from the middle of the largest partition.
    Reach(Option<Range<usize>>),
    /// What a function of a frame picks where every other value is null.
    Choice(Option<ScalarValue>),
    /// No probe of a reasonable size reaches the `n`th value, so only its `Debug` text is left.
    Text(String),
}

fn behaviour(mut evaluator: Box<dyn PartitionEvaluator>, n: i64) -> Behaviour {
    const MAX_PROBED: u64 = 1 << 16;
    if !evaluator.uses_window_frame() {
        return Behaviour::Reach(evaluator.get_range(usize::MAX / 2 + 1, usize::MAX).ok());
    } else if n.unsigned_abs() > MAX_PROBED {
        return Behaviour::Text(format!("{evaluator:?}"));
    }
    let values =
        Int64Array::from_iter((0..4 * n.abs() + 1).map(|row| (row % 2 == 1).then_some(row)));
    let frame = 0..values.len();
    Behaviour::Choice(evaluator.evaluate(&[Arc::new(values)], &frame).ok())
}
