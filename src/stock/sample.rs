//! Samples of memory tables, which have no statistics of their values.

use datafusion::arrow::array::ArrayRef;
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use itertools::Itertools;

use super::Plan;

const SLICES: usize = 8;
const ROWS_PER_SLICE: usize = 64;

pub(crate) fn memory_table(node: &Plan) -> Option<&MemorySourceConfig> {
    node.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

/// Returns slices from all over a column of a memory table. They include its first and its last rows, as
/// keys and times that grow with the rows have their extremes there.
pub(crate) fn sample_of(table: &Plan, column: usize) -> Option<Vec<ArrayRef>> {
    let source = memory_table(table)?;
    let column = source.projection().as_ref().map_or(column, |projection| projection[column]);
    let batches = source.partitions().iter().flatten().collect_vec();
    let last = batches.len().checked_sub(1)?;
    let places = (0..SLICES).map(|slice| {
        let batch = slice * last / (SLICES - 1);
        let spare = batches[batch].num_rows().saturating_sub(ROWS_PER_SLICE);
        (batch, slice * spare / (SLICES - 1))
    });
    let slices = places.dedup().map(|(batch, first)| {
        let array = batches[batch].column(column);
        array.slice(first, array.len().min(ROWS_PER_SLICE))
    });
    Some(slices.collect())
}
