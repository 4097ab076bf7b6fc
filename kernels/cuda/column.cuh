// Reading and writing columns as they are stored. `column/repr.rs` chooses among these forms.
#include "number.cuh"
#include "string.cuh"

// One byte of a bitmap, with the first row in the lowest bit, as in Arrow.
struct Bits { u8 bits; };

// A string shorter than `Word`: its length in the lowest byte, then its bytes.
template <class Word> struct Short { Word word; };
static_assert(sizeof(bool) == 1 && sizeof(Bits) == 1 && sizeof(Short<u16>) == 2 && sizeof(Short<u32>) == 4 && sizeof(Short<u64>) == 8);

template <class T> DEVICE T load(const T* column, u32 row) { return column[row]; }
DEVICE bool load(const Bits* column, u32 row) { return column[row / 8].bits >> row % 8 & 1; }

template <class Word> DEVICE String load(const Short<Word>* column, u32 row) {
    u64 word = column[row].word;
    return {word % sizeof(Word) | word >> 8 << 32, word >> 40};
}

DEVICE u64 packed(String string) { return string.size() | string.head >> 32 << 8 | string.tail << 40; }
DEVICE String unpacked(u64 word) { return {word % 8 | word >> 8 << 32, word >> 40}; }

// Converts a value to the form `T` that it is stored in.
template <class T> struct Stored {
    template <class Value> static DEVICE T of(Value value) { return (T)value; }
};

template <class Word> struct Stored<Short<Word>> {
    static DEVICE Short<Word> of(String string) { return {(Word)packed(string)}; }
};

// Loads a field of a record, which is aligned to only 8 bytes.
template <class T> DEVICE T load_field(const T* field) { return *field; }
DEVICE i128 load_field(const i128* field) { return join_words(((const u64*)field)[0], ((const u64*)field)[1]); }
DEVICE String load_field(const String* field) { return {((const u64*)field)[0], ((const u64*)field)[1]}; }

template <class T> DEVICE T load(const T* fields, u32 stride, u32 row) {
    return load_field((const T*)((const u8*)fields + (u64)row * stride));
}

// Returns a value on which `<` and `==` follow the total order.
template <class T> DEVICE T comparable(T x) { return x; }
DEVICE u64 comparable(f32 x) { return ordinal(x); }
DEVICE u64 comparable(f64 x) { return ordinal(x); }

// Returns the row of a sorted column that holds `value`, or NONE. It must have a row.
template <class T, class Value> DEVICE u32 index_in(const T* sorted, u32 count, Value value) {
    u32 at = binary_search(0, count - 1, [&](u32 i) { return !(load(sorted, i) < value); });
    return load(sorted, at) == value ? at : NONE;
}

// Returns whether a sorted column holds `value`.
template <class T, class Value> DEVICE bool contains(const T* sorted, u32 count, Value value) {
    // For a short list, a linear scan is quicker than a binary search, and never diverges.
    constexpr u32 MAX_LINEAR = 8;
    auto wanted = comparable(value);
    u32 at = 0;
    if (count > MAX_LINEAR) {
        at = binary_search(0, count - 1, [&](u32 i) { return !(comparable(load(sorted, i)) < wanted); });
        count = at + 1;
    }
    bool found = false;
    NO_UNROLL for (; at < count; at++) found |= comparable(load(sorted, at)) == wanted;
    return found;
}
