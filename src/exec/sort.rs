use std::sync::Arc;

use datafusion::physical_expr::LexOrdering;
use datafusion_cuda_kernels::{SortKey, Sorter};

use super::execution::deferred;
use super::{Details, Execution, Operator, RowStream};

#[derive(Clone)]
pub(crate) struct Sort {
    pub ordering: LexOrdering,
    pub keys: Vec<SortKey>,
    pub fetch: Option<usize>,
}

impl Operator for Sort {
    fn name(&self) -> &'static str {
        "GpuSortExec"
    }

    fn details(&self) -> Details {
        let fetch = self.fetch.map(|fetch| fetch.to_string());
        vec![("expr", format!("[{}]", self.ordering)), ("fetch", fetch.unwrap_or_default())]
    }

    fn execute(self: Arc<Self>, execution: Execution) -> RowStream {
        deferred(async move {
            let schema = execution.inputs[0].schema();
            let types = schema.fields().iter().map(|field| field.data_type().clone()).collect();
            let empty = Sorter::new(self.keys.clone(), types, self.fetch);
            let full = execution.consume(0, empty, Sorter::push).await?;
            let batch_rows = execution.settings.batch_rows;
            execution.on_device(move |stream| full.finish(stream, batch_rows)).await
        })
    }
}
