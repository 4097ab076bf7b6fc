use std::sync::Arc;

use datafusion_cuda_kernels::{
    self as kernels, AggregationPlan, Digester, FeederSink, Finalize, PartitionedAggregation,
    Pipeline, Selected, Selection, Selector, Stream,
};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::join;
use super::sort::{numbered, sorted};
use super::sorted_groups::in_runs;
use super::window::windowed;
use crate::exec::output::{deferred, generate, in_batches};
use crate::exec::spill::{MAX_SPILL_PARTITIONS, RowBuffer, SpillPartitions};
use crate::exec::{Execution, PipelineStream};
use crate::plan::Aggregate;
use crate::stock::Extremes;

pub(in crate::exec) fn execute(aggregate: Arc<Aggregate>, execution: Execution) -> PipelineStream {
    let mut input = match aggregate.counted.clone() {
        Some(join) => join::execute(join, execution.clone()),
        None => execution.input(0),
    };
    if aggregate.numbers_rows {
        input = numbered(input);
    }
    let (sorted_keys, of_runs) = (aggregate.sorted_keys.clone(), execution.clone());
    let one_run = move |input| {
        let (this, plan, extremes) =
            (aggregate.clone(), aggregate.plan.clone(), aggregate.extremes.clone());
        let groups = aggregated(of_runs.clone(), plan, extremes, input, 0);
        groups.map_ok(move |rows| rows.project(&this.columns)).boxed()
    };
    match sorted_keys {
        Some(keys) => in_runs(keys, execution, input, one_run),
        None => one_run(input),
    }
}

fn aggregated(
    execution: Execution,
    plan: Arc<AggregationPlan>,
    extremes: Option<Extremes>,
    mut input: PipelineStream,
    round: u64,
) -> PipelineStream {
    generate(move |mut output| async move {
        let of_state = execution.clone();
        let mut state = execution
            .on_device(move |stream| Aggregating::new(stream, of_state, plan, round))
            .await?;
        let bounds = extremes.map(|Extremes { filter, calls }| (filter.tightening(), calls));
        while let Some(rows) = input.try_next().await? {
            (state, ()) = execution.advance(state, |state, stream| state.add(stream, rows)).await?;
            if let Some((filter, calls)) = &bounds {
                let so_far = state.groups.finish().remove(0);
                let so_far = execution.on_device(move |stream| so_far.to_arrays(stream)).await?;
                filter.publish_extremes(&so_far, calls)?;
            }
        }
        drop((input, bounds));
        output.stream(state.finish()).await
    })
}

/// Whenever the hash table outgrows its reservation, its partial states are spilled in partitions by
/// the hash of their keys. Each partition is then merged on its own, in the next `round`.
struct Aggregating {
    plan: Arc<AggregationPlan>,
    groups: PartitionedAggregation,
    feeders: Vec<Feeding>,
    /// Present once the groups have spilled.
    parts: Option<SpillPartitions>,
    execution: Execution,
    round: u64,
}

impl Aggregating {
    fn new(
        stream: &Stream,
        execution: Execution,
        plan: Arc<AggregationPlan>,
        round: u64,
    ) -> kernels::Result<Self> {
        let feeders = plan.feeders().iter();
        let feeders = feeders
            .map(|feeder| Feeding::new(stream, execution.clone(), feeder.sink.clone(), round));
        let (feeders, groups) =
            (feeders.try_collect()?, PartitionedAggregation::new(stream, plan.clone())?);
        Ok(Self { plan, groups, feeders, parts: None, execution, round })
    }

    /// Gives some input rows to each table that reads them.
    fn add(&mut self, stream: &Stream, rows: Pipeline) -> kernels::Result<()> {
        let readers = self.feeders.len() + usize::from(self.plan.reads_input());
        let mut copies = rows.repeated(stream, readers)?.into_iter();
        for (feeder, rows) in self.feeders.iter_mut().zip(&mut copies) {
            feeder.add(stream, rows)?;
        }
        copies.try_for_each(|rows| self.add_from(stream, None, rows))
    }

    fn add_from(
        &mut self,
        stream: &Stream,
        feeder: Option<usize>,
        rows: Pipeline,
    ) -> kernels::Result<()> {
        self.groups.add_from(stream, feeder, rows)?;
        self.advance(stream, false)
    }

    /// If any groups have spilled, the last ones do too.
    fn advance(&mut self, stream: &Stream, is_last: bool) -> kernels::Result<()> {
        while !self.groups.advance(stream, is_last)? {
            self.spill(stream)?;
        }
        if is_last && self.parts.is_some() { self.spill(stream) } else { Ok(()) }
    }

    fn spill(&mut self, stream: &Stream) -> kernels::Result<()> {
        let Self { plan, groups, parts, execution, round, .. } = self;
        let parts = parts.get_or_insert_with(|| {
            SpillPartitions::by_hash(execution, plan.merging().keys(), *round, MAX_SPILL_PARTITIONS)
        });
        let tables = groups.drain(stream)?.into_iter();
        tables
            .flat_map(|states| states.split(execution.batch_rows()))
            .try_for_each(|rows| parts.write(stream, rows))
    }

