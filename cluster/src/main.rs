mod connections;

use std::error::Error;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use ballista_core::object_store::{session_config_with_s3_support, session_state_with_s3_support};
use ballista_executor::execution_engine::DefaultExecutionEngine;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_executor::health::spawn_health_server;
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::start_server;
use clap::{Arg, CommandFactory, FromArgMatches, Parser};
use connections::Connections;
use datafusion::prelude::SessionConfig;
use datafusion_cuda::GpuOptions;
use datafusion_cuda_ballista::{GpuExecutionEngine, runtime_with_shared_stores, with_safe_unions};

type Outcome = Result<(), Box<dyn Error>>;

/// As Ballista's own scheduler has, for deep plans.
const STACK_BYTES: usize = 32 << 20;

/// Ballista's scheduler and executor, with stages on GPUs. They listen on loopback unless given
/// --bind-host, and authenticate nobody.
#[derive(Parser)]
#[command(name = "datafusion-cuda-ballista", version)]
enum Command {
    /// Start a scheduler that passes gpu.* options on to executors
    Scheduler(Box<ballista_scheduler::config::Config>),
    /// Start an executor for one device
    Executor(Box<Executor>),
}

#[derive(clap::Args)]
struct Executor {
    /// cuda, cuda:N, host, or none for Ballista's own engine
    #[arg(long, default_value = "cuda")]
    device: String,

    /// The most device memory to hold, such as 2G, whatever a client's gpu.memory_limit is
    #[arg(long, value_name = "SIZE")]
    gpu_memory_limit: Option<String>,

    #[command(flatten)]
    ballista: ballista_executor::config::Config,
}

fn parse() -> Command {
    let adjusted = |argument: Arg| match argument.get_id().as_str() {
        "bind_host" => argument.default_value("127.0.0.1"),
        "log_dir" | "log_rotation_policy" | "print_thread_info" => argument.hide(true),
        _ => argument,
    };
    let command = Command::command().mut_subcommands(|command| command.mut_args(adjusted));
    Command::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
}

fn main() -> ExitCode {
    match run(parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("Error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Outcome {
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.enable_all().thread_stack_size(STACK_BYTES).build()?;
    match command {
        Command::Scheduler(arguments) => runtime.block_on(schedule(*arguments)),
        Command::Executor(arguments) => runtime.block_on(execute(*arguments)),
    }
}

fn start_log(filter: &str, folder: &Option<String>) -> Outcome {
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or(filter)).init();
    folder
        .iter()
        .try_for_each(|_| Err("logs go to stderr: redirect that in place of --log-dir".into()))
}

fn address(host: &str, port: u16) -> Result<SocketAddr, String> {
    let ip =
        host.parse().map_err(|_| format!("--bind-host must be an IP address, not '{host}'"))?;
    Ok(SocketAddr::new(ip, port))
}

/// Ballista drops the options that a session does not already have.
fn session_config() -> SessionConfig {
    session_config_with_s3_support().with_option_extension(GpuOptions::default())
}

async fn schedule(arguments: ballista_scheduler::config::Config) -> Outcome {
    start_log(&arguments.log_level_setting, &arguments.log_dir)?;
    let address = address(&arguments.bind_host, arguments.bind_port)?;
    let config = SchedulerConfig::try_from(arguments)?
        .with_override_config_producer(Arc::new(session_config))
        .with_override_session_builder(Arc::new(|config| {
            session_state_with_s3_support(config).map(with_safe_unions)
        }));
    let cluster = BallistaCluster::new_from_config(&config).await?;
    Ok(start_server(cluster, address, Arc::new(config)).await?)
}

async fn execute(Executor { device, gpu_memory_limit, ballista }: Executor) -> Outcome {
    start_log(&ballista.log_level_setting, &ballista.log_dir)?;
    let health = address(&ballista.bind_host, ballista.bind_health_port)?;
    let mut config = ExecutorProcessConfig::try_from(ballista)?;
    config.override_runtime_producer = Some(runtime_with_shared_stores());
    config.override_config_producer = Some(Arc::new(session_config_with_s3_support));
    if device != "none" {
        let connections = Arc::new(Connections::new(Duration::from_secs(config.client_ttl)));
        let stock = Arc::new(DefaultExecutionEngine::with_client_pool(connections));
        let mut engine = GpuExecutionEngine::new(stock)?.with_option("gpu.device", &device)?;
        if let Some(limit) = gpu_memory_limit {
            engine = engine.with_option("gpu.memory_limit", &limit)?;
        }
        eprintln!("Device: {}", engine.describe_device().map_err(|why| why.strip_backtrace())?);
        config.override_execution_engine = Some(Arc::new(engine));
        config.override_config_producer = Some(Arc::new(session_config));
    }
    let (_serving, stopped) = tokio::sync::oneshot::channel();
    spawn_health_server(health, config.health.clone(), stopped);
    Ok(start_executor_process(Arc::new(config)).await?)
}
