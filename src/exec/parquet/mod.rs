//! `GpuParquetScanExec`, which reads Parquet files and decodes their pages on the device.
//!
//! It stands for a `DataSourceExec`, and repeats that node's steps from their public parts:
//!
//! | File | Step |
//! |---|---|
//! | `file` | Reads a footer, and adapts the scan's columns and predicate to the file's schema |
//! | `pruning` | Drops row groups and pages by range, statistics, Bloom filters and the page index |
//! | `order` | Puts first the files and row groups that a top-k, a minimum or a maximum wants |
//! | `column`, `nested` | Decides whether the device or the `parquet` crate decodes a column of a file |
//! | `row_group` | Fetches the wanted pages |
//! | `reading` | Does all that for several files at once, and cuts the rows into batches |
//! | `row_log` | Numbers the rows, for a top-k that reads some columns late |
//!
//! The decoder itself is in the `parquet` module of `kernels/`.

mod column;
mod file;
mod nested;
mod order;
mod pruning;
mod reading;
mod row_group;
mod row_log;
mod selectivity;

use std::sync::Arc;

use datafusion::datasource::physical_plan::{FileScanConfig, FileSource, ParquetSource};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use datafusion_cuda_kernels::{
    Expr, LibraryPart, ParquetColumn, ParquetDecoder, Pipeline, leaf_count, narrowed, value_type,
};
use futures::TryStreamExt;
use itertools::Itertools;

use super::forecast::InputForecast;
use super::merge::{merged, shown};
use super::output::generate;
use super::{Details, Execution, Operator, PipelineStream, Settings, Sort};
use crate::files::checked_parquet_scan;
use crate::lower::{is_read, parquet_scan, scan_of_columns, scan_of_partition};
pub(super) use reading::decoded;
pub(super) use row_log::RowLog;

/// A scan that only reads columns. It keeps the order of one that has one partition, or whose
/// partitions it merges.
pub(crate) struct ParquetScan {
    files: Files,
    columns: Vec<ParquetColumn>,
    pub(super) rows: Option<usize>,
    pub(super) merge: Option<Sort>,
}

/// A `DataSourceExec` over Parquet files that the device can stand in for.
#[derive(Clone)]
pub(super) struct Files(Arc<dyn ExecutionPlan>);

impl Files {
    /// Fails with why DataFusion must decode them, or with `None` if it is no Parquet scan.
    pub fn of(
        node: &Arc<dyn ExecutionPlan>,
        settings: Settings,
    ) -> Result<Self, Option<&'static str>> {
        let (_, source) = parquet_scan(node).ok_or(None)?;
        let (options, schema) = (source.table_parquet_options(), source.table_schema());
        let mut columns = source.projection().into_iter().flat_map(|columns| columns.iter());
        Err(Some(if !settings.decodes_parquet {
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

    /// A cluster's executor, or a planner of the user's own, has not added our checks to the plan.
    fn checked(&self, execution: &Execution) -> Self {
        let checked = checked_parquet_scan(&self.0, &execution.task.runtime_env());
        Self(checked.unwrap_or_else(|| self.0.clone()))
    }

    fn config(&self) -> &FileScanConfig {
        parquet_scan(&self.0).expect("it was checked").0
    }

    fn source(&self) -> &ParquetSource {
        parquet_scan(&self.0).expect("it was checked").1
    }

    fn is_ordered(&self) -> bool {
        self.0.output_partitioning().partition_count() == 1
    }
}

impl ParquetScan {
    /// Fails as [`Files::of`] does.
    pub fn new(
        node: &Arc<dyn ExecutionPlan>,
        settings: Settings,
        merge: Option<Sort>,
    ) -> Result<Self, Option<&'static str>> {
        let (files, forecast, schema) =
            (Files::of(node, settings)?, InputForecast::of(node), node.schema());
        let is_read_late = selectivity::late_columns(node, files.source().filter());
        let columns = schema.fields().iter().enumerate().map(|(index, field)| ParquetColumn {
            data_type: field.data_type().clone(),
            forecast: forecast.columns[index],
            repeats: forecast.repeats[index],
            is_read_late: is_read_late[index],
        });
        Ok(Self { files, columns: columns.collect(), rows: forecast.rows, merge })
    }

    /// Returns a log for one run that does not read the `late` columns.
    pub(super) fn log(&self, late: Vec<usize>, execution: &Execution) -> RowLog {
        RowLog::new(self.files.checked(execution), late)
    }
}

impl Operator for ParquetScan {
    fn name(&self) -> &'static str {
        "GpuParquetScanExec"
    }

    fn details(&self) -> Details {
        let (config, schema) = (self.files.config(), self.files.0.schema());
        let files =
            config.file_groups.iter().flat_map(|group| group.iter()).map(|file| file.path());
        let files = files.unique().collect_vec();
        let more = files.len().saturating_sub(1);
        let names = |is_wanted: fn(&ParquetColumn) -> bool| {
            let fields = schema.fields().iter().zip(&self.columns);
            let names = fields
                .filter(|(_, column)| is_wanted(column))
                .map(|(field, _)| field.name())
                .join(", ");
            if names.is_empty() { names } else { format!("[{names}]") }
        };
        vec![
            ("file", files.first().map(ToString::to_string).unwrap_or_default()),
            ("more_files", if more > 0 { more.to_string() } else { String::new() }),
            ("projection", names(|_| true)),
            ("decoded_late", names(ParquetColumn::is_paged)),
            shown(self.merge.as_ref()),
            ("limit", config.limit.map(|limit| limit.to_string()).unwrap_or_default()),
            (
                "pruned_by",
                self.files.source().filter().map(|filter| filter.to_string()).unwrap_or_default(),
            ),
        ]
    }

    fn span_of(&self, column: usize) -> Option<f64> {
        self.columns[column].forecast.span()
    }

    fn library_parts(&self) -> &'static [LibraryPart] {
        &[LibraryPart::Parquet]
    }

