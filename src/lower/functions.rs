//! The scalar functions that have a device form. They are known by their Rust type, so a user's
//! function with a built-in's name is not mistaken for it.

use std::str::FromStr;

use datafusion::arrow::compute::kernels::cast_utils::IntervalUnit;
use datafusion::functions::core::nullif::NullIfFunc;
use datafusion::functions::datetime::date_part::DatePartFunc;
use datafusion::functions::unicode::substr::SubstrFunc;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion_cuda_kernels::{Comparison, DatePart, Expr, Zeros};

use super::expr::{Built, constant, unsupported};

pub(super) fn lower(call: &ScalarFunctionExpr, args: Vec<Expr>) -> Built {
    let (function, result) = (call.fun().inner(), call.return_type());
    let arg = |index: usize| args[index].clone();
    if function.is::<SubstrFunc>() {
        arg(0).substring(arg(1), args.get(2).cloned(), result)
    } else if function.is::<DatePartFunc>() {
        let name = constant(&call.args()[0]).and_then(|name| name.try_as_str().flatten());
        match name.and_then(date_part) {
            Some(part) => arg(1).date_part(part),
            None => unsupported(format_args!("the date part {}", call.args()[0])),
        }
    } else if function.is::<NullIfFunc>() {
        let equal = arg(0).compare(Comparison::NotDistinct, Zeros::Distinct, arg(1))?;
        Ok(arg(0).only_when(!equal))
    } else {
        unsupported(format_args!("the function {}", call.name()))
    }
}

fn date_part(name: &str) -> Option<DatePart> {
    let name = name.trim_matches(['\'', '"']).to_lowercase();
    Some(match (IntervalUnit::from_str(&name), name.as_str()) {
        (Ok(IntervalUnit::Year), _) => DatePart::Year,
        (Ok(IntervalUnit::Month), _) => DatePart::Month,
        (Ok(IntervalUnit::Week), _) => DatePart::Week,
        (Ok(IntervalUnit::Day), _) => DatePart::Day,
        (Ok(IntervalUnit::Hour), _) => DatePart::Hour,
        (Ok(IntervalUnit::Minute), _) => DatePart::Minute,
        (Ok(IntervalUnit::Second), _) => DatePart::Second,
        (_, "isoyear") => DatePart::IsoYear,
        (_, "qtr" | "quarter") => DatePart::Quarter,
        (_, "doy") => DatePart::DayOfYear,
        (_, "dow") => DatePart::Weekday,
        (_, "isodow") => DatePart::IsoWeekday,
        _ => return None,
    })
}
