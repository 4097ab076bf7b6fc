struct P {
    alignas(8) u32 start;
    alignas(8) u32 rows;
    alignas(8) const Bits* skipped_zones;
    alignas(8) u32 zone_bits;
    alignas(8) Status* status;
    alignas(8) u8* arena;
    alignas(8) u64 arena_bytes;
    alignas(8) const i16* a0;
    alignas(8) i64 a1;
    alignas(8) const i8* a2;
    static constexpr u32 TILE = 2048;
    static constexpr u32 WIDTH = 1;
    typedef Cursor<WIDTH> At;
    DEVICE bool select(Stage<0>, At& at, bool alive, u32* counters) const {
        i64 v0 = load(a0, at.index[0]);
        bool v1 = a1 < v0;
        alive &= v1;
        return alive;
    }
    static constexpr u32 STAGES = 1;
    static constexpr u32 COUNTERS = 0;
    DEVICE static constexpr StageShape shape(u32 stage) { StageShape shapes[] = {{1, 8, false}, {}}; return shapes[stage]; }
    alignas(8) u64* look_back;
    DEVICE auto read(At at) const {
        i64 v0 = load(a2, at.index[0]);
        i64 v1 = load(a0, at.index[0]);
        struct Row { i8 x0; i16 x1; };
        return Row{Stored<i8>::of(v0), Stored<i16>::of(v1)};
    }
    alignas(8) i8* out0;
    alignas(8) i16* out1;
    template <class Row> DEVICE void write(u32 place, const Row& row) const {
        out0[place] = row.x0;
        out1[place] = row.x1;
    }
    static constexpr u32 SINK_ROWS = 8;
    static constexpr u32 RESIDENT = 4;
};
static_assert(sizeof(P) == 104);
KERNEL(collect_kernel, P, collect(p))
