//! Generates the fields and methods that each sink's template expects of `P`.

use itertools::Itertools;

use super::accumulator::RowState;
use super::program::Generator;
use super::{Emitter, Form, Grouping, Id, Node, Operation, Sink, State, Value};
use crate::column::Repr;
use crate::device::{Atomic, Buffer, fields};

/// A kernel that holds more than this of a row at once needs twice the usual registers.
const WIDE_ROW_BYTES: usize = 64;
const MANY_STATES: usize = WIDE_ROW_BYTES / 8;

fields! {
    /// The fields of [`Sink::Collect`]. As for the other sinks that store, pointers to each value's
    /// column and any validity follow.
    pub(crate) struct CollectFields {
        look_back: Atomic<'a> = "u64*",
    }
}

fields! {
    /// The fields of [`Sink::Aggregate`]. `groups.cuh` and `codes.cuh` explain them.
    pub(crate) struct AggregateFields {
        records: Atomic<'a> = "u64*",
        stride: usize = "u32",
        first_state: usize = "u32",
        slots: Option<Atomic<'a>> = "u64*",
        slot_bits: usize = "u32",
        factor: u64 = "u64",
        counts: Option<Atomic<'a>> = "GroupCounts*",
        max_groups: u64 = "u64",
        spare: Option<&'a Buffer> = "u64*",
        spare_bytes: usize = "u32",
        leader: Option<&'a Buffer> = "const Status*",
    }
}

impl<'a> AggregateFields<'a> {
    /// Returns the fields for records that need no hash table.
    pub fn of_records(records: Atomic<'a>, stride: usize) -> Self {
        Self {
            records,
            stride,
            first_state: 0,
            slots: None,
            slot_bits: 0,
            factor: 0,
            counts: None,
            max_groups: 0,
            spare: None,
            spare_bytes: 0,
            leader: None,
        }
    }
}

impl Generator<'_> {
    /// Returns the sink's entry point, and the forms of the values that it stores.
    pub(super) fn sink(&mut self) -> (&'static str, Vec<Form>) {
        let (header, entry, forms) = match &self.description.sink {
            Sink::Discard => ("pipeline.cuh", "discard", Vec::new()),
            Sink::Collect(values) => {
                self.fields::<CollectFields>();
                ("collect.cuh", "collect", self.store(values))
            }
            Sink::Write(values) => ("write.cuh", "write_rows", self.store(values)),
            Sink::WriteParts(values) => ("write.cuh", "write_parts", self.store(values)),
            Sink::Aggregate(grouping, states) => {
                self.fields::<AggregateFields>();
                let (header, entry) = self.aggregate(grouping, states);
                (header, entry, Vec::new())
            }
        };
        self.include(entry, header);
        (entry, forms)
    }

    /// Writes `read`, which computes all of a row's values, and `write`, which stores them. The
    /// compiler must assume that a store may change any column, so it would not move a load past one.
    fn store(&mut self, ids: &[Id]) -> Vec<Form> {
        let (mut forms, mut parts) = (Vec::new(), Vec::new());
        let rows = Emitter::method(self, "auto read(At at)", |emitter| {
            (forms, parts) = emitter.stored_parts(ids);
            let members =
                parts.iter().enumerate().map(|(index, (repr, _))| format!(" {repr} x{index};"));
            emitter.line(format_args!("struct Row {{{} }};", members.format("")));
            let values = parts.iter().map(|(repr, code)| format!("Stored<{repr}>::of({code})"));
            format!("Row{{{}}}", values.format(", "))
        });
        let mut stores = String::new();
        for (index, (repr, _)) in parts.iter().enumerate() {
            self.field(&format!("{repr}*"), &format!("out{index}"));
            stores += &format!("        out{index}[place] = row.x{index};\n");
        }
        self.member(format_args!("template <class Row> DEVICE void write(u32 place, const Row& row) const {{\n{stores}    }}"));
        let bytes: usize = parts.iter().map(|(repr, _)| repr.width().max(4)).sum();
        self.is_wide |= bytes > WIDE_ROW_BYTES;
        self.constant("SINK_ROWS", rows.min(WIDE_ROW_BYTES / bytes.max(1)).max(1));
        forms
    }

    fn aggregate(&mut self, grouping: &Grouping, states: &[State]) -> (&'static str, &'static str) {
        let nodes = &self.description.nodes;
        let mut rows = Emitter::method(self, "auto states(At at)", |emitter| {
            let states = states.iter().map(|state| emitter.state(state, state.word).code);
            format!("make_states({})", states.collect_vec().join(", "))
        });
        self.is_wide |=
            states.iter().map(|state| state.arguments.len().max(1)).sum::<usize>() > MANY_STATES;
        let template = match grouping {
            Grouping::None => ("aggregate.cuh", "aggregate_all"),
            Grouping::Code { code, are_few } => {
                self.is_wide |= are_few;
                self.constant("HAS_FEW_GROUPS", usize::from(*are_few));
                rows = rows.min(Emitter::method(self, "u64 code(At at)", |emitter| {
                    emitter.value(*code).code
                }));
                ("codes.cuh", "aggregate_codes")
            }
            Grouping::Keys(keys) => {
                let widths = keys.iter().map(|&key| Repr::of(&nodes[key].data_type).width().max(8));
                self.is_wide |= widths.sum::<usize>() > WIDE_ROW_BYTES / 2;
                Emitter::method(self, "auto key(At at)", |emitter| emitter.key(keys, true));
                ("groups.cuh", "aggregate_groups")
            }
        };
        self.constant("SINK_ROWS", rows);
        template
    }
}

