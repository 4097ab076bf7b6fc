//! The one store of files' columns that stay *resident*: decoded and narrow, on the device or parked beside it.
//!
//! It knows files by their [identity](key), and never by a table's name. Every scan of files asks it first
//! (`exec/scan/resident/`), and adds to it if they have been scanned before. `CACHE TABLE` fills it at once,
//! and favours what it has put there.
//!
//! ```text
//!  path ─▶ when it was scanned
//!       └▶ a copy for each version and way of reading ─▶ column ─▶ part ─▶ rows of a cached column
//! ```

mod copy;
mod key;

use std::collections::HashMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::datasource::listing::PartitionedFile;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::object_store::ObjectMeta;
use datafusion::object_store::path::Path;
use itertools::Itertools;
use parking_lot::Mutex;

pub(crate) use copy::{FileCopy, Part, Selection};
pub(crate) use key::{ColumnKey, Reading, Stamp, StoreId, Version};

/// Past this many, the older half of the files that have nothing resident are forgotten.
const MAX_FILES: usize = 1 << 17;

/// For this long after a file found no room, it is not expected to find any.
const REFUSAL: Duration = Duration::from_secs(60);

/// The store of a session, and of any others that have a copy of its options.
#[derive(Default)]
pub(crate) struct ResidentFiles(Mutex<Files>);

#[derive(Default)]
struct Files {
    all: HashMap<(ObjectStoreUrl, Path), FileState>,
    /// The number that were left when some were last forgotten.
    kept: usize,
}

struct FileState {
    /// Once a listing says otherwise, all that is known of the file is dropped.
    listed: ObjectMeta,
    /// The bytes that have been scanned, and through which store if that is known.
    scanned: Vec<(Range<u64>, Option<StoreId>)>,
    wanted_at: HashMap<ColumnKey, Instant>,
    /// When it last found no room, and how much there seemed to be.
    refused: Option<(Instant, usize)>,
    copies: Vec<Arc<FileCopy>>,
}

/// What was known of a file before a scan.
#[derive(Default)]
pub(crate) struct History {
    pub was_scanned: bool,
    /// When each of the scan's columns was last wanted.
    pub wanted_at: Vec<Option<Instant>>,
    pub has_copy: bool,
    /// The room that has lately proved too little for it.
    pub refused_room: Option<usize>,
}

/// What a scan that is being planned will find. This only informs the cost model.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Outlook {
    /// It will read its files.
    Absent,
    /// It will keep what it reads.
    Loads,
    /// Its columns are resident.
    Resident,
}

fn bytes_of(file: &PartitionedFile) -> Range<u64> {
    let (start, end) = file.range();
    start..end
}

impl FileState {
    fn was_scanned(&self, file: &PartitionedFile, store: Option<&StoreId>) -> bool {
        let bytes = bytes_of(file);
        self.scanned.iter().any(|(scanned, through)| {
            let is_same_store = store.zip(through.as_ref()).is_none_or(|(a, b)| a == b);
            is_same_store && scanned.start < bytes.end && bytes.start < scanned.end
        })
    }

    fn refused_room(&self) -> Option<usize> {
        self.refused.filter(|(at, _)| at.elapsed() < REFUSAL).map(|(_, room)| room)
    }
}

impl Files {
    fn state_of(&mut self, url: &ObjectStoreUrl, file: &PartitionedFile) -> &mut FileState {
        if self.all.len() >= self.kept + MAX_FILES {
            self.forget_some();
        }
        let new = || FileState {
            listed: file.object_meta.clone(),
            scanned: Vec::new(),
            wanted_at: HashMap::new(),
            refused: None,
            copies: Vec::new(),
        };
        let state = self.all.entry((url.clone(), file.path().clone())).or_insert_with(new);
        if state.listed != file.object_meta {
            *state = new();
        }
        state
    }

