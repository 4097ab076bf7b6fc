//! Constructors for the expressions that operators build themselves, whose types need no check.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, ArrowPrimitiveType, BooleanArray, PrimitiveArray, new_null_array,
};
use arrow::datatypes::{DataType, UInt32Type};

use super::{Arithmetic, Comparison, Expr, Function, Op, Zeros};
use crate::column::{Batch, Column, Repr, head_type, leaves, scalar_bits, strings};
use crate::device::Buffer;

impl Expr {
    pub(crate) fn column(index: usize, data_type: &DataType) -> Self {
        Self::new(Op::Input(index), vec![], data_type.clone())
    }

    /// Returns its value, if it is a constant string.
    pub(crate) fn as_string(&self) -> Option<&str> {
        let string = self
            .as_constant()
            .filter(|string| string.data_type().is_string() && string.is_valid(0))?;
        str::from_utf8(strings(string).bytes(0)).ok()
    }

    /// Returns its value, if it is a constant integer.
    pub(crate) fn as_integer(&self) -> Option<i128> {
        let is_integer = |value: &&ArrayRef| value.data_type().is_integer() && value.is_valid(0);
        self.as_constant().filter(is_integer).map(|value| scalar_bits(value))
    }

    pub(crate) fn constant(value: ArrayRef) -> Self {
        let data_type = value.data_type().clone();
        Self::new(Op::Constant(value), vec![], data_type)
    }

    /// Returns a `UInt64` that is the address of `words` on the device.
    pub(crate) fn table(words: Arc<[u64]>) -> Self {
        Self::new(Op::Table(words), vec![], DataType::UInt64)
    }

    pub(crate) fn number<T: ArrowPrimitiveType>(value: T::Native) -> Self {
        Self::constant(Arc::new(PrimitiveArray::<T>::from_value(value, 1)))
    }

    pub(crate) fn index(value: usize) -> Self {
        Self::number::<UInt32Type>(value as u32)
    }

    /// Returns a boolean literal.
    pub fn boolean(value: bool) -> Self {
        Self::constant(Arc::new(BooleanArray::from(vec![value])))
    }

    /// Returns a null of a type that has passed [`check_type`](crate::column::check_type).
    pub fn null(data_type: &DataType) -> Self {
        let leaves = leaves(data_type).into_iter();
        Self::nested(
            leaves.map(|leaf| Self::constant(new_null_array(&leaf.data_type, 1))).collect(),
            data_type,
        )
    }

    /// Returns the row's position in its source, as a `UInt32`.
    pub(crate) fn position() -> Self {
        Self::new(Op::Position { index: 0, nullable: false }, vec![], DataType::UInt32)
    }

    pub(crate) fn load(mut column: Column, index: &Expr) -> Self {
        // In a batch, a nested type marks a first leaf. A collect may pass this one on without the others.
        column.data_type = head_type(&column.data_type).clone();
        let data_type = column.data_type.clone();
        Self::new(Op::Load(column), vec![index.clone()], data_type)
    }

    pub(crate) fn stored(column: Column) -> Self {
        Self::load(column, &Self::position())
    }

    /// Returns the column, if this reads one at the row's own position, as [`Self::stored`] does.
    pub(crate) fn as_stored(&self) -> Option<&Column> {
        match &self.0.op {
            Op::Load(column) if matches!(self.0.args[0].0.op, Op::Position { index: 0, .. }) => {
                Some(column)
            }
            _ => None,
        }
    }

    /// Returns the column that this reads, and the stored column of row numbers that it reads
    /// through if there is one.
    pub(crate) fn as_gather(&self) -> Option<(&Column, Option<&Column>)> {
        match (&self.0.op, self.as_stored()) {
            (_, Some(column)) => Some((column, None)),
            (Op::Load(column), _) => Some((column, Some(self.0.args[0].as_stored()?))),
            _ => None,
        }
    }

    /// Returns two values between which all of its own lie, if it reads a column that has them.
    pub(crate) fn range(&self) -> Option<[i128; 2]> {
        match &self.0.op {
            Op::Load(column) => column.range,
            Op::Decode(column) => column.range,
            Op::Explained(_) => self.0.args.last()?.range(),
            _ => None,
        }
    }

