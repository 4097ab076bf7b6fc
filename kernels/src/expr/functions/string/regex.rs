//! Compiles a constant regular expression to the DFA that `regex.cuh` runs.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use regex_automata::Anchored;
use regex_automata::hybrid::LazyStateID;
use regex_automata::hybrid::dfa::DFA;
use regex_automata::nfa::thompson::{self, NFA, WhichCaptures};
use regex_automata::util::start;
use regex_syntax::hir::literal::Extractor;
use regex_syntax::hir::{Hir, Look};

use super::signature::Kind::Utf8;
use super::signature::fit;
use crate::device::abi;
use crate::error::Unsupported;
use crate::expr::build::{Built, refuse};
use crate::expr::{Expr, Function};

/// The size limit of the NFA and of the lazy DFA's cache. The device's table takes at most half of
/// this.
const MAX_BYTES: usize = 1 << 20;

/// The special states, which match `Automaton` in `regex.cuh`.
const REJECTED: u16 = 0;
const ACCEPTED: u16 = 1;
const START: u16 = 2;

pub(super) fn function(args: &[Expr], result: &DataType) -> Built {
    let args = fit(args, &[Utf8, Utf8], Some(Utf8))?;
    let flags = args.get(2).map(literal).transpose()?.flatten();
    operator(&args[..2], flags.as_deref(), result)
}

pub(super) fn operator(args: &[Expr], flags: Option<&str>, result: &DataType) -> Built {
    let args = fit(args, &[Utf8, Utf8], None)?;
    let Some(pattern) = literal(&args[1])?.filter(|_| !result.is_null()) else {
        return Ok(Expr::null(result));
    };
    let pattern = flags.map(|flags| format!("(?{flags})")).unwrap_or_default() + &pattern;
    search(args[0].clone(), &pattern, result)
}

/// Returns whether `pattern` matches anywhere in `value`.
pub(super) fn search(value: Expr, pattern: &str, result: &DataType) -> Built {
    // Refusing leaves the expression to DataFusion, which reports the mistake in its own words.
    let Ok(syntax) = regex_syntax::parse(pattern) else {
        return refuse("an invalid regular expression");
    };
    // A DFA that steps one byte at a time cannot tell whether a Unicode character is a letter.
    if syntax.properties().look_set().contains_word() {
        return refuse("a word boundary in a regular expression");
    }
    // A match at the end is looked for from there, so that most strings are rejected at once.
    let is_at_end = syntax.properties().look_set_suffix().contains(Look::End)
        && !syntax.properties().look_set_prefix().contains(Look::Start);
    let build = |is_backwards: bool| {
        let limits =
            NFA::config().nfa_size_limit(Some(MAX_BYTES)).which_captures(WhichCaptures::None);
        let nfa = thompson::Compiler::new()
            .configure(limits.reverse(is_backwards))
            .build_from_hir(&syntax);
        Some((automaton(nfa.ok()?, &syntax)?, is_backwards))
    };
    let Some((table, is_backwards)) =
        is_at_end.then(|| build(true)).flatten().or_else(|| build(false))
    else {
        return Err(Unsupported::Size("a regular expression with so many states".into()));
    };
    let name = if is_backwards { "matches_regex_backwards" } else { "matches_regex" };
    Ok(Function::new("regex.cuh", name).of(vec![value, Expr::table(table)], result.clone()))
}

fn literal(arg: &Expr) -> Result<Option<String>, Unsupported> {
    let value = arg.as_constant().and_then(|value| cast(value, &DataType::Utf8View).ok());
    let value = value.ok_or_else(|| {
        Unsupported::Expression("a regular expression that is not a literal".into())
    })?;
    Ok(value.is_valid(0).then(|| value.as_string_view().value(0).to_owned()))
}

/// Returns the cells of an `Automaton` from `misfits` on, if every match starts with one of a few
/// literals. Skipping ahead would mislead an expression that looks at what comes before it.
fn prefilter(syntax: &Hir) -> Option<Vec<u16>> {
    const MAX_BYTES: usize = 8;
    const CASE_BIT: u8 = b'a' ^ b'A';
    let looks_behind = |look| !matches!(look, Look::End | Look::EndLF);
    let prefixes = Extractor::new().extract(syntax);
    let length = prefixes.min_literal_len()?.min(MAX_BYTES);
    if length == 0 || syntax.properties().look_set().iter().any(looks_behind) {
        return None;
    }
    let mut misfits = vec![(1 << length) - 1; 256];
    for literal in prefixes.literals()? {
        for (bit, &byte) in literal.as_bytes()[..length].iter().rev().enumerate() {
            misfits[usize::from(byte)] &= !(1 << bit);
        }
    }
    let ascii = prefixes.literals()?.iter().map(|literal| &literal.as_bytes()[..length]);
    let ascii = ascii.filter(|prefix| prefix.is_ascii());
    let [(first, first_case), (last, last_case)] = [0, length - 1].map(|at| {
        let bytes = ascii.clone().map(|prefix| prefix[at]);
        let (any, all) = bytes.fold((0, u8::MAX), |(any, all), byte| (any | byte, all & byte));
        (any, any ^ all)
    });
    let has_ends = (first_case | last_case) & !CASE_BIT == 0;
    let pairs = [[first, last], [first_case, last_case]].map(u16::from_le_bytes);
    misfits.extend([length as u16, pairs[0], pairs[1], has_ends.into()]);
    Some(misfits)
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
    cells.extend(
        prefilter(syntax).unwrap_or_else(|| vec![0; abi::AUTOMATON_HEADER_CELLS - cells.len()]),
    );
    assert_eq!(cells.len(), abi::AUTOMATON_HEADER_CELLS);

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
    cells.resize(cells.len().next_multiple_of(4), REJECTED);
    Some(
        cells
            .chunks(4)
            .map(|word| bytemuck::pod_read_unaligned(bytemuck::cast_slice(word)))
            .collect(),
    )
}
