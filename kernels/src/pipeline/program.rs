//! One fused kernel: the steps of some [`Rows`], and the methods that a sink adds.

use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use itertools::Itertools;

use super::{MAX_OBSERVERS, Observer, Rows, Step};
use crate::codegen::{Emitter, REPORTED_OPERANDS};
use crate::column::{Repr, Vector, scalar_from_bits};
use crate::device::Buffer;
use crate::kernel::Kernel;
use crate::{Error, Expr, Result, Stream};

/// Rows per block and step. The tile's cursors are in shared memory, so wide ones get half.
const TILE: usize = 2048;

/// As in `pipeline.cuh`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Status {
    failure: u64,
    operands: [[u64; 2]; REPORTED_OPERANDS],
    tickets: u64,
    produced: u64,
    tallies: [u64; MAX_OBSERVERS],
}

pub(crate) struct Program<'s> {
    pub kernel: Kernel<'s>,
    pub tiles: usize,
    rows: usize,
    status: Buffer,
    failures: Vec<Expr>,
    /// With the tally that counts their rows, or none if no row was dropped before them.
    observers: Vec<(Observer, Option<usize>)>,
}

impl<'s> Program<'s> {
    /// `entry` is the sink's function in `header`.
    pub fn new(
        stream: &'s Stream,
        rows: &Rows,
        header: &'static str,
        entry: &'static str,
    ) -> Result<Self> {
        let width = rows.cursor_width();
        let tile = if width <= 2 { TILE } else { TILE / 2 };
        let status = stream.zeroed(size_of::<Status>())?;
        let mut kernel = Kernel::new(stream, header, entry);
        kernel
            .constant("TILE", tile)
            .constant("WIDTH", width)
            .constant("SELECTS", rows.has_work().into())
            .member("typedef Cursor<WIDTH> At;")
            .count("start", rows.range.start)
            .count("rows", rows.max_len())
            .pointer("Status", "status", &status);
        let mut program = Self {
            kernel,
            tiles: rows.max_len().div_ceil(tile),
            rows: rows.max_len(),
            status,
            failures: Vec::new(),
            observers: Vec::new(),
        };
        program.select(&rows.steps)?;
        Ok(program)
    }

    pub fn method(
        &mut self,
        signature: &str,
        body: impl FnOnce(&mut Emitter) -> Result<String>,
    ) -> Result<()> {
        Emitter::method(&mut self.kernel, &mut self.failures, signature, |emitter| body(emitter))
    }

    fn select(&mut self, steps: &[Step]) -> Result<()> {
        let mut observers = Vec::new();
        let (mut tallies, mut tallied, mut bound) = (0usize, true, 0);
        self.method("bool select(At& at, u32* tallies)", |emitter| {
            emitter.line("bool alive = true;");
            for step in steps {
                match step {
                    Step::Keep(condition) => {
                        let condition = emitter.value(condition)?;
                        emitter.keep_if(&condition);
                        tallied = false;
                    }
                    Step::Bind(index) => {
                        let index = emitter.value(index)?;
                        bound += 1;
                        let valid = index.valid_or_true();
                        emitter.line(format_args!(
                            "at.index[{bound}] = {valid} ? {} : NONE;",
                            index.code
                        ));
                    }
                    Step::Mark(flags, index) => {
                        let index = emitter.value(index)?;
                        let flags =
                            emitter.pointer("", &Vector::dense(flags.clone(), Repr::UInt(1)));
                        let valid = index.valid_or_true();
                        emitter.line(format_args!(
                            "if (alive && {valid}) set_flag({flags}, {});",
                            index.code
                        ));
                    }
                    Step::Check(expr) => drop(emitter.value(expr)?),
                    Step::Observe(observer) => {
                        if !std::mem::replace(&mut tallied, true) {
                            emitter.line(format_args!("tallies[{tallies}] += alive;"));
                            tallies += 1;
                        }
                        observers.push((observer.clone(), tallies.checked_sub(1)));
                    }
                }
            }
            Ok("alive".into())
        })?;
        assert!(tallies <= MAX_OBSERVERS, "full rows were not collected");
        self.kernel.constant("TALLIES", tallies);
        self.observers = observers;
        Ok(())
    }

    /// Runs the kernel to its end, and gives what the sink counted.
    pub fn run(mut self) -> Result<usize> {
        let compiling = self.kernel.stream.compile_time();
        let started = Instant::now();
        self.kernel.launch(self.tiles)?;
        let status: Status = self.kernel.stream.read(&self.status)?.wait()?.as_slice()[0];
        let elapsed =
            started.elapsed().saturating_sub(self.kernel.stream.compile_time() - compiling);
        if let Some(failed) = status.failure.checked_sub(1) {
            return Err(explain(&self.failures[failed as usize], &status.operands)?);
        }
        for (observer, tally) in &self.observers {
            observer(tally.map_or(self.rows, |tally| status.tallies[tally] as usize), elapsed);
        }
        Ok(status.produced as usize)
    }
}

fn explain(expr: &Expr, operands: &[[u64; 2]]) -> Result<Error> {
    let operands = expr.0.args.iter().zip(operands).map(|(arg, &[low, high])| {
        scalar_from_bits(arg.data_type(), i128::from(high) << 64 | i128::from(low))
    });
    let operands: Vec<_> = operands.try_collect()?;
    Ok(Error::Evaluation(match &expr.0.explanation {
        Some(explain) => explain(&operands),
        None => format!("a value has no result of type {}", expr.data_type()).into(),
    }))
}

impl Rows {
    /// Whether any step needs the device.
    pub(super) fn has_work(&self) -> bool {
        self.steps.iter().any(|step| !matches!(step, Step::Observe(_)))
    }

    /// In place of a kernel, where there is no work.
    pub(super) fn tell_observers(&self) {
        for step in &self.steps {
            if let Step::Observe(observer) = step {
                observer(self.max_len(), Duration::ZERO);
            }
        }
    }

    /// Runs the statements that `body` emits for each row, in any order.
    pub(crate) fn visit(
        &self,
        stream: &Stream,
        header: &'static str,
        body: impl FnOnce(&mut Emitter) -> Result<()>,
    ) -> Result<usize> {
        let mut program = Program::new(stream, self, header, "visit")?;
        program.method("void visit(At at)", |emitter| body(emitter).map(|()| String::new()))?;
        program.run()
    }
}
