//! A script on standard input. It has the prompt's commands, and a file's way with failures.

use std::{io, thread};

use datafusion::error::Result;
use datafusion_cli::command::Command;
use tokio::sync::mpsc;

use super::{Shell, script};

impl Shell {
    /// Runs each statement as soon as its last line has come, and gives the number of failures.
    pub(super) async fn run_piped(&mut self) -> Result<usize> {
        let (mut pending, mut failures) = (String::new(), 0);
        let mut lines = lines();
        while let Some(line) = lines.recv().await.transpose()? {
            let command = line.trim().strip_prefix('\\');
            if let Some(command) = command.filter(|_| script::is_blank(&pending, &self.ctx)) {
                if matches!(command.parse(), Ok(Command::Quit)) {
                    return Ok(failures);
                }
                failures += self.run_command(command).await.unwrap_or_else(|why| {
                    eprintln!("{why}");
                    1
                });
                continue;
            }
            pending.extend([&line, "\n"]);
            if line.contains(';') && script::is_complete(&pending, &self.ctx) {
                failures += self.run_script(&std::mem::take(&mut pending)).await;
            }
        }
        Ok(failures + self.run_script(&pending).await)
    }
}

/// The runtime would wait at exit for a read on one of its own threads.
fn lines() -> mpsc::Receiver<io::Result<String>> {
    let (sender, receiver) = mpsc::channel(1);
    thread::spawn(move || io::stdin().lines().try_for_each(|line| sender.blocking_send(line)));
    receiver
}
