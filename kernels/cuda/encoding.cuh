// Hexadecimal and base64, as in RFC 4648. A digit holds `BITS` bits, 4 or 6, so a word of eight
// digits stands for `BITS` bytes.
#include "writer.cuh"

template <u32 BITS> DEVICE u8 digit_for(u32 value) {
    if (BITS == 4) return value + (value < 10 ? '0' : 'a' - 10);
    return value < 26 ? 'A' + value : value < 52 ? 'a' + value - 26 : value < 62 ? '0' + value - 52 : value == 62 ? '+' : '/';
}

// Returns `NONE` for a byte that is no digit.
template <u32 BITS> DEVICE u32 value_of_digit(u32 byte) {
    if (BITS == 4) return byte - '0' < 10 ? byte - '0' : (byte | 32) - 'a' < 6 ? (byte | 32) - 'a' + 10 : NONE;
    if (byte - 'A' < 26) return byte - 'A';
    return byte - 'a' < 26 ? byte - 'a' + 26 : byte - '0' < 10 ? byte - '0' + 52 : byte == '+' ? 62 : byte == '/' ? 63 : NONE;
}

// Returns the eight digits for the lowest `BITS` bytes of a word.
template <u32 BITS> DEVICE u64 encode_word(u64 bytes) {
    u64 bits = swap_bytes(bytes), digits = 0;
    UNROLL for (u32 i = 0; i < 8; i++, bits <<= BITS) digits |= (u64)digit_for<BITS>(bits >> (64 - BITS)) << 8 * i;
    return digits;
}

template <u32 BITS, bool IS_PADDED> NOINLINE String encode_bytes(Arena arena, String bytes) {
    u64 size = (8ull * bytes.size() + BITS - 1) / BITS;
    return make_string(arena, [&](Writer& out) {
        NO_UNROLL for (u32 at = 0; out.size < size && !out.only_counts(); at += BITS) {
            u32 count = least(size - out.size, 8ull);
            out.put_word(low_bytes(encode_word<BITS>(bytes.word(at)), count), count);
        }
        out.size = size;
        NO_UNROLL while (IS_PADDED && out.size % 4) out.put((u8)'=');
    });
}

// The bits after the last whole byte must be zero, and fewer than a digit's. In base64, padding may
// be missing or incomplete, but may not pass the end of a group of four digits.
template <u32 BITS> NOINLINE bool decode_digits(Arena arena, String text, String& result) {
    u32 size = text.size();
    NO_UNROLL while (BITS == 6 && size > 0 && text[size - 1] == '=') size--;
    bool ok = size % 8 * BITS % 8 < BITS && text.size() - size <= -size % 4;
    String decoded = make_string(arena, [&](Writer& out) {
        NO_UNROLL for (u32 at = 0; at < size && ok; at += 8) {
            u32 count = least(size - at, 8u);
            u64 digits = text.word(at), bits = 0;
            NO_UNROLL for (u32 i = 0; i < count; i++, digits >>= 8) {
                u32 value = value_of_digit<BITS>((u8)digits);
                ok &= value != NONE;
                bits = bits << BITS | value;
            }
            u64 bytes = swap_bytes(bits << (64 - count * BITS));
            ok &= bytes == low_bytes(bytes, count * BITS / 8);
            if (ok) out.put_word(bytes, count * BITS / 8);
        }
    });
    if (ok) result = decoded;
    return ok;
}
