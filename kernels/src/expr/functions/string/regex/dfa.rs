//! Compiles a constant regular expression to the DFA that `regex.cuh` runs.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::DataType;
use regex_automata::Anchored;
use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::DFA;
use regex_automata::nfa::thompson::{self, NFA, WhichCaptures};
use regex_automata::util::start;
use regex_syntax::hir::{Hir, Look};

use super::prefilter::prefilter;
use super::{cells_as_words, too_large};
use crate::device::abi;
use crate::expr::build::Built;
use crate::expr::{Expr, Function};

/// The size limit of the NFA and of the lazy DFA's cache. The device's table takes at most half of
/// this.
const MAX_BYTES: usize = 1 << 20;

/// The special states, which match `Automaton` in `regex.cuh`.
const REJECTED: u16 = 0;
const ACCEPTED: u16 = 1;
const START: u16 = 2;

/// Returns whether `syntax`, which has no word boundary, matches anywhere in `value`.
pub(super) fn search(value: Expr, syntax: &Hir, result: &DataType) -> Built {
    // A match at the end is looked for from there, so that most strings are rejected at once.
    let is_at_end = syntax.properties().look_set_suffix().contains(Look::End)
        && !syntax.properties().look_set_prefix().contains(Look::Start);
    let build = |is_backwards: bool| {
        let limits =
            NFA::config().nfa_size_limit(Some(MAX_BYTES)).which_captures(WhichCaptures::None);
        let nfa = thompson::Compiler::new()
            .configure(limits.reverse(is_backwards))
            .build_from_hir(syntax);
        Some((automaton(nfa.ok()?, syntax)?, is_backwards))
    };
    let built = is_at_end.then(|| build(true)).flatten().or_else(|| build(false));
    let (table, is_backwards) = built.ok_or_else(too_large)?;
    let name = if is_backwards { "matches_regex_backwards" } else { "matches_regex" };
    Ok(Function::new("regex.cuh", name).of(vec![value, Expr::table(table)], result.clone()))
}

/// Builds the transition table by visiting every state of a lazy DFA, up to its first match.
/// Returns `None` if the states overflow its cache.
fn automaton(nfa: NFA, syntax: &Hir) -> Option<Arc<[u64]>> {
    let start =
        start::Config::new().anchored(if nfa.is_reverse() { Anchored::Yes } else { Anchored::No });
    let limits = DFA::config().cache_capacity(MAX_BYTES).minimum_cache_clear_count(Some(0));
    let dfa = DFA::builder().configure(limits).build_from_nfa(nfa).ok()?;
    let (classes, cache) = (dfa.byte_classes(), &mut dfa.create_cache());
    let mut cells: Vec<u16> = (0..=u8::MAX).map(|byte| classes.get(byte).into()).collect();
    cells.push(classes.alphabet_len() as u16);
    // Skipping ahead would mislead an expression that looks at what comes before it.
    let looks_behind = |look| !matches!(look, Look::End | Look::EndLF);
    let can_skip = !syntax.properties().look_set().iter().any(looks_behind);
    cells.extend(prefilter(syntax).filter(|_| can_skip).unwrap_or(vec![0; abi::PREFILTER_CELLS]));

    let mut states = vec![dfa.start_state(cache, &start).ok()?];
    let mut numbers: HashMap<LazyStateID, u16> = [(states[0], START)].into();
    let mut visited = 0;
    while let Some(&state) = states.get(visited) {
        visited += 1;
        for unit in classes.representatives(..) {
            let next = match unit.as_u8() {
                Some(byte) => dfa.next_state(cache, state, byte).ok()?,
                None => dfa.next_eoi_state(cache, state).ok()?,
            };
            let unused = u16::try_from(states.len() + usize::from(START)).ok()?;
            cells.push(if next.is_match() {
                ACCEPTED
            } else if next.is_dead() || unit.is_eoi() {
                REJECTED
            } else {
                *numbers.entry(next).or_insert_with(|| {
                    states.push(next);
                    unused
                })
            });
        }
    }
    Some(cells_as_words(&cells).into())
}
