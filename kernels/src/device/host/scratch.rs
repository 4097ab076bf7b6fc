//! The temporary folders in which kernels are built and loaded, and the compilers that run in them.
//!
//! They are listed so that an exit can remove them itself. The threads that own them may run only
//! when a core is idle, so on a busy machine they would not get to it in time.

use std::fs;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

struct InUse {
    folders: Vec<PathBuf>,
    /// The process groups of the compilers. Each has its own, so that Ctrl-C at a prompt does not
    /// fail a kernel that another query needs.
    groups: Vec<Pid>,
    is_closed: bool,
}

static IN_USE: Mutex<InUse> =
    Mutex::new(InUse { folders: Vec::new(), groups: Vec::new(), is_closed: false });

/// The shell script that leads such a group. Its input closes when this process ends, even by a signal that
/// runs no handler, and it then ends the group.
const WATCHDOG: &str = "read -r _; kill 0";

pub(super) struct Folder(TempDir);

impl Folder {
    pub fn new() -> io::Result<Self> {
        let mut in_use = IN_USE.lock();
        if in_use.is_closed {
            return Err(io::Error::other("the process is exiting"));
        }
        // The loader identifies libraries by path, so a name must never be reused.
        let folder = tempfile::Builder::new().rand_bytes(20).tempdir()?;
        in_use.folders.push(folder.path().into());
        Ok(Self(folder))
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs a compiler, which keeps its own temporary files in this folder too.
    pub fn run(&self, compiler: &mut Command) -> io::Result<String> {
        output_of(compiler.env("TMPDIR", self.0.path()))
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        remove(self.0.path());
        IN_USE.lock().folders.retain(|folder| folder != self.0.path());
    }
}

/// Ends the compilers that are running, whose kernels then fail, and removes every folder.
pub(in crate::device) fn close() {
    let mut in_use = IN_USE.lock();
    in_use.is_closed = true;
    for &group in &in_use.groups {
        kill_process_group(group, Signal::KILL).ok();
    }
    in_use.folders.iter().for_each(|folder| remove(folder));
}

/// It tries twice, as the folder's owner may add a file while another thread empties it.
fn remove(folder: &Path) {
    fs::remove_dir_all(folder).or_else(|_| fs::remove_dir_all(folder)).ok();
}

pub(super) fn output_of(command: &mut Command) -> io::Result<String> {
    let mut watchdog = Command::new("/bin/sh");
    watchdog.args(["-c", WATCHDOG]).process_group(0);
    let mut watchdog =
        watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let group = Pid::from_child(&watchdog);
    IN_USE.lock().groups.push(group);
    let output = command.process_group(group.as_raw_pid()).stdin(Stdio::null()).output();
    IN_USE.lock().groups.retain(|&other| other != group);
    watchdog.kill().and_then(|()| watchdog.wait()).ok();
    let output = output?;
    if !output.status.success() {
        let errors = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!("{}: {errors}", output.status)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
