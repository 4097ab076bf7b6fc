//! Runs one launch: a few resident blocks at a time, whose warps take turns in a seeded order.

mod access;
mod collective;
mod traffic;
mod warp;

use fastrand::Rng;

use crate::counters::KernelCounters;
use crate::error::{Code, Error, Result};
use crate::kernel::{Kernel, Op, Tally};
use crate::memory::Memory;
use crate::race::Races;
use crate::settings::Settings;
use warp::Warp;

/// The time after which a watchdog ends a launch, which is the default on Windows.
const WATCHDOG_NANOSECONDS: u128 = 2_000_000_000;

/// The size of a one-dimensional launch.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub blocks: u32,
    pub threads: u32,
    pub dynamic_shared_bytes: usize,
}

/// What all the warps of a launch share.
pub struct Launch<'a> {
    pub kernel: &'a Kernel,
    pub shape: Shape,
    pub parameters: &'a mut [u8],
    pub memory: &'a mut Memory,
    pub settings: &'a Settings,
    pub counters: &'a mut KernelCounters,
    pub rng: &'a mut Rng,
    pub upsets: Upsets,
    pub races: Option<Races<'a>>,
    /// The instructions that all its warps have executed, which is the clock that they read.
    pub steps: u64,
}

/// Picks the memory accesses at which a warp is interrupted or split. They start dense and thin
/// out, so that a small launch is shaken hard and a large one stays fast.
#[derive(Default)]
pub struct Upsets {
    so_far: u32,
    countdown: u32,
}

impl Upsets {
    fn due(&mut self, rng: &mut Rng) -> bool {
        if self.countdown > 0 {
            self.countdown -= 1;
            return false;
        }
        self.so_far += 1;
        self.countdown = rng.u32(..3 + self.so_far / 2);
        rng.bool()
    }
}

/// A resident block. Its buffers serve one block after another, and later launches too.
#[derive(Default)]
pub struct Block {
    warps: Vec<Warp>,
    shared: Vec<u8>,
}

impl Launch<'_> {
    pub fn run(&mut self, slots: &mut Vec<Block>) -> Result<()> {
        self.count_launch();
        let counters = self.counters.clone();
        loop {
            let outcome = self.run_blocks(slots);
            let Some(races) = &mut self.races else { return outcome };
            if !races.rewind(self.memory)? {
                return outcome;
            }
            (*self.counters, self.upsets, self.steps) = (counters.clone(), Upsets::default(), 0);
        }
    }

    fn run_blocks(&mut self, slots: &mut Vec<Block>) -> Result<()> {
        let mut waiting: Vec<u32> = (0..self.shape.blocks).collect();
        self.rng.shuffle(&mut waiting);
        let resident = self.settings.resident_blocks.min(waiting.len());
        slots.resize_with(slots.len().max(resident), Block::default);

        let warps = self.shape.threads.div_ceil(32) as usize;
        let mut runnable = Vec::new();
        for (slot, index) in waiting.drain(..resident).enumerate() {
            self.start(&mut slots[slot], index);
            runnable.extend((0..warps).map(|warp| (slot, warp)));
        }
        while !runnable.is_empty() {
            let pick = self.rng.usize(..runnable.len());
            let (slot, warp) = runnable[pick];
            let block = &mut slots[slot];
            if block.warps[warp].take_turn(self, &mut block.shared)? {
                continue;
            }
            runnable.swap_remove(pick);
            if runnable.iter().any(|&(other, _)| other == slot) {
                continue;
            }
            let passed = self.pass_barrier(&mut block.warps[..warps])?;
            match (&mut self.races, block.warps[0].first.block) {
                (Some(races), index) if passed => races.barrier(index),
                (Some(races), index) => races.end_block(index),
                (None, _) => {}
            }
            if !passed {
                let Some(index) = waiting.pop() else { continue };
                self.start(block, index);
            }
            runnable.extend((0..warps).map(|warp| (slot, warp)));
        }
        Ok(())
    }

    /// Returns the nanoseconds since the launch began. With no watchdog, an instruction takes one.
    fn time(&self) -> u64 {
        let scaled = |most| u128::from(self.steps) * WATCHDOG_NANOSECONDS / u128::from(most);
        self.settings.watchdog.map_or(self.steps, |most| scaled(most) as u64)
    }

    /// Returns why the launch must end, if it must, when one of its warps has taken `warp_steps`.
    fn timeout(&self, warp_steps: u64) -> Option<String> {
        let Settings { step_limit, watchdog, .. } = *self.settings;
        if warp_steps > step_limit {
            return Some(format!("step limit of {step_limit} instructions reached: a hang?"));
        }
        let most = watchdog.filter(|&most| self.steps > most)?;
        Some(format!("the watchdog ended the launch after {most} instructions"))
    }

    /// Whether to keep the counters that cost time.
    fn measuring(&self) -> bool {
        self.settings.report.is_some()
    }

    fn shared_bytes(&self) -> usize {
        self.kernel.dynamic_shared_start() + self.shape.dynamic_shared_bytes
    }

    fn count_launch(&mut self) {
        let (resources, shared_bytes) = (self.kernel.resources, self.shared_bytes());
        let counters = &mut *self.counters;
        counters.launches += 1;
        counters.blocks += u64::from(self.shape.blocks);
        counters.registers = counters.registers.max(resources.registers as u64);
        counters.local_bytes = counters.local_bytes.max(resources.local_bytes as u64);
        counters.shared_bytes = counters.shared_bytes.max(shared_bytes as u64);
    }

    fn start(&mut self, block: &mut Block, index: u32) {
        block.shared.resize(self.shared_bytes(), 0);
        self.memory.garbage.fill(&mut block.shared);
        if let Some(races) = &mut self.races {
            races.start_block(index, self.shape.threads, block.shared.len());
        }
        for (warp, first_thread) in (0..self.shape.threads).step_by(32).enumerate() {
            if warp == block.warps.len() {
                block.warps.push(Warp::default());
            }
            block.warps[warp].start(self, index, first_thread);
        }
    }

    /// Releases a block in which nothing can run from its barrier. False if it has finished.
    fn pass_barrier(&self, warps: &mut [Warp]) -> Result<bool> {
        let Some((waiter, path)) = warps.iter().find_map(|w| Some((w, *w.paths.first()?))) else {
            return Ok(false);
        };
        for warp in warps.iter() {
            warp.check_collectives(self.kernel)?;
        }
        let instruction = &self.kernel.code[path.pc];
        let mut votes = 0;
        for warp in warps.iter() {
            let here = warp.paths.iter().filter(|other| other.pc == path.pc);
            let missing = here.fold(warp.present, |missing, other| missing & !other.mask);
            if missing != 0 {
                let message =
                    format!("barrier never reached by {}", warp.whereabouts(self.kernel, missing));
                let error = Error { code: Code::LaunchFailed, message };
                return Err(waiter.blame(self.kernel, path.pc, path.mask, error));
            }
            votes +=
                (warp.predicate(self.kernel, instruction.sources[0]) & warp.present).count_ones();
        }
        let result = match instruction.op {
            Op::Barrier(Tally::Any) => u32::from(votes > 0),
            Op::Barrier(Tally::All) => u32::from(votes == self.shape.threads),
            _ => votes,
        };
        for warp in warps {
            warp.leave_barrier(path.pc, instruction.results[0], result);
        }
        Ok(true)
    }
}
