// Distances between vectors. The lanes of a warp that get here together take their rows in turn, and
// share the elements of each, so that every load is coalesced.
//
// A row's result must not depend on which other rows are alive, as a top-k computes it more than once.
// So the order of the additions is fixed: WARP *strands* each sum every WARP-th term, and a binary
// tree sums the strands. With fewer lanes than strands, each lane sums a whole subtree.
#include "list.cuh"

// `between` has the products of the two vectors' elements, or the squares of their differences.
struct VectorSums {
    f64 between, squares_a, squares_b;
    DEVICE void add(VectorSums other) { between += other.between, squares_a += other.squares_a, squares_b += other.squares_b; }
};

enum Metric { DOT, COSINE, EUCLIDEAN };

template <Metric METRIC, class A, class B> struct VectorPair {
    String a, b;

    DEVICE static void add_term(VectorSums& sums, f64 x, f64 y) {
        sums.between += METRIC == EUCLIDEAN ? (x - y) * (x - y) : x * y;
        if (METRIC == COSINE) sums.squares_a += x * x, sums.squares_b += y * y;
    }

    DEVICE VectorSums strand(u32 first) const {
        VectorSums sums = {};
        u32 count = least<u32>(a.size() / sizeof(A), b.size() / sizeof(B));
        if (a.is_inline() || b.is_inline() || a.tail % sizeof(A) || b.tail % sizeof(B)) {
            NO_UNROLL for (u32 i = first; i < count; i += WARP) add_term(sums, element<A>(a, i), element<B>(b, i));
        } else {
            struct Terms { A x; B y; };
            auto read = [&](u32 i) { return Terms{((const A*)a.tail)[i], ((const B*)b.tail)[i]}; };
            in_batches<lane_rows(4), WARP>(first, 0, count, read, [&](u32, Terms terms) { add_term(sums, terms.x, terms.y); });
        }
        return sums;
    }

    // Sums the strands `first`, `first + STEP` and so on, less those that the other `lanes` sum.
    template <u32 STEP> DEVICE VectorSums subtree(u32 first, u32 lanes) const {
        if constexpr (STEP == WARP) {
            return strand(first);
        } else {
            VectorSums sums = {};
            NO_UNROLL for (u32 half = 0; half <= (STEP >= lanes); half++) sums.add(subtree<2 * STEP>(first + half * STEP, lanes));
            return sums;
        }
    }
};

DEVICE u32 nth_lane(u32 lanes, u32 n) {
    NO_UNROLL for (; n > 0; n--) lanes &= lanes - 1;
    return lowest_one(lanes);
}

template <Metric METRIC, class A, class B> DEVICE VectorSums vector_sums(String a, String b) {
    u32 together = active_lanes(), rank = count_ones(together & lanes_below()), workers = 1u << highest_one(count_ones(together));
    // A lane may just have built its vector, which the others are about to read.
    sync_warp(together);
    bool is_whole = workers == WARP;
    VectorSums own = {};
    NO_UNROLL for (u32 waiting = together; waiting; waiting &= waiting - 1) {
        u32 owner = lowest_one(waiting);
        VectorPair<METRIC, A, B> pair = {shuffle(a, owner, together), shuffle(b, owner, together)};
        VectorSums sums = rank < workers ? pair.template subtree<1>(rank, workers) : VectorSums{};
        auto from = [&](u32 other) {
            u32 source = is_whole ? other : nth_lane(together, other % workers);
            if (METRIC == COSINE) return shuffle(sums, source, together);
            return VectorSums{shuffle(sums.between, source, together)};
        };
        NO_UNROLL for (u32 distance = workers / 2; distance > 0; distance /= 2) sums.add(from(rank ^ distance));
        if (!is_whole) sums = from(0);
        if (lane() == owner) own = sums;
    }
    return own;
}

template <class A, class B> NOINLINE f64 inner_product(String a, String b) { return vector_sums<DOT, A, B>(a, b).between; }

template <class A, class B> NOINLINE f64 euclidean_distance(String a, String b) {
    return square_root(vector_sums<EUCLIDEAN, A, B>(a, b).between);
}

// There is no angle to a vector of zeros.
template <class A, class B> DEVICE bool cosine_distance(String a, String b, f64& out) {
    VectorSums sums = vector_sums<COSINE, A, B>(a, b);
    out = 1.0 - sums.between / (square_root(sums.squares_a) * square_root(sums.squares_b));
    return sums.squares_a != 0 && sums.squares_b != 0;
}
