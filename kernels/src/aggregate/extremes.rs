//! The least and greatest values of a column, for the host to plan with.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{Field, Schema};

use super::{Aggregate, AggregateFunction, Aggregation, AggregationPlan, Phase};
use crate::column::download;
use crate::expr::Expr;
use crate::{Result, Rows, Stream};

/// Of `value` over `0..rows`, each as an array of one. Both are null if it has no values.
pub(crate) fn extremes(stream: &Stream, rows: usize, value: Expr) -> Result<[ArrayRef; 2]> {
    let data_type = value.data_type().clone();
    let input = Expr::column(0, &data_type);
    let both = [AggregateFunction::Min, AggregateFunction::Max]
        .map(|function| Aggregate::new(function, vec![input.clone()], vec![data_type.clone()]));
    let plan = AggregationPlan::new(Vec::new(), Vec::new(), both.to_vec(), [Phase::Values; 2])
        .expect("the values can be compared");
    let mut aggregation = Aggregation::new(stream, Arc::new(plan))?;
    aggregation.update(stream, Rows::new(0..rows, vec![value]))?;
    let both = aggregation.finish(1)[0].collect(stream)?;
    let schema =
        Schema::new(["min", "max"].map(|name| Field::new(name, data_type.clone(), true)).to_vec());
    let both =
        download(stream, &both, &Arc::new(schema), 1)?.0.next().expect("there is one row")?;
    Ok([0, 1].map(|index| both.column(index).clone()))
}
