//! The earlier accesses to an allocation, or to a block's shared memory.
//!
//! Each 8-byte word has a list of them. A plain write must follow them all, and so replaces them.
//! Of other accesses of one kind to the same bytes, only the latest and the one furthest from it
//! are kept. A barrier that orders those two orders the ones between them too.

use std::collections::HashMap;

use super::graph::{Event, Graph, Thread};
use super::kind::Kind;
use super::order::{Released, Threads};

const WORD_BYTES: usize = 8;

/// Ends a list.
const END: u32 = 0;

/// One thread's access.
#[derive(Clone, Copy, Default)]
pub struct Visit {
    pub thread: Thread,
    pub time: Event,
    pub pc: u32,
    pub kind: Kind,
}

#[derive(Clone, Copy, Default)]
struct Link {
    visit: Visit,
    /// A bit for each byte of the word. A link with none is free for the word's next access.
    bytes: u8,
    next: u32,
}

pub struct Shadow {
    heads: Vec<u32>,
    links: Vec<Link>,
    /// By offset.
    pub released: HashMap<usize, Released>,
}

impl Shadow {
    pub fn new(size: usize) -> Self {
        Self {
            heads: vec![END; size.div_ceil(WORD_BYTES)],
            links: vec![Link::default()],
            released: HashMap::new(),
        }
    }

    /// Notes an aligned access, or gives an earlier one that it races with.
    #[inline(always)]
    pub fn visit(
        &mut self,
        graph: &mut Graph,
        threads: &Threads,
        visit: Visit,
        offset: usize,
        size: usize,
    ) -> Result<(), Visit> {
        let bytes = u8::MAX >> (WORD_BYTES - size.min(WORD_BYTES)) << (offset % WORD_BYTES);
        (offset / WORD_BYTES..(offset + size).div_ceil(WORD_BYTES))
            .try_for_each(|word| self.visit_word(graph, threads, visit, word, bytes))
    }

    #[inline(always)]
    fn visit_word(
        &mut self,
        graph: &mut Graph,
        threads: &Threads,
        visit: Visit,
        word: usize,
        bytes: u8,
    ) -> Result<(), Visit> {
        let Visit { thread, kind, .. } = visit;
        let (mut at, mut free) = (self.heads[word], END);
        let (mut furthest, mut furthest_distance) = (END, 0);
        while at != END {
            let link = &mut self.links[at as usize];
            let (earlier, next) = (link.visit, link.next);
            if link.bytes & bytes != 0 {
                let distance = threads.distance(earlier.thread, earlier.time, thread);
                if distance > 0
                    && kind.conflicts_with(earlier.kind, earlier.thread.block == thread.block)
                    && !graph.precedes(earlier.thread, earlier.time, threads.known(thread))
                {
                    return Err(earlier);
                }
                if kind == Kind::WRITE {
                    link.bytes &= !bytes;
                } else if (earlier.kind, link.bytes) == (kind, bytes) {
                    let mut nearer = at;
                    if distance > furthest_distance {
                        (nearer, furthest, furthest_distance) = (furthest, at, distance);
                    }
                    self.links[nearer as usize].bytes = 0;
                    free = free.max(nearer);
                }
            }
            if self.links[at as usize].bytes == 0 {
                free = at;
            }
            at = next;
        }
        if free == END {
            let next = std::mem::replace(&mut self.heads[word], self.links.len() as u32);
            self.links.push(Link { visit, bytes, next });
        } else {
            let link = &mut self.links[free as usize];
            (link.visit, link.bytes) = (visit, bytes);
        }
        Ok(())
    }
}
