//! The leaves of an expression: literals, columns and the row's position.

use arrow::datatypes::DataType;

use super::{ColumnSlot, Emitter, FieldId, Value, VectorSlot, Word};
use crate::column::Repr;

impl Emitter<'_, '_> {
    pub(super) fn position(&mut self, index: usize, nullable: bool) -> Value {
        let cursor = self.cutter.as_ref().map(|cutter| cutter.cursor[index].clone());
        let code = cursor.unwrap_or_else(|| format!("at.index[{index}]"));
        let valid = nullable.then(|| format!("({code} != NONE)"));
        Value { code, valid, repr: Repr::UInt(4), bound: u32::MAX.into() }
    }

    pub(super) fn null(&mut self, data_type: &DataType) -> Value {
        let repr = Repr::in_register(data_type, 0);
        let code = self.constant(repr, format_args!("{repr}{{}}"), 0);
        Value { code, valid: Some(self.constant(Repr::Bool, false, 0)), repr, bound: 0 }
    }

    pub(super) fn literal(&mut self, data_type: &DataType, field: FieldId, bound: u128) -> Value {
        let (repr, high) = (Repr::in_register(data_type, bound), field + 1);
        let (code, high) = match repr {
            Repr::String => (format!("String{{a{field}, a{high}}}"), Word::Field(high)),
            Repr::Int(16) => (format!("join_words(a{field}, a{high})"), Word::Field(high)),
            _ => (format!("a{field}"), Word::Constant(0)),
        };
        Value {
            code: self.uniform(repr, code, [Word::Field(field), high]),
            valid: None,
            repr,
            bound,
        }
    }

    /// Returns C++ for the row number in `index`.
    fn row_number(&mut self, index: &Value) -> String {
        let own = self.cutting().and_then(|cutter| cutter.source_row_for(&index.code));
        own.map_or_else(|| self.named(Repr::UInt(4), index.code.clone()), String::from)
    }

    pub(super) fn load(
        &mut self,
        data_type: &DataType,
        column: &ColumnSlot,
        index: &Value,
    ) -> Value {
        let repr = Repr::in_register(data_type, column.bound);
        let code = self.read(column.values, index, repr);
        let valid = column.validity.map(|validity| self.read(validity, index, Repr::Bool));
        Value { code, valid: valid.or_else(|| index.valid.clone()), repr, bound: column.bound }
    }

    /// It ignores the guard, since the value is computed once for all guards.
    pub(super) fn decode(
        &mut self,
        data_type: &DataType,
        hints: FieldId,
        bound: u128,
        row: &Value,
    ) -> Value {
        self.generator.include("decode_row(", "parquet.cuh");
        let (repr, number) = (Repr::in_register(data_type, bound), self.row_number(row));
        let (valid, code) = (row.valid_or_true(), self.declare(repr.into(), "{}"));
        self.fail_if(format!("{valid} && !decode_row(a{hints}, {number}, {code})"));
        Value { code, valid: row.valid.clone(), repr, bound }
    }

    /// Loads the value at `index`, or zero if the index is null.
    fn read(&mut self, vector: VectorSlot, index: &Value, repr: Repr) -> String {
        self.loaded_bytes += vector.repr.width();
        let stride = vector.stride.map(|stride| format!(", a{stride}")).unwrap_or_default();
        let load = format!("load(a{}{stride}, {})", vector.pointer, self.row_number(index));
        match &index.valid {
            Some(valid) => self.define(repr, format_args!("{valid} ? ({repr}){load} : {repr}{{}}")),
            None => self.define(repr, load),
        }
    }

    pub(super) fn find(&mut self, sorted: FieldId, count: FieldId, value: &Value) -> Value {
        self.has_branches = true;
        let search = format!(
            "{} ? index_in(a{sorted}, a{count}, {}) : NONE",
            value.valid_or_true(),
            value.code
        );
        let index = self.number(Repr::UInt(4), search, None, u32::MAX.into());
        Value { valid: Some(format!("({} != NONE)", index.code)), ..index }
    }

    pub(super) fn contains(&mut self, sorted: FieldId, count: FieldId, value: &Value) -> Value {
        self.has_branches = true;
        self.flag(
            format_args!("contains(a{sorted}, a{count}, {})", value.code),
            value.valid.clone(),
        )
    }
}
