//! The contents of an island's [filter slots](FilterSlot): a bitmap or a Bloom filter of a join's keys.

use std::collections::HashMap;

use datafusion_cuda_kernels::{self as kernels, Expr, Pipeline};
use itertools::Itertools;
use parking_lot::Mutex;

use crate::plan::{FilterSlot, GpuExec};

#[derive(Default)]
pub(in crate::exec) struct FilterSlots(Mutex<HashMap<usize, kernels::RuntimeFilter>>);

/// Empties a join's slots when it is dropped, as their memory is under that join's reservation.
pub(super) struct Filled<'a>(&'a FilterSlots, &'a GpuExec);

impl Drop for Filled<'_> {
    fn drop(&mut self) {
        self.1.filled_slots.iter().for_each(|(_, slot)| drop(self.0.0.lock().remove(slot)));
    }
}

impl FilterSlots {
    pub(super) fn fill<'a>(
        &'a self,
        join: &'a GpuExec,
        filters: Vec<kernels::RuntimeFilter>,
    ) -> Filled<'a> {
        for filter in filters {
            if let Some((_, slot)) = join.filled_slots.iter().find(|(key, _)| *key == filter.key) {
                self.0.lock().insert(*slot, filter);
            }
        }
        Filled(self, join)
    }

    /// Returns the filters in some of the slots that have reached `node`, with the most selective first.
    pub fn read(&self, node: &GpuExec, is_wanted: fn(&FilterSlot) -> bool) -> Vec<RuntimeFilter> {
        let filters =
            node.required.filters.iter().filter(|slot| is_wanted(slot)).filter_map(|slot| {
                let mut filter = RuntimeFilter {
                    column: slot.column,
                    keys: self.0.lock().get(&slot.number)?.clone(),
                };
                node.estimate.columns[slot.column].span().inspect(|&span| filter.meet(span));
                Some(filter)
            });
        filters.sorted_by(|a, b| a.keys.selectivity.total_cmp(&b.keys.selectivity)).collect()
    }
}

pub(in crate::exec) struct RuntimeFilter {
    pub keys: kernels::RuntimeFilter,
    /// The key, among the columns of the node that it has reached.
    pub column: usize,
}

impl RuntimeFilter {
    /// Corrects its selectivity by the number of integers in its column's range. The join knows only its
    /// own side, and a small share of a calendar may still have every day that a table has.
    fn meet(&mut self, span: f64) {
        let least = (self.keys.rows as f64 / span).min(1.0);
        self.keys.selectivity =
            self.keys.selectivity.clamp(least, least * kernels::USUAL_GAPS).min(1.0);
    }

    pub fn apply(&self, rows: Pipeline) -> Pipeline {
        match Expr::input(self.column, &rows.types()[self.column]) {
            Ok(key) if !rows.is_full(true) => {
                let rows =
                    self.keys.within_range.iter().fold(rows, |rows, test| {
                        rows.skipping(&test.bind(std::slice::from_ref(&key)))
                    });
                rows.prefilter(&self.keys.predicate, self.column)
            }
            _ => rows,
        }
    }
}
