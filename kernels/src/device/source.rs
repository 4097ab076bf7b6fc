//! A kernel's source. It is written once, and every launch then refers to it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use itertools::Itertools;
use parking_lot::Mutex;

use super::kernel_cache::Kernel;
use super::{Account, Device, DeviceId};

/// The largest argument that NVRTC 12.0 passes by value. A larger one goes through device memory.
const MAX_ARGUMENT_BYTES: usize = 4096;

/// A kernel with more generated lines than this calls the functions that are `INLINE_IF_SMALL`.
const LARGE_LINES: usize = 200;

/// What a [`Source`] is written from.
pub(crate) struct Outline {
    pub headers: BTreeSet<String>,
    /// Users' functions, which follow the headers.
    pub definitions: BTreeSet<Arc<str>>,
    /// The function template that the kernel calls with its `P`.
    pub entry: &'static str,
    /// The body of `P`.
    pub members: String,
    /// The size of `P`, in words.
    pub words: usize,
    /// How many loops the kernel chooses among as it runs, each of which takes time to compile.
    pub variants: usize,
    /// Whether a thread may use 128 registers in place of 64, so that half as many blocks run.
    pub is_wide: bool,
    /// Whether the kernel takes the address of many `P`s and their number, in place of one `P`.
    pub takes_parts: bool,
}

/// The text of one kernel, apart from its headers.
pub(crate) struct Source {
    pub(super) name: String,
    pub(super) text: Arc<str>,
    /// The words that a launch must bind.
    pub(super) words: usize,
    /// Whether those words are passed through device memory.
    pub(super) needs_table: bool,
    pub(super) variants: usize,
    /// Its kernel on each device. The device's cache owns it, and may forget it.
    kernels: Mutex<BTreeMap<DeviceId, Weak<Kernel>>>,
}

impl Source {
    pub fn new(outline: Outline) -> Self {
        let Outline { headers, definitions, entry, members, words, variants, is_wide, takes_parts } =
            outline;
        let includes = headers.iter().map(|name| format!("#include \"{name}\"\n")).join("");
        let definitions = definitions.iter().join("");
        let (bytes, resident) = (8 * words, if is_wide { 2 } else { 4 });
        let needs_table = bytes > MAX_ARGUMENT_BYTES && !takes_parts;
        let (taken, given) = match (takes_parts, needs_table) {
            (true, _) => ("Parts<P>", "p"),
            (_, true) => ("Pointer<P>", "*p"),
            _ => ("P", "p"),
        };
        let large =
            if members.lines().count() > LARGE_LINES { "#define LARGE_KERNEL\n" } else { "" };
        let text = format!(
            "{large}{includes}{definitions}struct P {{\n{members}    static constexpr u32 RESIDENT = {resident};\n}};\n\
             static_assert(sizeof(P) == {bytes});\n\
             KERNEL({entry}_kernel, {taken}, {entry}({given}))\n"
        );
        Self {
            name: format!("{entry}_kernel"),
            text: text.into(),
            words: if takes_parts { 2 } else { words },
            needs_table,
            variants,
            kernels: Mutex::default(),
        }
    }

    #[cfg(test)]
    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    pub fn contains(&self, text: &str) -> bool {
        self.text.contains(text)
    }

    pub fn account_on(&self, device: &'static Device) -> Account {
        Account(self.kernel_on(device))
    }

    /// Returns its kernel on `device`, which may not be built yet. Only the first call reads the text.
    pub(super) fn kernel_on(&self, device: &'static Device) -> Arc<Kernel> {
        let mut kernels = self.kernels.lock();
        let known = kernels.entry(device.id).or_default();
        known.upgrade().unwrap_or_else(|| {
            let kernel = device.kernels.get(device, self);
            *known = Arc::downgrade(&kernel);
            kernel
        })
    }
}
