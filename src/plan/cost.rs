//! Predicts the time of an island, and of the same work on stock DataFusion.
//!
//! Work is counted in *steps*. A step is the time that one core takes to copy 8 bytes, about a nanosecond, so the
//! constants here hold for faster and slower cores. They are fitted to the host device's times in the
//! benchmark.
//! The machine's [`Rates`] turn steps, bytes and waits into seconds.

use std::collections::HashMap;
use std::ops::{Add, Mul};

use datafusion::arrow::datatypes::DataType;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_cuda_kernels::{Expr, FeederSink, Rates, value_type};
use itertools::Itertools;

use super::{Aggregate, ColumnEstimate, Estimate, GpuExec, Join, LateFetch, Operator, Window};

const BYTES_PER_STEP: f64 = 8.0;

/// Stock's decoding of a Parquet value costs this many times as much as copying it. Decompression is this share of
/// that, and the kernels' part of the decoding is as much as this share.
const DECODING: f64 = 3.5;
const DECOMPRESSION: f64 = 0.6;
const UNPACKING: f64 = 0.6;

/// Text takes about this many steps to parse for each byte that its value has in Arrow.
const PARSING: f64 = 3.0;

/// With more rows to build, stock first deals both sides of a join out to its partitions.
const MAX_BROADCAST_ROWS: f64 = 131_072.0;

/// An operator that makes the host wait costs these steps in threads' hand-overs, and these launches.
const STEPS_PER_WAIT: f64 = 50_000.0;
const LAUNCHES_PER_WAIT: f64 = 4.0;

/// The machine that a session's queries run on.
#[derive(Clone, Copy)]
pub(crate) struct Machine {
    /// Its cores are those that the session uses.
    pub rates: Rates,
    /// Whether the time of launches and waits counts, which does not grow with the input.
    pub has_overhead: bool,
}

/// In seconds. Neither has the work of any CPU nodes below the island.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Times {
    pub stock: f64,
    pub device: f64,
}

#[derive(Clone, Copy, Default)]
struct Work {
    /// The steps of stock DataFusion.
    stock: f64,
    /// The steps of the CPU that feeds the device and takes its rows.
    host: f64,
    /// The steps that the kernels would take on a core.
    kernels: f64,
    link_bytes: f64,
    waits: f64,
}

impl Add for Work {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            stock: self.stock + other.stock,
            host: self.host + other.host,
            kernels: self.kernels + other.kernels,
            link_bytes: self.link_bytes + other.link_bytes,
            waits: self.waits + other.waits,
        }
    }
}

impl Mul<f64> for Work {
    type Output = Self;

    /// Returns the work for this many rows.
    fn mul(self, rows: f64) -> Self {
        let [stock, host, kernels, link_bytes] =
            [self.stock, self.host, self.kernels, self.link_bytes].map(|each| each * rows);
        Self { stock, host, kernels, link_bytes, ..self }
    }
}

const WAIT: Work = Work { stock: 0.0, host: 0.0, kernels: 0.0, link_bytes: 0.0, waits: 1.0 };

fn steps(stock: f64, kernels: f64) -> Work {
    Work { stock, kernels, ..Work::default() }
}

/// Returns the steps to copy a value. A string or a list takes a search for its bytes too.
fn copying(column: &ColumnEstimate) -> f64 {
    (column.bytes / BYTES_PER_STEP).max(1.0) + f64::from(!column.is_fixed_width)
}

fn copying_row(rows: &Estimate) -> f64 {
    rows.columns.iter().map(copying).sum()
}

/// Returns the work of sending a value over the link, which a number crosses in as few bytes as its range needs.
fn transfer(column: &ColumnEstimate) -> Work {
    let narrowed =
        column.range.map(|[least, greatest]| (least.abs().max(greatest) + 2.0).log2() / 8.0);
    let link_bytes = narrowed.map_or(column.bytes, |bytes| bytes.ceil().min(column.bytes));
    let host = copying(column) * if column.is_fixed_width { 1.0 } else { 2.0 };
    Work { host, link_bytes, ..Work::default() }
}

fn transfer_row(rows: &Estimate) -> Work {
    rows.columns.iter().map(transfer).fold(Work::default(), Work::add)
}

/// Returns the steps to hash and compare a key of this many bytes, or else a string.
fn hashing_one(width: Option<f64>) -> f64 {
    width.map_or(12.0, |width| 1.0 + width / 16.0)
}

fn hashing<'a>(keys: impl IntoIterator<Item = &'a Expr>) -> f64 {
    let width = |key: &Expr| match value_type(key.data_type()) {
        DataType::Boolean => Some(0.0),
        data_type => data_type.primitive_width().map(|width| width as f64),
    };
    keys.into_iter().map(width).map(hashing_one).sum()
}

