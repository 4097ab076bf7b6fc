//! What each kind of device node computes. [`crate::exec`] has how.

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::physical_expr::{LexOrdering, PhysicalExprRef};
use datafusion_cuda_kernels::{
    AggregationPlan, Expr, JoinKind, JoinPlan, LibraryPart, SortKey, WindowPlan,
};

use super::{CachedScan, Details, ParquetScan, Residency, Upload};
use crate::stock::{DynamicFilter, Extremes};

macro_rules! operators {
    ($($kind:ident)*) => {
        #[derive(Clone)]
        pub(crate) enum Operator { $($kind(Arc<$kind>)),* }

        $(impl From<$kind> for Operator {
            fn from(operator: $kind) -> Self {
                Self::$kind(Arc::new(operator))
            }
        })*

        impl Operator {
            pub fn get<T: Any>(&self) -> Option<&T> {
                match self { $(Self::$kind(operator) => (&**operator as &dyn Any).downcast_ref()),* }
            }
        }
    };
}

operators!(Upload ParquetScan CachedScan Filter Aggregate Join Sort Window Unnest Union Limit Reuse LateFetch);

/// With no predicate, it is a projection.
pub(crate) struct Filter {
    pub predicate: Option<Expr>,
    pub columns: Vec<Expr>,
    pub details: Details,
}

#[derive(Clone)]
pub(crate) struct Aggregate {
    /// Everything that it computes from its input's columns, with the keys last.
    pub inputs: Vec<Expr>,
    pub plan: Arc<AggregationPlan>,
    /// A join that counts its matches, if the aggregate needs no more of it than that.
    pub counted: Option<Arc<Join>>,
    /// Whether the plan reads one more column than its input has, which numbers the rows.
    pub numbers_rows: bool,
    /// Present if it only finds minima and maxima, and scans below can prune by those so far.
    pub extremes: Option<Extremes>,
    /// Present if it streams, as its input is sorted by some of its keys.
    pub sorted_keys: Option<SortedKeys>,
    pub columns: Vec<Expr>,
    pub details: Details,
}

/// The order of the keys that an aggregate's input is sorted by.
#[derive(Clone)]
pub(crate) struct SortedKeys {
    pub input: Sort,
    /// The same order over its output, if that is to be kept.
    pub output: Option<Sort>,
    /// Whether it has no other keys.
    pub are_all: bool,
}

/// The one join on the device, which stands for DataFusion's hash, sort-merge, nested-loop and cross
/// joins. Input 0 is its build side.
#[derive(Clone)]
pub(crate) struct Join {
    pub name: &'static str,
    pub plan: Arc<JoinPlan>,
    pub columns: Vec<Expr>,
    /// What scans on the probe side prune by. Its children are the probe keys.
    pub dynamic_filter: Option<DynamicFilter>,
    /// Whether its inputs are those of the stock join the other way round.
    pub is_swapped: bool,
    pub details: Details,
}

#[derive(Clone)]
pub(crate) struct Sort {
    pub ordering: LexOrdering,
    pub keys: Vec<SortKey>,
    pub fetch: Option<usize>,
    /// How many of the keys the input of a top-k is sorted by already.
    pub sorted_keys: usize,
    /// Present if scans below a top-k can prune by its threshold.
    pub dynamic_filter: Option<DynamicFilter>,
}

pub(crate) struct Window {
    pub plan: Arc<WindowPlan>,
    /// By partition and then by order, unless there is neither.
    pub sort: Option<Sort>,
    /// For a top-n of each partition: which rows stay, and their columns.
    pub cut: Option<(Expr, Vec<Expr>)>,
    pub details: Details,
}

/// Gives a row for each element of some lists, and a column for each field of some structs.
pub(crate) struct Unnest {
    /// A list of lists may be unnested twice, and so on.
    pub levels: Vec<Level>,
    /// The output, from the columns of the last level.
    pub columns: Vec<Expr>,
    pub details: Details,
}

#[derive(Clone)]
pub(crate) struct Level {
    /// How many rows each row becomes.
    pub count: Expr,
    /// The new rows, from the old columns and then the number of the element.
    pub columns: Vec<Expr>,
}

pub(crate) struct Union {
    pub inputs: usize,
    /// The order that each input has, if they are to be merged in it.
    pub merge: Option<Sort>,
}

#[derive(Clone, Copy)]
pub(crate) struct Limit {
    pub skip: usize,
    pub fetch: Option<usize>,
}

/// One reader of a shared subplan. DataFusion expands a view or a `WITH` query wherever it is named, so
/// each reader has a copy of the subplan as its input, for when no other has computed it yet.
pub(crate) struct Reuse {
    /// What `EXPLAIN` shows. The readers of one subplan share this allocation, since the plans that
    /// providers made earlier may have the same numbers.
    pub id: Arc<usize>,
    /// Whether a scan below prunes by a dynamic filter from above, so that rows may be missing or wrong.
    pub is_pruned: bool,
}

