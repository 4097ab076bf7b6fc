// Widens columns into a row-major matrix. It is a tiled transpose through shared memory, so that a
// warp reads along a column and writes along a row.
#include "any_column.cuh"

// A tile has as many spans of rows as make INTERLEAVE_COLUMNS spans in all. Its rows are an odd number
// of cells apart, which spreads a column over the banks and adds at most a half.
constexpr u32 TILE_CELLS = INTERLEAVE_COLUMNS * INTERLEAVE_SPAN * 3 / 2;

template <class P> DEVICE void interleave(const P& p) {
    SHARED u64 cells[TILE_CELLS];
    u32 width = p.columns.count, groups = (width + INTERLEAVE_COLUMNS - 1) / INTERLEAVE_COLUMNS;
    for (u32 tile = block(); tile < p.tiles; tile += blocks()) {
        u32 top = tile / groups * p.tile_rows, rows = least(p.tile_rows, p.rows - top);
        u32 left = tile % groups * INTERLEAVE_COLUMNS, columns = least(INTERLEAVE_COLUMNS, width - left);
        u32 pitch = columns | 1;
        NO_UNROLL for (u32 span = warp(); span < p.tile_rows / INTERLEAVE_SPAN * columns; span += WARPS) {
            u32 column = span % columns, first = span / columns * INTERLEAVE_SPAN;
            const AnyColumn from = p.columns[left + column].column;
            NO_UNROLL for (u32 row = first + lane(); row < least(first + INTERLEAVE_SPAN, rows); row += WARP) {
                bool is_valid = from.is_valid(top + row);
                cells[row * pitch + column] = is_valid ? (u64)from.values[top + row] : p.fill;
                if (!is_valid && p.first_null) atomic_max(p.first_null, (u64)(width - left - column));
            }
        }
        sync_block();
        NO_UNROLL for (u32 i = thread(); i < rows * columns; i += BLOCK) {
            u32 row = i / columns, column = i % columns;
            p.matrix.set((top + row) * width + left + column, cells[row * pitch + column]);
        }
        sync_block();
    }
}
