//! An island as a value: what it computes, how many rows that should be, and what it will cost.
//!
//! A [`GpuExec`] has an [`Operator`], its inputs, one [`Estimate`] and the [`Requirements`] of the nodes
//! above it. The [`passes`] make every decision that does not depend on the data, so `EXPLAIN` shows them
//! all, and [`cost`] prices the plan that will run.

pub(crate) mod cost;
mod estimate;
mod explain;
mod forecast;
mod node;
mod operators;
pub(crate) mod passes;
mod requirements;
mod sources;

pub(crate) use estimate::{ColumnEstimate, Estimate, Trust};
pub(crate) use explain::list;
pub(crate) use forecast::InputForecast;
pub(crate) use node::{Details, GpuExec, show, single_partition};
pub(crate) use operators::*;
pub(crate) use requirements::{BestFirst, ColumnUse, Demand, FilterSlot, Requirements};
pub(crate) use sources::{CachedScan, Files, ParquetScan, Residency, Upload};