/// Strings with few values come as the codes of a dictionary.
fn hashing_columns(keys: &[ColumnEstimate]) -> f64 {
    const MAX_CODES: f64 = 4096.0;
    let code =
        |key: &ColumnEstimate| key.distinct.filter(|&values| values <= MAX_CODES).map(|_| 2.0);
    keys.iter().map(|key| hashing_one(key.is_fixed_width.then_some(key.bytes).or(code(key)))).sum()
}

/// Returns the steps of a join on stock and on the device together, as its order is chosen before its place.
pub(crate) fn join_steps(keys: &[ColumnEstimate], sides: [&Estimate; 2], output: &Estimate) -> f64 {
    let [build, probe] = if sides[0].rows <= sides[1].rows { sides } else { [sides[1], sides[0]] };
    let work = matching(hashing_columns(keys), build, probe, 1.0) + pairing(output, 1.0);
    work.stock + work.kernels
}

/// Returns the steps that a lookup in a table of this many entries waits for memory.
fn cache_misses(entries: f64) -> f64 {
    (entries / 15_000.0).min(64.0)
}

/// Stock makes an array for each operation, where a kernel keeps the values in registers.
fn computing(operations: usize) -> Work {
    steps(1.0, 0.3) * operations as f64
}

/// Stock goes over each column for the rows that pass, and copies those.
fn filtering(input: &Estimate, output: &Estimate, operations: usize) -> Work {
    computing(operations) * input.rows
        + steps(copying_row(output), 0.0) * (input.rows / 4.0 + output.rows)
}

impl Machine {
    pub fn times(&self, island: &GpuExec) -> Times {
        // The rows are written by a kernel, copied, and widened.
        let download = transfer_row(&island.estimate) * (2.5 * island.estimate.rows) + WAIT;
        // A runtime filter passes the share of its table that the join's build side has kept.
        let shares = island.island().flat_map(|join| {
            let share = |build: &GpuExec| build.estimate.rows / build.estimate.source_rows.max(1.0);
            let share = join.device_inputs().next().map(share).filter(|&share| share <= 0.5);
            join.filled_slots.first().map(|&(_, slot)| slot).zip(share)
        });
        let shares: HashMap<usize, f64> = shares.collect();
        let passing = |node: &GpuExec| {
            node.required.filters.iter().filter_map(|slot| shares.get(&slot.number)).product()
        };
        self.seconds(
            island.island().map(|node| self.work(node, &passing)).fold(download, Work::add),
        )
    }

    /// Returns whether a filter of `input` on the CPU would clearly cost less than the rows that it rejects
    /// cost to upload.
    pub fn filters_before_upload(
        &self,
        input: &Estimate,
        output: &Estimate,
        operations: usize,
    ) -> bool {
        let filter = filtering(input, output, operations);
        let late = self.seconds(transfer_row(input) * input.rows + filter);
        let early = late.stock + self.seconds(transfer_row(output) * output.rows).device;
        early * 1.5 < late.device
    }

    fn seconds(&self, work: Work) -> Times {
        let Rates { cores, core, link, memory, launch, round_trip, .. } = self.rates;
        let step = BYTES_PER_STEP / core;
        let on_cores = |steps: f64| steps * step / cores as f64;
        let wait = STEPS_PER_WAIT * step + LAUNCHES_PER_WAIT * launch + round_trip;
        let busy = match link {
            // The CPU, the link and the GPU work side by side. A GPU's kernels wait for its memory.
            Some(link) => on_cores(work.host)
                .max(work.link_bytes / link)
                .max(work.kernels * 2.0 * BYTES_PER_STEP / memory),
            None => on_cores(work.host + work.kernels),
        };
        Times {
            stock: on_cores(work.stock),
            device: busy + work.waits * wait * f64::from(self.has_overhead),
        }
    }

    /// `passing` gives the share of a node's rows that the runtime filters above it let through.
    fn work(&self, node: &GpuExec, passing: &dyn Fn(&GpuExec) -> f64) -> Work {
        let work = self.unfiltered_work(node, passing);
        let is_resident =
            node.operator.residency().is_some_and(|own| own.is_expected(node.required.demand));
        match node.device_inputs().collect_vec()[..] {
            // An upload's own work leaves out the parsing below it, which only stock would still have to do.
            [] if is_resident && node.is_transfer() => {
                steps(PARSING * node.estimate.row_bytes(), 0.0) * node.estimate.rows
            }
            [] if is_resident => steps(work.stock, 0.0),
            [input] => Work { kernels: work.kernels * passing(input), ..work },
            _ => work,
        }
    }

