//! Functions of structs, lists and maps.

mod building;
mod editing;
mod indexing;
mod searching;
mod text;
mod vector;

use super::Builder;
use crate::error::Unsupported;
use crate::expr::{Expr, List};
use editing::Edit;

pub(super) const FUNCTIONS: &[(&str, Builder)] = &[
    ("get_field", indexing::get_field),
    ("array_element", indexing::element),
    ("array_slice", indexing::slice),
    ("array_pop_front", |args, result| indexing::pop(args, true, result)),
    ("array_pop_back", |args, result| indexing::pop(args, false, result)),
    ("array_length", indexing::length),
    ("cardinality", indexing::cardinality),
    ("empty", indexing::is_empty),
    ("map_keys", |args, result| indexing::of_entries(args, 0, result)),
    ("map_values", |args, result| indexing::of_entries(args, 1, result)),
    ("map_entries", |args, result| Ok(args[0].clone().retyped(result))),
    ("map_extract", indexing::map_extract),
    ("array_has", searching::has),
    ("array_has_all", |args, _| searching::has_some(args, true)),
    ("array_has_any", |args, _| searching::has_some(args, false)),
    ("array_position", searching::position),
    ("array_positions", searching::positions),
    ("array_any_value", searching::any_value),
    ("array_min", |args, _| searching::extreme(args, true)),
    ("array_max", |args, _| searching::extreme(args, false)),
    ("struct", building::structure),
    ("named_struct", building::named_structure),
    ("make_array", building::make_array),
    ("array_append", |args, result| building::extended(&args[0], &args[1], true, result)),
    ("array_prepend", |args, result| building::extended(&args[1], &args[0], false, result)),
    ("array_concat", building::concatenated),
    ("flatten", building::flattened),
    ("array_reverse", editing::reversed),
    ("array_compact", editing::compacted),
    ("array_remove", |args, result| editing::removed(args, Edit::First, result)),
    ("array_remove_n", |args, result| editing::removed(args, Edit::Some, result)),
    ("array_remove_all", |args, result| editing::removed(args, Edit::All, result)),
    ("array_replace", |args, result| editing::replaced(args, Edit::First, result)),
    ("array_replace_n", |args, result| editing::replaced(args, Edit::Some, result)),
    ("array_replace_all", |args, result| editing::replaced(args, Edit::All, result)),
    ("string_to_array", text::split),
    ("array_to_string", text::join),
    ("regexp_match", text::regexp_match),
    ("array_sum", |args, _| vector::sum(args, false)),
    ("array_avg", |args, _| vector::sum(args, true)),
    ("array_distance", vector::euclidean_distance),
    ("cosine_distance", vector::cosine_distance),
    ("inner_product", vector::inner_product),
];

fn list(arg: &Expr) -> Result<List, Unsupported> {
    List::of(arg)
        .ok_or_else(|| Unsupported::Expression(format!("this function of {}", arg.data_type())))
}

/// Returns `value` as an element of `list`. DataFusion has coerced it, unless it is an untyped null.
fn element_of(list: &List, value: &Expr) -> Result<Expr, Unsupported> {
    match value.data_type() {
        own if own.is_null() => Ok(Expr::null(&list.item)),
        own if own.equals_datatype(&list.item) || (own.is_string() && list.item.is_string()) => {
            Ok(value.clone())
        }
        own => Err(Unsupported::Expression(format!("{own} in a list of {}", list.item))),
    }
}

/// Returns an `Int64` argument, which may be an untyped null.
fn integer(arg: &Expr) -> Result<Expr, Unsupported> {
    arg.clone().cast(&arrow::datatypes::DataType::Int64)
}

fn is_present(value: &Expr) -> Expr {
    !value.clone().is_null()
}
