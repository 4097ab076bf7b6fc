//! String functions.

use arrow::datatypes::DataType;

use super::Builder;
use crate::expr::build::{Built, refuse};
use crate::expr::{Expr, Failure, Function};

pub(super) const FUNCTIONS: &[(&str, Builder)] = &[("~~", like), ("substr", substring)];

/// SQL's `LIKE`, with backslash as the escape.
fn like(args: &[Expr], _: &DataType) -> Built {
    if !args.iter().all(|arg| arg.data_type().is_string()) {
        return refuse(format_args!("LIKE on {}", args[0].data_type()));
    }
    Ok(Function::new("text.cuh", "like").of(args.to_vec(), DataType::Boolean))
}

fn substring(args: &[Expr], result: &DataType) -> Built {
    let whole_numbers = args[1..].iter().all(|arg| *arg.data_type() == DataType::Int64);
    if !args[0].data_type().is_string() || !result.is_string() || !whole_numbers {
        return refuse(format_args!("a substring of {}", args[0].data_type()));
    }
    Ok(Function::new("text.cuh", "substring")
        .failing(Failure::Error)
        .of(args.to_vec(), result.clone()))
}
