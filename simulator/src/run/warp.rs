//! One warp: its registers, its diverged lanes and the interpreter's loop.
//!
//! Lanes at the same instruction form a path and execute together. The ready path that is
//! furthest back runs until it catches up with the next, and then the two merge.

use super::Launch;
use super::collective::Meeting;
use crate::error::{Code, Error, Result};
use crate::kernel::*;
use crate::race::Thread;

/// Instructions in a turn: enough to make good use of the host's cache.
const TURN: u64 = 2000;
/// The most instructions by which some lanes of a split warp run ahead, give or take a block.
const LEAD: u64 = 200;
/// Rounds of a polling loop after which its lanes let the rest of their warp run.
const PATIENCE: u32 = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Ready,
    /// Kept back until the turn ends, so that no kernel can rely on lockstep.
    Held,
    /// Has been polling, and waits until nothing else in the warp can run.
    Yielded,
    AtCollective(Collective),
    AtBarrier,
}

#[derive(Clone, Copy)]
pub struct Path {
    pub pc: usize,
    pub mask: Mask,
    pub state: State,
}

#[derive(Default)]
pub struct Warp {
    pub registers: Vec<Row>,
    /// Each lane's local memory, one after another.
    pub local: Vec<u8>,
    /// The lanes that have not exited.
    pub paths: Vec<Path>,
    /// The lanes that exist, which in a block's last warp may not be all.
    pub present: Mask,
    pub meeting: Meeting,
    /// The thread in lane 0.
    pub first: Thread,
    steps: u64,
    turn_ends: u64,
    lane_steps: [u64; 32],
    /// Whether it has polled since it last went round a loop.
    polled: bool,
    polling_rounds: u32,
    scratch: [Row; 2],
}

#[inline(always)]
pub fn read<'a>(registers: &'a [Row], kernel: &'a Kernel, register: Register) -> &'a Row {
    match register.checked_sub(CONSTANT) {
        Some(index) => &kernel.constants[index as usize],
        None => &registers[register as usize],
    }
}

#[inline(always)]
pub fn write(registers: &mut [Row], register: Register, values: &Row, mask: Mask) {
    let row = &mut registers[register as usize];
    if mask == Mask::MAX {
        *row = *values;
    } else {
        blend(row, values, mask);
    }
}

/// Copies the lanes in `mask`, visiting whichever are fewer of those and the rest.
fn blend(row: &mut Row, values: &Row, mask: Mask) {
    if mask.count_ones() > 20 {
        let old = std::mem::replace(row, *values);
        lanes(!mask).for_each(|lane| row[lane] = old[lane]);
    } else {
        lanes(mask).for_each(|lane| row[lane] = values[lane]);
    }
}

/// The lanes whose bit 0 is set.
#[inline(always)]
pub fn ballot(row: &Row) -> Mask {
    (0..32).fold(0, |mask, lane| mask | (row[lane] as Mask & 1) << lane)
}

impl Warp {
    pub fn start(&mut self, launch: &mut Launch, block: u32, first_thread: u32) {
        let (kernel, shape) = (launch.kernel, launch.shape);
        // Registers keep what the last block left in them, which is garbage enough.
        if self.registers.len() < kernel.registers {
            self.registers.resize(kernel.registers, [0xdead_beef_dead_beef; 32]);
        }
        self.registers[THREAD_INDEX as usize] =
            std::array::from_fn(|lane| u64::from(first_thread) + lane as u64);
        self.registers[BLOCK_INDEX as usize] = [block.into(); 32];
        self.registers[BLOCK_SIZE as usize] = [shape.threads.into(); 32];
        self.registers[GRID_SIZE as usize] = [shape.blocks.into(); 32];
        self.local.resize(32 * kernel.local_bytes, 0);
        launch.memory.garbage.fill(&mut self.local);
        self.present = !Mask::MAX.unbounded_shl(shape.threads - first_thread);
        self.paths.clear();
        self.add(0, self.present, State::Ready);
        self.first = Thread { block, index: first_thread };
        (self.steps, self.lane_steps) = (0, [0; 32]);
        (self.polled, self.polling_rounds) = (false, 0);
    }

