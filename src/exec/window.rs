use std::sync::Arc;

use datafusion::error::Result;
use datafusion_cuda_kernels::{Expr, Rows, WindowPlan, Windower};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Details, Execution, Operator, RowStream, Sort};

pub(crate) struct Window {
    pub plan: Arc<WindowPlan>,
    /// By partition and then by order, unless there is neither.
    pub sort: Option<Sort>,
    /// For a top-n of each partition: which rows stay, and their columns.
    pub cut: Option<(Expr, Vec<Expr>)>,
    pub details: Details,
}

impl Operator for Window {
    fn name(&self) -> &'static str {
        "GpuWindowExec"
    }

    fn details(&self) -> Details {
        self.details.clone()
    }

    fn ordered_input(&self) -> Option<usize> {
        Some(0)
    }

    fn needed_sort(&self) -> Option<&Sort> {
        self.sort.as_ref()
    }

    fn execute(self: Arc<Self>, execution: Execution) -> RowStream {
        let windower = Windower::new(self.plan.clone(), execution.batch_rows);
        let start = Running { input: execution.input(0), windower, execution };
        let batches = stream::try_unfold(Some(start), Running::step);
        let all = batches.map_ok(|complete| stream::iter(complete).map(Ok)).try_flatten();
        let cut = move |rows: Rows| match &self.cut {
            Some((keeps, columns)) => rows.filter(keeps).project(columns),
            None => rows,
        };
        all.map_ok(cut).boxed()
    }
}

struct Running {
    input: RowStream,
    windower: Windower,
    execution: Execution,
}

impl Running {
    /// Takes one item of the input, or its end, and gives the rows that this completes.
    async fn step(state: Option<Self>) -> Result<Option<(Vec<Rows>, Option<Self>)>> {
        let Some(Self { mut input, mut windower, execution }) = state else { return Ok(None) };
        let rows = input.try_next().await?;
        let goes_on = rows.is_some();
        let advance = execution.on_device(move |stream| {
            let complete = match rows {
                Some(rows) => windower.push(stream, &rows)?,
                None => windower.finish(stream)?,
            };
            Ok((complete, windower))
        });
        let (complete, windower) = advance.await?;
        Ok(Some((complete, goes_on.then_some(Self { input, windower, execution }))))
    }
}
