//! Splits Unicode into the classes of characters that a regular expression cannot tell apart.
//!
//! An automaton over these classes takes one step for a character. It is far smaller than one over
//! bytes, where each `\w` takes hundreds of states, and it can see Unicode word boundaries.

use foldhash::HashMap;
use itertools::Itertools;
use regex_syntax::hir::{
    Capture, Class, ClassBytes, ClassBytesRange, Hir, HirKind, LookSet, Repetition,
};

/// Characters, as sorted ranges that include their ends.
type Set = Vec<(char, char)>;

pub(super) struct Alphabet {
    /// The first character and the class of each run of characters, in order.
    pub runs: Vec<(char, u8)>,
    /// A character of each class.
    pub examples: Vec<char>,
}

impl Alphabet {
    /// Returns `None` if there are more classes than a byte can number.
    pub fn of(syntax: &Hir) -> Option<Self> {
        let mut sets = Vec::new();
        for syntax in seen_by(syntax.properties().look_set()).iter().chain([syntax]) {
            collect_sets(syntax, &mut sets);
        }
        let sets = sets.into_iter().unique().collect_vec();
        let edges = |&(first, last): &(char, char)| [Some(first), (last..=char::MAX).nth(1)];
        let firsts = sets.iter().flatten().flat_map(edges).flatten().chain(['\0']);
        let mut runs = firsts.sorted().dedup().map(|first| (first, 0)).collect_vec();
        // Each set splits the classes that it has only a part of.
        for set in &sets {
            let mut parts = HashMap::default();
            for (first, class) in &mut runs {
                let unused = parts.len();
                let part = parts.entry((*class, contains(set, *first))).or_insert(unused);
                *class = u8::try_from(*part).ok()?;
            }
        }
        let examples = runs.iter().unique_by(|run| run.1).map(|run| run.0).collect();
        Some(Self { runs, examples })
    }

    /// Returns the runs from the one that has `character` on.
    pub fn runs_from(&self, character: char) -> &[(char, u8)] {
        &self.runs[self.runs.partition_point(|run| run.0 <= character) - 1..]
    }

    pub fn class_of(&self, character: char) -> u8 {
        self.runs_from(character)[0].1
    }

    /// Returns the same expression over bytes that are the numbers of classes.
    pub fn translate(&self, syntax: &Hir) -> Hir {
        let all = |subs: &[Hir]| subs.iter().map(|sub| self.translate(sub)).collect();
        match syntax.kind() {
            HirKind::Empty | HirKind::Look(_) => syntax.clone(),
            HirKind::Literal(literal) => {
                Hir::literal(characters(&literal.0).map(|c| self.class_of(c)).collect_vec())
            }
            HirKind::Class(class) => {
                let set = set_of(class);
                let members =
                    (0..=u8::MAX).zip(&self.examples).filter(|(_, c)| contains(&set, **c));
                let members = members.map(|(class, _)| ClassBytesRange::new(class, class));
                Hir::class(Class::Bytes(ClassBytes::new(members)))
            }
            HirKind::Repetition(repetition) => {
                let &Repetition { min, max, greedy, ref sub } = repetition;
                Hir::repetition(Repetition { min, max, greedy, sub: self.translate(sub).into() })
            }
            HirKind::Capture(Capture { index, name, sub }) => {
                let sub = self.translate(sub).into();
                Hir::capture(Capture { index: *index, name: name.clone(), sub })
            }
            HirKind::Concat(subs) => Hir::concat(all(subs)),
            HirKind::Alternation(subs) => Hir::alternation(all(subs)),
        }
    }
}

/// Returns an expression for each set of characters that these assertions test for.
fn seen_by(looks: LookSet) -> Vec<Hir> {
    let tests = [
        (looks.contains_anchor_line(), r"\r\n"),
        (looks.contains_word_ascii(), r"(?-u:\w)"),
        (looks.contains_word_unicode(), r"\w"),
    ];
    let used = tests.into_iter().filter(|(is_used, _)| *is_used);
    used.map(|(_, pattern)| regex_syntax::parse(pattern).expect("it is valid")).collect()
}

fn collect_sets(syntax: &Hir, sets: &mut Vec<Set>) {
    match syntax.kind() {
        HirKind::Literal(literal) => sets.extend(characters(&literal.0).map(|c| vec![(c, c)])),
        HirKind::Class(class) => sets.push(set_of(class)),
        other => other.subs().iter().for_each(|sub| collect_sets(sub, sets)),
    }
}

/// The parser accepts only expressions that match valid UTF-8.
fn characters(literal: &[u8]) -> impl Iterator<Item = char> {
    literal.utf8_chunks().flat_map(|chunk| chunk.valid().chars())
}

fn set_of(class: &Class) -> Set {
    match class {
        Class::Unicode(class) => class.iter().map(|range| (range.start(), range.end())).collect(),
        Class::Bytes(ascii) => {
            ascii.iter().map(|range| (range.start().into(), range.end().into())).collect()
        }
    }
}

fn contains(set: &Set, character: char) -> bool {
    let range = set.get(set.partition_point(|range| range.1 < character));
    range.is_some_and(|range| range.0 <= character)
}
