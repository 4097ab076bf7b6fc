//! Dictionary encoding of the strings of a cached table.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BinaryViewArray, Int16Array};
use parking_lot::Mutex;

use super::strings;

/// A code fits in two bytes, and the dictionary in a GPU's cache.
const MAX_ENTRIES: usize = i16::MAX as usize;

/// The distinct strings of a whole column, which any number of threads add to.
#[derive(Default)]
pub(crate) struct Dictionary(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    codes: HashMap<Arc<[u8]>, i16>,
    values: Vec<Arc<[u8]>>,
    is_full: bool,
}

impl Dictionary {
    /// Returns the `Int16` code of each string. Once the column has too many distinct strings, this
    /// and all later calls return `None`.
    pub fn encode(&self, arrays: &[ArrayRef]) -> Option<ArrayRef> {
        if self.is_full() {
            return None;
        }
        // The lock is taken only for the first of each string in the batch.
        let (mut known, mut codes) = (HashMap::new(), Vec::new());
        for array in arrays {
            let strings = strings(array);
            for row in 0..array.len() {
                let code = |string| *known.entry(string).or_insert_with(|| self.code_of(string));
                codes.push(match array.is_valid(row).then(|| strings.bytes(row)).map(code) {
                    Some(None) => return None,
                    code => code.flatten(),
                });
            }
        }
        Some(Arc::new(Int16Array::from(codes)))
    }

    fn code_of(&self, string: &[u8]) -> Option<i16> {
        let entries = &mut *self.0.lock();
        if let Some(&code) = entries.codes.get(string) {
            return Some(code);
        }
        entries.is_full |= entries.values.len() == MAX_ENTRIES;
        let (code, string) = (entries.values.len() as i16, Arc::<[u8]>::from(string));
        (!entries.is_full).then(|| {
            entries.values.push(string.clone());
            entries.codes.insert(string, code);
            code
        })
    }

    /// Returns whether some string has been refused a code.
    pub fn is_full(&self) -> bool {
        self.0.lock().is_full
    }

    /// Returns the strings, in the order of their codes.
    pub fn values(&self) -> ArrayRef {
        Arc::new(BinaryViewArray::from_iter_values(self.0.lock().values.iter()))
    }
}
