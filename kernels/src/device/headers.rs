//! The headers in `cuda/`, which are built into the crate.

use std::collections::BTreeMap;

use parking_lot::{Mutex, RwLock};
use sha2::{Digest, Sha256};

/// The name and text of each file in `cuda/`.
pub(super) const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/headers.rs"));

pub(super) type Overrides = BTreeMap<String, String>;

/// It stays empty without the `testing` feature.
pub(super) static OVERRIDES: RwLock<Overrides> = RwLock::new(BTreeMap::new());

/// The hash of each header that has been asked for, which covers those that it includes.
pub(super) static DIGESTS: Mutex<BTreeMap<String, [u8; 32]>> = Mutex::new(BTreeMap::new());

pub(super) fn find<'a>(overrides: &'a Overrides, name: &str) -> Option<&'a str> {
    let built_in = || BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, text)| *text);
    overrides.get(name).map(String::as_str).or_else(built_in)
}

pub(super) fn included_by(line: &str) -> Option<&str> {
    line.strip_prefix("#include ").map(|name| name.trim().trim_matches('"'))
}

pub(crate) fn header(name: &str) -> String {
    find(&OVERRIDES.read(), name).expect("every header is in cuda/").into()
}

/// Returns a hash of `source` and of the headers that it includes.
pub(super) fn digest_of(source: &str) -> [u8; 32] {
    let mut digest = Sha256::new().chain_update(source);
    for name in source.lines().filter_map(included_by) {
        let known = DIGESTS.lock().get(name).copied();
        let own = known.unwrap_or_else(|| digest_of(&header(name)));
        DIGESTS.lock().insert(name.into(), own);
        digest.update(own);
    }
    digest.finalize().into()
}

/// Returns `source` with each `#include` replaced by its header. Each header is included once.
pub(super) fn with_headers(source: &str) -> String {
    fn expand<'a>(
        source: &'a str,
        overrides: &'a Overrides,
        seen: &mut Vec<&'a str>,
        expanded: &mut String,
    ) {
        for line in source.lines() {
            match included_by(line) {
                None => expanded.extend([line, "\n"]),
                Some(name) if seen.contains(&name) => {}
                Some(name) => {
                    seen.push(name);
                    let header = find(overrides, name).expect("every header is in cuda/");
                    expand(header, overrides, seen, expanded);
                }
            }
        }
    }
    let mut expanded = String::new();
    expand(source, &OVERRIDES.read(), &mut Vec::new(), &mut expanded);
    expanded
}
