//! Gives an executor's tasks the same object store for the same place and credentials.
//!
//! Ballista builds a new store each time that one is asked for. Resident columns belong to the store that read them,
//! so those of remote files would never be found again.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use ballista_core::RuntimeProducer;
use ballista_core::object_store::{S3Options, runtime_env_with_s3_support};
use datafusion::config::ExtensionOptions;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreRegistry;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::object_store::ObjectStore;
use parking_lot::Mutex;
use url::{Position, Url};

/// Credentials that expire would otherwise leave ever more stores behind.
const MAX_STORES: usize = 256;

/// The scheme and host of a URL, and the value of each `s3.*` option.
type Key = (String, Vec<Option<String>>);

/// For an executor's `override_runtime_producer`, in place of Ballista's `runtime_env_with_s3_support`. With it,
/// the columns of files on S3 and HTTP servers stay resident between tasks, as those of local files do.
pub fn runtime_with_shared_stores() -> RuntimeProducer {
    let stores = Arc::<Mutex<_>>::default();
    Arc::new(move |config| {
        let inner = runtime_env_with_s3_support(config)?.object_store_registry.clone();
        let options = config.options().extensions.get().cloned().unwrap_or_default();
        let registry = SharedStores { inner, options, stores: stores.clone() };
        RuntimeEnvBuilder::new().with_object_store_registry(Arc::new(registry)).build_arc()
    })
}

struct SharedStores {
    inner: Arc<dyn ObjectStoreRegistry>,
    /// A clone shares its values with the one that `inner` reads.
    options: S3Options,
    stores: Arc<Mutex<HashMap<Key, Arc<dyn ObjectStore>>>>,
}

impl ObjectStoreRegistry for SharedStores {
    fn register_store(
        &self,
        url: &Url,
        store: Arc<dyn ObjectStore>,
    ) -> Option<Arc<dyn ObjectStore>> {
        self.inner.register_store(url, store)
    }

    fn get_store(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        let options = self.options.entries().into_iter().map(|entry| entry.value).collect();
        let key = (url[..Position::BeforePath].to_owned(), options);
        let mut stores = self.stores.lock();
        if let Some(store) = stores.get(&key) {
            return Ok(store.clone());
        } else if stores.len() == MAX_STORES {
            stores.clear();
        }
        Ok(stores.entry(key).or_insert(self.inner.get_store(url)?).clone())
    }
}

/// It leaves out the credentials.
impl fmt::Debug for SharedStores {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("SharedStores").finish_non_exhaustive()
    }
}
