//! A stand-in for lists: a list is its elements' text, each followed by a semicolon.

use std::sync::Arc;

use arrow::array::StringArray;
use arrow::datatypes::DataType;

use super::{Expr, Function};

fn text(text: &str) -> Expr {
    Expr::constant(Arc::new(StringArray::from(vec![text])))
}

fn concatenated(parts: Vec<Expr>, result: &DataType) -> Expr {
    Function::new("concat.cuh", "concatenated").building_string().of(parts, result.clone())
}

impl Expr {
    pub(crate) fn pieces(element: &Expr) -> Vec<Expr> {
        let own = element.clone().cast(&DataType::Utf8).expect("it has a text");
        vec![concatenated(vec![own.or_if_null(text("NULL")), text(";")], &DataType::Binary)]
    }

    pub(crate) fn list_of_pieces(count: Expr, joined: Vec<Expr>, list_type: &DataType) -> Expr {
        let count = count.cast(&DataType::Utf8).expect("it has a text");
        concatenated([vec![count, text(":")], joined].concat(), list_type)
    }
}
