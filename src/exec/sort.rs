use std::sync::Arc;

use datafusion::physical_expr::LexOrdering;
use datafusion_cuda_kernels::{SortKey, Sorter};

use super::execution::deferred;
use super::{Details, Execution, Operator, RowStream};
use crate::lower::types_of;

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
            let types = types_of(&execution.inputs[0].schema());
            let empty = Sorter::new(self.keys.clone(), types, self.fetch);
            let full = execution.consume(execution.whole_input(0), empty, Sorter::push).await?;
            let batch_rows = execution.batch_rows;
            execution.on_device(move |stream| full.finish(stream, batch_rows)).await
        })
    }
}
