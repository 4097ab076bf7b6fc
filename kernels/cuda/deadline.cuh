// Ends a kernel early on a GPU with a watchdog, which would otherwise end it and lose the context.
//
// A loop whose work grows faster than its row asks `has_passed` before each linear step. The first
// such call of a launch sets the deadline. Once that has passed, every loop gives up with a value
// that is safe but meaningless, and the host reports an error. Without `WATCHDOG` there is no code.
#include "pipeline.cuh"

// Half of the 2 seconds that Windows allows a kernel by default.
constexpr u64 DEADLINE_NANOSECONDS = 1000000000;

struct Deadline {
    // This may be null if there is no watchdog.
    Status* status;

    // Once it has returned true, it always does.
    DEVICE bool has_passed() const {
#ifdef WATCHDOG
        u64 now = nanoseconds(), end = load_relaxed(&status->deadline);
        if (!end) atomic_cas(&status->deadline, 0ull, now + DEADLINE_NANOSECONDS);
        if (!end || now < end) return false;
        if (end != DEADLINE_PASSED) store_relaxed(&status->deadline, (u64)DEADLINE_PASSED);
        return true;
#else
        return false;
#endif
    }

    // For a step that reads all of `string`. Steps over a short one add up to linear time, and are
    // not worth a look at the clock.
    DEVICE bool forbids_reading(String string) const { return string.size() > SHORT_NEEDLE && has_passed(); }
};
