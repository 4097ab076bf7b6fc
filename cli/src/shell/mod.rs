//! SQL from a prompt, the command line or files, as `datafusion-cli` takes it.

mod editing;
mod interruptible;
mod piped;
mod prompt;
mod script;
mod session;

use std::io::{self, IsTerminal};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use clap::builder::NonEmptyStringValueParser;
use datafusion::common::{exec_datafusion_err, exec_err};
use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::prelude::SessionContext;
use datafusion_cli::DATAFUSION_CLI_VERSION;
use datafusion_cli::object_storage::instrumented::{
    InstrumentedObjectStoreMode, InstrumentedObjectStoreRegistry,
};
use datafusion_cli::object_storage::is_stdin_location;
use datafusion_cli::pool_type::PoolType;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::{MaxRows, PrintOptions};

use self::interruptible::SpillFolders;
use crate::until_interrupted;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Run these statements, then exit
    #[arg(short, long, num_args = 0.., value_name = "SQL", value_parser = NonEmptyStringValueParser::new())]
    command: Vec<String>,

    /// Run the statements in these files, then exit
    #[arg(short, long, num_args = 0..)]
    file: Vec<PathBuf>,

    /// Run these files before the prompt, in place of ~/.datafusionrc
    #[arg(short, long, num_args = 0.., value_name = "FILE", conflicts_with = "file")]
    rc: Option<Vec<PathBuf>>,

    /// The folder that relative paths start from
    #[arg(short = 'p', long, value_name = "FOLDER")]
    data_path: Option<PathBuf>,

    /// Rows per batch on the CPU
    #[arg(short, long, value_name = "ROWS")]
    batch_size: Option<NonZeroUsize>,

    /// The host memory that queries may use, such as 10g. For the device's, SET gpu.memory_limit
    #[arg(short, long, value_name = "SIZE", value_parser = parse_size)]
    memory_limit: Option<usize>,

    /// How that memory is shared: greedy or fair
    #[arg(long, value_name = "TYPE", default_value_t = PoolType::Greedy)]
    mem_pool_type: PoolType,

    /// How many of its largest users to name when it runs out
    #[arg(long, value_name = "N", default_value_t = 3)]
    top_memory_consumers: usize,

    /// The disk space that spilling may use [default: 100g]
    #[arg(short, long, value_name = "SIZE", value_parser = parse_size)]
    disk_limit: Option<usize>,

    /// How results are printed
    #[arg(long, value_enum, default_value_t = PrintFormat::Automatic)]
    format: PrintFormat,

    /// Print results only
    #[arg(short, long)]
    quiet: bool,

    /// The most rows that a table shows, or inf
    #[arg(long, default_value = "40")]
    maxrows: MaxRows,

    /// Highlight SQL at the prompt
    #[arg(long)]
    color: bool,

    /// What to print of requests to object stores: disabled, summary or trace
    #[arg(long, value_name = "MODE", default_value_t = InstrumentedObjectStoreMode::Disabled)]
    object_store_profiling: InstrumentedObjectStoreMode,
}

fn parse_size(text: &str) -> Result<usize, &'static str> {
    let text = text.to_lowercase();
    let (digits, unit) =
        text.split_at(text.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(text.len()));
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|known| *known == unit.strip_suffix('b').unwrap_or(unit));
    let bytes = || digits.parse::<usize>().ok()?.checked_mul(1 << (10 * power?));
    bytes().ok_or("a size is a whole number, then perhaps k, m, g or t")
}

#[derive(Clone)]
struct Shell {
    ctx: SessionContext,
    printing: PrintOptions,
}

pub async fn run(arguments: Arguments, config: ConfigOptions) -> Result<()> {
    let is_interactive = arguments.file.is_empty() && arguments.command.is_empty();
    let own_rc =
        || dirs::home_dir().map(|home| home.join(".datafusionrc")).filter(|rc| rc.exists());
    let files = match is_interactive {
        true => arguments.rc.clone().unwrap_or_else(|| own_rc().into_iter().collect()),
        false => arguments.file.clone(),
    };
    let scripts = files.iter().map(|path| read_script(path)).collect::<Result<Vec<_>>>()?;
    if let Some(folder) = &arguments.data_path {
        env::set_current_dir(folder).map_err(|why| cannot_open(folder, why))?;
    }
    if !arguments.quiet {
        println!("DataFusion CLI v{DATAFUSION_CLI_VERSION}");
    }

    let stores =
        InstrumentedObjectStoreRegistry::new().with_profile_mode(arguments.object_store_profiling);
    let Arguments { format, quiet, maxrows, color, .. } = arguments;
    let printing =
        PrintOptions { format, quiet, maxrows, color, instrumented_registry: Arc::new(stores) };
    let reads_stdin =
        is_interactive || files.iter().any(|path| path.to_str().is_some_and(is_stdin_location));
    let ctx = session::create(&arguments, config, reads_stdin, &printing).await?;
    let _spill_folders = SpillFolders(ctx.clone());
    let mut shell = Shell { ctx, printing };

    let scripts = async {
        let mut failures = 0;
        for script in &scripts {
            failures += shell.run_script(script).await;
        }
        for statement in
            arguments.command.iter().flat_map(|command| script::statements(command, &shell.ctx))
        {
            shell.run_statement(statement).await?;
        }
        Ok(failures)
    };
    let mut failures = until_interrupted(scripts).await?;
    if is_interactive && io::stdin().is_terminal() {
        return shell.prompt().await.map_err(|why| DataFusionError::External(why.into()));
    } else if is_interactive {
        failures += until_interrupted(shell.run_piped()).await?;
    }
    match failures {
        0 => Ok(()),
        1 => exec_err!("a statement failed"),
        _ => exec_err!("{failures} statements failed"),
    }
}

fn read_script(path: &Path) -> Result<String> {
    fs::read_to_string(path).map_err(|why| cannot_open(path, why))
}

fn cannot_open(path: &Path, why: std::io::Error) -> DataFusionError {
    exec_datafusion_err!("cannot open {}: {why}", path.display())
}
