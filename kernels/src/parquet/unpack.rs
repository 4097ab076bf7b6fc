//! Launches the kernels of `unpack.cuh`, once for all the columns of a batch.

use arrow::buffer::BooleanBuffer;
use itertools::Itertools;

use super::runs::RunTable;
use crate::column::Vector;
use crate::device::{
    Argument, Atomic, Buffer, Failure, LibraryKernel, List, Received, Stream, WithHeaps, abi,
    fields, library_kernel,
};
use crate::error::Result;

/// A block takes one run for each warp that it has on a GPU.
const RUNS_PER_BLOCK: usize = abi::GPU_BLOCK / 32;

fields! {
    pub(crate) struct Unpacked {
        runs: WithHeaps<'a> = "const Run*",
        count: usize = "u32",
        to: &'a Vector = "AnyVector",
    }
}

library_kernel! {
    pub(crate) struct Unpack for unpack in "unpack.cuh" {
        damage: Atomic<'a> = "u64*",
        columns: List<Unpacked<'a>> = "Unpacked",
    }
}

fields! {
    pub(crate) struct Placed {
        from: &'a Vector = "AnyVector",
        /// The number of its last value.
        last: usize = "u32",
        validity: &'a Buffer = "const Bits*",
        ranks: &'a Buffer = "const u32*",
        rows: usize = "u32",
        to: &'a Vector = "AnyVector",
    }
}

library_kernel! {
    pub(crate) struct PlaceValues for place_values in "unpack.cuh" {
        columns: List<Placed<'a>> = "Placed",
    }
}

/// The work that fills one vector.
pub(super) struct Unpacking {
    pub table: RunTable,
    /// The memory that the table points into.
    pub buffers: Vec<Buffer>,
    /// Where the values go, with no gaps for nulls.
    pub values: Vector,
    pub placing: Option<Placing>,
}

/// The second step for a column that has nulls.
pub(super) struct Placing {
    validity: Buffer,
    ranks: Buffer,
    rows: usize,
    to: Vector,
}

impl Placing {
    /// `validity` is the device's copy of `is_valid`.
    pub fn new(
        stream: &Stream,
        is_valid: &BooleanBuffer,
        validity: Buffer,
        to: Vector,
    ) -> Result<Self> {
        let rows = is_valid.len();
        let ranks = (0..rows).step_by(abi::RUN_VALUES).scan(0, |rank, first| {
            let count = is_valid.slice(first, abi::RUN_VALUES.min(rows - first)).count_set_bits();
            Some(std::mem::replace(rank, *rank + count as u32))
        });
        let ranks = stream.upload(bytemuck::cast_slice(&ranks.collect_vec()))?;
        Ok(Self { validity, ranks, rows, to })
    }
}

/// Queues the work. A code past its dictionary fails the stream once the kernel is done.
pub(super) fn unpack_all(stream: &Stream, all: &[Unpacking]) -> Result<()> {
    let runs: usize = all.iter().map(|each| each.table.count).sum();
    if runs > 0 {
        let columns = all.iter().map(|Unpacking { table, buffers, values, .. }| Unpacked {
            runs: WithHeaps(&table.runs, buffers),
            count: table.count,
            to: values,
        });
        let (columns, damage) = (List::new(stream, columns)?, stream.zeroed(8)?);
        let argument = Argument::of(&Unpack { damage: Atomic(&damage), columns });
        let mut origins = all.iter().map(|each| each.table.origins.clone()).collect_vec();
        let check = move |damage: Option<Received>, _| {
            let &[value, column]: &[u32] = damage.as_ref()?.as_slice() else { return None };
            let origins = origins.swap_remove((column as usize).checked_sub(1)?);
            Some(Box::new(move |_: &Stream| origins.past_dictionary(value as usize)) as Failure)
        };
        let blocks = runs.div_ceil(RUNS_PER_BLOCK);
        let kernel = stream.load(&Unpack::sources()[0])?;
        stream.checked(
            Some(&damage),
            || stream.enqueue_kernel(&kernel, blocks, argument),
            check,
        )?;
    }

    let placed = all.iter().filter_map(|each| {
        let Placing { validity, ranks, rows, to } = each.placing.as_ref()?;
        let last = each.values.buffer.len() / each.values.repr.width() - 1;
        Some(Placed { from: &each.values, last, validity, ranks, rows: *rows, to })
    });
    let placed = placed.collect_vec();
    match placed.iter().map(|each| each.rows).sum::<usize>() {
        0 => Ok(()),
        rows => PlaceValues { columns: List::new(stream, placed)? }
            .launch(stream, rows.div_ceil(RUNS_PER_BLOCK * abi::RUN_VALUES)),
    }
}
