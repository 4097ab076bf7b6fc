//! Lets Ctrl-C end a statement that is being planned. Planning never yields, so the thread that
//! listens for the signal must be another.

use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use datafusion::common::internal_err;
use datafusion::error::Result;
use datafusion::prelude::SessionContext;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

/// As much as a main thread has, since planning recurses deeply.
const STACK_BYTES: usize = 8 << 20;

/// How long an interrupted statement is given to remove its files.
const GRACE: Duration = Duration::from_secs(1);

/// Waits a little, when it is dropped, for the thread that has the sender.
struct Grace(mpsc::Receiver<()>);

impl Drop for Grace {
    fn drop(&mut self) {
        self.0.recv_timeout(GRACE).ok();
    }
}

/// Removes a session's spilled rows when it is dropped. The session would do so itself, but a
/// statement that is still being planned keeps it alive.
pub(super) struct SpillFolders(pub SessionContext);

impl Drop for SpillFolders {
    fn drop(&mut self) {
        for folder in self.0.runtime_env().disk_manager.temp_dir_paths() {
            // A statement that is slow to stop may add a file meanwhile.
            fs::remove_dir_all(&folder).or_else(|_| fs::remove_dir_all(&folder)).ok();
        }
    }
}

/// Runs `work` on a thread of its own. If this future is dropped, so is that one when it next yields.
pub(super) async fn interruptible<Work: Future<Output = Result<()>>>(
    work: impl FnOnce() -> Work + Send + 'static,
) -> Result<()> {
    let (running, ended) = mpsc::channel();
    let _grace = Grace(ended);
    let ((mut done, outcome), runtime) = (oneshot::channel(), Handle::current());
    thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let _running = running;
        runtime.block_on(async {
            tokio::select! {
                biased;
                () = done.closed() => {}
                result = work() => drop(done.send(result)),
            }
        })
    })?;
    outcome.await.unwrap_or_else(|_| internal_err!("the statement panicked"))
}
