//! What is known of the keys and states in a table's records, and the pipelines that read them.

use arrow::datatypes::{DataType, Int64Type};

use super::AggregationPlan;
use super::table::{GroupTable, Layout};
use crate::codegen::{Form, validity_words};
use crate::column::{Column, INLINE_BYTES, Measuring, Repr, heap_bytes};
use crate::device::{Buffer, Stream};
use crate::error::Result;
use crate::expr::{Comparison, Expr};
use crate::pipeline::Pipeline;

/// Input heaps that total less than this are not worth repacking.
const SMALL_HEAPS: usize = 16 << 20;

/// Bounds grow as if for this many rows at least, so that inputs of most sizes share their kernels.
const ASSUMED_ROWS: usize = 1 << 24;

/// A key or an accumulator, with the bound and nullability of its values over the batches so far.
pub(super) struct Field {
    pub data_type: DataType,
    /// Its first word, among the keys of a slotted record or among the accumulators.
    pub word: usize,
    pub form: Form,
}

pub(super) struct Records {
    pub keys: Vec<Field>,
    /// The states of each accumulator.
    pub states: Vec<Vec<Field>>,
    pub key_words: usize,
    pub state_words: usize,
    rows: usize,
    /// The buffers that the long strings in the records point into.
    pub heaps: Vec<Buffer>,
    packed_bytes: usize,
}

/// Lays out values of `types` from `word` on, and advances that past them.
fn lay_out(word: &mut usize, types: Vec<DataType>) -> Vec<Field> {
    let field = |data_type: DataType| {
        let form = Form { repr: Repr::of(&data_type), bound: 0, is_nullable: false };
        let word = std::mem::replace(word, *word + form.repr.width().div_ceil(8));
        Field { data_type, word, form }
    };
    types.into_iter().map(field).collect()
}

/// Takes note of more values, of these forms.
fn widen(fields: &mut [Field], forms: &[Form]) {
    for (Field { form: all, .. }, form) in fields.iter_mut().zip(forms) {
        all.bound = all.bound.max(form.bound);
        all.is_nullable |= form.is_nullable;
    }
}

fn code_of_record(table: &GroupTable) -> Expr {
    let values = table.field(0, Repr::UInt(8));
    let first_word =
        Column { values: values.clone(), ..Column::from_buffer(DataType::UInt64, &values.buffer) };
    let (is_direct, last) =
        (Expr::boolean(!table.layout.is_hashed()), Expr::index(table.records() - 1));
    Expr::call(
        "code_of_record",
        vec![Expr::position(), Expr::stored(first_word), is_direct, last],
        DataType::UInt64,
    )
}

impl Records {
    pub fn new(plan: &AggregationPlan) -> Self {
        let (mut key_words, mut state_words) = (validity_words(plan.keys.len()), 0);
        let keys =
            lay_out(&mut key_words, plan.keys.iter().map(|key| key.data_type().clone()).collect());
        let states = plan.accumulators.iter().map(|accumulator| {
            let states = lay_out(&mut state_words, accumulator.state_types());
            state_words += accumulator.extra_words();
            states
        });
        let states = states.collect();
        Self { keys, states, key_words, state_words, rows: 0, heaps: Vec::new(), packed_bytes: 0 }
    }

    /// Takes note of `rows` more rows, whose keys and numbered accumulators' arguments have these forms.
    pub fn expect<'a>(
        &mut self,
        rows: usize,
        keys: &[Form],
        arguments: impl Iterator<Item = (usize, &'a [Form])>,
    ) {
        self.rows += rows;
        widen(&mut self.keys, keys);
        arguments.for_each(|(index, forms)| widen(&mut self.states[index], forms));
    }

    /// Returns whether the input heaps that the records keep alive have doubled since they were last
    /// repacked. Memory then grows with the groups and not with the input, at an amortised constant
    /// cost per input byte.
    pub fn is_worth_repacking(&self, stream: &Stream, table: &GroupTable) -> bool {
        let small = SMALL_HEAPS.min(stream.memory_pool().batch_bytes());
        heap_bytes(&self.heaps)
            > 2 * self.packed_bytes + table.records() * Repr::String.width() + small
    }

