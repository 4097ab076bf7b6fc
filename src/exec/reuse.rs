//! `GpuReuseExec`, which lets equal parts of one query share a result.
//!
//! DataFusion expands a view or a `WITH` query wherever it is named, so a plan may hold several
//! *copies* of one part. Each copy keeps its own input, under a node with an *inbox*. The first
//! copy that computes the whole result puts it in the inboxes of those that have not started, and
//! they leave their inputs unread.
//!
//! A copy that a join above it would filter runs on its own instead, as that may be far quicker. No
//! copy ever waits for another.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_cuda_kernels::{BufferedBatches, DeviceReservation};
use futures::TryStreamExt;
use itertools::Itertools;
use parking_lot::Mutex;

use super::output::{Output, generate};
use super::{Details, Execution, GpuExec, Operator, PipelineStream};

/// A result is kept only if it takes at most 1/n of what operators may reserve, as it cannot spill.
const MAX_SHARE: usize = 8;

pub(crate) struct Reuse {
    /// What `EXPLAIN` shows for all the copies.
    id: usize,
    /// Whether a scan below prunes by a dynamic filter from above, so that rows may be missing or wrong.
    is_pruned: bool,
    inbox: Arc<Mutex<Inbox>>,
    /// The inboxes of all the copies. One is gone if its island stayed on the CPU.
    inboxes: Arc<[Weak<Mutex<Inbox>>]>,
}

#[derive(Default)]
enum Inbox {
    #[default]
    Empty,
    Full(Arc<Kept>),
    /// Its copy has started, or its island has ended.
    Closed,
}

struct Kept {
    rows: BufferedBatches,
    /// The rows of the largest source that was read for it.
    source_rows: usize,
    _reservation: DeviceReservation,
}

impl Reuse {
    /// Returns an operator for each copy, given whether that is pruned from above.
    pub fn for_copies(id: usize, are_pruned: &[bool]) -> Vec<Self> {
        let own: Vec<Arc<Mutex<Inbox>>> = are_pruned.iter().map(|_| Arc::default()).collect();
        let inboxes: Arc<[_]> = own.iter().map(Arc::downgrade).collect();
        let copy = |(inbox, &is_pruned)| Self { id, is_pruned, inbox, inboxes: inboxes.clone() };
        own.into_iter().zip(are_pruned).map(copy).collect()
    }

    fn empty_inboxes(&self) -> impl Iterator<Item = Arc<Mutex<Inbox>>> {
        let inboxes = self.inboxes.iter().filter_map(Weak::upgrade);
        inboxes.filter(|inbox| matches!(*inbox.lock(), Inbox::Empty))
    }

    /// Gives the rows of its input, and keeps them for the other copies if they fit.
    async fn compute_for_all(&self, execution: Execution, mut output: Output) -> Result<()> {
        let (measuring, source_rows) = execution.measuring_sources();
        let (mut input, mut rows) = (measuring.input(0), BufferedBatches::default());
        let mut reservation = execution.device_pool.new_reservation();
        while let Some(more) = input.try_next().await? {
            (rows, ()) =
                execution.advance(rows, move |rows, stream| rows.append(stream, &more)).await?;
            let bytes = rows.bytes();
            if bytes > reservation.capacity() / MAX_SHARE || !reservation.try_resize(bytes) {
                let first = rows.replayed();
                drop((rows, reservation));
                output.all(first).await;
                return output.stream(input).await;
            }
        }
        drop(input);
        let source_rows = source_rows.load(Relaxed);
        let kept = Arc::new(Kept { rows, source_rows, _reservation: reservation });
        // Another island reads the rows on a stream of its own, and would not hear of a failure.
        execution.synchronize().await?;
        for inbox in self.empty_inboxes() {
            if let inbox @ Inbox::Empty = &mut *inbox.lock() {
                *inbox = Inbox::Full(kept.clone());
            }
        }
        output.all(kept.rows.replayed()).await;
        Ok(())
    }
}

impl Operator for Reuse {
    fn name(&self) -> &'static str {
        "GpuReuseExec"
    }

    fn details(&self) -> Details {
        vec![("id", self.id.to_string())]
    }

    fn sources_of(&self, column: usize) -> Vec<(usize, usize)> {
        vec![(0, column)]
    }

    fn execute(self: Arc<Self>, execution: Execution) -> PipelineStream {
        generate(move |mut output| async move {
            let filters = &execution.asking[0].runtime_filters;
            let inbox = std::mem::replace(&mut *self.inbox.lock(), Inbox::Closed);
            if let Inbox::Full(kept) = inbox {
                execution.note_source_rows(kept.source_rows);
                execution.metrics.counter("reused_rows").add(kept.rows.rows());
                let filtered = |rows| filters.iter().fold(rows, |rows, filter| filter.apply(rows));
                let all = kept.rows.replayed();
                output.all(all.into_iter().map(filtered).collect_vec()).await;
                Ok(())
            } else if self.is_pruned || !filters.is_empty() || self.empty_inboxes().count() == 0 {
                output.stream(execution.input(0)).await
            } else {
                self.compute_for_all(execution, output).await
            }
        })
    }
}

/// The inboxes within and below a running island. They close when it ends, so that a copy which was
/// never read keeps nothing on the device.
pub(super) struct OpenInboxes(Vec<Arc<Mutex<Inbox>>>);

impl OpenInboxes {
    pub fn below(top: &Arc<dyn ExecutionPlan>) -> Result<Self> {
        let mut inboxes = Vec::new();
        top.apply(|node| {
            let reuse = node.downcast_ref().and_then(GpuExec::operator::<Reuse>);
            inboxes.extend(reuse.map(|reuse| reuse.inbox.clone()));
            Ok(TreeNodeRecursion::Continue)
        })?;
        // A plan may run again.
        for inbox in &inboxes {
            if let inbox @ Inbox::Closed = &mut *inbox.lock() {
                *inbox = Inbox::Empty;
            }
        }
        Ok(Self(inboxes))
    }
}

impl Drop for OpenInboxes {
    fn drop(&mut self) {
        self.0.iter().for_each(|inbox| *inbox.lock() = Inbox::Closed);
    }
}
