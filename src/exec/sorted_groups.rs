//! Lets an aggregate stream over input that is sorted by some of its keys.
//!
//! The input is cut where such a key changes, into *runs* of about a batch. No group spans two runs, so
//! each is aggregated on its own, and memory does not grow with the input.

use std::sync::Arc;

use datafusion_cuda_kernels::{Pipeline, split_at_last_key};
use futures::TryStreamExt;
use parking_lot::Mutex;

use super::output::generate;
use super::sort::sorted;
use super::{Execution, PipelineStream, Sort};

/// If all the keys are sorted, a cut is looked for only among this many of a batch's last rows, and the
/// others stay fused with the aggregate. Groups that are longer than this are too few to need cutting.
const SEARCHED_ROWS: usize = 8192;

#[derive(Clone)]
pub(crate) struct SortedKeys {
    pub input: Sort,
    /// The same keys among the aggregate's own columns, if its groups are to be in that order.
    pub output: Option<Sort>,
    /// Whether the aggregate has no other keys.
    pub are_all: bool,
}

/// Where a run leaves the input that follows it.
type Rest = Arc<Mutex<Option<Input>>>;

/// The rows that were cut off the last run, and all that come after them.
type Input = (Option<Pipeline>, PipelineStream);

impl SortedKeys {
    pub(super) fn in_runs(
        self,
        execution: Execution,
        input: PipelineStream,
        aggregate: impl Fn(PipelineStream) -> PipelineStream + Send + 'static,
    ) -> PipelineStream {
        generate(move |mut output| async move {
            let (rest, mut next) = (Rest::default(), Some((None, input)));
            while let Some(input) = next {
                let mut groups = aggregate(self.first_run(execution.clone(), input, rest.clone()));
                if let Some(order) = &self.output {
                    groups = sorted(execution.clone(), order.keys.clone(), groups);
                }
                output.stream(groups).await?;
                next = rest.lock().take();
            }
            Ok(())
        })
    }

    fn first_run(
        &self,
        execution: Execution,
        (first, mut input): Input,
        rest: Rest,
    ) -> PipelineStream {
        let keys: Arc<[_]> = self.input.keys.clone().into();
        let searched = if self.are_all { SEARCHED_ROWS } else { usize::MAX };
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
                let [earlier, last] = execution
                    .on_device(move |stream| split_at_last_key(stream, &rows, &keys))
                    .await?;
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
}
