//! A thread that frees memory, unloads modules and ends [loans](super::loan).
//!
//! The driver makes those calls wait for every stream of the context. Buffers and kernels are
//! dropped anywhere, async threads included, and those must not wait for another query's kernels.

use std::sync::{LazyLock, Once};
use std::thread;

use parking_lot::{Condvar, Mutex};

type Job = Box<dyn FnOnce() + Send>;

static JOBS: Mutex<Vec<Job>> = Mutex::new(Vec::new());
static HAS_JOBS: Condvar = Condvar::new();

/// Whether the process is exiting. It is locked while jobs run, so that others can wait for them.
static IS_EXITING: Mutex<bool> = Mutex::new(false);

/// Runs `job` soon, without making the caller wait.
pub fn defer(job: impl FnOnce() + Send + 'static) {
    static START: Once = Once::new();
    START.call_once(start);
    JOBS.lock().push(Box::new(job));
    HAS_JOBS.notify_one();
}

/// Returns once every job deferred so far has run. It may run some of them on the calling thread.
pub fn drain() {
    let is_exiting = IS_EXITING.lock();
    let jobs = std::mem::take(&mut *JOBS.lock());
    if !*is_exiting {
        jobs.into_iter().for_each(|job| job());
    } else {
        // A job may own a stream, and dropping that would call the driver too.
        std::mem::forget(jobs);
    }
}

fn start() {
    static PROCESS: LazyLock<u32> = LazyLock::new(std::process::id);
    extern "C" fn stop() {
        // In a forked child, the lock may be held by a thread that the child does not have.
        if std::process::id() == *PROCESS {
            *IS_EXITING.lock() = true;
        }
    }
    LazyLock::force(&PROCESS);
    // Exit handlers run newest first, so no job is inside the driver when that shuts down.
    // SAFETY: the handler does not unwind, and uses only statics.
    unsafe { libc::atexit(stop) };
    let reap = || {
        loop {
            HAS_JOBS.wait_while(&mut JOBS.lock(), |jobs| jobs.is_empty());
            drain();
        }
    };
    if let Err(why) = thread::Builder::new().name("device-reaper".into()).spawn(reap) {
        log::warn!("idle device memory will be freed only when more is needed: {why}");
    }
}
