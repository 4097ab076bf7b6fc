//! Tells the store of [resident columns](crate::resident) of the scans that stay on the CPU.
//!
//! A light query is often quicker there on its first run. If its scan did not count, it would stay there for ever.

use crate::files::keys_of;
use crate::options::GpuOptions;
use crate::plan::GpuExec;
use crate::stock::{Plan, file_scan, parquet_scan};

/// No code of ours runs with such a scan, so it counts once it is planned to be run.
pub(super) fn note(plan: &Plan, options: &GpuOptions) {
    let is_only_shown = options.explaining.as_ref().is_some_and(|explaining| !explaining.analyzes);
    let counts_itself =
        plan.downcast_ref::<GpuExec>().is_some_and(|node| node.operator.residency().is_some());
    if !options.auto_cache || is_only_shown || counts_itself {
        return;
    }
    plan.children().into_iter().for_each(|input| note(input, options));
    let keys = || keys_of(plan, options.first_choice(), parquet_scan(plan).is_some());
    if let Some((config, (_, columns))) = file_scan(plan).and_then(|config| Some((config, keys()?)))
    {
        for file in config.file_groups.iter().flat_map(|group| group.iter()) {
            options.resident.note_scan(&config.object_store_url, file, None, &columns);
        }
    }
}
