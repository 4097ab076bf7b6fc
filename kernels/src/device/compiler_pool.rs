//! The one queue on which a process compiles kernels, whatever their device or their query.
//!
//! Kernels that a running query needs go first, one for each core. The others are built in the
//! background, by fewer threads and at a low priority. Those have slots of their own, as they may
//! take long on a busy machine. The host device's library takes only the time that cores are idle, since
//! queries run on the same cores meanwhile.

use std::io;
use std::sync::{Arc, LazyLock, Weak};
use std::thread::{self, JoinHandle};

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::exit;
use super::kernel_cache::Kernel;
use crate::error::{Error, Result};

/// A compiler takes some 50 to 200 MB, which bounds how many are worth running on a large machine.
const MAX_THREADS: usize = 16;

/// This gets a tenth of a contested core, so a query that comes to need the kernel cannot starve.
const BACKGROUND_NICENESS: i32 = 10;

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
}

static POOL: Mutex<Pool> = Mutex::new(Pool { queue: Vec::new(), urgent: 0, background: 0 });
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
        let Some(delay) = exit::delay() else { return };
        *pool.running(is_urgent) += 1;
        let is_idle = !is_urgent && kernel.starts_idling();
        let (thread, own) = (thread::Builder::new().name("kernel-compiler".into()), kernel.clone());
        let started = thread.stack_size(STACK_BYTES).spawn(move || {
            // On Linux these apply to one thread, and to the programs that it starts.
            if is_idle {
                let unused = libc::sched_param { sched_priority: 0 };
                // SAFETY: the pointer is to a value that outlives the call.
                unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &unused) };
            } else if !is_urgent {
                rustix::process::nice(BACKGROUND_NICENESS).ok();
            }
            own.compile();
            drop(delay);
            *POOL.lock().running(is_urgent) -= 1;
            reconsider();
        });
        if let Err(why) = started {
            *pool.running(is_urgent) -= 1;
            MutexGuard::unlocked(&mut pool, || kernel.fail(no_thread(&why)));
        }
    }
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
            true => self.urgent < threads,
            false => self.urgent + self.background < threads.div_ceil(2),
        };
        has_room.then(|| {
            self.queue.remove(index);
            (kernel, is_urgent)
        })
    }
}
