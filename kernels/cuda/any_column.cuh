// Columns whose form is an argument and not a type, for the library kernels that every query shares.
// All rows of a launch take the same branches, so a warp never diverges on them.
#include "key.cuh"

// A value of any type is passed as 128 bits: an integer extended, or a float's or a `String`'s bits.
DEVICE String as_string(i128 bits) { return {(u64)bits, (u64)(bits >> 64)}; }

struct AnyVector {
    u8* address;
    u32 stride, form;

    DEVICE u32 width() const { return form % FORM_SIGNED; }

    DEVICE i128 operator[](u32 row) const {
        const u8* at = address + (u64)row * stride;
        u64 word;
        if (width() >= 8) {
            if (width() == 16) return load_field((const i128*)at);
            word = *(const u64*)at;
        } else if (width() >= 2) {
            word = width() == 4 ? *(const u32*)at : *(const u16*)at;
        } else {
            word = form & FORM_BITS ? load((const Bits*)address, row) : *at;
        }
        if (form & FORM_SHORT) return join_words((word & (width() - 1)) | word >> 8 << 32, word >> 40);
        u32 spare = 64 - 8 * width();
        return form & FORM_SIGNED ? (i128)((i64)(word << spare) >> spare) : (i128)word;
    }

    // The vector must be dense, and not a bitmap.
    DEVICE void set(u32 row, i128 bits) const {
        u64 word = form & FORM_SHORT ? packed(as_string(bits)) : (u64)bits;
        if (width() >= 8) {
            if (width() == 16) ((i128*)address)[row] = bits;
            else ((u64*)address)[row] = word;
        } else if (width() >= 2) {
            if (width() == 4) ((u32*)address)[row] = word;
            else ((u16*)address)[row] = word;
        } else {
            address[row] = word;
        }
    }
};

struct AnyColumn {
    AnyVector values, validity;
    alignas(8) u32 kind;

    DEVICE bool is_valid(u32 row) const { return !validity.address || validity[row]; }

    // Returns what `key_part` makes of a value, so that equal keys have equal bits. A null is zero.
    DEVICE i128 key(u32 row) const {
        if (!is_valid(row)) return 0;
        i128 bits = values[row];
        if (kind == KIND_F32) return key_part(bit_cast<f32>((u32)bits));
        return kind == KIND_F64 ? key_part(bit_cast<f64>((u64)bits)) : bits;
    }

    // Returns what `ordinal` makes of a value of up to 8 bytes.
    DEVICE u64 ordinal_of(i128 bits) const {
        if (kind == KIND_F32) return ordinal(bit_cast<f32>((u32)bits));
        if (kind == KIND_F64) return ordinal(bit_cast<f64>((u64)bits));
        return kind == KIND_SIGNED ? ordinal((i64)bits) : (u64)bits;
    }

    // Returns a negative number, zero or a positive one, as two values sort.
    DEVICE i32 compare(i128 a, i128 b) const {
        if (a == b) return 0;
        if (kind == KIND_STRING) return as_string(a) < as_string(b) ? -1 : !(as_string(a) == as_string(b));
        return (kind == KIND_WIDE ? a < b : ordinal_of(a) < ordinal_of(b)) ? -1 : 1;
    }
};

// Returns the row that an optional column of row numbers gives for `place`, or NONE for a null.
DEVICE u32 row_at(const AnyColumn& index, u32 place) {
    if (!index.values.address) return place;
    return index.is_valid(place) ? (u32)index.values[place] : NONE;
}
