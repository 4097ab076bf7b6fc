//! Lets a join drop rows before other joins and aggregates have worked on them.
//!
//! A join builds before its probe side starts, so it can hand down a bitmap or Bloom filter of its
//! keys. The filter is pushed as far towards the sources as the key's column goes unchanged.

use datafusion_cuda_kernels::{self as kernels, Expr, JoinPlan, Pipeline};

use super::Operator;

#[derive(Clone)]
pub(super) struct RuntimeFilter {
    pub selectivity: f64,
    predicate: Expr,
    within_range: Option<Expr>,
    /// The key, among the columns of the node that it has reached.
    column: usize,
}

impl RuntimeFilter {
    /// Returns `None` unless the key is a plain column of the probe side.
    pub fn new(filter: kernels::RuntimeFilter, plan: &JoinPlan) -> Option<Self> {
        let column = plan.keys[filter.key].1.as_input()?;
        Some(Self {
            selectivity: filter.selectivity,
            predicate: filter.predicate,
            within_range: filter.within_range,
            column,
        })
    }

    /// Pushes the filter below `operator`, if that is safe. Returns the input that it goes to, and the
    /// filter over that input's columns.
    pub fn below(&self, operator: &dyn Operator) -> Option<(usize, Self)> {
        let (input, column) = operator.source_of(self.column)?;
        Some((input, Self { column, ..self.clone() }))
    }

    pub fn apply(&self, rows: Pipeline) -> Pipeline {
        match Expr::input(self.column, &rows.types()[self.column]) {
            Ok(key) if !rows.is_full() => {
                let rows = self
                    .within_range
                    .iter()
                    .fold(rows, |rows, test| rows.skipping(&test.bind(std::slice::from_ref(&key))));
                rows.filter(&self.predicate.bind(&[key]))
            }
            _ => rows,
        }
    }
}
