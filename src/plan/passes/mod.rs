//! The passes over an island. Each makes one kind of decision, for all operators.

mod column_use;
mod demand;
mod group_top;
mod late_fetch;
mod runtime_filters;

use super::GpuExec;

/// Returns the island that is to run. A part of it may have been through here before, as a provider's plan,
/// so each pass works out its requirements afresh.
pub(crate) fn optimize(island: &GpuExec) -> GpuExec {
    let island = runtime_filters::assign(&late_fetch::assign(island));
    group_top::assign(&demand::assign(&column_use::assign(&island)))
}
