//! The headers in `cuda/`, which are built into the crate.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use parking_lot::{Mutex, RwLock};
use sha2::{Digest, Sha256};

use super::Device;
use crate::error::{Error, Result};

/// The name and text of each file in `cuda/`.
const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/headers.rs"));

type Overrides = BTreeMap<String, String>;

static OVERRIDES: RwLock<Overrides> = RwLock::new(BTreeMap::new());

/// The hash of each header that has been asked for, which covers those that it includes.
static DIGESTS: Mutex<BTreeMap<String, [u8; 32]>> = Mutex::new(BTreeMap::new());

fn find<'a>(overrides: &'a Overrides, name: &str) -> Option<&'a str> {
    let built_in = || BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, text)| *text);
    overrides.get(name).map(String::as_str).or_else(built_in)
}

fn included_by(line: &str) -> Option<&str> {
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

/// Writes the built-in headers into `folder`, which is created if it is missing.
pub fn write_headers(folder: &Path) -> Result<()> {
    let write = || {
        fs::create_dir_all(folder)?;
        BUILT_IN.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))
    };
    write().map_err(|why| failure("write the headers to", folder, why))
}

/// Builds all later kernels with the `.cuh` files in `folder` in place of the built-in ones, and
/// returns the names of those that differ. It undoes any earlier call.
///
/// This is for tuning kernels with no Rust rebuild. The files are code that the process will run,
/// so only test programs may call it.
pub fn override_headers(folder: &Path) -> Result<Vec<String>> {
    let overrides =
        read_overrides(folder).map_err(|why| failure("take headers from", folder, why))?;
    let names = overrides.keys().cloned().collect();
    *OVERRIDES.write() = overrides;
    DIGESTS.lock().clear();
    // The disk cache is keyed by the headers too, so it stays right. Loaded kernels are keyed
    // by the generated part alone, so they must be forgotten.
    Device::all().into_iter().for_each(Device::forget_kernels);
    Ok(names)
}

fn read_overrides(folder: &Path) -> io::Result<Overrides> {
    let mut overrides = Overrides::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.ends_with(".cuh") {
            let text = fs::read_to_string(entry.path())
                .map_err(|why| io::Error::other(format!("{name}: {why}")))?;
            if find(&overrides, &name) != Some(&text) {
                overrides.insert(name, text);
            }
        }
    }
    for (name, text) in &overrides {
        let mut included = text.lines().filter_map(included_by);
        if let Some(missing) = included.find(|other| find(&overrides, other).is_none()) {
            let why = format!("{name} includes {missing}, which is neither there nor built in");
            return Err(io::Error::other(why));
        } else if text.contains('\0') {
            return Err(io::Error::other(format!("{name} holds a NUL byte")));
        }
    }
    Ok(overrides)
}

fn failure(action: &str, folder: &Path, why: io::Error) -> Error {
    Error::External(format!("cannot {action} {}: {why}", folder.display()).into())
}
