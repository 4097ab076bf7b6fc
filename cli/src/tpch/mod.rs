//! The `tpch` command.

mod answer;
mod data;
mod queries;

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
use datafusion::prelude::SessionContext;
use datafusion_cuda::{GpuCacheExt, GpuSessionExt, PlacementReport};
use datafusion_cuda_kernels::{Device, bytes};
use indicatif::{ProgressBar, ProgressStyle};
use itertools::Itertools;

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

    /// DataFusion's target_partitions [default: the number of cores]
    #[arg(long, value_name = "N")]
    partitions: Option<NonZeroUsize>,

    /// Runs of each query on each side. The best is shown, and the first compiles the kernels
    #[arg(long, value_name = "N", default_value = "2")]
    runs: NonZeroUsize,

    /// Print each plan with its metrics
    #[arg(long)]
    analyze: bool,

    /// Only write the tables and the queries, to tables/ and queries/ in this new folder
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["in_memory", "cached"])]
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
    let stock = SessionContext::new_with_config(config.into());
    let device = SessionContext::from(SessionStateBuilder::from(stock.state()).with_gpu()?.build());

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
    let (mut totals, mut wrong) = ([Duration::ZERO; 3], Vec::new());
    for number in numbers {
        progress.set_message(format!("running query {number}"));
        let expected = Outcome::best_of(&stock, number, &arguments).await?;
        let outcome = Outcome::best_of(&device, number, &arguments).await?;
        let verdict = outcome.verdict(number, &expected, arguments.scale)?;
        wrong.extend(verdict.is_err().then_some(number));
        let times = [expected.best, outcome.best, outcome.first];
        totals = [0, 1, 2].map(|index| totals[index] + times[index]);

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
    println!("{}", timings("total", totals));
    for device in Device::all() {
        println!("The most memory held on {}: {}", device.id(), bytes(device.usage().most_held));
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

fn timings(label: &str, times: [Duration; 3]) -> String {
    let [stock, device, first] = times.map(|time| time.as_secs_f64() * 1e3);
    format!("{label:>5}  {stock:8.1}  {device:9.1}  {:7.2}x  {first:12.1}", stock / device)
}

/// Times include planning.
struct Outcome {
    plan: Arc<dyn ExecutionPlan>,
    batches: Vec<RecordBatch>,
    first: Duration,
    best: Duration,
}

impl Outcome {
    async fn best_of(ctx: &SessionContext, number: u8, arguments: &Arguments) -> Result<Self> {
        let sql = queries::text(number, arguments.scale);
        let mut outcome = Self::once(ctx, &sql).await?;
        for _ in 1..arguments.runs.get() {
            let again = Self::once(ctx, &sql).await?;
            outcome = Self { first: outcome.first, best: outcome.best.min(again.best), ..again };
        }
        Ok(outcome)
    }

    async fn once(ctx: &SessionContext, sql: &str) -> Result<Self> {
        let started = Instant::now();
        let plan = ctx.sql(sql).await?.create_physical_plan().await?;
        let batches = collect(plan.clone(), ctx.task_ctx()).await?;
        let elapsed = started.elapsed();
        Ok(Self { plan, batches, first: elapsed, best: elapsed })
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
