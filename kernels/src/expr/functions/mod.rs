//! The function registry: scalar functions and function-like operators, by DataFusion's names.

mod bytes;
mod choice;
mod math;
mod nested;
pub(super) mod numerals;
pub(super) mod string;
pub(crate) mod time;

use arrow::datatypes::DataType;
use itertools::Itertools;

use super::Expr;
use super::build::{Built, refuse};
use crate::column::{check_type, is_in_row_format, value_type};

/// Builds a call from DataFusion's coerced arguments and the result type that DataFusion chose.
type Builder = fn(args: &[Expr], result: &DataType) -> Built;

const FAMILIES: [(&str, &[(&str, Builder)]); 6] = [
    ("Choices", choice::FUNCTIONS),
    ("Maths", math::FUNCTIONS),
    ("Strings", string::FUNCTIONS),
    ("Hashes and encodings", bytes::FUNCTIONS),
    ("Dates and times", time::FUNCTIONS),
    ("Structs, lists and maps", nested::FUNCTIONS),
];

/// Returns each family's title, and the names that [`Expr::function`] knows in it.
pub fn function_names() -> impl Iterator<Item = (&'static str, Vec<&'static str>)> {
    let names = |functions: &[(&'static str, Builder)]| functions.iter().map(|f| f.0).collect();
    FAMILIES.into_iter().map(move |(title, functions)| (title, names(functions)))
}

impl Expr {
    /// Calls the built-in function with this name, or the operator with this symbol.
    pub fn function(name: &str, args: &[Expr], result: &DataType) -> Built {
        let mut known = FAMILIES.iter().flat_map(|(_, functions)| *functions);
        let Some((_, build)) = known.find(|(known, _)| *known == name) else {
            return refuse(format_args!("the function {name}"));
        };
        let (mut types, result) = (args.iter().map(Expr::data_type), value_type(result));
        let takes_any_type =
            choice::FUNCTIONS.iter().chain(nested::FUNCTIONS).any(|own| own.0 == name);
        let is_opaque = |data_type: &DataType| is_in_row_format(data_type) || data_type.is_nested();
        check_type(result)?;
        if args.is_empty() || (!takes_any_type && types.clone().chain([result]).any(is_opaque)) {
            return refuse(format_args!("{name} of ({})", types.join(", ")));
        }
        build(args, result)
    }
}
