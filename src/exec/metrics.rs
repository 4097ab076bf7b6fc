//! What `EXPLAIN ANALYZE` shows for a device node.

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use datafusion::arrow::datatypes::{DataType, FieldRef, Schema};
use datafusion::physical_plan::metrics::{
    Count, ExecutionPlanMetricsSet, MetricBuilder, MetricType, SpillMetrics, Time,
};
use datafusion_cuda_kernels::{Observer, value_type};

#[derive(Clone)]
pub(super) struct Metrics {
    pub rows: Count,
    pub bytes: Count,
    pub compute: Time,
    compile: Time,
    set: ExecutionPlanMetricsSet,
    /// These are shown only where memory ran short.
    spills: Arc<OnceLock<(Count, SpillMetrics)>>,
    overflow: Arc<OnceLock<Count>>,
    /// This is shown only where a launch waited for the compiler.
    late_kernels: Arc<OnceLock<Count>>,
    /// These are shown only for scans.
    byte_sources: Arc<OnceLock<ByteSources>>,
}

/// The bytes that a scan has taken from resident columns in either home, and from files.
pub(super) struct ByteSources {
    pub device: Count,
    pub host: Count,
    pub files: Count,
}

/// The bytes of a row in Arrow's form, with a string as its 16-byte view.
pub(super) fn row_bytes(schema: &Schema) -> usize {
    let width = |field: &FieldRef| match value_type(field.data_type()) {
        DataType::Boolean | DataType::Null => 1,
        other => other.primitive_width().unwrap_or(16),
    };
    schema.fields().iter().map(width).sum()
}

pub(super) fn summary(set: &ExecutionPlanMetricsSet) -> MetricBuilder<'_> {
    MetricBuilder::new(set).with_type(MetricType::Summary)
}

impl Metrics {
    pub fn register(set: &ExecutionPlanMetricsSet) -> Self {
        Self {
            rows: summary(set).output_rows(0),
            bytes: summary(set).output_bytes(0),
            compute: summary(set).elapsed_compute(0),
            compile: MetricBuilder::new(set).subset_time("compile_time", 0),
            set: set.clone(),
            spills: Arc::default(),
            overflow: Arc::default(),
            late_kernels: Arc::default(),
            byte_sources: Arc::default(),
        }
    }

    /// A node's rows are computed by a kernel further up, which reports back here.
    pub fn observer(&self, row_bytes: usize) -> Observer {
        let (metrics, fused) = (self.clone(), summary(&self.set).subset_time("fused_time", 0));
        Arc::new(move |rows: usize, elapsed: Duration| {
            metrics.rows.add(rows);
            metrics.bytes.add(rows * row_bytes);
            fused.add_duration(elapsed);
        })
    }

    /// Registers a count that `EXPLAIN ANALYZE` shows at every level of detail.
    pub fn counter(&self, name: impl Into<Cow<'static, str>>) -> Count {
        summary(&self.set).counter(name, 0)
    }

    pub fn set(&self) -> &ExecutionPlanMetricsSet {
        &self.set
    }

    pub fn scan_time(&self) -> Time {
        MetricBuilder::new(&self.set).subset_time("scan_time", 0)
    }

    pub fn add_step(&self, compiling: Duration, late_kernels: usize, overflow: usize) {
        self.compile.add_duration(compiling);
        for (name, counter, count) in [
            ("late_kernels", &self.late_kernels, late_kernels),
            ("overflow_bytes", &self.overflow, overflow),
        ] {
            if count > 0 {
                counter.get_or_init(|| self.counter(name)).add(count);
            }
        }
    }

    pub fn byte_sources(&self) -> &ByteSources {
        self.byte_sources.get_or_init(|| {
            let [device, host, files] =
                ["bytes_from_device", "bytes_from_host", "bytes_from_files"]
                    .map(|name| self.counter(name));
            ByteSources { device, host, files }
        })
    }

    /// The bytes that left the device, and what went on to disk.
    pub fn spills(&self) -> &(Count, SpillMetrics) {
        self.spills
            .get_or_init(|| (self.counter("offloaded_bytes"), SpillMetrics::new(&self.set, 0)))
    }
}
