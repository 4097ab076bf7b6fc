// Reads and makes the parts of lists, which `column/nested.rs` describes. Any index is safe, as a
// null list has arbitrary parts, and a part that did not fit in the arena is empty.
#include "writer.cuh"

template <class T> DEVICE T element(String values, u32 index) {
    u32 at = index * sizeof(T);
    if constexpr (sizeof(T) == 16) return join_words(values.word(at), values.word(at + 8));
    else return bit_cast<T>(values.word(at));
}

DEVICE bool flag_at(String flags, u32 index) { return element<u8>(flags, index) != 0; }

// Returns where an element's bytes start. Past the last element, that is their end.
DEVICE u32 start_of(String bytes, String starts, u32 index) {
    if (index >= starts.size() / 4) return bytes.size();
    return least(element<u32>(starts, index) - element<u32>(starts, 0), bytes.size());
}

// These two return the bytes of `count` elements from `first` on.
DEVICE String variable_range(String bytes, String starts, u32 first, u32 count) {
    u32 start = start_of(bytes, starts, first);
    return bytes.between(start, greatest(start, start_of(bytes, starts, first + count)));
}

template <u64 WIDTH> DEVICE String fixed_range(String part, u32 first, u32 count) {
    u32 start = least<u64>(first * WIDTH, part.size());
    return part.slice(start, least<u64>(count * WIDTH, part.size() - start));
}

DEVICE bool has_flag(String flags) {
    u64 any = 0;
    NO_UNROLL for (u32 at = 0; at < flags.size(); at += 8) any |= flags.word(at);
    return any != 0;
}

template <class T> DEVICE String bytes_of(T value) {
    u64 bits = 0;
    copy_bytes(&bits, &value, sizeof(T));
    return {sizeof(T) | bits << 32, bits >> 32};
}

DEVICE String wide_bytes_of(Arena arena, i128 value) {
    return make_string(arena, [&](Writer& out) { out.put_word((u64)value, 8), out.put_word((u64)(value >> 64), 8); });
}

DEVICE String size_as_bytes(String string) { return bytes_of(string.size()); }

// Turns the elements' sizes into their starts.
NOINLINE String starts_of(Arena arena, String sizes) {
    return make_string(arena, [&](Writer& out) {
        NO_UNROLL for (u32 index = 0, start = 0; index < sizes.size() / 4; start += element<u32>(sizes, index++)) out.put_word(start, 4);
    });
}

NOINLINE String widened_floats(Arena arena, String values) {
    return make_string(arena, [&](Writer& out) {
        NO_UNROLL for (u32 index = 0; index < values.size() / 4; index++) out.put_word(bit_cast<u64>((f64)element<f32>(values, index)), 8);
    });
}

DEVICE bool is_true(bool condition, bool& out) { return out = condition; }

// Returns a view of `count` elements of the buffer that `anchor` points to, from `first` on.
template <u32 WIDTH> DEVICE String view_of(String anchor, u32 first, u32 count) {
    String view = {count * WIDTH, anchor.tail + (u64)first * WIDTH};
    if (!view.is_inline()) return view.from(0);
    u128 bytes = 0;
    NO_UNROLL for (u32 at = view.size(); at > 0; at--) bytes = bytes << 8 | view.address()[at - 1];
    return {view.size() | (u64)bytes << 32, (u64)(bytes >> 32)};
}
