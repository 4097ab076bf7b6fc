//! The prompt. The library has one too, but it has no place for statements of our own.

use std::path::Path;

use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::error::Result;
use datafusion_cli::command::{Command, OutputFormat};
use itertools::Itertools;
use rustyline::Editor;
use rustyline::error::ReadlineError;

use super::editing::Editing;
use super::{Shell, read_script, script};

/// Where `datafusion-cli` keeps it.
const HISTORY: &str = ".history";

impl Shell {
    pub(super) async fn prompt(&mut self) -> rustyline::Result<()> {
        let mut editor = Editor::new()?;
        editor.load_history(HISTORY).ok();
        loop {
            // The dialect may have changed.
            editor.set_helper(Some(Editing::new(&self.ctx, self.printing.color)));
            let line = match editor.readline("> ") {
                Err(ReadlineError::Interrupted) => {
                    println!("^C");
                    continue;
                }
                Err(ReadlineError::Eof) => {
                    println!("\\q");
                    break;
                }
                line => line?,
            };
            let command = line.strip_prefix('\\').map(str::trim);
            let entries = if command.is_some() {
                vec![line.trim_end()]
            } else {
                script::statements(&line, &self.ctx)
            };
            for entry in entries {
                editor.add_history_entry(entry)?;
                let outcome = async {
                    match &command {
                        Some(command) => self.run_command(command).await.map(drop),
                        None => self.run_statement(entry).await,
                    }
                };
                tokio::select! {
                    outcome = outcome => outcome.unwrap_or_else(|why| eprintln!("{why}")),
                    _ = tokio::signal::ctrl_c() => println!("^C"),
                }
            }
            if command.is_some_and(|command| matches!(command.parse(), Ok(Command::Quit))) {
                break;
            }
        }
        editor.save_history(HISTORY)
    }

    /// Gives how many statements of an included file failed.
    pub(super) async fn run_command(&mut self, text: &str) -> Result<usize> {
        let text = text.split_whitespace().join(" ");
        let invalid =
            || format!("'\\{text}' is not a valid command, you can use '\\?' to see all commands");
        match text.parse() {
            Ok(Command::Quit) => {}
            Ok(Command::Include(Some(path))) => {
                return Ok(self.run_script(&read_script(Path::new(&path))?).await);
            }
            Ok(Command::OutputFormat(None)) => {
                println!("Output format is {:?}.", self.printing.format)
            }
            Ok(Command::OutputFormat(Some(setting))) => {
                let setting: OutputFormat =
                    setting.parse().map_err(|()| exec_datafusion_err!("{}", invalid()))?;
                setting.execute(&mut self.printing)?;
            }
            Ok(command) => command.execute(&self.ctx, &mut self.printing).await?,
            Err(()) => return exec_err!("{}", invalid()),
        }
        Ok(0)
    }
}
