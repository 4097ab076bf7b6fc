//! Weighs the work that an island takes off the CPU against the bytes that must move for it.
//!
//! Both are counted in simple operations on a value, such as an addition. Only the sources' row counts
//! are used, as estimates further up are too rough: no filter or join is taken to drop a row.

use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion_cuda_kernels::{leaf_count, value_type};

use super::costs::{rows_of, rows_read, tries_all_pairs};
use super::tag::{Place, Tagged};
use crate::Reason;
use crate::exec::{CachedTableExec, Window, late_sources};
use crate::lower::{Role, file_scan, parquet_scan};
use crate::reason::Code;

/// Staging a number reads and writes it on the CPU. A string may have bytes to copy too, and so
/// has each leaf of a nested value.
const MOVING_A_NUMBER: f64 = 2.0;
const MOVING_A_STRING: f64 = 4.0;
const MOVING_A_LEAF: f64 = 16.0;
/// What the CPU spends on a row besides its expressions. Joins and sorts also copy each column.
const HASHING: f64 = 16.0;
const SORTING: f64 = 64.0;
const COPYING_A_VALUE: f64 = 2.0;
const ROWS_PER_GROUP: f64 = 16.0;
const ASSUMED_ROWS: f64 = 4e6;

/// The rows that a node gives, and the totals of everything up to it.
struct Balance {
    rows: f64,
    work: f64,
    transfers: f64,
    /// Whether it reads a cached table, which is on the device already.
    is_cached: bool,
}

/// Returns a reason if the island that ends with `top` is less work than its transfers.
pub(super) fn too_little_work(top: &Tagged) -> Option<Reason> {
    let Balance { rows, work, transfers, is_cached } = balance(top);
    (!is_cached && work <= transfers + rows * moving(&top.node.schema())).then(|| {
        Reason::new(
            Code::CheapIsland,
            "it is less work than copying its columns to the device and back",
        )
    })
}

/// Returns the operations that the CPU would spend on the device's part of a plan.
pub(super) fn stock_work(tagged: &Tagged) -> f64 {
    match tagged.is_on_device() {
        true => balance(tagged).work,
        false => tagged.inputs.iter().map(|input| stock_work(input)).sum(),
    }
}

/// Returns the values that the sources below hold, if that is known.
pub(super) fn values_read(node: &Arc<dyn ExecutionPlan>) -> Option<f64> {
    /// A file without statistics, such as CSV, is taken to have a value in this many bytes.
    const FILE_BYTES_PER_VALUE: f64 = 4.0;
    if !node.children().is_empty() {
        return node.children().into_iter().map(values_read).sum();
    }
    let in_files = || {
        let files = file_scan(node)?.file_groups.iter().flat_map(|group| group.iter());
        Some(files.map(|file| file.effective_size() as f64).sum::<f64>() / FILE_BYTES_PER_VALUE)
    };
    rows_of(node).map(|rows| rows as f64 * width(node)).or_else(in_files)
}

fn width(node: &Arc<dyn ExecutionPlan>) -> f64 {
    node.schema().fields().len().max(1) as f64
}

pub(super) fn moving(schema: &Schema) -> f64 {
    let value = |field: &FieldRef| match value_type(field.data_type()) {
        nested if nested.is_nested() => MOVING_A_LEAF * leaf_count(nested) as f64,
        string if string.is_string() || string.is_binary() => MOVING_A_STRING,
        _ => MOVING_A_NUMBER,
    };
    schema.fields().iter().map(value).sum()
}