    /// Runs for a while. False once every lane has exited or waits for others.
    pub fn take_turn(&mut self, launch: &mut Launch, shared: &mut [u8]) -> Result<bool> {
        self.turn_ends = self.steps + TURN;
        self.registers[GLOBAL_TIMER as usize] = [launch.time(); 32];
        self.wake(State::Held);
        while self.steps < self.turn_ends {
            let Some((path, next)) = self.take_hindmost() else {
                if self.wake(State::Held) || self.wake(State::Yielded) {
                    continue;
                }
                return Ok(false);
            };
            if let Some(message) = launch.timeout(self.steps) {
                let error = Error { code: Code::LaunchTimeout, message };
                return Err(self.blame(launch.kernel, path.pc, path.mask, error));
            }
            let steps = self.run(launch, shared, path, next)?;
            // Even a loop of jumps that are free must reach the step limit.
            self.steps += steps.max(1);
            launch.steps += steps.max(1);
            if launch.measuring() {
                self.count(launch, steps, path.mask);
            }
        }
        Ok(true)
    }

    /// Removes the ready path that is furthest back, and says where the next one is.
    fn take_hindmost(&mut self) -> Option<(Path, usize)> {
        let ready = |path: &Path| path.state == State::Ready;
        let paths = self.paths.iter().enumerate();
        let (index, _) = paths.filter(|(_, path)| ready(path)).min_by_key(|(_, path)| path.pc)?;
        let path = self.paths.swap_remove(index);
        let next = self.paths.iter().filter(|path| ready(path)).map(|path| path.pc).min();
        Some((path, next.unwrap_or(usize::MAX)))
    }

    /// Runs a path until it splits, waits, goes round a loop or reaches the path at `next`.
    /// Returns how many instructions that took.
    fn run(
        &mut self,
        launch: &mut Launch,
        shared: &mut [u8],
        path: Path,
        next: usize,
    ) -> Result<u64> {
        let kernel = launch.kernel;
        let Path { mut pc, mask, .. } = path;
        let mut steps = 0;
        while pc < next {
            let instruction = &kernel.code[pc];
            let Instruction { op, results, sources, .. } = instruction;
            let active = match instruction.guard {
                None => mask,
                Some((predicate, true)) => mask & self.predicate(kernel, predicate),
                Some((predicate, false)) => mask & !self.predicate(kernel, predicate),
            };
            steps += 1;
            match op {
                _ if active == 0 => {}
                Op::Compute(compute) => {
                    let source = |i: usize| read(&self.registers, kernel, sources[i]);
                    compute(
                        &mut self.scratch,
                        [source(0), source(1), source(2), source(3)],
                        active,
                    );
                    write(&mut self.registers, results[0], &self.scratch[0], active);
                    if results[1] != SINK {
                        write(&mut self.registers, results[1], &self.scratch[1], active);
                    }
                }
                Op::Access(access) => {
                    let private = matches!(access.space, Some(Space::Local | Space::Param));
                    if !private && launch.upsets.due(launch.rng) {
                        self.upset(launch, pc, mask, steps);
                        return Ok(steps - 1);
                    }
                    self.polled |= access.polls;
                    self.access(launch, shared, pc, access, active)?;
                }
                Op::Collective(collective) => {
                    self.add(pc + 1, mask & !active, State::Ready);
                    self.arrive(launch, pc, *collective, active)?;
                    return Ok(steps);
                }
                Op::Barrier(_) => {
                    self.add(pc + 1, mask & !active, State::Ready);
                    self.add(pc, active, State::AtBarrier);
                    return Ok(steps);
                }
                Op::ActiveMask => {
                    write(&mut self.registers, results[0], &[active.into(); 32], active)
                }
                &Op::Fence(order) => {
                    if let Some(races) = &mut launch.races {
                        races.fence(self.first, active, order);
                    }
                }
                Op::Sleep => self.polled = true,
                Op::Trap => {
                    let error = Error { code: Code::LaunchFailed, message: "trap".into() };
                    return Err(self.blame(kernel, pc, active, error));
                }
                &Op::Jump { target, free } => {
                    steps -= u64::from(free);
                    if target <= pc {
                        self.go_round(target, mask);
                        return Ok(steps);
                    }
                    pc = target;
                    continue;
                }
                Op::Branch([otherwise, target]) => {
                    let taken = mask & self.predicate(kernel, sources[0]);
                    self.add(*target, taken, State::Ready);
                    self.add(*otherwise, mask & !taken, State::Ready);
                    return Ok(steps);
                }
                Op::Switch(targets) => {
                    self.switch(kernel, pc, targets, mask)?;
                    return Ok(steps);
                }
                Op::Exit => return Ok(steps),
            }
            pc += 1;
        }
        self.add(pc, mask, State::Ready);
        Ok(steps)
    }

