//! The sink that finds a minimum and a maximum, from which the host chooses layouts and sizes.
//!
//! It is an aggregate with no keys, over one record: the number of rows, the number of nulls, the
//! minimum and the maximum.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::Pipeline;
use crate::codegen::{AccumulatorKind, AggregateFields, Grouping, Sink, State};
use crate::column::{Column, Repr, Vector};
use crate::device::{Atomic, Stream};
use crate::error::Result;
use crate::expr::{Comparison, Expr};

/// Returns the minimum and maximum of `value` over `0..rows`, each as an array of one value. Both
/// are null if every value is null.
pub(crate) fn min_max(stream: &Stream, rows: usize, value: Expr) -> Result<[ArrayRef; 2]> {
    let results = reduce(stream, Pipeline::new(0..rows, vec![value]))?;
    let results = Pipeline::new(0..1, results.to_vec()).to_arrays(stream)?;
    Ok([0, 1].map(|index| results[index].clone()))
}

/// Reduces the pipeline's only column, and returns expressions that read the two results.
fn reduce(stream: &Stream, mut pipeline: Pipeline) -> Result<[Expr; 2]> {
    use AccumulatorKind::*;
    let data_type = pipeline.columns[0].data_type().clone();
    let words = AccumulatorKind::extreme_words(Repr::of(&data_type));
    let (both, stride) = ([(Min, 2), (Max, 2 + words)], 2 + 2 * words);
    let (record, mut heaps) = (stream.zeroed(stride * 8)?, Vec::new());
    if pipeline.max_len() > 0 {
        if !pipeline.can_fuse() {
            pipeline = Pipeline::from(&pipeline.collect(stream)?);
        }
        let described = pipeline.describe(|describer| {
            let value = describer.nodes(&pipeline.columns)?;
            let state = |(kind, word)| State {
                kind,
                word,
                arguments: if kind == CountRows { Vec::new() } else { value.clone() },
            };
            Ok(Sink::Aggregate(
                Grouping::None,
                [(CountRows, 0), (CountNulls, 1), both[0], both[1]].map(state).to_vec(),
            ))
        })?;
        (_, heaps) = described.run(stream, |launch| {
            launch.add(&AggregateFields::of_records(Atomic(&record), stride));
            Ok(launch.heaps_of(&pipeline.columns[0]))
        })?;
    }

    let field = |data_type: &DataType, word: usize| {
        let column = Column::from_buffer(data_type.clone(), &record.skip(word * 8));
        Column { values: Vector { stride: Some(stride * 8), ..column.values }, ..column }
    };
    let [count, nulls] = [0, 1].map(|word| Expr::stored(field(&DataType::Int64, word)));
    Ok(both.map(|(kind, word)| {
        let extreme = kind.read(Column { heaps: heaps.clone(), ..field(&data_type, word) });
        extreme.only_when(count.clone().is(Comparison::Greater, nulls.clone()))
    }))
}
