//! Holds back the process's exit while a background thread is inside NVRTC or the driver.
//!
//! Exit handlers destroy those libraries' statics, and a thread that then uses them crashes the
//! process.

use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// A compiler of the host device gets this long to finish, so that the cache has a usual kernel for the
/// next process.
const COMPILER_GRACE: Duration = Duration::from_secs(2);

/// NVRTC cannot be stopped. No kernel within the limits on expressions should take it longer than this,
/// nor a GPU longer to open.
const MAX_WAIT: Duration = Duration::from_secs(30);

struct State {
    /// The number of live [`Delay`]s.
    delays: usize,
    is_exiting: bool,
}

static STATE: Mutex<State> = Mutex::new(State { delays: 0, is_exiting: false });
static CHANGED: Condvar = Condvar::new();

/// The process that has the threads. A child that is forked from it has none of them.
static PROCESS: LazyLock<u32> = LazyLock::new(std::process::id);

/// An exit waits for this to be dropped.
pub(super) struct Delay(());

/// Returns `None` if the process is exiting already, in which case the work must not start.
pub(super) fn delay() -> Option<Delay> {
    let mut state = STATE.lock();
    if state.is_exiting {
        return None;
    }
    LazyLock::force(&PROCESS);
    // For an exit from another thread than the main one, this comes ahead of the handlers so far.
    // SAFETY: the handler takes no arguments and does not unwind.
    unsafe { libc::atexit(finish) };
    state.delays += 1;
    Some(Delay(()))
}

impl Drop for Delay {
    fn drop(&mut self) {
        STATE.lock().delays -= 1;
        CHANGED.notify_all();
    }
}

/// Waits for the work in progress, and lets no more start.
extern "C" fn finish() {
    if std::process::id() == *PROCESS {
        let mut state = STATE.lock();
        if !std::mem::replace(&mut state.is_exiting, true) {
            CHANGED.wait_while_for(&mut state, |state| state.delays > 0, COMPILER_GRACE);
            super::host::scratch::close();
            CHANGED.wait_while_for(&mut state, |state| state.delays > 0, MAX_WAIT);
        }
    }
}

/// Exit handlers run newest first, and NVRTC registers more of them in the middle of a compilation.
/// Only the thread-local values of the exiting thread are sure to be dropped before them all. That is
/// nearly always the main thread, which may never call us, so it gets its value as the program loads.
#[used]
#[unsafe(link_section = ".init_array")]
static FINISH_WITH_MAIN_THREAD: extern "C" fn() = {
    struct Finish;
    impl Drop for Finish {
        fn drop(&mut self) {
            finish();
        }
    }
    extern "C" fn on_load() {
        thread_local!(static FINISH: Finish = const { Finish });
        // SAFETY: it only returns this thread's id.
        if unsafe { libc::gettid() } as u32 == std::process::id() {
            FINISH.with(|_| {});
        }
    }
    on_load
};

/// Ends the process without waiting for the compilations in progress, as after Ctrl-C. NVRTC cannot
/// be stopped and would crash in the exit handlers, so none of those run.
pub fn exit_at_once(status: i32) -> ! {
    super::host::scratch::close();
    // SAFETY: it only ends the process.
    unsafe { libc::_exit(status) }
}
