//! The operators that an island's rows come from.

use std::sync::Arc;

use datafusion::datasource::physical_plan::{FileScanConfig, FileSource, ParquetSource};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion_cuda_kernels::{DeviceId, ParquetColumn, ResidentColumn};

use super::forecast::InputForecast;
use super::{ColumnUse, Demand, Details, Sort};
use crate::files::keys_of;
use crate::options::GpuOptions;
use crate::resident::{Outlook, ResidentFiles};
use crate::stock::{Plan, file_scan, is_read, parquet_scan};

/// Takes rows from the CPU. It keeps the order of an input that has one partition, or whose partitions it merges.
pub(crate) struct Upload {
    pub device: DeviceId,
    /// If the input is a Parquet scan, why the device does not decode it.
    pub cpu_decodes: Option<&'static str>,
    pub merge: Option<Sort>,
    pub residency: Option<Residency>,
}

/// Where a scan of files may keep their columns, and what it is expected to find there.
#[derive(Clone)]
pub(crate) struct Residency {
    pub files: Arc<ResidentFiles>,
    pub outlook: Outlook,
}

impl Residency {
    /// Returns `None` unless `scan` is one whose columns may be kept. `is_decoded` says that the device decodes them.
    pub fn of(
        scan: &Plan,
        device: DeviceId,
        is_decoded: bool,
        options: &GpuOptions,
    ) -> Option<Self> {
        let config = file_scan(scan).filter(|_| options.auto_cache)?;
        let (reading, columns) = keys_of(scan, device, is_decoded)?;
        let files = config.file_groups.iter().flat_map(|group| group.iter());
        let outlook = options.resident.outlook(&config.object_store_url, files, &reading, &columns);
        Some(Self { files: options.resident.clone(), outlook })
    }

    /// Returns whether the scan's rows come at no cost, now or on the runs that a load is for.
    pub fn is_expected(&self, demand: Demand) -> bool {
        self.outlook == Outlook::Resident
            || (self.outlook == Outlook::Loads && demand != Demand::Limited)
    }
}

/// Reads columns of a cached table.
pub(crate) struct CachedScan {
    pub columns: Vec<ResidentColumn>,
    pub rows: usize,
    pub details: Details,
}

/// Reads Parquet files, and decodes their pages on the device. It keeps order as an [`Upload`] does.
#[derive(Clone)]
pub(crate) struct ParquetScan {
    pub files: Files,
    pub columns: Vec<ParquetColumn>,
    pub rows: Option<usize>,
    pub merge: Option<Sort>,
    /// Whether it numbers its rows in a last column, for a [`LateFetch`](super::LateFetch).
    pub numbers_rows: bool,
    pub residency: Option<Residency>,
}

impl ParquetScan {
    pub fn new(files: Files, merge: Option<Sort>, residency: Option<Residency>) -> Self {
        let (forecast, schema) = (InputForecast::of(&files.0), files.0.schema());
        let columns = schema.fields().iter().enumerate().map(|(index, field)| ParquetColumn {
            data_type: field.data_type().clone(),
            forecast: forecast.columns[index],
            repeats: forecast.repeats[index],
            is_read_late: false,
        });
        Self {
            columns: columns.collect(),
            files,
            rows: forecast.rows,
            merge,
            numbers_rows: false,
            residency,
        }
    }

    /// Returns its columns as they are to be decoded for this use.
    pub fn columns_for(&self, usage: &ColumnUse) -> Vec<ParquetColumn> {
        let column = |(index, column): (usize, &ParquetColumn)| ParquetColumn {
            is_read_late: usage.is_read_rarely(index),
            ..column.clone()
        };
        self.columns.iter().enumerate().map(column).collect()
    }
}

/// A `DataSourceExec` over Parquet files that the device can stand in for.
#[derive(Clone)]
pub(crate) struct Files(pub Plan);

impl Files {
    /// Fails with why DataFusion must decode them, or with `None` if it is no Parquet scan.
    pub fn of(node: &Plan, decodes_parquet: bool) -> Result<Self, Option<&'static str>> {
        let (_, source) = parquet_scan(node).ok_or(None)?;
        let (options, schema) = (source.table_parquet_options(), source.table_schema());
        let mut columns = source.projection().into_iter().flat_map(|columns| columns.iter());
        Err(Some(if !decodes_parquet {
            "gpu.decode_parquet is false"
        } else if options.crypto.file_decryption.is_some() || options.crypto.factory_id.is_some() {
            "the files are encrypted"
        } else if !schema.virtual_columns().is_empty() {
            "the scan has a virtual column"
        } else if !columns.all(|column| is_read(&column.expr, schema)) {
            "the scan computes a column"
        } else if options.global.pushdown_filters && source.filter().is_some() {
            "the scan filters rows"
        } else {
            return Ok(Self(node.clone()));
        }))
    }

    pub fn config(&self) -> &FileScanConfig {
        parquet_scan(&self.0).expect("it was checked").0
    }

    pub fn source(&self) -> &ParquetSource {
        parquet_scan(&self.0).expect("it was checked").1
    }

    pub fn is_ordered(&self) -> bool {
        self.0.output_partitioning().partition_count() == 1
    }
}
