//! Pipelines: rows that are described but not yet computed.
//!
//! A *source*, such as an upload, a cached table or an operator's output, starts a [`Pipeline`].
//! Filters, projections and join probes only add to its description. A *sink* then runs one
//! fused kernel for all of it, so no intermediate result is written to memory.
//!
//! ```text
//!  source            steps, in stages                      sink
//!  row range ──▶ filter ▸ filter │ probe ▸ filter ──▶ collect, aggregate or discard
//!                                └ the selection vector is compacted here
//! ```
//!
//! Running one has five steps:
//!
//! | Step | Gives | Happens |
//! |---|---|---|
//! | describe | A [`Description`](crate::codegen::Description), and the inputs of its fields | for each batch |
//! | compile | A [`Program`](crate::codegen::Program) and its kernel | once for each description |
//! | bind | The kernel's argument | for each batch, with no text made or hashed |
//! | enqueue | An [`Outcome`] that is not known yet | for each batch, with no wait |
//! | wait | Counts and errors | only where the host must decide something |
//!
//! Until that kernel has paid for its compilation, the same argument goes to the kernels of the [`general`] tier.
//!
//! The device side is `pipeline.cuh`.

mod buffered;
mod by_entry;
mod cache;
mod cache_entry;
mod cache_loader;
mod collect;
mod describe;
mod forecast;
mod general;
mod late;
mod launch;
mod min_max;
mod pruning;
mod resident;
#[cfg(test)]
mod source_size;
mod status;
mod upload;
mod user_function;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use arrow::datatypes::{DataType, UInt64Type};

use crate::column::{Batch, Column};
use crate::device::{Buffer, Stream};
use crate::expr::{Arithmetic, Comparison, Expr, Op, RowAt};
pub use buffered::BufferedBatches;
pub use cache::CachedColumn;
pub use cache_entry::{CacheEntry, Favour};
pub(crate) use cache_loader::LeafLoader;
pub use cache_loader::{ColumnLoader, Place};
pub use forecast::Forecast;
pub(crate) use min_max::min_max;
use pruning::Zones;
pub use resident::{Codes, Extent, ResidentColumn, ResidentScan};
pub(crate) use status::Outcome;
pub use upload::Uploader;
pub use user_function::UserFunction;

/// The most rows that one batch may be asked to have.
pub const MAX_BATCH_ROWS: usize = 1 << 28;

/// The most joins in one kernel. Its shared memory holds a tile's build rows for each.
const MAX_JOINS: usize = 4;

/// The number of counters in the kernel's `Status`.
const MAX_OBSERVERS: usize = 16;
const OBSERVERS_PER_OPERATOR: usize = 2;

/// Past these, a kernel takes long to compile and needs too many registers.
const MAX_STEPS: usize = 64;
const MAX_DEPTH: usize = 128;
pub(crate) const MAX_SIZE: usize = 2000;

/// A callback for metrics. It is given how many rows passed a point in a kernel, and how long that
/// whole kernel took.
pub type Observer = Arc<dyn Fn(usize, Duration) + Send + Sync>;

type Step = crate::codegen::Step<Expr, Buffer, Observer>;

/// Returns whether later steps depend on `step` for their rows.
fn chooses_rows(step: &Step) -> bool {
    matches!(step, Step::Filter(_) | Step::Carry(_))
}

/// A range of source rows, the filters and join probes that they go through, and an expression for
/// each output column. The sink that consumes it runs all of that in one kernel.
///
/// A join probe may have effects, such as marking matched build rows. So every pipeline from one
/// source must be consumed, in order.
#[derive(Clone)]
pub struct Pipeline {
    range: Range<usize>,
    steps: Vec<Step>,
    pub(crate) columns: Vec<Expr>,
    /// Projected values that can fail. They must raise their errors even if a later step drops
    /// their row.
    unchecked: Vec<Expr>,
    /// The most bytes of strings that one kernel may build. This also keeps each length within 31
    /// bits.
    max_string_bytes: usize,
    /// The zone maps of a cached table, and the zones that its filters rule out.
    zones: Option<Zones>,
    /// How many rows pass the steps, if that is known without running them.
    known_len: Option<usize>,
    /// About how many more rows its source has after these.
    rows_to_come: usize,
    /// How many rows of its source were filtered out before these were stored.
    dropped_rows: usize,
}

impl Pipeline {
    pub(crate) fn new(range: Range<usize>, columns: Vec<Expr>) -> Self {
        Self {
            range,
            steps: Vec::new(),
            columns,
            unchecked: Vec::new(),
            max_string_bytes: i32::MAX as usize,
            zones: None,
            known_len: None,
            rows_to_come: 0,
            dropped_rows: 0,
        }
    }

