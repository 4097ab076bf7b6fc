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

    fn execute(self: Arc<Self>, execution: Execution) -> RowStream {
        execution.input(0).map_ok(move |rows| rows.project(&self.columns)).boxed()
    }
}