    /// Returns an upper bound on its number of distinct values, null included.
    pub(crate) fn max_distinct(&self) -> usize {
        match &self.0.op {
            Op::Load(column) => column.max_distinct().saturating_add(1),
            Op::Retype => self.0.args[0].max_distinct(),
            _ => usize::MAX,
        }
    }

    pub(crate) fn retyped(self, data_type: &DataType) -> Self {
        Self::new(Op::Retype, vec![self], data_type.clone())
    }

    /// Calls a function of the common header that cannot fail.
    pub(crate) fn call(function: impl Into<String>, args: Vec<Expr>, data_type: DataType) -> Self {
        Function::common(function).of(args, data_type)
    }

    /// Applies `op` to two operands of one type, which the result has too.
    pub(crate) fn combine(self, op: Arithmetic, other: Expr) -> Self {
        let data_type = self.data_type().clone();
        Self::new(Op::Arithmetic(op), vec![self, other], data_type)
    }

    /// Compares two operands of one type.
    pub(crate) fn is(self, comparison: Comparison, other: Expr) -> Self {
        Self::new(Op::Compare(comparison, Zeros::Distinct), vec![self, other], DataType::Boolean)
    }

    /// Returns `self` where `condition` is true, and else `otherwise`, which has the same type.
    pub(crate) fn when(self, condition: Expr, otherwise: Expr) -> Self {
        let data_type = self.data_type().clone();
        Self::new(Op::Case, vec![condition, self, otherwise], data_type)
    }

    /// Returns `self` where `condition` is true, and else null. It raises no error in the other
    /// rows.
    pub fn only_when(self, condition: Expr) -> Self {
        let null = Self::null(self.data_type());
        self.when(condition, null)
    }

    /// Like [`Self::only_when`], if `may_be_null`. Otherwise the condition is known to hold.
    pub(crate) fn only_if(self, may_be_null: bool, condition: impl FnOnce() -> Expr) -> Self {
        if may_be_null { self.only_when(condition()) } else { self }
    }

    /// Reads the flag byte at `index` of `flags`. A null index gives false.
    pub(crate) fn is_set(flags: &Buffer, index: &Self) -> Self {
        Self::load(Column::from_buffer(DataType::Boolean, flags), index)
            .is(Comparison::NotDistinct, Self::boolean(true))
    }

    /// Normalises `-0.0` to `0.0`.
    pub(crate) fn with_plain_zero(self) -> Self {
        match self.data_type().clone() {
            float if float.is_floating() => Self::call("plain_zero", vec![self], float),
            _ => self,
        }
    }

    pub(crate) fn or_if_null(self, otherwise: Expr) -> Self {
        otherwise.when(self.clone().is_null(), self)
    }

    /// Adds two numbers of one type.
    pub(crate) fn plus(self, other: Expr) -> Self {
        self.combine(Arithmetic::Add, other)
    }

    pub(crate) fn minus(self, other: Expr) -> Self {
        self.combine(Arithmetic::Subtract, other)
    }

    pub(crate) fn least(self, other: Expr) -> Self {
        Self::call("least<u32>", vec![self, other], DataType::UInt32)
    }

    pub(crate) fn greatest(self, other: Expr) -> Self {
        Self::call("greatest<u32>", vec![self, other], DataType::UInt32)
    }

    /// Converts a number with an unchecked C++ cast. It must be known to fit.
    pub(crate) fn converted(self, to: DataType) -> Self {
        Self::call(Repr::of(&to).to_string(), vec![self], to)
    }
}

/// Reads a row of a [`Batch`] in an expression.
pub(crate) trait RowAt {
    /// Returns one expression for each column: its value in row `index`.
    fn at(&self, index: &Expr) -> Vec<Expr>;
}

impl RowAt for Batch {
    fn at(&self, index: &Expr) -> Vec<Expr> {
        self.leaves().map(|leaves| Expr::load_leaves(leaves, index)).collect()
    }
}
