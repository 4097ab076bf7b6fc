//! Tells whether the data under a cached table has changed, whoever changed it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use datafusion::arrow::array::Array;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::MemTable;
use datafusion::datasource::listing::ListingTable;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::ObjectMeta;
use datafusion::object_store::path::Path;
use futures::future::BoxFuture;

use super::sources::tables_under;
use crate::exec::blocking;
use crate::resident::Stamp;
use crate::stock::file_scan;

/// What a copy was made from.
pub(super) struct Version {
    /// Each table under the cached one that can be watched.
    tables: Vec<(Arc<dyn TableProvider>, Contents)>,
    settings: ReadSettings,
}

/// The session's settings that change what the same files and expressions give.
#[derive(PartialEq)]
struct ReadSettings {
    time_zone: Option<String>,
    has_header: bool,
    newlines_in_values: bool,
}

impl ReadSettings {
    fn of(session: &dyn Session) -> Self {
        let config = session.config_options();
        Self {
            time_zone: config.execution.time_zone.clone(),
            has_header: config.catalog.has_header,
            newlines_in_values: config.catalog.newlines_in_values,
        }
    }
}

#[derive(PartialEq)]
enum Contents {
    /// DataFusion caches a folder's listing, and still reads what a listed file has been overwritten with.
    /// So a local file has its stamp too.
    Files(BTreeMap<Path, (ObjectMeta, Option<Stamp>)>),
    /// The rows and the columns of each batch of a memory table.
    Batches(Vec<(usize, Vec<ArrayIdentity>)>),
}

/// Arrays never change. A weak pointer lets the data go, and keeps the address from being reused.
struct ArrayIdentity(Weak<dyn Array>);

impl PartialEq for ArrayIdentity {
    fn eq(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0)
    }
}

impl Version {
    /// Must come before the rows are read, so that a change in between counts as a later one.
    pub async fn of(table: &Arc<dyn TableProvider>, session: &dyn Session) -> Result<Self> {
        let mut watched = Vec::new();
        for table in tables_under(table) {
            if table.get_logical_plan().is_some() {
                continue;
            }
            let contents = contents_of(&table, session).await?;
            // Any other provider that reads no files shows nothing to compare.
            let has_no_files = matches!(&contents, Contents::Files(files) if files.is_empty());
            if !has_no_files || table.is::<ListingTable>() {
                watched.push((table, contents));
            }
        }
        Ok(Self { tables: watched, settings: ReadSettings::of(session) })
    }

    /// A table that can no longer be listed counts as changed.
    pub async fn is_current(&self, session: &dyn Session) -> bool {
        for (table, contents) in &self.tables {
            if !contents_of(table, session).await.is_ok_and(|now| now == *contents) {
                return false;
            }
        }
        self.settings == ReadSettings::of(session)
    }
}

fn contents_of<'a>(
    table: &'a Arc<dyn TableProvider>,
    session: &'a dyn Session,
) -> BoxFuture<'a, Result<Contents>> {
    Box::pin(async move {
        if let Some(table) = table.downcast_ref::<MemTable>() {
            return Ok(batches_of(table).await);
        }
        // The files are those of stock's own plan, whatever kind of table lists them.
        let mut files = BTreeMap::new();
        table.scan(session, None, &[], None).await?.apply(|node| {
            if let Some(scan) = file_scan(node) {
                let is_local = scan.object_store_url == ObjectStoreUrl::local_filesystem();
                let listed = scan.file_groups.iter().flat_map(|group| group.iter());
                files.extend(
                    listed.map(|file| (file.path().clone(), (file.object_meta.clone(), is_local))),
                );
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        let stamped = files.into_iter().map(|(path, (listed, is_local))| {
            let stamp = is_local.then(|| Stamp::of(&path)).flatten();
            (path, (listed, stamp))
        });
        blocking(|| Ok(Contents::Files(stamped.collect()))).await
    })
}

async fn batches_of(table: &MemTable) -> Contents {
    let mut batches = Vec::new();
    for partition in &table.batches {
        batches.extend(partition.read().await.iter().map(|batch| {
            let columns = batch.columns().iter().map(|array| ArrayIdentity(Arc::downgrade(array)));
            (batch.num_rows(), columns.collect())
        }));
    }
    Contents::Batches(batches)
}
