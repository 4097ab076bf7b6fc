//! Compiled kernels, kept in memory and in a private folder.
//!
//! A file is named by the hash of its compiler and source. It holds the SHA-256 of the image and
//! then the image, so a damaged one is noticed and rebuilt.

use std::collections::HashMap;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::backend::{Backend, Function};
use crate::Result;
use crate::kernel::with_headers;

/// Each loaded kernel takes memory mappings, of which a process has a limited number.
const MAX_LOADED: usize = 4096;

/// Locked while its kernel is built, so that others build in parallel and none is built twice.
type Entry = Arc<Mutex<Option<Arc<Function>>>>;

pub(super) struct KernelCache {
    backend: &'static dyn Backend,
    loaded: Mutex<HashMap<String, Entry>>,
    folder: Option<PathBuf>,
}

impl KernelCache {
    pub fn new(backend: &'static dyn Backend) -> Self {
        let folder = std::env::var_os("DATAFUSION_CUDA_CACHE")
            .map(PathBuf::from)
            .or_else(|| Some(dirs::cache_dir()?.join("datafusion-cuda")))
            .filter(|folder| {
                make_private(folder)
                    .inspect_err(|why| {
                        log::warn!("not caching kernels in {}: {why}", folder.display())
                    })
                    .is_ok()
            });
        Self { backend, loaded: Mutex::default(), folder }
    }

    pub fn get(&self, name: &str, source: String) -> Result<Arc<Function>> {
        let entry = {
            let mut loaded = self.loaded.lock();
            if loaded.len() >= MAX_LOADED {
                loaded.clear();
            }
            loaded.entry(source.clone()).or_default().clone()
        };
        let mut entry = entry.lock();
        if let Some(function) = &*entry {
            return Ok(function.clone());
        }
        Ok(entry.insert(Arc::new(self.build(name, &source)?)).clone())
    }

    fn build(&self, name: &str, source: &str) -> Result<Function> {
        let whole = with_headers(source);
        let path = self.folder.as_ref().map(|folder| {
            let compiler = &self.backend.description().compiler;
            let hash = Sha256::new().chain_update(compiler).chain_update(&whole).finalize();
            let hex: String = hash.iter().map(|byte| format!("{byte:02x}")).collect();
            folder.join(format!("{name}-{hex}"))
        });
        let stored = path.as_deref().and_then(read_entry);
        if let Some(Ok(function)) = stored.map(|image| self.backend.load(&image, name)) {
            return Ok(function);
        }

        log::trace!("compiling\n{source}");
        let started = Instant::now();
        let image = self.backend.compile(&whole)?;
        log::debug!("compiled {name} in {:.0?}", started.elapsed());
        if let Some(Err(why)) = path.map(|path| write_entry(&path, &image)) {
            log::debug!("could not store {name}: {why}");
        }
        self.backend.load(&image, name)
    }
}

/// Entries are code that this process will run, so nobody else may be able to write them.
fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let metadata = fs::metadata(folder)?;
    if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o022 != 0 {
        return Err(io::Error::other("another user can write to it"));
    }
    Ok(())
}

fn read_entry(path: &Path) -> Option<Vec<u8>> {
    let bytes = fs::read(path).ok()?;
    let (checksum, image) = bytes.split_at_checked(Sha256::output_size())?;
    (checksum == &Sha256::digest(image)[..]).then(|| image.to_vec())
}

fn write_entry(path: &Path, image: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(&Sha256::digest(image))?;
    file.write_all(image)?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_damaged_entry_is_not_read() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("entry");
        write_entry(&path, b"an image").unwrap();
        assert_eq!(read_entry(&path).unwrap(), b"an image");

        let whole = fs::read(&path).unwrap();
        for damaged in [&whole[..whole.len() - 1], &whole[..5], &[]] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(read_entry(&path), None);
        }
    }

    #[test]
    fn a_folder_that_others_can_write_is_refused() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("kernels");
        make_private(&folder).unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        assert!(make_private(&folder).is_err());
    }
}
