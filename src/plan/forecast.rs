//! What an input on the CPU is expected to give, from its statistics or a look at its batches.

use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::Field;
use datafusion::common::ColumnStatistics;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion_cuda_kernels::{Forecast, value_type};

use crate::stock::sample_of;

/// Parquet's statistics give a string column's encoded size. Codes of this many bits are about as many as
/// a scan's shared dictionary has.
const CODE_BITS: usize = 12;

/// Nothing here is trusted: a wrong forecast only costs a kernel or some width.
pub(crate) struct InputForecast {
    pub rows: Option<usize>,
    pub columns: Vec<Forecast>,
    /// Whether each column is stored in so few bytes that it must have few distinct values.
    pub repeats: Vec<bool>,
}

impl InputForecast {
    pub fn of(input: &Arc<dyn ExecutionPlan>) -> Self {
        let statistics =
            StatisticsContext::new().compute(input.as_ref(), &StatisticsArgs::new()).ok();
        let (schema, unknown) = (input.schema(), ColumnStatistics::new_unknown());
        let columns = schema.fields().iter().enumerate().map(|(index, field)| {
            let known = statistics
                .as_ref()
                .and_then(|all| all.column_statistics.get(index))
                .unwrap_or(&unknown);
            let has_nulls = field.is_nullable() && known.null_count.get_value() != Some(&0);
            ends_of(field, known)
                .and_then(|ends| Forecast::of_range(&ends, has_nulls))
                .or_else(|| {
                    Forecast::of_sample(field.data_type(), &sample_of(input, index)?, has_nulls)
                })
                .unwrap_or_else(|| Forecast::of_type(field.data_type(), has_nulls))
        });
        let rows = statistics.as_ref().and_then(|all| all.num_rows.get_value().copied());
        let repeats = |index: usize| {
            let bytes = statistics
                .as_ref()
                .and_then(|all| all.column_statistics.get(index)?.byte_size.get_value());
            bytes.zip(rows).is_some_and(|(&bytes, rows)| {
                bytes.saturating_mul(8) < rows.saturating_mul(CODE_BITS)
            })
        };
        Self {
            columns: columns.collect(),
            rows,
            repeats: (0..schema.fields().len()).map(repeats).collect(),
        }
    }
}

fn ends_of(field: &Field, known: &ColumnStatistics) -> Option<[ArrayRef; 2]> {
    let [least, greatest] = [&known.min_value, &known.max_value].map(|end| {
        let end = end
            .get_value()
            .filter(|end| value_type(&end.data_type()) == value_type(field.data_type()))?;
        end.to_array().ok()
    });
    Some([least?, greatest?])
}
