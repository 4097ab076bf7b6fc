//! Columns as arguments of library kernels, in the form of `AnyColumn` in `any_column.cuh`.

use super::{Column, Repr, Vector};
use crate::device::{Argument, Field, abi};

impl Repr {
    /// Returns its `form` in an `AnyVector`.
    pub fn form(self) -> u64 {
        let flag = match self {
            Self::Int(_) => abi::FORM_SIGNED,
            Self::Short(_) => abi::FORM_SHORT,
            Self::Bits => abi::FORM_BITS,
            _ => 0,
        };
        (self.width() | flag) as u64
    }

    /// Returns the `kind` of an `AnyColumn` whose full-width form this is.
    pub fn kind(self) -> u64 {
        let kind = match self {
            Self::Int(16) => abi::KIND_WIDE,
            Self::Int(_) => abi::KIND_SIGNED,
            Self::Float(4) => abi::KIND_F32,
            Self::Float(_) => abi::KIND_F64,
            Self::String => abi::KIND_STRING,
            _ => abi::KIND_UNSIGNED,
        };
        kind as u64
    }
}

impl Field for &Vector {
    const WORDS: usize = 2;

    fn bind(&self, argument: &mut Argument) {
        (&self.buffer).bind(argument);
        (self.step() as u64 | self.repr.form() << 32).bind(argument);
    }
}

impl Field for &Column {
    const WORDS: usize = 2 * <&Vector>::WORDS + 1;

    fn bind(&self, argument: &mut Argument) {
        (&self.values).bind(argument);
        self.validity.as_ref().bind(argument);
        Repr::of(&self.data_type).kind().bind(argument);
        argument.holds(&self.heaps);
    }
}
