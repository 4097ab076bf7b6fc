//! Dictionary encoding of the strings of a cached table or of a scan.

use foldhash::{HashMap, HashMapExt};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryViewArray, Int16Array};
use parking_lot::Mutex;

use super::strings;

/// A code fits in two bytes, and the dictionary in a GPU's cache.
const MAX_ENTRIES: usize = i16::MAX as usize;

/// The distinct strings of a whole column, which any number of threads add to.
pub(crate) struct Dictionary(Mutex<Entries>);

struct Entries {
    codes: HashMap<Arc<[u8]>, i16>,
    values: Vec<Arc<[u8]>>,
    max_entries: usize,
    max_length: usize,
    free_bytes: usize,
    is_full: bool,
}

impl Default for Dictionary {
    fn default() -> Self {
        Self::with_limits(MAX_ENTRIES, usize::MAX, usize::MAX)
    }
}

impl Dictionary {
    /// Returns one that is full once a string would pass a limit on their number, their total size or the
    /// length of one.
    pub fn with_limits(max_entries: usize, free_bytes: usize, max_length: usize) -> Self {
        let (codes, values) = Default::default();
        Self(Mutex::new(Entries {
            codes,
            values,
            max_entries,
            max_length,
            free_bytes,
            is_full: false,
        }))
    }

    /// Returns the `Int16` code of each string, or `None` if it is or becomes full.
    pub fn encode(&self, arrays: &[ArrayRef]) -> Option<ArrayRef> {
        let all = || {
            arrays.iter().flat_map(|array| {
                let strings = strings(array);
                (0..array.len()).map(|row| array.is_valid(row).then(|| strings.bytes(row)))
            })
        };
        let mut codes = vec![0; arrays.iter().map(|array| array.len()).sum()];
        self.intern(all(), &mut codes).then_some(())?;
        let has_nulls = arrays.iter().any(|array| array.null_count() > 0);
        let nulls = has_nulls.then(|| all().map(|string| string.is_some()).collect());
        Some(Arc::new(Int16Array::new(codes.into(), nulls)))
    }

    /// Writes the code of each string that is not null, and returns false if it is or becomes full.
    pub fn intern<'a>(
        &self,
        strings: impl Iterator<Item = Option<&'a [u8]>>,
        codes: &mut [i16],
    ) -> bool {
        // The lock is taken only for the first of each string in the call.
        let mut known = HashMap::new();
        let mut write = |(string, code): (Option<&'a [u8]>, &mut i16)| {
            let Some(string) = string else { return true };
            let found = *known.entry(string).or_insert_with(|| self.code_of(string));
            found.map(|found| *code = found).is_some()
        };
        !self.is_full() && strings.zip(codes).all(&mut write)
    }

    fn code_of(&self, string: &[u8]) -> Option<i16> {
        let entries = &mut *self.0.lock();
        if let Some(&code) = entries.codes.get(string) {
            return Some(code);
        }
        entries.is_full |= entries.values.len() == entries.max_entries
            || string.len() > entries.max_length.min(entries.free_bytes);
        (!entries.is_full).then(|| {
            let (code, string) = (entries.values.len() as i16, Arc::<[u8]>::from(string));
            entries.free_bytes -= string.len();
            entries.values.push(string.clone());
            entries.codes.insert(string, code);
            code
        })
    }

    /// Returns whether some string has been refused a code.
    pub fn is_full(&self) -> bool {
        self.0.lock().is_full
    }

    /// Returns the number of its strings.
    pub fn len(&self) -> usize {
        self.0.lock().values.len()
    }

    /// Returns the strings, in the order of their codes.
    pub fn values(&self) -> ArrayRef {
        Arc::new(BinaryViewArray::from_iter_values(self.values_from(0)))
    }

    /// Returns the strings from the code `first` on.
    pub fn values_from(&self, first: usize) -> Vec<Arc<[u8]>> {
        self.0.lock().values[first..].to_vec()
    }
}
