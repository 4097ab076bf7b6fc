//! Chooses the tier of a launch, and runs it in [the general one](crate::codegen::Sequence).
//!
//! On a GPU each primitive is a launch over all the tiles, or over as many as their temporaries have room for.
//! On the host device the sink calls the primitives for each tile, so the temporaries stay in a core's cache.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

use super::describe::Described;
use crate::codegen::{
    Binding, Bound, Call, GeneralFields, OperandFields, Program, Sequence, SourceFields,
};
use crate::device::{
    Argument, Buffer, Failure, Field, KernelSet, List, Received, Stream, Tier, Tiers, abi,
};
use crate::error::Result;

/// The temporaries of a launch may take as much as this many batches.
const SCRATCH_BATCHES: usize = 2;

/// A temporary has a multiple of this many rows, which aligns it and lets votes be read a word at a time.
const ROW_MULTIPLE: usize = 64;

/// The counts of each warp of a tile.
const KEPT_BYTES: usize = abi::GPU_BLOCK / 32 * abi::KEPT_WORDS * 4;

/// Returns the rows that a temporary has for a tile, and for how many tiles there is room.
fn room(stream: &Stream, program: &Program, rows: usize) -> (usize, usize) {
    let slot_rows = program.tile.min(rows.next_multiple_of(ROW_MULTIPLE));
    let bytes = slot_rows * program.sequence().row_bytes + KEPT_BYTES;
    (slot_rows, SCRATCH_BATCHES * stream.memory_pool().batch_bytes() / bytes)
}

impl Described<'_> {
    /// Returns the tier in which it should run now. That is the one which can start sooner.
    pub fn tier(&self, stream: &Stream) -> Tier {
        let (program, device) = (&self.program, stream.device());
        match stream.memory_pool().tiering.choice() {
            Tiers::Auto => {}
            Tiers::General => return Tier::General,
            _ => return Tier::Fused,
        }
        let fused = program.source.account_on(device);
        if fused.is_ready() || room(stream, program, self.pipeline.max_len()).1 == 0 {
            return Tier::Fused;
        }
        let missing = KernelSet::of(device, program.sequence().sources()).missing();
        if missing.compile_time() <= fused.compile_time() {
            return Tier::General;
        }
        // Later queries will need these, whatever they are.
        missing.start();
        Tier::Fused
    }
}

/// A launch in the general tier.
pub(super) struct GeneralLaunch<'a> {
    pub program: &'a Program,
    /// What the fused kernel would have been given.
    pub fused: Argument,
    pub rows: usize,
    /// The most blocks that the sink may have.
    pub blocks: usize,
}

impl GeneralLaunch<'_> {
    /// Queues the kernels. `check` is as for [`Stream::checked`].
    pub fn enqueue(
        mut self,
        stream: &Stream,
        status: Option<&Buffer>,
        check: impl FnOnce(Option<Received>, Duration) -> Option<Failure> + Send + 'static,
    ) -> Result<()> {
        let Sequence { primitives, sink, sink_fields, offsets, row_bytes, .. } =
            self.program.sequence();
        // Those that are missing are then compiled together.
        let all = KernelSet::of(stream.device(), self.program.sequence().sources());
        let _urgency = all.missing().urge();
        let kernels: Vec<_> =
            primitives.iter().map(|call| stream.load(&call.source)).try_collect()?;
        let sink_kernel = stream.load(&sink.source)?;

        let (tiles, (slot_rows, room)) =
            (self.rows.div_ceil(self.program.tile), room(stream, self.program, self.rows));
        let (mut blocks, mut slots) = (tiles.min(self.blocks), room.clamp(1, tiles.max(1)));
        let mut at_once = slots;
        if stream.is_on_host() {
            // Each block has a slot, and takes tiles by ticket for as long as it may.
            let fewest = slots.min(stream.busy_blocks());
            blocks =
                if blocks <= fewest * abi::MAX_BLOCK_TILES { blocks.min(fewest) } else { blocks };
            (slots, at_once) = (sink_kernel.blocks_for(blocks), tiles.max(1));
        }
        let scratch = stream.allocate(slots * (KEPT_BYTES + slot_rows * row_bytes))?;
        self.fused.holds([&scratch]);
        let (fused, first) =
            (Arc::new(self.fused), scratch.address() + (slots * KEPT_BYTES) as u64);
        let temporaries = offsets.iter().map(|offset| first + (offset * slots * slot_rows) as u64);
        let binding = Binding { fused: &fused, temporaries: temporaries.collect() };

        let bind = |call: &Call, first_tile: usize, calls: Option<&Buffer>| -> Result<_> {
            let operands = call.operands.iter().map(|operand| {
                let [address, low, high, form] = operand.map(|word| Bound(word, &binding));
                OperandFields { address, low, high, form }
            });
            let mut argument = Argument::beside(&fused);
            (0..SourceFields::WORDS).for_each(|word| argument.copy_word(&fused, word));
            let fields = GeneralFields {
                tile: self.program.tile,
                first_tile,
                end_tile: tiles.min(first_tile + at_once),
                kept: scratch.address(),
                is_selected: call.is_selected,
                variant: call.variant,
                counters: self.program.counters.iter().flatten().max().map_or(0, |last| last + 1),
                calls,
                call_count: primitives.len(),
                call_words: 1 + SourceFields::WORDS + GeneralFields::WORDS,
                operands: List::new(stream, operands)?,
            };
            fields.bind(&mut argument);
            if call.has_atomics && !stream.is_on_host() {
                argument.copy_atomics(&fused);
            }
            Ok(argument)
        };
        let run_from = |first_tile: usize| {
            let (count, mut table) = (at_once.min(tiles - first_tile), Argument::default());
            for (call, kernel) in primitives.iter().zip(&kernels) {
                let argument = bind(call, first_tile, None)?;
                if stream.is_on_host() {
                    kernel.entry().bind(&mut table);
                    table.append(argument);
                } else {
                    stream.enqueue_kernel(kernel, count, argument)?;
                }
            }
            let is_called = stream.is_on_host() && !primitives.is_empty();
            let table = is_called.then(|| table.uploaded(stream)).transpose()?.unwrap_or_default();
            let mut argument = bind(sink, first_tile, table.buffers().last())?;
            sink_fields.iter().for_each(|&word| Bound(word, &binding).bind(&mut argument));
            argument.holds(table.buffers());
            stream.enqueue_kernel(&sink_kernel, blocks.min(count), argument)
        };
        stream.checked(status, || (0..tiles).step_by(at_once).try_for_each(run_from), check)
    }
}
