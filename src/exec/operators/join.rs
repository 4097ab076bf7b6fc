use std::sync::Arc;

use datafusion::error::Result;
use datafusion_cuda_kernels::{
    self as kernels, BufferedBatches, DeviceReservation, JoinPlan, Pipeline, Stream,
};
use futures::{StreamExt, TryStreamExt, stream};

use super::grace_join::{PartialBuild, grace_hash_join};
use crate::error::from_device;
use crate::exec::output::{generate, in_batches, preceded};
use crate::exec::{Execution, PipelineStream};
use crate::plan::{ColumnUse, Join};

/// A smaller build side takes too little time for a swap to matter.
const MIN_SWAPPED_ROWS: usize = 1 << 16;

/// The probe side is tried as the build side only if that has this many times its estimated rows. A trial
/// that fails has read it with no runtime filter.
const SWAP_RATIO: f64 = 8.0;

/// Buffers input 0 and builds a table of it. It then publishes its keys or their range to the scans below
/// input 1, fills its slots with runtime filters, and adds a probe step to each of that side's pipelines.
///
/// If the build side turns out far larger than the other, the two change places. If it does not fit, this
/// becomes a [Grace hash join](super::grace_join).
pub(in crate::exec) fn execute(join: Arc<Join>, execution: Execution) -> PipelineStream {
    let columns = join.columns.clone();
    let rows = generate(move |mut output| async move {
        let (left, reservation, rest) =
            buffer_build_side(&execution, &join.plan, execution.input(0)).await?;
        let node = &execution.node;
        let is_ordered = node.is_ordered && node.operator.ordered_input().is_some();
        let probe_rows = node.device_inputs().last().map_or(0.0, |side| side.estimate.rows);
        let is_lopsided =
            left.rows() >= MIN_SWAPPED_ROWS && left.rows() as f64 > SWAP_RATIO * probe_rows;
        let swapped = (is_lopsided && !is_ordered).then(|| join.plan.swapped()).flatten();
        let filter = join.dynamic_filter.as_ref();
        if rest.is_some() || swapped.is_some() {
            if let Some(filter) = filter {
                filter.publish_keys(&[], None, join.plan.nulls)?;
            }
            // Buffering and spilling read every column.
            let mut right = execution.clone().with_room(execution.input(1), ColumnUse::default());
            if let Some((plan, restored)) = swapped {
                match buffer_up_to(left.rows() / 2, &execution, &plan, right).await? {
                    (small, room, None) => {
                        execution.metrics.counter("swapped_sides").add(1);
                        let table = build(&execution, Arc::new(plan), small, room).await?;
                        let large =
                            preceded(left.into_pipelines(), stream::iter(rest).flatten().boxed());
                        let large = execution.clone().with_room(large, ColumnUse::default());
                        let pairs = probed(execution.clone(), table, large);
                        let restore = move |rows: Pipeline| {
                            restored.iter().fold(rows, |rows, old| rows.project(old))
                        };
                        return output.stream(pairs.map_ok(restore).boxed()).await;
                    }
                    (first, _, Some(more)) => right = preceded(first.into_pipelines(), more),
                }
            }
            let joined = match rest {
                Some(_) => grace_hash_join(
                    execution,
                    &join.plan,
                    (left, reservation, rest),
                    right,
                    is_ordered,
                ),
                None => {
                    let table = build(&execution, join.plan.clone(), left, reservation).await?;
                    probed(execution, table, right)
                }
            };
            return output.stream(joined).await;
        }
        let source_rows =
            execution.node.device_inputs().next().map(|side| side.estimate.source_rows);
        let share = left.rows() as f64 / source_rows.unwrap_or(0.0).max(1.0);
        let (plan, lists_keys) =
            (join.plan.clone(), filter.is_some_and(|filter| filter.reaches_scan));
        let building = execution.on_device(move |stream| {
            let mut table = kernels::Join::build(stream, plan, left, reservation)?;
            let keys = if lists_keys { table.few_keys(stream)? } else { None };
            Ok((table.runtime_filters(stream, share)?, keys, table))
        });
        let (runtime_filters, keys, table) = building.await?;
        if let Some(filter) = filter {
            filter.publish_keys(table.key_ranges(), keys, join.plan.nulls)?;
        }
        let _filled = execution.filter_slots.fill(&execution.node, runtime_filters);
        output.stream(probed(execution.clone(), table, execution.input(1))).await
    });
    rows.map_ok(move |rows| rows.project(&columns)).boxed()
}

