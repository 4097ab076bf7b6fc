//! The sink that materialises a pipeline's rows in device memory, in order.
//!
//! If the pipeline filters, this is a single-pass stream compaction by decoupled look-back
//! (`collect.cuh`), and the host waits to learn how many rows came out. Otherwise each row is
//! written at its own position (`write.cuh`) with no wait, and columns that are already stored are
//! passed on without a copy.

use foldhash::HashMap;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::ArrayRef;
use itertools::Itertools;

use super::describe::Described;
use super::launch::{Launch, MAX_STRING_ROWS};
use super::{MAX_SIZE, Pipeline};
use crate::codegen::{CollectFields, Form, Sink};
use crate::column::{Batch, Column, Repr, SLACK, Vector, flat_types, gathered};
use crate::device::{Atomic, Stream};
use crate::error::{Error, Result};
use crate::expr::{Expr, RowAt};

/// More columns are written in groups. Groups whose columns have the same forms share a kernel.
const COLUMNS_PER_KERNEL: usize = 16;

/// From this many groups with one kernel on, they share a launch too.
const MIN_PARTS: usize = 3;

/// Makes the uninitialised columns that some expressions are written to, given their forms.
pub(super) type Targets<'a> = dyn FnMut(&[Expr], &[Form]) -> Result<Vec<Column>> + 'a;

impl Pipeline {
    /// Runs the pipeline, and returns its rows in order. An expression's error may show only when
    /// the stream is next synchronised.
    pub fn collect(&self, stream: &Stream) -> Result<Batch> {
        match self.late_columns().next() {
            Some(_) => self.collect_late(stream),
            None => self.clone().by_entry(stream)?.write_out(stream),
        }
    }

    /// Runs a pipeline that gives a few rows, but at least one, and returns its columns as arrays.
    pub fn to_arrays(&self, stream: &Stream) -> Result<Vec<ArrayRef>> {
        self.collect(stream)?.to_arrays(stream)
    }

    /// Returns `count` pipelines that each give these rows, while the steps run only once.
    pub fn repeated(self, stream: &Stream, count: usize) -> Result<Vec<Self>> {
        let mut first = self;
        if count > 1 && first.has_work() {
            first = Self::from(&first.collect(stream)?).followed_by(first.rows_to_come);
        }
        let others = std::iter::repeat_n(first.without_effects(), count - 1);
        Ok([first].into_iter().chain(others).collect())
    }

    pub(super) fn write_out(&self, stream: &Stream) -> Result<Batch> {
        if self.has_nested_columns() {
            let leaves = self.columns.iter().flat_map(Expr::leaves).collect();
            let mut batch = Self { columns: leaves, ..self.clone() }.write_out(stream)?;
            let types = batch.columns.iter_mut().zip(flat_types(&self.types()));
            types.for_each(|(column, data_type)| column.data_type = data_type);
            return Ok(batch);
        }
        let unmoved = |expr: &Expr| {
            let column = expr.as_stored().filter(|column| column.is_plain() && !self.drops_rows());
            column.map(|column| column.slice(self.range.clone()))
        };
        if self.max_len() == 0 {
            return Batch::concat(stream, &self.types(), Vec::new());
        }
        let wanted = self.columns.iter().filter(|expr| unmoved(expr).is_none());
        let wanted = wanted.unique_by(|expr| expr.identity()).cloned().collect_vec();
        let sources: Option<Vec<_>> = wanted.iter().map(Expr::as_gather).collect();
        let written = match sources.filter(|_| !self.has_work()) {
            Some(sources) => {
                self.observers().for_each(|observer| observer(self.max_len(), Duration::ZERO));
                Batch {
                    rows: self.max_len(),
                    columns: gathered(stream, &sources, self.range.clone())?,
                }
            }
            None => self.write_all(stream, &wanted)?,
        };
        if written.is_empty() {
            return Batch::concat(stream, &self.types(), Vec::new());
        }
        let mut written = written.shrunk(stream)?;
        self.release_heaps_if_sparse(stream, &wanted, &mut written)?;
        let Batch { rows, columns } = written;
        let written: HashMap<usize, Column> =
            wanted.iter().map(Expr::identity).zip(columns).collect();
        let column =
            |expr: &Expr| unmoved(expr).unwrap_or_else(|| written[&expr.identity()].clone());
        Ok(Batch { rows, columns: self.columns.iter().map(column).collect() })
    }

    /// Repacks the strings of `exprs`, just `written`, if few of the source's rows are left to keep their heaps
    /// alive. Those of a join's build side stay, as every batch shares them and a copy would free nothing.
    pub(super) fn release_heaps_if_sparse(
        &self,
        stream: &Stream,
        exprs: &[Expr],
        written: &mut Batch,
    ) -> Result<()> {
        let is_sparse = SLACK * written.rows < self.max_len();
        for (expr, column) in exprs.iter().zip(&mut written.columns).filter(|_| is_sparse) {
            if !column.heaps.is_empty() && (expr.0.builds_string || expr.reads_source_row()) {
                column.release_heaps(stream, written.rows)?;
            }
        }
        Ok(())
    }

    /// Removes and collects a prefix of the rows. That is all of them, unless the strings that they
    /// build would outgrow a batch.
    pub fn collect_some(&mut self, stream: &Stream) -> Result<Batch> {
        let (mut count, most) =
            (self.max_len(), self.max_string_bytes.min(stream.memory_pool().batch_bytes()));
        if self.builds_string() {
            count = count.min(MAX_STRING_ROWS);
        }
        loop {
            let mut first = self.clone().take_first(count);
            first.max_string_bytes = if count > 1 { most } else { self.max_string_bytes };
            match first.collect(stream) {
                Err(Error::StringsTooLarge(bytes)) if count > 1 => {
                    count = (count / bytes.div_ceil(most)).max(1)
                }
                collected => {
                    self.take_first(count);
                    return collected;
                }
            }
        }
    }