    /// Ends the input, and returns the results.
    fn finish(mut self) -> PipelineStream {
        generate(move |mut output| async move {
            let (execution, plan) = (self.execution.clone(), self.plan.clone());
            for (index, feeder) in std::mem::take(&mut self.feeders).into_iter().enumerate() {
                let mut fed = finalized(
                    &execution,
                    feeder.finish(&execution),
                    &plan.feeders()[index].finalize,
                );
                while let Some(rows) = fed.try_next().await? {
                    let add = move |state: &mut Self, stream: &Arc<Stream>| {
                        state.add_from(stream, Some(index), rows)
                    };
                    (self, ()) = execution.advance(self, add).await?;
                }
            }
            (self, ()) =
                execution.advance(self, |state, stream| state.advance(stream, true)).await?;

            let Self { groups, parts, round, .. } = self;
            let Some(parts) = parts else {
                output.all(groups.finish()).await;
                return Ok(());
            };
            drop(groups);
            let (parts, merging) = (parts.fill(stream::empty().boxed()).await?, plan.merging());
            for part in parts.into_iter().filter(|part| part.rows > 0) {
                let merged =
                    aggregated(execution.clone(), merging.clone(), None, part.read(), round + 1);
                output.stream(merged).await?;
            }
            Ok(())
        })
    }
}

/// A feeder in progress.
enum Feeding {
    Groups(Box<Aggregating>),
    Percentiles(Box<Selector>, Box<Aggregating>),
    Rows(Arc<Selection>, Box<RowBuffer>),
    /// The buffer has the centroids that the digester had no room for.
    Digest(Box<Digester>, Box<RowBuffer>),
}

impl Feeding {
    fn new(
        stream: &Stream,
        execution: Execution,
        sink: FeederSink,
        round: u64,
    ) -> kernels::Result<Self> {
        Ok(match sink {
            FeederSink::Groups(plan) => {
                Self::Groups(Box::new(Aggregating::new(stream, execution, plan, round)?))
            }
            FeederSink::Percentiles(plan) => {
                let tally = Aggregating::new(stream, execution, plan.tally.clone(), round)?;
                Self::Percentiles(Box::new(Selector::new(stream, plan)), Box::new(tally))
            }
            FeederSink::Rows(selection) => {
                Self::Rows(selection, Box::new(RowBuffer::new(execution)))
            }
            FeederSink::Digest(plan) => Self::Digest(
                Box::new(Digester::new(stream, plan)?),
                Box::new(RowBuffer::new(execution)),
            ),
        })
    }

    fn add(&mut self, stream: &Stream, rows: Pipeline) -> kernels::Result<()> {
        match self {
            Self::Groups(groups) => groups.add(stream, rows),
            Self::Percentiles(selector, tally) => selector
                .push(stream, rows)?
                .into_iter()
                .try_for_each(|rows| tally.add(stream, rows)),
            Self::Rows(selection, buffer) => selection
                .select(stream, rows)?
                .iter()
                .try_for_each(|rows| buffer.push(stream, rows)),
            Self::Digest(digester, buffer) => {
                digester.push(stream, rows, |centroids| buffer.push(stream, &centroids))
            }
        }
    }

    fn finish(self, execution: &Execution) -> PipelineStream {
        match self {
            Self::Groups(groups) => groups.finish(),
            Self::Percentiles(mut selector, mut tally) => {
                let execution = execution.clone();
                generate(move |mut output| async move {
                    let selecting = execution.on_device(move |stream| {
                        let Selected { uncounted, counted } = selector.finish(stream)?;
                        uncounted.into_iter().try_for_each(|rows| tally.add(stream, rows))?;
                        Ok((counted, tally))
                    });
                    let (counted, tally) = selecting.await?;
                    output.all(counted).await;
                    output.stream(tally.finish()).await
                })
            }
            Self::Rows(_, buffer) => buffer.finish(),
            Self::Digest(digester, buffer) => {
                let execution = execution.clone();
                let rest = deferred(async move {
                    execution.on_device(move |stream| digester.finish(stream)).await
                });
                rest.chain(buffer.finish()).boxed()
            }
        }
    }
}

/// Prepares a feeder's results for the main table.
fn finalized(
    execution: &Execution,
    results: PipelineStream,
    finalize: &Finalize,
) -> PipelineStream {
    let execution = execution.clone();
    match finalize.clone() {
        Finalize::None => results,
        Finalize::Window(order, window) => {
            let mut results = in_batches(results, execution.settings.batch_rows);
            if !order.is_empty() {
                results = sorted(execution.clone(), order, results);
            }
            windowed(execution, window, results)
        }
        Finalize::Expand(expansion) => {
            let placeholders = stream::iter(expansion.placeholders()).map(Ok);
            let expanded = in_batches(results, execution.batch_rows()).map_ok(move |rows| {
                let (execution, expansion) = (execution.clone(), expansion.clone());
                deferred(async move {
                    execution.on_device(move |stream| expansion.expand(stream, rows)).await
                })
            });
            expanded.try_flatten().chain(placeholders).boxed()
        }
    }
}
