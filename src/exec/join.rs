use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::Operator::{And, GtEq, LtEq, Or};
use datafusion::physical_expr::expressions::{
    BinaryExpr, DynamicFilterPhysicalExpr, IsNullExpr, lit,
};
use datafusion::physical_expr::{PhysicalExpr, conjunction};
use datafusion_cuda_kernels::{
    self as kernels, BufferedBatches, DeviceReservation, Expr, JoinPlan, KeyRange, Nulls, Stream,
    value_type, with_layout,
};
use futures::{StreamExt, TryStreamExt};

use super::grace_join::{PartialBuild, grace_hash_join};
use super::output::{generate, in_batches, preceded};
use super::runtime_filter::RuntimeFilter;
use super::{Details, Execution, Operator, PipelineStream};
use crate::error::from_device;

/// The one join on the device, which stands for DataFusion's hash, sort-merge, nested-loop and cross
/// joins. It buffers input 0 and builds a table of it. It then publishes the range of its keys to the
/// scans below input 1, pushes runtime filters down that side, and adds a probe step to each of that
/// side's pipelines. If the build side does not fit, it becomes a [Grace hash join](super::grace_join).
pub(crate) struct Join {
    pub name: &'static str,
    pub plan: Arc<JoinPlan>,
    pub columns: Vec<Expr>,
    /// What scans on the probe side prune by. Its children are the probe keys.
    pub dynamic_filter: Option<Arc<dyn PhysicalExpr>>,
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

    fn source_of(&self, column: usize) -> Option<(usize, usize)> {
        self.plan.source_of(self.columns[column].as_input()?)
    }

    fn published_filters(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        self.dynamic_filter.iter().cloned().collect()
    }

    fn execute(self: Arc<Self>, execution: Execution) -> PipelineStream {
        let columns = self.columns.clone();
        let rows = generate(move |mut output| async move {
            let (building, largest_source) = execution.measuring_sources();
            let (left, reservation, rest) =
                buffer_build_side(&execution, &self.plan, building.full_input(0)).await?;
            let schema = execution.inputs[1].schema();
            let rows = match rest {
                None => {
                    let (plan, share) = (
                        self.plan.clone(),
                        left.rows() as f64 / largest_source.load(Relaxed).max(1) as f64,
                    );
                    let building = execution.on_device(move |stream| {
                        let mut join = kernels::Join::build(stream, plan, left, reservation)?;
                        Ok((join.runtime_filters(stream, share)?, join))
                    });
                    let (runtime_filters, join) = building.await?;
                    if !execution.is_rehearsal() {
                        self.publish(join.key_ranges(), &schema)?;
                    }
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
                    self.publish(&[], &schema)?;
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
    /// Must come before the probe side starts, which is when its scans read the filter.
    fn publish(&self, ranges: &[Option<KeyRange>], probe_schema: &Schema) -> Result<()> {
        let filter = self.dynamic_filter.as_ref();
        let Some(filter) =
            filter.and_then(|filter| filter.downcast_ref::<DynamicFilterPhysicalExpr>())
        else {
            return Ok(());
        };
        let binary =
            |left, op, right| Arc::new(BinaryExpr::new(left, op, right)) as Arc<dyn PhysicalExpr>;
        let mut bounds = Vec::new();
        for (key, range) in filter.children().into_iter().zip(ranges) {
            let Some([least, greatest]) = range else { continue };
            let data_type = key.data_type(probe_schema)?;
            let value = |array: &ArrayRef| {
                let encoded = with_layout(cast(array, value_type(&data_type))?, &data_type)?;
                ScalarValue::try_from_array(&encoded, 0).map(lit)
            };
            let above = binary(key.clone(), GtEq, value(least)?);
            let within = binary(above, And, binary(key.clone(), LtEq, value(greatest)?));
            bounds.push(match self.plan.nulls {
                Nulls::MatchNothing => within,
                _ => binary(within, Or, Arc::new(IsNullExpr::new(key.clone()))),
            });
        }
        filter.update(conjunction(bounds))?;
        filter.mark_complete();
        Ok(())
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
