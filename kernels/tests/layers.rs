//! Reads the crate's sources, and fails if a layer depends on one above it.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

/// From the bottom up. Each module may use those before it.
const LAYERS: [&str; 19] = [
    "error",
    "device",
    "column",
    "expr",
    "codegen",
    "pipeline",
    "export",
    "parquet",
    "operators::key_table",
    "operators::sort",
    "operators::partition",
    "operators::pairs",
    "operators::unnest",
    "operators::window",
    "operators::join",
    "operators::aggregate",
    "operators",
    "library",
    "diagnosis",
];

/// Returns the position in [`LAYERS`] of a path from the crate's root.
fn layer_of(path: &str) -> Option<usize> {
    LAYERS.iter().position(|layer| format!("{path}::").starts_with(&format!("{layer}::")))
}

/// Returns the module path and the code, without comments, of each file but `lib.rs`.
fn modules() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let pattern = format!("{}/**/*.rs", glob::Pattern::escape(root.to_str().unwrap()));
    let files = glob::glob(&pattern).unwrap().map(Result::unwrap);
    let modules = files.filter(|file| !file.ends_with("lib.rs")).map(|file| {
        let path = file.strip_prefix(&root).unwrap().with_extension("");
        let path = path.to_str().unwrap().trim_end_matches("/mod").replace('/', "::");
        let code = fs::read_to_string(file).unwrap();
        let code: Vec<_> = code.lines().filter(|line| !line.trim().starts_with("//")).collect();
        (path, code.join("\n"))
    });
    modules.collect()
}

fn is_in_name(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Returns the paths in `code` that start with `crate` or `super`, resolved from the crate's root.
/// A path ends at a brace, so `crate::{..}` belongs to no layer.
fn paths_in(module: &str, code: &str) -> Vec<String> {
    let resolve = |path: &str| {
        if let Some(path) = path.strip_prefix("crate::") {
            return Some(path.to_owned());
        }
        let ups = path.matches("super::").count();
        let mut parts: Vec<_> = module.split("::").collect();
        parts.truncate(parts.len().saturating_sub(ups));
        parts.push(path.trim_start_matches("super::"));
        (ups > 0).then(|| parts.join("::"))
    };
    // Inside a test module, `super` is the file itself.
    let (code, tests) = code.split_once("#[cfg(test)]\nmod tests").unwrap_or((code, ""));
    let code = code.to_owned() + &tests.replace("use super::", "use ");
    code.split(|c| !is_in_name(c) && c != ':').filter_map(resolve).collect()
}

/// The crate's root re-exports every layer, so an import from there is refused too.
#[test]
fn no_module_imports_upward() {
    for (module, code) in modules() {
        let own = layer_of(&module).unwrap_or_else(|| panic!("{module} is in no layer"));
        for path in paths_in(&module, &code) {
            let is_allowed = layer_of(&path).is_some_and(|layer| layer <= own);
            assert!(is_allowed, "{module} uses crate::{path}, which is not in its layer or below");
        }
    }
}

/// A method that an upper layer adds to a lower layer's type could be called with no import.
#[test]
fn methods_are_in_the_layer_of_their_type() {
    let name = |text: &str| text.split(|c| !is_in_name(c)).next().unwrap().to_owned();
    let (mut types, mut implementations) = (HashSet::new(), Vec::new());
    for (module, code) in modules() {
        for line in code.lines() {
            if let Some((_, rest)) = line.split_once("struct ").or(line.split_once("enum ")) {
                types.insert((layer_of(&module), name(rest)));
            } else if line.starts_with("impl") && !line.contains(" for ") {
                let (_, rest) = line
                    .split_once("> ")
                    .filter(|_| line.starts_with("impl<"))
                    .or(line.split_once(' '))
                    .unwrap();
                implementations.push((module.clone(), name(rest)));
            }
        }
    }
    assert!(!implementations.is_empty());
    for (module, name) in implementations {
        let is_own = types.contains(&(layer_of(&module), name.clone()));
        assert!(is_own, "{module} adds methods to {name}, which belongs to another layer");
    }
}
