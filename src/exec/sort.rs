use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType;
use datafusion::physical_expr::LexOrdering;
use datafusion_cuda_kernels::{Expr, Pipeline, SortKey, Sorter};
use futures::{StreamExt, TryStreamExt};

use super::limit::limited;
use super::output::{generate, in_batches, preceded};
use super::spill::{MAX_SPILL_PARTITIONS, SpillPartitions, SpilledRows};
use super::{Details, Execution, Limit, Operator, PipelineStream};

#[derive(Clone)]
pub(crate) struct Sort {
    pub ordering: LexOrdering,
    pub keys: Vec<SortKey>,
    pub fetch: Option<usize>,
}

impl Operator for Sort {
    fn name(&self) -> &'static str {
        "GpuSortExec"
    }

    fn details(&self) -> Details {
        let fetch = self.fetch.map(|fetch| fetch.to_string());
        vec![("expr", format!("[{}]", self.ordering)), ("fetch", fetch.unwrap_or_default())]
    }

    fn source_of(&self, column: usize) -> Option<(usize, usize)> {
        self.fetch.is_none().then_some((0, column))
    }

    fn execute(self: Arc<Self>, execution: Execution) -> PipelineStream {
        // A top-k keeps all of its first batch, and filters the later ones by what it found there.
        let most = if self.fetch.is_some() { execution.settings.batch_rows } else { usize::MAX };
        let input = in_batches(execution.full_input(0), most);
        sorted(execution, self.keys.clone(), self.fetch, input)
    }
}

/// Sorts stably. If the rows outgrow their reservation, this becomes an external sample sort: they are
/// spilled in ranges of keys, and each range is sorted on its own.
pub(super) fn sorted(
    execution: Execution,
    keys: Vec<SortKey>,
    fetch: Option<usize>,
    mut input: PipelineStream,
) -> PipelineStream {
    generate(move |mut output| async move {
        let (mut sorter, mut reservation) =
            (Sorter::new(keys.clone(), fetch), execution.device_pool.new_reservation());
        while let Some(rows) = input.try_next().await? {
            (sorter, ()) =
                execution.advance(sorter, |sorter, stream| sorter.push(stream, rows)).await?;
            if !reservation.try_resize(sorter.bytes_to_finish()) && sorter.buffered().can_split() {
                let fitting = sorter.buffered().bytes();
                let all = preceded(std::mem::take(sorter.buffered()).into_pipelines(), input);
                let all = SpilledRows::of(&execution, all).await?;
                drop((sorter, reservation));
                let ranges = by_ranges(execution.clone(), keys, all, fitting);
                return output.stream(limited(execution, Limit { skip: 0, fetch }, ranges)).await;
            }
        }
        drop(input);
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
    let rows = sorted(execution, vec![SortKey { value, options }], None, input);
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
                    sorted(execution.clone(), keys.clone(), None, range.read())
                })
                .await?;
        }
        Ok(())
    })
}