    fn unfiltered_work(&self, node: &GpuExec, passing: &dyn Fn(&GpuExec) -> f64) -> Work {
        let (output, usage) = (&node.estimate, &node.required.columns);
        let input = node.device_inputs().next().map_or(output, |input| &input.estimate);
        let columns = output.columns.iter().enumerate();
        let (computing, copying_out) = (computing(node.operations), copying_row(output));
        match &node.operator {
            Operator::Upload(_) => {
                let sent = columns.map(|(index, column)| {
                    let is_held_back = usage.carried.contains(&index) && column.bytes > 16.0;
                    transfer(column) * if is_held_back { usage.share(index) } else { 1.0 }
                });
                sent.fold(WAIT, Work::add) * output.rows
            }
            Operator::ParquetScan(scan) => {
                let decoded = columns.take(scan.columns.len()).map(|(index, column)| {
                    let stock = DECODING * copying(column);
                    let share =
                        if usage.is_read_rarely(index) { 4.0 * usage.share(index) } else { 1.0 };
                    let kernels = stock * UNPACKING * share.min(4.0 * passing(node));
                    Work { stock, host: stock * DECOMPRESSION, kernels, ..transfer(column) }
                });
                decoded.fold(WAIT, Work::add) * output.rows
            }
            // Stock would have the rows from the device too.
            Operator::CachedScan(_) => steps(1.5 * copying_out, 0.0) * output.rows,
            Operator::LateFetch(fetch) => {
                let fetched = output.projected(fetch.columns.iter().positions(Result::is_err));
                let decoding = DECODING * copying_row(&fetched);
                let all = fetch.scan.rows.unwrap_or(0) as f64;
                // Most of a page is only decompressed.
                let host =
                    decoding * DECOMPRESSION * all.min(output.rows * LateFetch::ROWS_PER_PAGE);
                Work { stock: decoding * all, host, ..WAIT }
            }
            Operator::Filter(filter) if filter.predicate.is_some() => {
                filtering(input, output, node.operations)
            }
            Operator::Filter(_) => computing * input.rows,
            Operator::Aggregate(aggregate) => match &aggregate.counted {
                Some(join) => joining(join, node, passing),
                None => {
                    let keys = aggregate.plan.keys();
                    let calls = aggregate.inputs.len().saturating_sub(keys.len());
                    let feeding = feeding(aggregate, input, output.rows);
                    (self.grouping(hashing(keys), calls, output.rows) + feeding + computing)
                        * input.rows
                        + WAIT
                }
            },
            Operator::Join(join) => joining(join, node, passing) + pairing(output, passing(node)),
            Operator::Sort(sort) => {
                let keys = hashing(sort.keys.iter().map(|key| &key.value));
                let each = steps(
                    40.0 + 30.0 * keys + 6.0 * copying_out,
                    20.0 + 20.0 * keys + 4.0 * copying_out,
                );
                let Some(k) = sort.fetch.map(|fetch| fetch.max(1) as f64) else {
                    return (each + computing) * input.rows + WAIT;
                };
                // In a random order, this many rows are among the best so far. Stock puts each in a heap.
                let kept = input.rows.min(k * (1.0 + (input.rows / k).max(1.0).ln()));
                let keeping = steps(50.0 * k.log2(), each.kernels) * kept;
                (steps(2.0, 4.0) + computing) * input.rows + keeping + WAIT
            }
            Operator::Window(window) => {
                let calls = node.schema().fields().len().saturating_sub(input.columns.len()).max(1);
                (self.framing(window, input) * calls as f64 + computing) * input.rows + WAIT
            }
            Operator::Unnest(_) => {
                steps(8.0 + 2.0 * copying_out, 4.0 + 0.5 * copying_out) * output.rows + WAIT
            }
            Operator::Union(_) | Operator::Limit(_) | Operator::Reuse(_) => Work::default(),
        }
    }

    /// Returns the steps of an aggregate on stock and on the device together, as [`join_steps`] does.
    pub fn group_steps(
        &self,
        keys: &[ColumnEstimate],
        calls: usize,
        rows: f64,
        groups: f64,
    ) -> f64 {
        let work = self.grouping(hashing_columns(keys), calls, groups) * rows;
        work.stock + work.kernels
    }

    /// Returns an aggregate's work for a row.
    fn grouping(&self, hashing: f64, calls: usize, groups: f64) -> Work {
        /// With more, a batch has too few rows for each to repay a core's own copy of the groups. A CPU's cores
        /// then contend for them with atomics, or partition the rows first.
        const MAX_PRIVATE_GROUPS: f64 = 32_768.0;
        let contends =
            self.rates.link.is_none() && self.rates.cores > 1 && groups > MAX_PRIVATE_GROUPS;
        // With no keys, a call is one loop over vector registers.
        let each_call = if hashing == 0.0 { 0.4 } else { 1.5 };
        steps(1.5, 1.0) * hashing
            + steps(1.0, 0.8) * (each_call * calls.max(1) as f64)
            + steps(1.0, 0.4) * (cache_misses(groups) * (1.0 + hashing / 8.0))
            + steps(0.0, if contends { 10.0 } else { 0.0 })
    }

