//! Writes a kernel's source and its argument side by side, so that the two cannot disagree.
//!
//! Every algorithm in `cuda/` is a template over one struct `P`. This builds that struct: its
//! fields are the kernel's argument, and its methods are generated row expressions.

use std::collections::BTreeSet;
use std::fmt::Display;

use itertools::Itertools;

use crate::device::Buffer;
use crate::{Result, Stream};

/// The name and text of each file in `cuda/`.
const HEADERS: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/headers.rs"));

/// The most that NVRTC 12.0 passes by value. A larger argument goes through device memory.
const MAX_ARGUMENT_BYTES: usize = 4096;

/// A kernel with more generated source may use 128 registers a thread, and others 64.
const LARGE_SOURCE_BYTES: usize = 4000;

/// The default tile of `for_each` in `basics.cuh`.
const FOR_EACH_TILE: usize = 1024;

/// `source` with each `#include` replaced by its header, once.
pub(crate) fn with_headers(source: &str) -> String {
    fn expand<'a>(source: &'a str, seen: &mut Vec<&'a str>, whole: &mut String) {
        for line in source.lines() {
            match line.strip_prefix("#include ").map(|name| name.trim_matches('"')) {
                None => whole.extend([line, "\n"]),
                Some(name) if seen.contains(&name) => {}
                Some(name) => {
                    seen.push(name);
                    let header = HEADERS.iter().find(|(known, _)| *known == name);
                    expand(header.expect("every header is in cuda/").1, seen, whole);
                }
            }
        }
    }
    let mut whole = String::new();
    expand(source, &mut Vec::new(), &mut whole);
    whole
}

/// One launch of the function `entry` of `header`.
#[derive(Clone)]
pub(crate) struct Kernel<'a> {
    pub stream: &'a Stream,
    headers: BTreeSet<&'static str>,
    entry: &'static str,
    members: String,
    /// One word for each field.
    argument: Vec<u64>,
    buffers: Vec<Buffer>,
}

impl<'a> Kernel<'a> {
    pub fn new(stream: &'a Stream, header: &'static str, entry: &'static str) -> Self {
        Self {
            stream,
            headers: [header].into(),
            entry,
            members: String::new(),
            argument: Vec::new(),
            buffers: Vec::new(),
        }
    }

    /// Another function of the same header, starting from the same `P`.
    pub fn with_entry(&self, entry: &'static str) -> Self {
        Self { entry, ..self.clone() }
    }

    pub fn include(&mut self, header: &'static str) {
        self.headers.insert(header);
    }

    /// Adds source to `P`.
    pub fn member(&mut self, source: impl Display) -> &mut Self {
        self.members += &format!("    {source}\n");
        self
    }

    /// A value that is part of the source, so each new one compiles a new kernel.
    pub fn constant(&mut self, name: &str, value: usize) -> &mut Self {
        self.member(format_args!("static constexpr u32 {name} = {value};"))
    }

    /// A field of at most 8 bytes, taken from the low end of `bits`.
    pub fn field(&mut self, c_type: impl Display, name: &str, bits: u64) -> &mut Self {
        self.argument.push(bits);
        self.member(format_args!("alignas(8) {c_type} {name};"))
    }

    pub fn count(&mut self, name: &str, value: usize) -> &mut Self {
        let value = u32::try_from(value).expect("row counts are checked where they grow");
        self.field("u32", name, value.into())
    }

    pub fn pointer(&mut self, element: impl Display, name: &str, buffer: &Buffer) -> &mut Self {
        self.holds([buffer]).field(format_args!("{element}*"), name, buffer.address())
    }

    /// Buffers that the kernel reaches through addresses in its data.
    pub fn holds<'b>(&mut self, buffers: impl IntoIterator<Item = &'b Buffer>) -> &mut Self {
        self.buffers.extend(buffers.into_iter().cloned());
        self
    }

    /// The `bytes` at an address that the kernel reported.
    pub fn buffer_at(&self, address: u64, bytes: usize) -> Option<Buffer> {
        self.buffers.iter().find_map(|buffer| {
            let offset = address.checked_sub(buffer.address())? as usize;
            (offset + bytes <= buffer.len()).then(|| buffer.skip(offset).take(bytes))
        })
    }

    /// A name that no field has yet.
    pub fn fresh_name(&self, prefix: &str) -> String {
        format!("{prefix}{}", self.argument.len())
    }

    /// Launches a kernel that is a `for_each` over `count` items.
    pub fn for_each(&mut self, count: usize) -> Result<()> {
        self.launch(count.div_ceil(FOR_EACH_TILE))
    }

    /// Launches one block per tile, or as many as fit on the device at once.
    pub fn launch(&mut self, tiles: usize) -> Result<()> {
        let Self { stream, entry, members, .. } = &*self;
        let includes = self.headers.iter().map(|name| format!("#include \"{name}\"\n")).join("");
        let mut buffers = self.buffers.clone();
        let mut argument = self.argument.clone();
        let (mut taken, mut given) = ("P", "p");
        if size_of_val(argument.as_slice()) > MAX_ARGUMENT_BYTES {
            let table = stream.upload(bytemuck::cast_slice(&argument))?;
            argument = vec![table.address()];
            buffers.push(table);
            (taken, given) = ("Table", "*p");
        }
        let resident = if members.len() > LARGE_SOURCE_BYTES { 2 } else { 4 };
        let source = format!(
            "{includes}struct P {{\n{members}    static constexpr u32 RESIDENT = {resident};\n}};\n\
             typedef const P* Table;\n\
             KERNEL({entry}_kernel, {taken}, {entry}({given}))\n"
        );
        // SAFETY: every pointer field is into `buffers`, which each caller sizes for its algorithm.
        unsafe { stream.launch((&format!("{entry}_kernel"), source), tiles, &argument, buffers) }
    }
}
