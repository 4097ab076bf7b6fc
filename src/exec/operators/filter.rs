use std::sync::Arc;

use datafusion_cuda_kernels::Pipeline;
use futures::{StreamExt, TryStreamExt};

use crate::exec::{Execution, PipelineStream};
use crate::plan::Filter;

pub(in crate::exec) fn execute(filter: Arc<Filter>, execution: Execution) -> PipelineStream {
    let step =
        move |rows| filter.predicate.iter().fold(rows, Pipeline::filter).project(&filter.columns);
    execution.input(0).map_ok(step).boxed()
}
