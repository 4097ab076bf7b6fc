//! Lists the headers in `cuda/`, so that they are built into the crate.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=cuda");
    let mut list = String::new();
    for entry in fs::read_dir("cuda")? {
        let name = entry?.file_name();
        if Path::new(&name).extension() != Some("cuh".as_ref()) {
            continue;
        }
        let path = format!("concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/cuda/\", {name:?})");
        list += &format!("({name:?}, include_str!({path})),");
    }
    let folder = env::var_os("OUT_DIR").expect("Cargo sets it");
    fs::write(Path::new(&folder).join("headers.rs"), format!("&[{list}]"))
}
