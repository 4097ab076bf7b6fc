use std::sync::Arc;

use datafusion_cuda_kernels::{
    self as kernels, Aggregation, AggregationPlan, Expr, Marking, Pipeline, Stream,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::output::{deferred, generate, in_batches};
use super::sort::sorted;
use super::spill::{MAX_SPILL_PARTITIONS, SpillPartitions};
use super::window::windowed;
use super::{Details, Execution, Join, Operator, PipelineStream};

pub(crate) struct Aggregate {
    pub plan: Arc<AggregationPlan>,
    /// A join that counts its matches, if the aggregate needs no more of it than that.
    pub counted: Option<Arc<Join>>,
    pub columns: Vec<Expr>,
    pub details: Details,
}

impl Operator for Aggregate {
    fn name(&self) -> &'static str {
        "GpuAggregateExec"
    }

    fn details(&self) -> Details {
        self.details.clone()
    }

    fn source_of(&self, column: usize) -> Option<(usize, usize)> {
        let reads_its_input = self.counted.is_none() && self.plan.preparation().is_none();
        Some((0, self.plan.keys().get(column).filter(|_| reads_its_input)?.as_input()?))
    }

    fn execute(self: Arc<Self>, execution: Execution) -> PipelineStream {
        let input = match self.counted.clone() {
            Some(join) => join.execute(execution.clone()),
            None => execution.full_input(0),
        };
        let input = prepared(&execution, &self.plan, input);
        aggregated(execution, self.plan.clone(), input, 0)
            .map_ok(move |rows| rows.project(&self.columns))
            .boxed()
    }
}

fn prepared(
    execution: &Execution,
    plan: &Arc<AggregationPlan>,
    input: PipelineStream,
) -> PipelineStream {
    let Some(preparation) = plan.preparation() else { return input };
    let (expanding, shared) = (execution.clone(), preparation.clone());
    let expanded = in_batches(input, execution.settings.batch_rows).map_ok(move |rows| {
        let (execution, preparation) = (expanding.clone(), shared.clone());
        deferred(async move {
            execution.on_device(move |stream| preparation.expand(stream, rows)).await
        })
    });
    let all =
        expanded.try_flatten().chain(stream::iter(preparation.placeholders()).map(Ok)).boxed();
    let all = execution.clone().with_room(all);
    preparation.markings().iter().fold(all, |rows, Marking { order, window }| {
        let rows = sorted(execution.clone(), order.clone(), None, rows);
        windowed(execution.clone(), window.clone(), rows)
    })
}

/// Whenever the hash table outgrows its reservation, its partial states are spilled in partitions by
/// the hash of their keys. Each partition is then merged on its own, in the next `round`.
fn aggregated(
    execution: Execution,
    plan: Arc<AggregationPlan>,
    mut input: PipelineStream,
    round: u64,
) -> PipelineStream {
    generate(move |mut output| async move {
        let merging = plan.merging();
        let groups = execution.on_device(move |stream| Aggregation::new(stream, plan)).await?;
        let mut state = Aggregating {
            groups,
            parts: None,
            execution: execution.clone(),
            merging: merging.clone(),
            round,
        };
        while let Some(rows) = input.try_next().await? {
            (state, ()) =
                execution.advance(state, |state, stream| state.add(stream, Some(rows))).await?;
        }
        drop(input);
        (state, ()) = execution.advance(state, |state, stream| state.add(stream, None)).await?;
        let Aggregating { groups, parts, .. } = state;
        let Some(parts) = parts else {
            output.one(groups.finish()).await;
            return Ok(());
        };
        drop(groups);
        for part in
            parts.fill(stream::empty().boxed()).await?.into_iter().filter(|part| part.rows > 0)
        {
            output
                .stream(aggregated(execution.clone(), merging.clone(), part.read(), round + 1))
                .await?;
        }
        Ok(())
    })
}

struct Aggregating {
    groups: Aggregation,
    /// Present once the groups have spilled.
    parts: Option<SpillPartitions>,
    execution: Execution,
    merging: Arc<AggregationPlan>,
    round: u64,
}

impl Aggregating {
    /// Adds some rows, or with none ends the input. If any groups have spilled, the last ones do too.
    fn add(&mut self, stream: &Stream, rows: Option<Pipeline>) -> kernels::Result<()> {
        let is_last = rows.is_none();
        rows.into_iter().try_for_each(|rows| self.groups.add(stream, rows))?;
        while !self.groups.advance(stream, is_last)? {
            self.spill(stream)?;
        }
        if is_last && self.parts.is_some() { self.spill(stream) } else { Ok(()) }
    }

    fn spill(&mut self, stream: &Stream) -> kernels::Result<()> {
        let Self { groups, parts, execution, merging, round } = self;
        let parts = parts.get_or_insert_with(|| {
            SpillPartitions::by_hash(execution, merging.keys(), *round, MAX_SPILL_PARTITIONS)
        });
        groups
            .drain(stream)?
            .split(execution.batch_rows())
            .into_iter()
            .try_for_each(|rows| parts.write(stream, rows))
    }
}