    /// Returns a placeholder with no rows and no columns, which must not be consumed.
    pub(crate) fn nothing() -> Self {
        Self::new(0..0, Vec::new())
    }

    /// Returns the number of source rows, which is an upper bound on the output.
    pub fn max_len(&self) -> usize {
        self.range.len()
    }

    /// Says that its source is expected to have `rows` more rows. Operators size their memory by that.
    pub fn followed_by(self, rows: usize) -> Self {
        Self { rows_to_come: rows, ..self }
    }

    /// Returns about how many source rows there are from this pipeline's first on.
    pub(crate) fn rows_ahead(&self) -> usize {
        self.max_len().saturating_add(self.rows_to_come)
    }

    /// Says how many rows pass its steps so far, which spares a sink the wait for that number.
    pub(crate) fn of_known_len(self, rows: usize) -> Self {
        Self { known_len: Some(rows), ..self }
    }

    pub(crate) fn drops_rows(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Filter(_)))
    }

    /// Returns whether a step leaves something that later pipelines read.
    pub(crate) fn sets_flags(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::SetFlag(..)))
    }

    /// Keeps the rows for which `predicate` is true.
    pub fn filter(mut self, predicate: &Expr) -> Self {
        self.push_filter(predicate.bind(&self.columns));
        self
    }

    /// Like [`Self::filter`] on one column, for a later step that drops its nulls anyway. A stored
    /// column's validity is then not read.
    pub fn prefilter(mut self, predicate: &Expr, column: usize) -> Self {
        let value = &self.columns[column];
        let any =
            value.as_stored().map(|own| Expr::stored(Column { validity: None, ..own.clone() }));
        self.push_filter(predicate.bind(&[any.unwrap_or(value.clone())]));
        self
    }

    /// Replaces the columns by `exprs`.
    pub fn project(mut self, exprs: &[Expr]) -> Self {
        self.set_columns(Expr::bind_all(exprs, &self.columns));
        self
    }

    /// Tells `observer` how many rows get this far.
    pub fn observe(mut self, observer: &Observer) -> Self {
        self.steps.push(Step::Observe(observer.clone()));
        self
    }

    /// Returns whether the pipeline must be [collected](Self::collect_some) before another operator
    /// is added. That is so if its kernel is as large as it should get, or if it builds strings,
    /// whose size is not known. The lists of a scan need not be built for an operator that `takes_deferred` ones.
    pub fn is_full(&self, takes_deferred: bool) -> bool {
        let builds = |column: &Expr| {
            let is_built =
                |leaf: &Expr| leaf.0.builds_string && !(takes_deferred && leaf.is_deferred());
            column.0.builds_string && column.leaves().iter().any(is_built)
        };
        self.count(|step| matches!(step, Step::Carry(_))) >= MAX_JOINS
            || self.count(|step| matches!(step, Step::Observe(_))) + OBSERVERS_PER_OPERATOR
                > MAX_OBSERVERS
            || self.steps.len() + self.unchecked.len() >= MAX_STEPS
            || self
                .columns
                .iter()
                .any(|column| column.0.depth >= MAX_DEPTH || Expr::size_of([column]) >= MAX_SIZE)
            || Expr::size_of(self.step_exprs()) >= MAX_SIZE
            || self.step_exprs().chain(&self.columns).any(builds)
    }

    /// Returns whether a sink with effects can fuse this pipeline into its kernel. The kernel must
    /// not be too large, and must not build strings, which may need a second run with a larger
    /// arena.
    pub(crate) fn can_fuse(&self) -> bool {
        !self.builds_string()
            && Expr::size_of(self.step_exprs().chain(&self.columns)) < 2 * MAX_SIZE
    }

    /// Returns whether a kernel may give up on some rows at its deadline. Two kernels could then
    /// disagree about them.
    pub(crate) fn may_give_up(&self, stream: &Stream) -> bool {
        stream.has_watchdog() && Expr::are_superlinear(self.step_exprs().chain(&self.columns))
    }

    fn builds_string(&self) -> bool {
        self.step_exprs().chain(&self.columns).any(|expr| expr.0.builds_string)
    }

    fn step_exprs(&self) -> impl Iterator<Item = &Expr> {
        self.steps.iter().filter_map(Step::value)
    }

    /// Returns a pipeline over at most `fetch` rows of `batch`, after the first `skip`.
    pub fn slice(batch: &Batch, skip: usize, fetch: usize) -> Self {
        let skip = skip.min(batch.rows);
        Self::new(skip..batch.rows.min(skip.saturating_add(fetch)), batch.at(&Expr::position()))
    }

    /// Keeps the source rows that are a multiple of `spacing` after the first `skip`.
    pub fn every(mut self, spacing: usize, skip: usize) -> Self {
        self.take_first(skip.min(self.max_len()));
        let place = Expr::position().minus(Expr::index(self.range.start));
        let rest = place.combine(Arithmetic::Remainder, Expr::index(spacing));
        self.push_filter(rest.is(Comparison::Equal, Expr::index(0)));
        self
    }

    /// Splits off the first `count` source rows.
    pub fn take_first(&mut self, count: usize) -> Self {
        self.known_len = self.known_len.filter(|_| count == self.max_len());
        let range = self.range.start..self.range.start + count;
        self.range.start = range.end;
        let dropped_rows = std::mem::take(&mut self.dropped_rows);
        Self { range, rows_to_come: self.rows_ahead(), dropped_rows, ..self.clone() }
    }

    /// Splits the source into ranges of at most `batch_rows`. They must be consumed in order.
    pub fn split(mut self, batch_rows: usize) -> Vec<Self> {
        let next = || (self.max_len() > 0).then(|| self.take_first(self.max_len().min(batch_rows)));
        std::iter::from_fn(next).collect()
    }

    /// Appends a `UInt64` column that numbers the source rows from `first`. It increases along the
    /// rows, has gaps where rows are dropped, and stays below `first + max_len()`.
    pub fn with_row_numbers(mut self, first: u64) -> Self {
        let place = Expr::position().minus(Expr::index(self.range.start));
        self.columns
            .push(place.converted(DataType::UInt64).plus(Expr::number::<UInt64Type>(first)));
        self
    }

    /// Appends a column.
    pub fn with_column(mut self, value: &Expr) -> Self {
        self.columns.push(value.bind(&self.columns));
        self
    }

    /// Removes a column.
    pub fn without_column(mut self, index: usize) -> Self {
        self.columns.remove(index);
        self
    }

    /// Returns the types of the columns.
    pub fn types(&self) -> Vec<DataType> {
        self.columns.iter().map(|column| column.data_type().clone()).collect()
    }

    pub(crate) fn set_columns(&mut self, columns: Vec<Expr>) {
        let failing = columns.iter().filter(|column| column.can_fail()).flat_map(Expr::leaves);
        let failing: Vec<Expr> = failing.filter(Expr::can_fail).collect();
        self.unchecked.retain(|old| failing.iter().all(|new| new.identity() != old.identity()));
        self.check();
        self.unchecked = failing;
        self.columns = columns;
    }

    fn check(&mut self) {
        self.steps.extend(self.unchecked.drain(..).map(Step::Check));
    }

    /// Adds a filter step for each conjunct. `condition` must be bound already, as must the
    /// arguments of the methods below.
    pub(crate) fn push_filter(&mut self, condition: Expr) {
        self.check();
        for conjunct in condition.conjuncts() {
            self.skip_zones(conjunct);
            self.known_len = None;
            self.steps.push(Step::Filter(conjunct.clone()));
        }
    }

    /// Stores `index` in the row's cursor and returns an expression that reads it, so that later
    /// stages and the sink need not compute it again.
    pub(crate) fn carry(&mut self, index: Expr, nullable: bool) -> Expr {
        self.steps.push(Step::Carry(index));
        let position = Op::Position { index: self.cursor_width() - 1, nullable };
        Expr::new(position, vec![], DataType::UInt32)
    }

    pub(crate) fn set_flag(&mut self, flags: &Buffer, index: Expr) {
        self.steps.push(Step::SetFlag(flags.clone(), index));
    }

    /// Returns a pipeline that selects the same rows but has no effects, for a
    /// second kernel that computes more of their values.
    pub(crate) fn without_effects(&self) -> Self {
        let steps = self.steps.iter().filter(|step| chooses_rows(step)).cloned().collect();
        Self {
            steps,
            columns: self.columns.clone(),
            unchecked: Vec::new(),
            range: self.range.clone(),
            zones: self.zones.clone(),
            ..*self
        }
    }

    fn count(&self, counts: impl Fn(&Step) -> bool) -> usize {
        self.steps.iter().filter(|step| counts(step)).count()
    }

    fn cursor_width(&self) -> usize {
        1 + self.count(|step| matches!(step, Step::Carry(_)))
    }
}

impl From<&Batch> for Pipeline {
    fn from(batch: &Batch) -> Self {
        Self::slice(batch, 0, usize::MAX)
    }
}
