use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType;
use datafusion::physical_expr::LexOrdering;
use datafusion_cuda_kernels::{Expr, LibraryPart, Pipeline, SortKey, Sorter, Stream};
use futures::{StreamExt, TryStreamExt};

use super::late_fetch::LateFetch;
use super::limit::limited;
use super::output::{generate, preceded};
use super::requests::BestFirst;
use super::spill::{MAX_SPILL_PARTITIONS, SpillPartitions, SpilledRows};
use super::{Details, DynamicFilter, Execution, Limit, Operator, PipelineStream};

#[derive(Clone)]
pub(crate) struct Sort {
    pub ordering: LexOrdering,
    pub keys: Vec<SortKey>,
    pub fetch: Option<usize>,
    /// How many of the keys the input of a top-k is sorted by already.
    pub sorted_keys: usize,
    /// Present if scans below a top-k can prune by its threshold.
    pub dynamic_filter: Option<DynamicFilter>,
}

/// A top-k keeps all of its first rows, and filters later ones by what it has found. So it starts with
/// few, and takes this many times as many at each step.
const FIRST_ROWS: usize = 8192;
const GROWTH: usize = 16;

impl Operator for Sort {
    fn name(&self) -> &'static str {
        "GpuSortExec"
    }

    fn details(&self) -> Details {
        let fetch = self.fetch.map(|fetch| fetch.to_string());
        vec![("expr", format!("[{}]", self.ordering)), ("fetch", fetch.unwrap_or_default())]
    }

    fn sources_of(&self, column: usize) -> Vec<(usize, usize)> {
        self.fetch.is_none().then_some((0, column)).into_iter().collect()
    }

    fn library_parts(&self) -> &'static [LibraryPart] {
        &[LibraryPart::Sorts]
    }

    fn execute(self: Arc<Self>, mut execution: Execution) -> PipelineStream {
        let late = LateFetch::of(&self, &execution);
        let keys = late.as_ref().map_or_else(|| self.keys.clone(), |late| late.keys(&self.keys));
        let mut sorter = Sorter::new(keys, self.fetch);
        if self.fetch.is_none() {
            return sorted_by(execution.clone(), sorter, None, execution.full_input(0));
        }
        let (filter, SortKey { value, options }) = (self.dynamic_filter.clone(), &self.keys[0]);
        if filter.is_some() || self.sorted_keys > 0 {
            sorter = sorter.eager(self.sorted_keys);
        }
        let best_first = value.as_input().filter(|_| filter.is_some() && self.sorted_keys == 0);
        let best_first =
            best_first.map(|column| BestFirst { column, is_descending: options.descending });
        let columns = (0..execution.inputs[0].schema().fields().len()).map(Some);
        let read = Expr::inputs_of(self.keys.iter().map(|key| &key.value));
        execution.asking[0].late = execution.asked.late_below(columns, &read, true);
        execution.row_log = late.as_ref().map(|late| late.log.clone());
        let input = growing(execution.input_to_prune(best_first));
        let Some(late) = late else { return sorted_by(execution, sorter, filter, input) };
        let sorted = sorted_by(execution.clone(), sorter, filter, late.narrowed(input));
        late.completed(execution, sorted)
    }
}

fn growing(mut input: PipelineStream) -> PipelineStream {
    generate(move |mut output| async move {
        let mut taken = 0;
        while let Some(mut rows) = input.try_next().await? {
            while rows.max_len() > 0 {
                let part = rows.take_first(rows.max_len().min(FIRST_ROWS.max(GROWTH * taken)));
                taken += part.max_len();
                output.one(part).await;
            }
        }
        Ok(())
    })
}

pub(super) fn sorted(
    execution: Execution,
    keys: Vec<SortKey>,
    input: PipelineStream,
) -> PipelineStream {
    sorted_by(execution, Sorter::new(keys, None), None, input)
}

