//! Makes a `COPY` or an `INSERT` write all its files or none.
//!
//! When their input fails, DataFusion's sinks finish the files that they have begun, and later queries
//! count those rows. So each file is held back at the step that would make it visible, until the
//! whole statement has succeeded. That takes no more memory than the sinks' own buffers.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::object_store::path::Path;
use datafusion::object_store::{
    self as object_store, MultipartUpload, ObjectStore, ObjectStoreExt, PutOptions, PutPayload,
    PutResult, UploadPart,
};
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::store::{Guard, GuardedStore, with_stores};
use crate::stock::Batches;

/// How many files are published at once, as each is a request to a remote store.
const CONCURRENT_FILES: usize = 16;

const UNPUBLISHED: PutResult = PutResult { e_tag: None, version: None };

/// Runs a statement that writes to `stores`, and gives its result once its files are in place.
pub(crate) fn all_or_nothing(
    stores: impl IntoIterator<Item = ObjectStoreUrl>,
    task: &TaskContext,
    run: impl FnOnce(Arc<TaskContext>) -> Result<SendableRecordBatchStream>,
) -> Result<Batches> {
    let staging = Arc::new(Staging::default());
    // A store that is not registered is for the sink to complain of.
    let stores = stores.into_iter().filter_map(|url| {
        let inner = task.runtime_env().object_store(&url).ok()?;
        Some((url, Arc::new(GuardedStore { inner, guard: Guard::Writes(staging.clone()) }) as _))
    });
    let counts = run(with_stores(task, stores))?;
    let published = async move {
        let counts: Vec<_> = counts.try_collect().await?;
        // A task of its own goes on if the query is dropped, which would otherwise leave half the files.
        let publishing = tokio::spawn(staging.publish());
        publishing.await.map_err(|why| DataFusionError::ExecutionJoin(Box::new(why)))??;
        Ok(stream::iter(counts).map(Ok))
    };
    Ok(published.try_flatten_stream().boxed())
}

/// The files that are complete but not yet visible.
#[derive(Default)]
pub(super) struct Staging(Mutex<Vec<StagedFile>>);

struct StagedFile {
    store: Arc<dyn ObjectStore>,
    path: Path,
    contents: Contents,
}

enum Contents {
    /// A file that fitted in its sink's buffer.
    Buffered(PutPayload, PutOptions),
    Uploaded(Unfinished),
}

/// An upload that is aborted if it is dropped, since a remote store would keep its parts.
#[derive(Debug)]
struct Unfinished(Option<Box<dyn MultipartUpload>>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let Some((mut upload, runtime)) = self.0.take().zip(Handle::try_current().ok()) {
            runtime.spawn(async move { upload.abort().await });
        }
    }
}

impl Unfinished {
    fn upload(&mut self) -> &mut dyn MultipartUpload {
        self.0.as_deref_mut().expect("an upload is not used once it is complete")
    }
}

impl Staging {
    pub fn put(
        &self,
        store: &Arc<dyn ObjectStore>,
        path: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> PutResult {
        let contents = Contents::Buffered(payload, options);
        self.0.lock().push(StagedFile { store: store.clone(), path: path.clone(), contents });
        UNPUBLISHED
    }

    pub fn upload(
        self: &Arc<Self>,
        store: &Arc<dyn ObjectStore>,
        path: &Path,
        upload: Box<dyn MultipartUpload>,
    ) -> Box<dyn MultipartUpload> {
        let (store, path, parts) = (store.clone(), path.clone(), Unfinished(Some(upload)));
        Box::new(StagedUpload { staging: self.clone(), store, path, parts })
    }

    /// If one file fails, the others are deleted. None of them has replaced an older one, because a
    /// statement that writes several gives them new names.
    async fn publish(self: Arc<Self>) -> object_store::Result<()> {
        let files = std::mem::take(&mut *self.0.lock());
        let outcomes =
            stream::iter(files).map(StagedFile::publish).buffer_unordered(CONCURRENT_FILES);
        let (mut published, mut failure) = (Vec::new(), None);
        for outcome in outcomes.collect::<Vec<_>>().await {
            match outcome {
                Ok(file) => published.push(file),
                Err(why) => failure = failure.or(Some(why)),
            }
        }
        let Some(failure) = failure else { return Ok(()) };
        for (store, path) in published {
            if let Err(why) = store.delete(&path).await {
                log::error!(
                    "a failed write has left {path} behind, which should be deleted: {why}"
                );
            }
        }
        Err(failure)
    }
}

impl StagedFile {
    async fn publish(self) -> object_store::Result<(Arc<dyn ObjectStore>, Path)> {
        match self.contents {
            Contents::Buffered(payload, options) => {
                self.store.put_opts(&self.path, payload, options).await?;
            }
            Contents::Uploaded(mut parts) => {
                parts.upload().complete().await?;
                parts.0 = None;
            }
        }
        Ok((self.store, self.path))
    }
}

impl fmt::Debug for Staging {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_list().entries(self.0.lock().iter().map(|file| &file.path)).finish()
    }
}

#[derive(Debug)]
struct StagedUpload {
    staging: Arc<Staging>,
    store: Arc<dyn ObjectStore>,
    path: Path,
    parts: Unfinished,
}

#[async_trait]
impl MultipartUpload for StagedUpload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        self.parts.upload().put_part(data)
    }

    async fn complete(&mut self) -> object_store::Result<PutResult> {
        let contents = Contents::Uploaded(Unfinished(self.parts.0.take()));
        let file = StagedFile { store: self.store.clone(), path: self.path.clone(), contents };
        self.staging.0.lock().push(file);
        Ok(UNPUBLISHED)
    }

    async fn abort(&mut self) -> object_store::Result<()> {
        self.parts = Unfinished(None);
        Ok(())
    }
}
