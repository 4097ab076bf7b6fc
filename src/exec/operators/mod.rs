//! The operators that take rows from other device nodes.

pub(super) mod aggregate;
pub(super) mod filter;
mod grace_join;
pub(super) mod join;
pub(super) mod limit;
pub(super) mod merge;
pub(super) mod reuse;
pub(super) mod runtime_filter;
pub(super) mod sort;
mod sorted_groups;
pub(super) mod union;
pub(super) mod unnest;
pub(super) mod window;
