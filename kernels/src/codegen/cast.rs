//! Casts among booleans and numbers, with Arrow's rounding and ranges.

use arrow::datatypes::DataType;

use super::arithmetic::exact_repr;
use super::{Emitter, Node, Site, Value};
use crate::column::Repr;
use crate::expr::{Failure, Route, digits_of, power_of_ten, route, scale_of};

impl Emitter<'_, '_> {
    pub(super) fn cast(&mut self, node: &Node, value: &Value, failure: Failure) -> Value {
        let (from, to) = (&self.node(node.args[0]).data_type, &node.data_type);
        let (repr, code) = (Repr::of(to), &value.code);
        let mut site = self.site(std::slice::from_ref(value), failure);
        let integer = match route(from, to).expect("casts are checked when they are built") {
            Route::ToBoolean => return self.flag(format_args!("{code} != 0"), site.valid),
            Route::ToFloat if from.is_decimal() => {
                let unit = self.unit(from);
                return self.number(repr, format_args!("to_float({code}) / {unit}"), site.valid, 0);
            }
            Route::ToFloat => {
                return self.number(repr, format_args!("plain_nan(({repr}){code})"), site.valid, 0);
            }
            Route::FromFloat => {
                let scaled = match to.is_decimal() {
                    true => format!("round_half_away({} * {code})", self.unit(to)),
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
                let code = format!(
                    "{function}(({working}){code}, ({working}){})",
                    self.integer(divide).code
                );
                self.number(exact_repr(bound), code, None, bound)
            }
        };
        self.fit(site, &integer, from, to)
    }

    /// Returns C++ for ten to the power of a decimal's scale, as Arrow computes it. For large scales that is
    /// not the nearest float.
    fn unit(&mut self, data_type: &DataType) -> String {
        let unit = 10f64.powi(scale_of(data_type).into());
        self.constant(Repr::Float(8), format_args!("{unit:e}"), unit.to_bits().into())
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
                let limit = self.integer(power_of_ten(precision as i8) - 1);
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
