//! Groups by a row of a join's build side, in place of the keys that are read from it.
//!
//! In `sales JOIN items GROUP BY item_id, item_name`, the name need not be hashed for each sale. If one
//! of those keys is unique among the items, the number of the matched row identifies the group. Otherwise
//! the items are hashed once, and the row's *leader* does, which is one row with the same keys.

use arrow::datatypes::DataType;
use itertools::Itertools;

use crate::column::{Batch, Column};
use crate::device::Stream;
use crate::error::Result;
use crate::expr::{Expr, Op};
use crate::operators::key_table::leaders_of;
use crate::pipeline::Pipeline;

/// Hashing a build side pays if the source has this many times its rows, as filters may drop most of those.
const SOURCE_ROWS_PER_BUILD_ROW: usize = 16;

/// The keys that are columns of one build side.
#[derive(Clone)]
pub(super) struct BuildKeys {
    /// Each with its place among all the keys.
    columns: Vec<(usize, Column)>,
    leaders: Column,
}

/// Returns the build side's column that a key reads, and the index of its row in a cursor. Zeros of both signs
/// are one group, but are different floats.
fn source_of(key: &Expr) -> Option<(&Column, usize)> {
    let load = &key.untyped().0;
    let Op::Load(column) = &load.op else { return None };
    let Op::Position { index: index @ 1.., nullable: false } = load.args[0].0.op else {
        return None;
    };
    (column.is_build_side && !column.data_type.is_floating()).then_some((column, index))
}

impl BuildKeys {
    /// Returns those of each build side that is worth it, for a source of this many rows.
    pub fn among(stream: &Stream, keys: &[Expr], source_rows: usize) -> Result<Vec<Self>> {
        let read = keys.iter().enumerate().filter_map(|(place, key)| {
            source_of(key).map(|(column, side)| (side, (place, column.clone())))
        });
        let sides = read.into_group_map().into_iter().sorted_by_key(|(side, _)| *side);
        sides
            .filter_map(|(_, columns)| Self::of(stream, columns, source_rows).transpose())
            .collect()
    }

    fn of(
        stream: &Stream,
        columns: Vec<(usize, Column)>,
        source_rows: usize,
    ) -> Result<Option<Self>> {
        let values = &columns[0].1.values;
        let rows = values.buffer.len() / values.repr.width();
        let leaders = if rows == 0 {
            return Ok(None);
        } else if columns.iter().any(|(_, column)| column.is_dictionary) {
            Expr::position()
        } else if rows * SOURCE_ROWS_PER_BUILD_ROW <= source_rows {
            let columns = columns.iter().map(|(_, column)| column.clone()).collect();
            leaders_of(stream, &Batch { rows, columns })?
        } else {
            return Ok(None);
        };
        let leaders = Pipeline::compute(stream, rows, leaders)?;
        Ok(Some(Self {
            columns,
            leaders: Column { range: Some([0, rows as i128 - 1]), ..leaders },
        }))
    }

    /// Returns whether the key at `place` is one of these.
    pub fn has(&self, place: usize) -> bool {
        self.columns.iter().any(|(own, _)| *own == place)
    }

    /// Returns the `UInt32` key that stands for them, or `None` if `keys` read other columns.
    pub fn leader(&self, keys: &[Expr]) -> Option<Expr> {
        let side = |(place, column): &(usize, Column)| {
            let (read, side) = source_of(&keys[*place])?;
            let extent =
                |column: &Column| (column.values.buffer.address(), column.values.buffer.len());
            (extent(read) == extent(column)).then_some(side)
        };
        let index = self.columns.iter().map(side).all_equal_value().ok()??;
        let row = Expr::new(Op::Position { index, nullable: false }, Vec::new(), DataType::UInt32);
        Some(Expr::load(self.leaders.clone(), &row))
    }

    /// Returns the place and the value of each of them, given that key.
    pub fn restored(&self, leader: &Expr) -> impl Iterator<Item = (usize, Expr)> {
        self.columns.iter().map(|(place, column)| (*place, Expr::load(column.clone(), leader)))
    }
}
