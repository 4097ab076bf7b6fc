//! Tells DataFusion's functions from a user's, which may have the same names, by their Rust types.

use std::any::{Any, TypeId};
use std::collections::HashSet;
use std::sync::LazyLock;

use datafusion::execution::SessionStateDefaults;
use datafusion::logical_expr::ScalarUDFImpl;

use crate::reason::Code;
use crate::reason::Reason;
use crate::stock::second_fractions::ExactDatePart;

static BUILT_IN: LazyLock<HashSet<(String, TypeId)>> = LazyLock::new(|| {
    let scalar = SessionStateDefaults::default_scalar_functions();
    let aggregate = SessionStateDefaults::default_aggregate_functions();
    let window = SessionStateDefaults::default_window_functions();
    let scalar = scalar.iter().map(|function| identity(function.name(), function.inner().as_ref()));
    let aggregate =
        aggregate.iter().map(|function| identity(function.name(), function.inner().as_ref()));
    let window = window.iter().map(|function| identity(function.name(), function.inner().as_ref()));
    let exact = ExactDatePart::default();
    scalar.chain(aggregate).chain(window).chain([identity(exact.name(), &exact)]).collect()
});

fn identity(name: &str, implementation: &dyn Any) -> (String, TypeId) {
    (name.into(), implementation.type_id())
}

pub(super) fn check_built_in(name: &str, implementation: &dyn Any) -> Result<(), Reason> {
    match BUILT_IN.contains(&identity(name, implementation)) {
        true => Ok(()),
        false => Err(Reason::new(
            Code::UserFunction,
            format!("the function {name} is not DataFusion's own"),
        )),
    }
}