    fn forget_some(&mut self) {
        let last_wanted = |state: &FileState| state.wanted_at.values().max().copied();
        let median = self.all.values().map(last_wanted).sorted_unstable().nth(self.all.len() / 2);
        self.all.retain(|_, state| {
            Some(last_wanted(state)) > median || state.copies.iter().any(|copy| copy.has_rows())
        });
        self.kept = self.all.len();
    }
}

impl ResidentFiles {
    /// Records a scan of some columns of `file`. `store` is absent for one that stays on the CPU.
    pub fn note_scan(
        &self,
        url: &ObjectStoreUrl,
        file: &PartitionedFile,
        store: Option<&StoreId>,
        columns: &[ColumnKey],
    ) -> History {
        let (mut files, now) = (self.0.lock(), Instant::now());
        let state = files.state_of(url, file);
        let was_scanned = state.was_scanned(file, store);
        let scan = (bytes_of(file), store.cloned());
        state
            .scanned
            .retain(|other| *other != scan && other.1.as_ref().is_none_or(StoreId::is_alive));
        state.scanned.push(scan);
        state.copies.retain(|copy| copy.store.is_alive());
        History {
            was_scanned,
            wanted_at: columns.iter().map(|key| state.wanted_at.insert(key.clone(), now)).collect(),
            has_copy: !state.copies.is_empty(),
            refused_room: state.refused_room(),
        }
    }

    /// Records that `file` found too little room, although there seemed to be this much.
    pub fn note_refusal(&self, url: &ObjectStoreUrl, file: &PartitionedFile, room: usize) {
        self.0.lock().state_of(url, file).refused = Some((Instant::now(), room));
    }

    /// Returns the copy of one version of a file, which may be empty. Those of other versions are dropped.
    pub fn copy_of(
        &self,
        url: &ObjectStoreUrl,
        file: &PartitionedFile,
        store: &StoreId,
        reading: &Arc<Reading>,
        version: Version,
    ) -> Arc<FileCopy> {
        let mut files = self.0.lock();
        let copies = &mut files.state_of(url, file).copies;
        copies.retain(|copy| copy.store != *store || copy.version == version);
        let is_it = |copy: &&Arc<FileCopy>| copy.store == *store && copy.is_read_as(file, reading);
        copies.iter().find(is_it).cloned().unwrap_or_else(|| {
            let copy = Arc::new(FileCopy::new(file, store.clone(), reading.clone(), version));
            copies.push(copy.clone());
            copy
        })
    }

    /// Returns the worst outlook of any of `files`.
    pub fn outlook<'a>(
        &self,
        url: &ObjectStoreUrl,
        files: impl Iterator<Item = &'a PartitionedFile>,
        reading: &Arc<Reading>,
        columns: &[ColumnKey],
    ) -> Outlook {
        let known = self.0.lock();
        let of_file = |file: &PartitionedFile| {
            let state = known.all.get(&(url.clone(), file.path().clone()));
            let state = state.filter(|state| state.listed == file.object_meta)?;
            let mut copies = state.copies.iter().filter(|copy| copy.is_read_as(file, reading));
            if state.refused_room().is_some() {
                None
            } else if copies.any(|copy| columns.iter().all(|column| copy.has_column(column))) {
                Some(Outlook::Resident)
            } else {
                state.was_scanned(file, None).then_some(Outlook::Loads)
            }
        };
        let all =
            files.map(of_file).try_fold(Outlook::Resident, |worst, each| Some(worst.min(each?)));
        all.unwrap_or(Outlook::Absent)
    }

    /// Returns every copy, with the URL of its file.
    pub fn copies(&self) -> Vec<(String, Arc<FileCopy>)> {
        let files = self.0.lock();
        let copies = files.all.iter().flat_map(|((url, path), state)| {
            state.copies.iter().map(move |copy| (format!("{url}{path}"), copy.clone()))
        });
        copies.sorted_by(|a, b| a.0.cmp(&b.0)).collect()
    }
}

impl fmt::Debug for ResidentFiles {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("ResidentFiles")
    }
}
