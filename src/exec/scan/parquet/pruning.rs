//! Finds the rows of a file that a scan must read, by the same tests as DataFusion's own scan.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use datafusion::common::exec_err;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::ParquetFileMetrics;
use datafusion::datasource::physical_plan::parquet::{
    BloomFilterStatistics, PagePruningAccessPlanFilter, ParquetAccessPlan, ParquetRowSelection,
    RowGroupAccess, RowGroupAccessPlanFilter,
};
use datafusion::error::Result;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::arrow::{ParquetRecordBatchStreamBuilder, parquet_column};
use datafusion::parquet::file::metadata::{
    PageIndexPolicy, ParquetMetaDataReader, RowGroupMetaData,
};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr_common::physical_expr::snapshot_generation;
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use itertools::Itertools;

use super::file::Readers;
use crate::plan::Files;

pub(super) struct Pruner {
    files: Files,
    /// The scan's predicate, adapted to the file.
    predicate: Option<PhysicalExprRef>,
    /// The state of its dynamic filters when the file was opened.
    generation: Option<u64>,
    metrics: ParquetFileMetrics,
}

impl Pruner {
    pub fn new(
        files: Files,
        predicate: Option<PhysicalExprRef>,
        metrics: ParquetFileMetrics,
    ) -> Self {
        Self { files, generation: predicate.as_ref().map(snapshot_generation), predicate, metrics }
    }

    /// Returns the row groups that are left, each with its ranges of rows. It adds the page index to
    /// `metadata` if it reads that.
    pub async fn prune(
        &self,
        readers: &Readers,
        metadata: &mut ArrowReaderMetadata,
    ) -> Result<Vec<(usize, Vec<Range<usize>>)>> {
        let (config, options) =
            (self.files.config(), &self.files.source().table_parquet_options().global);
        let (footer, schema, metrics) =
            (metadata.metadata().clone(), metadata.schema().clone(), &self.metrics);
        let groups = footer.row_groups();
        if groups.iter().any(|group| u32::try_from(group.num_rows()).is_err()) {
            return exec_err!("a row group claims a negative number of rows, or over {}", u32::MAX);
        }
        let mut kept = RowGroupAccessPlanFilter::new(providers_plan(&readers.file, groups)?);
        if let Some(range) = &readers.file.range {
            kept.prune_by_range(groups, range);
        }

        let test = self.test(metadata);
        match test.as_ref().filter(|_| options.pruning) {
            Some(test) => {
                kept.prune_by_statistics(&schema, metadata.parquet_schema(), groups, test, metrics)
            }
            None => {
                metrics.row_groups_pruned_statistics.add_matched(kept.remaining_row_group_count())
            }
        }
        match test.as_ref().filter(|_| options.bloom_filter_on_read && !kept.is_empty()) {
            Some(test) => {
                let filters = self.bloom_filters(readers, metadata, test, &kept).await?;
                kept.prune_by_bloom_filters(test, metrics, &filters);
            }
            None => {
                metrics.row_groups_pruned_bloom_filter.add_matched(kept.remaining_row_group_count())
            }
        }
        if let Some(limit) = config.limit.filter(|_| !config.preserve_order) {
            kept.prune_by_limit(limit, groups, metrics);
        }

        let is_indexed = |index: usize| {
            groups[index].columns().iter().any(|chunk| chunk.column_index_offset().is_some())
        };
        let may_gain = options.enable_page_index
            && kept
                .row_group_indexes()
                .any(|index| !kept.is_fully_matched()[index] && is_indexed(index));
        let mut plan = kept.build();
        let pages = self.predicate.as_ref().filter(|_| may_gain);
        let pages =
            pages.map(|predicate| PagePruningAccessPlanFilter::new(predicate, schema.clone()));
        if let Some(pages) = pages.filter(|pages| pages.filter_number() > 0) {
            add_page_index(readers, metadata).await?;
            plan = pages.prune_plan_with_page_index(
                plan,
                &schema,
                metadata.parquet_schema(),
                metadata.metadata(),
                metrics,
            );
        }
        let ranges =
            plan.inner().iter().zip(groups).map(|(access, group)| row_ranges(access, group));
        let ranges: Vec<_> = ranges.try_collect()?;
        Ok(ranges.into_iter().enumerate().filter(|(_, ranges)| !ranges.is_empty()).collect())
    }

