//! Lets a join drop rows before other joins and aggregates have worked on them.
//!
//! A join builds before its probe side starts, so it can hand down a bitmap or Bloom filter of its
//! keys. The filter is pushed as far towards the sources as the key's column goes unchanged.

use datafusion_cuda_kernels::{self as kernels, Expr, JoinPlan, Pipeline};

#[derive(Clone)]
pub(super) struct RuntimeFilter {
    pub selectivity: f64,
    /// The most keys that it is meant to pass.
    keys: usize,
    predicate: Expr,
    within_range: Option<Expr>,
    /// The key, among the columns of the node that it has reached.
    pub column: usize,
}

impl RuntimeFilter {
    /// Returns `None` unless the key is a plain column of the probe side.
    pub fn new(filter: kernels::RuntimeFilter, plan: &JoinPlan) -> Option<Self> {
        let column = plan.keys[filter.key].1.as_input()?;
        Some(Self {
            selectivity: filter.selectivity,
            keys: filter.rows,
            predicate: filter.predicate,
            within_range: filter.within_range,
            column,
        })
    }

    /// Returns the same filter for a node that has the key as this column.
    pub fn on(&self, column: usize) -> Self {
        Self { column, ..self.clone() }
    }

    /// Corrects its selectivity by the number of integers in its column's range. The join knows only its
    /// own side, and a small share of a calendar may still have every day that a table has.
    pub fn meet(&mut self, span: f64) {
        /// A table's keys are assumed to use at least one in this many integers of their range.
        const USUAL_GAPS: f64 = 4.0;
        let least = (self.keys as f64 / span).min(1.0);
        self.selectivity = self.selectivity.clamp(least, least * USUAL_GAPS).min(1.0);
    }

    pub fn apply(&self, rows: Pipeline) -> Pipeline {
        match Expr::input(self.column, &rows.types()[self.column]) {
            Ok(key) if !rows.is_full(true) => {
                let rows = self
                    .within_range
                    .iter()
                    .fold(rows, |rows, test| rows.skipping(&test.bind(std::slice::from_ref(&key))));
                rows.prefilter(&self.predicate, self.column)
            }
            _ => rows,
        }
    }
}
