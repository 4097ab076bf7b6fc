//! One copy of a table on the device, whose columns come and go one by one.
//!
//! Those of files are entries of the session's [store](crate::resident), which the copy favours. Those of
//! a memory table or a view have no file to be known by, and belong to the copy alone.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{exec_err, plan_err};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::{MemTable, provider_as_source};
use datafusion::error::Result;
use datafusion::logical_expr::{LogicalPlanBuilder, UNNAMED_TABLE};
use datafusion::physical_expr::{EquivalenceProperties, LexOrdering};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion_cuda_kernels::{Extent, Favour, Home, ResidentColumn};
use futures::future::BoxFuture;
use itertools::Itertools;
use parking_lot::Mutex;
use std::time::Instant;

use super::version::Version;
use crate::exec::{Loaded, Loading};
use crate::options::GpuOptions;
use crate::stock::{Plan, file_scan};

/// A column is held twice while it is cut into segments, and the memory of its first form comes free
/// only with that of the columns beside it. So a large table is read in passes over a few columns,
/// with about this many values each.
const VALUES_PER_PASS: usize = 1 << 28;

pub(super) type Columns = Vec<Option<ResidentColumn>>;

pub(super) struct Replica {
    pub rows: usize,
    pub eq_properties: EquivalenceProperties,
    pub version: Version,
    /// Whether its source gives its rows in the same order every time, so that it can load columns again.
    pub is_stable: bool,
    /// Whether its columns are in the store of files, where a later copy may find those that have not changed.
    pub is_of_files: bool,
    columns: Mutex<Vec<Kept>>,
}

#[derive(Default)]
struct Kept {
    /// Absent if it did not fit.
    extents: Option<(Vec<Extent>, Vec<Favour>)>,
    /// Its bytes when it was last loaded, or those at which it did not fit.
    bytes: usize,
    wanted_at: Option<Instant>,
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
            let mut replica = Self {
                rows: 0,
                eq_properties: EquivalenceProperties::new(schema.clone())
                    .with_constraints(table.constraints().cloned().unwrap_or_default()),
                version,
                is_stable: stable.is_some(),
                is_of_files: stable.as_ref().and_then(file_scan).is_some(),
                columns: Mutex::new((0..width).map(|_| Kept::default()).collect()),
            };
            let mut columns = vec![None; width];
            if let Some(plan) = stable {
                // Strings come last, as they tend to be the largest and the least read.
                let is_wide =
                    |index: usize| schema.field(index).data_type().primitive_width().is_none();
                let order =
                    (0..width).sorted_by_key(|index| (!wanted.contains(index), is_wide(*index)));
                for pass in order.collect_vec().chunks(columns_per_pass(&plan)) {
                    let is_wanted = pass.iter().map(|index| wanted.contains(index)).collect_vec();
                    let Some(loaded) =
                        load_stable(table, session, loading, pass, &is_wanted).await?
                    else {
                        (replica.is_stable, replica.is_of_files) = (false, false);
                        break;
                    };
                    replica.rows = loaded.rows;
                    replica.keep(pass.iter().copied(), loaded, &mut columns);
                }
                if replica.is_stable {
                    replica.eq_properties.add_orderings(
                        plan.output_ordering().filter(|_| has_one_source(&plan)).cloned(),
                    );
                    return Ok((replica, columns));
                }
            }
            let (plan, ordering) = any_scan(table, session).await?;
            replica.eq_properties.add_orderings(ordering);
            let is_wanted = (0..width).map(|index| wanted.contains(&index)).collect_vec();
            let loaded = loading.load(session.task_ctx(), plan, &is_wanted).await?;
            replica.rows = loaded.rows;
            replica.keep(0..width, loaded, &mut columns);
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
            let loaded =
                load_stable(table, session, loading, pass, &vec![true; pass.len()]).await?;
            let is_alike = |loaded: &Loaded| {
                loaded.rows == self.rows || loaded.columns.iter().all(Result::is_err)
            };
            let Some(loaded) = loaded.filter(is_alike) else {
                return exec_err!("its rows changed while a column was read again");
            };
            self.keep(pass.iter().copied(), loaded, columns);
        }
        Ok(())
    }

    fn keep(&self, indices: impl Iterator<Item = usize>, loaded: Loaded, columns: &mut Columns) {
        let mut all = self.columns.lock();
        for (index, loaded) in indices.zip(loaded.columns) {
            let kept = &mut all[index];
            (kept.bytes, kept.extents, columns[index]) = match loaded {
                Ok((column, favours)) => {
                    let bytes = column.bytes_in(Home::Device) + column.bytes_in(Home::Host);
                    (bytes, Some((column.extents().cloned().collect(), favours)), Some(column))
                }
                Err(bytes) => (bytes.max(kept.bytes), None, None),
            };
        }
    }

    /// Returns a column, unless some of it was evicted or it never fitted.
    pub fn column(&self, index: usize) -> Option<ResidentColumn> {
        ResidentColumn::of(self.columns.lock()[index].extents.as_ref()?.0.iter().cloned())
    }

    /// Records that a query wants a column, and returns when one last did.
    pub fn touch(&self, index: usize) -> Option<Instant> {
        self.column(index).iter().flat_map(ResidentColumn::entries).for_each(|entry| entry.touch());
        self.columns.lock()[index].wanted_at.replace(Instant::now())
    }

    pub fn width(&self) -> usize {
        self.eq_properties.schema().fields().len()
    }

    /// Returns the bytes that these columns take, or would at least if they were on the device.
    pub fn bytes_of(&self, columns: impl IntoIterator<Item = usize>) -> usize {
        let all = self.columns.lock();
        columns.into_iter().map(|index| all[index].bytes).sum()
    }

    /// Frees its columns, as soon as no query is reading them and no other copy favours them.
    pub fn clear(&self) {
        self.columns.lock().iter_mut().for_each(|kept| kept.extents = None);
    }
}

