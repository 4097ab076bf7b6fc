//! The description of a window.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::frame::offset_key;
use crate::column::{check_key, check_type};
use crate::error::Unsupported;
use crate::expr::{Expr, Function, digits_of};
use crate::operators::sort::{GroupTop, SortKey};

/// Functions over rows that come sorted by partition and then by order. The output is the input's
/// columns and then one for each call.
pub struct WindowPlan {
    pub(super) partition_by: Vec<Expr>,
    pub(super) order_by: Vec<SortKey>,
    pub(super) types: Vec<DataType>,
    /// Calls with one frame share its bounds.
    pub(super) frames: Vec<Frame>,
    pub(super) calls: Vec<Call>,
}

pub(super) struct Call {
    pub function: WindowFunction,
    pub frame: usize,
    pub result: DataType,
    /// Whether only a partition's last row needs a result. The other rows must then raise no error.
    pub is_for_last_row: bool,
}

/// The rows around each row that a function sees.
#[derive(Debug, Clone, PartialEq)]
pub struct Frame {
    /// The frame's first row.
    pub start: Edge,
    /// The frame's last row.
    pub end: Edge,
}

impl Frame {
    /// Returns whether this is a running frame: it starts with its partition, and grows from row to
    /// row.
    pub(super) fn is_running(&self) -> bool {
        self.start == Edge::Unbounded && self.end != Edge::Unbounded
    }
}

/// One end of a frame. Offsets are negative for `PRECEDING`.
#[derive(Debug, Clone, PartialEq)]
pub enum Edge {
    /// The start or the end of the partition.
    Unbounded,
    /// This many rows away.
    Rows(i64),
    /// This many groups of peers away. Zero is `CURRENT ROW` in a `RANGE` frame too.
    Groups(i64),
    /// Where the only `ORDER BY` key is this far from the current row's.
    Range {
        /// One value of the key's type, or an interval.
        offset: ArrayRef,
        /// False for `PRECEDING`.
        following: bool,
    },
}

/// A window function. Its arguments are over the input's columns, and aggregates skip nulls.
#[derive(Clone)]
#[expect(missing_docs)]
pub enum WindowFunction {
    RowNumber,
    Rank,
    DenseRank,
    PercentRank,
    CumeDist,
    Ntile(u64),
    /// `lead`, or `lag` if `offset` is negative.
    Shift {
        value: Expr,
        offset: i64,
        default: Expr,
        skips_nulls: bool,
    },
    /// `nth_value`, where `n` counts from 1 at the frame's start or from -1 at its end.
    Nth {
        value: Expr,
        n: i64,
        skips_nulls: bool,
    },
    Count(Expr),
    Sum(Expr),
    Average(Expr),
    Min(Expr),
    Max(Expr),
    /// The variance, or with `is_stddev` the standard deviation.
    Variance {
        value: Expr,
        is_sample: bool,
        is_stddev: bool,
    },
    /// See [`Self::bivariate`].
    Bivariate {
        pair: Expr,
        which: &'static str,
    },
    Median(Expr),
    /// The strings end to end. It is empty, and not null, for a frame that has none.
    Concatenation {
        value: Expr,
        separator: Arc<str>,
    },
}

impl WindowFunction {
    /// Returns a statistic of two `Float64`s, as `AggregateFunction::Bivariate` names it. They become one
    /// argument of 128 bits, which is null if either is.
    pub fn bivariate(which: &'static str, y: Expr, x: Expr) -> Option<Self> {
        let suits = [y.data_type(), x.data_type()] == [&DataType::Float64; 2];
        let pair =
            Function::new("statistics.cuh", "paired").of(vec![y, x], DataType::Decimal128(38, 0));
        suits.then_some(Self::Bivariate { pair, which })
    }

    pub(super) fn argument(&self) -> Option<&Expr> {
        match self {
            Self::Shift { value, .. }
            | Self::Nth { value, .. }
            | Self::Variance { value, .. }
            | Self::Concatenation { value, .. } => Some(value),
            Self::Count(value)
            | Self::Sum(value)
            | Self::Average(value)
            | Self::Bivariate { pair: value, .. }
            | Self::Median(value)
            | Self::Min(value)
            | Self::Max(value) => Some(value),
            _ => None,
        }
    }

    /// Returns whether no state of a fixed size can stand for some of a frame's rows.
    pub(super) fn is_holistic(&self) -> bool {
        matches!(self, Self::Median(_) | Self::Concatenation { .. })
    }

    /// Returns the rows that the function really depends on. Some functions ignore their frame, or
    /// its start.
    fn reach(&self, frame: Frame) -> Frame {
        // This edge reaches the partition's start but is not a running frame. It is for functions
        // that need the rows themselves retained, and not just a carried state.
        const ALL_RETAINED: Edge = Edge::Rows(-i64::MAX);
        let (start, end) = match *self {
            Self::RowNumber | Self::Rank | Self::DenseRank => (Edge::Unbounded, Edge::Rows(0)),
            Self::PercentRank | Self::CumeDist | Self::Ntile(_) => {
                (Edge::Unbounded, Edge::Unbounded)
            }
            Self::Shift { offset, skips_nulls, .. } => match offset {
                1.. if skips_nulls => (Edge::Rows(1), Edge::Unbounded),
                -1 if skips_nulls => (Edge::Unbounded, Edge::Rows(-1)),
                ..-1 if skips_nulls => (ALL_RETAINED, Edge::Rows(-1)),
                _ => (Edge::Rows(offset.min(0)), Edge::Rows(offset.max(0))),
            },
            Self::Nth { n: n @ ..-1, skips_nulls, .. } if frame.is_running() => match frame.end {
                Edge::Rows(end) if !skips_nulls => {
                    (Edge::Rows(end.min(0).saturating_add(n + 1)), frame.end)
                }
                _ => (ALL_RETAINED, frame.end),
            },
            _ if self.is_holistic() && frame.is_running() => (ALL_RETAINED, frame.end),
            _ => return frame,
        };
        Frame { start, end }
    }
}

