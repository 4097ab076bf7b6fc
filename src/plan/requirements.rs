//! What the nodes above require of the rows that a node gives. The default is all of everything.

use datafusion_cuda_kernels::GroupTop;

#[derive(Clone, Default)]
pub(crate) struct Requirements {
    pub demand: Demand,
    pub best_first: Option<BestFirst>,
    /// Present for a sort of which only the first rows of each group are needed.
    pub group_top: Option<GroupTop>,
    /// The runtime filters of the joins above that hold for these rows.
    pub filters: Vec<FilterSlot>,
    pub columns: ColumnUse,
}

/// How many of a node's rows will be taken. Unless that is all, first batches should be small.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Demand {
    #[default]
    All,
    /// The first rows may show that few of the others need to be read, as under a top-k.
    Pruned,
    /// A limit stops after any few.
    Limited,
}

/// Asks for the rows with the least or the greatest values of a column first, as far as that is cheap.
/// A top-k, a minimum or a maximum then soon has a bound that prunes the rest.
#[derive(Clone, Copy)]
pub(crate) struct BestFirst {
    pub column: usize,
    pub is_descending: bool,
}

/// A numbered place for a runtime filter. One join may fill it, and nodes on its probe side read it.
#[derive(Clone, Copy)]
pub(crate) struct FilterSlot {
    pub number: usize,
    /// The key, among the columns of the node that it has reached.
    pub column: usize,
    /// Whether it can go no lower, so that this node applies it.
    pub is_applied: bool,
}

/// Which parts of a node's columns are needed, and for which rows.
#[derive(Clone, Default)]
pub(crate) struct ColumnUse {
    /// The columns that nothing reads until more rows have been dropped, and that an upload may hold back.
    pub carried: Vec<usize>,
    /// The columns that are read only after filters, each with the share of rows that should pass those.
    pub sparse: Vec<(usize, f64)>,
    /// The leaves of nested columns that nothing reads, each with its column. They may be given as nulls.
    pub unread_leaves: Vec<(usize, usize)>,
    /// Whether the lists of a scan may come unbuilt, as no more than some elements may be read.
    pub takes_deferred: bool,
}

impl ColumnUse {
    /// Returns the share of the rows for which a column is read.
    pub fn share(&self, column: usize) -> f64 {
        self.sparse.iter().find(|(sparse, _)| *sparse == column).map_or(1.0, |(_, share)| *share)
    }

    /// Returns whether a column is better decoded for those rows alone. One row on its own costs about four
    /// times its part of decoding them all.
    pub fn is_read_rarely(&self, column: usize) -> bool {
        self.share(column) <= 0.25
    }
}
