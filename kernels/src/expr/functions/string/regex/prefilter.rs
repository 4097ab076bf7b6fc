//! Finds the literals by which a search can skip text, and builds the `Prefilter` of `prefilter.cuh`.

use regex_syntax::hir::literal::Extractor;
use regex_syntax::hir::{Hir, HirKind, Look};

/// Returns its cells, if every match starts with one of a few literals.
pub(super) fn prefilter(syntax: &Hir) -> Option<Vec<u16>> {
    const MAX_BYTES: usize = 8;
    const CASE_BIT: u8 = b'a' ^ b'A';
    let prefixes = Extractor::new().extract(syntax);
    let length = prefixes.min_literal_len()?.min(MAX_BYTES);
    if length == 0 {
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

/// Returns a literal that every match has, if nothing else lets a search skip most of a string.
pub(super) fn inner_literal(syntax: &Hir) -> Option<&str> {
    fn longest(syntax: &Hir) -> Option<&str> {
        match syntax.kind() {
            HirKind::Literal(literal) => str::from_utf8(&literal.0).ok(),
            HirKind::Capture(capture) => longest(&capture.sub),
            HirKind::Repetition(repetition) if repetition.min > 0 => longest(&repetition.sub),
            HirKind::Concat(parts) => {
                parts.iter().filter_map(longest).max_by_key(|literal| literal.len())
            }
            _ => None,
        }
    }
    let properties = syntax.properties();
    let is_anchored = properties.look_set_prefix().contains(Look::Start)
        || properties.look_set_suffix().contains(Look::End);
    longest(syntax).filter(|_| !is_anchored && prefilter(syntax).is_none())
}