/// Buffers as many of the build side's rows as there is room for, and returns the rest if there are any.
pub(super) async fn buffer_build_side(
    execution: &Execution,
    plan: &JoinPlan,
    input: PipelineStream,
) -> Result<PartialBuild> {
    buffer_up_to(usize::MAX, execution, plan, input).await
}

/// Like [`buffer_build_side`], but also stops once it has more than `most_rows`.
async fn buffer_up_to(
    most_rows: usize,
    execution: &Execution,
    plan: &JoinPlan,
    mut input: PipelineStream,
) -> Result<PartialBuild> {
    let (mut buffered, mut reservation) =
        (BufferedBatches::default(), execution.device_pool.new_reservation());
    while let Some(rows) = input.try_next().await? {
        (buffered, ()) = execution
            .advance(buffered, move |buffered, stream| buffered.append(stream, &rows))
            .await?;
        if !reservation.try_resize(kernels::Join::bytes_to_build(plan, &buffered))
            && buffered.can_split()
        {
            let last = buffered.pop();
            return Ok((buffered, reservation, Some(preceded(vec![last], input))));
        } else if buffered.rows() > most_rows {
            return Ok((buffered, reservation, Some(input)));
        }
    }
    Ok((buffered, reservation, None))
}

pub(super) async fn build(
    execution: &Execution,
    plan: Arc<JoinPlan>,
    left: BufferedBatches,
    reservation: DeviceReservation,
) -> Result<kernels::Join> {
    execution.on_device(move |stream| kernels::Join::build(stream, plan, left, reservation)).await
}

/// Probes `join` with all of `input`, and then gives the build rows that its kind keeps.
pub(super) fn probed(
    execution: Execution,
    join: kernels::Join,
    mut input: PipelineStream,
) -> PipelineStream {
    generate(move |mut output| async move {
        /// A probe row or a pair takes about this much beside its columns while pairs are made.
        const EXPANSION_BYTES: usize = 32;
        // Counting pairs makes the host wait, so it takes whole segments if they fit.
        let batch_rows = match execution.may_stop_early() {
            true => execution.batch_rows(),
            false => execution.settings.segment_rows().min(execution.fitting_rows()),
        };
        let join = Arc::new(join);
        let fitting = (execution.batch_bytes() / EXPANSION_BYTES).max(execution.batch_rows());
        let batch_rows = batch_rows.min(fitting);
        if join.expands() {
            input = in_batches(input, batch_rows);
        }
        while join.needs_probe_side()
            && let Some(rows) = input.try_next().await?
        {
            let probing = join.clone();
            let start = move |stream: &Arc<Stream>| {
                let mut steps = probing.probe(stream, rows, batch_rows)?;
                steps.next().transpose().map(|first| (steps, first))
            };
            let (mut steps, mut next) = match join.probes_lazily() {
                true => start(execution.stream()).map_err(from_device)?,
                false => execution.on_device(start).await?,
            };
            while let Some(rows) = next.take() {
                output.one(rows).await;
                if steps.size_hint().1 != Some(0) {
                    (steps, next) =
                        execution.advance(steps, |steps, _| steps.next().transpose()).await?;
                }
            }
        }
        drop(input);
        output.all(join.finish(execution.settings.segment_rows())).await;
        Ok(())
    })
}
