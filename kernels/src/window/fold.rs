//! Aggregates a column over each row's frame. The device side is `window.cuh`.

use super::frame::{Bounds, Layout};
use crate::Result;
use crate::aggregate::Fold;
use crate::codegen::{Effects, Emitter, Value};
use crate::column::{Column, Repr};
use crate::expr::Expr;
use crate::kernel::Kernel;

/// `SPAN` in `window.cuh`.
const SPAN: usize = 16;

/// One row's state, and the bytes that it takes.
fn state(fold: Fold, repr: Repr, value: &Value) -> (String, usize) {
    match fold {
        Fold::Moments => (format!("moments({}, {})", value.or_zero(), value.valid_or_true()), 24),
        Fold::Least | Fold::Greatest if repr.width() > 8 => (fold.state(0, repr, value), 24),
        _ => (fold.state(0, repr, value), repr.width().max(8)),
    }
}

/// The result for each row, which for moments is the sum of squared deviations. It means nothing
/// where the frame has no value.
pub(super) fn fold_frames(
    fold: Fold,
    layout: &Layout,
    bounds: &Bounds,
    column: &Column,
) -> Result<Expr> {
    let Layout { stream, rows, .. } = *layout;
    let (repr, spans) = (Repr::of(&column.data_type), rows.div_ceil(SPAN));
    let [_, widest] = bounds.sizes(layout)?;
    let top_level = (widest / SPAN).next_power_of_two().ilog2() as usize;

    let (mut shared, mut state_bytes) = (Kernel::new(stream, "window.cuh", "total_spans"), 0);
    Emitter::method(&mut shared, &mut Effects::default(), "auto state(Cursor<1> at)", |emitter| {
        let code;
        (code, state_bytes) = state(fold, repr, &emitter.value(&Expr::stored(column.clone()))?);
        Ok(code)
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

    let bound = fold.grown_bound(0, column.bound, widest).min(repr.loosest());
    let whole = Column::from_buffer(column.data_type.clone(), &results);
    Ok(fold.read(Column { bound, heaps: column.heaps.clone(), ..whole }))
}
