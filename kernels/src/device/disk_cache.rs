//! The disk cache: a private folder of compiled kernels, which any number of processes may share.
//!
//! A file holds the SHA-256 of its name and image, and then the image. A file that is damaged or
//! renamed fails that check, and its kernel is rebuilt.

use std::fmt;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use itertools::Itertools;
use sha2::{Digest, Sha256};

/// The cache's size limit, which holds some thousands of kernels.
const MAX_BYTES: u64 = 512 << 20;

/// A process prunes the folder at its first write, and again whenever it has written 1/n of the
/// limit.
const SLACK_SHARE: u64 = 16;

/// However small its files are, the folder has at most this many.
const MAX_FILES: u64 = 1 << 14;

const SUFFIX: &str = ".kernel";

pub(super) struct DiskCache {
    path: PathBuf,
    max_bytes: u64,
    /// The bytes that may be written before the folder is pruned again.
    slack: AtomicU64,
}

/// Entries are code that this process will run, so nobody else may be able to write them.
fn check_private(metadata: &Metadata) -> io::Result<()> {
    match metadata.uid() == rustix::process::geteuid().as_raw() && metadata.mode() & 0o022 == 0 {
        true => Ok(()),
        false => Err(io::Error::other("another user can write to it")),
    }
}

fn checksum(key: &str, image: &[u8]) -> impl AsRef<[u8]> + use<> {
    Sha256::new().chain_update(key).chain_update(image).finalize()
}

impl DiskCache {
    /// Opens the user's cache. An error says why there is none, and how to fix that.
    pub fn of_user() -> Result<Self, String> {
        const VARIABLE: &str = "DATAFUSION_CUDA_CACHE";
        let path = std::env::var_os(VARIABLE).map(PathBuf::from);
        let path =
            path.or_else(|| Some(dirs::cache_dir()?.join("datafusion-cuda"))).unwrap_or_default();
        Self::open(path.clone(), MAX_BYTES).map_err(|why| {
            format!("not caching kernels in {path:?} ({why}): set {VARIABLE} to a folder that only you can write")
        })
    }

    pub fn open(path: PathBuf, max_bytes: u64) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        check_private(&fs::metadata(&path)?)?;
        Ok(Self { path, max_bytes, slack: AtomicU64::new(0) })
    }

    pub fn has(&self, key: &str) -> bool {
        self.path.join(key.to_owned() + SUFFIX).exists()
    }

    /// Adds to a time that all processes share, and returns the total. It is the length of a file in
    /// milliseconds, which is pruned as entries are.
    pub fn add_time(&self, key: &str, time: Duration) -> io::Result<Duration> {
        /// No kernel takes longer to compile, so more would make no difference.
        const MAX_MILLISECONDS: u128 = 60_000;
        let path = self.path.join(format!("{key}.time{SUFFIX}"));
        let mut file = File::options().create(true).append(true).mode(0o600).open(path)?;
        let is_new = file.metadata()?.len() == 0;
        file.write_all(&b"|".repeat(time.as_millis().min(MAX_MILLISECONDS) as usize))?;
        // A machine that compiles nothing never writes an entry. A key ends with a hash, so this is rare.
        if is_new && key.ends_with("00") {
            self.prune(self.max_bytes)?;
        }
        Ok(Duration::from_millis(file.metadata()?.len()))
    }

    pub fn read(&self, key: &str) -> Option<Vec<u8>> {
        let (mut file, mut bytes) =
            (File::open(self.path.join(key.to_owned() + SUFFIX)).ok()?, Vec::new());
        // The folder may have been swapped for another since it was checked.
        check_private(&file.metadata().ok()?).and_then(|()| file.read_to_end(&mut bytes)).ok()?;
        // Mark the entry as recently used. This fails in a read-only folder, which is never pruned
        // either.
        file.set_modified(SystemTime::now()).ok();
        let (stored, image) = bytes.split_at_checked(Sha256::output_size())?;
        (stored == checksum(key, image).as_ref()).then(|| image.to_vec())
    }

    pub fn write(&self, key: &str, image: &[u8]) -> io::Result<()> {
        let size = (Sha256::output_size() + image.len()) as u64;
        if self.slack.fetch_update(Relaxed, Relaxed, |slack| slack.checked_sub(size)).is_err() {
            let slack = self.max_bytes / SLACK_SHARE;
            self.slack.store(slack, Relaxed);
            self.prune(self.max_bytes.saturating_sub(slack + size))?;
        }
        let mut file = tempfile::Builder::new().suffix(SUFFIX).tempfile_in(&self.path)?;
        file.write_all(checksum(key, image).as_ref())?;
        file.write_all(image)?;
        file.persist(self.path.join(key.to_owned() + SUFFIX))?;
        Ok(())
    }

    /// Keeps the most recently used entries that fit in `bytes`, and any files that are not ours.
    fn prune(&self, mut bytes: u64) -> io::Result<()> {
        let entries = fs::read_dir(&self.path)?.flatten();
        let entries = entries
            .filter(|entry| entry.file_name().as_encoded_bytes().ends_with(SUFFIX.as_bytes()));
        let entries = entries.filter_map(|entry| Some((entry.metadata().ok()?, entry.path())));
        for (metadata, path) in
            entries.sorted_by_key(|(metadata, _)| metadata.modified().ok()).rev()
        {
            match bytes.checked_sub(metadata.len().max(self.max_bytes / MAX_FILES)) {
                Some(left) => bytes = left,
                // Another process may have removed it already.
                None => drop(fs::remove_file(path)),
            }
        }
        Ok(())
    }
}

