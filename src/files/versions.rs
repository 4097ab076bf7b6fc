//! Holds a scan to one version of each file.
//!
//! A scan reads a file in many requests, and DataFusion opens it anew for each. If another program
//! replaces the file meanwhile, the columns of one row may come from different files.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::object_store::path::Path;
use datafusion::object_store::{
    Error, GetOptions, GetResult, GetResultPayload, OBJECT_STORE_COALESCE_DEFAULT, ObjectMeta,
    ObjectStore, ObjectStoreExt, Result, coalesce_ranges,
};
use parking_lot::Mutex;

use super::forget_listings;
use super::store::{Guard, GuardedStore};

#[derive(Debug)]
pub(crate) struct Versions {
    /// Each file's ETag when it was listed, or else when it was first read. That of a local file is made
    /// of its inode, size and time of modification.
    tags: Mutex<HashMap<Path, String>>,
    is_local: bool,
    runtime: Arc<RuntimeEnv>,
}

/// Some stores quote a tag in a response, but not in a listing.
fn tag_of(file: &ObjectMeta) -> Option<&str> {
    Some(file.e_tag.as_ref()?.trim_start_matches("W/").trim_matches('"'))
}

impl Versions {
    /// Returns the versions that `scan` was planned with.
    pub fn of(scan: &FileScanConfig, runtime: Arc<RuntimeEnv>) -> Self {
        let files = scan.file_groups.iter().flat_map(|group| group.iter());
        let tags =
            files.filter_map(|file| Some((file.path().clone(), tag_of(&file.object_meta)?.into())));
        let is_local = scan.object_store_url == ObjectStoreUrl::local_filesystem();
        Self { tags: Mutex::new(tags.collect()), is_local, runtime }
    }

    /// Returns a store whose reads fail unless they find these versions.
    pub(super) fn guarding(self, inner: Arc<dyn ObjectStore>) -> Arc<dyn ObjectStore> {
        Arc::new(GuardedStore { inner, guard: Guard::Reads(self) })
    }

    /// Fails if `found` is another version of its file.
    pub fn check(&self, found: &ObjectMeta) -> Result<()> {
        let Some(tag) = tag_of(found) else { return Ok(()) };
        let is_same =
            self.tags.lock().entry(found.location.clone()).or_insert_with(|| tag.into()) == tag;
        if is_same { Ok(()) } else { Err(self.changed(&found.location)) }
    }

    /// The next query lists the folder again, and so finds the new version.
    fn changed(&self, path: &Path) -> Error {
        forget_listings(&self.runtime, path);
        let source = "the file has changed since it was listed: run the query again".into();
        Error::Precondition { path: path.to_string(), source }
    }

    pub(super) async fn get(
        &self,
        store: &dyn ObjectStore,
        path: &Path,
        options: GetOptions,
    ) -> Result<GetResult> {
        match store.get_opts(path, options).await {
            Ok(found) => self.check(&found.meta).map(|()| found),
            Err(error @ Error::NotFound { .. }) => {
                forget_listings(&self.runtime, path);
                Err(error)
            }
            Err(error) => {
                // A range of the old version may lie past the end of the new one.
                store.head(path).await.iter().try_for_each(|found| self.check(found))?;
                Err(error)
            }
        }
    }

    pub(super) async fn get_ranges(
        &self,
        store: &dyn ObjectStore,
        path: &Path,
        ranges: &[Range<u64>],
    ) -> Result<Vec<Bytes>> {
        // A local file is opened once, and nothing between the ranges is read.
        if self.is_local
            && let GetResult { payload: GetResultPayload::File(file, _), meta, .. } =
                self.get(store, path, GetOptions::default()).await?
        {
            let ranges = ranges.to_vec();
            let read = tokio::task::spawn_blocking(move || read_unchanged(&file, &meta, &ranges));
            return match read.await? {
                Ok(read) => read.ok_or_else(|| self.changed(path)),
                Err(why) => Err(Error::Generic { store: "LocalFileSystem", source: why.into() }),
            };
        }
        let get = |range| async move {
            self.get(store, path, GetOptions::new().with_range(Some(range))).await?.bytes().await
        };
        coalesce_ranges(ranges, get, OBJECT_STORE_COALESCE_DEFAULT).await
    }
}

/// Returns `None` if the file was written to in place meanwhile.
fn read_unchanged(
    file: &File,
    opened: &ObjectMeta,
    ranges: &[Range<u64>],
) -> io::Result<Option<Vec<Bytes>>> {
    let read = |range: &Range<u64>| {
        // A damaged footer may ask for more bytes than could be allocated.
        if range.start > range.end || range.end > opened.size {
            return Err(io::Error::other("a range lies outside the file, which may be cut short"));
        }
        let mut bytes = vec![0; (range.end - range.start) as usize];
        file.read_exact_at(&mut bytes, range.start).map(|()| Bytes::from(bytes))
    };
    let read: io::Result<Vec<Bytes>> = ranges.iter().map(read).collect();
    let is_unchanged = file.metadata()?.modified()? == SystemTime::from(opened.last_modified);
    is_unchanged.then_some(read).transpose()
}
