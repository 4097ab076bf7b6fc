//! Late materialisation for a top-k of Parquet files.
//!
//! The scan reads only the columns that choose the rows, and numbers those rows. The columns that are
//! merely carried are read once the top-k is known, and only from the pages that hold it.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Schema, UInt64Type};
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_cuda_kernels::{Expr, Forecast, Pipeline, SortKey, Uploader, value_type};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use super::parquet::RowLog;
use super::{Execution, Filter, GpuExec, ParquetScan, PipelineStream, Sort};

/// One row costs a page of each column, which has about 20,000 rows. With fewer than this for each that is
/// fetched, most pages would be read anyway.
const MIN_ROWS_PER_FETCHED: usize = 1 << 15;

/// The fetched rows pass through host memory as one batch.
const MAX_FETCHED_ROWS: usize = 8192;

/// Returns, for each column of a top-k, the scan's column that it is if that may be read late. `filters`
/// lead from the top-k down to a scan that has `schema` and about `rows` rows.
pub(crate) fn late_sources(
    sort: &Sort,
    filters: &[&Filter],
    schema: &Schema,
    rows: Option<usize>,
) -> Option<Vec<Option<usize>>> {
    let (fetch, rows) = (sort.fetch?, rows?);
    (fetch <= MAX_FETCHED_ROWS.min(rows / MIN_ROWS_PER_FETCHED)).then_some(())?;
    let width = filters.first().map_or(schema.fields().len(), |top| top.columns.len());
    let mut sources = (0..width).map(Some).collect_vec();
    let mut read = Expr::inputs_of(sort.keys.iter().map(|key| &key.value));
    for Filter { predicate, columns, .. } in filters {
        let needed = columns.iter().enumerate();
        let needed = needed.filter(|(own, expr)| read.contains(own) || expr.as_input().is_none());
        read = Expr::inputs_of(needed.map(|(_, expr)| expr).chain(predicate));
        for source in &mut sources {
            *source = source.and_then(|own| columns[own].as_input());
        }
    }
    for source in &mut sources {
        // Taking rows of several arrays would merge their dictionaries, whose keys may overflow.
        let is_plain = |data_type: &DataType| value_type(data_type) == data_type;
        source.take_if(|own| read.contains(own) || !is_plain(schema.field(*own).data_type()));
    }
    sources.iter().any(Option::is_some).then_some(sources)
}

/// One run of a top-k whose input has nulls for its late columns, and then a column of row numbers.
pub(super) struct LateFetch {
    pub log: Arc<RowLog>,
    /// For each column, its place among the log's late ones.
    places: Vec<Option<usize>>,
    types: Vec<DataType>,
}

impl LateFetch {
    /// Returns `None` unless its input only filters and projects a scan, and there is enough to gain.
    pub fn of(sort: &Sort, execution: &Execution) -> Option<Self> {
        let input = &execution.inputs[0];
        let (mut node, mut filters) = (input.downcast_ref::<GpuExec>()?, Vec::new());
        while let Some(filter) = node.operator::<Filter>() {
            filters.push(filter);
            node = node.inputs[0].downcast_ref()?;
        }
        let scan = node.operator::<ParquetScan>().filter(|scan| scan.merge.is_none())?;
        let sources = late_sources(sort, &filters, &node.schema(), scan.rows)?;
        let late = sources.iter().flatten().copied().sorted().dedup().collect_vec();
        let places = sources.iter().map(|&own| late.binary_search(&own?).ok()).collect();
        let schema = input.schema();
        let types = schema.fields().iter().map(|own| value_type(own.data_type()).clone());
        Some(Self { log: Arc::new(scan.log(late, execution)), places, types: types.collect() })
    }

    /// Returns `keys` over rows that have been [narrowed](Self::narrowed).
    pub fn keys(&self, keys: &[SortKey]) -> Vec<SortKey> {
        let mut early = 0..;
        let columns = self.places.iter().zip(&self.types).map(|(place, data_type)| match place {
            Some(_) => Expr::null(data_type),
            None => Expr::input(early.next().expect("it is endless"), data_type)
                .expect("the type was checked"),
        });
        let columns = columns.collect_vec();
        keys.iter().map(|key| SortKey { value: key.value.bind(&columns), ..key.clone() }).collect()
    }

    /// Takes the late columns out of the input.
    pub fn narrowed(&self, input: PipelineStream) -> PipelineStream {
        let late = self.places.iter().positions(Option::is_some).rev().collect_vec();
        input.map_ok(move |rows| late.iter().copied().fold(rows, Pipeline::without_column)).boxed()
    }

    /// Puts the late columns into the sorted rows, and takes their numbers away.
    pub fn completed(self, execution: Execution, sorted: PipelineStream) -> PipelineStream {
        let this = Arc::new(self);
        sorted.and_then(move |rows| this.clone().complete(execution.clone(), rows)).boxed()
    }

    async fn complete(self: Arc<Self>, execution: Execution, rows: Pipeline) -> Result<Pipeline> {
        let forecasts = self.types.iter().map(|own| Forecast::of_type(own, true)).collect_vec();
        let mut early = execution.on_device(move |stream| rows.to_arrays(stream)).await?;
        let numbers = early.pop().expect("the scan numbered the rows");
        let late = self.log.read(numbers.as_primitive::<UInt64Type>().values(), &execution).await?;
        let mut early = early.into_iter();
        let columns = self.places.iter().map(|place| match place {
            Some(place) => ("", late.column(*place).clone()),
            None => ("", early.next().expect("it was downloaded")),
        });
        let batch = RecordBatch::try_from_iter(columns)?;
        let uploader = Uploader::expecting(forecasts, batch.schema());
        execution.on_device(move |stream| Ok(uploader.upload(stream, &[batch])?.0)).await
    }
}
