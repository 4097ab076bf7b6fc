//! What orders the accesses of different threads: barriers, fences, releases and acquires.

use super::graph::{Event, Graph, Party, START, Thread};
use crate::kernel::{Mask, Order, Scope, lanes};

/// What passes between the threads of one block, and what passes between any two.
#[derive(Clone, Copy, Default)]
struct Scoped {
    near: Event,
    far: Event,
}

impl Scoped {
    fn within(self, scope: Scope) -> Self {
        Self { far: if scope == Scope::Device { self.far } else { START }, ..self }
    }

    fn join(self, other: Self, block: u32, graph: &mut Graph) -> Self {
        Self {
            near: graph.join(block, self.near, other.near),
            far: graph.join(block, self.far, other.far),
        }
    }
}

/// One thread's place in the graph.
#[derive(Clone, Copy, Default)]
struct View {
    /// Comes before all that the thread does from now on.
    known: Event,
    /// What its fences have released, which its relaxed writes pass on.
    fenced: Scoped,
    /// What its relaxed reads have come across, which its next fence acquires.
    seen: Scoped,
}

/// What a location's value carries to the threads that read it.
#[derive(Default)]
pub struct Released {
    /// The last thread to add to it.
    pub writer: Thread,
    /// For each block that has released here.
    near: Vec<(u32, Event)>,
    far: Event,
}

impl Released {
    fn to(&self, block: u32) -> Scoped {
        let near = self.near.iter().rfind(|&&(other, _)| other == block);
        Scoped { near: near.map_or(START, |&(_, event)| event), far: self.far }
    }
}

/// The threads of a resident block.
pub struct Threads {
    block: u32,
    views: Vec<View>,
    barrier: Event,
    /// For each warp, the last barrier at which all its lanes met.
    warp_barriers: Vec<Event>,
    /// Whether the kernel has a fence. If not, what relaxed reads come across is of no use.
    fences: bool,
}

impl Threads {
    pub fn new(block: u32, count: usize, fences: bool) -> Self {
        Self {
            block,
            views: vec![View::default(); count],
            barrier: START,
            warp_barriers: vec![START; count.div_ceil(32)],
            fences,
        }
    }

    /// How far `other` was at `time` from what `thread` does now: 0 if program order or a whole
    /// barrier lies between them, else 1 within a warp, 2 within a block and 3 across blocks.
    #[inline(always)]
    pub fn distance(&self, other: Thread, time: Event, thread: Thread) -> u8 {
        if other.block != thread.block {
            3
        } else if other.index == thread.index || self.barrier >= time {
            0
        } else if other.warp() != thread.warp() {
            2
        } else {
            u8::from(self.warp_barriers[thread.warp()] < time)
        }
    }

    pub fn known(&self, thread: Thread) -> Event {
        self.views[thread.index as usize].known
    }

    pub fn barrier(&mut self, graph: &mut Graph) {
        let count = self.views.len();
        self.barrier = self.meet(graph, Party::Everybody, || 0..count);
    }

    pub fn warp_barrier(&mut self, graph: &mut Graph, warp: usize, mask: Mask) {
        let party = Party::Lanes { warp: warp as u8, mask };
        let event = self.meet(graph, party, || lanes(mask).map(|lane| 32 * warp + lane));
        if mask == Mask::MAX {
            self.warp_barriers[warp] = event;
        }
    }

    /// Puts all that the members have done and acquired before all that they go on to do.
    fn meet<I>(&mut self, graph: &mut Graph, party: Party, members: impl Fn() -> I) -> Event
    where
        I: Iterator<Item = usize>,
    {
        let (mut all, mut last) = (START, START);
        for known in members().map(|member| self.views[member].known) {
            if std::mem::replace(&mut last, known) != known {
                all = graph.join(self.block, all, known);
            }
        }
        let event = graph.add(self.block, party, [all, START]);
        members().for_each(|member| self.views[member].known = event);
        event
    }

    pub fn fence(&mut self, graph: &mut Graph, thread: Thread, order: Order) {
        let index = thread.index as usize;
        if order.acquires {
            self.acquire(graph, thread, self.views[index].seen.within(order.scope));
        }
        if order.releases {
            let released = self.release(graph, thread).within(order.scope);
            let fenced = &mut self.views[index].fenced;
            *fenced = Scoped { far: released.far.max(fenced.far), ..released };
        }
    }

    /// A read that is not plain, of a value that carries something.
    pub fn read(&mut self, graph: &mut Graph, thread: Thread, order: Order, from: &Released) {
        let carried = from.to(self.block).within(order.scope);
        if order.acquires {
            self.acquire(graph, thread, carried);
        } else if self.fences {
            let seen = &mut self.views[thread.index as usize].seen;
            *seen = seen.join(carried, self.block, graph);
        }
    }

    /// Whether a write that is not plain has anything to pass on.
    pub fn releases(&self, thread: Thread, order: Order) -> bool {
        order.releases || self.views[thread.index as usize].fenced.near != START
    }

    /// Adds what such a write passes on to what its location carries.
    pub fn write(&mut self, graph: &mut Graph, thread: Thread, order: Order, to: &mut Released) {
        let own = match order.releases {
            true => self.release(graph, thread),
            false => self.views[thread.index as usize].fenced,
        };
        let all = to.to(self.block).join(own.within(order.scope), self.block, graph);
        match to.near.iter_mut().rfind(|(block, _)| *block == self.block) {
            Some((_, near)) => *near = all.near,
            None => to.near.push((self.block, all.near)),
        }
        (to.writer, to.far) = (thread, all.far);
    }

    fn acquire(&mut self, graph: &mut Graph, thread: Thread, Scoped { near, far }: Scoped) {
        let released = graph.join(self.block, near, far);
        let known = &mut self.views[thread.index as usize].known;
        if released != START {
            *known = graph.add(self.block, Party::Nobody, [released, *known]);
        }
    }

    fn release(&mut self, graph: &mut Graph, thread: Thread) -> Scoped {
        let event = graph.add(self.block, Party::of(thread), [self.known(thread), START]);
        Scoped { near: event, far: event }
    }
}
