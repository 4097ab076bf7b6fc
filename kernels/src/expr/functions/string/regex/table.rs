//! Lays a tagged DFA out as the `TaggedAutomaton` that `tagged_dfa.cuh` describes.

use foldhash::HashMap;
use itertools::Itertools;
use regex_syntax::hir::Hir;

use super::alphabet::Alphabet;
use super::cells_as_words;
use super::prefilter::prefilter;
use super::tagged::{Row, Target, Transition};
use crate::device::abi;

/// The special states, and the shape and the methods of a `Skip`.
const REJECTED: u32 = 0;
const ACCEPTED: u32 = 1;
const SKIP_CELLS: usize = 2;
const EXIT_RANGES: usize = 3;
const TO_EXIT: u8 = 1;
const TO_PREFIX: u8 = 2;
const BEFORE_PREFIX: u8 = 3;

/// Returns `None` if an offset does not fit in 16 bits.
pub(super) fn words(syntax: &Hir, alphabet: &Alphabet, rows: &[Row]) -> Option<Vec<u64>> {
    let columns = alphabet.examples.len() + 1;
    let actions_offset = u16::try_from(rows.len() * (SKIP_CELLS + columns)).ok()?;
    let offset_of = |state: usize| (state * (SKIP_CELLS + columns) + SKIP_CELLS) as u32;
    let prefilter = prefilter(syntax);
    let method = if syntax.properties().look_set().is_empty() { TO_PREFIX } else { BEFORE_PREFIX };
    let skips = rows.iter().enumerate().map(|(state, row)| match prefilter {
        Some(_) if row.is_idle => Some([0, u32::from(method) << 24]),
        _ => skip_to_exit(alphabet, state, &row.transitions),
    });
    let skips = skips.collect_vec();

    // No action is at offset zero.
    let (mut cells, mut actions, mut known) = (Vec::new(), vec![0], HashMap::default());
    for (row, skip) in rows.iter().zip(&skips) {
        cells.extend(skip.unwrap_or_default());
        for Transition { target, moves, resume } in &row.transitions {
            let (target, can_skip) = match *target {
                Target::Rejected => (REJECTED, false),
                Target::Accepted => (ACCEPTED, false),
                Target::State(state) => (offset_of(state), skips[state].is_some()),
            };
            let mut action = 0;
            if can_skip || !moves.is_empty() || resume.is_some() {
                action = *known.entry((moves, resume)).or_insert_with(|| {
                    let offset = actions.len();
                    actions.push((moves.len() as u32) << 16 | resume.map_or(0, offset_of));
                    let cell = |&(to, from): &(u8, u8)| u32::from(from) << 16 | u32::from(to);
                    actions.extend(moves.iter().map(cell));
                    offset
                });
            }
            cells.push(u32::from(u16::try_from(action).ok()?) << 16 | target);
        }
    }
    cells.extend(actions);

    let unlisted = char::from_u32(abi::LISTED_CODE_POINTS as u32)?;
    let listed = ('\0'..unlisted).map(|character| alphabet.class_of(character)).collect_vec();
    let (cells, runs) = (cells_as_words(&cells), alphabet.runs_from(unlisted));
    let mut words = cells_as_words(&listed);
    words.extend(cells_as_words(&prefilter.unwrap_or(vec![0; abi::PREFILTER_CELLS])));
    let runs_offset = 2 * cells.len() as u64;
    words.push((columns - 1) as u64 | u64::from(actions_offset) << 16 | runs_offset << 32);
    words.extend(cells);
    words.push(runs.len() as u64);
    words.extend(runs.iter().map(|run| u64::from(run.0)));
    words.extend(runs.iter().map(|run| u64::from(run.1)));
    Some(words)
}

/// Returns the `Skip` of a state, if it stays as it is on all ASCII but a few ranges.
fn skip_to_exit(
    alphabet: &Alphabet,
    state: usize,
    row: &[Transition],
) -> Option<[u32; SKIP_CELLS]> {
    const TOP_BIT: u8 = 0x80;
    let exits = |class: u8| {
        let Transition { target, moves, resume } = &row[usize::from(class)];
        *target != Target::State(state) || !moves.is_empty() || resume.is_some()
    };
    let ascii = (0..TOP_BIT).filter(|&byte| exits(alphabet.class_of(byte.into())));
    let ranges = ascii.map(|byte| (byte, byte + 1));
    let ranges = ranges.coalesce(|a, b| if a.1 == b.0 { Ok((a.0, b.1)) } else { Err((a, b)) });
    let ranges = ranges.collect_vec();
    if ranges.len() > EXIT_RANGES || ranges == [(0, TOP_BIT)] {
        return None;
    }
    let others = alphabet.runs_from(TOP_BIT.into()).iter().any(|run| exits(run.1));
    let mut bytes = [0, 0, 0, 0, 0, 0, if others { TOP_BIT } else { 0 }, TO_EXIT];
    for (index, (first, end)) in ranges.into_iter().enumerate() {
        (bytes[index], bytes[EXIT_RANGES + index]) = (TOP_BIT - first, TOP_BIT - end);
    }
    Some(bytemuck::cast(bytes))
}
