//! The sinks of the general tier, which take a row's values from temporaries.

use std::sync::{Arc, LazyLock};

use itertools::Itertools;

use super::cutter::VariableType;
use super::{Call, Operand, Word, ZERO, common_fields};
use crate::codegen::{AggregateFields, CollectFields, Emitter, Grouping, Id, Sink, State};
use crate::column::Repr;
use crate::device::{Field, Fields, Outline, Source};

/// The types of state that the library's sinks take. Most aggregates need only the first few, whose sinks are
/// much quicker to build. A sink for any other type is built when it is first needed.
const STATES: [&str; 14] = [
    "Sum<0, u32>",
    "Sum<0, u64>",
    "FloatSum<0>",
    "SmallWideSum<0>",
    "WideSum<0>",
    "Max<0>",
    "BitOr<0>",
    "BitXor<0>",
    "Moments<0>",
    "PairMoments<0>",
    "WideExtreme<0, String, true>",
    "WideExtreme<0, String, false>",
    "WideExtreme<0, i128, true>",
    "WideExtreme<0, i128, false>",
];
const COMMON_STATES: usize = 6;

/// The entry point for each [`Grouping`].
const AGGREGATES: [&str; 3] = ["accumulate_all", "accumulate_codes", "accumulate_groups"];

/// The sinks that aggregate with the common states, and then the one that stores.
pub(crate) static COMMON_SINKS: LazyLock<Vec<Arc<Source>>> = LazyLock::new(|| {
    let aggregates = AGGREGATES.map(|entry| aggregate(entry, &STATES[..COMMON_STATES]));
    let store = sink::<CollectFields>("store_rows", &["store_rows.cuh"], String::new(), 1);
    aggregates.into_iter().chain([store]).collect()
});
pub(crate) static OTHER_SINKS: LazyLock<Vec<Arc<Source>>> =
    LazyLock::new(|| AGGREGATES.map(|entry| aggregate(entry, &STATES)).into());

fn sink<F: Fields>(
    entry: &'static str,
    headers: &[&str],
    types: String,
    variants: usize,
) -> Arc<Source> {
    let (fields, words) = common_fields();
    Arc::new(Source::new(Outline {
        headers: headers.iter().copied().map(String::from).collect(),
        definitions: Default::default(),
        entry,
        members: fields + &F::declaration() + &types,
        words: words + F::WORDS,
        variants,
        is_wide: variants > COMMON_STATES,
        takes_parts: false,
    }))
}

fn aggregate(entry: &'static str, states: &[&str]) -> Arc<Source> {
    let types = format!("    typedef TypeList<{}> Types;\n", states.join(", "));
    let headers = ["accumulate_rows.cuh", "greatest.cuh", "moments.cuh"];
    sink::<AggregateFields>(entry, &headers, types, states.len())
}

impl Emitter<'_, '_> {
    /// Returns the sink, and the words of its own fields.
    pub(super) fn cut_sink(&mut self) -> (Call, Vec<Word>) {
        let description = self.generator.description;
        let (first, store) = (description.fields.len(), &COMMON_SINKS[AGGREGATES.len()]);
        let (source, variant, operands, fields) = match &description.sink {
            Sink::Discard => (store.clone(), 0, Vec::new(), vec![ZERO]),
            Sink::Write(ids) | Sink::WriteParts(ids) => {
                (store.clone(), 0, self.cut_stores(ids, first), vec![ZERO])
            }
            Sink::Collect(ids) => {
                let operands = self.cut_stores(ids, first + CollectFields::WORDS);
                (store.clone(), 0, operands, vec![Word::Field(first)])
            }
            Sink::Aggregate(grouping, states) => {
                let (source, operands) = self.cut_aggregate(grouping, states);
                let mut fields =
                    (first..first + AggregateFields::WORDS).map(Word::Field).collect_vec();
                // With no keys, nothing stops short, and a fused leader has no tickets to follow.
                if *grouping == Grouping::None {
                    fields[AggregateFields::WORDS - 1] = ZERO;
                }
                (source, states.len(), operands, fields)
            }
        };
        let is_selected = self.cutter().is_selected;
        (Call { source, variant, operands, is_selected, has_atomics: true }, fields)
    }

    /// `first` is the field of the first column.
    fn cut_stores(&mut self, ids: &[Id], first: usize) -> Vec<Operand> {
        let (_, parts) = self.stored_parts(ids);
        let store = |((repr, code), field): ((Repr, String), usize)| {
            let is_ready = self.cutter().type_of(&code) == Some(&repr.to_string());
            let code = if is_ready { code } else { format!("Stored<{repr}>::of({code})") };
            let stored = self.temporary(repr, code);
            let [address, .., form] = self.cutter().operand(&stored);
            [address, Word::Field(field), ZERO, form]
        };
        parts.into_iter().zip(first..).map(store).collect()
    }

    fn cut_aggregate(&mut self, grouping: &Grouping, all: &[State]) -> (Arc<Source>, Vec<Operand>) {
        let (mut types, mut operands) = (STATES.map(String::from).to_vec(), Vec::new());
        let mut needed = 0;
        for state in all {
            let own = self.state(state, 0);
            let number = types.iter().position(|known| *known == own.c_type).unwrap_or_else(|| {
                types.push(own.c_type.clone());
                types.len() - 1
            });
            needed = needed.max(number + 1);
            let own_type =
                VariableType { name: own.c_type, bytes: own.bytes, form: own.bytes as u64 };
            let name = self.declare(own_type, own.code);
            self.end_statement();
            let [address, .., bytes] = self.cutter().operand(&name);
            let [number, word] = [number, state.word].map(|own| Word::Constant(own as u64));
            operands.push([address, number, word, bytes]);
        }
        let (entry, keys) = match grouping {
            Grouping::None => (0, Vec::new()),
            Grouping::Code { code, .. } => {
                let code = self.value(*code).code;
                let code = self.temporary(Repr::UInt(8), code);
                (1, vec![self.cutter().operand(&code)])
            }
            Grouping::Keys(keys) => (2, self.cut_key(keys, true)),
        };
        operands.extend(keys);
        let source = match needed {
            ..=COMMON_STATES => COMMON_SINKS[entry].clone(),
            _ if needed <= STATES.len() => OTHER_SINKS[entry].clone(),
            _ => aggregate(AGGREGATES[entry], &types.iter().map(String::as_str).collect_vec()),
        };
        (source, operands)
    }
}
