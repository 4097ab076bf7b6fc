//! Determinises an NFA with capture groups into a tagged DFA, with one character of lookahead.
//!
//! A Pike VM finds a match and its groups in one pass. It keeps a list of *threads* in order of
//! priority, each with an NFA state and the position at which it passed each *tag*, which is the
//! start or the end of a group. Here that list is a DFA's state, so a lane has only the positions to
//! hold. They are in *registers*, which threads share, and which a transition sets or copies.
//!
//! A search may read far past the match that it ends up with, and then finding all matches could
//! take quadratic time. But the threads that read on are then known to fail. So the next search
//! starts with them as *doomed* threads, and drops any of its own that joins one. A character is
//! thus read again only by an NFA state that has not read it yet.

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use regex_automata::nfa::thompson::{self, NFA};
use regex_automata::util::look::LookSet;
use regex_automata::util::primitives::StateID;
use regex_syntax::hir::Hir;

use super::alphabet::Alphabet;
use crate::device::abi;

/// The limits on the NFA's size, on the transitions, and on the steps that finding them takes.
const MAX_NFA_BYTES: usize = 1 << 20;
const MAX_TRANSITIONS: usize = 1 << 16;
const MAX_WORK: usize = 1 << 22;

/// The registers that hold constants, which match `TaggedAutomaton` in `tagged_dfa.cuh`.
const UNSET: u8 = abi::TAG_REGISTERS as u8 - 2;
const HERE: u8 = UNSET + 1;

/// What an automaton must find.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Goal {
    /// Only whether there is a match.
    Any,
    /// The leftmost match, and of those the one that the expression prefers.
    First,
    /// Each such match after the last.
    All,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Target {
    Rejected,
    Accepted,
    State(usize),
}

pub(super) struct Transition {
    pub target: Target,
    /// Pairs of a register and the one to copy to it, in order.
    pub moves: Vec<(u8, u8)>,
    /// If a match ends before this character, the state from which to search for the next.
    pub resume: Option<usize>,
}

/// A state of the DFA.
pub(super) struct Row {
    /// One for each class, and then one for the end of the string.
    pub transitions: Vec<Transition>,
    /// Whether it only waits for a match to start.
    pub is_idle: bool,
}

/// Returns the DFA, whose first search starts at state 0. Once it accepts, register `i` has the
/// position of `slots[i]`, where group `g` starts at slot `2g` and ends at the next. Returns `None`
/// if a limit is passed.
pub(super) fn determinise(
    syntax: &Hir,
    alphabet: &Alphabet,
    slots: &[usize],
    goal: Goal,
) -> Option<Vec<Row>> {
    if slots.len() > UNSET.into() {
        return None;
    }
    let config = NFA::config().nfa_size_limit(Some(MAX_NFA_BYTES)).utf8(false);
    let translated = alphabet.translate(syntax);
    let nfa = &thompson::Compiler::new().configure(config).build_from_hir(&translated).ok()?;
    let mut builder = Builder {
        nfa,
        slots,
        goal,
        looks: looks_between(nfa, alphabet),
        outlooks: outlooks(nfa, slots),
        states: Vec::new(),
        numbers: HashMap::default(),
        registers: (0..slots.len()).map(|tag| ((tag, 0), tag as u8)).collect(),
        work: 0,
    };
    let columns = alphabet.examples.len() + 1;
    let start = builder.context_after(columns - 1);
    builder.number(State { context: start, is_searching: true, ..State::default() });
    let mut rows = Vec::new();
    while let Some(state) = builder.states.get(rows.len()).cloned() {
        if builder.states.len() * columns > MAX_TRANSITIONS {
            return None;
        }
        let transitions = (0..columns).map(|column| builder.step(&state, column));
        let is_idle = state.threads.is_empty() && state.doomed.is_empty() && !state.follows_match;
        rows.push(Row { transitions: transitions.collect::<Option<_>>()?, is_idle });
    }
    Some(rows)
}

/// Where a thread has the position of a tag.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Value {
    /// In one of the tag's registers, which are ranked from the oldest.
    Held(u8),
    /// These two are yet to be given a register.
    Unset,
    Here,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Thread {
    at: StateID,
    /// A value is absent if the thread cannot match without passing that tag again.
    tags: Vec<Option<Value>>,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct State {
    /// The column of the last character, or of one that all assertions take for the same.
    context: usize,
    doomed: Vec<StateID>,
    /// The best match so far stays as the last thread, until those before it fail or match.
    threads: Vec<Thread>,
    /// Whether a new thread starts at each character, as it does until one matches.
    is_searching: bool,
    /// Whether the last match ended here, in which case an empty one does not count.
    follows_match: bool,
}

/// What lies between an NFA state and a match.
#[derive(Clone, Copy, Default, PartialEq)]
struct Outlook {
    /// A bit for each tag that some path does not pass.
    live_tags: u64,
    /// Whether some path has no character and no assertion.
    is_sure: bool,
}

struct Builder<'a> {
    nfa: &'a NFA,
    slots: &'a [usize],
    goal: Goal,
    looks: Vec<Vec<LookSet>>,
    outlooks: Vec<Outlook>,
    states: Vec<State>,
    numbers: HashMap<State, usize>,
    /// The register for each tag and rank.
    registers: HashMap<(usize, u8), u8>,
    work: usize,
}

