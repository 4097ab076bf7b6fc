//! The general tier, which runs a [`Description`] on kernels that depend on no query.
//!
//! The emitter that writes a fused kernel's methods also writes this tier. Here each statement that it
//! emits becomes a *primitive*: a loop over many rows, whose variables are temporary columns. So both
//! tiers have the same widths, guards and errors, and no function is written twice.
//!
//! ```text
//!  fused      i64 v0 = load(a0, at.index[0]);  bool v1 = v0 < a1;  alive &= v1;
//!
//!  general    [&](i64& v0, const i16* const& a1, SourceRow r2) { v0 = load(a1, r2); }
//!             [&](bool& v0, i64 v1, i64 v2) { v0 = v1 < v2; }
//!             select_rows
//! ```
//!
//! A primitive depends only on an operation and its physical types. Literals and constants are operands,
//! and validity is computed by statements of its own. A call is one statement, and so is a loop with its
//! body. A filter ends with a selection, which compacts the cursors. One sink then takes the temporaries.
//!
//! The device side is `primitive.cuh`, `store_rows.cuh` and `accumulate_rows.cuh`.

mod catalog;
mod cutter;
mod sinks;

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;

use super::program::Generator;
use super::{Description, Emitter, FieldId, Id, Operation, Step, Value, VectorSlot};
use crate::column::Repr;
use crate::device::{Argument, Buffer, Field, Fields, List, Source, fields};
pub(crate) use catalog::{CORE_PRIMITIVES, OTHER_PRIMITIVES};
use cutter::Statement;
pub(super) use cutter::{Cutter, VariableType};
pub(crate) use sinks::{COMMON_SINKS, OTHER_SINKS};

/// Where a word of a kernel's argument comes from.
#[derive(Clone, Copy)]
pub(crate) enum Word {
    Constant(u64),
    /// A field of the fused kernel. Those of its sink follow the description's.
    Field(FieldId),
    /// The address of the temporary column with this number.
    Temporary(usize),
}

/// The words of an [`OperandFields`], in order.
pub(crate) type Operand = [Word; 4];

const ZERO: Word = Word::Constant(0);

/// What the words of one launch are read from.
pub(crate) struct Binding<'a> {
    pub fused: &'a Argument,
    /// The address of each temporary.
    pub temporaries: Vec<u64>,
}

pub(crate) struct Bound<'a>(pub Word, pub &'a Binding<'a>);

impl Field for Bound<'_> {
    fn bind(&self, argument: &mut Argument) {
        match self.0 {
            Word::Constant(bits) => bits.bind(argument),
            Word::Field(field) => {
                argument.copy_word(self.1.fused, super::SourceFields::WORDS + field)
            }
            Word::Temporary(number) => self.1.temporaries[number].bind(argument),
        }
    }
}

fields! {
    /// A temporary column, or else 128 bits that are the same for every row. Some primitives use the spare
    /// words for their other arguments.
    pub(crate) struct OperandFields {
        address: Bound<'a> = "u64",
        low: Bound<'a> = "u64",
        high: Bound<'a> = "u64",
        /// As for an `AnyVector`.
        form: Bound<'a> = "u64",
    }
}

fields! {
    /// The fields that follow the [`SourceFields`](super::SourceFields) in every kernel of this tier.
    pub(crate) struct GeneralFields {
        /// The rows in a tile, as in the fused kernel, whose tickets may lead or follow this one's.
        tile: usize = "u32",
        first_tile: usize = "u32",
        end_tile: usize = "u32",
        /// `KEPT_WORDS` for each segment.
        kept: u64 = "u32*",
        is_selected: bool = "bool",
        variant: usize = "u32",
        counters: usize = "u32",
        /// For a sink that calls the primitives: each one's entry point, and then its argument.
        calls: Option<&'a Buffer> = "const u64*",
        call_count: usize = "u32",
        call_words: usize = "u32",
        operands: List<OperandFields<'a>> = "Operand",
    }
}

/// A primitive or a sink, with its operands.
pub(crate) struct Call {
    pub source: Arc<Source>,
    pub variant: usize,
    pub operands: Vec<Operand>,
    /// Whether a selection has come before it.
    pub is_selected: bool,
    pub has_atomics: bool,
}

/// The kernels that run a description in this tier.
pub(crate) struct Sequence {
    pub primitives: Vec<Call>,
    pub sink: Call,
    /// The words that follow the sink's [`GeneralFields`].
    pub sink_fields: Vec<Word>,
    /// Where each temporary starts, in bytes for each row. Those that are not live together share memory.
    pub offsets: Vec<usize>,
    pub row_bytes: usize,
    /// As for a [`Program`](super::Program).
    pub failures: Vec<Option<Id>>,
}

