//! Turns a [`Description`] into a kernel's source, once for the process.

use foldhash::HashMap;
use std::collections::BTreeSet;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, LazyLock, OnceLock};

use itertools::Itertools;
use parking_lot::Mutex;

use super::guards::guard_depths;
use super::{Description, Emitter, FieldId, Grouping, Id, Sequence, Sink, Step};
use crate::column::Repr;
use crate::device::{Atomic, Buffer, Field, Fields, Outline, Source, Stream, abi, fields};

/// A description is some kilobytes, and making its program again takes under a millisecond.
const MAX_PROGRAMS: usize = 8192;

/// Each stage is a separate loop, and so adds compile time.
const MAX_STAGES: usize = 8;

/// A kernel with more nodes than this would spill registers unless it may use twice as many.
const MANY_NODES: usize = 64;

fields! {
    /// The fields that every fused kernel starts with.
    pub(crate) struct SourceFields {
        start: usize = "u32",
        rows: usize = "u32",
        /// A bit for each zone of `1 << zone_bits` source rows, set if no row there can pass.
        skipped_zones: Option<&'a Buffer> = "const Bits*",
        zone_bits: usize = "u32",
        status: Option<Atomic<'a>> = "Status*",
        arena: Option<&'a Buffer> = "u8*",
        arena_bytes: u64 = "u64",
    }
}

/// How a sink's value is stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Form {
    pub repr: Repr,
    pub bound: u128,
    pub is_nullable: bool,
}

/// A kernel's source, and what it takes to bind a launch and to read its report.
///
/// Its argument is the [`SourceFields`], then the description's, and then the sink's.
pub(crate) struct Program {
    pub source: Source,
    /// The rows that a block takes at a time.
    pub tile: usize,
    /// The form of each value that the sink stores.
    pub forms: Vec<Form>,
    /// By the number that `fail` is given, the [`Explained`](super::Operation::Explained) node
    /// around that place.
    pub failures: Vec<Option<Id>>,
    /// For each observer, the counter of its rows, or `None` if no row is dropped before it.
    pub counters: Vec<Option<usize>>,
    pub builds_strings: bool,
    /// The arena that its last launch needed for each source row.
    pub arena_row_bytes: AtomicUsize,
    /// Whether blocks take their tiles by ticket, so that the tickets show how far a launch got.
    pub takes_tickets: bool,
    /// Whether the kernel uses its `Status` on every device.
    reports: bool,
    has_deadline: bool,
    description: Arc<Description>,
    sequence: OnceLock<Sequence>,
}

impl Program {
    /// Returns the kernels that do the same in the general tier.
    pub fn sequence(&self) -> &Sequence {
        self.sequence.get_or_init(|| Sequence::of(&self.description))
    }

    /// Returns whether the kernel uses its `Status` on the device of `stream`.
    pub fn reports_on(&self, stream: &Stream) -> bool {
        self.reports || (self.has_deadline && stream.has_watchdog())
    }

    pub fn of(description: Description) -> Arc<Self> {
        static PROGRAMS: LazyLock<Mutex<HashMap<Arc<Description>, Arc<Program>>>> =
            LazyLock::new(Mutex::default);
        if let Some(program) = PROGRAMS.lock().get(&description) {
            return program.clone();
        }
        let description = Arc::new(description);
        let program = Arc::new(Generator::new(&description).finish(description.clone()));
        let mut programs = PROGRAMS.lock();
        if programs.len() >= MAX_PROGRAMS {
            programs.clear();
        }
        programs.entry(description).or_insert(program).clone()
    }
}

/// A header, and perhaps a user's function, that some of the generated code needs.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Include {
    /// The text by which a statement is known to need it.
    pub user: String,
    pub header: &'static str,
    pub definition: Option<Arc<str>>,
}

/// The struct `P` of a kernel, as far as it has been written.
pub(super) struct Generator<'d> {
    pub description: &'d Description,
    /// How many of the guards around a use of a node apply to it.
    pub guard_depths: HashMap<Id, usize>,
    pub includes: BTreeSet<Include>,
    members: String,
    words: usize,
    pub failures: Vec<Option<Id>>,
    pub builds_strings: bool,
    pub has_deadline: bool,
    /// The linear loops and superlinear calls so far. A loop around one of them needs a deadline.
    pub loops: usize,
    pub is_wide: bool,
    /// The joins whose build keys have a method to read them, by the field of their slots.
    pub key_readers: BTreeSet<FieldId>,
}

impl<'d> Generator<'d> {
    pub fn new(description: &'d Description) -> Self {
        let depths = guard_depths(&description.nodes, description.roots(), |_| false);
        let mut generator = Self {
            description,
            guard_depths: depths.into_iter().collect(),
            includes: BTreeSet::new(),
            members: String::new(),
            words: 0,
            failures: Vec::new(),
            builds_strings: false,
            has_deadline: false,
            loops: 0,
            is_wide: description.nodes.len() > MANY_NODES,
            key_readers: BTreeSet::new(),
        };
        generator.fields::<SourceFields>();
        for (index, field) in description.fields.iter().enumerate() {
            generator.field(&field.c_type(), &format!("a{index}"));
        }
        generator
    }

