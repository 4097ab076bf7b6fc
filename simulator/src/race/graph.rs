//! The happens-before graph of one launch.
//!
//! A vector clock would need an entry for each of a grid's threads. Here a synchronisation adds
//! one node, and the graph is searched only when two accesses conflict.

use std::collections::VecDeque;

use crate::kernel::Mask;

/// A node. They are numbered as they are made, so this also serves as a time.
pub type Event = u32;

/// The start of the launch, which orders nothing within it.
pub const START: Event = 0;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Thread {
    pub block: u32,
    pub index: u32,
}

impl Thread {
    pub fn plus(self, lane: usize) -> Self {
        Self { index: self.index + lane as u32, ..self }
    }

    pub fn warp(self) -> usize {
        self.index as usize / 32
    }
}

/// The threads of a block whose accesses so far come before an event.
#[derive(Clone, Copy)]
pub enum Party {
    Nobody,
    Lanes { warp: u8, mask: Mask },
    Everybody,
}

impl Party {
    pub fn of(thread: Thread) -> Self {
        Self::Lanes { warp: thread.warp() as u8, mask: 1 << (thread.index % 32) }
    }

    fn includes(self, thread: Thread) -> bool {
        match self {
            Self::Nobody => false,
            Self::Lanes { warp, mask } => {
                usize::from(warp) == thread.warp() && mask >> (thread.index % 32) & 1 != 0
            }
            Self::Everybody => true,
        }
    }
}

struct Node {
    block: u32,
    party: Party,
    after: [Event; 2],
    /// The last search that came here.
    search: u64,
}

pub struct Graph {
    nodes: Vec<Node>,
    searches: u64,
    /// The nodes that a search has yet to leave: those of its own block, and the rest.
    queues: [VecDeque<Event>; 2],
}

impl Default for Graph {
    fn default() -> Self {
        let start = Node { block: 0, party: Party::Nobody, after: [START; 2], search: 0 };
        Self { nodes: vec![start], searches: 0, queues: Default::default() }
    }
}

impl Graph {
    /// The number of the next event.
    pub fn now(&self) -> Event {
        self.nodes.len() as Event
    }

    pub fn add(&mut self, block: u32, party: Party, after: [Event; 2]) -> Event {
        self.nodes.push(Node { block, party, after, search: 0 });
        self.now() - 1
    }

    /// An event that comes after both.
    pub fn join(&mut self, block: u32, a: Event, b: Event) -> Event {
        let (older, newer) = (a.min(b), a.max(b));
        if older == START || older == newer || self.nodes[newer as usize].after.contains(&older) {
            return newer;
        }
        self.add(block, Party::Nobody, [newer, older])
    }

    /// Whether what `thread` did before `time` comes before `event`.
    ///
    /// The answer is nearly always a few steps back or in the event's own block, so the search is
    /// breadth first and leaves other blocks' histories until last.
    pub fn precedes(&mut self, thread: Thread, time: Event, event: Event) -> bool {
        self.searches += 1;
        self.queues.iter_mut().for_each(VecDeque::clear);
        let home = self.nodes[event as usize].block;
        let mut next = Some([event, START]);
        while let Some(events) = next {
            for event in events.into_iter().filter(|&event| event >= time) {
                let node = &mut self.nodes[event as usize];
                if node.block == thread.block && node.party.includes(thread) {
                    return true;
                }
                if std::mem::replace(&mut node.search, self.searches) != self.searches {
                    self.queues[usize::from(node.block != home)].push_back(event);
                }
            }
            let event = self.queues.iter_mut().find_map(VecDeque::pop_front);
            next = event.map(|event| self.nodes[event as usize].after);
        }
        false
    }
}
