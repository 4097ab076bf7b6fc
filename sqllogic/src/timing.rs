//! Times the queries of one workload for `benches/`, on stock DataFusion or on a device.
//!
//! A workload is a folder with `tables/NAME/*.parquet` and `queries/NAME.sql`. A table whose folder
//! has a file `order` is sorted by the column that this names. If a query's file has several statements,
//! the others make its tables. A query whose result is left open by ties takes its answer from
//! `checks/NAME.sql`.

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::compute::{cast, sum};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use datafusion::prelude::{ParquetReadOptions, SessionContext, ident};
use datafusion_cuda::tools::CpuReruns;
use datafusion_cuda::{GpuCacheExt, GpuSessionExt};
use datafusion_cuda_kernels::{Device, KernelProfile, cpu_time_outside_kernels};
use futures::TryStreamExt;
use itertools::Itertools;

use crate::{STOCK, count_reruns, set, set_tiers, test_tiers};

/// Where the tables are when the clock starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Regime {
    /// In their files, with `gpu.auto_cache` off.
    Parquet,
    /// In their files, whose columns earlier runs have left resident.
    Resident,
    /// In Arrow batches.
    Memory,
    /// On the device.
    Cached,
}

/// What to time.
#[derive(clap::Args)]
pub struct Arguments {
    /// The workload
    folder: PathBuf,
    #[arg(long)]
    regime: Regime,
    /// Timed runs of each query, after a first one that checks its answer
    #[arg(long, default_value = "3")]
    runs: usize,
    /// Time only this query. May be repeated
    #[arg(long)]
    query: Vec<String>,
    /// As SQL's SET. gpu.strict is otherwise true, and gpu.cold_start is wait
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Print each plan with its metrics, and its kernels' times, on stderr
    #[arg(long)]
    analyze: bool,
    /// Wait for a line on stdin before each query, so that engines can take turns
    #[arg(long)]
    in_turns: bool,
}

impl Arguments {
    fn wait_for_turn(&self) -> std::io::Result<()> {
        if self.in_turns {
            std::io::stdin().read_line(&mut String::new()).map(drop)
        } else {
            Ok(())
        }
    }
}

fn entries(folder: &Path) -> std::io::Result<Vec<(String, PathBuf)>> {
    let named =
        |path: PathBuf| (path.file_stem().unwrap_or_default().to_string_lossy().into(), path);
    Ok(folder
        .read_dir()?
        .map_ok(|entry| named(entry.path()))
        .collect::<Result<Vec<_>, _>>()?
        .into_iter()
        .sorted()
        .collect())
}

async fn register(ctx: &SessionContext, name: &str, folder: &Path, regime: Regime) -> Result<()> {
    let key = fs::read_to_string(folder.join("order")).ok();
    let order = key.iter().map(|key| vec![ident(key.trim()).sort(true, false)]).collect_vec();
    let (path, options) =
        (folder.to_string_lossy(), ParquetReadOptions::default().file_sort_order(order.clone()));
    if regime == Regime::Memory {
        let files = SessionContext::new().read_parquet(&*path, options).await?;
        let schema = files.schema().inner().clone();
        let partitions = match order.first() {
            Some(order) => vec![files.sort(order.clone())?.collect().await?],
            None => files.collect_partitioned().await?,
        };
        let table = MemTable::try_new(schema, partitions)?.with_sort_order(order);
        return ctx.register_table(name, Arc::new(table)).map(drop);
    }
    ctx.register_parquet(name, &path, options).await?;
    if regime == Regime::Cached { ctx.cache_table(name).await } else { Ok(()) }
}

/// Runs statements on stock DataFusion, and returns the names of the tables that they added to `ctx`.
async fn make_tables(ctx: &SessionContext, statements: &str) -> Result<Vec<String>> {
    let stock = SessionContext::new();
    for statement in statements.split_terminator(";\n") {
        stock.sql(statement).await?.collect().await?;
    }
    let schema = stock.catalog("datafusion").and_then(|catalog| catalog.schema("public"));
    let names = schema.expect("it is the default").table_names();
    for name in &names {
        ctx.register_table(name.as_str(), stock.table_provider(name.as_str()).await?)?;
    }
    Ok(names)
}

