use std::sync::Arc;

use datafusion_cuda_kernels::{
    self as kernels, Aggregation, AggregationPlan, Digester, Expr, Intake, Pipeline, Selection,
    Sequel, Stream,
};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::dynamic_filter::Extremes;
use super::output::{deferred, generate, in_batches};
use super::requests::unread_leaves;
use super::row_buffer::RowBuffer;
use super::sort::{numbered, sorted};
use super::sorted_groups::SortedKeys;
use super::spill::{MAX_SPILL_PARTITIONS, SpillPartitions};
use super::window::windowed;
use super::{Details, Execution, Join, Operator, PipelineStream};

#[derive(Clone)]
pub(crate) struct Aggregate {
    /// Everything that it computes from its input's columns.
    pub inputs: Vec<Expr>,
    pub plan: Arc<AggregationPlan>,
    /// A join that counts its matches, if the aggregate needs no more of it than that.
    pub counted: Option<Arc<Join>>,
    /// Whether the plan reads one more column than its input has, which numbers the rows.
    pub numbers_rows: bool,
    /// Present if it only finds minima and maxima, and scans below can prune by those so far.
    pub extremes: Option<Extremes>,
    /// Present if it streams, as its input is sorted by some of its keys.
    pub sorted_keys: Option<SortedKeys>,
    pub columns: Vec<Expr>,
    pub details: Details,
}

impl Operator for Aggregate {
    fn name(&self) -> &'static str {
        "GpuAggregateExec"
    }

    fn details(&self) -> Details {
        let order = self.sorted_keys.as_ref().map(|keys| format!("[{}]", keys.input.ordering));
        self.details.iter().cloned().chain([("sorted_by", order.unwrap_or_default())]).collect()
    }

    fn sources_of(&self, column: usize) -> Vec<(usize, usize)> {
        let key = self.plan.input_key(column).filter(|_| self.counted.is_none());
        key.map(|column| (0, column)).into_iter().collect()
    }

    fn execute(self: Arc<Self>, mut execution: Execution) -> PipelineStream {
        if self.counted.is_none() {
            let schema = execution.inputs[0].schema();
            let types = schema.fields().iter().map(|field| field.data_type());
            execution.asking[0].unread = unread_leaves(types, &self.inputs, &[], None);
            execution.asking[0].takes_deferred = self.plan.feeders().is_empty();
        }
        let mut input = match (self.counted.clone(), &self.extremes) {
            (Some(join), _) => join.execute(execution.clone()),
            (_, Some(extremes)) => execution.input_to_prune(extremes.best_first()),
            _ if self.sorted_keys.is_some() => execution.input(0),
            _ => execution.full_input(0),
        };
        if self.numbers_rows {
            input = numbered(input);
        }
        let (sorted_keys, own) = (self.sorted_keys.clone(), execution.clone());
        let aggregate = move |input| {
            let (this, plan, extremes) = (self.clone(), self.plan.clone(), self.extremes.clone());
            let groups = aggregated(own.clone(), plan, extremes, input, 0);
            groups.map_ok(move |rows| rows.project(&this.columns)).boxed()
        };
        match sorted_keys {
            Some(keys) => keys.in_runs(execution, input, aggregate),
            None => aggregate(input),
        }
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
        let own = execution.clone();
        let mut state =
            execution.on_device(move |stream| Aggregating::new(stream, own, plan, round)).await?;
        let bounds = extremes.map(|Extremes { filter, calls }| (filter.tightening(), calls));
        while let Some(rows) = input.try_next().await? {
            (state, ()) = execution.advance(state, |state, stream| state.add(stream, rows)).await?;
            if let Some((filter, calls)) = &bounds {
                let so_far = state.groups.finish();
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
    groups: Aggregation,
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
            .map(|feeder| Feeding::new(stream, execution.clone(), feeder.intake.clone(), round));
        let (feeders, groups) = (feeders.try_collect()?, Aggregation::new(stream, plan.clone())?);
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
        let states = groups.drain(stream)?.split(execution.batch_rows());
        states.into_iter().try_for_each(|rows| parts.write(stream, rows))
    }

    /// Ends the input, and returns the results.
    fn finish(mut self) -> PipelineStream {
        generate(move |mut output| async move {
            let (execution, plan) = (self.execution.clone(), self.plan.clone());
            for (index, feeder) in std::mem::take(&mut self.feeders).into_iter().enumerate() {
                let mut fed =
                    followed(&execution, feeder.finish(&execution), &plan.feeders()[index].sequel);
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
                output.one(groups.finish()).await;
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
    Rows(Arc<Selection>, Box<RowBuffer>),
    /// The buffer has the centroids that the digester had no room for.
    Digest(Box<Digester>, Box<RowBuffer>),
}

impl Feeding {
    fn new(
        stream: &Stream,
        execution: Execution,
        intake: Intake,
        round: u64,
    ) -> kernels::Result<Self> {
        Ok(match intake {
            Intake::Groups(plan) => {
                Self::Groups(Box::new(Aggregating::new(stream, execution, plan, round)?))
            }
            Intake::Rows(selection) => Self::Rows(selection, Box::new(RowBuffer::new(execution))),
            Intake::Digest(plan) => Self::Digest(
                Box::new(Digester::new(stream, plan)?),
                Box::new(RowBuffer::new(execution)),
            ),
        })
    }

    fn add(&mut self, stream: &Stream, rows: Pipeline) -> kernels::Result<()> {
        match self {
            Self::Groups(groups) => groups.add(stream, rows),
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

/// Takes a feeder's results through its sequel.
fn followed(execution: &Execution, results: PipelineStream, sequel: &Sequel) -> PipelineStream {
    let execution = execution.clone();
    match sequel.clone() {
        Sequel::None => results,
        Sequel::Window(order, window) => {
            let mut results = in_batches(results, execution.settings.batch_rows);
            if !order.is_empty() {
                results = sorted(execution.clone(), order, results);
            }
            windowed(execution, window, results)
        }
        Sequel::Expand(expansion) => {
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
