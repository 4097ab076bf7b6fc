//! What the islands of one query share while it runs.
//!
//! DataFusion has no object for one run of a plan, but it gives every node the same `TaskContext`. So the
//! islands of a plan hold one [`Query`], through which those that run under one context find one state.

use std::fmt;
use std::sync::{Arc, Weak};

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::execution::TaskContext;
use parking_lot::Mutex;

use super::operators::reuse::SharedRows;
use super::permits::Permits;
use crate::plan::{GpuExec, Operator, Reuse};

#[derive(Default)]
pub(crate) struct Query {
    /// The readers of shared subplans in all its islands.
    readers: Mutex<Vec<Arc<Reuse>>>,
    last_run: Mutex<Option<(Weak<TaskContext>, Arc<QueryState>)>>,
}

pub(super) struct QueryState {
    pub permits: Permits,
    /// The readers that have not started, each with the rows that another has computed for it.
    waiting: Mutex<Vec<Waiting>>,
}

type Waiting = (Arc<Reuse>, Option<Arc<SharedRows>>);

fn readers_in(island: &GpuExec) -> impl Iterator<Item = &Arc<Reuse>> {
    island.island().filter_map(|node| match &node.operator {
        Operator::Reuse(reader) => Some(reader),
        _ => None,
    })
}

impl fmt::Debug for Query {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Query")
    }
}

impl Query {
    pub fn add_island(&self, island: &GpuExec) {
        self.readers.lock().extend(readers_in(island).cloned());
    }

    pub(super) fn start_island(
        &self,
        island: &GpuExec,
        task: &Arc<TaskContext>,
    ) -> Arc<QueryState> {
        let (mut last_run, context) = (self.last_run.lock(), Arc::downgrade(task));
        last_run.take_if(|(last, _)| !last.ptr_eq(&context));
        let (_, state) = last_run.get_or_insert_with(|| {
            let permits = Permits::new(task.session_config().target_partitions());
            let waiting = self.readers.lock().iter().map(|reader| (reader.clone(), None)).collect();
            (context, Arc::new(QueryState { permits, waiting: Mutex::new(waiting) }))
        });
        // An island may run twice under one context.
        let mut waiting = state.waiting.lock();
        for reader in readers_in(island) {
            if !waiting.iter().any(|(other, _)| Arc::ptr_eq(other, reader)) {
                waiting.push((reader.clone(), None));
            }
        }
        state.clone()
    }
}

impl QueryState {
    /// Forgets the readers within and below an island, so that one that never started keeps nothing on the device.
    pub fn end_island(&self, island: &GpuExec) {
        readers_in(island).for_each(|reader| drop(self.start_reader(reader)));
        for input in island.island().filter(|node| node.is_transfer()).flat_map(|node| &node.inputs)
        {
            let below = input.apply(|node| {
                let Some(island) = node.downcast_ref() else {
                    return Ok(TreeNodeRecursion::Continue);
                };
                self.end_island(island);
                Ok(TreeNodeRecursion::Jump)
            });
            below.expect("the visit cannot fail");
        }
    }

    /// Returns the rows that were kept for a reader. From now on none will be.
    pub fn start_reader(&self, reader: &Arc<Reuse>) -> Option<Arc<SharedRows>> {
        let mut waiting = self.waiting.lock();
        waiting.extract_if(.., |(other, _)| Arc::ptr_eq(other, reader)).last()?.1
    }

    /// Returns whether another reader of the same subplan has yet to start.
    pub fn is_awaited(&self, reader: &Reuse) -> bool {
        self.waiting
            .lock()
            .iter()
            .any(|(other, rows)| rows.is_none() && Arc::ptr_eq(&other.id, &reader.id))
    }

    pub fn share(&self, reader: &Reuse, rows: &Arc<SharedRows>) {
        for (_, kept) in
            self.waiting.lock().iter_mut().filter(|(other, _)| Arc::ptr_eq(&other.id, &reader.id))
        {
            kept.get_or_insert_with(|| rows.clone());
        }
    }
}
