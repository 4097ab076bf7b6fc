//! The `*.sync` instructions, at which the lanes named in a member mask meet.
//!
//! As on Volta, lanes may meet from different places in the code, and one instruction may hold
//! several meetings with different masks. Unlike on hardware, a lane that exits is not excused.

use super::Launch;
use super::warp::{State, Warp, ballot, read, write};
use crate::error::{Code, Error, Result};
use crate::kernel::{Collective, Kernel, Mask, Row, SINK, Shuffle, lanes};

/// What a shuffle reads from a lane that takes no part in it.
const UNDEFINED: u64 = 0xbaad_f00d;

/// The operands that each waiting lane brought.
#[derive(Default)]
pub struct Meeting {
    members: [Mask; 32],
    /// The value, then a shuffle's lane and clamp.
    operands: [Row; 3],
}

impl Warp {
    pub fn arrive(
        &mut self,
        launch: &mut Launch,
        pc: usize,
        collective: Collective,
        mask: Mask,
    ) -> Result<()> {
        let kernel = launch.kernel;
        let sources = &kernel.code[pc].sources;
        let members = read(&self.registers, kernel, sources[0]);
        for lane in lanes(mask) {
            if members[lane] >> lane & 1 == 0 {
                let message = format!(
                    "the thread is not in its own member mask {:#x}",
                    members[lane] as Mask
                );
                let error = Error { code: Code::IllegalInstruction, message };
                return Err(self.blame(kernel, pc, 1 << lane, error));
            }
            self.meeting.members[lane] = members[lane] as Mask & self.present;
        }
        for (operand, &source) in (0..).zip(&sources[1..4]) {
            write(&mut self.meeting.operands, operand, read(&self.registers, kernel, source), mask);
        }
        let state = State::AtCollective(collective);
        self.add(pc, mask, state);

        let mut results = [[0; 32]; 2];
        let (mut unchecked, mut released) = (mask, 0);
        while let Some(lane) = lanes(unchecked).next() {
            let (members, arrived) = (self.meeting.members[lane], self.arrived(state, lane));
            if arrived == members {
                self.meeting.hold(collective, members, &mut results);
                released |= members;
                // The others exchange registers, and promise nothing about memory.
                if let (Collective::Sync, Some(races)) = (collective, &mut launch.races) {
                    races.warp_barrier(self.first, members);
                }
            }
            unchecked &= !arrived;
        }
        while let Some(index) =
            self.paths.iter().position(|path| path.state == state && path.mask & released != 0)
        {
            let path = self.paths.swap_remove(index);
            for (&register, values) in kernel.code[path.pc].results.iter().zip(&results) {
                if register != SINK {
                    write(&mut self.registers, register, values, path.mask & released);
                }
            }
            self.add(path.pc, path.mask & !released, state);
            self.add(path.pc + 1, path.mask & released, State::Ready);
        }
        Ok(())
    }

    /// The lanes that wait for the same meeting as `lane`.
    fn arrived(&self, state: State, lane: usize) -> Mask {
        let alike = self.paths.iter().filter(|path| path.state == state);
        let waiting = alike.fold(0, |mask, path| mask | path.mask);
        let members = &self.meeting.members;
        waiting & select(|other| members[other] == members[lane])
    }

    /// Fails if lanes wait at a collective, given that nothing in the block can run.
    pub fn check_collectives(&self, kernel: &Kernel) -> Result<()> {
        let Some(path) = self.paths.iter().find(|path| path.state != State::AtBarrier) else {
            return Ok(());
        };
        let lane = path.mask.trailing_zeros() as usize;
        let members = self.meeting.members[lane];
        let absent = self.whereabouts(kernel, members & !self.arrived(path.state, lane));
        let message = format!("never reached with member mask {members:#x} by {absent}");
        Err(self.blame(kernel, path.pc, path.mask, Error { code: Code::LaunchFailed, message }))
    }
}

#[inline(always)]
fn select(test: impl Fn(usize) -> bool) -> Mask {
    (0..32).fold(0, |mask, lane| mask | Mask::from(test(lane)) << lane)
}

impl Meeting {
    /// Works out each member's result, and the predicate that some collectives also give.
    fn hold(&self, collective: Collective, members: Mask, [results, predicates]: &mut [Row; 2]) {
        let values = &self.operands[0];
        let votes = || ballot(values) & members;
        let equal_to = |lane: usize, bits: u64| {
            members & select(|other| (values[other] ^ values[lane]) & bits == 0)
        };
        let result = match collective {
            Collective::Sync => return,
            Collective::Shuffle(mode) => {
                for lane in lanes(members) {
                    let source = self.shuffle_source(mode, lane);
                    let from = source.unwrap_or(lane);
                    results[lane] = if members >> from & 1 != 0 { values[from] } else { UNDEFINED };
                    predicates[lane] = source.is_some().into();
                }
                return;
            }
            Collective::MatchAny(ty) => {
                lanes(members).for_each(|lane| results[lane] = equal_to(lane, ty.mask).into());
                return;
            }
            Collective::MatchAll(ty) => {
                let same = equal_to(members.trailing_zeros() as usize, ty.mask) == members;
                lanes(members).for_each(|lane| predicates[lane] = same.into());
                if same { members.into() } else { 0 }
            }
            Collective::Ballot => votes().into(),
            Collective::Any => (votes() != 0).into(),
            Collective::All => (votes() == members).into(),
            Collective::Uniform => (votes() == 0 || votes() == members).into(),
            Collective::Reduce(reduction, ty) => {
                let values = lanes(members).map(|lane| values[lane]);
                values.reduce(|a, b| reduction.apply(ty, a, b)).unwrap_or_default()
            }
        };
        lanes(members).for_each(|lane| results[lane] = result);
    }

    /// The lane to read from, unless that lies outside this lane's segment of the warp.
    fn shuffle_source(&self, mode: Shuffle, lane: usize) -> Option<usize> {
        let (operand, control) =
            (self.operands[1][lane] as usize % 32, self.operands[2][lane] as usize);
        let segment = control >> 8 & 31;
        let bound = lane & segment | control & 31 & !segment;
        let source = match mode {
            Shuffle::Up => return lane.checked_sub(operand).filter(|&source| source >= bound),
            Shuffle::Down => lane + operand,
            Shuffle::Butterfly => lane ^ operand,
            Shuffle::Index => lane & segment | operand & !segment,
        };
        (source <= bound).then_some(source)
    }
}
