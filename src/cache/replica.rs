//! One copy of a table on the device, whose columns come and go one by one.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{exec_err, plan_err};
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlanBuilder, UNNAMED_TABLE};
use datafusion::physical_expr::{EquivalenceProperties, LexOrdering};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion_cuda_kernels::{CacheEntry, CachedColumn};
use futures::future::BoxFuture;
use itertools::Itertools;
use parking_lot::Mutex;

use super::stable_scan::stable_scan;
use super::version::Version;
use crate::exec::{Loaded, Loading};
use crate::stock::{Plan, file_scan};

/// A column is held twice while it is cut into segments, and the memory of its first form comes free
/// only with that of the columns beside it. So a large table is read in passes over a few columns,
/// with about this many values each.
const VALUES_PER_PASS: usize = 1 << 28;

pub(super) type Columns = Vec<Option<Arc<CachedColumn>>>;

pub(super) struct Replica {
    pub rows: usize,
    pub segment_rows: usize,
    pub eq_properties: EquivalenceProperties,
    pub version: Version,
    /// Whether its rows are in the order of a [`stable_scan`], so that it can load columns again.
    pub is_stable: bool,
    pub entries: Vec<Arc<CacheEntry>>,
    /// Each column's bytes when it was last loaded, or those at which it did not fit.
    sizes: Mutex<Vec<usize>>,
}

impl Replica {
    /// Loads as many of the table's columns as fit, those in `wanted` before the others. It returns
    /// them too, so that they cannot be evicted before they are used.
    pub fn load<'a>(
        table: &'a Arc<dyn TableProvider>,
        schema: SchemaRef,
        session: &'a dyn Session,
        loading: Loading,
        wanted: &'a [usize],
    ) -> BoxFuture<'a, Result<(Self, Columns)>> {
        Box::pin(async move {
            let (version, width) = (Version::of(table, session).await?, schema.fields().len());
            let stable = stable_scan(table, session, None).await?;
            let (is_stable, (plan, ordering)) = match stable {
                Some(plan) => (true, (plan.clone(), plan.output_ordering().cloned())),
                None => (false, any_scan(table, session).await?),
            };
            let mut eq_properties = EquivalenceProperties::new(schema.clone());
            eq_properties.add_orderings(ordering);
            let mut replica = Self {
                rows: 0,
                segment_rows: loading.segment_rows,
                eq_properties: eq_properties
                    .with_constraints(table.constraints().cloned().unwrap_or_default()),
                version,
                is_stable,
                entries: (0..width).map(|_| CacheEntry::new(loading.settings.device)).collect(),
                sizes: Mutex::new(vec![0; width]),
            };

            // Strings come last, as they tend to be the largest and the least read.
            let is_wide =
                |index: usize| schema.field(index).data_type().primitive_width().is_none();
            let order = (0..width)
                .sorted_by_key(|index| (!wanted.contains(index), is_wide(*index)))
                .collect_vec();
            let at_once = if is_stable { columns_per_pass(&plan) } else { usize::MAX };
            let mut columns = vec![None; width];
            if at_once >= width {
                let is_wanted = (0..width).map(|index| wanted.contains(&index)).collect_vec();
                let loaded = loading.load(session.task_ctx(), plan, &is_wanted).await?;
                replica.rows = loaded.rows;
                replica.keep(0..width, loaded, &mut columns);
                return Ok((replica, columns));
            }
            for pass in order.chunks(at_once) {
                let loaded = load_stable(table, session, loading, pass).await?;
                replica.rows = loaded.rows;
                replica.keep(pass.iter().copied(), loaded, &mut columns);
            }
            Ok((replica, columns))
        })
    }

    /// Loads the `missing` columns again, and adds those that fit to `columns`. It must be stable.
    pub async fn reload(
        &self,
        table: &Arc<dyn TableProvider>,
        session: &dyn Session,
        loading: Loading,
        missing: &[usize],
        columns: &mut Columns,
    ) -> Result<()> {
        for pass in missing.chunks((VALUES_PER_PASS / self.rows.max(1)).max(1)) {
            let loaded = load_stable(
                table,
                session,
                Loading { segment_rows: self.segment_rows, ..loading },
                pass,
            )
            .await?;
            if loaded.rows != self.rows {
                return exec_err!("its rows changed while a column was read again");
            }
            self.keep(pass.iter().copied(), loaded, columns);
        }
        Ok(())
    }

    fn keep(&self, indices: impl Iterator<Item = usize>, loaded: Loaded, columns: &mut Columns) {
        let mut sizes = self.sizes.lock();
        for (index, column) in indices.zip(loaded.columns) {
            sizes[index] =
                column.as_ref().map_or_else(|&bytes| bytes.max(sizes[index]), CachedColumn::bytes);
            columns[index] = column.ok().map(Arc::new);
            self.entries[index].set(columns[index].clone());
        }
    }

    /// Returns the bytes that these columns take, or would at least if they were on the device.
    pub fn bytes_of(&self, columns: impl IntoIterator<Item = usize>) -> usize {
        let sizes = self.sizes.lock();
        columns.into_iter().map(|index| sizes[index]).sum()
    }

    /// Frees its columns, as soon as no query is reading them.
    pub fn clear(&self) {
        self.entries.iter().for_each(|entry| entry.set(None));
    }
}

/// Plans the table as a query would, and returns that with the order that it keeps.
async fn any_scan(
    table: &Arc<dyn TableProvider>,
    session: &dyn Session,
) -> Result<(Plan, Option<LexOrdering>)> {
    let scan = LogicalPlanBuilder::scan(UNNAMED_TABLE, provider_as_source(table.clone()), None)?;
    let plan = session.create_physical_plan(&scan.build()?).await?;
    if plan.boundedness().is_unbounded() {
        return plan_err!("an unbounded stream cannot be cached");
    }
    Ok(match plan.output_ordering().cloned() {
        Some(ordering) => {
            (Arc::new(SortPreservingMergeExec::new(ordering.clone(), plan)), Some(ordering))
        }
        None => (plan, None),
    })
}

/// Each pass over a file in a row format would parse all of it.
fn columns_per_pass(plan: &Plan) -> usize {
    let is_columnar =
        file_scan(plan).is_none_or(|scan| scan.file_source().file_type() == "parquet");
    let statistics = StatisticsContext::new()
        .compute(plan.as_ref(), &StatisticsArgs::new())
        .ok()
        .filter(|_| is_columnar);
    let rows = statistics.and_then(|statistics| statistics.num_rows.get_value().copied());
    rows.map_or(usize::MAX, |rows| (VALUES_PER_PASS / rows.max(1)).max(1))
}

async fn load_stable(
    table: &Arc<dyn TableProvider>,
    session: &dyn Session,
    loading: Loading,
    columns: &[usize],
) -> Result<Loaded> {
    let Some(plan) = stable_scan(table, session, Some(&columns.to_vec())).await? else {
        return exec_err!("its files changed while it was read");
    };
    loading.load(session.task_ctx(), plan, &vec![true; columns.len()]).await
}
