//! What a fused kernel reports: its counts, and the first expression that failed. The host reads
//! that whenever it next sees the kernel to be done.

use std::mem::offset_of;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use bytemuck::{Pod, Zeroable};
use itertools::Itertools;

use super::{MAX_OBSERVERS, Observer, Pipeline};
use crate::codegen::Program;
use crate::column::{INLINE_BYTES, Repr, scalar_from_bits, scalar_from_bytes};
use crate::device::{Buffer, Failure, Received, Stream, abi};
use crate::error::{Error, Result};
use crate::expr::{Expr, Op, REPORTED_OPERANDS};

/// It mirrors `Status` in `pipeline.cuh`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Status {
    failure: u64,
    operands: [[u64; 2]; REPORTED_OPERANDS],
    string_bytes: u64,
    tickets: u64,
    produced: u64,
    deadline: u64,
    counters: [u64; MAX_OBSERVERS],
}

pub(super) const STATUS_BYTES: usize = size_of::<Status>();

const _: () = {
    assert!(STATUS_BYTES == 8 * abi::STATUS_WORDS && offset_of!(Status, failure) == 0);
    assert!(offset_of!(Status, operands) == 8 * abi::STATUS_OPERANDS);
    assert!(offset_of!(Status, string_bytes) == 8 * abi::STATUS_STRING_BYTES);
    assert!(offset_of!(Status, tickets) == 8 * abi::STATUS_TICKETS);
    assert!(offset_of!(Status, produced) == 8 * abi::STATUS_PRODUCED);
    assert!(offset_of!(Status, deadline) == 8 * abi::STATUS_DEADLINE);
    assert!(offset_of!(Status, counters) == 8 * abi::STATUS_COUNTERS);
};

/// The counts of a launch that is done.
#[derive(Clone, Copy)]
pub(crate) struct Counts {
    /// The source rows that it got through. Only an aggregate may stop before the last.
    pub consumed: usize,
    /// The rows or groups that its sink counted.
    pub produced: usize,
    pub string_bytes: usize,
}

/// The counts of a launch that has a status, once they are known.
#[derive(Clone, Default)]
pub(crate) struct Outcome(Arc<OnceLock<Counts>>);

impl Outcome {
    /// Returns the counts if the stream has seen the launch finish.
    pub fn get(&self) -> Option<Counts> {
        self.0.get().copied()
    }

    fn set(&self, counts: Counts) {
        self.0.get_or_init(|| counts);
    }

    pub fn wait(&self, stream: &Stream) -> Result<Counts> {
        stream.synchronize()?;
        // If the device fails during a wait, no later one learns what it had done.
        self.get().ok_or_else(|| Error::Device("a kernel's report was lost".into()))
    }
}

/// What it takes to pass on the status of one launch.
pub(super) struct Reporter {
    pub program: Arc<Program>,
    pub outcome: Outcome,
    /// The pipeline's source rows.
    pub rows: Pipeline,
    pub observers: Vec<Observer>,
    /// The expression that explains each of the program's failures.
    pub explanations: Vec<Option<Expr>>,
    /// The buffers that the operands of a failure may point into.
    pub buffers: Vec<Buffer>,
    pub arena_bytes: usize,
}

impl Reporter {
    pub fn report(mut self, status: Option<Received>, elapsed: Duration) -> Option<Failure> {
        let status: Status = status.map_or_else(Status::zeroed, |status| status.as_slice()[0]);
        let consumed = match self.program.takes_tickets {
            true => self.rows.max_len().min(status.tickets as usize * self.program.tile),
            false => self.rows.max_len(),
        };
        let (produced, string_bytes) = (status.produced as usize, status.string_bytes as usize);
        self.outcome.set(Counts { consumed, produced, string_bytes });
        if status.deadline == abi::DEADLINE_PASSED as u64 {
            return Some(Box::new(|_| Error::out_of_time()));
        }
        // With too small an arena, nothing that the kernel computed counts, and it runs again.
        if string_bytes > self.arena_bytes {
            return None;
        } else if status.failure != 0 {
            return Some(Box::new(move |stream| {
                self.explain(stream, &status).unwrap_or_else(|why| why)
            }));
        }
        let read = self.rows.take_first(consumed).unskipped_len();
        for (observer, counter) in self.observers.iter().zip_eq(&self.program.counters) {
            observer(counter.map_or(read, |counter| status.counters[counter] as usize), elapsed);
        }
        None
    }

    fn explain(&self, stream: &Stream, status: &Status) -> Result<Error> {
        let explained = self.explanations[status.failure as usize - 1].as_ref().map(|expr| &expr.0);
        let Some((Op::Explained(explain), args)) = explained.map(|node| (&node.op, &node.args))
        else {
            return Ok(Error::Evaluation("a value is out of range".into()));
        };
        let operands = args[..args.len() - 1].iter().zip(status.operands);
        let operands =
            operands.map(|(operand, words)| self.operand(stream, operand.data_type(), words));
        Ok(Error::Evaluation(explain(&operands.collect::<Result<Vec<_>>>()?)))
    }

    fn operand(
        &self,
        stream: &Stream,
        data_type: &DataType,
        [low, high]: [u64; 2],
    ) -> Result<ArrayRef> {
        let (bits, length) = (i128::from(high) << 64 | i128::from(low), low as u32 as usize);
        if Repr::of(data_type) != Repr::String {
            return scalar_from_bits(data_type, bits);
        } else if length as u128 <= INLINE_BYTES {
            return scalar_from_bytes(data_type, &bits.to_le_bytes()[4..][..length]);
        }
        let string = self.buffers.iter().find_map(|buffer| {
            let offset = high.checked_sub(buffer.address())? as usize;
            (offset + length <= buffer.len()).then(|| buffer.skip(offset).take(length))
        });
        let string = string.expect("a kernel holds its strings");
        scalar_from_bytes(data_type, stream.read(&string)?.wait(stream)?.as_slice())
    }
}
