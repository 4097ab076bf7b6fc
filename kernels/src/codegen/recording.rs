//! Records which primitives the general tier needs, so that the library can list them.

use std::collections::BTreeSet;

use parking_lot::Mutex;

/// The lines of the primitives that have been met since they were last taken, once that has been asked for.
static NEW: Mutex<Option<BTreeSet<String>>> = Mutex::new(None);

/// Returns, as lines of a list, the primitives of the descriptions that the general tier has first met since
/// the last call. It is for the program that writes the lists.
pub fn take_new_primitives() -> BTreeSet<String> {
    NEW.lock().replace(BTreeSet::new()).unwrap_or_default()
}

pub(super) fn record(line: String) {
    if let Some(new) = NEW.lock().as_mut() {
        new.insert(line);
    }
}
