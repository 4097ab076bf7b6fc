use std::sync::Arc;

use datafusion_cuda_kernels::Expr;
use futures::{StreamExt, TryStreamExt};

use super::{Details, Execution, Operator, RowStream};

pub(crate) struct Projection {
    pub columns: Vec<Expr>,
    pub details: Details,
}

impl Operator for Projection {
    fn name(&self) -> &'static str {
        "GpuProjectionExec"
    }

    fn details(&self) -> Details {
        self.details.clone()
    }

    fn ordered_input(&self) -> Option<usize> {
        Some(0)
    }

    fn source_of(&self, column: usize) -> Option<(usize, usize)> {
        Some((0, self.columns[column].as_input()?))
    }

    fn is_row_by_row(&self) -> bool {
        true
    }

    fn execute(self: Arc<Self>, execution: Execution) -> RowStream {
        execution.input(0).map_ok(move |rows| rows.project(&self.columns)).boxed()
    }
}
