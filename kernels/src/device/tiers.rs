//! The two ways to run a pipeline, and when a fused kernel has paid for its compilation.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::kernel_cache::Kernel;

/// How a pipeline runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    /// As a sequence of kernels that depend on no query.
    General,
    /// As one kernel of its own.
    Fused,
}

/// The tiers that an island's pipelines use.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Tiers {
    /// A pipeline runs fused if that kernel is built, which it is once it has paid for itself.
    #[default]
    Auto,
    /// Every pipeline waits for its fused kernel.
    Fused,
    /// No pipeline is fused. This and the next are for tests.
    General,
    /// Launches take turns.
    Alternating,
}

impl std::str::FromStr for Tiers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let all = [Self::Auto, Self::Fused, Self::General, Self::Alternating];
        let named = all.into_iter().find(|own| format!("{own:?}").eq_ignore_ascii_case(text));
        named.ok_or_else(|| format!("'{text}' is not auto, fused, general or alternating"))
    }
}

/// An island's [`Tiers`], and its launches in each.
#[derive(Default)]
pub struct Tiering {
    tiers: Tiers,
    choices: AtomicUsize,
    launches: [AtomicUsize; 2],
}

impl Tiering {
    pub(super) fn new(tiers: Tiers) -> Self {
        Self { tiers, ..Self::default() }
    }

    /// Returns what the next launch should use, which is never [`Tiers::Alternating`].
    pub(crate) fn choice(&self) -> Tiers {
        match self.tiers {
            // With an odd period, a batch that takes two launches still changes tiers.
            Tiers::Alternating => match self.choices.fetch_add(1, Relaxed) % 3 {
                1 => Tiers::Fused,
                _ => Tiers::General,
            },
            other => other,
        }
    }

    pub(crate) fn is_automatic(&self) -> bool {
        self.tiers == Tiers::Auto
    }

    pub(crate) fn count_launch(&self, tier: Tier) {
        self.launches[tier as usize].fetch_add(1, Relaxed);
    }

    /// Returns how many pipelines have been launched in `tier` since the last call.
    pub fn take_launches(&self, tier: Tier) -> usize {
        self.launches[tier as usize].swap(0, Relaxed)
    }
}

/// The time that a pipeline has run for without its fused kernel, in this process and in others.
pub(crate) struct Account(pub(super) Arc<Kernel>);

impl Account {
    /// Returns whether the kernel can be launched with no wait.
    pub fn is_ready(&self) -> bool {
        self.0.is_built() && !self.0.has_failed()
    }

    pub fn compile_time(&self) -> Duration {
        self.0.compile_time()
    }

    /// Adds the time `spent`. If the total and the time `to_come` outweigh a compilation, one starts.
    pub fn charge(&self, spent: Duration, to_come: Duration) {
        if self.0.add_time_without(spent).saturating_add(to_come) >= self.compile_time() {
            self.0.queue();
        }
    }
}
