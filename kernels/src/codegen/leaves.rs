//! The leaves of an expression: literals, columns and the row's position.

use arrow::datatypes::DataType;

use super::{ColumnSlot, Emitter, FieldId, Value, VectorSlot};
use crate::column::Repr;

pub(super) fn position(index: usize, nullable: bool) -> Value {
    let code = format!("at.index[{index}]");
    let valid = nullable.then(|| format!("({code} != NONE)"));
    Value { code, valid, repr: Repr::UInt(4), bound: u32::MAX.into() }
}

impl Emitter<'_, '_> {
    pub(super) fn literal(&mut self, data_type: &DataType, field: FieldId, bound: u128) -> Value {
        let (repr, high) = (Repr::in_register(data_type, bound), field + 1);
        let code = match repr {
            Repr::String => self.define(repr, format_args!("{{a{field}, a{high}}}")),
            Repr::Int(16) => self.define(repr, format_args!("join_words(a{field}, a{high})")),
            _ => format!("a{field}"),
        };
        Value { code, valid: None, repr, bound }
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
        self.generator.headers.insert("parquet.cuh");
        let value =
            self.number(Repr::in_register(data_type, bound), "{}", row.valid.clone(), bound);
        let (valid, row) = (row.valid_or_true(), &row.code);
        self.fail_if(format_args!("{valid} && !decode_row(a{hints}, {row}, {})", value.code));
        value
    }

    /// Loads the value at `index`, or zero if the index is null.
    fn read(&mut self, vector: VectorSlot, index: &Value, repr: Repr) -> String {
        self.loaded_bytes += vector.repr.width();
        let stride = vector.stride.map(|stride| format!(", a{stride}")).unwrap_or_default();
        let load = format!("load(a{}{stride}, {})", vector.pointer, index.code);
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
