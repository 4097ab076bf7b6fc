//! An object store that stands in for another during one scan or one write.

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use datafusion::execution::TaskContext;
use datafusion::execution::object_store::{ObjectStoreRegistry, ObjectStoreUrl};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::object_store::path::Path;
use datafusion::object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use futures::stream::BoxStream;
use url::Url;

use super::staging::Staging;
use super::versions::Versions;

#[derive(Debug)]
pub(super) struct GuardedStore {
    pub inner: Arc<dyn ObjectStore>,
    pub guard: Guard,
}

#[derive(Debug)]
pub(super) enum Guard {
    Reads(Versions),
    Writes(Arc<Staging>),
}

impl fmt::Display for GuardedStore {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}

#[async_trait]
impl ObjectStore for GuardedStore {
    async fn put_opts(
        &self,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        match &self.guard {
            Guard::Writes(staging) => Ok(staging.put(&self.inner, path, payload, options)),
            Guard::Reads(_) => self.inner.put_opts(path, payload, options).await,
        }
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let upload = self.inner.put_multipart_opts(path, options).await?;
        Ok(match &self.guard {
            Guard::Writes(staging) => staging.upload(&self.inner, path, upload),
            Guard::Reads(_) => upload,
        })
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        match &self.guard {
            Guard::Reads(versions) => versions.get(&self.inner, path, options).await,
            Guard::Writes(_) => self.inner.get_opts(path, options).await,
        }
    }

    async fn get_ranges(&self, path: &Path, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        match &self.guard {
            Guard::Reads(versions) => versions.get_ranges(&self.inner, path, ranges).await,
            Guard::Writes(_) => self.inner.get_ranges(path, ranges).await,
        }
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.inner.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.inner.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.inner.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.inner.copy_opts(from, to, options).await
    }
}

/// Returns a copy of `task` in which `stores` take the place of the session's.
pub(super) fn with_stores(
    task: &TaskContext,
    stores: impl IntoIterator<Item = (ObjectStoreUrl, Arc<dyn ObjectStore>)>,
) -> Arc<TaskContext> {
    let runtime = task.runtime_env();
    let stores = stores.into_iter().map(|(url, store)| (Url::clone(url.as_ref()), store)).collect();
    let overlay = Overlay { stores, others: runtime.object_store_registry.clone() };
    Arc::new(TaskContext::new(
        task.task_id(),
        task.session_id(),
        task.session_config().clone(),
        task.scalar_functions().clone(),
        task.higher_order_functions().clone(),
        task.aggregate_functions().clone(),
        task.window_functions().clone(),
        Arc::new(RuntimeEnv {
            object_store_registry: Arc::new(overlay),
            ..RuntimeEnv::clone(&runtime)
        }),
    ))
}

#[derive(Debug)]
struct Overlay {
    stores: HashMap<Url, Arc<dyn ObjectStore>>,
    others: Arc<dyn ObjectStoreRegistry>,
}

impl ObjectStoreRegistry for Overlay {
    fn register_store(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
    ) -> Option<Arc<dyn ObjectStore>> {
        self.others.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> datafusion::error::Result<Arc<dyn ObjectStore>> {
        self.stores.get(url).map_or_else(|| self.others.get_store(url), |store| Ok(store.clone()))
    }
}
