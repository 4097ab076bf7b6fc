// Copies a column into a wider form.
#include "column.cuh"

template <class P> DEVICE void convert(const P& p) {
    for_each(p.rows, [&](u32 row) { store(p.to, row, load(p.from, row)); });
}
