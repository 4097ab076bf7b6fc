//! Splits rows into parts, for operators whose state does not fit.

use std::ops::Range;

use arrow::compute::SortOptions;
use arrow::datatypes::{DataType, UInt64Type};

use crate::column::{Batch, Repr};
use crate::expr::Function;
use crate::sort::sorted_order;
use crate::{Expr, Result, Rows, Stream};

impl Expr {
    /// A `UInt32` below `parts` that is the same for equal keys. Each `round` splits them anew.
    pub fn part_by_hash(keys: &[Expr], round: u64, parts: usize) -> Self {
        let seed = Self::number::<UInt64Type>((round + 1).wrapping_mul(0xD6E8_FEB8_6659_FD93));
        let hash = keys.iter().fold(seed, |hash, key| {
            let mixed = Function::new(
                "partition.cuh",
                format!("mixed_with<{}>", Repr::of(key.data_type())),
            );
            mixed.of(vec![hash.clone(), key.clone()], DataType::UInt64).or_if_null(hash)
        });
        Function::new("partition.cuh", "part_of")
            .of(vec![hash, Self::index(parts)], DataType::UInt32)
    }
}

impl Rows {
    /// The rows in the order of `part`, a `UInt32` below `parts`, and where each part lies. Within
    /// a part they keep their order.
    pub fn partition(
        mut self,
        stream: &Stream,
        part: &Expr,
        parts: usize,
    ) -> Result<(Batch, Vec<Range<usize>>)> {
        self.columns.push(part.bind(&self.columns).converted(DataType::UInt32));
        let mut batch = self.collect(stream)?;
        if batch.is_empty() {
            batch.columns.pop();
            return Ok((batch, Vec::new()));
        }
        let mut key = batch.columns[batch.columns.len() - 1].clone();
        (key.validity, key.bound) = (None, parts as u128);
        let order = sorted_order(stream, vec![(key.clone(), SortOptions::default())], batch.rows)?;
        batch.columns.pop();

        let start = Expr::first_reached(Expr::index(0), Expr::index(batch.rows), |place| {
            Expr::load(key, &Expr::load(order.clone(), place))
                .is(crate::Comparison::GreaterOrEqual, Expr::position())
        });
        let starts =
            stream.read(&Self::compute(stream, parts + 1, start)?.values.buffer)?.wait()?;
        let ranges =
            starts.as_slice::<u32>().windows(2).map(|pair| pair[0] as usize..pair[1] as usize);
        Ok((
            Self::new(0..batch.rows, batch.at(&Expr::stored(order))).collect(stream)?,
            ranges.collect(),
        ))
    }
}
