//! Binds a described pipeline's inputs to its kernel's argument, and queues the launch.

use foldhash::{HashMap, HashMapExt};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use itertools::Itertools;

use super::describe::{Described, Input, string_sources};
use super::general::GeneralLaunch;
use super::status::{Outcome, Reporter, STATUS_BYTES};
use super::{Pipeline, Step};
use crate::codegen::{Program, Sink, SourceFields};
use crate::column::{Repr, merge_heaps, strings, upload_column};
use crate::device::{Argument, Atomic, Buffer, Field, Stream, Tier};
use crate::error::{Error, Result};
use crate::expr::{Expr, Op};

/// The first guess at the size of the strings that a kernel builds.
const ARENA_BYTES_PER_ROW: usize = 32;

/// A segment is cut into parts of this many rows before they build strings, to bound their arena.
pub(super) const MAX_STRING_ROWS: usize = 1 << 20;

/// The time of a launch is taken to grow with its rows from this many on.
const MIN_TELLING_ROWS: usize = 1 << 16;

/// A launch whose argument lacks only the sink's fields.
pub(crate) struct Launch<'a> {
    pipeline: &'a Pipeline,
    pub program: Arc<Program>,
    tier: Tier,
    exprs: Vec<Expr>,
    argument: Argument,
    /// Where the kernel reports, if it has anything to.
    pub status: Option<Buffer>,
    arena: Option<Buffer>,
    /// The bytes of the long strings of each literal or list, by its identity.
    literals: HashMap<usize, Buffer>,
}

impl<'a> Described<'a> {
    /// Binds the inputs, with an arena of `arena_bytes` if the kernel builds strings.
    pub fn bind(&self, stream: &Stream, tier: Tier, arena_bytes: usize) -> Result<Launch<'a>> {
        let Self { pipeline, program, inputs, exprs } = self;
        let reports = tier == Tier::General || program.reports_on(stream);
        let status = reports.then(|| stream.zeroed(STATUS_BYTES)).transpose()?;
        let arena = program.builds_strings.then(|| stream.allocate(arena_bytes)).transpose()?;
        let skipped = pipeline.skipped_bits().map(|bits| stream.upload(&bits)).transpose()?;
        let mut argument = Argument::of(&SourceFields {
            start: pipeline.range.start,
            rows: pipeline.max_len(),
            skipped_zones: skipped.as_ref(),
            zone_bits: pipeline.zone_bits(),
            status: status.as_ref().map(Atomic),
            arena: arena.as_ref(),
            arena_bytes: arena_bytes as u64,
        });
        let mut literals = HashMap::new();
        for input in inputs {
            match input {
                Input::Word(bits) => bits.bind(&mut argument),
                Input::Unknown(parameter) => {
                    return Err(parameter().err().unwrap_or(Error::Evaluation(
                        "a parameter changed while a query ran".into(),
                    )));
                }
                Input::Pointer(buffer) => buffer.bind(&mut argument),
                Input::Flags(flags) => Atomic(flags).bind(&mut argument),
                Input::Table(words) => {
                    (&stream.upload(bytemuck::cast_slice(words))?).bind(&mut argument)
                }
                Input::Bytes(id, string) => {
                    let bytes = stream.upload(strings(string).bytes(0))?;
                    (&bytes).bind(&mut argument);
                    literals.insert(exprs[*id].identity(), bytes);
                }
                Input::List(id, values) => {
                    let (data_type, values) = (values.data_type(), std::slice::from_ref(values));
                    let list =
                        upload_column(stream, data_type, values, Repr::of(data_type).loosest())?;
                    (&list.values.buffer).bind(&mut argument);
                    argument.holds(&list.heaps);
                    literals
                        .extend(list.heaps.into_iter().map(|heap| (exprs[*id].identity(), heap)));
                }
            }
        }
        for expr in exprs {
            match &expr.0.op {
                Op::Load(column) => argument.holds(&column.heaps),
                Op::Decode(column) => argument.holds(&column.buffers),
                _ => {}
            }
        }
        let (program, exprs) = (program.clone(), exprs.clone());
        Ok(Launch { pipeline, program, tier, exprs, argument, status, arena, literals })
    }

    /// Binds and queues the kernel, whose sink `add_sink` binds. If it builds strings, this waits
    /// for it, and runs it again with a larger arena if they did not fit.
    pub fn run<T>(
        &self,
        stream: &Stream,
        mut add_sink: impl FnMut(&mut Launch) -> Result<T>,
    ) -> Result<(Outcome, T)> {
        let (rows, last) = (self.pipeline.max_len(), &self.program.arena_row_bytes);
        // The last launch may have been of another query, whose strings were far longer.
        let most = self.pipeline.max_string_bytes.min(stream.memory_pool().batch_bytes());
        let likely = rows.saturating_mul(last.load(Relaxed) * 9 / 8).min(most);
        let mut arena_bytes = likely.max(rows * ARENA_BYTES_PER_ROW);
        loop {
            let mut launch = self.bind(stream, self.tier(stream), arena_bytes)?;
            let sink = add_sink(&mut launch)?;
            let outcome = launch.enqueue(stream)?;
            let needed =
                if self.program.builds_strings { outcome.wait(stream)?.string_bytes } else { 0 };
            last.store(needed.div_ceil(rows.max(1)), Relaxed);
            if needed <= arena_bytes {
                return Ok((outcome, sink));
            } else if needed > self.pipeline.max_string_bytes {
                return Err(Error::StringsTooLarge(needed));
            }
            // The bytes that blocks waste depend on which of them takes which rows.
            arena_bytes = (needed + needed / 8).min(self.pipeline.max_string_bytes);
        }
    }
}

