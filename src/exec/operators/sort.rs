use std::sync::Arc;

use datafusion::arrow::compute::SortOptions;
use datafusion::arrow::datatypes::DataType;
use datafusion_cuda_kernels::{Expr, Pipeline, SortKey, Sorter, Stream};
use futures::{StreamExt, TryStreamExt};

use super::limit::limited;
use crate::exec::output::{generate, preceded};
use crate::exec::spill::{MAX_SPILL_PARTITIONS, SpillPartitions, SpilledRows};
use crate::exec::{Execution, PipelineStream};
use crate::plan::{Limit, Sort};
use crate::stock::DynamicFilter;

/// A top-k keeps all of its first rows, and filters later ones by what it has found. So it starts with
/// few, and takes this many times as many at each step.
const FIRST_ROWS: usize = 8192;
const GROWTH: usize = 16;

pub(in crate::exec) fn execute(sort: Arc<Sort>, execution: Execution) -> PipelineStream {
    let (mut sorter, input) = (Sorter::new(sort.keys.clone(), sort.fetch), execution.input(0));
    if sort.fetch.is_none() {
        let sorter = sorter.for_group_top(execution.node.required.group_top.clone());
        return sorted_by(execution, sorter, None, input);
    }
    if sort.dynamic_filter.is_some() || sort.sorted_keys > 0 {
        sorter = sorter.eager(sort.sorted_keys);
    }
    sorted_by(execution, sorter, sort.dynamic_filter.clone(), growing(input))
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
                filter.publish_threshold(&threshold, &keys)?;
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
