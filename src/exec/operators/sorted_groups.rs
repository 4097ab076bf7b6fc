//! Lets an aggregate stream over input that is sorted by some of its keys.
//!
//! The input is cut where such a key changes, into *runs* of about a batch. No group spans two runs, so
//! each is aggregated on its own, and memory does not grow with the input.

use std::sync::Arc;

use datafusion_cuda_kernels::{Pipeline, split_at_last_key};
use futures::TryStreamExt;
use parking_lot::Mutex;

use super::sort::sorted;
use crate::exec::output::generate;
use crate::exec::{Execution, PipelineStream};
use crate::plan::SortedKeys;

/// If all the keys are sorted, a cut is looked for only among this many of a batch's last rows, and the
/// others stay fused with the aggregate. Groups that are longer than this are too few to need cutting.
const SEARCHED_ROWS: usize = 8192;

/// Where a run leaves the input that follows it.
type Rest = Arc<Mutex<Option<Input>>>;

/// The rows that were cut off the last run, and all that come after them.
type Input = (Option<Pipeline>, PipelineStream);

pub(super) fn in_runs(
    sorted_keys: SortedKeys,
    execution: Execution,
    input: PipelineStream,
    aggregate: impl Fn(PipelineStream) -> PipelineStream + Send + 'static,
) -> PipelineStream {
    generate(move |mut output| async move {
        let (rest, mut next) = (Rest::default(), Some((None, input)));
        while let Some(input) = next {
            let mut groups =
                aggregate(first_run(&sorted_keys, execution.clone(), input, rest.clone()));
            if let Some(order) = &sorted_keys.output {
                groups = sorted(execution.clone(), order.keys.clone(), groups);
            }
            output.stream(groups).await?;
            next = rest.lock().take();
        }
        Ok(())
    })
}

fn first_run(
    sorted_keys: &SortedKeys,
    execution: Execution,
    (first, mut input): Input,
    rest: Rest,
) -> PipelineStream {
    let keys: Arc<[_]> = sorted_keys.input.keys.clone().into();
    let searched = if sorted_keys.are_all { SEARCHED_ROWS } else { usize::MAX };
    generate(move |mut output| async move {
        output.all(first.into_iter().collect()).await;
        let mut taken = 0;
        while let Some(rows) = input.try_next().await? {
            // The table is sized for a run, and not for all the input.
            let mut rows = rows.followed_by(0);
            taken += rows.max_len();
            if taken < execution.batch_rows() / 2 && !execution.may_stop_early() {
                output.one(rows).await;
                continue;
            }
            output.one(rows.take_first(rows.max_len().saturating_sub(searched))).await;
            let keys = keys.clone();
            let [earlier, last] =
                execution.on_device(move |stream| split_at_last_key(stream, &rows, &keys)).await?;
            if earlier.max_len() > 0 {
                output.one(earlier).await;
                *rest.lock() = Some((Some(last), input));
                break;
            }
            output.all(vec![earlier, last]).await;
        }
        Ok(())
    })
}
