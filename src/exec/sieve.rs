//! Lets a join drop rows before other joins and aggregates have worked on them.
//!
//! A join builds before its probe side starts. So it can hand down a test of whether it has a key,
//! which goes as far towards the sources as the key's columns go unchanged.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datafusion_cuda_kernels::{Expr, Observer, Rows};
use itertools::Itertools;

use super::Operator;

/// A sieve that has let over half of this many rows through is not worth its lookups.
const TRIAL_ROWS: usize = 10_000;

#[derive(Clone)]
pub(super) struct Sieve {
    /// Over the key's parts.
    has_key: Expr,
    /// The parts, among the columns of the node that it has reached.
    columns: Vec<usize>,
    /// Whether it has passed a node whose work it saves.
    saves_work: bool,
}

impl Sieve {
    /// `None` unless the keys are plain columns of the probe side.
    pub fn new<'a>(has_key: Expr, keys: impl Iterator<Item = &'a Expr>) -> Option<Self> {
        Some(Self {
            has_key,
            columns: keys.map(Expr::as_input).collect::<Option<_>>()?,
            saves_work: false,
        })
    }

    /// The input of `operator` that it can move on to, and itself there.
    pub fn below(&self, operator: &dyn Operator) -> Option<(usize, Self)> {
        let sources = self.columns.iter().map(|&column| operator.source_of(column));
        let (inputs, columns): (Vec<usize>, _) = sources.collect::<Option<_>>()?;
        let saves_work = self.saves_work || !operator.is_row_by_row();
        Some((
            inputs.into_iter().all_equal_value().ok()?,
            Self { columns, saves_work, ..self.clone() },
        ))
    }

    /// Filters a node's output, for as long as that pays.
    pub fn filter(self) -> impl Fn(Rows) -> Rows {
        let counts: [Arc<AtomicUsize>; 2] = Default::default();
        let [before, after] = counts.clone().map(|count| -> Observer {
            Arc::new(move |rows, _| _ = count.fetch_add(rows, Relaxed))
        });
        move |rows| {
            let [tried, passed] = counts.each_ref().map(|count| count.load(Relaxed));
            if !self.saves_work || (tried >= TRIAL_ROWS && passed > tried / 2) || rows.is_full() {
                return rows;
            }
            let types = rows.types();
            let key = self
                .columns
                .iter()
                .flat_map(|&column| Expr::input(column, &types[column]))
                .collect_vec();
            rows.observe(&before).filter(&self.has_key.bind(&key)).observe(&after)
        }
    }
}
