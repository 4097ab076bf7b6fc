use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::merge::merged;
use crate::error::from_device;
use crate::exec::output::generate;
use crate::exec::{Execution, PipelineStream};
use crate::plan::{Demand, Union};

/// The inputs are read one after another, so that only one holds memory, unless they are merged or a limit
/// may be met by any of them.
pub(in crate::exec) fn execute(union: Arc<Union>, execution: Execution) -> PipelineStream {
    let inputs = 0..union.inputs;
    if let Some(order) = &union.merge {
        merged(&execution, order, union.inputs, |execution, index| execution.input(index))
    } else if execution.node.required.demand == Demand::Limited {
        stream::select_all(inputs.map(|index| beside_others(execution.clone(), index))).boxed()
    } else {
        stream::iter(inputs).flat_map(move |index| execution.input(index)).boxed()
    }
}

/// Runs an input on a stream of its own, as it goes on working while another's rows are consumed.
fn beside_others(island: Execution, index: usize) -> PipelineStream {
    generate(move |mut output| async move {
        let branch = island.on_new_stream()?;
        let mut input = branch.input(index);
        while let Some(rows) = input.try_next().await? {
            island.stream().wait_for(branch.stream()).map_err(from_device)?;
            output.one(rows).await;
            // The input may read what its rows' kernel has written, such as a join's marks.
            island.synchronize().await?;
        }
        island.stream().wait_for(branch.stream()).map_err(from_device)
    })
}