    /// Returns whether a dynamic filter has tightened since the file was opened, and now rules out a row group.
    pub fn rules_out(&self, metadata: &ArrowReaderMetadata, index: usize) -> bool {
        let has_changed = self.predicate.as_ref().map(snapshot_generation) != self.generation;
        let Some(test) = has_changed.then(|| self.test(metadata)).flatten() else { return false };
        let mut kept = RowGroupAccessPlanFilter::new(ParquetAccessPlan::new_all(1));
        let group = slice::from_ref(metadata.metadata().row_group(index));
        // The row group has been counted already.
        let unseen = ParquetFileMetrics::new(0, "", &ExecutionPlanMetricsSet::new());
        kept.prune_by_statistics(
            metadata.schema(),
            metadata.parquet_schema(),
            group,
            &test,
            &unseen,
        );
        let is_out = kept.remaining_row_group_count() == 0;
        self.metrics.row_groups_pruned_dynamic_filter.add(is_out.into());
        is_out
    }

    fn test(&self, metadata: &ArrowReaderMetadata) -> Option<Arc<PruningPredicate>> {
        PruningPredicateBuilder::new()
            .with_file_schema(metadata.schema().clone())
            .with_max_in_list_size(self.files.source().max_in_list_size())
            .build(self.predicate.clone()?)
    }

    /// Reads the filters of the columns that `test` compares with literals. One that cannot be read prunes nothing.
    async fn bloom_filters(
        &self,
        readers: &Readers,
        metadata: &ArrowReaderMetadata,
        test: &PruningPredicate,
        kept: &RowGroupAccessPlanFilter,
    ) -> Result<Vec<BloomFilterStatistics>> {
        let mut all = vec![BloomFilterStatistics::new(); metadata.metadata().num_row_groups()];
        let mut reader =
            ParquetRecordBatchStreamBuilder::new_with_metadata(readers.take()?, metadata.clone());
        for name in test.literal_columns() {
            let Some((leaf, _)) =
                parquet_column(metadata.parquet_schema(), metadata.schema(), &name)
            else {
                continue;
            };
            let column = metadata.parquet_schema().column(leaf);
            for index in kept.row_group_indexes() {
                match reader.get_row_group_column_bloom_filter(index, leaf).await {
                    Ok(Some(filter)) => all[index].insert(
                        &name,
                        filter,
                        column.physical_type(),
                        column.type_length(),
                    ),
                    Ok(None) => {}
                    Err(_) => self.metrics.predicate_evaluation_errors.add(1),
                }
            }
        }
        Ok(all)
    }
}

/// Returns the rows that the table's provider has chosen, as one with deletion vectors does.
fn providers_plan(
    file: &PartitionedFile,
    groups: &[RowGroupMetaData],
) -> Result<ParquetAccessPlan> {
    match (file.extensions.get::<ParquetAccessPlan>(), file.extensions.get::<ParquetRowSelection>())
    {
        (None, None) => Ok(ParquetAccessPlan::new_all(groups.len())),
        (Some(plan), None) if plan.len() == groups.len() => Ok(plan.clone()),
        (Some(plan), None) => {
            exec_err!(
                "its ParquetAccessPlan has {} row groups, but it has {}",
                plan.len(),
                groups.len()
            )
        }
        (None, Some(rows)) => {
            ParquetAccessPlan::try_new_from_overall_row_selection(rows.selection().clone(), groups)
        }
        (Some(_), Some(_)) => {
            exec_err!("it has both a ParquetAccessPlan and a ParquetRowSelection")
        }
    }
}

pub(super) async fn add_page_index(
    readers: &Readers,
    metadata: &mut ArrowReaderMetadata,
) -> Result<()> {
    let footer = metadata.metadata();
    if footer.column_index().is_none() || footer.offset_index().is_none() {
        let mut loader = ParquetMetaDataReader::new_with_metadata(footer.as_ref().clone())
            .with_page_index_policy(PageIndexPolicy::Optional);
        let mut reader = readers.take()?;
        loader.load_page_index(&mut reader).await?;
        readers.put_back(reader);
        let options = ArrowReaderOptions::new().with_schema(metadata.schema().clone());
        *metadata = ArrowReaderMetadata::try_new(Arc::new(loader.finish()?), options)?;
    }
    Ok(())
}

fn row_ranges(access: &RowGroupAccess, group: &RowGroupMetaData) -> Result<Vec<Range<usize>>> {
    let (rows, mut ranges) = (group.num_rows() as usize, Vec::new());
    match access {
        RowGroupAccess::Skip => {}
        RowGroupAccess::Scan => ranges.push(0..rows),
        RowGroupAccess::Selection(selection) => {
            let mut end = 0;
            for selector in selection.iter() {
                ranges.extend((!selector.skip).then_some(end..end + selector.row_count));
                end += selector.row_count;
            }
            if end != rows {
                return exec_err!("a selection of {end} rows is for a row group of {rows}");
            }
        }
    }
    ranges.retain(|range| !range.is_empty());
    Ok(ranges)
}