impl WindowPlan {
    /// Returns a plan with no calls, for an input of `types`.
    pub fn new(partition_by: Vec<Expr>, order_by: Vec<SortKey>, types: Vec<DataType>) -> Self {
        Self { partition_by, order_by, types, frames: Vec::new(), calls: Vec::new() }
    }

    /// Returns the number of input columns.
    pub fn input_width(&self) -> usize {
        self.types.len()
    }

    /// Returns its `PARTITION BY`.
    pub fn partition_keys(&self) -> &[Expr] {
        &self.partition_by
    }

    /// Returns the input rows that it needs, if rows whose output `column` is above `most` will be dropped. No call
    /// may depend on later rows.
    pub fn group_top(&self, column: usize, most: usize) -> Option<GroupTop> {
        use WindowFunction::{DenseRank, Rank, RowNumber};
        let bounded = self.calls.get(column.checked_sub(self.types.len())?)?;
        let ranks = |call: &Call| matches!(call.function, RowNumber | Rank | DenseRank);
        (matches!(bounded.function, RowNumber | Rank) && self.calls.iter().all(ranks))
            .then(|| GroupTop::new(&self.partition_by, &self.order_by, most))?
    }

    /// Returns how many calls look for a value that is not null, in a frame that reaches an end of its partition.
    pub fn unbounded_searches(&self) -> usize {
        let is_search =
            |call: &&Call| matches!(call.function, WindowFunction::Nth { skips_nulls: true, .. });
        let frames = self.calls.iter().filter(is_search).map(|call| &self.frames[call.frame]);
        frames.filter(|frame| [&frame.start, &frame.end].contains(&&Edge::Unbounded)).count()
    }

    /// Adds a call, or says why it is unsupported. `result` is the type that DataFusion gives it.
    pub fn add(
        &mut self,
        function: WindowFunction,
        frame: Frame,
        result: DataType,
    ) -> Result<(), Unsupported> {
        use DataType::*;
        check_type(&result)?;
        let suits = match (&function, function.argument().map(Expr::data_type)) {
            (WindowFunction::Sum(_), Some(Int64 | UInt64 | Duration(_))) => true,
            (WindowFunction::Sum(_) | WindowFunction::Average(_), argument) => {
                matches!(argument, Some(Float64 | Decimal128(_, 0..)))
            }
            (WindowFunction::Variance { .. }, argument) => argument == Some(&Float64),
            (WindowFunction::Median(_), Some(Float32 | Float64)) => true,
            (WindowFunction::Median(value), _) => digits_of(value.data_type()).is_some(),
            (WindowFunction::Concatenation { value, .. }, _) => value.data_type().is_string(),
            (WindowFunction::Min(value) | WindowFunction::Max(value), _) => {
                check_key(value.data_type()).is_ok()
            }
            _ => true,
        };
        if let Some(argument) = function.argument().filter(|_| !suits) {
            return Err(Unsupported::Expression(format!(
                "this window aggregate of {}",
                argument.data_type()
            )));
        }

        let frame = function.reach(frame);
        for edge in [&frame.start, &frame.end] {
            match (edge, self.order_by.as_slice()) {
                (Edge::Range { offset, following }, [key]) => {
                    drop(offset_key(key.value.clone(), offset, *following)?)
                }
                (Edge::Range { .. }, _) => {
                    return Err(Unsupported::Expression(
                        "a RANGE offset without exactly one ORDER BY key".into(),
                    ));
                }
                _ => {}
            }
        }
        self.push(function, frame, result);
        Ok(())
    }

    /// Adds a call that is known to be supported, and returns its column.
    pub(crate) fn push(
        &mut self,
        function: WindowFunction,
        frame: Frame,
        result: DataType,
    ) -> Expr {
        let column = Expr::column(self.types.len() + self.calls.len(), &result);
        let frame = function.reach(frame);
        let known = self.frames.iter().position(|known| *known == frame);
        let frame = known.unwrap_or_else(|| {
            self.frames.push(frame);
            self.frames.len() - 1
        });
        self.calls.push(Call { function, frame, result, is_for_last_row: false });
        column
    }

    /// Like [`Self::push`] over the whole partition, with a result in only its last row.
    pub(crate) fn push_for_last_row(&mut self, function: WindowFunction, result: DataType) -> Expr {
        let column =
            self.push(function, Frame { start: Edge::Unbounded, end: Edge::Unbounded }, result);
        self.calls.last_mut().expect("it was just added").is_for_last_row = true;
        column
    }
}