    fn switch(&mut self, kernel: &Kernel, pc: usize, targets: &[usize], mask: Mask) -> Result<()> {
        let indices = *read(&self.registers, kernel, kernel.code[pc].sources[0]);
        for lane in lanes(mask) {
            let Some(&target) = targets.get(indices[lane] as u32 as usize) else {
                let error = Error {
                    code: Code::IllegalInstruction,
                    message: "branch index out of range".into(),
                };
                return Err(self.blame(kernel, pc, 1 << lane, error));
            };
            self.add(target, 1 << lane, State::Ready);
        }
        Ok(())
    }

    /// Starts a loop's next round. One that polls may be waiting for another warp, or for a lane
    /// of this one that is further on, so both get their chance.
    fn go_round(&mut self, head: usize, mask: Mask) {
        let mut state = State::Ready;
        if std::mem::take(&mut self.polled) {
            self.turn_ends = 0;
            self.polling_rounds = if self.paths.is_empty() { 0 } else { self.polling_rounds + 1 };
            if self.polling_rounds == PATIENCE {
                (state, self.polling_rounds) = (State::Yielded, 0);
            }
        }
        self.add(head, mask, state);
    }

    /// Just before a memory access, either ends the turn or lets only some lanes go on.
    fn upset(&mut self, launch: &mut Launch, pc: usize, mask: Mask, steps: u64) {
        let split = launch.settings.seed != 0 && launch.rng.bool();
        let held = if split { mask & launch.rng.u32(..) } else { 0 };
        self.turn_ends = if split { self.steps + steps + launch.rng.u64(1..LEAD) } else { 0 };
        self.add(pc, held, State::Held);
        self.add(pc, mask & !held, State::Ready);
    }

    /// Adds lanes to the path with this place and state.
    pub fn add(&mut self, pc: usize, mask: Mask, state: State) {
        if mask == 0 {
            return;
        }
        match self.paths.iter_mut().find(|path| path.pc == pc && path.state == state) {
            Some(path) => path.mask |= mask,
            None => self.paths.push(Path { pc, mask, state }),
        }
    }

    /// Readies the paths in a state, and says whether there were any.
    fn wake(&mut self, state: State) -> bool {
        let mut any = false;
        while let Some(index) = self.paths.iter().position(|path| path.state == state) {
            let path = self.paths.swap_remove(index);
            self.add(path.pc, path.mask, State::Ready);
            any = true;
        }
        any
    }

    pub fn leave_barrier(&mut self, pc: usize, register: Register, result: u32) {
        self.registers[register as usize] = [result.into(); 32];
        self.paths.clear();
        self.add(pc + 1, self.present, State::Ready);
    }

    #[inline(always)]
    pub fn predicate(&self, kernel: &Kernel, register: Register) -> Mask {
        ballot(read(&self.registers, kernel, register))
    }

    fn count(&mut self, launch: &mut Launch, steps: u64, mask: Mask) {
        let counters = &mut *launch.counters;
        counters.warp_instructions += steps;
        counters.active_lanes += steps * u64::from(mask.count_ones());
        for lane in lanes(mask) {
            self.lane_steps[lane] += steps;
            counters.longest_thread = counters.longest_thread.max(self.lane_steps[lane]);
        }
    }

    /// Says where an error happened, naming the first lane of `mask`.
    #[cold]
    pub fn blame(&self, kernel: &Kernel, pc: usize, mask: Mask, error: Error) -> Error {
        let thread = self.first.index + mask.trailing_zeros();
        let (name, block, quote) =
            (&kernel.name, self.first.block, kernel.quote(kernel.code[pc].line));
        let message =
            format!("kernel {name}, block {block}, thread {thread}, {quote}: {}", error.message);
        Error { message, ..error }
    }

    /// Says what became of the first lane of `mask`, which others wait for in vain.
    pub fn whereabouts(&self, kernel: &Kernel, mask: Mask) -> String {
        let lane = mask.trailing_zeros();
        let thread = self.first.index + lane;
        match self.paths.iter().find(|path| path.mask >> lane & 1 != 0) {
            Some(path) => format!(
                "thread {thread}, which waits at {}",
                kernel.quote(kernel.code[path.pc].line)
            ),
            None => format!("thread {thread}, which has exited"),
        }
    }
}