    fn execute(self: Arc<Self>, execution: Execution) -> PipelineStream {
        // A top-k's log must find the same versions of the files as its scan.
        let files = match &execution.row_log {
            Some(log) => log.files.clone(),
            None => self.files.checked(&execution),
        };
        let Some(order) = &self.merge else { return self.read(execution, files) };
        merged(&execution, order, files.config().file_groups.len(), |mut execution, index| {
            execution.asked.best_first = None;
            self.clone().read(execution, Files(scan_of_partition(&files.0, index)))
        })
    }
}

impl ParquetScan {
    fn read(self: Arc<Self>, mut execution: Execution, files: Files) -> PipelineStream {
        let mut columns =
            selectivity::after_runtime_filters(&self.columns, &execution.asked.runtime_filters);
        let restored = narrow(&mut columns, &execution.asked.unread);
        let log = execution.row_log.clone();
        let early = log.as_ref().map(|log| leave_out(&mut columns, &log.late));
        let (early, padded) = early.unzip();
        if let Some((early, best_first)) = early.as_ref().zip(execution.asked.best_first.as_mut()) {
            best_first.column = early.partition_point(|&own| own < best_first.column);
        }
        let finish = move |rows: Pipeline, bundle: usize| {
            let rows = padded.iter().chain(&restored).fold(rows, |rows, all| rows.project(all));
            match log.as_ref().map(|log| log.number(bundle, rows.max_len())) {
                Some(first) => rows.with_row_numbers(first),
                None => rows,
            }
        };
        let decoder = Arc::new(ParquetDecoder::new(&columns));
        generate(move |mut output| async move {
            let (expected, uploaded) =
                (self.rows.unwrap_or(0), execution.metrics.counter("uploaded_bytes"));
            let files = match early {
                Some(early) => Files(scan_of_columns(&files.0, &early)?),
                None => files,
            };
            let with_bundle = |_: &_, (bundle, _), batch| Ok((bundle, batch));
            let mut batches = decoded(&execution, files, decoder.clone(), expected, with_bundle)?;
            let mut total = 0;
            while let Some((bundle, batch)) = batches.try_next().await? {
                total += batch.rows;
                execution.note_source_rows(total);
                uploaded.add(batch.sent_bytes);
                let decoder = decoder.clone();
                let rows =
                    execution.on_device(move |stream| decoder.pipeline(stream, batch)).await?;
                output.one(finish(rows, bundle).followed_by(expected.saturating_sub(total))).await;
            }
            Ok(())
        })
    }
}

/// Removes the `late` ones from `columns`. Returns the numbers of the others, and the projection that puts
/// nulls in the gaps.
fn leave_out(columns: &mut Vec<ParquetColumn>, late: &[usize]) -> (Vec<usize>, Vec<Expr>) {
    let (mut early, mut padded) = (Vec::new(), Vec::new());
    for (index, column) in std::mem::take(columns).into_iter().enumerate() {
        let data_type = value_type(&column.data_type);
        if late.contains(&index) {
            padded.push(Expr::null(data_type));
        } else {
            padded.push(Expr::input(early.len(), data_type).expect("the type was checked"));
            early.push(index);
            columns.push(column);
        }
    }
    (early, padded)
}

/// Drops from the types of `columns` the fields that have only `unread` leaves. Returns the projection that
/// gives the columns their types back, if any has changed.
fn narrow(columns: &mut [ParquetColumn], unread: &[(usize, usize)]) -> Option<Vec<Expr>> {
    unread.first()?;
    let restored = columns.iter_mut().enumerate().map(|(index, column)| {
        let is_read =
            (0..leaf_count(&column.data_type)).map(|leaf| !unread.contains(&(index, leaf)));
        let (narrow, has_leaf) = narrowed(&column.data_type, &is_read.collect_vec());
        let input = Expr::input(index, &narrow).expect("its wider type was checked");
        input.widened(&std::mem::replace(&mut column.data_type, narrow), &has_leaf)
    });
    Some(restored.collect())
}