impl Sequence {
    pub(super) fn of(description: &Description) -> Self {
        let mut generator = Generator::new(description);
        let mut emitter =
            Emitter { cutter: Some(Cutter::default()), ..Emitter::new(&mut generator) };
        emitter.cut_steps();
        let (sink, sink_fields) = emitter.cut_sink();
        let Cutter { statements, widths, .. } = emitter.cutter.expect("it was set above");
        let statements = live(statements, &sink);
        let (offsets, row_bytes) = lay_out(&statements, &sink, &widths);
        let primitives = statements.into_iter().map(catalog::call_of).collect();
        Self { primitives, sink, sink_fields, offsets, row_bytes, failures: generator.failures }
    }

    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        let all = self.primitives.iter().chain([&self.sink]).map(|call| &call.source);
        all.unique_by(|source| Arc::as_ptr(source)).map(Arc::as_ref)
    }
}

/// Returns the declarations that every `P` of this tier starts with, and their words.
fn common_fields() -> (String, usize) {
    use super::SourceFields;
    (
        SourceFields::declaration() + &GeneralFields::declaration(),
        SourceFields::WORDS + GeneralFields::WORDS,
    )
}

fn temporaries_in(operands: &[Operand]) -> impl Iterator<Item = usize> {
    operands.iter().flatten().filter_map(|word| match word {
        Word::Temporary(number) => Some(*number),
        _ => None,
    })
}

/// Drops the statements whose results nothing reads, such as guards that no failure needs.
fn live(statements: Vec<Statement>, sink: &Call) -> Vec<Statement> {
    let mut read: foldhash::HashSet<usize> = temporaries_in(&sink.operands).collect();
    let is_live = |statement: &Statement| {
        let is_live =
            statement.has_effect || statement.results.iter().any(|result| read.contains(result));
        read.extend(temporaries_in(&statement.operands).filter(|_| is_live));
        is_live
    };
    let mut live = statements.into_iter().rev().filter(is_live).collect_vec();
    live.reverse();
    live
}

/// Returns each temporary's offset, and the bytes of them all. A result takes the memory that was freed last,
/// which is the likeliest to be in a cache.
fn lay_out(statements: &[Statement], sink: &Call, widths: &[usize]) -> (Vec<usize>, usize) {
    let mut last_uses = vec![0; widths.len()];
    let operands = statements.iter().map(|statement| &statement.operands).chain([&sink.operands]);
    for (index, operands) in operands.enumerate() {
        temporaries_in(operands).for_each(|number| last_uses[number] = index);
    }
    let (mut offsets, mut row_bytes) = (vec![0; widths.len()], 0);
    let mut free: HashMap<usize, Vec<usize>> = HashMap::new();
    for (index, statement) in statements.iter().enumerate() {
        for &result in &statement.results {
            offsets[result] =
                free.get_mut(&widths[result]).and_then(Vec::pop).unwrap_or_else(|| {
                    row_bytes += widths[result];
                    row_bytes - widths[result]
                });
        }
        for done in
            temporaries_in(&statement.operands).unique().filter(|&own| last_uses[own] == index)
        {
            free.entry(widths[done]).or_default().push(offsets[done]);
        }
    }
    (offsets, row_bytes)
}

impl Emitter<'_, '_> {
    fn cutter(&mut self) -> &mut Cutter {
        self.cutter.as_mut().expect("this is the general tier")
    }

    /// Cuts the steps. As in a fused kernel, cheap filters share one selection.
    fn cut_steps(&mut self) {
        let position = self.define(Repr::UInt(4), cutter::SOURCE_ROW);
        self.cutter().cursor.push(position);
        let (mut alive, mut counters, mut needs_counter) = (None, 0, false);
        for step in &self.generator.description.steps {
            let needs_selection = match *step {
                Step::Filter(id) | Step::Carry(id) => {
                    self.should_drop_before(id)
                        || (self.node(id).is_guarded && !self.values.contains_key(&id))
                }
                _ => true,
            };
            if let Some(alive) = alive.take_if(|_| needs_selection) {
                self.select(alive, counters);
            }
            match *step {
                Step::Filter(condition) => {
                    let holds = self.value(condition).holds();
                    let holds = Some(self.named(Repr::Bool, holds));
                    alive = self.all([&alive, &holds]);
                    (self.has_pending_return, needs_counter) = (true, true);
                }
                Step::Carry(index) => {
                    let Value { code, valid, .. } = self.value(index);
                    let code =
                        valid.map_or(code.clone(), |valid| format!("{valid} ? {code} : NONE"));
                    let carried = self.temporary(Repr::UInt(4), code);
                    self.cutter().cursor.push(carried);
                }
                Step::SetFlag(flags, index) => {
                    let Value { code, valid, .. } = self.value(index);
                    let valid = self.condition(valid);
                    self.line(format_args!("if ({valid}) set_flag(a{flags}, {code});"));
                    self.end_statement();
                }
                Step::Check(value) => drop(self.value(value)),
                Step::Observe(()) => counters += usize::from(std::mem::take(&mut needs_counter)),
            }
        }
        alive.into_iter().for_each(|alive| self.select(alive, counters));
    }

