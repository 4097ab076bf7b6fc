// Copies the long strings of a column into one heap. Each starts on a word and is padded to one.
//
// Rows that point to the same bytes keep sharing them. One of those rows, their leader, makes the copy.
#include "key.cuh"

template <class P> DEVICE String string_at(const P& p, u32 row) { return load(p.strings, p.stride, row); }

// The leader is the first row to claim a slot for this address and length. A slot holds 1 + the row.
template <class P> DEVICE u32 elect_leader(const P& p, u32 row, String string) {
    for (u32 slot = home_slot(tag_of(make_key(string.head, string.tail)), p.slot_bits);; slot = next_slot(slot, p.slot_bits)) {
        u32 entry = load_relaxed(p.slots + slot);
        if (entry == 0) entry = atomic_cas(p.slots + slot, 0u, row + 1);
        if (entry == 0) return row;
        String other = string_at(p, entry - 1);
        if (other.head == string.head && other.tail == string.tail) return entry - 1;
    }
}

template <class P> DEVICE void measure_strings(const P& p) {
    u64 bytes = 0;
    for_each(p.rows, [&](u32 row) {
        String string = string_at(p, row);
        u32 leader = string.is_inline() ? NONE : elect_leader(p, row, string);
        p.leaders[row] = leader;
        p.sizes[row] = leader == row ? (string.size() + 7) / 8 : 0;
        bytes += string.is_inline() ? 0 : string.size();
    });
    bytes = warp_sum(bytes);
    if (lane() == 0 && bytes > 0) atomic_add(p.total_bytes, bytes);
}

// A block takes HUGE_WORDS of the heap at a time. A huge string that overlaps those has their first or
// their last word.
template <class P> DEVICE void copy_huge_strings(const P& p) {
    u64 words = p.starts[p.rows];
    for (u64 first = (u64)block() * HUGE_WORDS; first < words; first += (u64)blocks() * HUGE_WORDS) {
        u64 end = least(first + HUGE_WORDS, words);
        NO_UNROLL for (u64 word = first; word < end;) {
            u32 row = binary_search(0, p.rows - 1, [&](u32 i) { return p.starts[i + 1] > word; });
            u64 start = p.starts[row], stop = p.starts[row + 1];
            if (stop - start >= HUGE_WORDS) {
                String string = string_at(p, row);
                for (u64 i = greatest(start, first) + thread(); i < least(stop, end); i += BLOCK) p.heap[i] = string.word(8 * (i - start));
            }
            word = greatest(stop, end - 1);
        }
    }
}

// Copies the other strings, and points all to their copies. `p.moved` may be `p.strings`.
template <class P> DEVICE void move_strings(const P& p) {
    for_each(p.rows, [&](u32 row) {
        String string = string_at(p, row);
        if (!string.is_inline()) {
            u32 leader = p.leaders[row];
            u64* home = p.heap + p.starts[leader];
            u32 size = leader == row && (string.size() + 7) / 8 < HUGE_WORDS ? string.size() : 0;
            for (u32 at = 0; at < size; at += 8) home[at / 8] = string.word(at);
            string.tail = (u64)home;
        }
        u64* field = (u64*)(p.moved + (u64)row * p.stride);
        field[0] = string.head, field[1] = string.tail;
    });
}

// Points the long strings of a column to copies of their heaps. `p.heaps` are in the order of their old addresses.
template <class P> DEVICE void rebase_strings(const P& p) {
    for_each(p.rows, [&](u32 row) {
        String string = p.strings[row];
        if (string.is_inline()) return;
        u32 after = binary_search(1, p.heaps.count, [&](u32 index) { return p.heaps[index].old_address > string.tail; });
        p.strings[row].tail = string.tail - p.heaps[after - 1].old_address + (u64)p.heaps[after - 1].copy;
    });
}
