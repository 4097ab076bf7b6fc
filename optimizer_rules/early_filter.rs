//! Finds the filters on memory tables that are better run before the upload than after it, as they reject
//! most rows for less than it would cost to copy them.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion_cuda_kernels::Uploader;
use itertools::Itertools;

use super::balance::moving;
use crate::Reason;
use crate::exec::sample_of;
use crate::lower::past_exchanges;
use crate::reason::Code;

/// Copying this many bytes of long strings counts as one operation.
const BYTES_PER_OPERATION: f64 = 2.0;
/// The CPU makes a pass over an array for each operation, and copies the rows that pass before they are staged.
const CPU_FACTOR: f64 = 2.0;

/// Returns a reason if `node` is such a filter, going by a sample of the table. It does so many `operations`
/// on a row.
pub(super) fn quicker_before_upload(
    node: &Arc<dyn ExecutionPlan>,
    operations: usize,
) -> Option<Reason> {
    let filter = node.downcast_ref::<FilterExec>()?;
    let (table, schema) = (past_exchanges(filter.input()), filter.input().schema());
    let columns: Vec<Vec<ArrayRef>> =
        (0..schema.fields().len()).map(|index| sample_of(table, index)).collect::<Option<_>>()?;
    let (mut rows, mut passed, mut bytes) = (0, 0, 0);
    for part in 0..columns.first()?.len() {
        let batch = RecordBatch::try_new(
            schema.clone(),
            columns.iter().map(|own| own[part].clone()).collect_vec(),
        )
        .ok()?;
        let passes = filter.predicate().evaluate(&batch).ok()?.into_array(batch.num_rows()).ok()?;
        (rows, passed) = (rows + batch.num_rows(), passed + passes.as_boolean_opt()?.true_count());
        bytes += batch.columns().iter().map(Uploader::string_bytes).sum::<usize>();
    }
    let transfer = moving(&schema) + bytes as f64 / rows as f64 / BYTES_PER_OPERATION;
    let on_cpu = CPU_FACTOR * (operations as f64 + transfer * passed as f64 / rows as f64);
    (on_cpu < transfer).then(|| {
        Reason::new(
            Code::CheapIsland,
            "it is less work than copying the rows that it rejects to the device",
        )
    })
}
