use std::sync::Arc;

use futures::{StreamExt, stream};

use super::{Details, Execution, Operator, PipelineStream};

/// Its inputs' rows, one input after another.
pub(crate) struct Union {
    pub inputs: usize,
}

impl Operator for Union {
    fn name(&self) -> &'static str {
        "GpuUnionExec"
    }

    fn details(&self) -> Details {
        Vec::new()
    }

    fn sources_of(&self, column: usize) -> Vec<(usize, usize)> {
        (0..self.inputs).map(|input| (input, column)).collect()
    }

    fn execute(self: Arc<Self>, execution: Execution) -> PipelineStream {
        stream::iter(0..execution.inputs.len())
            .flat_map(move |index| execution.input(index))
            .boxed()
    }
}
