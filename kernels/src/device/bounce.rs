//! Keeps atomics on the device, even for buffers that have overflowed to host memory.
//!
//! An atomic on mapped memory crosses the link to the host, and threads that spin on one can run
//! until a display's watchdog ends the kernel. So for the length of a launch, such a buffer is
//! replaced by a copy on the device, a *bounce buffer*. Ordinary allocations leave part of the
//! memory limit free for that, the *bounce reserve*. Only one launch at a time uses the reserve, so
//! it serves any number of queries.

use itertools::Itertools;

use super::backend::Space;
use super::{Buffer, Stream};
use crate::error::Result;

/// Bounce buffers have the same alignment as any other buffer.
const ALIGNMENT: usize = 256;

/// Pairs of a buffer in host memory and the bounce buffer that replaces it.
#[derive(Default)]
pub(crate) struct Bounced(Vec<(Buffer, Buffer)>);

impl Bounced {
    /// Returns the address that a kernel must be given in place of `address`.
    pub fn translate(&self, address: u64) -> u64 {
        match self.0.iter().find(|(home, _)| home.addresses().contains(&address)) {
            Some((home, copy)) => copy.address() + (address - home.address()),
            None => address,
        }
    }
}

impl Stream {
    /// Calls `launch` with all of `buffers` on the device. Any two of them must be equal or
    /// disjoint.
    pub(crate) fn with_atomics_on(
        &self,
        buffers: &[Buffer],
        launch: impl FnOnce(&Bounced) -> Result<()>,
    ) -> Result<()> {
        let device = self.memory_pool().device;
        let homes =
            buffers.iter().filter(|buffer| buffer.space() == Space::Mapped && buffer.len() > 0);
        let homes = homes.unique_by(|buffer| buffer.address()).collect_vec();
        if homes.is_empty() || device.backend.description().addressable {
            return launch(&Bounced::default());
        }
        // The holder waits only for its own stream, so this cannot deadlock.
        let _bounce_reserve = device.bounce_reserve.lock();
        let launched = self.bounce(&homes, launch);
        // Even after a failure, the reserve must be free before the next launch may have it.
        launched.and(self.drain())
    }

    fn bounce(&self, homes: &[&Buffer], launch: impl FnOnce(&Bounced) -> Result<()>) -> Result<()> {
        let padded = |home: &&Buffer| home.len().next_multiple_of(ALIGNMENT);
        let mut rest = self.memory_pool().allocate_for_bounce(homes.iter().map(padded).sum())?;
        let mut bounced = Bounced::default();
        for home in homes {
            let copy = rest.take(home.len());
            rest = rest.skip(padded(home));
            self.copy(&copy, home)?;
            bounced.0.push((Buffer::clone(home), copy));
        }
        launch(&bounced)?;
        bounced.0.iter().try_for_each(|(home, copy)| self.copy(home, copy))
    }
}