impl Builder<'_> {
    fn number(&mut self, state: State) -> usize {
        *self.numbers.entry(state).or_insert_with_key(|state| {
            self.states.push(state.clone());
            self.states.len() - 1
        })
    }

    fn context_after(&self, column: usize) -> usize {
        let same = self.looks[..column].iter().position(|looks| *looks == self.looks[column]);
        same.unwrap_or(column)
    }

    fn is_match(&self, at: StateID) -> bool {
        matches!(self.nfa.state(at), thompson::State::Match { .. })
    }

    /// Returns the NFA state that follows `at` on a character of this column.
    fn after(&self, at: StateID, column: usize) -> Option<StateID> {
        let class = u8::try_from(column).ok().filter(|_| column + 1 < self.looks.len())?;
        match self.nfa.state(at) {
            thompson::State::ByteRange { trans } => trans.matches_byte(class).then_some(trans.next),
            thompson::State::Sparse(ranges) => ranges.matches_byte(class),
            thompson::State::Dense(table) => table.matches_byte(class),
            _ => None,
        }
    }

    /// Returns the states not yet `seen` that `from` reaches with no character, in order of
    /// priority, each with a bit for the tags on the way.
    fn closure(
        &self,
        from: StateID,
        looks: LookSet,
        seen: &mut HashSet<StateID>,
    ) -> Vec<(StateID, u64)> {
        let (mut pending, mut reached) = (vec![(from, 0)], Vec::new());
        while let Some((at, passed)) = pending.pop() {
            match self.nfa.state(at) {
                _ if !seen.insert(at) => {}
                thompson::State::Look { look, .. } if !looks.contains(*look) => {}
                state if state.is_epsilon() => {
                    let passed = passed | tag_bit(state, self.slots);
                    pending.extend(successors(state).into_iter().rev().map(|next| (next, passed)));
                }
                _ => reached.push((at, passed)),
            }
        }
        reached
    }

    /// Returns `thread` once it has passed these tags and moved on to `at`.
    fn advanced(&self, thread: &Thread, passed: u64, at: StateID) -> Thread {
        let live = self.outlooks[at].live_tags;
        let tags = thread.tags.iter().enumerate().map(|(tag, &value)| {
            let value = if passed >> tag & 1 == 1 { Some(Value::Here) } else { value };
            value.filter(|_| live >> tag & 1 == 1)
        });
        Thread { at, tags: tags.collect() }
    }

    /// Takes one step of the Pike VM.
    fn step(&mut self, state: &State, column: usize) -> Option<Transition> {
        let (looks, seen) = (self.looks[state.context][column], &mut HashSet::default());
        let is_searching = state.is_searching
            && column + 1 < self.looks.len()
            && !self.nfa.is_always_start_anchored();
        let mut next =
            State { context: self.context_after(column), is_searching, ..State::default() };
        // These are the NFA states that take the character, and those that they lead to.
        let (mut takers, mut targets) = (Vec::new(), HashSet::default());
        for (at, _) in state.doomed.iter().flat_map(|&at| self.closure(at, looks, seen)) {
            if let Some(target) = self.after(at, column) {
                takers.push(at);
                targets.insert(target);
            }
        }
        next.doomed = targets.iter().copied().sorted().collect();

        let mut has_new_match = false;
        let tags = vec![Some(Value::Unset); self.slots.len()];
        let fresh = state.is_searching.then(|| Thread { at: self.nfa.start_anchored(), tags });
        'threads: for thread in state.threads.iter().chain(&fresh) {
            for (at, passed) in self.closure(thread.at, looks, seen) {
                let target = if self.is_match(at) {
                    if state.follows_match {
                        break 'threads;
                    }
                    has_new_match = thread.at != at;
                    at
                } else if let Some(target) = self.after(at, column) {
                    takers.push(at);
                    target
                } else {
                    continue;
                };
                if targets.insert(target) {
                    next.threads.push(self.advanced(thread, passed, target));
                    // No thread after one that is sure to match can win.
                    if self.outlooks[target].is_sure {
                        next.is_searching = false;
                        break 'threads;
                    }
                }
            }
        }
        self.work += seen.len() + next.threads.len() * self.slots.len();

        let moves = self.assign_registers(&mut next.threads).filter(|_| self.work <= MAX_WORK)?;
        let resume = (has_new_match && self.goal == Goal::All).then(|| {
            let (context, doomed) = (state.context, takers.into_iter().sorted().collect());
            let threads = Vec::new();
            self.number(State { context, doomed, threads, is_searching: true, follows_match: true })
        });
        let target = match next.threads.first() {
            _ if has_new_match && self.goal == Goal::Any => Target::Accepted,
            Some(best) if self.is_match(best.at) => Target::Accepted,
            None if !next.is_searching => Target::Rejected,
            _ => Target::State(self.number(next)),
        };
        Some(Transition { target, moves, resume })
    }

    /// Ranks the values of each tag anew, so that states which differ only in their registers are
    /// one. Values keep their order, so no move overwrites what a later one reads.
    fn assign_registers(&mut self, threads: &mut [Thread]) -> Option<Vec<(u8, u8)>> {
        let mut moves = Vec::new();
        for tag in 0..self.slots.len() {
            let values = threads.iter().filter_map(|thread| thread.tags[tag]);
            let values = values.sorted().dedup().collect_vec();
            for (rank, &value) in (0..).zip(&values) {
                let source = match value {
                    Value::Held(old) if old == rank => continue,
                    Value::Held(old) => self.register(tag, old)?,
                    Value::Unset => UNSET,
                    Value::Here => HERE,
                };
                moves.push((self.register(tag, rank)?, source));
            }
            for value in threads.iter_mut().filter_map(|thread| thread.tags[tag].as_mut()) {
                *value = Value::Held(values.partition_point(|other| other < value) as u8);
            }
        }
        Some(moves)
    }

    fn register(&mut self, tag: usize, rank: u8) -> Option<u8> {
        let unused = self.registers.len() as u8;
        Some(*self.registers.entry((tag, rank)).or_insert(unused)).filter(|&found| found < UNSET)
    }
}