/// Sorts stably. If the rows outgrow their reservation, this becomes an external sample sort: they are
/// spilled in ranges of keys, and each range is sorted on its own.
fn sorted_by(
    execution: Execution,
    mut sorter: Sorter,
    filter: Option<DynamicFilter>,
    mut input: PipelineStream,
) -> PipelineStream {
    generate(move |mut output| async move {
        let (keys, fetch) = (sorter.keys().to_vec(), sorter.fetch());
        let filter = filter.map(DynamicFilter::tightening);
        let (mut reservation, publishes) =
            (execution.device_pool.new_reservation(), filter.is_some());
        while !sorter.is_complete()
            && let Some(rows) = input.try_next().await?
        {
            let push = move |sorter: &mut Sorter, stream: &Arc<Stream>| {
                sorter.push(stream, rows)?;
                if publishes { sorter.take_threshold(stream) } else { Ok(None) }
            };
            let threshold;
            (sorter, threshold) = execution.advance(sorter, push).await?;
            if let Some((filter, threshold)) = filter.as_ref().zip(threshold) {
                filter.publish_threshold(&threshold, keys[0].options)?;
            }
            if !reservation.try_resize(sorter.bytes_to_finish()) && sorter.buffered().can_split() {
                let fitting = sorter.buffered().bytes();
                let all = preceded(std::mem::take(sorter.buffered()).into_pipelines(), input);
                let all = SpilledRows::of(&execution, all).await?;
                drop((sorter, reservation));
                let ranges = by_ranges(execution.clone(), keys, all, fitting);
                return output.stream(limited(execution, Limit { skip: 0, fetch }, ranges)).await;
            }
        }
        drop((input, filter));
        let batch_rows = execution.batch_rows();
        output
            .all(execution.on_device(move |stream| sorter.finish(stream, batch_rows)).await?)
            .await;
        Ok(())
    })
}

/// Adds a column of row numbers, which [`by_number`] takes away again.
pub(super) fn numbered(input: PipelineStream) -> PipelineStream {
    let mut next = 0;
    let number = move |rows: Pipeline| {
        let first = next;
        next += rows.max_len() as u64;
        rows.with_row_numbers(first)
    };
    input.map_ok(number).boxed()
}

pub(super) fn by_number(
    execution: Execution,
    input: PipelineStream,
    column: usize,
    options: SortOptions,
) -> PipelineStream {
    let value = Expr::input(column, &DataType::UInt64).expect("integers are supported");
    let rows = sorted(execution, vec![SortKey { value, options }], input);
    rows.map_ok(move |rows| rows.without_column(column)).boxed()
}

/// A sample gives keys that split the rows. Those that tie with one of these keys need no sorting,
/// however many they are.
fn by_ranges(
    execution: Execution,
    keys: Vec<SortKey>,
    all: Arc<SpilledRows>,
    fitting_bytes: usize,
) -> PipelineStream {
    const SAMPLES_PER_RANGE: usize = 32;
    generate(move |mut output| async move {
        let count = (all.bytes / fitting_bytes.max(1)).clamp(2, MAX_SPILL_PARTITIONS / 2);
        let (mut sample, mut sorter) =
            (all.sample(count * SAMPLES_PER_RANGE), Sorter::new(keys.clone(), None));
        while let Some(rows) = sample.try_next().await? {
            (sorter, ()) =
                execution.advance(sorter, |sorter, stream| sorter.push(stream, rows)).await?;
        }
        let splitters = execution.on_device(move |stream| sorter.splitters(stream, count)).await?;
        let range = splitters
            .range_partition(&keys.iter().map(|key| key.value.clone()).collect::<Vec<_>>());
        let ranges =
            SpillPartitions::new(&execution, Some(range), 2 * count + 1).fill(all.read()).await?;
        drop((sample, all));

        for (number, range) in ranges.into_iter().enumerate().filter(|(_, range)| range.rows > 0) {
            let is_tied = number % 2 == 1;
            output
                .stream(if is_tied {
                    range.read()
                } else {
                    sorted(execution.clone(), keys.clone(), range.read())
                })
                .await?;
        }
        Ok(())
    })
}
