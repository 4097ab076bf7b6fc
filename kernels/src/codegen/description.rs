//! The description of a fused kernel: a pure value that decides its source.
//!
//! It has the forms of columns and literals, but none of their memory or values. Those are fields of
//! the kernel's argument, so all batches and queries of one shape have equal descriptions.

use arrow::datatypes::DataType;

use super::AccumulatorKind;
use crate::column::Repr;
use crate::expr::{Arithmetic, Comparison, Failure, Function, Loop, Zeros};

/// An index into [`Description::nodes`].
pub(crate) type Id = usize;

/// An index into [`Description::fields`].
pub(crate) type FieldId = usize;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Description {
    /// The words of the argument that its expressions read.
    pub fields: Vec<FieldType>,
    /// Its expressions, each after its arguments.
    pub nodes: Vec<Node>,
    pub steps: Vec<Step>,
    pub sink: Sink,
}

impl Description {
    /// Returns the nodes that its steps and its sink take.
    pub fn roots(&self) -> Vec<Id> {
        let mut roots: Vec<Id> = self.steps.iter().filter_map(Step::value).copied().collect();
        match &self.sink {
            Sink::Discard => {}
            Sink::Collect(ids) | Sink::Write(ids) | Sink::WriteParts(ids) => roots.extend(ids),
            Sink::Aggregate(grouping, states) => {
                roots.extend(states.iter().flat_map(|state| &state.arguments));
                match grouping {
                    Grouping::None => {}
                    Grouping::Code { code, .. } => roots.push(*code),
                    Grouping::Keys(keys) => roots.extend(keys),
                }
            }
        }
        roots
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum FieldType {
    Value(Repr),
    /// A pointer to values that the kernel only reads.
    Input(Repr),
    /// A pointer to flags that it sets.
    Flags,
}

impl FieldType {
    pub fn c_type(self) -> String {
        match self {
            Self::Value(repr) => repr.to_string(),
            Self::Input(repr) => format!("const {repr}*"),
            Self::Flags => "u8*".into(),
        }
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub op: Operation,
    pub args: Vec<Id>,
    pub data_type: DataType,
    /// Whether it may fail or build a string, which counts only under the guard that it has.
    pub is_guarded: bool,
}

/// An [`Op`](crate::expr::Op), with fields in place of its data.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    Null,
    /// A value in this field, and in the next too if it takes 128 bits.
    Literal {
        field: FieldId,
        bound: u128,
    },
    Position {
        index: usize,
        nullable: bool,
    },
    Load(ColumnSlot),
    Decode {
        hints: FieldId,
        bound: u128,
    },
    Lookup(TableSlot),
    Retype,
    Cast(Failure),
    Arithmetic(Arithmetic),
    Negate,
    Compare(Comparison, Zeros),
    In {
        sorted: FieldId,
        count: FieldId,
    },
    Find {
        sorted: FieldId,
        count: FieldId,
    },
    And,
    Or,
    Not,
    IsNull,
    /// Its arguments are all that is computed ahead of it: the two ends of its range, the first state of a
    /// fold, and the parts of its body that are the same in every round.
    Loop(LoopBody),
    Variable,
    Case,
    Call(Function),
    Explained,
}

/// What a loop computes in each round, and the variables that it defines for that.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct LoopBody {
    pub kind: Loop,
    pub index: Id,
    pub state: Option<Id>,
    pub body: Id,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct VectorSlot {
    pub pointer: FieldId,
    pub stride: Option<FieldId>,
    pub repr: Repr,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ColumnSlot {
    pub values: VectorSlot,
    pub validity: Option<VectorSlot>,
    pub bound: u128,
}

/// A join's table.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum TableSlot {
    Direct {
        slots: FieldId,
        lowest: FieldId,
        span: FieldId,
    },
    /// `keys` read the build row that is at the position of a cursor of their own.
    Hashed {
        slots: FieldId,
        bits: FieldId,
        keys: Vec<Id>,
        nulls_match: bool,
    },
}

/// What a row goes through between its source and its sink. `Value` is an expression, and `Flags`
/// a byte for each of some rows.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Step<Value = Id, Flags = FieldId, Observer = ()> {
    /// Drops the row unless this is true.
    Filter(Value),
    /// Stores a row number, or null, as the next index of the row's cursor.
    Carry(Value),
    /// Sets the flag at this index, unless the index is null.
    SetFlag(Flags, Value),
    /// Computes a value only for the error that it may raise.
    Check(Value),
    /// Counts the rows that get this far.
    Observe(Observer),
}

impl<Value, Flags, Observer> Step<Value, Flags, Observer> {
    pub fn value(&self) -> Option<&Value> {
        match self {
            Self::Filter(value)
            | Self::Carry(value)
            | Self::SetFlag(_, value)
            | Self::Check(value) => Some(value),
            Self::Observe(_) => None,
        }
    }

    pub fn value_mut(&mut self) -> Option<&mut Value> {
        match self {
            Self::Filter(value)
            | Self::Carry(value)
            | Self::SetFlag(_, value)
            | Self::Check(value) => Some(value),
            Self::Observe(_) => None,
        }
    }
}

/// What becomes of the rows that pass every step.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) enum Sink {
    /// Nothing: the steps run for their effects.
    #[default]
    Discard,
    /// Each value is stored in a column, with the rows packed in order.
    Collect(Vec<Id>),
    /// The same, for steps that drop no rows, so that each row has its place already.
    Write(Vec<Id>),
    /// The same again, but one launch takes the arguments of many such kernels.
    WriteParts(Vec<Id>),
    Aggregate(Grouping, Vec<State>),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Grouping {
    /// All rows are one group.
    None,
    Code {
        /// This `UInt64` identifies a row's group.
        code: Id,
        /// Whether it is the number of one of a few records.
        are_few: bool,
    },
    Keys(Vec<Id>),
}

/// One accumulator of an aggregate.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct State {
    pub kind: AccumulatorKind,
    /// Its first word, counted from that of the kernel's first accumulator.
    pub word: usize,
    pub arguments: Vec<Id>,
}