    /// Evaluates `value` for the positions `0..rows`, and returns it as a column.
    pub(crate) fn compute(stream: &Stream, rows: usize, value: Expr) -> Result<Column> {
        Ok(Self::new(0..rows, vec![value]).collect(stream)?.columns.remove(0))
    }

    /// Returns whether one kernel writes all its columns, each to a place of its own.
    pub(super) fn is_one_write(&self) -> bool {
        kernel_groups(&self.columns).count() == 1
            && !self.builds_string()
            && !self.has_nested_columns()
            && self.late_columns().next().is_none()
    }

    fn has_nested_columns(&self) -> bool {
        self.columns.iter().any(|column| column.data_type().is_nested())
    }

    fn write_all(&self, stream: &Stream, exprs: &[Expr]) -> Result<Batch> {
        if self.drops_rows() && kernel_groups(exprs).nth(1).is_some() {
            return self.write_by_row_numbers(stream, exprs);
        }
        let mut groups = kernel_groups(exprs);
        let (first, capacity) =
            (groups.next().unwrap_or_default(), self.known_len.unwrap_or(self.max_len()));
        let mut batch = self
            .write(stream, first, &mut |exprs, forms| allocate(stream, exprs, forms, capacity))?;
        if batch.is_empty() {
            return Ok(batch);
        }
        let rest = self.without_effects();
        let targets =
            &mut |exprs: &[Expr], forms: &[Form]| allocate(stream, exprs, forms, batch.rows);
        let groups = groups.map(|group| {
            let described = rest.describe(|describer| describer.nodes(group).map(Sink::WriteParts));
            described.map(|described| (group, described))
        });
        let groups: Vec<(&[Expr], Described)> = groups.try_collect()?;
        for alike in groups.chunk_by(|a, b| Arc::ptr_eq(&a.1.program, &b.1.program)) {
            if alike.len() < MIN_PARTS || alike[0].1.program.reports_on(stream) {
                for (group, _) in alike {
                    batch.columns.extend(rest.write(stream, group, targets)?.columns);
                }
                continue;
            }
            let (mut parts, tier) = (Vec::new(), alike[0].1.tier(stream));
            for (group, described) in alike {
                let mut launch = described.bind(stream, tier, 0)?;
                batch.columns.extend(add_targets(&mut launch, group, targets)?);
                parts.push(launch);
            }
            Launch::enqueue_parts(stream, parts)?;
        }
        Ok(batch)
    }

    /// Runs the steps once, and then computes `exprs` for the rows that passed. Otherwise each of their
    /// kernels would run the steps again.
    fn write_by_row_numbers(&self, stream: &Stream, exprs: &[Expr]) -> Result<Batch> {
        let numbers = Expr::positions_in(exprs);
        let kept = self.write_all(stream, &numbers)?;
        let columns = Expr::at_positions(exprs, &numbers, &kept.at(&Expr::position()));
        Self { max_string_bytes: self.max_string_bytes, ..Self::new(0..kept.rows, columns) }
            .write_out(stream)
    }

    /// Writes `exprs` with one kernel.
    pub(super) fn write(
        &self,
        stream: &Stream,
        exprs: &[Expr],
        targets: &mut Targets,
    ) -> Result<Batch> {
        let sink = if self.drops_rows() { Sink::Collect } else { Sink::Write };
        let described = self.describe(|describer| describer.nodes(exprs).map(sink))?;
        let (outcome, columns) = described.run(stream, |launch| {
            if self.drops_rows() {
                let look_back = stream.zeroed(launch.tiles() * 8)?;
                launch.add(&CollectFields { look_back: Atomic(&look_back) });
            }
            add_targets(launch, exprs, targets)
        })?;
        let rows = match self.known_len {
            _ if !self.drops_rows() => self.max_len(),
            Some(rows) => rows,
            None => outcome.wait(stream)?.produced,
        };
        Ok(Batch { rows, columns }.slice(0..rows))
    }
}

/// Splits the columns into groups that each fit one kernel.
fn kernel_groups(mut columns: &[Expr]) -> impl Iterator<Item = &[Expr]> {
    std::iter::from_fn(move || {
        let mut count = columns.len().min(COLUMNS_PER_KERNEL);
        while count > 1 && Expr::size_of(&columns[..count]) > MAX_SIZE {
            count /= 2;
        }
        columns.split_off(..count).filter(|group| !group.is_empty())
    })
}

pub(super) fn allocate(
    stream: &Stream,
    exprs: &[Expr],
    forms: &[Form],
    rows: usize,
) -> Result<Vec<Column>> {
    let column = |(expr, form): (&Expr, &Form)| {
        let values = Vector::allocate(stream, form.repr, rows)?;
        let validity =
            form.is_nullable.then(|| Vector::allocate(stream, Repr::Bool, rows)).transpose()?;
        let column = Column::from_buffer(expr.data_type().clone(), &values.buffer);
        Ok(Column { values, validity, ..column })
    };
    exprs.iter().zip(forms).map(column).collect()
}

/// Binds the columns that a launch writes, and returns them as they will be once it has.
fn add_targets(launch: &mut Launch, exprs: &[Expr], targets: &mut Targets) -> Result<Vec<Column>> {
    let program = launch.program.clone();
    let mut columns = targets(exprs, &program.forms)?;
    for (column, (expr, form)) in columns.iter_mut().zip(exprs.iter().zip(&program.forms)) {
        column.vectors().for_each(|vector| launch.add(&&vector.buffer));
        (column.bound, column.heaps) = (form.bound, launch.heaps_of(expr));
        column.range = expr.range();
    }
    Ok(columns)
}
