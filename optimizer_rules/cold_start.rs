//! Decides whether work waits for the GPU to open and for the library, or runs on the CPU meanwhile.

use std::time::Duration;

use datafusion::config::ConfigOptions;
use datafusion_cuda_kernels::{Device, DeviceId, KernelSet};

use super::RUNTIME;
use super::balance::{stock_work, values_read};
use super::tag::{Place, Tagged};
use crate::GpuOptions;
use crate::exec::pool_size;
use crate::lower::Role;
use crate::options::ColdStart;

/// What one core of stock DataFusion spends on a simple operation.
const STOCK_SECONDS_PER_OPERATION: f64 = 1.5e-9;

/// With no library, an operator waits for about this many small kernels: its own fused ones, and those that
/// it shares with all queries.
const KERNELS_PER_OPERATOR: u32 = 3;

/// The most that stock is taken to hold in memory for a value that it reads.
const STOCK_BYTES_PER_VALUE: f64 = 32.0;

/// About how long a driver takes to open a GPU.
const OPENING_TIME: Duration = Duration::from_secs(1);

/// Returns whether the island that ends with `top` should run although it lacks `missing` of the library.
pub(super) fn waits(
    missing: &KernelSet,
    top: &Tagged,
    device: &Device,
    config: &ConfigOptions,
) -> bool {
    fn operators(tagged: &Tagged) -> u32 {
        let below = tagged.inputs.iter().filter(|input| input.is_on_device());
        let is_operator = matches!(tagged.place, Place::Device(Role::Operator(_)));
        u32::from(is_operator) + below.map(|input| operators(input)).sum::<u32>()
    }
    let own = device.compile_time() * KERNELS_PER_OPERATOR * operators(top).max(1);
    missing.is_empty() || is_worth(own.min(missing.compile_time()), top, device.id(), config)
}

/// Returns whether a plan should wait for the GPU, which is being opened.
pub(super) fn waits_for_opening(root: &Tagged, config: &ConfigOptions) -> bool {
    is_worth(OPENING_TIME, root, GpuOptions::of(config).first_choice(), config)
}

fn is_worth(wait: Duration, top: &Tagged, device: DeviceId, config: &ConfigOptions) -> bool {
    let options = GpuOptions::of(config);
    match options.cold_start {
        _ if !options.weighs_costs() => true,
        ColdStart::Wait => true,
        ColdStart::Cpu => false,
        ColdStart::Auto => {
            seconds_saved(top, device, config) > wait.as_secs_f64() || may_exhaust_pool(top)
        }
    }
}

/// Stock can run out of memory where the device spills, and a query must not fail only because it is new.
fn may_exhaust_pool(top: &Tagged) -> bool {
    let pool = RUNTIME.try_with(|runtime| pool_size(runtime.memory_pool.as_ref()));
    let Ok(Some(bytes)) = pool else { return false };
    values_read(&top.node).is_none_or(|values| values * STOCK_BYTES_PER_VALUE > bytes as f64)
}

/// Estimates how much sooner than stock the device ends. The host device computes on the same cores.
fn seconds_saved(top: &Tagged, device: DeviceId, config: &ConfigOptions) -> f64 {
    let share = if device == DeviceId::Host { 0.4 } else { 0.8 };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let cores = config.execution.target_partitions.clamp(1, cores);
    stock_work(top) * STOCK_SECONDS_PER_OPERATION * share / cores as f64
}
