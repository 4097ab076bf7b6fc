use std::error::Error;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, Subcommand, ValueEnum};
use datafusion_cuda_kernels::{override_headers, write_headers};
use datafusion_cuda_sqllogic::random::{self, Family};
use datafusion_cuda_sqllogic::{primitives, script, stress, timing, upstream};
use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt, stream};
use itertools::Itertools;
use tokio::runtime::{Builder, Handle};

/// Checks a device against `.slt` files and against stock DataFusion.
///
/// With `cli` as its first argument this is datafusion-cuda-cli, so that a machine being checked
/// needs one copy of DataFusion and not two.
///
/// If SQLLOGIC_HEADERS names a folder, its .cuh files take the place of the built-in ones.
/// DATAFUSION_CUDA_TEST_TIER may be fused, general, alternating or auto.
#[derive(Parser)]
struct Arguments {
    /// host, cuda, cuda:N, or stock for DataFusion alone
    #[arg(long, global = true, default_value = "host")]
    device: String,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run .slt files, or folders of them
    Files {
        #[arg(required = true)]
        paths: Vec<PathBuf>,
        /// Rewrite the files with the results that came out
        #[arg(long)]
        complete: bool,
    },
    /// Change files at random between and during queries that keep their columns
    Histories {
        /// The first seed
        #[arg(long, default_value_t = 0)]
        seed: u64,
        /// How many seeds to try
        #[arg(long, default_value_t = 20)]
        count: u64,
    },
    /// Compare random queries on random tables with stock DataFusion
    Random {
        /// The first seed
        #[arg(long, default_value_t = 0)]
        seed: u64,
        /// How many seeds to try in each family
        #[arg(long, default_value_t = 20)]
        count: u64,
        /// Try only this family. May be repeated
        #[arg(long)]
        family: Vec<Family>,
        /// Go on with further seeds for this many minutes, in place of a count
        #[arg(long, conflicts_with = "count")]
        minutes: Option<u64>,
        /// Compare times on large tables, and not answers. Use a release build
        #[arg(long)]
        time: bool,
    },
    /// Run DataFusion's own .slt files from a copy of their crate. scripts/upstream makes one
    Upstream {
        /// Files or folders under test_files [default: all]
        paths: Vec<PathBuf>,
    },
    /// Fail each allocation, copy, launch and compile in turn, cancel a query, and run 32 at once
    Stress {
        /// Fail only every Nth operation
        #[arg(long, value_name = "N", default_value = "1")]
        stride: NonZeroUsize,
    },
    /// Time the queries of a workload that benches/run has made
    Time(timing::Arguments),
    /// Write the built-in .cuh files to a folder, to be changed there and named in SQLLOGIC_HEADERS
    Headers { folder: PathBuf },
    /// Write the lists of the library's primitives to a folder, such as kernels/cuda
    Primitives { folder: PathBuf },
    /// Print the page of supported operators, types and functions
    Support,
}

fn main() -> ExitCode {
    if let Some(folder) = std::env::var_os("SQLLOGIC_HEADERS") {
        match override_headers(folder.as_ref()) {
            Ok(changed) => eprintln!("Changed headers: {changed:?}"),
            Err(error) => {
                eprintln!("{error}");
                return ExitCode::FAILURE;
            }
        }
    }
    if std::env::args_os().nth(1).is_some_and(|first| first == "cli") {
        return datafusion_cuda_cli::main(std::env::args_os().skip(1));
    }
    let arguments = Arguments::parse();
    let mut runtime = match arguments.command {
        // With one thread, a query that blocked it would stop all the others.
        Command::Stress { .. } => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    // Some of DataFusion's files nest deeply.
    let runtime = runtime.enable_all().thread_stack_size(16 << 20).build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(run(arguments))) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

/// Gives whether everything passed.
async fn run(Arguments { device, command }: Arguments) -> Result<bool, Box<dyn Error>> {
    let device = &device;
    let is_timed = matches!(command, Command::Random { time: true, .. });
    let checks: Box<dyn Iterator<Item = LocalBoxFuture<_>>> = match command {
        Command::Support => {
            print!("{}", datafusion_cuda_sqllogic::support::support_page());
            return Ok(true);
        }
        Command::Headers { folder } => return Ok(write_headers(&folder).map(|()| true)?),
        Command::Primitives { folder } => return primitives::write(&folder).await.map(|()| true),
        Command::Stress { stride } => {
            return stress::run(device, stride.get()).await.map(|()| true);
        }
        Command::Time(arguments) => return timing::run(arguments, device).await.map(|()| true),
        Command::Upstream { paths } => return run_upstream(paths, device).await,
        Command::Files { paths, complete } => {
            let files = paths.iter().map(|path| script::files_at(path)).flatten_ok().collect_vec();
            Box::new(files.into_iter().map(move |file| {
                async move { script::run_file(&file?, device, complete).await }.boxed_local()
            }))
        }
        Command::Histories { seed, count } => Box::new(
            (seed..seed + count).map(|seed| random::check_history(seed, device).boxed_local()),
        ),
        Command::Random { seed, count, family, minutes, time } => {
            let (families, started) = (
                if family.is_empty() { Family::value_variants().to_vec() } else { family },
                Instant::now(),
            );
            let seeds = (seed..).take_while(move |next| match minutes {
                Some(minutes) => started.elapsed().as_secs() / 60 < minutes,
                None => next - seed < count,
            });
            let checks = seeds.cartesian_product(families);
            Box::new(checks.map(move |(seed, family)| match time {
                true => random::time(family, seed, device).boxed_local(),
                false => random::check(family, seed, device).map_ok(drop).boxed_local(),
            }))
        }
    };
    // Most of the time goes to compiling kernels, which runs on other threads.
    let at_once = if is_timed { 1 } else { std::thread::available_parallelism()?.get() };
    let mut outcomes = stream::iter(checks).buffered(at_once);
    let (mut passed, mut failed) = (0, 0);
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            Ok(()) => passed += 1,
            Err(error) => {
                failed += 1;
                println!("{error}\n");
            }
        }
    }
    println!("{passed} passed, {failed} failed");
    Ok(failed == 0 && passed > 0)
}

async fn run_upstream(mut paths: Vec<PathBuf>, device: &str) -> Result<bool, Box<dyn Error>> {
    if paths.is_empty() {
        paths.push(PathBuf::new());
    }
    let files = paths.iter().map(|path| script::files_at(&Path::new(upstream::FILES).join(path)));
    let files: Vec<PathBuf> = files.flatten_ok().try_collect()?;
    let runs = files.into_iter().map(|file| {
        let device = device.to_owned();
        tokio::task::spawn_blocking(|| Handle::current().block_on(upstream::run_file(file, device)))
    });
    let mut runs = stream::iter(runs).buffer_unordered(std::thread::available_parallelism()?.get());
    let mut all = upstream::Tally::default();
    while let Some(tally) = runs.next().await {
        all.merge(tally?.map_err(|error| error.to_string())?);
    }
    println!("{all}");
    Ok(all.passed())
}