/// Returns a scan whose rows can be loaded in a fixed order, whichever columns it reads. That is the table's own
/// order too, if it declares one. Files are loaded by their paths, and the partitions of a memory table in turn.
fn stable_scan<'a>(
    table: &'a Arc<dyn TableProvider>,
    session: &'a dyn Session,
    columns: Option<&'a Vec<usize>>,
) -> BoxFuture<'a, Result<Option<Plan>>> {
    Box::pin(async move {
        if !table.is::<MemTable>() && !table.is::<ListingTable>()
            || table.schema().fields().is_empty()
        {
            return Ok(None);
        }
        let plan = table.scan(session, columns, &[], None).await?;
        // An order that was only inferred from the files' footers is not worth a merge, or a copy of its own.
        let has_order = match table.downcast_ref::<ListingTable>() {
            Some(table) => !table.options().file_sort_order.is_empty(),
            None => plan.output_ordering().is_some(),
        };
        let is_known = table.is::<MemTable>() || file_scan(&plan).is_some();
        Ok((is_known && (!has_order || has_one_source(&plan))).then_some(plan))
    })
}

/// Returns whether a scan has one file or one partition of a memory table, whose order a load then keeps.
fn has_one_source(plan: &Plan) -> bool {
    match file_scan(plan) {
        Some(scan) => scan
            .file_groups
            .iter()
            .flat_map(|group| group.iter())
            .map(|file| file.path())
            .all_equal(),
        None => plan.output_partitioning().partition_count() == 1,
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

/// Returns `None` if the table's rows cannot be read in a fixed order.
async fn load_stable(
    table: &Arc<dyn TableProvider>,
    session: &dyn Session,
    loading: Loading,
    columns: &[usize],
    is_wanted: &[bool],
) -> Result<Option<Loaded>> {
    let Some(plan) = stable_scan(table, session, Some(&columns.to_vec())).await? else {
        return Ok(None);
    };
    if file_scan(&plan).is_none() {
        return loading.load(session.task_ctx(), plan, is_wanted).await.map(Some);
    }
    let files = GpuOptions::of(session.config_options()).resident.clone();
    loading.fill(session.task_ctx(), plan, files, is_wanted).await
}
