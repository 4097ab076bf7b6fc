//! Reads the root crate's sources, and fails if a layer depends on one above it.

use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up. Each module may use those before it.
const LAYERS: &str = "sealed error reason settings resident options stock files plan exec estimate user_function \
    lower cache optimizer_rules planner session export frame rolling search";

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => vec![path],
    }
}

/// The crate's root re-exports every layer, so an import from there is refused too.
#[test]
fn no_module_imports_upward() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let layer_of = |name: &str| LAYERS.split_whitespace().position(|layer| layer == name);
    let modules = root.join("src").read_dir().unwrap().map(|entry| entry.unwrap().path());
    for module in
        modules.chain([root.join("optimizer_rules")]).filter(|own| !own.ends_with("lib.rs"))
    {
        let name = module.file_stem().unwrap().to_str().unwrap();
        let own = layer_of(name).unwrap_or_else(|| panic!("{name} is in no layer"));
        for file in sources(module.clone()) {
            let code = fs::read_to_string(&file).unwrap();
            let lines = code.lines().filter(|line| !line.trim().starts_with("//"));
            for path in lines.flat_map(|line| line.split("crate::").skip(1)) {
                let used = path.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
                assert!(
                    layer_of(used).is_some_and(|layer| layer <= own),
                    "{file:?} uses crate::{path}"
                );
            }
        }
    }
}