    /// Returns a window call's work for a row.
    fn framing(&self, window: &Window, input: &Estimate) -> Work {
        let key = window.plan.partition_keys().first();
        let partitions =
            key.map_or(1.0, |key| distinct(key, input).unwrap_or(input.rows.sqrt()).max(1.0));
        // For `IGNORE NULLS`, stock counts the nulls of each row's whole frame, which has half of its partition.
        let searching = window.plan.unbounded_searches() as f64 * input.rows / partitions / 4.0;
        let idle_cores = (self.rates.cores as f64 / partitions).max(1.0);
        steps((60.0 + searching) * idle_cores, 10.0)
    }
}

/// Nothing is known of a computed value, or of the row numbers that an aggregate may add to its input.
fn distinct(value: &Expr, rows: &Estimate) -> Option<f64> {
    rows.columns.get(value.as_input()?)?.distinct
}

/// Returns the work of an aggregate's feeders for a row.
fn feeding(aggregate: &Aggregate, input: &Estimate, groups: f64) -> Work {
    /// Percentiles of smaller groups are found by a sort, and not by selection.
    const MIN_SELECTED_ROWS: f64 = 64.0;
    let group_rows = input.rows / groups.max(1.0);
    let arguments = aggregate.inputs.iter().rev().skip(aggregate.plan.keys().len());
    let values = arguments.map(|value| distinct(value, input).unwrap_or(input.rows));
    let repeats = values.fold(1.0, f64::max) < group_rows / 4.0;
    // Stock only appends a percentile's value to a list or a sketch, where a feeder must order all that differ.
    let each = aggregate.plan.feeders().iter().map(|feeder| match feeder.sink {
        FeederSink::Percentiles(_) | FeederSink::Digest(_)
            if !repeats && group_rows < MIN_SELECTED_ROWS =>
        {
            steps(80.0, 300.0)
        }
        FeederSink::Percentiles(_) if !repeats => steps(20.0, 55.0),
        FeederSink::Digest(_) if !repeats => steps(30.0, 250.0),
        _ => steps(40.0, 30.0),
    });
    each.fold(Work::default(), Work::add)
}

/// Returns the work of finding the rows with equal keys. Runtime filters let the share `passing` of `probe` through.
fn matching(hashing: f64, build: &Estimate, probe: &Estimate, passing: f64) -> Work {
    let lookup = hashing + cache_misses(build.rows) / 2.0 * (1.0 + hashing / 8.0);
    let dealing = |side: &Estimate| steps(4.0 + 2.0 * copying_row(side), 0.0) * side.rows;
    (steps(1.0, 0.8) * (lookup + 8.0 + copying_row(build))) * build.rows
        + steps(lookup + 1.5, 0.5 + (0.8 * lookup + 1.0) * passing) * probe.rows
        + (dealing(build) + dealing(probe)) * f64::from(build.rows > MAX_BROADCAST_ROWS)
        + WAIT
}

/// Returns the work of giving a join's rows.
fn pairing(output: &Estimate, passing: f64) -> Work {
    steps(2.0, 0.4 * passing) * (copying_row(output) * output.rows)
}

/// Returns the work of finding a join's matches.
fn joining(join: &Join, node: &GpuExec, passing: &dyn Fn(&GpuExec) -> f64) -> Work {
    let Some((build, probed)) = node.device_inputs().collect_tuple() else {
        return Work::default();
    };
    let (plan, build, probe) = (&join.plan, &*build.estimate, &*probed.estimate);
    let equal =
        matching(hashing(plan.keys.iter().map(|(key, _)| key)), build, probe, passing(probed));
    let values = plan.keys.iter().map(|(left, right)| {
        distinct(left, build).unwrap_or(build.rows).max(distinct(right, probe).unwrap_or(1.0))
    });
    let pairs = build.rows * probe.rows / values.product::<f64>().max(1.0);
    let testing = (steps(3.0, 1.0) + computing(node.operations)) * pairs;
    match &plan.band {
        // If each key has one row to build, nothing is sorted, and the inequality is a plain test.
        Some(_) if pairs > probe.rows => {
            equal + steps(testing.stock, 40.0 * (build.rows + probe.rows))
        }
        _ if plan.condition.is_some() || plan.keys.is_empty() => equal + testing,
        _ => equal,
    }
}
