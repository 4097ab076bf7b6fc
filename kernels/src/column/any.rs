//! Columns as arguments of library kernels, in the form of `AnyColumn` in `any_column.cuh`.

use super::{Column, Repr, Vector};
use crate::device::{Argument, Field, abi};

impl Field for &Vector {
    const WORDS: usize = 2;

    fn bind(&self, argument: &mut Argument) {
        let flag = match self.repr {
            Repr::Int(_) => abi::FORM_SIGNED,
            Repr::Short(_) => abi::FORM_SHORT,
            Repr::Bits => abi::FORM_BITS,
            _ => 0,
        };
        (&self.buffer).bind(argument);
        (self.step() as u64 | ((self.repr.width() | flag) as u64) << 32).bind(argument);
    }
}

impl Field for &Column {
    const WORDS: usize = 2 * <&Vector>::WORDS + 1;

    fn bind(&self, argument: &mut Argument) {
        let kind = match Repr::of(&self.data_type) {
            Repr::Int(16) => abi::KIND_WIDE,
            Repr::Int(_) => abi::KIND_SIGNED,
            Repr::Float(4) => abi::KIND_F32,
            Repr::Float(_) => abi::KIND_F64,
            Repr::String => abi::KIND_STRING,
            _ => abi::KIND_UNSIGNED,
        };
        (&self.values).bind(argument);
        self.validity.as_ref().bind(argument);
        kind.bind(argument);
        argument.holds(&self.heaps);
    }
}
