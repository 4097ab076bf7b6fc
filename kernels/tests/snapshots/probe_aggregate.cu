struct P {
    alignas(8) u32 start;
    alignas(8) u32 rows;
    alignas(8) const Bits* skipped_zones;
    alignas(8) u32 zone_bits;
    alignas(8) Status* status;
    alignas(8) u8* arena;
    alignas(8) u64 arena_bytes;
    alignas(8) const i8* a0;
    alignas(8) const u32* a1;
    alignas(8) i64 a2;
    alignas(8) u64 a3;
    alignas(8) const i8* a4;
    alignas(8) u64 a5;
    alignas(8) u32 a6;
    alignas(8) const i16* a7;
    static constexpr u32 TILE = 2048;
    static constexpr u32 WIDTH = 2;
    typedef Cursor<WIDTH> At;
    DEVICE bool select(Stage<0>, At& at, bool alive, u32* counters) const {
        i64 v0 = load(a0, at.index[0]);
        u32 v1 = find_direct(a1, a2, a3, v0);
        bool v2 = !(v1 != NONE);
        bool v3 = !v2;
        alive &= v3;
        at.index[1] = (v1 != NONE) ? v1 : NONE;
        return alive;
    }
    static constexpr u32 STAGES = 1;
    static constexpr u32 COUNTERS = 0;
    DEVICE static constexpr StageShape shape(u32 stage) { StageShape shapes[] = {{2, 4, false}, {}}; return shapes[stage]; }
    alignas(8) u64* records;
    alignas(8) u32 stride;
    alignas(8) u32 first_state;
    alignas(8) u64* slots;
    alignas(8) u32 slot_bits;
    alignas(8) u64 factor;
    alignas(8) GroupCounts* counts;
    alignas(8) u64 max_groups;
    alignas(8) u64* spare;
    alignas(8) u32 spare_bytes;
    alignas(8) const Status* leader;
    DEVICE auto states(At at) const {
        i64 v0 = load(a7, at.index[0]);
        return make_states(Sum<0, u32>{1}, Sum<2, u64>{(u64)v0});
    }
    static constexpr u32 HAS_FEW_GROUPS = 0;
    DEVICE u64 code(At at) const {
        i64 v0 = load(a4, at.index[1]);
        u64 v1 = to_digit(v0, a5, a6);
        return v1;
    }
    static constexpr u32 SINK_ROWS = 8;
    static constexpr u32 RESIDENT = 4;
};
static_assert(sizeof(P) == 208);
KERNEL(aggregate_codes_kernel, P, aggregate_codes(p))