impl fmt::Display for DiskCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, up to {}", self.path.display(), crate::error::bytes(self.max_bytes as usize))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;
    use std::time::Duration;

    use super::*;

    fn folder(max_bytes: u64) -> (DiskCache, tempfile::TempDir) {
        let parent = tempfile::tempdir().unwrap();
        (DiskCache::open(parent.path().join("kernels"), max_bytes).unwrap(), parent)
    }

    #[test]
    fn a_damaged_or_misplaced_entry_is_not_read() {
        let (folder, _parent) = folder(MAX_BYTES);
        folder.write("a", b"an image").unwrap();
        assert_eq!(folder.read("a").unwrap(), b"an image");
        let path = folder.path.join("a.kernel");
        fs::copy(&path, folder.path.join("b.kernel")).unwrap();
        assert_eq!(folder.read("b"), None);
        let intact = fs::read(&path).unwrap();
        for damaged in [&intact[..intact.len() - 1], &intact[..5], &[]] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(folder.read("a"), None);
        }
    }

    #[test]
    fn processes_add_up_their_times() {
        let (folder, _parent) = folder(MAX_BYTES);
        let other = DiskCache::open(folder.path.clone(), MAX_BYTES).unwrap();
        folder.add_time("a", Duration::from_millis(3)).unwrap();
        assert_eq!(other.add_time("a", Duration::from_millis(4)).unwrap().as_millis(), 7);
        assert!(!folder.has("a"));
    }

    #[test]
    fn what_others_can_write_is_refused() {
        let (folder, _parent) = folder(MAX_BYTES);
        folder.write("a", b"an image").unwrap();
        fs::set_permissions(folder.path.join("a.kernel"), fs::Permissions::from_mode(0o666))
            .unwrap();
        assert_eq!(folder.read("a"), None);
        fs::set_permissions(&folder.path, fs::Permissions::from_mode(0o777)).unwrap();
        assert!(DiskCache::open(folder.path, MAX_BYTES).is_err());
    }

    #[test]
    fn the_least_recently_used_entries_go_and_other_files_stay() {
        let (folder, _parent) = folder(10_000);
        fs::write(folder.path.join("notes.txt"), [0; 20_000]).unwrap();
        for number in 0..30 {
            folder.write(&number.to_string(), &[0; 968]).unwrap();
            let file = File::open(folder.path.join(format!("{number}.kernel"))).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(number)).unwrap();
            assert!(folder.read("0").is_some());
        }
        assert!(folder.read("29").is_some() && folder.read("1").is_none());
        assert!(folder.path.join("notes.txt").exists());
        assert!((5..=11).contains(&fs::read_dir(&folder.path).unwrap().count()));
    }

    #[test]
    fn writers_side_by_side_never_show_a_partial_entry() {
        let (folder, _parent) = folder(MAX_BYTES);
        std::thread::scope(|threads| {
            for _ in 0..4 {
                let own = DiskCache::open(folder.path.clone(), MAX_BYTES).unwrap();
                threads.spawn(move || {
                    for _ in 0..20 {
                        own.write("a", &[7; 5000]).unwrap();
                        assert_eq!(own.read("a").unwrap(), [7; 5000]);
                    }
                });
            }
        });
    }
}