/// The sum of a column's numbers, or of its strings' bytes. Other types count as nothing.
fn total(column: &ArrayRef) -> Result<f64> {
    Ok(match column.data_type() {
        number if number.is_numeric() => {
            sum(cast(column, &DataType::Float64)?.as_primitive::<Float64Type>()).unwrap_or(0.0)
        }
        text if text.is_string() => cast(column, &DataType::Utf8View)?
            .as_string_view()
            .iter()
            .flatten()
            .map(|text| text.len() as f64)
            .sum(),
        _ => 0.0,
    })
}

struct Run {
    plan: Arc<dyn ExecutionPlan>,
    seconds: f64,
    planning: f64,
    /// The CPU time of all threads, but for the host device's kernels.
    cpu: f64,
    /// The number of rows, and then if it was asked for the total of each column.
    answer: Vec<f64>,
}

impl Run {
    async fn of(ctx: &SessionContext, sql: &str, totals: bool) -> Result<Self> {
        let (started, cpu) = (Instant::now(), cpu_time_outside_kernels());
        let plan = ctx.sql(sql).await?.create_physical_plan().await?;
        let planning = started.elapsed().as_secs_f64();
        let mut answer = vec![0.0; 1 + if totals { plan.schema().fields().len() } else { 0 }];
        let mut batches = execute_stream(plan.clone(), ctx.task_ctx())?;
        while let Some(batch) = batches.try_next().await? {
            answer[0] += batch.num_rows() as f64;
            for (sum, column) in answer[1..].iter_mut().zip(batch.columns()) {
                *sum += total(column)?;
            }
        }
        let cpu = cpu_time_outside_kernels().saturating_sub(cpu).as_secs_f64();
        let seconds = started.elapsed().as_secs_f64();
        CpuReruns::check(&ctx.copied_config())?;
        Ok(Self { plan, seconds, planning, cpu, answer })
    }
}

/// Returns the least time, in some profiled runs, for which the device had no work. That includes
/// planning.
async fn idle_seconds(
    ctx: &SessionContext,
    sql: &str,
    device: &'static Device,
    runs: usize,
) -> Result<f64, Box<dyn Error>> {
    let mut times = Vec::new();
    for _ in 0..runs {
        device.start_profile();
        let seconds = Run::of(ctx, sql, false).await?.seconds;
        times.push(seconds - device.finish_profile()?.busy.as_secs_f64());
    }
    Ok(times.into_iter().reduce(f64::min).unwrap_or(0.0))
}

/// Summed over the nodes whose names start so.
fn metric(plan: &Arc<dyn ExecutionPlan>, nodes: &[&str], name: &str) -> f64 {
    let metrics = plan.metrics().filter(|_| nodes.iter().any(|node| plan.name().starts_with(node)));
    let own = metrics.and_then(|metrics| metrics.sum(|metric| metric.value().name() == name));
    let below: f64 = plan.children().into_iter().map(|input| metric(input, nodes, name)).sum();
    below + own.map_or(0.0, |value| value.as_usize() as f64)
}

fn nodes_named(plan: &Arc<dyn ExecutionPlan>, name: &str) -> usize {
    let below: usize = plan.children().into_iter().map(|input| nodes_named(input, name)).sum();
    below + usize::from(plan.name() == name)
}

