//! Gives `date_part` the fraction of a second of a duration or an interval.
//!
//! DataFusion takes it from 32 bits of nanoseconds, so `extract(epoch FROM a - b)` loses it from 2.15
//! seconds on. Below that, the part `nanosecond` counts the whole seconds twice.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{ArrayRef, ArrowNativeTypeOp, AsArray, Float64Array, Int64Array};
use datafusion::arrow::compute::kernels::cast_utils::IntervalUnit as Unit;
use datafusion::arrow::compute::{cast, cast_with_options};
use datafusion::arrow::datatypes::{
    DataType, FieldRef, Int64Type, IntervalMonthDayNanoType, IntervalUnit, TimeUnit,
};
use datafusion::common::ScalarValue;
use datafusion::common::format::DEFAULT_CAST_OPTIONS;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::functions::datetime::date_part::DatePartFunc;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature,
};
use datafusion::optimizer::AnalyzerRule;

use crate::options::GpuOptions;

const NANOSECONDS_PER_SECOND: i64 = 1_000_000_000;

#[derive(Debug)]
pub struct GpuSecondFractions;

impl AnalyzerRule for GpuSecondFractions {
    fn name(&self) -> &str {
        "gpu_second_fractions"
    }

    /// The function keeps its name, and so every column does.
    fn analyze(&self, plan: LogicalPlan, config: &ConfigOptions) -> Result<LogicalPlan> {
        static EXACT: LazyLock<Arc<ScalarUDF>> =
            LazyLock::new(|| Arc::new(ExactDatePart::default().into()));
        let replace = |mut expr: Expr| {
            if let Expr::ScalarFunction(call) = &mut expr
                && call.func.inner().is::<DatePartFunc>()
                && call.args.first().and_then(Expr::as_literal).and_then(Part::named).is_some()
            {
                call.func = EXACT.clone();
                return Ok(Transformed::yes(expr));
            }
            Ok(Transformed::no(expr))
        };
        if !GpuOptions::of(config).rewrites() {
            return Ok(plan);
        }
        plan.transform_up_with_subqueries(|node| {
            node.map_expressions(|expr| expr.transform_up(replace))
        })
        .data()
    }
}

/// The parts that have a fraction of a second.
#[derive(Clone, Copy)]
enum Part {
    Epoch,
    /// A unit of this many nanoseconds.
    Whole(i64),
}

impl Part {
    fn named(name: &ScalarValue) -> Option<Self> {
        let name = name.try_as_str()??.trim_matches(['\'', '"']);
        match name.parse() {
            Ok(Unit::Millisecond) => Some(Self::Whole(1_000_000)),
            Ok(Unit::Microsecond) => Some(Self::Whole(1_000)),
            Ok(Unit::Nanosecond) => Some(Self::Whole(1)),
            _ => name.eq_ignore_ascii_case("epoch").then_some(Self::Epoch),
        }
    }

    /// A part of a duration is its whole length, and a part of an interval is what its last minute has.
    /// Returns `None` where DataFusion is right.
    fn of(self, values: &ArrayRef) -> Result<Option<ArrayRef>> {
        let (ticks, tick): (Int64Array, i64) = match (values.data_type(), self) {
            (DataType::Duration(unit), _) => {
                let tick = match unit {
                    TimeUnit::Second => NANOSECONDS_PER_SECOND,
                    TimeUnit::Millisecond => 1_000_000,
                    TimeUnit::Microsecond => 1_000,
                    TimeUnit::Nanosecond => 1,
                };
                (cast(values, &DataType::Int64)?.as_primitive().clone(), tick)
            }
            (
                DataType::Interval(IntervalUnit::DayTime | IntervalUnit::MonthDayNano),
                Self::Whole(_),
            ) => {
                let values = cast(values, &DataType::Interval(IntervalUnit::MonthDayNano))?;
                let values = values.as_primitive::<IntervalMonthDayNanoType>();
                (values.unary(|interval| interval.nanoseconds % (60 * NANOSECONDS_PER_SECOND)), 1)
            }
            _ => return Ok(None),
        };
        Ok(Some(match self {
            Self::Epoch => {
                let per_second = (NANOSECONDS_PER_SECOND / tick) as f64;
                Arc::new(Float64Array::from_unary(&ticks, |count| count as f64 / per_second))
            }
            Self::Whole(unit) => {
                Arc::new(ticks.try_unary::<_, Int64Type, _>(|count| match unit < tick {
                    true => count.mul_checked(tick / unit),
                    false => Ok(count / (unit / tick)),
                })?)
            }
        }))
    }
}

/// DataFusion's `date_part`, but for those parts. One that its type cannot hold is an error, where
/// DataFusion wraps it.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct ExactDatePart(DatePartFunc);

impl ScalarUDFImpl for ExactDatePart {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn signature(&self) -> &Signature {
        self.0.signature()
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.0.return_type(types)
    }

    fn return_field_from_args(&self, arguments: ReturnFieldArgs) -> Result<FieldRef> {
        self.0.return_field_from_args(arguments)
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if let [ColumnarValue::Scalar(name), values] = arguments.args.as_slice()
            && let Some(part) = Part::named(name)
            && let Some(parts) = part.of(&values.to_array(arguments.number_rows)?)?
        {
            return Ok(ColumnarValue::Array(cast_with_options(
                &parts,
                arguments.return_type(),
                &DEFAULT_CAST_OPTIONS,
            )?));
        }
        self.0.invoke_with_args(arguments)
    }
}
