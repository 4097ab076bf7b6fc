//! Splits a pipeline into its [`Description`], which decides the kernel, and its *inputs*: the
//! buffers and values that become that kernel's argument.

use foldhash::{HashMap, HashSet, HashSetExt};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::DataType;
use itertools::Itertools;

use super::{Pipeline, Step};
use crate::codegen::{
    ColumnSlot, Description, FieldId, FieldType, Form, Id, LoopBody, Node, Operation, Program,
    Sink, TableSlot, VectorSlot,
};
use crate::column::{
    Column, INLINE_BYTES, Repr, Vector, bound_of, encoded, scalar_bits, string_bits, strings,
};
use crate::device::Buffer;
use crate::error::Result;
use crate::expr::{Expr, JoinTable, Op, Parameter, SlotLayout};

/// What one field of a description is bound to.
pub(super) enum Input {
    Word(u64),
    Pointer(Buffer),
    Flags(Buffer),
    /// The address of these words, once they are uploaded.
    Table(Arc<[u64]>),
    /// The address of the bytes of this node, which is a long string literal.
    Bytes(Id, ArrayRef),
    /// A pointer to the values of this node, at their full width, so that any list of a type has one kernel.
    List(Id, ArrayRef),
    /// A parameter that has no value yet. Its form can be asked for, but a launch fails.
    Unknown(Arc<Parameter>),
}

#[derive(Default)]
pub(crate) struct Describer {
    description: Description,
    /// The input of each field, and the expression of each node.
    inputs: Vec<Input>,
    exprs: Vec<Expr>,
    /// The node of each expression, by its identity.
    ids: HashMap<usize, Id>,
}

/// A pipeline and its sink, with the program that runs them.
pub(crate) struct Described<'a> {
    pub(super) pipeline: &'a Pipeline,
    pub program: Arc<Program>,
    pub(super) inputs: Vec<Input>,
    pub(super) exprs: Vec<Expr>,
}

impl Pipeline {
    /// Describes the pipeline's steps, and the sink that `sink` makes of any further expressions.
    pub(crate) fn describe(
        &self,
        sink: impl FnOnce(&mut Describer) -> Result<Sink>,
    ) -> Result<Described<'_>> {
        let mut describer = Describer::default();
        describer.description.steps =
            self.steps.iter().map(|step| describer.step(step)).try_collect()?;
        describer.description.sink = sink(&mut describer)?;
        let Describer { description, inputs, exprs, .. } = describer;
        Ok(Described { pipeline: self, program: Program::of(description), inputs, exprs })
    }

    /// Returns the forms that `exprs` would be stored in. Nothing is compiled.
    pub(crate) fn forms_of(exprs: &[Expr]) -> Result<Vec<Form>> {
        let nothing = Self::nothing();
        Ok(nothing
            .describe(|describer| describer.nodes(exprs).map(Sink::Write))?
            .program
            .forms
            .clone())
    }
}

impl Describer {
    pub fn nodes(&mut self, exprs: &[Expr]) -> Result<Vec<Id>> {
        exprs.iter().map(|expr| self.node(expr)).collect()
    }

    pub fn node(&mut self, expr: &Expr) -> Result<Id> {
        if let Some(&id) = self.ids.get(&expr.identity()) {
            return Ok(id);
        } else if expr.is_deferred() {
            return self.node(&expr.0.args[0]);
        }
        let (mut args, data_type) = (self.nodes(&expr.0.args)?, expr.data_type().clone());
        let op = match &expr.0.op {
            Op::Input(_) | Op::Leaf(_) | Op::Item => {
                unreachable!("inputs are bound before a pipeline is described")
            }
            Op::Deferred => unreachable!("it was described as its part"),
            Op::Nested => unreachable!("a sink takes the leaves of a nested value"),
            Op::Late(_) => unreachable!("late columns are collected before anything reads them"),
            Op::Constant(value) => self.literal(&data_type, value)?,
            Op::Parameter(parameter) => match parameter() {
                Ok(value) => self.literal(&data_type, &value)?,
                Err(_) => self.unknown(&data_type, parameter),
            },
            Op::Table(words) => {
                let repr = Repr::UInt(8);
                let field = self.field(FieldType::Value(repr), Input::Table(words.clone()));
                Operation::Literal { field, bound: repr.loosest() }
            }
            Op::Load(column) => Operation::Load(self.column(column)),
            Op::Decode(column) => Operation::Decode {
                hints: self
                    .field(FieldType::Input(Repr::UInt(8)), Input::Pointer(column.hints.clone())),
                bound: Repr::class_of(&data_type, column.bound),
            },
            Op::Lookup(table) => Operation::Lookup(self.table(table)?),
            Op::In(list) => Operation::In {
                sorted: self.list(list).pointer,
                count: self.word(Repr::UInt(4), list.len() as u64),
            },
            Op::Find(list) => Operation::Find {
                sorted: self.list(list).pointer,
                count: self.word(Repr::UInt(4), list.len() as u64),
            },
            Op::Element(list) => {
                let bound =
                    Repr::class_of(&data_type, bound_of(&data_type, std::slice::from_ref(list))?);
                Operation::Load(ColumnSlot { values: self.list(list), validity: None, bound })
            }
            &Op::Position { index, nullable } => Operation::Position { index, nullable },
            Op::Retype => Operation::Retype,
            &Op::Cast(failure) => Operation::Cast(failure),
            &Op::Arithmetic(op) => Operation::Arithmetic(op),
            Op::Negate => Operation::Negate,
            &Op::Compare(comparison, zeros) => Operation::Compare(comparison, zeros),
            Op::And => Operation::And,
            Op::Or => Operation::Or,
            Op::Not => Operation::Not,
            Op::IsNull => Operation::IsNull,
            &Op::Loop(kind) => {
                let (index, body, state) = (args[2], args[3], args.get(4).copied());
                args = expr.loop_operands().into_iter().map(|own| self.node(own)).try_collect()?;
                Operation::Loop(LoopBody { kind, index, state, body })
            }
            Op::Variable => Operation::Variable,
            Op::Case => Operation::Case,
            Op::Call(function) => Operation::Call(function.clone()),
            Op::Explained(_) => Operation::Explained,
        };
        let (id, is_guarded) = (self.exprs.len(), expr.0.can_fail || expr.0.builds_string);
        self.description.nodes.push(Node { op, args, data_type, is_guarded });
        self.exprs.push(expr.clone());
        self.ids.insert(expr.identity(), id);
        Ok(id)
    }

