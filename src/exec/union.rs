use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::execution::Demand;
use super::merge::{merged, shown};
use super::output::generate;
use super::{Details, Execution, Operator, PipelineStream, Sort};
use crate::error::from_device;

/// Its inputs' rows. They are read one after another, so that only one holds memory, unless they are
/// merged or a limit may be met by any of them.
pub(crate) struct Union {
    pub inputs: usize,
    /// The order that each input has, if they are to be merged in it.
    pub merge: Option<Sort>,
}

impl Operator for Union {
    fn name(&self) -> &'static str {
        "GpuUnionExec"
    }

    fn details(&self) -> Details {
        vec![shown(self.merge.as_ref())]
    }

    fn sources_of(&self, column: usize) -> Vec<(usize, usize)> {
        (0..self.inputs).map(|input| (input, column)).collect()
    }

    fn execute(self: Arc<Self>, execution: Execution) -> PipelineStream {
        let inputs = 0..self.inputs;
        if let Some(order) = &self.merge {
            merged(&execution, order, self.inputs, |execution, index| execution.input(index))
        } else if execution.demand == Demand::Limited {
            stream::select_all(inputs.map(|index| beside_others(execution.clone(), index))).boxed()
        } else {
            stream::iter(inputs).flat_map(move |index| execution.input(index)).boxed()
        }
    }
}

/// Runs an input on a stream of its own, as it goes on working while another's rows are consumed.
fn beside_others(island: Execution, index: usize) -> PipelineStream {
    generate(move |mut output| async move {
        let own = island.on_new_stream()?;
        let mut input = own.input(index);
        while let Some(rows) = input.try_next().await? {
            island.stream().wait_for(own.stream()).map_err(from_device)?;
            output.one(rows).await;
            // The input may read what its rows' kernel has written, such as a join's marks.
            island.synchronize().await?;
        }
        island.stream().wait_for(own.stream()).map_err(from_device)
    })
}
