//! Aggregates a column over each row's frame. The device side is `window.cuh`.

use arrow::datatypes::DataType;

use super::frame::{Bounds, Layout};
use crate::Result;
use crate::codegen::{Emitter, Value};
use crate::column::{Column, Repr};
use crate::expr::{Expr, Op};
use crate::kernel::Kernel;

/// `SPAN` in `window.cuh`.
const SPAN: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Fold {
    Sum,
    Least,
    Greatest,
    /// The sum of squared deviations from the mean.
    Squares,
}

impl Fold {
    /// One row's state, and the bytes that it takes.
    fn state(self, repr: Repr, value: &Value) -> (String, usize) {
        let (code, valid, addend) = (&value.code, value.valid_or_true(), value.or_zero());
        match (self, repr) {
            (Self::Squares, _) => (format!("moments({addend}, {valid})"), 24),
            (Self::Sum, Repr::Float(_)) => (format!("FloatSum<0>{{{addend}}}"), 8),
            (Self::Sum, Repr::Int(16)) => (format!("wide_sum<0>({addend})"), 16),
            (Self::Sum, _) => (format!("Sum<0, u64>{{(u64){addend}}}"), 8),
            (_, Repr::Int(16) | Repr::Text) => {
                (format!("wide_extreme<0, {}>(({repr}){code}, {valid})", self == Self::Least), 24)
            }
            (Self::Least, _) => (format!("Greatest<0>{{{valid} ? ~ordinal({code}) : 0}}"), 8),
            (Self::Greatest, _) => (format!("Greatest<0>{{{valid} ? ordinal({code}) : 0}}"), 8),
        }
    }

    /// The result for each row. It means nothing where the frame has no value.
    pub fn over(self, layout: &Layout, bounds: &Bounds, column: &Column) -> Result<Expr> {
        let Layout { stream, rows, .. } = *layout;
        let (repr, spans) = (Repr::of(&column.data_type), rows.div_ceil(SPAN));
        let [_, widest] = bounds.sizes(layout)?;
        let top_level = (widest / SPAN).next_power_of_two().ilog2() as usize;

        let (mut shared, mut state_bytes) = (Kernel::new(stream, "window.cuh", "total_spans"), 0);
        Emitter::method(&mut shared, &mut Vec::new(), "auto state(Cursor<1> at)", |emitter| {
            let state;
            (state, state_bytes) = self.state(repr, &emitter.value(&Expr::stored(column.clone()))?);
            Ok(state)
        })?;
        let states = |count: usize| stream.allocate(count * state_bytes);
        shared
            .count("rows", rows)
            .count("spans", spans)
            .pointer("void", "heads", &states(spans * SPAN)?)
            .pointer("void", "tails", &states(spans * SPAN)?)
            .pointer("void", "table", &states(spans * (2 * top_level + 1))?)
            .for_each(rows)?;
        for level in 1..=top_level {
            shared.with_entry("raise_level").count("level", level).for_each(spans)?;
        }
        let results = stream.allocate(rows * repr.width().max(8))?;
        shared
            .with_entry("total_frames")
            .count("level", top_level)
            .pointer("const u32", "starts", &bounds.starts.values.buffer)
            .pointer("const u32", "ends", &bounds.ends.values.buffer)
            .pointer("void", "results", &results)
            .for_each(rows)?;
        // The states go back to the pool for the next column.
        stream.synchronize()?;

        let stored = |data_type: DataType| Column::from_buffer(data_type, &results);
        let own = stored(column.data_type.clone());
        Ok(match self {
            Self::Squares => Expr::stored(own),
            Self::Sum => Expr::stored(Column {
                bound: own.bound.min(column.bound.saturating_mul(widest as u128)),
                ..own
            }),
            _ if repr.width() > 8 => {
                Expr::stored(Column { bound: column.bound, heaps: column.heaps.clone(), ..own })
            }
            _ => {
                let decoder = if self == Self::Least { "from_complement" } else { "from_ordinal" };
                let op = Op::Call {
                    function: format!("{decoder}<{repr}>"),
                    failure: None,
                    bound: Some(column.bound),
                };
                Expr::new(
                    op,
                    vec![Expr::stored(stored(DataType::UInt64))],
                    column.data_type.clone(),
                )
            }
        })
    }
}