    fn step(&mut self, step: &Step) -> Result<crate::codegen::Step> {
        use crate::codegen::Step::*;
        Ok(match step {
            Filter(condition) => Filter(self.node(condition)?),
            Carry(index) => Carry(self.node(index)?),
            SetFlag(flags, index) => SetFlag(
                self.field(FieldType::Flags, Input::Flags(flags.clone())),
                self.node(index)?,
            ),
            Check(value) => Check(self.node(value)?),
            Observe(_) => Observe(()),
        })
    }

    fn field(&mut self, field: FieldType, input: Input) -> FieldId {
        self.description.fields.push(field);
        self.inputs.push(input);
        self.inputs.len() - 1
    }

    fn word(&mut self, repr: Repr, bits: u64) -> FieldId {
        self.field(FieldType::Value(repr), Input::Word(bits))
    }

    fn literal(&mut self, data_type: &DataType, value: &ArrayRef) -> Result<Operation> {
        if value.logical_null_count() > 0 {
            return Ok(Operation::Null);
        }
        let value = encoded(value)?;
        let string = (Repr::of(data_type) == Repr::String).then(|| strings(&value).bytes(0));
        let (bits, bound) = match string {
            Some(bytes) => (string_bits(bytes, 0), bytes.len() as u128),
            None => (scalar_bits(&value) as u128, scalar_bits(&value).unsigned_abs()),
        };
        let (is_long, bound) =
            (string.is_some() && bound > INLINE_BYTES, Repr::class_of(data_type, bound));
        let repr = Repr::in_register(data_type, bound);
        if repr.width() <= 8 {
            return Ok(Operation::Literal { field: self.word(repr, bits as u64), bound });
        }
        let field = self.word(Repr::UInt(8), bits as u64);
        let high = if is_long {
            Input::Bytes(self.exprs.len(), value)
        } else {
            Input::Word((bits >> 64) as u64)
        };
        self.field(FieldType::Value(Repr::UInt(8)), high);
        Ok(Operation::Literal { field, bound })
    }

    fn unknown(&mut self, data_type: &DataType, parameter: &Arc<Parameter>) -> Operation {
        let bound = Repr::class_of(data_type, i32::MAX as u128);
        let repr = Repr::in_register(data_type, bound);
        let words = if repr.width() <= 8 { vec![repr] } else { vec![Repr::UInt(8); 2] };
        let fields = words
            .into_iter()
            .map(|repr| self.field(FieldType::Value(repr), Input::Unknown(parameter.clone())));
        Operation::Literal { field: fields.collect_vec()[0], bound }
    }

    fn list(&mut self, values: &ArrayRef) -> VectorSlot {
        let repr = match Repr::of(values.data_type()) {
            Repr::Bool => Repr::Bits,
            full => full,
        };
        let pointer =
            self.field(FieldType::Input(repr), Input::List(self.exprs.len(), values.clone()));
        VectorSlot { pointer, stride: None, repr }
    }

    fn vector(&mut self, vector: &Vector) -> VectorSlot {
        VectorSlot {
            pointer: self
                .field(FieldType::Input(vector.repr), Input::Pointer(vector.buffer.clone())),
            stride: vector.stride.map(|stride| self.word(Repr::UInt(4), stride as u64)),
            repr: vector.repr,
        }
    }

    fn column(&mut self, column: &Column) -> ColumnSlot {
        ColumnSlot {
            values: self.vector(&column.values),
            validity: column.validity.as_ref().map(|validity| self.vector(validity)),
            bound: Repr::class_of(&column.data_type, column.bound),
        }
    }

    fn table(&mut self, table: &JoinTable) -> Result<TableSlot> {
        let slots = self.vector(&table.slots).pointer;
        Ok(match table.layout {
            SlotLayout::Direct { lowest, span } => TableSlot::Direct {
                slots,
                lowest: self.word(Repr::Int(8), lowest as u64),
                span: self.word(Repr::UInt(8), span as u64),
            },
            SlotLayout::Hashed { bits } => TableSlot::Hashed {
                slots,
                bits: self.word(Repr::UInt(4), bits.into()),
                keys: self.nodes(&table.keys.iter().cloned().map(Expr::stored).collect_vec())?,
                nulls_match: table.nulls_match,
            },
        })
    }
}

/// Returns the nodes that the bytes of a string may come from: its own, and those of the strings
/// that it is chosen from, cut from or built from.
pub(super) fn string_sources(expr: &Expr) -> Vec<&Expr> {
    let (mut pending, mut seen, mut sources) = (vec![expr], HashSet::new(), Vec::new());
    while let Some(expr) = pending.pop() {
        if Repr::of(expr.data_type()) == Repr::String && seen.insert(expr.identity()) {
            sources.push(expr);
            match expr.0.op {
                Op::Explained(_) => pending.extend(expr.0.args.last()),
                Op::Deferred => pending.extend(expr.0.args.first()),
                _ => pending.extend(&expr.0.args),
            }
        }
    }
    sources
}
