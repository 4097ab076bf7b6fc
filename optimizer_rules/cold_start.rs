//! Decides whether work waits for the GPU to open and for its kernels, or runs on the CPU meanwhile.

use std::sync::Arc;
use std::time::Duration;

use datafusion::config::ConfigOptions;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion_cuda_kernels::{DeviceId, KernelSet};

use super::RUNTIME;
use super::costs::tries_all_pairs;
use crate::GpuOptions;
use crate::exec::pool_size;
use crate::lower::file_scan;
use crate::options::ColdStart;

/// What one core of stock DataFusion spends on a value that it reads, as on TPC-H from Parquet.
const STOCK_NANOSECONDS_PER_VALUE: f64 = 15.0;

/// A file without statistics, such as CSV, is taken to have a value in this many bytes.
const FILE_BYTES_PER_VALUE: usize = 4;

/// A process that ends soon after its query builds few kernels in the background. So once this many
/// runs have gone without them, the next one waits.
const MAX_DEFERRALS: usize = 2;

/// The most that stock is taken to hold in memory for a value that it reads.
const STOCK_BYTES_PER_VALUE: f64 = 32.0;

/// About how long a driver takes to open a GPU.
const OPENING_TIME: Duration = Duration::from_secs(1);

/// Returns whether the island that stands for `stock` should wait for `missing`.
pub(super) fn waits(
    missing: &KernelSet,
    stock: &Arc<dyn ExecutionPlan>,
    device: DeviceId,
    config: &ConfigOptions,
) -> bool {
    let is_auto = GpuOptions::of(config).cold_start == ColdStart::Auto;
    missing.is_empty()
        || is_worth(missing.compile_time(), stock, device, config)
        || (is_auto && missing.note_deferral() > MAX_DEFERRALS)
}

/// Returns whether `stock` should wait for the GPU, which is being opened.
pub(super) fn waits_for_opening(stock: &Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> bool {
    is_worth(OPENING_TIME, stock, GpuOptions::of(config).first_choice(), config)
}

fn is_worth(
    wait: Duration,
    stock: &Arc<dyn ExecutionPlan>,
    device: DeviceId,
    config: &ConfigOptions,
) -> bool {
    let options = GpuOptions::of(config);
    match options.cold_start {
        _ if !options.weighs_costs() => true,
        ColdStart::Wait => true,
        ColdStart::Cpu => false,
        ColdStart::Auto => {
            time_saved(stock, device, config).is_some_and(|saved| saved > wait)
                || may_exhaust_pool(stock)
        }
    }
}

/// Stock can run out of memory where the device spills, and a query must not fail only because it is new.
fn may_exhaust_pool(stock: &Arc<dyn ExecutionPlan>) -> bool {
    let pool = RUNTIME.try_with(|runtime| pool_size(runtime.memory_pool.as_ref()));
    let Ok(Some(bytes)) = pool else { return false };
    values_read(stock).is_none_or(|values| values * STOCK_BYTES_PER_VALUE > bytes as f64)
}

/// Estimates how much sooner than stock the device ends, if the size of the input is known. Both must
/// read it, and the host device computes on the same cores too.
fn time_saved(
    stock: &Arc<dyn ExecutionPlan>,
    device: DeviceId,
    config: &ConfigOptions,
) -> Option<Duration> {
    let share = if device == DeviceId::Host { 0.25 } else { 0.5 };
    let cores = config
        .execution
        .target_partitions
        .clamp(1, std::thread::available_parallelism().ok()?.get());
    Duration::try_from_secs_f64(
        values_read(stock)? * STOCK_NANOSECONDS_PER_VALUE * 1e-9 * share / cores as f64,
    )
    .ok()
}

/// Returns the values that the sources below hold, or those of all pairs where a join has no keys.
fn values_read(node: &Arc<dyn ExecutionPlan>) -> Option<f64> {
    if !node.children().is_empty() {
        let inputs: Vec<f64> =
            node.children().into_iter().map(values_read).collect::<Option<_>>()?;
        let pairs = tries_all_pairs(node)
            .then(|| node.children().into_iter().map(rows_of).product::<Option<f64>>());
        return Some(inputs.iter().sum::<f64>() + pairs.flatten().unwrap_or(0.0));
    }
    let in_files = || {
        let files = file_scan(node)?.file_groups.iter().flat_map(|group| group.iter());
        Some(
            files.map(|file| file.effective_size() as f64).sum::<f64>()
                / FILE_BYTES_PER_VALUE as f64,
        )
    };
    rows_of(node).map(|rows| rows * node.schema().fields().len().max(1) as f64).or_else(in_files)
}

fn rows_of(node: &Arc<dyn ExecutionPlan>) -> Option<f64> {
    let statistics =
        StatisticsContext::new().compute(node.as_ref(), &StatisticsArgs::new()).ok()?;
    statistics.num_rows.get_value().map(|&rows| rows as f64)
}
