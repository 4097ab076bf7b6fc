//! The one queue on which a process compiles kernels, whatever their device or their query.
//!
//! Kernels that a running query needs go first, one for each core. The others are built in the
//! background, by fewer threads and at a low priority. Those have slots of their own, as they may
//! take long on a busy machine.

use std::io;
use std::sync::{Arc, LazyLock, Weak};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::kernel_cache::Kernel;
use crate::error::{Error, Result};

/// A compiler takes some 50 to 200 MB, which bounds how many are worth running on a large machine.
const MAX_THREADS: usize = 16;

/// This gets a tenth of a contested core, so a query that comes to need the kernel cannot starve.
const BACKGROUND_NICENESS: i32 = 10;

/// At exit, a compiler of the host device gets this long to finish, so that the cache has a usual kernel
/// for the next process.
const EXIT_GRACE: Duration = Duration::from_secs(2);

/// NVRTC cannot be stopped. No kernel within the limits on expressions should take it longer than this.
const MAX_EXIT_WAIT: Duration = Duration::from_secs(30);

/// NVRTC recurses over expressions on the caller's stack.
const STACK_BYTES: usize = 16 << 20;

/// How many kernels are compiled at once for running queries, if their compiler scales.
pub(super) static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS));

struct Pool {
    queue: Vec<Weak<Kernel>>,
    /// The threads that are compiling for running queries, and those in the background.
    urgent: usize,
    background: usize,
    is_exiting: bool,
}

static POOL: Mutex<Pool> =
    Mutex::new(Pool { queue: Vec::new(), urgent: 0, background: 0, is_exiting: false });
static CHANGED: Condvar = Condvar::new();

pub(super) fn submit(kernel: &Arc<Kernel>) -> Result<()> {
    static DISPATCHER: LazyLock<io::Result<JoinHandle<()>>> =
        LazyLock::new(|| thread::Builder::new().name("kernel-queue".into()).spawn(dispatch));
    DISPATCHER.as_ref().map_err(no_thread)?;
    POOL.lock().queue.push(Arc::downgrade(kernel));
    reconsider();
    Ok(())
}

/// Tells the pool that the demand for a kernel has risen.
pub(super) fn reconsider() {
    let _pool = POOL.lock();
    CHANGED.notify_all();
}

/// Starts a thread for each kernel in turn. A thread inherits a low priority and cannot raise it
/// again, so those that compile never start one another.
fn dispatch() {
    let mut pool = POOL.lock();
    loop {
        let Some((kernel, is_urgent)) = pool.next() else {
            CHANGED.wait(&mut pool);
            continue;
        };
        *pool.running(is_urgent) += 1;
        finish_before_exit();
        let (thread, own) = (thread::Builder::new().name("kernel-compiler".into()), kernel.clone());
        let started = thread.stack_size(STACK_BYTES).spawn(move || {
            if !is_urgent {
                // On Linux this applies to one thread, and to the programs that it starts.
                rustix::process::nice(BACKGROUND_NICENESS).ok();
            }
            own.compile();
            *POOL.lock().running(is_urgent) -= 1;
            reconsider();
        });
        if let Err(why) = started {
            *pool.running(is_urgent) -= 1;
            MutexGuard::unlocked(&mut pool, || kernel.fail(no_thread(&why)));
        }
    }
}

/// The process that has the pool's threads. A child that is forked from it has none of them.
static PROCESS: LazyLock<u32> = LazyLock::new(std::process::id);

/// Waits for the compilations in progress, and starts no more. This must come before exit destroys
/// NVRTC's own statics, or a compilation that uses them crashes the process.
extern "C" fn finish() {
    if std::process::id() == *PROCESS {
        let mut pool = POOL.lock();
        if !std::mem::replace(&mut pool.is_exiting, true) {
            let is_compiling = |pool: &mut Pool| pool.urgent + pool.background > 0;
            CHANGED.wait_while_for(&mut pool, is_compiling, EXIT_GRACE);
            super::host::stop_compilers();
            CHANGED.wait_while_for(&mut pool, is_compiling, MAX_EXIT_WAIT);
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

/// For an exit from another thread, puts [`finish`] ahead of the handlers that NVRTC has so far.
fn finish_before_exit() {
    LazyLock::force(&PROCESS);
    // SAFETY: the handler takes no arguments and does not unwind.
    unsafe { libc::atexit(finish) };
}

/// Ends the process without waiting for the compilations in progress, as after Ctrl-C. NVRTC cannot
/// be stopped and would crash in the exit handlers, so none of those run.
pub fn exit_at_once(status: i32) -> ! {
    /// The host's compilers get this long to remove their files.
    const GRACE: Duration = Duration::from_millis(300);
    let mut pool = POOL.lock();
    pool.is_exiting = true;
    let started = Instant::now();
    while pool.urgent + pool.background > 0 && started.elapsed() < GRACE {
        super::host::stop_compilers();
        CHANGED.wait_for(&mut pool, GRACE / 10);
    }
    // SAFETY: it only ends the process.
    unsafe { libc::_exit(status) }
}

fn no_thread(why: &io::Error) -> Error {
    Error::Device(format!("could not start a thread to compile a kernel: {why}"))
}

impl Pool {
    fn running(&mut self, is_urgent: bool) -> &mut usize {
        if is_urgent { &mut self.urgent } else { &mut self.background }
    }

    /// Removes the most demanded kernel, and of those the oldest, if a thread may take it.
    fn next(&mut self) -> Option<(Arc<Kernel>, bool)> {
        self.queue.retain(|kernel| kernel.strong_count() > 0);
        let kernels = self.queue.iter().enumerate().rev();
        let kernels = kernels.filter_map(|(index, kernel)| Some((index, kernel.upgrade()?)));
        let (index, kernel) = kernels.max_by_key(|(_, kernel)| kernel.demand())?;
        let (is_urgent, threads) = (kernel.demand() > 0, kernel.compile_threads());
        let has_room = match is_urgent {
            _ if self.is_exiting => false,
            true => self.urgent < threads,
            false => self.urgent + self.background < threads.div_ceil(2),
        };
        has_room.then(|| {
            self.queue.remove(index);
            (kernel, is_urgent)
        })
    }
}
