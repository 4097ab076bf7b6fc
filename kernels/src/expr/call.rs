//! Calls of device functions.

use std::sync::Arc;

use arrow::datatypes::DataType;

use super::{Expr, Failure, Op};

/// Describes a device function in `cuda/`. A call returns null if any argument is null.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Function {
    pub header: &'static str,
    pub name: String,
    pub failure: Option<Failure>,
    pub bound: Option<u128>,
    pub builds_string: bool,
    pub is_superlinear: bool,
    /// The source of a user's function, which follows the header.
    pub definition: Option<Arc<str>>,
}

impl Function {
    /// The header that every fused kernel includes.
    pub const COMMON: &str = "pipeline.cuh";

    /// Names a function in `header`, which only the kernels that call it include.
    pub fn new(header: &'static str, name: impl Into<String>) -> Self {
        Self {
            header,
            name: name.into(),
            failure: None,
            bound: None,
            builds_string: false,
            is_superlinear: false,
            definition: None,
        }
    }

    /// Names a function in [`Self::COMMON`].
    pub fn common(name: impl Into<String>) -> Self {
        Self::new(Self::COMMON, name)
    }

    /// Declares that the function can fail. It then takes its result as a last argument, and
    /// returns false on failure.
    pub fn failing(self, failure: Failure) -> Self {
        Self { failure: Some(failure), ..self }
    }

    /// Declares that no result has a greater magnitude or length than `bound`.
    pub fn bounded(self, bound: u128) -> Self {
        Self { bound: Some(bound), ..self }
    }

    /// Declares that the function builds a string or needs scratch memory, and so takes an `Arena`
    /// first. Without this, a string result must be a slice of the first argument.
    pub fn building_string(self) -> Self {
        Self { builds_string: true, ..self }
    }

    /// Declares that its time grows with the product of its arguments' sizes. It then takes a
    /// `Deadline` first, or after its `Arena`.
    pub fn superlinear(self) -> Self {
        Self { is_superlinear: true, ..self }
    }

    pub fn of(self, args: Vec<Expr>, result: DataType) -> Expr {
        Expr::new(Op::Call(self), args, result)
    }
}
