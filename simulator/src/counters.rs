//! What the simulator counts, and the report of it. `docs/simulator.md` defines each counter.

use std::collections::BTreeMap;

macro_rules! counters {
    ($(#[$doc:meta])* $name:ident { $($field:ident),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct $name {
            $(pub $field: u64,)+
        }

        impl $name {
            const NAMES: &[&str] = &[$(stringify!($field)),+];

            fn values(&self) -> Vec<u64> {
                vec![$(self.$field),+]
            }
        }
    };
}

counters! {
    /// The counts for all launches of the kernels with one name.
    KernelCounters {
        launches, blocks, registers, local_bytes, shared_bytes, warp_instructions, active_lanes,
        longest_thread, sectors, bytes_used, global_atomics, wide_shared_atomics,
        same_address_conflicts, bank_conflicts,
    }
}

counters! {
    /// The counts of driver calls.
    ProcessCounters {
        launches, module_loads, synchronisations, device_allocations, pinned_allocations,
        peak_device_bytes, copies, upload_pinned_bytes, upload_pageable_bytes,
        download_pinned_bytes, download_pageable_bytes, peak_pinned_bytes, module_unloads,
        spinning_waits, private_calls, device_calls, overlapped_upload_bytes,
    }
}

impl ProcessCounters {
    pub(crate) fn get(&self, name: &str) -> Option<u64> {
        Some(self.values()[Self::NAMES.iter().position(|&known| known == name)?])
    }
}

/// Two tab-separated tables: a row for each kernel, then a row for each process counter.
pub fn report(kernels: &BTreeMap<String, KernelCounters>, process: &ProcessCounters) -> String {
    let percent = |part: u64, units: u64| match units {
        0 => "-".to_owned(),
        _ => format!("{:.1}", 100.0 * part as f64 / (32 * units) as f64),
    };
    let names = KernelCounters::NAMES.join("\t");
    let mut text = format!("kernel\t{names}\tactive_percent\tsector_percent\n");
    for (name, counters) in kernels {
        let values: Vec<_> = counters.values().iter().map(u64::to_string).collect();
        let active = percent(counters.active_lanes, counters.warp_instructions);
        let used = percent(counters.bytes_used, counters.sectors);
        text += &format!("{name}\t{}\t{active}\t{used}\n", values.join("\t"));
    }
    text += "\nprocess\tcount\n";
    for (name, value) in ProcessCounters::NAMES.iter().zip(process.values()) {
        text += &format!("{name}\t{value}\n");
    }
    text
}
