//! Keeps DataFusion's faults out of a session's answers, wherever the work is placed.
//!
//! Each has a test that expects stock's wrong answer or marks a record `skipif stock`. When stock passes
//! that, the workaround can go.

mod barrier;
pub(super) mod cast_statistics;
pub(super) mod file_scans;
pub(super) mod filter_barriers;
pub(super) mod offsets;
pub(super) mod table_sample;
