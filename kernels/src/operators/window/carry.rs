//! Carries running frames, which start at `UNBOUNDED PRECEDING`, from one batch to the next.
//!
//! What is carried is the state of the last emitted row. Later rows add to it only what lies past
//! that row's frame. The states have no names: every batch asks for them in the same order.

use std::vec;

use super::frame::Layout;
use crate::column::{Column, leaf_count};
use crate::error::Result;
use crate::expr::Expr;
use crate::pipeline::Pipeline;

/// The state of the last emitted row, as columns of one row.
#[derive(Default)]
pub(super) struct CarriedState {
    values: Vec<Column>,
    /// The states of frame aggregates, in their kernels' own layout.
    states: Vec<Column>,
}

/// Hands out the previous batch's carried state, and gathers the next one's.
pub(super) struct Carry<'a> {
    layout: &'a Layout<'a>,
    /// The last row that this batch emits.
    pub last: usize,
    values: vec::IntoIter<Column>,
    states: vec::IntoIter<Column>,
    next_values: Vec<Expr>,
    next_states: Vec<Column>,
}

impl<'a> Carry<'a> {
    pub fn new(layout: &'a Layout<'a>, carried: CarriedState, last: usize) -> Self {
        let (values, states) = (carried.values.into_iter(), carried.states.into_iter());
        Self { layout, last, values, states, next_values: Vec::new(), next_states: Vec::new() }
    }

    /// Returns a running value, and carries it on. The callback is given the value carried so far,
    /// or `empty` in a partition that starts in this batch.
    pub fn value(&mut self, empty: Expr, value: impl FnOnce(Expr) -> Expr) -> Expr {
        let earlier: Vec<Column> =
            self.values.by_ref().take(leaf_count(empty.data_type())).collect();
        let value = value(match earlier.is_empty() {
            false => {
                Expr::load_leaves(&earlier, &Expr::index(0)).when(self.layout.is_continued(), empty)
            }
            true => empty,
        });
        self.next_values.push(value.clone());
        value
    }

    /// Returns a running aggregate. The callback is given the carried state, and returns the result
    /// and the next state.
    pub fn state(
        &mut self,
        aggregate: impl FnOnce(Option<Column>) -> Result<(Vec<Expr>, Option<Column>)>,
    ) -> Result<Vec<Expr>> {
        let (result, state) = aggregate(self.states.next())?;
        self.next_states.extend(state);
        Ok(result)
    }

    pub fn finish(self) -> Result<CarriedState> {
        let Self { layout: Layout { stream, .. }, last, .. } = self;
        // None of these is a stored column, so each gets its own buffer and keeps no batch alive.
        let mut values = Pipeline::new(last..last + 1, self.next_values).collect(stream)?.columns;
        let mut states = self.next_states;
        for column in values.iter_mut().chain(&mut states) {
            column.release_heaps(stream, 1)?;
        }
        Ok(CarriedState { values, states })
    }
}
