//! Rehearsals, which find the kernels of a query before it has any data.
//!
//! The operators run as usual on a stream that does nothing. Its buffers have a size and no memory,
//! and its launches only note their kernels. Where the host would wait for a count, it guesses. A
//! wrong guess costs a kernel that is compiled in vain and one that is compiled late, but never
//! a wrong result, as the real run describes its own kernels.

use std::time::Instant;

use super::backend::{Direction, Function, Queue, Timestamp};
use crate::error::Result;

/// The queue of a rehearsal.
pub(super) struct Pretence;

impl Queue for Pretence {
    unsafe fn copy(&self, _: Direction, _: u64, _: u64, _: usize) -> Result<()> {
        Ok(())
    }

    unsafe fn fill(&self, _: u64, _: usize, _: u8) -> Result<()> {
        Ok(())
    }

    unsafe fn launch(&self, _: &Function, _: u32, _: &[u64]) -> Result<()> {
        Ok(())
    }

    fn record_event(&self) -> Result<usize> {
        Ok(0)
    }

    fn wait_event(&self, _: usize) -> Result<()> {
        Ok(())
    }

    fn timestamp(&self) -> Result<Box<dyn Timestamp>> {
        Ok(Box::new(Instant::now()))
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}
