// Prints whole numbers in decimal.
#include "writer.cuh"

// Zeros in front make up `least_width`.
DEVICE void put_digits(Writer& out, u64 value, u32 least_width) {
    // The digits come last first, and wait here at four bits each.
    u128 stack = 0;
    u32 count = 0;
    do {
        stack = stack << 4 | value % 10;
        count++;
    } while (value /= 10);
    ROLLED for (; least_width > count; least_width--) out.put((u8)'0');
    ROLLED for (; count > 0; count--, stack >>= 4) out.put((u8)('0' + ((u8)stack & 15)));
}
