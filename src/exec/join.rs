use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::Operator::{And, GtEq, LtEq, Or};
use datafusion::physical_expr::expressions::{
    BinaryExpr, DynamicFilterPhysicalExpr, IsNullExpr, lit,
};
use datafusion::physical_expr::{PhysicalExpr, conjunction};
use datafusion_cuda_kernels::{self as kernels, Expr, JoinPlan, KeyRange, Nulls, Rows};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::output::deferred;
use super::{Details, Execution, Operator, RowStream};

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

    fn published_filters(&self) -> Vec<Arc<dyn PhysicalExpr>> {
        self.dynamic_filter.iter().cloned().collect()
    }

    fn execute(self: Arc<Self>, execution: Execution) -> RowStream {
        let columns = self.columns.clone();
        let rows = self.build_then_probe(execution).try_flatten_stream();
        rows.map_ok(move |rows| if rows.max_len() > 0 { rows.project(&columns) } else { rows })
            .boxed()
    }
}

impl Join {
    async fn build_then_probe(self: Arc<Self>, execution: Execution) -> Result<RowStream> {
        let batches =
            execution.consume(execution.whole_input(0), Vec::new(), |batches, stream, rows| {
                rows.collect(stream).map(|batch| batches.push(batch))
            });
        let (batches, plan) = (batches.await?, self.plan.clone());
        let join =
            execution.on_device(move |stream| kernels::Join::build(stream, plan, batches)).await?;
        self.publish(join.key_ranges(), &execution.inputs[1].schema())?;
        if !join.needs_probe_side() {
            return Ok(stream::empty().boxed());
        }

        let (join, batch_rows) = (Arc::new(join), execution.batch_rows);
        let probing = join.clone();
        let matches =
            execution.input(1).map_ok(move |rows| probe(execution.clone(), probing.clone(), rows));
        Ok(matches
            .try_flatten()
            .chain(deferred(async move { Ok(join.finish(batch_rows)) }))
            .boxed())
    }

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
            let value = |array| ScalarValue::try_from_array(array, 0)?.cast_to(&data_type).map(lit);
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

fn probe(execution: Execution, join: Arc<kernels::Join>, rows: Rows) -> RowStream {
    let start = async move {
        let batch_rows = execution.batch_rows;
        let steps = execution.on_device(move |stream| join.probe(stream, rows, batch_rows)).await?;
        Ok(stream::try_unfold((execution, steps), |(execution, mut steps)| async move {
            let (rows, steps) =
                execution.on_device(move |_| Ok((steps.next().transpose()?, steps))).await?;
            Ok(rows.map(|rows| (rows, (execution, steps))))
        }))
    };
    start.try_flatten_stream().boxed()
}
