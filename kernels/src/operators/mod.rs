//! The relational operators. Each takes pipelines and returns pipelines.
//!
//! An operator may use those before it in this order: [`key_table`], [`sort`], [`partition`], [`pairs`], [`unnest`],
//! [`window`], [`join`], [`aggregate`]. For example, a band join sorts its build side, and a median runs a window.

pub(crate) mod aggregate;
pub(crate) mod join;
pub(crate) mod key_table;
pub(crate) mod pairs;
pub(crate) mod partition;
pub(crate) mod sort;
pub(crate) mod unnest;
pub(crate) mod window;