fn balance(tagged: &Tagged) -> Balance {
    let Tagged { node, operations, .. } = tagged;
    let Place::Device(role) = &tagged.place else { return source(node) };
    let inputs: Vec<Balance> = tagged.inputs.iter().map(|input| balance(input)).collect();
    let total = |part: fn(&Balance) -> f64| inputs.iter().map(part).sum::<f64>();
    let (read, copying) =
        (total(|input| input.rows), COPYING_A_VALUE * node.schema().fields().len() as f64);

    let (handled, each, rows) = if !matches!(role, Role::Operator(_)) {
        (0.0, 0.0, read)
    } else if let Some(aggregate) = node.downcast_ref::<AggregateExec>() {
        let is_simple = |name: &str| matches!(name, "count" | "sum" | "avg" | "min" | "max");
        let calls = aggregate.aggr_expr().iter();
        let calls = calls.map(|call| match is_simple(call.fun().name()) && !call.is_distinct() {
            true => 1.0,
            false => HASHING,
        });
        match aggregate.group_expr().expr().len() {
            0 => (read, calls.sum(), 0.0),
            keys => (read, calls.sum::<f64>() + HASHING * keys as f64, read / ROWS_PER_GROUP),
        }
    } else if node.is::<SortExec>() {
        let top_k = || 1.0 + spared_by_late_fetch(tagged).unwrap_or(0.0);
        (read, if node.fetch().is_some() { top_k() } else { SORTING + copying }, read)
    } else if tries_all_pairs(node) {
        let pairs = inputs.iter().map(|input| input.rows).product();
        (pairs, copying, if *operations > 0 { read } else { pairs })
    } else if inputs.len() == 2 {
        (read, HASHING + copying, inputs[0].rows.max(inputs[1].rows))
    } else if !(node.is::<FilterExec>()
        || node.is::<ProjectionExec>()
        || parquet_scan(node).is_some())
    {
        // What is left is windows, and unnests, which cost about as much.
        (read, SORTING + copying + searching_frames(tagged, read), read)
    } else {
        (read, 0.0, read)
    };
    Balance {
        rows: node.fetch().map_or(rows, |fetch| rows.min(fetch as f64)),
        work: total(|input| input.work) + handled * (each + *operations as f64),
        transfers: total(|input| input.transfers),
        is_cached: inputs.iter().any(|input| input.is_cached),
    }
}

/// Returns what the CPU would spend on a row for `IGNORE NULLS`, for which it goes through the row's whole frame.
fn searching_frames(window: &Tagged, rows: f64) -> f64 {
    const ASSUMED_PARTITIONS: f64 = 100.0;
    /// It counts the nulls in a bitmap, and a frame has half of its partition.
    const OPERATIONS_PER_PARTITION_ROW: f64 = 0.25;
    let Some(Window { plan, .. }) = window.operator() else { return 0.0 };
    let partition = if plan.is_partitioned() { rows / ASSUMED_PARTITIONS } else { rows };
    plan.unbounded_searches() as f64 * partition * OPERATIONS_PER_PARTITION_ROW
}

/// Returns what the CPU would spend on a row to decode the columns that a top-k reads late.
fn spared_by_late_fetch(top_k: &Tagged) -> Option<f64> {
    let (mut below, mut filters) = (&top_k.inputs[0], Vec::new());
    while let Place::Device(role) = &below.place {
        if !matches!(role, Role::Exchange) {
            filters.push(below.operator()?);
        }
        below = &below.inputs[0];
    }
    parquet_scan(&below.node)?;
    let schema = below.node.schema();
    let late = late_sources(top_k.operator()?, &filters, &schema, rows_read(&below.node))?;
    Some(moving(&schema.project(&late.into_iter().flatten().collect::<Vec<_>>()).ok()?))
}

fn source(node: &Arc<dyn ExecutionPlan>) -> Balance {
    let is_cached = node.is::<CachedTableExec>();
    let rows = match node.downcast_ref::<AggregateExec>() {
        Some(aggregate) if aggregate.group_expr().is_empty() => 1.0,
        _ => {
            let rows = rows_read(node).map(|rows| rows as f64);
            rows.or_else(|| Some(values_read(node)? / width(node))).unwrap_or(ASSUMED_ROWS)
        }
    };
    // The device decodes a Parquet file's flat columns, which the CPU would have had to do.
    let share = if parquet_scan(node).is_some() { 0.25 } else { 1.0 };
    Balance { rows, work: 0.0, transfers: rows * share * moving(&node.schema()), is_cached }
}
