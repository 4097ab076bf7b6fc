//! Drops the copies that a statement makes stale. This frees their memory at once, and covers the
//! kinds of table whose changes a [version](super::version) cannot see. It drops DataFusion's listings of
//! the folders too, or the next query would miss the new files.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::datasource::listing::{ListingTable, ListingTableUrl};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::LogicalPlan;

use super::CachedTable;
use super::sources::tables_under;
use crate::files::forget_listings;
use datafusion::catalog::Session;
use datafusion::common::{DFSchema, plan_err};
use datafusion::logical_expr::EmptyRelation;
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;

/// Tables, and the files or folders that they or a `COPY` are in.
#[derive(Clone, Default)]
pub(crate) struct Writes {
    tables: Vec<Arc<dyn TableProvider>>,
    places: Vec<ListingTableUrl>,
}

/// Invalidates when it is dropped, as a write that failed may have done part of its work.
pub(crate) struct WriteInProgress(Writes, Arc<RuntimeEnv>);

impl Writes {
    /// `None` if the statement only reads.
    pub fn of(plan: &LogicalPlan) -> Result<Option<Self>> {
        let mut written = Self::default();
        match plan {
            LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => return Self::of(plan.inputs()[0]),
            LogicalPlan::Dml(statement) => {
                source_as_provider(&statement.target).iter().for_each(|table| written.add(table));
            }
            LogicalPlan::Copy(copy) => {
                written.places.push(ListingTableUrl::parse(&copy.output_url)?);
            }
            _ => return Ok(None),
        }
        Ok(Some(written))
    }

    pub fn in_progress(self, runtime: Arc<RuntimeEnv>) -> WriteInProgress {
        WriteInProgress(self, runtime)
    }

    /// The stores that it writes files to.
    pub fn stores(&self) -> impl Iterator<Item = ObjectStoreUrl> {
        self.places.iter().map(ListingTableUrl::object_store)
    }

    /// Adds `table`, and all that it reads if it is a view.
    fn add(&mut self, table: &Arc<dyn TableProvider>) {
        for table in tables_under(table) {
            let paths = table.downcast_ref().into_iter().flat_map(ListingTable::table_paths);
            self.places.extend(paths.cloned());
            self.tables.push(table);
        }
    }

    fn overlaps(&self, other: &Self) -> bool {
        let is_within = |inner: &ListingTableUrl, outer: &ListingTableUrl| {
            inner.object_store() == outer.object_store()
                && inner.prefix().prefix_matches(outer.prefix())
        };
        itertools::iproduct!(&self.tables, &other.tables)
            .any(|(written, other)| Arc::ptr_eq(written, other))
            || itertools::iproduct!(&self.places, &other.places)
                .any(|(written, other)| is_within(written, other) || is_within(other, written))
    }
}

impl WriteInProgress {
    pub fn invalidate(&self) {
        self.0.places.iter().for_each(|place| forget_listings(&self.1, place.prefix()));
        for table in CachedTable::all() {
            let mut read = Writes::default();
            read.add(&table.source);
            if self.0.overlaps(&read) {
                table.invalidate();
            }
        }
    }
}

impl Drop for WriteInProgress {
    fn drop(&mut self) {
        self.invalidate();
    }
}

/// What `async_trait` would return. Under that macro's bounds, rustc takes some ten seconds a method
/// to show that a future which holds a logical plan is `Send`, so such methods are written without it.
pub(crate) type Planning<'a> = BoxFuture<'a, Result<Arc<dyn ExecutionPlan>>>;

/// Marks the empty relation that [`are_heard_of`] plans.
const PROBE: &str = "gpu.probe";

/// Returns whether the session's statements pass through our planner, which reports its writes. A user's planner
/// may wrap ours, so this plans something that only ours refuses.
pub(super) fn are_heard_of(session: &dyn Session) -> BoxFuture<'_, Result<bool>> {
    Box::pin(async move {
        let schema =
            DFSchema::new_with_metadata(Vec::new(), [(PROBE.into(), String::new())].into())?;
        let probe = LogicalPlan::EmptyRelation(EmptyRelation {
            produce_one_row: false,
            schema: schema.into(),
        });
        let planned = session.query_planner().create_physical_plan(&probe, session).await;
        Ok(planned.is_err_and(|why| why.message().contains(PROBE)))
    })
}

pub(crate) fn refuse_probe(plan: &LogicalPlan) -> Result<()> {
    match plan {
        LogicalPlan::EmptyRelation(empty) if empty.schema.metadata().contains_key(PROBE) => {
            plan_err!("{PROBE}")
        }
        _ => Ok(()),
    }
}
