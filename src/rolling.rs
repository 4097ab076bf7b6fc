//! Rolling statistics of many columns, as ordinary window functions.

use std::time::Duration;

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{ScalarValue, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::{average, count, min_max, stddev, sum};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{
    Expr, ExprFunctionExt, WindowFrame, WindowFrameBound, WindowFrameUnits, ident, lit, when,
};
use datafusion::prelude::DataFrame;

use crate::sealed::Sealed;

/// A window that ends at each row.
///
/// ```
/// # use std::time::Duration;
/// # use datafusion_cuda::{Closed, Rolling};
/// let hour_before = Rolling::duration("time", Duration::from_secs(3600))
///     .group_by(["symbol"])
///     .closed(Closed::Left)
///     .min_periods(5);
/// ```
#[derive(Debug, Clone)]
pub struct Rolling {
    order_by: String,
    size: Size,
    group_by: Vec<String>,
    min_periods: u64,
    closed: Closed,
}

#[derive(Debug, Clone, Copy)]
enum Size {
    Rows(u64),
    Time(Duration),
}

/// Which ends of a window belong to it. The right end is the current row, or its time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Closed {
    Right,
    Left,
    Both,
    Neither,
}

/// What to compute over a window. All skip nulls.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs)]
pub enum Statistic {
    Mean,
    Sum,
    /// The sample standard deviation.
    Std,
    Min,
    Max,
}

impl Rolling {
    /// The last `rows` rows in the order of a column. A result is null until it has that many values.
    pub fn rows(order_by: impl Into<String>, rows: u64) -> Self {
        Self::new(order_by.into(), Size::Rows(rows), rows)
    }

    /// The rows in the last `duration` of a date or timestamp column. A result needs one value.
    pub fn duration(time: impl Into<String>, duration: Duration) -> Self {
        Self::new(time.into(), Size::Time(duration), 1)
    }

    fn new(order_by: String, size: Size, min_periods: u64) -> Self {
        Self { order_by, size, group_by: Vec::new(), min_periods, closed: Closed::Right }
    }

    /// Gives each combination of these columns its own windows.
    pub fn group_by(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { group_by: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// A result is null unless its window has this many values that are not null, and at least one.
    pub fn min_periods(self, min_periods: u64) -> Self {
        Self { min_periods, ..self }
    }

    /// The default is [`Closed::Right`].
    pub fn closed(self, closed: Closed) -> Self {
        Self { closed, ..self }
    }

    fn frame(&self, order: &DataType) -> Result<WindowFrame> {
        let (units, step, length) = match self.size {
            Size::Rows(rows) => (WindowFrameUnits::Rows, 1, rows.into()),
            Size::Time(duration) => (
                WindowFrameUnits::Range,
                nanoseconds_per_tick(order, &self.order_by)?,
                duration.as_nanos(),
            ),
        };
        // SQL's frames hold both their ends, so an open end moves in by one row or tick.
        let start = if matches!(self.closed, Closed::Left | Closed::Both) {
            length
        } else {
            length.saturating_sub(1)
        } / step;
        let end = u128::from(matches!(self.closed, Closed::Left | Closed::Neither));
        if length == 0 || start < end {
            return plan_err!(
                "a rolling window of {:?}, closed {:?}, holds no row",
                self.size,
                self.closed
            );
        }
        let bound = |steps: u128| -> Result<WindowFrameBound> {
            let offset = i64::try_from(steps * step).map_err(|_| {
                plan_datafusion_err!("a rolling window of {:?} is too long", self.size)
            })?;
            Ok(match units {
                _ if offset == 0 => WindowFrameBound::CurrentRow,
                WindowFrameUnits::Rows => {
                    WindowFrameBound::Preceding(ScalarValue::UInt64(Some(offset as u64)))
                }
                _ => WindowFrameBound::Preceding(ScalarValue::new_interval_mdn(0, 0, offset)),
            })
        };
        Ok(WindowFrame::new_bounds(units, bound(start)?, bound(end)?))
    }
}

fn nanoseconds_per_tick(data_type: &DataType, column: &str) -> Result<u128> {
    Ok(match data_type {
        DataType::Date32 => 86_400_000_000_000,
        DataType::Timestamp(TimeUnit::Second, _) => 1_000_000_000,
        DataType::Timestamp(TimeUnit::Millisecond, _) => 1_000_000,
        DataType::Timestamp(TimeUnit::Microsecond, _) => 1_000,
        DataType::Timestamp(TimeUnit::Nanosecond, _) => 1,
        other => {
            return plan_err!(
                "a rolling duration needs a Date32 or a timestamp, and {column} is {other}"
            );
        }
    })
}

/// Rolling statistics for a [`DataFrame`]. They run on the device if the session has one.
pub trait RollingExt: Sealed + Sized {
    /// Adds a column for each statistic of each of `columns`, named like `price_mean`.
    ///
    /// ```
    /// # use datafusion::prelude::*;
    /// # use datafusion_cuda::{Rolling, RollingExt, Statistic};
    /// let ticks = dataframe!("day" => [1, 2, 3], "price" => [1.0, 2.0, 6.0])?;
    /// let ticks = ticks.rolling(&Rolling::rows("day", 2), &[Statistic::Mean], ["price"])?;
    /// assert!(ticks.schema().has_column_with_unqualified_name("price_mean"));
    /// # datafusion::error::Result::<()>::Ok(())
    /// ```
    fn rolling(
        self,
        window: &Rolling,
        statistics: &[Statistic],
        columns: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self>;
}

impl RollingExt for DataFrame {
    fn rolling(
        self,
        window: &Rolling,
        statistics: &[Statistic],
        columns: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self> {
        let frame = window
            .frame(self.schema().field_with_unqualified_name(&window.order_by)?.data_type())?;
        let over = |function, column: &str| {
            Expr::from(WindowFunction::new(function, vec![ident(column)]))
                .partition_by(window.group_by.iter().map(ident).collect())
                .order_by(vec![ident(&window.order_by).sort(true, false)])
                .window_frame(frame.clone())
                .build()
        };
        let mut outputs: Vec<Expr> = self.schema().columns().into_iter().map(Expr::from).collect();
        for column in columns {
            let column = column.as_ref();
            for statistic in statistics {
                let (function, suffix) = match statistic {
                    Statistic::Mean => (average::avg_udaf(), "mean"),
                    Statistic::Sum => (sum::sum_udaf(), "sum"),
                    Statistic::Std => (stddev::stddev_udaf(), "std"),
                    Statistic::Min => (min_max::min_udaf(), "min"),
                    Statistic::Max => (min_max::max_udaf(), "max"),
                };
                let mut value = over(function, column)?;
                if window.min_periods > 1 {
                    let needed = lit(i64::try_from(window.min_periods).unwrap_or(i64::MAX));
                    value = when(over(count::count_udaf(), column)?.gt_eq(needed), value).end()?;
                }
                outputs.push(value.alias(format!("{column}_{suffix}")));
            }
        }
        self.select(outputs)
    }
}
