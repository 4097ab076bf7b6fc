//! What a node is expected to give. An estimate may choose between plans, but never changes an answer.

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion_cuda_kernels::{leaf_count, value_type};

/// How far to trust a number of rows, from the most to the least.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Trust {
    /// A source has counted them.
    Exact,
    /// It follows from the sources' statistics, if values are spread evenly and independently.
    Derived,
    /// It rests on a constant that stands in for a missing statistic.
    Guessed,
}

#[derive(Debug, Clone)]
pub(crate) struct Estimate {
    pub rows: f64,
    pub trust: Trust,
    /// The rows of the largest source at or below the node.
    pub source_rows: f64,
    pub columns: Vec<ColumnEstimate>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct ColumnEstimate {
    pub distinct: Option<f64>,
    /// The least and the greatest of a number, a date or a time.
    pub range: Option<[f64; 2]>,
    /// The share of rows that are null.
    pub nulls: f64,
    /// The mean size of a value in Arrow's form.
    pub bytes: f64,
    pub is_fixed_width: bool,
    /// The rows of the source that it is a column of, by which the columns of one source are recognised.
    pub source_rows: Option<usize>,
    /// The hash of a value that many sampled rows have, and their share.
    pub commonest: Option<(u64, f64)>,
}

impl ColumnEstimate {
    /// Returns the estimate for a column of which only the type is known.
    pub fn of_type(data_type: &DataType) -> Self {
        const STRING_BYTES: usize = 32;
        const LEAF_BYTES: usize = 64;
        let (distinct, bytes) = match value_type(data_type) {
            DataType::Boolean | DataType::Null => (Some(2.0), 1),
            nested if nested.is_nested() => (None, LEAF_BYTES * leaf_count(nested)),
            other => (None, other.primitive_width().unwrap_or(STRING_BYTES)),
        };
        let is_fixed_width = bytes == 1 || value_type(data_type).primitive_width().is_some();
        Self {
            distinct,
            range: None,
            nulls: 0.0,
            bytes: bytes as f64,
            is_fixed_width,
            commonest: None,
            source_rows: None,
        }
    }

    /// Returns how many integers its range has.
    pub fn span(&self) -> Option<f64> {
        self.range.map(|[least, greatest]| greatest - least + 1.0)
    }
}

impl Estimate {
    /// Returns the estimate for a source of whose columns only the types are known.
    pub fn of_rows(rows: f64, trust: Trust, schema: &Schema) -> Self {
        let columns =
            schema.fields().iter().map(|field| ColumnEstimate::of_type(field.data_type()));
        Self { rows, trust, source_rows: rows, columns: columns.collect() }
    }

    /// Returns it for `rows` rows that are drawn from these at random. If they are fewer, they may miss
    /// some of a column's values.
    pub fn resized(mut self, rows: f64) -> Self {
        // The product of many cross joins must stay finite.
        const MAX_ROWS: f64 = 1e30;
        if rows < self.rows {
            let missed = 1.0 - rows / self.rows;
            for distinct in self.columns.iter_mut().filter_map(|column| column.distinct.as_mut()) {
                let repeats = (self.rows / *distinct).max(1.0);
                *distinct = (*distinct * (1.0 - missed.powf(repeats))).min(rows).max(1.0);
            }
        }
        let trust = if rows == self.rows { self.trust } else { self.trust.max(Trust::Derived) };
        Self { rows: rows.min(MAX_ROWS), trust, ..self }
    }

    pub fn limited(self, skip: usize, fetch: Option<usize>) -> Self {
        let left = (self.rows - skip as f64).max(0.0);
        self.resized(fetch.map_or(left, |fetch| left.min(fetch as f64)))
    }

    pub fn projected(&self, columns: impl IntoIterator<Item = usize>) -> Self {
        Self { columns: columns.into_iter().map(|index| self.columns[index]).collect(), ..*self }
    }

    pub fn row_bytes(&self) -> f64 {
        self.columns.iter().map(|column| column.bytes).sum()
    }
}