/// Reads more columns of a Parquet scan, for the rows whose numbers a column of its input has.
pub(crate) struct LateFetch {
    /// The scan as it was planned, with all its columns.
    pub scan: Arc<ParquetScan>,
    /// The columns of that to read, in order.
    pub fetched: Vec<usize>,
    /// The input's column that has the numbers. It is null where an outer join has padded the row.
    pub numbers: usize,
    /// For each output column, the input's column that it is, or else its place among the fetched ones.
    pub columns: Vec<Result<usize, usize>>,
}

impl LateFetch {
    /// One row costs a page of each column, and writers put about this many rows in a page.
    pub const ROWS_PER_PAGE: f64 = 20_000.0;
}

impl Join {
    /// Returns the input and its column that an output column is, apart from any padding with nulls.
    pub fn copy_of(&self, column: usize) -> Option<(usize, usize)> {
        use JoinKind::*;
        let (column, [left, right]) =
            (self.columns[column].as_input()?, self.types().map(<[_]>::len));
        match self.plan.kind {
            RightSemi | RightAnti | RightMark => (column < right).then_some((1, column)),
            _ if column < left => Some((0, column)),
            LeftMark => None,
            _ => (column < left + right).then_some((1, column - left)),
        }
    }

    pub fn types(&self) -> [&[DataType]; 2] {
        [&self.plan.left_types, &self.plan.right_types]
    }
}

impl Operator {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Upload(_) => "HostToDeviceExec",
            Self::ParquetScan(_) => "GpuParquetScanExec",
            Self::CachedScan(_) => "GpuCachedScanExec",
            Self::Filter(filter) if filter.predicate.is_some() => "GpuFilterExec",
            Self::Filter(_) => "GpuProjectionExec",
            Self::Aggregate(_) => "GpuAggregateExec",
            Self::Join(join) => join.name,
            Self::Sort(_) => "GpuSortExec",
            Self::Window(_) => "GpuWindowExec",
            Self::Unnest(_) => "GpuUnnestExec",
            Self::Union(_) => "GpuUnionExec",
            Self::Limit(_) => "GpuLimitExec",
            Self::Reuse(_) => "GpuReuseExec",
            Self::LateFetch(_) => "GpuLateFetchExec",
        }
    }

    /// Returns where the columns of the files that it reads may be kept.
    pub fn residency(&self) -> Option<&Residency> {
        match self {
            Self::Upload(upload) => upload.residency.as_ref(),
            Self::ParquetScan(scan) => scan.residency.as_ref(),
            _ => None,
        }
    }

    /// Returns the join that it is, or whose matches it counts.
    pub fn join(&self) -> Option<&Join> {
        match self {
            Self::Aggregate(aggregate) => aggregate.counted.as_deref(),
            _ => self.get(),
        }
    }

    /// Returns the input whose order the output has.
    pub fn ordered_input(&self) -> Option<usize> {
        match self {
            Self::Filter(_) | Self::Window(_) | Self::Unnest(_) | Self::Limit(_) => Some(0),
            Self::Join(join) => {
                (join.plan.kind.keeps_probe_order() && !join.is_swapped).then_some(1)
            }
            _ => None,
        }
    }

    /// Returns the order that its one input must have, and that its output keeps.
    pub fn needed_sort(&self) -> Option<&Sort> {
        self.get::<Window>()?.sort.as_ref()
    }

    /// Traces an output column to each input and its column there, if a filter on the one may be
    /// pushed down to the others.
    pub fn sources_of(&self, column: usize) -> Vec<(usize, usize)> {
        let in_only_input = match self {
            Self::Union(union) => return (0..union.inputs).map(|input| (input, column)).collect(),
            Self::Join(join) => {
                let source = join.columns[column].as_input().and_then(|at| join.plan.source_of(at));
                return source.into_iter().collect();
            }
            Self::Filter(filter) => filter.columns[column].as_input(),
            Self::Aggregate(aggregate) if aggregate.counted.is_none() => {
                aggregate.plan.input_key(column)
            }
            Self::Sort(sort) if sort.fetch.is_none() => Some(column),
            Self::Reuse(_) => Some(column),
            Self::Unnest(unnest) => {
                let below = |column: usize, level: &Level| level.columns[column].as_input();
                let last = unnest.columns[column].as_input();
                last.and_then(|column| unnest.levels.iter().try_rfold(column, below))
            }
            Self::LateFetch(fetch) => fetch.columns[column].ok(),
            _ => None,
        };
        in_only_input.map(|column| (0, column)).into_iter().collect()
    }

    /// Returns the dynamic filters that it fills in.
    pub fn published_filters(&self) -> Vec<PhysicalExprRef> {
        let filters = self.get::<Join>().into_iter().flat_map(|join| &join.dynamic_filter);
        filters.map(|filter| filter.expr.clone()).collect()
    }

    /// Returns the parts of the library that it needs besides the core.
    pub fn library_parts(&self) -> &'static [LibraryPart] {
        match self {
            Self::ParquetScan(_) => &[LibraryPart::Parquet],
            Self::Join(_) | Self::Unnest(_) => &[LibraryPart::Joins],
            Self::Sort(_) => &[LibraryPart::Sorts],
            Self::Window(_) => &[LibraryPart::Sorts, LibraryPart::Windows],
            _ => &[],
        }
    }
}
