use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion_cuda_kernels::{Expr, Pipeline};
use futures::{StreamExt, TryStreamExt};

use super::requests::unread_leaves;
use super::{Details, Execution, Operator, PipelineStream};

/// With no predicate, it is a projection.
pub(crate) struct Filter {
    pub predicate: Option<Expr>,
    pub columns: Vec<Expr>,
    pub details: Details,
}

impl Operator for Filter {
    fn name(&self) -> &'static str {
        if self.predicate.is_some() { "GpuFilterExec" } else { "GpuProjectionExec" }
    }

    fn details(&self) -> Details {
        self.details.clone()
    }

    fn ordered_input(&self) -> Option<usize> {
        Some(0)
    }

    fn sources_of(&self, column: usize) -> Vec<(usize, usize)> {
        self.columns[column].as_input().map(|source| (0, source)).into_iter().collect()
    }

    fn execute(self: Arc<Self>, mut execution: Execution) -> PipelineStream {
        let computed = self.columns.iter().filter(|column| column.as_input().is_none());
        let (sources, read) = (
            self.columns.iter().map(Expr::as_input),
            Expr::inputs_of(computed.chain(&self.predicate)),
        );
        execution.asking[0].late =
            execution.asked.late_below(sources, &read, self.predicate.is_some());
        let schema = execution.inputs[0].schema();
        let types = schema.fields().iter().map(|field| field.data_type());
        execution.asking[0].takes_deferred = true;
        execution.asking[0].unread =
            unread_leaves(types, &self.columns, &execution.asked.unread, self.predicate.as_ref());
        let number = execution.row_log.as_ref().map(|_| {
            Expr::input(schema.fields().len(), &DataType::UInt64).expect("integers are supported")
        });
        let columns: Vec<Expr> = self.columns.iter().cloned().chain(number).collect();
        let filtered = move |rows| self.predicate.iter().fold(rows, Pipeline::filter);
        execution.input(0).map_ok(move |rows| filtered(rows).project(&columns)).boxed()
    }
}
