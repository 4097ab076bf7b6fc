//! Classifies the casts among booleans and numbers.

use arrow::datatypes::DataType::{self, *};

use super::{power_of_ten, scale_of};

/// How a cast is computed.
pub(crate) enum Route {
    ToBoolean,
    ToFloat,
    FromFloat,
    /// Between integers or decimals, by rescaling.
    Exact {
        multiply: u128,
        divide: u128,
    },
}

/// Returns `None` if the device has no such cast.
pub(crate) fn route(from: &DataType, to: &DataType) -> Option<Route> {
    if scale_of(from) < 0 || scale_of(to) < 0 {
        return None;
    }
    let exact = |from: u128, to: u128| Route::Exact {
        multiply: (to / from).max(1),
        divide: (from / to).max(1),
    };
    let is_plain = |data_type: &DataType| data_type.is_numeric() && !data_type.is_decimal();
    Some(match (from, to) {
        (_, Boolean) if is_plain(from) => Route::ToBoolean,
        (Boolean, _) if to.is_integer() => exact(1, 1),
        (_, Float32 | Float64) if from.is_numeric() || *from == Boolean => Route::ToFloat,
        (Float32 | Float64, _) if to.is_numeric() => Route::FromFloat,
        _ if from.is_numeric() && to.is_numeric() => {
            exact(power_of_ten(scale_of(from)), power_of_ten(scale_of(to)))
        }
        _ => return None,
    })
}

/// Returns whether every value has a result. Type coercion adds many such casts, and work that cannot fail may be moved or skipped.
pub(super) fn always_fits(from: &DataType, to: &DataType) -> bool {
    let widens = from.is_integer()
        && to.is_signed_integer()
        && from.primitive_width() < to.primitive_width();
    widens || matches!(route(from, to), Some(Route::ToBoolean | Route::ToFloat))
}
