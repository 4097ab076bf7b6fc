//! Decides whether work waits for the GPU to open and for the library, or runs on the CPU meanwhile.

use datafusion::config::ConfigOptions;
use datafusion_cuda_kernels::{Device, KernelSet};

use super::RUNTIME;
use super::costs::Costs;
use super::tag::Tagged;
use crate::estimate::Estimator;
use crate::options::{ColdStart, GpuOptions};
use crate::plan::cost::Times;
use crate::plan::{GpuExec, Trust};
use crate::settings::pool_size;
use crate::stock::Plan;

/// With no library, an operator waits for about this many small kernels: its own fused ones, and those that
/// it shares with all queries.
const KERNELS_PER_OPERATOR: u32 = 3;

/// The most that stock is taken to hold in memory for a value that it reads.
const STOCK_BYTES_PER_VALUE: f64 = 32.0;

/// Returns whether `island`, which stands for `stock`, should run although it lacks `missing` of the library.
pub(super) fn waits(
    missing: &KernelSet,
    island: &GpuExec,
    times: Times,
    stock: &Plan,
    device: &Device,
    costs: &Costs,
) -> bool {
    let operators = island.island().filter(|node| !node.is_source()).count().max(1) as u32;
    let wait =
        || missing.compile_time().min(device.compile_time() * KERNELS_PER_OPERATOR * operators);
    missing.is_empty() || is_worth(wait().as_secs_f64(), || saved(times), stock, costs)
}

/// Returns whether a plan should wait for the GPU, which is being opened.
pub(super) fn waits_for_opening(
    root: &Tagged,
    config: &ConfigOptions,
    estimator: &Estimator,
) -> bool {
    fn by_islands(tagged: &Tagged, costs: &Costs) -> f64 {
        match tagged.is_on_device() {
            true => saved(costs.times(tagged)),
            false => tagged.inputs.iter().map(|input| by_islands(input, costs)).sum(),
        }
    }
    let costs = Costs { config, estimator };
    is_worth(costs.machine().rates.opening, || by_islands(root, &costs), &root.node, &costs)
}

fn saved(times: Times) -> f64 {
    times.stock - times.device
}

fn is_worth(wait: f64, saved: impl FnOnce() -> f64, stock: &Plan, costs: &Costs) -> bool {
    let options = GpuOptions::of(costs.config);
    match options.cold_start {
        _ if !options.weighs_costs() => true,
        ColdStart::Wait => true,
        ColdStart::Cpu => false,
        ColdStart::Auto => saved() > wait || may_exhaust_pool(stock, costs.estimator),
    }
}

/// Stock can run out of memory where the device spills, and a query must not fail only because it is new.
fn may_exhaust_pool(stock: &Plan, estimator: &Estimator) -> bool {
    fn values_read(node: &Plan, estimator: &Estimator) -> f64 {
        if !node.children().is_empty() {
            return node.children().into_iter().map(|input| values_read(input, estimator)).sum();
        }
        let source = estimator.of(node);
        if source.trust == Trust::Guessed {
            f64::INFINITY
        } else {
            source.rows * source.columns.len().max(1) as f64
        }
    }
    let pool = RUNTIME.try_with(|runtime| pool_size(runtime.memory_pool.as_ref()));
    matches!(pool, Ok(Some(bytes)) if values_read(stock, estimator) * STOCK_BYTES_PER_VALUE > bytes as f64)
}
