//! The `tpch` command.

mod answer;
mod data;
mod profile;
mod queries;
mod timing;

use std::fs;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::exec_err;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, collect};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_cuda::tools::{CpuReruns, Device, bytes};
use datafusion_cuda::{GpuCacheExt, GpuSessionExt, PlacementReport};
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;
use profile::ProfileTable;
use timing::{Comparison, Times, milliseconds};

#[derive(clap::Args)]
pub struct Arguments {
    /// The scale factor. 1 is six million line items
    #[arg(long, default_value = "1", value_parser = parse_scale)]
    scale: f64,

    /// Run only this query. May be repeated
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=queries::COUNT.into()))]
    query: Vec<u8>,

    /// Keep the tables in memory, not in temporary Parquet files
    #[arg(long)]
    in_memory: bool,

    /// Cache the tables on the device first
    #[arg(long)]
    cached: bool,

    /// Let the files' columns stay resident. Otherwise gpu.auto_cache is off, and every run reads them
    #[arg(long, conflicts_with_all = ["in_memory", "cached"])]
    resident: bool,

    /// DataFusion's target_partitions [default: the number of cores]
    #[arg(long, value_name = "N")]
    partitions: Option<NonZeroUsize>,

    /// Runs of each query on each side. The first is a new query's. The rest are fused, and their median is shown
    #[arg(long, value_name = "N", default_value = "4")]
    runs: NonZeroUsize,

    /// Print each plan with its metrics
    #[arg(long)]
    analyze: bool,

    /// Time the device's kernels and copies in one more run of each query, and write a table to this Markdown file
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,

    /// Only write the tables and the queries, to tables/ and queries/ in this new folder
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["in_memory", "cached", "resident", "profile"])]
    write: Option<PathBuf>,
}

fn parse_scale(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|scale| (0.001..=100_000.0).contains(scale))
        .ok_or("a scale is from 0.001 to 100000")
}

pub async fn run(arguments: Arguments, mut config: ConfigOptions) -> Result<()> {
    if cfg!(debug_assertions) {
        eprintln!(
            "Warning: this build is not optimised, so its timings mean little. Build with --release to compare speed."
        );
    }
    // As the standard has it. As a float, 0.06 + 0.01 falls short of 0.07 and query 6 goes wrong.
    config.sql_parser.parse_float_as_decimal = true;
    if let Some(partitions) = arguments.partitions {
        config.execution.target_partitions = partitions.get();
    }
    let config = SessionConfig::from(config).with_extension(Arc::<CpuReruns>::default());
    let stock = SessionContext::new_with_config(config);
    let device = SessionContext::from(SessionStateBuilder::from(stock.state()).with_gpu()?.build());
    device.sql(&format!("SET gpu.auto_cache = {}", arguments.resident)).await?;
    // The two share their tables.
    let fused = SessionContext::from(device.state());
    fused.sql("SET gpu.cold_start = 'wait'").await?;

    let numbers = match arguments.query.as_slice() {
        [] => (1..=queries::COUNT).collect(),
        chosen => chosen.to_vec(),
    };
    let progress = progress_bar(data::TABLES.len() + numbers.len());
    if let Some(folder) = &arguments.write {
        let [tables, texts] = ["tables", "queries"].map(|name| folder.join(name));
        [&tables, &texts].into_iter().try_for_each(fs::create_dir_all)?;
        for number in numbers {
            fs::write(
                texts.join(format!("q{number:02}.sql")),
                queries::text(number, arguments.scale),
            )?;
        }
        return data::register(&stock, arguments.scale, Some(&tables), &progress).await;
    }
    // The command line has opened exactly one device.
    let profiled = arguments.profile.as_ref().zip(Device::all().pop());
    let mut profile = profiled
        .map(|(path, device)| ProfileTable::new(device).map(|table| (table, path)))
        .transpose()?;
    let folder = (!arguments.in_memory).then(tempfile::tempdir).transpose()?;
    let source = if arguments.in_memory { "memory" } else { "Parquet" };
    progress.suspend(|| eprintln!("Generating TPC-H at scale {} in {source}", arguments.scale));
    data::register(&stock, arguments.scale, folder.as_ref().map(|folder| folder.path()), &progress)
        .await?;

    for table in data::TABLES.into_iter().filter(|_| arguments.cached) {
        progress.set_message(format!("caching {table}"));
        device.cache_table(table).await?;
    }

    progress.suspend(|| {
        println!("query  stock ms  device ms  speed-up  first run ms  on device  answer")
    });
    let (mut all, mut wrong) = (Vec::new(), Vec::new());
    for number in numbers {
        progress.set_message(format!("running query {number}"));
        let sql = queries::text(number, arguments.scale);
        let expected = Outcome::of(&stock, &sql, arguments.runs).await?;
        let mut outcome = Outcome::of(&device, &sql, NonZeroUsize::MIN).await?;
        let mut verdict = outcome.verdict(number, &expected, arguments.scale)?;
        if arguments.runs.get() > 1 {
            // The first of these runs compiles the fused kernels.
            let first = outcome.times.first;
            outcome = Outcome::of(&fused, &sql, arguments.runs).await?;
            outcome.times.first = first;
            verdict = verdict.and(outcome.verdict(number, &expected, arguments.scale)?);
        }
        wrong.extend(verdict.is_err().then_some(number));
        let times = Comparison { stock: expected.times, device: outcome.times };
        all.push((number, times));
        if let Some((table, path)) = &mut profile {
            let run = Outcome::of(&fused, &sql, NonZeroUsize::MIN);
            table.add(number, times, &outcome.plan, run).await?;
            table.write(path)?;
        }

        let placement = PlacementReport::of(&outcome.plan, device.copied_config().options());
        let share = format!(
            "{} of {}",
            placement.device_node_count(),
            placement.device_node_count() + placement.cpu_nodes().len()
        );
        progress.suspend(|| {
            println!(
                "{}  {share:>9}  {}",
                timings(&number.to_string(), times),
                verdict.unwrap_or_else(|wrong| wrong)
            );
            if arguments.analyze {
                println!(
                    "{}{placement}\n",
                    DisplayableExecutionPlan::with_metrics(outcome.plan.as_ref()).indent(false)
                );
            }
        });
        progress.inc(1);
    }
    progress.finish_and_clear();
    print_totals(&all);
    for device in Device::all() {
        println!("The most memory held on {}: {}", device.id(), bytes(device.usage().peak_held));
    }
    if !wrong.is_empty() {
        return exec_err!("wrong answers for queries {}", wrong.iter().join(", "));
    }
    Ok(())
}