    fn finish(mut self, description: Arc<Description>) -> Program {
        let is_carry = |step: &&Step| matches!(step, Step::Carry(_));
        let width = 1 + self.description.steps.iter().filter(is_carry).count();
        // A tile's cursors are in shared memory, so a kernel with wide cursors takes half.
        let tile = if width <= 2 { abi::TILE } else { abi::TILE / 2 };
        self.constant("TILE", tile);
        self.constant("WIDTH", width);
        self.member("typedef Cursor<WIDTH> At;");
        let counters = self.select();
        let (entry, forms) = self.sink();

        let Self {
            description: Description { sink, .. }, includes, members, words, is_wide, ..
        } = self;
        let takes_parts = matches!(sink, Sink::WriteParts(_));
        let takes_tickets = matches!(
            sink,
            Sink::Collect(_) | Sink::Aggregate(Grouping::Code { .. } | Grouping::Keys(_), _)
        );
        Program {
            source: Source::new(Outline {
                headers: includes.iter().map(|include| include.header.into()).collect(),
                definitions: includes
                    .into_iter()
                    .filter_map(|include| include.definition)
                    .collect(),
                entry,
                members,
                words,
                variants: 1,
                is_wide,
                takes_parts,
            }),
            takes_tickets,
            reports: takes_tickets
                || counters.iter().any(Option::is_some)
                || !self.failures.is_empty()
                || self.builds_strings,
            has_deadline: self.has_deadline,
            tile,
            forms,
            failures: self.failures,
            counters,
            builds_strings: self.builds_strings,
            arena_row_bytes: AtomicUsize::new(0),
            description,
            sequence: OnceLock::new(),
        }
    }

    /// Says that code with the text `user` needs `header`.
    pub fn include(&mut self, user: impl Into<String>, header: &'static str) {
        self.includes.insert(Include { user: user.into(), header, definition: None });
    }

    pub fn member(&mut self, source: impl std::fmt::Display) {
        self.members += &format!("    {source}\n");
    }

    pub fn constant(&mut self, name: &str, value: usize) {
        self.member(format_args!("static constexpr u32 {name} = {value};"));
    }

    pub fn field(&mut self, c_type: &str, name: &str) {
        self.members += &u64::declare(c_type, name);
        self.words += 1;
    }

    pub fn fields<F: Fields>(&mut self) {
        self.members += &F::declaration();
        self.words += F::WORDS;
    }

    /// Writes a `select` method for each stage, and returns the observers' counters. A stage ends
    /// where rows have been dropped and the next step is costly.
    fn select(&mut self) -> Vec<Option<usize>> {
        let mut steps = self.description.steps.iter().peekable();
        let has_work = steps.clone().any(|step| step.value().is_some());
        let (mut state, mut stages) = (StepState::default(), Vec::new());
        while has_work && steps.peek().is_some() {
            let is_last = stages.len() + 1 == MAX_STAGES;
            let signature =
                format!("bool select(Stage<{}>, At& at, bool alive, u32* counters)", stages.len());
            let first = steps.clone().find_map(Step::value);
            let looks_ahead = first.is_some_and(|&id| self.look_ahead(stages.len(), id));
            let rows = Emitter::method(self, &signature, |emitter| {
                while let Some(step) = steps.next_if(|step| {
                    is_last || !step.value().is_some_and(|&id| emitter.should_drop_before(id))
                }) {
                    state.emit(emitter, step);
                }
                "alive".into()
            });
            stages.push(format!("{{{}, {rows}, {looks_ahead}}}, ", 1 + state.carried));
        }
        self.constant("STAGES", stages.len());
        self.constant("COUNTERS", state.counters);
        self.member(format_args!(
            "DEVICE static constexpr StageShape shape(u32 stage) {{ StageShape shapes[] = {{{}{{}}}}; return shapes[stage]; }}",
            stages.concat()
        ));
        state.observed.into_iter().chain(steps.map(|_| None)).collect_vec()
    }
}

/// The cursor indices and counters that the steps of one kernel have used so far.
#[derive(Default)]
struct StepState {
    /// The number of cursor indices in use after the first.
    carried: usize,
    counters: usize,
    observed: Vec<Option<usize>>,
    /// Whether rows may have been dropped since the last counter.
    needs_counter: bool,
}

impl StepState {
    fn emit(&mut self, emitter: &mut Emitter, step: &Step) {
        match *step {
            Step::Filter(condition) => {
                let condition = emitter.value(condition);
                emitter.filter(&condition);
                self.needs_counter = true;
            }
            Step::Carry(index) => {
                let index = emitter.value(index);
                self.carried += 1;
                let (place, valid, code) = (self.carried, index.valid_or_true(), &index.code);
                emitter.line(format_args!("at.index[{place}] = {valid} ? {code} : NONE;"));
            }
            Step::SetFlag(flags, index) => {
                let index = emitter.value(index);
                let (valid, code) = (index.valid_or_true(), &index.code);
                emitter.branch(format_args!("if (alive && {valid}) set_flag(a{flags}, {code});"));
            }
            Step::Check(value) => drop(emitter.value(value)),
            Step::Observe(()) => {
                if std::mem::take(&mut self.needs_counter) {
                    emitter.line(format_args!("counters[{}] += alive;", self.counters));
                    self.counters += 1;
                }
                self.observed.push(self.counters.checked_sub(1));
            }
        }
    }
}