/// Returns the assertions that hold between any two columns. The last is an end of the string.
fn looks_between(nfa: &NFA, alphabet: &Alphabet) -> Vec<Vec<LookSet>> {
    let sides = alphabet.examples.iter().map(char::to_string).chain([String::new()]).collect_vec();
    let between = |before: &String, after: &String| {
        let text = [before.as_bytes(), after.as_bytes()].concat();
        let holds = |look: &_| nfa.look_matcher().matches(*look, &text, before.len());
        nfa.look_set_any().iter().filter(holds).fold(LookSet::empty(), LookSet::insert)
    };
    sides.iter().map(|before| sides.iter().map(|after| between(before, after)).collect()).collect()
}

/// Finds each NFA state's outlook, by working back from the match.
fn outlooks(nfa: &NFA, slots: &[usize]) -> Vec<Outlook> {
    let mut outlooks = vec![Outlook::default(); nfa.states().len()];
    let (mut predecessors, mut pending) = (vec![Vec::new(); outlooks.len()], Vec::new());
    for (at, state) in nfa.states().iter().enumerate() {
        successors(state).into_iter().for_each(|next| predecessors[next].push(at));
        if let thompson::State::Match { .. } = state {
            outlooks[at] = Outlook { live_tags: u64::MAX, is_sure: true };
            pending.push(at);
        }
    }
    while let Some(next) = pending.pop() {
        for &at in &predecessors[next] {
            let (state, old) = (&nfa.states()[at], outlooks[at]);
            let is_free = state.is_epsilon() && !matches!(state, thompson::State::Look { .. });
            outlooks[at].live_tags |= outlooks[next].live_tags & !tag_bit(state, slots);
            outlooks[at].is_sure |= outlooks[next].is_sure && is_free;
            if outlooks[at] != old {
                pending.push(at);
            }
        }
    }
    outlooks
}

fn tag_bit(state: &thompson::State, slots: &[usize]) -> u64 {
    let thompson::State::Capture { slot, .. } = state else { return 0 };
    slots.iter().position(|&wanted| wanted == slot.as_usize()).map_or(0, |tag| 1 << tag)
}

/// Returns the states that may follow this one, in order of priority.
fn successors(state: &thompson::State) -> Vec<StateID> {
    use thompson::State::*;
    match state {
        ByteRange { trans } => vec![trans.next],
        Sparse(ranges) => ranges.transitions.iter().map(|range| range.next).collect(),
        Dense(table) => (0..=u8::MAX).filter_map(|class| table.matches_byte(class)).collect(),
        Look { next, .. } | Capture { next, .. } => vec![*next],
        Union { alternates } => alternates.to_vec(),
        BinaryUnion { alt1, alt2 } => vec![*alt1, *alt2],
        Fail | Match { .. } => vec![],
    }
}
