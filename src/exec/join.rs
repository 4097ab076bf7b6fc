use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion_cuda_kernels::{
    self as kernels, BufferedBatches, DeviceReservation, Expr, JoinPlan, LibraryPart, Stream,
};
use futures::{StreamExt, TryStreamExt};

use super::grace_join::{PartialBuild, grace_hash_join};
use super::output::{generate, in_batches, preceded};
use super::requests::Requests;
use super::runtime_filter::RuntimeFilter;
use super::{Details, DynamicFilter, Execution, Operator, PipelineStream};
use crate::error::from_device;

/// The one join on the device, which stands for DataFusion's hash, sort-merge, nested-loop and cross
/// joins. It buffers input 0 and builds a table of it. It then publishes its keys or their range to the
/// scans below input 1, pushes runtime filters down that side, and adds a probe step to each of that
/// side's pipelines. If the build side does not fit, it becomes a [Grace hash join](super::grace_join).
pub(crate) struct Join {
    pub name: &'static str,
    pub plan: Arc<JoinPlan>,
    pub columns: Vec<Expr>,
    /// What scans on the probe side prune by. Its children are the probe keys.
    pub dynamic_filter: Option<DynamicFilter>,
    /// Whether its inputs are those of the stock join the other way round.
    pub is_swapped: bool,
    pub details: Details,
}

impl Operator for Join {
    fn name(&self) -> &'static str {
        self.name
    }

    fn details(&self) -> Details {
        self.details.clone()
    }

    fn ordered_input(&self) -> Option<usize> {
        (self.plan.kind.keeps_probe_order() && !self.is_swapped).then_some(1)
    }

    fn sources_of(&self, column: usize) -> Vec<(usize, usize)> {
        self.columns[column]
            .as_input()
            .and_then(|own| self.plan.source_of(own))
            .into_iter()
            .collect()
    }

    fn published_filters(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        self.dynamic_filter.iter().map(|filter| filter.expr.clone()).collect()
    }

    fn library_parts(&self) -> &'static [LibraryPart] {
        &[LibraryPart::Joins]
    }

    fn execute(self: Arc<Self>, mut execution: Execution) -> PipelineStream {
        let columns = self.columns.clone();
        let rows = generate(move |mut output| async move {
            let (building, largest_source) = execution.measuring_sources();
            let (left, reservation, rest) =
                buffer_build_side(&execution, &self.plan, building.full_input(0)).await?;
            let filter = self.dynamic_filter.as_ref();
            let rows = match rest {
                None => {
                    let (plan, share) = (
                        self.plan.clone(),
                        left.rows() as f64 / largest_source.load(Relaxed).max(1) as f64,
                    );
                    let lists_keys = filter.is_some_and(|filter| filter.reaches_scan);
                    let building = execution.on_device(move |stream| {
                        let mut join = kernels::Join::build(stream, plan, left, reservation)?;
                        let keys = if lists_keys { join.few_keys(stream)? } else { None };
                        Ok((join.runtime_filters(stream, share)?, keys, join))
                    });
                    let (runtime_filters, keys, join) = building.await?;
                    if let Some(filter) = filter {
                        filter.publish_keys(join.key_ranges(), keys, self.plan.nulls)?;
                    }
                    execution.asking[1].late = self.late_probe_columns(&execution.asked);
                    let runtime_filters = runtime_filters
                        .into_iter()
                        .filter_map(|filter| RuntimeFilter::new(filter, &self.plan));
                    probed(
                        execution.clone(),
                        join,
                        execution.with_runtime_filters(1, runtime_filters).input(1),
                    )
                }
                Some(rest) => {
                    if let Some(filter) = filter {
                        filter.publish_keys(&[], None, self.plan.nulls)?;
                    }
                    let right = execution.input(1);
                    let is_ordered = execution.is_ordered && self.ordered_input().is_some();
                    grace_hash_join(
                        execution,
                        &self.plan,
                        (left, reservation, Some(rest)),
                        right,
                        is_ordered,
                    )
                }
            };
            output.stream(rows).await
        });
        rows.map_ok(move |rows| rows.project(&columns)).boxed()
    }
}

impl Join {
    fn late_probe_columns(&self, asked: &Requests) -> Vec<usize> {
        if self.plan.only_counts {
            return Vec::new();
        }
        let in_probe = |own: usize| self.sources_of(own).pop().filter(|&(input, _)| input == 1);
        let sources = (0..self.columns.len()).map(|own| Some(in_probe(own)?.1));
        let drops_rows = !self.plan.kind.keeps_unmatched_probe_rows();
        asked.late_below(sources, &self.plan.tested_right_columns(), drops_rows)
    }
}

/// Buffers as many of the build side's rows as there is room for, and returns the rest if there are any.
pub(super) async fn buffer_build_side(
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
        let (join, batch_rows) = (Arc::new(join), execution.batch_rows());
        if join.expands() {
            input = in_batches(input, execution.settings.batch_rows);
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
