#include "basics.cuh"

// Lists the rows that a scan of zeros and ones counted, and then `p.rows` itself.
template <class P> DEVICE void list_marked(const P& p) {
    for_each(p.rows + 1ull, [&](u32 row) {
        if (row == p.rows || p.counts[row + 1] != p.counts[row]) p.places[p.counts[row]] = row;
    });
}

// Where each row is in an order.
template <class P> DEVICE void invert_order(const P& p) {
    for_each(p.rows, [&](u32 place) { p.places[p.order[place]] = place; });
}
