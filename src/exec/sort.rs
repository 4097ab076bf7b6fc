use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::physical_expr::LexOrdering;
use datafusion_cuda_kernels::{SortKey, Sorter};

use super::output::deferred;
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
        let (types, input) = (types_of(&execution.inputs[0].schema()), execution.whole_input(0));
        sorted(execution, self.keys.clone(), types, self.fetch, input)
    }
}

pub(super) fn sorted(
    execution: Execution,
    keys: Vec<SortKey>,
    types: Vec<DataType>,
    fetch: Option<usize>,
    input: RowStream,
) -> RowStream {
    deferred(async move {
        let full = execution.consume(input, Sorter::new(keys, types, fetch), Sorter::push).await?;
        let batch_rows = execution.batch_rows;
        execution.on_device(move |stream| full.finish(stream, batch_rows)).await
    })
}