impl Emitter<'_, '_> {
    /// Returns the form of each value, and the C++ for each vector that they are stored in, with its form.
    pub(super) fn stored_parts(&mut self, ids: &[Id]) -> (Vec<Form>, Vec<(Repr, String)>) {
        let (mut forms, mut parts) = (Vec::new(), Vec::new());
        for &id in ids {
            let value = self.value(id);
            let repr = stored_repr(&self.generator.description.nodes, id, &value);
            forms.push(Form { repr, bound: value.bound, is_nullable: value.valid.is_some() });
            parts.push((repr, value.code));
            parts.extend(value.valid.map(|valid| (Repr::Bool, valid)));
        }
        (forms, parts)
    }

    /// Returns a row's state, for an accumulator at the record's word `at`.
    pub(super) fn state(&mut self, state: &State, at: usize) -> RowState {
        let reprs = state.arguments.iter().map(|&id| Repr::of(&self.node(id).data_type));
        let (reprs, mut values) = (reprs.collect_vec(), self.values(&state.arguments));
        // A state of several fields takes null for zero, and each mix of nullable fields would be a primitive.
        for value in values.iter_mut().filter(|_| reprs.len() > 1) {
            (value.code, value.valid) = (self.named(value.repr, value.or_zero()), None);
        }
        let own = state.kind.state(at, &reprs, &values);
        state
            .kind
            .header()
            .into_iter()
            .for_each(|header| self.generator.include(&own.code, header));
        own
    }
}

/// Only values whose bound comes from their data or their function are narrowed. That of any other
/// depends on the query's literals, and those must not change the kernel.
fn stored_repr(nodes: &[Node], id: Id, value: &Value) -> Repr {
    let node = &nodes[id];
    match &node.op {
        Operation::Load(_) => Repr::narrowest(&node.data_type, value.bound),
        Operation::Call(function) if function.bound.is_some() => {
            Repr::narrowest(&node.data_type, value.bound)
        }
        Operation::Retype
            if Repr::of(&node.data_type) == Repr::of(&nodes[node.args[0]].data_type) =>
        {
            stored_repr(nodes, node.args[0], value)
        }
        _ => value.repr,
    }
}
