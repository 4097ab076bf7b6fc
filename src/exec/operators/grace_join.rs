//! The Grace hash join, for a build side that does not fit on the device.
//!
//! Both sides are spilled in partitions by the hash of their keys, and each pair of partitions is
//! joined on its own. Where keys cannot split the build side, or the probe side is small, a block
//! nested-loop join takes over: the build side is taken a chunk at a time, and the probe side is read
//! once for each chunk.

use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::error::Result;
use datafusion_cuda_kernels::{
    BufferedBatches, DeviceReservation, Expr, JoinKind, JoinPlan, Nulls,
};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::join::{buffer_build_side, build, probed};
use super::sort::{by_number, numbered};
use crate::exec::output::{generate, preceded};
use crate::exec::spill::{MAX_SPILL_PARTITIONS, SpillPartitions, SpilledRows};
use crate::exec::{Execution, PipelineStream};

/// The build side as far as it has been read: the rows in hand, their reservation, and the rest.
pub(super) type PartialBuild = (BufferedBatches, DeviceReservation, Option<PipelineStream>);

pub(super) fn grace_hash_join(
    execution: Execution,
    plan: &Arc<JoinPlan>,
    left: PartialBuild,
    right: PipelineStream,
    is_ordered: bool,
) -> PipelineStream {
    if !is_ordered {
        return join_partitions(execution, plan.clone(), left, right, 0);
    }
    // The probe rows carry their numbers through the join, as one more column.
    let gives_pairs = matches!(plan.kind, JoinKind::Inner | JoinKind::Right);
    let column = plan.right_types.len() + if gives_pairs { plan.left_types.len() } else { 0 };
    let joined = join_partitions(execution.clone(), plan.clone(), left, numbered(right), 0);
    by_number(execution, joined, column, SortOptions::default())
}

fn join_partitions(
    execution: Execution,
    plan: Arc<JoinPlan>,
    (buffered, reservation, rest): PartialBuild,
    right: PipelineStream,
    round: u64,
) -> PipelineStream {
    generate(move |mut output| async move {
        // The probe side's own operators need the room next.
        let first = SpilledRows::of(
            &execution,
            preceded(buffered.into_pipelines(), stream::empty().boxed()),
        )
        .await?;
        drop(reservation);
        let left = first.read().chain(stream::iter(rest).flatten()).boxed();
        drop(first);

        // For NOT IN, a null anywhere on the probe side concerns every build row.
        let count = if plan.keys.is_empty() || plan.nulls == Nulls::MatchAnything {
            1
        } else {
            MAX_SPILL_PARTITIONS
        };
        let parts = |keys: Vec<Expr>| SpillPartitions::by_hash(&execution, &keys, round, count);
        let (left_keys, right_keys) = plan.keys.iter().cloned().unzip();
        let rights = parts(right_keys).fill(right).await?;
        // Reading a small probe side again and again costs less than moving the build side once.
        if count == 1
            || rights.iter().map(|part| part.bytes).sum::<usize>() <= execution.batch_bytes() / 2
        {
            let right = match count {
                1 => rights[0].clone(),
                _ => {
                    SpilledRows::of(
                        &execution,
                        stream::iter(rights).flat_map(|part| part.read()).boxed(),
                    )
                    .await?
                }
            };
            let left = buffer_build_side(&execution, &plan, left).await?;
            return output.stream(in_chunks(execution, plan, left, right)).await;
        }

        let lefts = parts(left_keys).fill(left).await?;
        let all_rows: usize = lefts.iter().map(|part| part.rows).sum();
        for (left, right) in lefts.into_iter().zip_eq(rights) {
            let rows = match buffer_build_side(&execution, &plan, left.read()).await? {
                (buffered, reservation, None) => probed(
                    execution.clone(),
                    build(&execution, plan.clone(), buffered, reservation).await?,
                    right.read(),
                ),
                begun if left.rows > all_rows / 2 => {
                    in_chunks(execution.clone(), plan.clone(), begun, right)
                }
                begun => {
                    join_partitions(execution.clone(), plan.clone(), begun, right.read(), round + 1)
                }
            };
            output.stream(rows).await?;
        }
        Ok(())
    })
}

/// A probe row is known to have no match only after the last chunk, so those that have none so far
/// are carried from chunk to chunk.
fn in_chunks(
    execution: Execution,
    plan: Arc<JoinPlan>,
    first: PartialBuild,
    right: Arc<SpilledRows>,
) -> PipelineStream {
    use JoinKind::*;
    generate(move |mut output| async move {
        let join = async |kind: JoinKind,
                          left: &BufferedBatches,
                          reservation: DeviceReservation,
                          right: &Arc<SpilledRows>|
               -> Result<PipelineStream> {
            let plan = JoinPlan {
                kind,
                only_counts: plan.only_counts && kind != RightAnti,
                ..JoinPlan::clone(&plan)
            };
            Ok(probed(
                execution.clone(),
                build(&execution, Arc::new(plan), left.share(), reservation).await?,
                right.read(),
            ))
        };
        let (mut chunk, mut unmatched) = (Some(first), right.clone());
        while let Some((left, reservation, rest)) = chunk {
            let matches = match plan.kind {
                Right => join(Inner, &left, reservation, &right).await?,
                Full => join(Left, &left, reservation, &right).await?,
                RightAnti => stream::empty().boxed(),
                RightSemi => join(RightSemi, &left, reservation, &unmatched).await?,
                RightMark => join(RightSemi, &left, reservation, &unmatched)
                    .await?
                    .map_ok(|rows| rows.with_column(&Expr::boolean(true)))
                    .boxed(),
                kind => join(kind, &left, reservation, &right).await?,
            };
            output.stream(matches).await?;
            if plan.kind == RightSemi || plan.kind.keeps_unmatched_probe_rows() {
                let still =
                    join(RightAnti, &left, execution.device_pool.new_reservation(), &unmatched)
                        .await?;
                unmatched = SpilledRows::of(&execution, still).await?;
            }
            drop(left);
            chunk = match rest {
                Some(rest) => Some(buffer_build_side(&execution, &plan, rest).await?),
                None => None,
            };
        }
        output
            .stream(
                join(
                    plan.kind,
                    &BufferedBatches::default(),
                    execution.device_pool.new_reservation(),
                    &unmatched,
                )
                .await?,
            )
            .await
    })
}
