//! Keeps our extension traits from being implemented elsewhere, so that they can gain methods.

use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{DataFrame, SessionContext};

pub trait Sealed {}

impl Sealed for DataFrame {}
impl Sealed for SessionContext {}
impl Sealed for SessionStateBuilder {}