/// Prints a line of JSON for each query. Its parts are in seconds summed over threads.
pub async fn run(arguments: Arguments, device: &str) -> Result<(), Box<dyn Error>> {
    const UPLOAD: &[&str] = &["HostToDevice"];
    const PARQUET: &[&str] = &["GpuParquetScan"];
    arguments.wait_for_turn()?;
    let mut ctx = SessionContext::new();
    count_reruns(&ctx);
    set(&ctx, "datafusion.sql_parser.parse_float_as_decimal", true)?;
    if device != STOCK {
        ctx = ctx.with_gpu()?;
        set(&ctx, "gpu.device", device)?;
        set(&ctx, "gpu.strict", true)?;
        set(&ctx, "gpu.cold_start", "wait")?;
        set(&ctx, "gpu.auto_cache", arguments.regime == Regime::Resident)?;
        set_tiers(&ctx, test_tiers());
    }
    for setting in &arguments.set {
        let (key, value) = setting.split_once('=').ok_or("a setting is KEY=VALUE")?;
        set(&ctx, key, value)?;
    }
    for (name, folder) in entries(&arguments.folder.join("tables"))? {
        register(&ctx, &name, &folder, arguments.regime).await?;
    }

    let is_chosen = |name: &String| arguments.query.is_empty() || arguments.query.contains(name);
    for (name, path) in
        entries(&arguments.folder.join("queries"))?.into_iter().filter(|(name, _)| is_chosen(name))
    {
        let text = fs::read_to_string(path)?;
        let (making, sql) = text.trim_end().rsplit_once(";\n").unwrap_or(("", &text));
        let made = make_tables(&ctx, making).await?;
        Device::all().into_iter().for_each(Device::reset_peaks);
        let mut first = Run::of(&ctx, sql, true).await?;
        let check = arguments.folder.join(format!("checks/{name}.sql"));
        if check.exists() && arguments.runs > 0 {
            first.answer = Run::of(&ctx, &fs::read_to_string(check)?, true).await?.answer;
        }
        if arguments.regime == Regime::Resident && arguments.runs > 0 {
            // The second run loads the columns, and may be the first to need the kernels that read them.
            Run::of(&ctx, sql, false).await?;
        }
        let mut later = Vec::new();
        for _ in 0..arguments.runs {
            later.push(Run::of(&ctx, sql, false).await?);
            later.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
            later.truncate(1);
        }
        let best = later.first().unwrap_or(&first);
        let idle = match Device::all().pop().filter(|_| arguments.regime == Regime::Cached) {
            Some(device) => idle_seconds(&ctx, sql, device, arguments.runs).await?,
            None => 0.0,
        };
        if arguments.analyze {
            eprintln!(
                "{}",
                DisplayableExecutionPlan::with_metrics(best.plan.as_ref()).indent(false)
            );
            for device in Device::all() {
                device.start_profile();
                Run::of(&ctx, sql, false).await?;
                for KernelProfile { name, launches, time, .. } in device.finish_profile()?.kernels {
                    eprintln!("{time:>12.3?} in {launches:>4} launches of {name}");
                }
            }
        }
        let seconds = |nodes: &[&str], name: &str| metric(&best.plan, nodes, name) / 1e9;
        let decoding = seconds(PARQUET, "elapsed_compute");
        let figures = [
            ("seconds", best.seconds),
            ("first_seconds", first.seconds),
            ("planning", best.planning),
            ("predicted", seconds(&["DeviceToHost"], "predicted_time")),
            ("predicted_stock", seconds(&["DeviceToHost"], "predicted_stock_time")),
            ("islands", nodes_named(&best.plan, "DeviceToHostExec") as f64),
            ("idle", idle),
            ("cpu", best.cpu),
            ("scan", seconds(UPLOAD, "scan_time") + decoding),
            ("staging", seconds(UPLOAD, "elapsed_compute")),
            ("kernels", seconds(&["Gpu", "DeviceToHost"], "elapsed_compute") - decoding),
            ("general_launches", metric(&best.plan, &[""], "general_launches")),
            ("fused_launches", metric(&best.plan, &[""], "fused_launches")),
            ("cold_starts", nodes_named(&first.plan, "ColdStartExec") as f64),
            ("late_kernels", metric(&first.plan, &[""], "late_kernels")),
            ("compile", metric(&first.plan, &[""], "compile_time") / 1e9),
            (
                "uploaded_bytes",
                metric(&best.plan, UPLOAD, "output_bytes")
                    + metric(&best.plan, PARQUET, "uploaded_bytes"),
            ),
            ("file_bytes", metric(&best.plan, &[""], "bytes_from_files")),
            ("offloaded_bytes", metric(&best.plan, &[""], "offloaded_bytes")),
            ("overflow_bytes", metric(&best.plan, &[""], "overflow_bytes")),
            (
                "device_bytes",
                Device::all().iter().map(|device| device.usage().peak_used).sum::<usize>() as f64,
            ),
        ];
        let figures = figures.iter().map(|(key, value)| format!("{key:?}: {value}")).join(", ");
        made.iter().try_for_each(|table| ctx.deregister_table(table.as_str()).map(drop))?;
        println!(r#"{{"query": {name:?}, {figures}, "answer": {:?}}}"#, first.answer);
        arguments.wait_for_turn()?;
    }
    Ok(())
}
