//! What the nodes above ask of the rows that a node gives. Each request only spares work, so any
//! node may ignore it, and each is passed as far towards the sources as it holds.

use super::Operator;
use super::runtime_filter::RuntimeFilter;

#[derive(Clone, Default)]
pub(super) struct Requests {
    /// The filters of the joins above. Where they are applied, the most selective come first.
    pub runtime_filters: Vec<RuntimeFilter>,
    pub best_first: Option<BestFirst>,
    /// The columns that are only carried until more rows have been dropped, and so may be late.
    pub late: Vec<usize>,
}

/// Asks for the rows with the least or the greatest values of a column first, as far as that is cheap.
/// A top-k, a minimum or a maximum then soon has a bound that prunes the rest.
#[derive(Clone, Copy)]
pub(super) struct BestFirst {
    pub column: usize,
    pub is_descending: bool,
}

impl Requests {
    /// Returns what is asked of each of an operator's inputs in turn, and keeps the runtime filters that
    /// cannot go below it. Late columns are for the operator itself to pass on.
    pub fn push_below(&mut self, operator: &dyn Operator, inputs: usize) -> Vec<Self> {
        let mut below = vec![Self::default(); inputs];
        self.runtime_filters.retain(|filter| {
            let sources = operator.sources_of(filter.column);
            for &(input, column) in &sources {
                below[input].runtime_filters.push(filter.on(column));
            }
            sources.is_empty()
        });
        for filter in &mut self.runtime_filters {
            operator.span_of(filter.column).inspect(|&span| filter.meet(span));
        }
        self.runtime_filters.sort_by(|a, b| a.selectivity.total_cmp(&b.selectivity));
        if let Some(best_first) = self.best_first {
            for (input, column) in operator.sources_of(best_first.column) {
                below[input].best_first = Some(BestFirst { column, ..best_first });
            }
        }
        below
    }

    /// Returns the input columns that may be late below an operator, given the input column that each of
    /// its own is, and those that it reads. Unless it `drops_rows`, only a node above can gain by that.
    pub fn late_below(
        &self,
        sources: impl Iterator<Item = Option<usize>>,
        read: &[usize],
        drops_rows: bool,
    ) -> Vec<usize> {
        let wanted = sources.enumerate().filter(|(own, _)| drops_rows || self.late.contains(own));
        wanted.filter_map(|(_, source)| source).filter(|source| !read.contains(source)).collect()
    }
}
