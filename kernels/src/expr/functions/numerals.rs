//! Casts between strings and numbers or booleans.

use arrow::datatypes::DataType;

use crate::expr::{Expr, Failure};

pub(crate) fn cast(_: &Expr, _: &DataType, _: Failure) -> Option<Expr> {
    None
}