impl Launch<'_> {
    /// Appends a field of the sink.
    pub fn add(&mut self, field: &impl Field) {
        field.bind(&mut self.argument);
    }

    /// Keeps alive buffers that the sink reaches through addresses in its data.
    pub fn holds(&mut self, buffers: &[Buffer]) {
        self.argument.holds(buffers);
    }

    /// Returns the buffers that an expression's long strings may point into.
    pub fn heaps_of(&self, expr: &Expr) -> Vec<Buffer> {
        let heaps = string_sources(expr).into_iter().flat_map(|source| match &source.0.op {
            Op::Load(column) => column.heaps.as_slice(),
            op if op.builds_string() => self.arena.as_slice(),
            _ => {
                self.literals.get(&source.identity()).map(std::slice::from_ref).unwrap_or_default()
            }
        });
        let mut merged = Vec::new();
        merge_heaps(&mut merged, heaps);
        merged
    }

    pub fn tiles(&self) -> usize {
        self.pipeline.max_len().div_ceil(self.program.tile)
    }

    /// Queues the kernel, and returns at once.
    pub fn enqueue(self, stream: &Stream) -> Result<Outcome> {
        self.enqueue_on(stream, usize::MAX)
    }

    /// Like [`Self::enqueue`], with at most `blocks` blocks.
    pub fn enqueue_on(self, stream: &Stream, blocks: usize) -> Result<Outcome> {
        let (blocks, outcome) = (self.tiles().min(blocks), Outcome::default());
        let Self { pipeline, program, tier, exprs, argument, status, arena, .. } = self;
        let observers = pipeline.observers().cloned().collect_vec();
        stream.memory_pool().tiering.count_launch(tier);
        if status.is_none() && observers.is_empty() {
            return stream.launch(&program.source, blocks, argument).map(|()| outcome);
        }
        let failures = match tier {
            Tier::General => &program.sequence().failures,
            Tier::Fused => &program.failures,
        };
        let explanations = failures.iter().map(|id| id.map(|id| exprs[id].clone()));
        let reporter = Reporter {
            outcome: outcome.clone(),
            rows: pipeline.source_only(),
            observers,
            explanations: explanations.collect(),
            buffers: if failures.is_empty() { Vec::new() } else { argument.buffers().to_vec() },
            arena_bytes: arena.map_or(0, |arena| arena.len()),
            program: program.clone(),
        };
        if tier == Tier::Fused {
            let kernel = stream.load(&program.source)?;
            let launch = || stream.enqueue_kernel(&kernel, blocks, argument);
            stream
                .checked(status.as_ref(), launch, |status, time| reporter.report(status, time))?;
            return Ok(outcome);
        }
        let (rows, account) = (pipeline.max_len(), program.source.account_on(stream.device()));
        let is_charged = stream.memory_pool().tiering.is_automatic();
        // A small first batch takes mostly fixed costs, which say little of the rest.
        let batches_to_come = pipeline.rows_to_come as f64 / rows.max(MIN_TELLING_ROWS) as f64;
        let launch = GeneralLaunch { program: &program, fused: argument, rows, blocks };
        launch.enqueue(stream, status.as_ref(), move |status, time| {
            if is_charged {
                account.charge(time, time.mul_f64(batches_to_come));
            }
            reporter.report(status, time)
        })?;
        Ok(outcome)
    }

    /// Queues one launch for all of `parts`, which have one [`Sink::WriteParts`] program and one tier.
    pub fn enqueue_parts(stream: &Stream, parts: Vec<Self>) -> Result<()> {
        if parts[0].tier == Tier::General {
            return parts.into_iter().try_for_each(|part| part.enqueue(stream).map(drop));
        }
        stream.memory_pool().tiering.count_launch(Tier::Fused);
        let (program, count, tiles) = (parts[0].program.clone(), parts.len(), parts[0].tiles());
        let mut table = Argument::default();
        parts.into_iter().for_each(|part| table.append(part.argument));
        let mut argument = table.uploaded(stream)?;
        count.bind(&mut argument);
        stream.launch(&program.source, count * tiles, argument)
    }
}

impl Pipeline {
    /// Runs the steps for their effects alone.
    pub(crate) fn run(mut self, stream: &Stream) -> Result<()> {
        self.check();
        self.columns.clear();
        self.by_entry(stream)?.discard(stream)
    }

    /// Runs the steps as they are.
    pub(super) fn discard(self, stream: &Stream) -> Result<()> {
        let most = if self.builds_string() { MAX_STRING_ROWS } else { usize::MAX };
        self.split(most).iter().try_for_each(|part| {
            part.describe(|_| Ok(Sink::Discard))?.run(stream, |_| Ok(())).map(drop)
        })
    }

    /// Whether any step needs the device.
    pub(super) fn has_work(&self) -> bool {
        self.step_exprs().next().is_some()
    }

    pub(super) fn observers(&self) -> impl Iterator<Item = &super::Observer> {
        self.steps.iter().filter_map(|step| match step {
            Step::Observe(observer) => Some(observer),
            _ => None,
        })
    }
}
