//! Takes headers from a folder in place of the built-in ones.

use std::path::Path;
use std::{fs, io};

use super::Device;
use super::headers::{BUILT_IN, DIGESTS, OVERRIDES, Overrides, find, included_by};
use crate::error::{Error, Result};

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
    Device::all().into_iter().for_each(|device| device.kernels.clear());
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
