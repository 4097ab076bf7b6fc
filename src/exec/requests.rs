//! What the nodes above ask of the rows that a node gives. Each request only spares work, so any
//! node may ignore it, and each is passed as far towards the sources as it holds.

use datafusion::arrow::datatypes::DataType;
use datafusion_cuda_kernels::{Expr, leaf_count, value_type};
use itertools::Itertools;

use super::Operator;
use super::runtime_filter::RuntimeFilter;

#[derive(Clone, Default)]
pub(super) struct Requests {
    /// The filters of the joins above. Where they are applied, the most selective come first.
    pub runtime_filters: Vec<RuntimeFilter>,
    pub best_first: Option<BestFirst>,
    /// The columns that are only carried until more rows have been dropped, and so may be late.
    pub late: Vec<usize>,
    /// The leaves of nested columns that nothing reads, each with its column. They may be given as nulls.
    pub unread: Vec<(usize, usize)>,
    /// Whether the lists of a scan may come unbuilt, as this node may read no more than some elements.
    pub takes_deferred: bool,
}

/// Returns the leaves of some inputs that neither `test` nor `columns` need, given which of those
/// columns' own leaves are `unread`.
pub(super) fn unread_leaves<'a>(
    inputs: impl Iterator<Item = &'a DataType>,
    columns: &[Expr],
    unread: &[(usize, usize)],
    test: Option<&Expr>,
) -> Vec<(usize, usize)> {
    let nested = inputs.enumerate().filter(|(_, data_type)| value_type(data_type).is_nested());
    let mut all = nested
        .flat_map(|(input, own)| (0..leaf_count(own)).map(move |leaf| (input, leaf)))
        .collect_vec();
    if !all.is_empty() {
        let needed = columns.iter().enumerate().flat_map(|(column, own)| {
            let leaves = own.leaves().into_iter().enumerate();
            leaves.filter(move |(leaf, own)| own.can_fail() || !unread.contains(&(column, *leaf)))
        });
        let read = Expr::leaves_read(needed.map(|(_, leaf)| leaf).collect_vec().iter().chain(test));
        all.retain(|leaf| !read.contains(leaf));
    }
    all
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
    /// cannot go below it. Late columns and unread leaves are for the operator itself to pass on.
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
