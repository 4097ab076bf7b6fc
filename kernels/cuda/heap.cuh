// Copies the long strings of a column into one heap. Each starts on a word and is padded to one.
#include "column.cuh"

template <class P> DEVICE Text text_at(const P& p, u32 row) { return load(p.texts, p.stride, row); }

template <class P> DEVICE void measure_texts(const P& p) {
    for_each(p.rows, [&](u32 row) {
        Text text = text_at(p, row);
        p.sizes[row] = text.is_inline() ? 0 : (text.size() + 7) / 8;
    });
}

// `p.moved` may be `p.texts`.
template <class P> DEVICE void move_texts(const P& p) {
    for_each(p.rows, [&](u32 row) {
        Text text = text_at(p, row);
        if (!text.is_inline()) {
            u64* home = p.heap + p.starts[row];
            for (u32 at = 0; at < text.size(); at += 8) home[at / 8] = text.word(at);
            text.tail = (u64)home;
        }
        u64* field = (u64*)(p.moved + (u64)row * p.stride);
        field[0] = text.head, field[1] = text.tail;
    });
}
