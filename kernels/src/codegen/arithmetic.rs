//! Arithmetic. A decimal operation is checked, or takes 128 bits, only if its operands' bounds
//! say that it may need to.

use arrow::datatypes::DataType;

use super::{Emitter, Node, Site, Value};
use crate::column::Repr;
use crate::expr::{Arithmetic, Failure, power_of_ten, scale_of};

const WIDE: Repr = Repr::Int(16);

/// Returns the 64-bit form if that holds `bound`, and else the 128-bit one.
pub(super) fn exact_repr(bound: u128) -> Repr {
    Repr::in_register(&DataType::Decimal128(38, 0), bound)
}

/// Returns the C++ operator, and the suffix of the functions in `number.cuh`.
fn spelling(op: Arithmetic) -> (&'static str, &'static str) {
    match op {
        Arithmetic::Add => ("+", "add"),
        Arithmetic::Subtract => ("-", "subtract"),
        Arithmetic::Multiply => ("*", "multiply"),
        Arithmetic::Divide => ("/", "divide"),
        Arithmetic::Remainder => ("%", "remainder"),
    }
}

fn divides(op: Arithmetic) -> bool {
    matches!(op, Arithmetic::Divide | Arithmetic::Remainder)
}

fn result_bound(op: Arithmetic, left: u128, right: u128) -> u128 {
    match op {
        Arithmetic::Add | Arithmetic::Subtract => left.saturating_add(right),
        Arithmetic::Multiply => left.saturating_mul(right),
        Arithmetic::Divide => left,
        Arithmetic::Remainder => left.min(right),
    }
}

impl Emitter<'_, '_> {
    /// Returns a constant in the source. It must follow from types alone, so that literals never cause
    /// a compilation.
    pub(super) fn integer(&mut self, value: u128) -> Value {
        let (code, repr) = match i64::try_from(value) {
            Ok(value) => (format!("{value}ll"), Repr::Int(8)),
            Err(_) => (format!("join_words({}ull, {}ull)", value as u64, value >> 64), WIDE),
        };
        Value { code: self.constant(repr, code, value), valid: None, repr, bound: value }
    }

    pub(super) fn arithmetic(&mut self, node: &Node, op: Arithmetic, operands: &[Value]) -> Value {
        let mut site = self.site(operands, Failure::Error);
        if !node.data_type.is_decimal() {
            return self.primitive(&mut site, op, &operands[0], &operands[1]);
        }
        let scale = scale_of(&node.data_type);
        let [left, right] = [0, 1].map(|side| scale_of(&self.node(node.args[side]).data_type));
        let (left_digits, right_digits) = match op {
            Arithmetic::Multiply => (0, 0),
            Arithmetic::Divide => (scale - left + right, 0),
            _ => (scale - left, scale - right),
        };
        let [left, right] = [(0, left_digits), (1, right_digits)].map(|(side, digits)| {
            let scaled = self.times(&mut site, &operands[side], power_of_ten(digits));
            self.within_width(&mut site, scaled, node)
        });
        let result = self.exact(&mut site, op, &left, &right);
        self.within_width(&mut site, result, node)
    }

    /// Checks that a `Decimal32` or `Decimal64` result fits its own width.
    fn within_width(&mut self, site: &mut Site, value: Value, node: &Node) -> Value {
        let repr = Repr::of(&node.data_type);
        if repr == WIDE {
            return value;
        }
        let code = self.attempt(site, repr, "narrow", &value.code);
        self.number(repr, code, site.valid.clone(), value.bound.min(repr.loosest()))
    }

    pub(super) fn negate(&mut self, node: &Node, value: &Value) -> Value {
        let mut site = self.site(std::slice::from_ref(value), Failure::Error);
        match Repr::of(&node.data_type) {
            Repr::Float(_) => {
                self.number(value.repr, format_args!("negated({})", value.code), site.valid, 0)
            }
            _ if node.data_type.is_decimal() => {
                let zero = self.integer(0);
                let negated = self.exact(&mut site, Arithmetic::Subtract, &zero, value);
                self.within_width(&mut site, negated, node)
            }
            repr => {
                let zero = Value { code: self.constant(repr, 0, 0), valid: None, repr, bound: 0 };
                self.primitive(&mut site, Arithmetic::Subtract, &zero, value)
            }
        }
    }

    /// Applies `op` to two integers or floats of one type.
    fn primitive(&mut self, site: &mut Site, op: Arithmetic, left: &Value, right: &Value) -> Value {
        let (repr, (symbol, name)) = (left.repr, spelling(op));
        let (a, b) = (&left.code, &right.code);
        let code = match repr {
            Repr::Float(_) if op == Arithmetic::Remainder => {
                format!("plain_nan(float_remainder({a}, {b}))")
            }
            Repr::Float(_) => format!("plain_nan({a} {symbol} {b})"),
            _ if divides(op) => {
                self.attempt(site, repr, &format!("checked_{name}"), &format!("{a}, {b}"))
            }
            _ => format!("wrapping_{name}<{repr}>({a}, {b})"),
        };
        let bound = match (repr, op) {
            (Repr::UInt(_), Arithmetic::Subtract) => repr.loosest(),
            _ => result_bound(op, left.bound, right.bound).min(repr.loosest()),
        };
        self.number(repr, code, site.valid.clone(), bound)
    }

    /// Applies `op` exactly to any two integers. It fails only past 128 bits or for a zero divisor.
    fn exact(&mut self, site: &mut Site, op: Arithmetic, left: &Value, right: &Value) -> Value {
        let (symbol, name) = spelling(op);
        let bound = result_bound(op, left.bound, right.bound);
        let working = exact_repr(bound.max(left.bound).max(right.bound));
        let [a, b] = [left, right].map(|side| self.widened(side, working));
        let code = if divides(op) || bound > WIDE.highest() {
            self.attempt(site, working, &format!("checked_{name}"), &format!("{a}, {b}"))
        } else {
            format!("{a} {symbol} {b}")
        };
        self.number(exact_repr(bound), code, site.valid.clone(), bound.min(WIDE.loosest()))
    }

    fn widened(&mut self, value: &Value, repr: Repr) -> String {
        match value.repr == repr && self.cutter.is_some() {
            true => value.code.clone(),
            false => self.named(repr, format!("({repr}){}", value.code)),
        }
    }

    pub(super) fn times(&mut self, site: &mut Site, value: &Value, factor: u128) -> Value {
        match factor {
            1 => value.clone(),
            _ => {
                let factor = self.integer(factor);
                self.exact(site, Arithmetic::Multiply, value, &factor)
            }
        }
    }
}