    /// Keeps the rows that are `alive`. No value so far is in its row's place any more.
    fn select(&mut self, alive: String, counter: usize) {
        let alive = self.temporary(Repr::Bool, alive);
        let [votes, ..] = self.cutter().operand(&alive);
        let mut operands = vec![[votes, Word::Constant(counter as u64), ZERO, ZERO]];
        let mut results = Vec::new();
        for (index, old) in std::mem::take(&mut self.cutter().cursor).into_iter().enumerate() {
            let new = self.variable();
            let cutter = self.cutter();
            let old =
                if index == 0 && !cutter.is_selected { ZERO } else { cutter.operand(&old)[0] };
            results.push(cutter.add_temporary(&new, Repr::UInt(4).into()));
            operands.push([cutter.operand(&new)[0], old, ZERO, ZERO]);
            cutter.cursor.push(new);
        }
        self.cutter().add_call("select_rows", operands, results);
        self.cutter().is_selected = true;
        self.values.clear();
        (self.has_pending_return, self.has_costly_work) = (false, false);
    }

    /// Reports failure `number` in the rows where `condition` holds.
    pub(super) fn cut_failure(&mut self, condition: String, number: usize, operands: &[Value]) {
        let has_failed = self.temporary(Repr::Bool, condition);
        let cutter = self.cutter();
        let first = [cutter.operand(&has_failed)[0], Word::Constant(number as u64), ZERO, ZERO];
        let operands = operands.iter().map(|operand| cutter.operand(&operand.code));
        let operands = [first].into_iter().chain(operands).collect();
        cutter.add_call("report_failure", operands, Vec::new());
    }

    /// Returns the operands of a key: its hash, and then its parts.
    fn cut_key(&mut self, ids: &[Id], nulls_count: bool) -> Vec<Operand> {
        let parts = self.key_parts(ids, nulls_count);
        let empty = self.constant(Repr::UInt(8), 0, 0);
        let mixed = |hash, part| self.define(Repr::UInt(8), format_args!("mix({hash}, {part})"));
        let hash = parts.iter().fold(empty, mixed);
        [&hash].into_iter().chain(&parts).map(|own| self.cutter().operand(own)).collect()
    }

    /// Returns the build row, or `NONE`, of a hashed table whose key columns the nodes `keys` load.
    pub(super) fn cut_probe(
        &mut self,
        [slots, bits]: [FieldId; 2],
        keys: &[Id],
        probe: &[Id],
        nulls_match: bool,
    ) -> String {
        let (row, mut operands) = (self.variable(), self.cut_key(probe, nulls_match));
        let result = self.cutter().add_temporary(&row, Repr::UInt(4).into());
        let [parts, columns] =
            [operands.len() - 1, keys.len()].map(|own| Word::Constant(own as u64));
        operands[0] = [operands[0][0], parts, columns, ZERO];
        operands.insert(0, [Word::Temporary(result), Word::Field(slots), Word::Field(bits), ZERO]);
        for &key in keys {
            let node = self.node(key);
            let Operation::Load(column) = node.op else {
                unreachable!("a table's keys are stored")
            };
            let kind = Word::Constant(Repr::of(&node.data_type).kind());
            let vector = |VectorSlot { pointer, stride, repr }| {
                let stride = stride.map_or(Word::Constant(repr.width() as u64), Word::Field);
                [Word::Field(pointer), stride, kind, Word::Constant(repr.form())]
            };
            operands.extend([vector(column.values), column.validity.map_or([ZERO; 4], vector)]);
        }
        self.cutter().add_call("probe_hashed", operands, vec![result]);
        row
    }

    /// Like [`Self::define`], but the variable is sure to be a temporary, even for a literal.
    fn temporary(&mut self, repr: Repr, code: String) -> String {
        let name = self.define(repr, code);
        if let [Word::Temporary(_), ..] = self.cutter().operand(&name) {
            return name;
        }
        let name = self.declare(repr.into(), name);
        self.end_statement();
        name
    }
}
