// The sizes, offsets and constants on which Rust and device code must agree.
//
// `build.rs` turns each `constexpr` line into a constant of the Rust module `device::abi`. Each side
// asserts its own structs against these numbers, so changing one side alone fails to compile.
// Overriding this header at run time does not change the Rust side.

// The threads of a block on a GPU.
constexpr unsigned GPU_BLOCK = 256;
// The items that a block takes at a time in `for_each`, by default.
constexpr unsigned FOR_EACH_TILE = 1024;
// The rows that a block takes at a time in a scan or a fused kernel, and the pairs in an expansion.
constexpr unsigned TILE = 2048;
// The most tiles that one block takes in a launch, which bounds what its accumulators add up.
constexpr unsigned MAX_BLOCK_TILES = 2048;
// The counts that the general tier has for a warp's share of a tile. They fill two cache lines, which no other core writes.
constexpr unsigned KEPT_WORDS = 32;
// The items that a `List` holds within a kernel's argument.
constexpr unsigned INLINE_ITEMS = 8;

// The flags that the form of an `AnyVector` has besides its width.
constexpr unsigned FORM_SIGNED = 32;
constexpr unsigned FORM_SHORT = 64;
constexpr unsigned FORM_BITS = 128;
// The kinds of value in an `AnyColumn`.
constexpr unsigned KIND_UNSIGNED = 0;
constexpr unsigned KIND_SIGNED = 1;
constexpr unsigned KIND_WIDE = 2;
constexpr unsigned KIND_F32 = 3;
constexpr unsigned KIND_F64 = 4;
constexpr unsigned KIND_STRING = 5;
// The rows that a block takes at a time in `gather`.
constexpr unsigned GATHER_TILE = 4096;
// The most columns in a tile of `interleave`, and the rows of one that a warp takes at a time.
constexpr unsigned INTERLEAVE_COLUMNS = 32;
constexpr unsigned INTERLEAVE_SPAN = 64;
// The words of a `Zone`.
constexpr unsigned ZONE_WORDS = 5;

// The size of a `String`, and the longest string that it holds without a heap.
constexpr unsigned STRING_BYTES = 16;
constexpr unsigned INLINE_BYTES = 12;
// A string of this many words or more is too long for one thread to move.
constexpr unsigned HUGE_WORDS = 1024;

// The size of `Status` and the offset of each field after the first, in 8-byte words.
constexpr unsigned STATUS_WORDS = 29;
constexpr unsigned STATUS_OPERANDS = 1;
constexpr unsigned STATUS_STRING_BYTES = 9;
constexpr unsigned STATUS_TICKETS = 10;
constexpr unsigned STATUS_PRODUCED = 11;
constexpr unsigned STATUS_DEADLINE = 12;
constexpr unsigned STATUS_COUNTERS = 13;
// What a deadline is set to once it has passed. As a time, it is long ago.
constexpr unsigned DEADLINE_PASSED = 1;

// A direct table with at most this many records has few groups.
constexpr unsigned FEW_GROUPS = 8;
// The words that a `WideExtreme` takes in a group's record.
constexpr unsigned WIDE_EXTREME_WORDS = 4;
// The `f64` fields of `Moments` and of `PairMoments`.
constexpr unsigned MOMENTS_FIELDS = 3;
constexpr unsigned PAIR_MOMENTS_FIELDS = 6;
// The bits of a hash that choose one of the registers of `approx_distinct`.
constexpr unsigned SKETCH_BITS = 13;

// The most parts of a partitioning pass, and the rows that a warp counts and moves at a time.
constexpr unsigned MAX_PARTS = 256;
constexpr unsigned SCATTER_SPAN = 4096;

// The most rows that one block sorts.
constexpr unsigned SMALL_SORT_ROWS = 2048;
// As many (word, row) pairs as fit in a block's 48 KiB of shared memory beside a radix pass's counters.
constexpr unsigned RADIX_TILE = 3072;

// The rows in one span of a window's sparse table.
constexpr unsigned SPAN = 16;
// Frames are narrow if a tile's reach no further than this past it, before and after together.
constexpr unsigned NARROW_REACH = 128;
// The rows of one column that a block takes at a time, for narrow frames.
constexpr unsigned NARROW_TILE = 4096;
// The bytes of a string that one round of ranking compares. They fill a word with their count.
constexpr unsigned WINDOW = 7;
// The 16-bit cells of a `Prefilter`.
constexpr unsigned PREFILTER_CELLS = 260;
// The code points whose column a `TaggedAutomaton` lists one by one: those of up to two bytes.
constexpr unsigned LISTED_CODE_POINTS = 2048;
// The positions that a `TaggedAutomaton` can hold at once, with its two constants.
constexpr unsigned TAG_REGISTERS = 64;
// A needle of up to this many bytes is compared in a step or two, so trying it everywhere takes linear time.
constexpr unsigned SHORT_NEEDLE = 16;

// The sizes of a Parquet `Page` and `Run`, and the most values in a run.
constexpr unsigned PAGE_BYTES = 32;
constexpr unsigned RUN_BYTES = 16;
constexpr unsigned RUN_VALUES = 512;
// The kinds of run: bit-packed codes, one code repeated, or consecutive codes, as in a PLAIN page.
constexpr unsigned RUN_PACKED = 0;
constexpr unsigned RUN_REPEATED = 1;
constexpr unsigned RUN_CONSECUTIVE = 2;
// How a page's values are stored. The first two are integers or floats of up to 8 bytes.
constexpr unsigned STORED_WORD = 0;
constexpr unsigned STORED_BIG_ENDIAN_WORD = 1;
constexpr unsigned STORED_BIG_ENDIAN = 2;
constexpr unsigned STORED_DAYS = 3;
constexpr unsigned STORED_INT96 = 4;
constexpr unsigned STORED_FIXED_STRING = 5;
// For these, a page's `values` are the distances back to byte arrays that follow their lengths.
constexpr unsigned STORED_STRING = 6;
constexpr unsigned STORED_VARIABLE_DECIMAL = 7;
// The rows that share a hint at their run, for columns that are decoded late.
constexpr unsigned HINT_ROWS = 128;
