//! `datafusion-cuda-cli`. This is a library only so that the project's checks can share a binary
//! with it, and it makes no promise of a stable API.

mod bandwidth;
mod doctor;
mod shell;
mod tpch;

use std::ffi::OsString;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion_cuda::GpuOptions;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const INTERRUPTED: &str = "interrupted";

/// The DataFusion command line, with queries on the GPU.
#[derive(Parser)]
#[command(name = "datafusion-cuda-cli", version)]
struct Arguments {
    /// auto, cuda, cuda:N or host. auto is the GPU if there is one, and otherwise host, which runs
    /// the same kernels on the CPU
    #[arg(long, global = true, default_value = "auto")]
    device: String,

    /// Fail if any operator would run outside the device
    #[arg(long, global = true)]
    strict: bool,

    /// The most device memory to hold, such as 2G. This is SET gpu.memory_limit
    #[arg(long, global = true, value_name = "SIZE")]
    gpu_memory_limit: Option<String>,

    #[command(flatten)]
    shell: shell::Arguments,

    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run TPC-H on stock DataFusion and on the device, and compare answers and times
    Tpch(tpch::Arguments),
    /// Measure how fast the device copies within its memory and over its link
    Bandwidth,
    /// Check the driver, NVRTC, the GPU and its memory, and say how to mend what is wrong
    Doctor,
}

/// Runs the program with these arguments, of which the first is its name.
#[doc(hidden)]
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let filter = env_logger::Env::default().default_filter_or("error,datafusion_cuda=warn");
    env_logger::Builder::from_env(filter).init();
    match run(Arguments::parse_from(arguments)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("Error: {}", error.strip_backtrace());
            if matches!(&error, DataFusionError::Execution(why) if why == INTERRUPTED) {
                io::stdout().flush().ok();
                datafusion_cuda::tools::exit_at_once(1);
            }
            ExitCode::FAILURE
        }
    }
}

#[tokio::main]
async fn run(arguments: Arguments) -> Result<()> {
    let mut config = ConfigOptions::from_env()?;
    config.extensions.insert(GpuOptions::default().with_host_fallback());
    config.set("gpu.device", &arguments.device)?;
    config.set("gpu.strict", &arguments.strict.to_string())?;
    if let Some(limit) = &arguments.gpu_memory_limit {
        config.set("gpu.memory_limit", limit)?;
    }
    if !matches!(arguments.command, Some(Command::Doctor)) {
        let device = config.extensions.get::<GpuOptions>().map(GpuOptions::describe_device);
        eprintln!("Device: {}", device.transpose()?.unwrap_or_default());
    }

    match arguments.command {
        None => shell::run(arguments.shell, config).await,
        Some(Command::Tpch(arguments)) => until_interrupted(tpch::run(arguments, config)).await,
        Some(Command::Doctor) => doctor::run(&arguments.device),
        Some(Command::Bandwidth) => bandwidth::run(&arguments.device),
    }
}

/// Ctrl-C drops `work`, which then removes its temporary files.
async fn until_interrupted<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => Err(DataFusionError::Execution(INTERRUPTED.into())),
        outcome = work => outcome,
    }
}