    /// Moves the records' strings to heaps of their own. No launch may be pending.
    pub fn repack(&mut self, stream: &Stream, table: &GroupTable) -> Result<()> {
        let keys = self.keys.iter().filter(|_| matches!(table.layout, Layout::Slotted(_)));
        let states = self.states.iter().flatten().map(|state| (state, table.layout.key_words()));
        let mut heaps = Vec::new();
        for (field, first_word) in keys.map(|key| (key, 0)).chain(states) {
            if field.form.repr == Repr::String
                && field.form.bound > INLINE_BYTES
                && table.records() > 0
            {
                let strings = table.field((first_word + field.word) * 8, Repr::String);
                let measuring = Measuring::start(stream, &strings, &self.heaps, table.records())?;
                heaps.push(measuring.wait(stream)?.finish(stream, &strings.buffer)?);
            }
        }
        self.keep_only(heaps);
        Ok(())
    }

    pub fn has_string_states(&self) -> bool {
        self.states.iter().flatten().any(|state| state.form.repr == Repr::String)
    }

    pub fn keep_only(&mut self, heaps: Vec<Buffer>) {
        (self.packed_bytes, self.heaps) = (heap_bytes(&heaps), heaps);
    }

    /// Returns a pipeline over the groups, whose columns are the keys and then every state. No
    /// launch that may change the number of records may be pending.
    pub fn groups(&self, plan: &AggregationPlan, table: &GroupTable) -> Pipeline {
        if table.records() == 0 {
            Pipeline::nothing()
        } else {
            self.after(self.keys(table), plan, table)
        }
    }

    /// Like [`Self::groups`], with the code in place of the keys. The table must have codes and records.
    pub fn coded_groups(&self, plan: &AggregationPlan, table: &GroupTable) -> Pipeline {
        self.after(vec![code_of_record(table)], plan, table)
    }

    /// Returns a pipeline over the groups, with their states after `columns`.
    fn after(
        &self,
        mut columns: Vec<Expr>,
        plan: &AggregationPlan,
        table: &GroupTable,
    ) -> Pipeline {
        let states = self.states(plan, table);
        let has_rows = |&state: &usize| {
            let count = states[state].clone().converted(DataType::Int64);
            count.is(Comparison::Greater, Expr::number::<Int64Type>(0))
        };
        let is_group = plan.row_counts.iter().map(has_rows).reduce(Expr::or);
        columns.extend(states);
        let mut pipeline = Pipeline::new(0..table.records(), columns);
        // Where records are found by code, those of no group have counted no rows.
        if let Some(is_group) = is_group.filter(|_| table.layout.coding().is_some()) {
            pipeline.push_filter(is_group);
        }
        if table.layout.is_hashed() { pipeline.of_known_len(table.groups) } else { pipeline }
    }

    fn column(&self, table: &GroupTable, field: &Field, first_word: usize, bound: u128) -> Column {
        let values = table.field((first_word + field.word) * 8, field.form.repr);
        let heaps = if field.form.repr == Repr::String { self.heaps.clone() } else { Vec::new() };
        Column {
            bound,
            heaps,
            values: values.clone(),
            ..Column::from_buffer(field.data_type.clone(), &values.buffer)
        }
    }

    fn keys(&self, table: &GroupTable) -> Vec<Expr> {
        let Some(coding) = table.layout.coding() else {
            let keys = self.keys.iter().enumerate().map(|(index, field)| {
                let validity = field.form.is_nullable.then(|| table.field(index, Repr::Bool));
                Expr::stored(Column { validity, ..self.column(table, field, 0, field.form.bound) })
            });
            return keys.collect();
        };
        coding
            .decode(&code_of_record(table), self.keys.iter().map(|key| (&key.data_type, key.form)))
    }

    fn states(&self, plan: &AggregationPlan, table: &GroupTable) -> Vec<Expr> {
        let (mut states, rows): (Vec<Expr>, _) = (Vec::new(), self.rows.max(ASSUMED_ROWS));
        for (accumulator, fields) in plan.accumulators.iter().zip(&self.states) {
            for field in fields {
                let bound = accumulator
                    .kind
                    .grown_bound(0, field.form.bound, rows)
                    .min(field.form.repr.loosest());
                let mut state = accumulator.kind.read(self.column(
                    table,
                    field,
                    table.layout.key_words(),
                    bound,
                ));
                // A state can be empty only if its input had nulls, in the single group of an
                // aggregate without keys, or while only some feeders' rows have come.
                if let Some([rows, nulls]) = accumulator.counts {
                    let has_values =
                        || states[rows].clone().is(Comparison::Greater, states[nulls].clone());
                    state = state.only_if(
                        field.form.is_nullable || self.keys.is_empty() || plan.row_counts.len() > 1,
                        has_values,
                    );
                }
                states.push(state);
            }
        }
        states
    }
}
