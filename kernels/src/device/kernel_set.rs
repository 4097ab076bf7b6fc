//! Kernels that are compiled ahead of their launches, together.

use std::sync::Arc;
use std::time::Duration;

use super::kernel_cache::{Demand, Kernel};
use super::{Device, Source};
use crate::error::Result;

/// Some kernels of one device.
#[derive(Clone, Default)]
pub struct KernelSet(Vec<Arc<Kernel>>);

/// While it lives, the kernels of a set compile before others and at normal priority.
pub(crate) struct Urgency {
    _demands: Vec<Demand>,
}

impl KernelSet {
    pub(crate) fn of<'a>(
        device: &'static Device,
        sources: impl Iterator<Item = &'a Source>,
    ) -> Self {
        Self(sources.map(|source| source.kernel_on(device)).collect())
    }

    /// Returns how many kernels it has.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Returns whether it has none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns those that no cache holds.
    pub fn missing(&self) -> Self {
        Self(self.0.iter().filter(|kernel| !kernel.is_built()).cloned().collect())
    }

    /// Queues those that no cache holds, for compiling in the background.
    pub fn start(&self) {
        self.0.iter().for_each(Kernel::queue_spare);
    }

    /// Estimates how long it takes to compile them all.
    pub fn compile_time(&self) -> Duration {
        let times = self.0.iter().map(|kernel| kernel.compile_time());
        let longest = times.clone().max().unwrap_or_default();
        let threads = self.0.first().map_or(1, |kernel| kernel.compile_threads());
        longest.max(times.sum::<Duration>() / threads as u32)
    }

    /// Queues them for a query that will wait. The demand comes first, as a compilation that has
    /// started in the background keeps its low priority.
    pub(crate) fn urge(&self) -> Urgency {
        let urgency = Urgency { _demands: self.0.iter().map(Kernel::demanded).collect() };
        self.start();
        urgency
    }

    /// Builds and loads them all, and calls `on_built` as each is done.
    pub(crate) fn build(&self, on_built: impl Fn()) -> Result<()> {
        let _urgency = self.urge();
        self.0.iter().try_for_each(|kernel| kernel.load(|| Ok(())).map(|_| on_built()))
    }
}
