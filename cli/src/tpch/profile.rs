//! The table of `tpch --profile`: each query's times, and what the device did during them.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::exec_datafusion_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_cuda::tools::{Device, KernelProfile, Profile};
use itertools::Itertools;

use super::timing::{Comparison, milliseconds};

const TOP_KERNELS: usize = 3;

pub struct ProfileTable {
    device: &'static Device,
    /// Of a copy within the device, in bytes read and written a second.
    bandwidth: f64,
    rows: Vec<Row>,
}

struct Row {
    label: String,
    times: Comparison,
    /// What the cost model expected of stock, and of the device.
    predicted: [Duration; 2],
    /// Of the profiled run.
    elapsed: Duration,
    profile: Profile,
}

fn failure(why: datafusion_cuda::tools::Error) -> DataFusionError {
    exec_datafusion_err!("cannot profile the device: {why}")
}

/// Sums a time over the nodes of a plan.
fn total(plan: &Arc<dyn ExecutionPlan>, name: &str) -> Duration {
    let time = plan.metrics().and_then(|all| all.sum(|metric| metric.value().name() == name));
    let below: Duration = plan.children().into_iter().map(|input| total(input, name)).sum();
    below + Duration::from_nanos(time.map_or(0, |time| time.as_usize() as u64))
}

impl ProfileTable {
    /// Measures the bandwidth, for which the device must be idle.
    pub fn new(device: &'static Device) -> Result<Self> {
        let bandwidth = device.measure_bandwidth().map_err(failure)?.memory;
        device.release_idle_memory();
        device.reset_peaks();
        Ok(Self { device, bandwidth, rows: Vec::new() })
    }

    /// Profiles `run`, which is one more run of the query, since the events take time themselves.
    pub async fn add<T>(
        &mut self,
        query: u8,
        times: Comparison,
        plan: &Arc<dyn ExecutionPlan>,
        run: impl Future<Output = Result<T>>,
    ) -> Result<()> {
        self.device.start_profile();
        let started = Instant::now();
        run.await?;
        let elapsed = started.elapsed();
        let profile = self.device.finish_profile().map_err(failure)?;
        let predicted = ["predicted_stock_time", "predicted_time"].map(|name| total(plan, name));
        self.rows.push(Row { label: query.to_string(), times, predicted, elapsed, profile });
        Ok(())
    }

    /// Writes the queries so far as Markdown, so that a run that is cut short still leaves a table.
    pub fn write(&self, path: &Path) -> Result<()> {
        let sum = |time: fn(&Row) -> Duration| self.rows.iter().map(time).sum();
        let total = Row {
            label: format!("All {}", self.rows.len()),
            times: self.rows.iter().map(|row| row.times).sum(),
            predicted: [sum(|row| row.predicted[0]), sum(|row| row.predicted[1])],
            elapsed: sum(|row| row.elapsed),
            profile: Profile {
                busy: sum(|row| row.profile.busy),
                copying: sum(|row| row.profile.copying),
                kernels: Vec::new(),
            },
        };
        let table = format!(
            "On {:?}, which copies at {:.0} GB/s. Times are in milliseconds.\n\n\
             | Query | Stock | Device | Speed-up | Predicted: stock | Device | First run: stock | Device | Busy | Copying \
             | Top kernels: share of the busy time, and of the copy bandwidth |\n\
             |---|--:|--:|--:|--:|--:|--:|--:|--:|--:|---|\n{}\n",
            self.device,
            self.bandwidth / 1e9,
            self.rows.iter().chain([&total]).map(|row| self.line(row)).join("\n")
        );
        std::fs::write(path, table)
            .map_err(|why| exec_datafusion_err!("cannot write {}: {why}", path.display()))
    }

    fn line(&self, Row { label, times, predicted, elapsed, profile }: &Row) -> String {
        let percent = |part: Duration, whole: Duration| 100.0 * part.div_duration_f64(whole);
        let kernel = |KernelProfile { name, time, bytes, .. }: &KernelProfile| {
            let speed = 100.0 * *bytes as f64 / time.as_secs_f64() / self.bandwidth;
            format!("`{name}` {:.0}%, {speed:.0}%", percent(*time, profile.busy))
        };
        format!(
            "| {label} | {:.1} | {:.1} | {:.2} | {:.1} | {:.1} | {:.0} | {:.0} | {:.0}% | {:.0}% | {} |",
            milliseconds(times.stock.warm),
            milliseconds(times.device.warm),
            times.speed_up(),
            milliseconds(predicted[0]),
            milliseconds(predicted[1]),
            milliseconds(times.stock.first),
            milliseconds(times.device.first),
            percent(profile.busy, *elapsed),
            percent(profile.copying, *elapsed),
            profile.kernels.iter().take(TOP_KERNELS).map(kernel).join("; ")
        )
    }
}
