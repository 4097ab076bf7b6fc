// Strings one after another.
#include "writer.cuh"

template <class... Parts> OUTLINED Text concatenated(Arena arena, Parts... parts) {
    return make_text(arena, [&](Writer& out) { (out.put(parts), ...); });
}

DEVICE void put_separated(Writer&, Text, bool) {}

template <class... Rest>
DEVICE void put_separated(Writer& out, Text separator, bool begun, bool absent, Text part, Rest... rest) {
    if (begun && !absent) out.put(separator);
    out.put(part);
    put_separated(out, separator, begun || !absent, rest...);
}

// Each part comes after a flag that says whether it is absent, in which case it is empty.
template <class... Parts> OUTLINED Text separated(Arena arena, Text separator, Parts... parts) {
    return make_text(arena, [&](Writer& out) { put_separated(out, separator, false, parts...); });
}
