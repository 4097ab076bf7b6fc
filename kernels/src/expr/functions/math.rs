//! Maths and bit operations.

use super::Builder;

pub(super) const FUNCTIONS: &[(&str, Builder)] = &[];
