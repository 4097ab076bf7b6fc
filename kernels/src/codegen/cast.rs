//! Casts among booleans and numbers, with Arrow's rounding and ranges.

use arrow::datatypes::DataType;

use super::arithmetic::{constant, exact_repr};
use super::{Emitter, Node, Site, Value};
use crate::column::Repr;
use crate::expr::{Failure, Route, digits_of, power_of_ten, route, scale_of};

impl Emitter<'_, '_> {
    pub(super) fn cast(&mut self, node: &Node, value: &Value, failure: Failure) -> Value {
        let (from, to) = (&self.node(node.args[0]).data_type, &node.data_type);
        let (repr, code) = (Repr::of(to), &value.code);
        // Compute the power of ten as Arrow does. For large scales that is not the nearest float.
        let unit = |data_type: &DataType| format!("{:e}", 10f64.powi(scale_of(data_type).into()));
        let mut site = self.site(std::slice::from_ref(value), failure);
        let integer = match route(from, to).expect("casts are checked when they are built") {
            Route::ToBoolean => return self.flag(format_args!("{code} != 0"), site.valid),
            Route::ToFloat if from.is_decimal() => {
                return self.number(
                    repr,
                    format_args!("to_float({code}) / {}", unit(from)),
                    site.valid,
                    0,
                );
            }
            Route::ToFloat => {
                return self.number(repr, format_args!("plain_nan(({repr}){code})"), site.valid, 0);
            }
            Route::FromFloat => {
                let scaled = match to.is_decimal() {
                    true => format!("round_half_away({} * {code})", unit(to)),
                    false => code.clone(),
                };
                let code = self.attempt(&mut site, repr, "float_to_integer", &scaled);
                self.number(repr, code, None, repr.loosest())
            }
            Route::Exact { multiply, divide: 1 } => self.times(&mut site, value, multiply),
            Route::Exact { divide, .. } => {
                let function = if to.is_decimal() { "rounded_quotient" } else { "quotient" };
                let (working, bound) =
                    (exact_repr(value.bound.max(divide)), value.bound / divide + 1);
                let code =
                    format!("{function}(({working}){code}, ({working}){})", constant(divide).code);
                self.number(exact_repr(bound), code, None, bound)
            }
        };
        self.fit(site, &integer, from, to)
    }

    /// Checks an integer against the range of `to`, unless its bound proves that it fits.
    fn fit(&mut self, mut site: Site, integer: &Value, from: &DataType, to: &DataType) -> Value {
        let (repr, mut code, mut bound) = (Repr::of(to), integer.code.clone(), integer.bound);
        match (digits_of(from), digits_of(to)) {
            // Arrow skips this check: it trusts the input's precision, although arithmetic may have
            // exceeded it.
            (Some((precision, scale)), Some((new_precision, new_scale)))
                if scale == new_scale && precision <= new_precision && Repr::of(from) == repr => {}
            (_, Some((precision, _))) => {
                let limit = constant(power_of_ten(precision as i8) - 1);
                if bound > limit.bound {
                    self.require(
                        &mut site,
                        format_args!("magnitude({code}) <= (u128){}", limit.code),
                    );
                    bound = limit.bound;
                }
            }
            _ => {
                let loses_sign = matches!((integer.repr, repr), (Repr::Int(_), Repr::UInt(_)));
                if integer.repr != repr && (bound > repr.highest() || loses_sign) {
                    code = self.attempt(&mut site, repr, "narrow", &code);
                    bound = bound.min(repr.loosest());
                }
            }
        }
        self.number(Repr::in_register(to, bound), code, site.valid, bound)
    }
}
