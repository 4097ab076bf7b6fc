//! The feeder of `string_agg` and `array_agg`, which both concatenate bytes of each of a group's rows.
//!
//! ```text
//!  the rows that count ─┬─▶ sort by group and order ─▶ window ─▶ each group's last row
//!  or distinct values ──┘
//! ```
//!
//! The sort is stable, so rows that tie stay in the input's order. The window has a partition for each
//! group. It counts the rows and concatenates them, with even work however large a group is.

use std::sync::Arc;

use arrow::datatypes::{DataType, Int64Type};
use itertools::Itertools;

use super::feeder::{DistinctValues, Expansion, ascending, columns_of};
use super::{Feeder, FeederSink, Finalize, GroupingSet};
use crate::device::Stream;
use crate::error::Result;
use crate::expr::{Comparison, Expr};
use crate::operators::sort::SortKey;
use crate::operators::window::{WindowFunction, WindowPlan};
use crate::pipeline::Pipeline;

/// The rows that a [`Feeder`] takes as they are, and the columns that it needs of them.
pub struct Selection {
    condition: Expr,
    columns: Vec<Expr>,
    expansion: Option<Expansion>,
}

impl Selection {
    /// Returns the chosen rows in order, once for each grouping set if there are any.
    pub fn select(&self, stream: &Stream, rows: Pipeline) -> Result<Vec<Pipeline>> {
        let (mut rows, mut all) = (rows.filter(&self.condition).project(&self.columns), Vec::new());
        while rows.max_len() > 0 {
            let some = Pipeline::from(&rows.collect_some(stream)?);
            match &self.expansion {
                _ if some.max_len() == 0 => {}
                Some(expansion) => all.extend(expansion.expand(stream, some)?),
                None => all.push(some),
            }
        }
        Ok(all)
    }
}

/// The values that are to be concatenated, and what a feeder's sink gives of them.
pub(super) struct Elements {
    sink: FeederSink,
    /// The types of the sink's columns, which the expressions below read.
    types: Vec<DataType>,
    keys: Vec<Expr>,
    order: Vec<SortKey>,
    values: Vec<Expr>,
    is_counted: Option<Expr>,
}

/// A group's concatenations, as columns of a feeder's rows. All are null if it has no element.
#[derive(Clone)]
pub(super) struct Concatenated {
    pub count: Expr,
    pub joined: Vec<Expr>,
}

impl Elements {
    /// Takes `values` from each row in which `is_counted` is true.
    pub fn all(
        values: &[Expr],
        is_counted: &Expr,
        order: &[SortKey],
        keys: &[Expr],
        sets: &[GroupingSet],
    ) -> Self {
        // Group keys treat -0.0 as 0.0, and sorts and windows do not.
        let columns = keys.iter().cloned().map(Expr::with_plain_zero).chain(values.iter().cloned());
        let columns = columns.chain(order.iter().map(|key| key.value.clone())).collect_vec();
        let mut types = columns.iter().map(|column| column.data_type().clone()).collect_vec();
        let expansion =
            (!sets.is_empty()).then(|| Expansion { sets: sets.to_vec(), types: types.clone() });
        types.extend(expansion.as_ref().map(|_| DataType::UInt64));

        let mut taken = columns_of(&types).into_iter();
        let mut keys = taken.by_ref().take(keys.len()).collect_vec();
        let values = taken.by_ref().take(values.len()).collect();
        let order = order.iter().zip(&mut taken);
        let order = order.map(|(key, value)| SortKey { value, options: key.options }).collect();
        keys.extend(taken);
        let selection = Selection { condition: is_counted.clone(), columns, expansion };
        let sink = FeederSink::Rows(Arc::new(selection));
        Self { sink, types, keys, order, values, is_counted: None }
    }

    /// Like [`Self::all`], but takes one value, and each of its values once. Any `order` must be by that value, and without
    /// one they ascend.
    pub fn distinct(
        value: &Expr,
        is_counted: &Expr,
        order: &[SortKey],
        keys: &[Expr],
        sets: &[GroupingSet],
    ) -> Self {
        // The rows that do not count are grouped with the nulls, and that group's count tells whether
        // it has any others.
        let [value, counted] =
            [value.clone(), Expr::boolean(true)].map(|own| own.only_when(is_counted.clone()));
        let DistinctValues { plan, types, keys, value, rows } =
            DistinctValues::new(&value, &[counted], keys, sets);
        let options = order.first().map(|key| key.options).unwrap_or_default();
        let order = vec![SortKey { value: value.clone(), options }];
        let is_counted = Some(rows.is(Comparison::Greater, Expr::number::<Int64Type>(0)));
        Self {
            sink: FeederSink::Groups(Arc::new(plan)),
            types,
            keys,
            order,
            values: vec![value],
            is_counted,
        }
    }

    /// Returns the feeder that joins each value's strings by a `separator`, or else makes the parts of a list.
    pub fn concatenating(self, separator: Option<&str>) -> (Feeder, Vec<Concatenated>) {
        let Self { sink, types, keys, order, values, is_counted } = self;
        let counted = |value: Expr| is_counted.iter().cloned().fold(value, Expr::only_when);
        let mut window = WindowPlan::new(keys.clone(), Vec::new(), types);
        let count = WindowFunction::Count(counted(Expr::boolean(true)));
        let count = window.push_for_last_row(count, DataType::Int64);
        let has_elements = count.clone().is(Comparison::Greater, Expr::number::<Int64Type>(0));
        let elements = count.clone().converted(DataType::UInt32).only_when(has_elements.clone());
        let concatenated = values.iter().map(|value| {
            let pieces = separator.map_or_else(|| Expr::pieces(value), |_| vec![value.clone()]);
            let joined = pieces.into_iter().map(|piece| {
                let (data_type, separator) =
                    (piece.data_type().clone(), separator.unwrap_or_default().into());
                let function = WindowFunction::Concatenation { value: counted(piece), separator };
                window.push_for_last_row(function, data_type).only_when(has_elements.clone())
            });
            Concatenated { joined: joined.collect(), count: elements.clone() }
        });
        let concatenated = concatenated.collect();
        let order = keys.iter().map(ascending).chain(order).collect();
        let finalize = Finalize::Window(order, Arc::new(window));
        (Feeder { sink, finalize, keys, condition: Some(!count.is_null()) }, concatenated)
    }
}