fn progress_bar(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {elapsed} [{bar:30}] {msg}")
        .expect("a valid template");
    let progress = ProgressBar::new(steps as u64).with_style(style);
    progress.enable_steady_tick(Duration::from_millis(250));
    progress
}

fn timings(label: &str, times: Comparison) -> String {
    let [stock, device, first] =
        [times.stock.warm, times.device.warm, times.device.first].map(milliseconds);
    format!("{label:>5}  {stock:8.1}  {device:9.1}  {:7.2}x  {first:12.1}", times.speed_up())
}

fn print_totals(all: &[(u8, Comparison)]) {
    let total: Comparison = all.iter().map(|(_, times)| *times).sum();
    println!("{}", timings("total", total));
    let slower = all.iter().filter(|(_, times)| times.speed_up() < 1.0).map(|(number, _)| number);
    let slower = slower.collect_vec();
    println!("Slower than stock: {} of {} queries {slower:?}", slower.len(), all.len());
    let first = total.device.first.div_duration_f64(total.stock.first);
    println!("First runs took {first:.2} times as long as stock's");
}

struct Outcome {
    /// Of the last run.
    plan: Arc<dyn ExecutionPlan>,
    batches: Vec<RecordBatch>,
    times: Times,
}

impl Outcome {
    async fn of(ctx: &SessionContext, sql: &str, runs: NonZeroUsize) -> Result<Self> {
        let mut times = Vec::new();
        loop {
            let started = Instant::now();
            let plan = ctx.sql(sql).await?.create_physical_plan().await?;
            let batches = collect(plan.clone(), ctx.task_ctx()).await?;
            times.push(started.elapsed());
            CpuReruns::check(&ctx.copied_config())?;
            if times.len() == runs.get() {
                return Ok(Self { plan, batches, times: Times::of(&times) });
            }
        }
    }

    /// What to print, as an error if the answer is wrong.
    fn verdict(
        &self,
        number: u8,
        stock: &Self,
        scale: f64,
    ) -> Result<Result<&'static str, &'static str>> {
        Ok(if !answer::equals_stock(&self.batches, &stock.batches, stock.plan.output_ordering())? {
            Err("DIFFERS FROM STOCK")
        } else if scale != 1.0 {
            Ok("equals stock")
        } else if answer::is_official(number, &self.batches)? {
            Ok("equals stock and official")
        } else {
            Err("DIFFERS FROM OFFICIAL")
        })
    }
}
