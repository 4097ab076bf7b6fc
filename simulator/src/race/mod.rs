//! Finds the data races of one launch, by the happens-before order of PTX's memory model.
//!
//! Most reads are of allocations that the launch never writes, and those are not followed. If one
//! is written after all, the launch is undone and runs again with that allocation watched.

mod graph;
mod kind;
mod order;
mod shadow;
mod streams;

use std::collections::BTreeMap;

use crate::error::{Code, Error, Result};
use crate::kernel::{Access, Action, Kernel, Mask, Op, Order, Space, atomic_lanes, lanes};
use crate::memory::Memory;
use graph::Graph;
pub use graph::Thread;
use kind::Kind;
use order::{Released, Threads};
use shadow::{Shadow, Visit};
use streams::Span;
pub use streams::{Footprint, Job, OpenJobs};

/// One instruction's accesses to one allocation or shared variable.
pub struct Accesses<'a> {
    pub pc: usize,
    pub access: &'a Access,
    /// The thread in lane 0.
    pub first: Thread,
    pub mask: Mask,
    pub space: Space,
    /// An allocation's address, or a variable's offset in the block's shared memory.
    pub start: u64,
    /// What it holds before these accesses.
    pub bytes: &'a [u8],
    pub offsets: &'a [usize; 32],
}

struct Resident {
    threads: Threads,
    shared: Shadow,
}

struct Watched {
    shadow: Shadow,
    before_launch: Box<[u8]>,
}

#[derive(Default)]
struct Allocation {
    /// `None` while it has only been read.
    watched: Option<Watched>,
    spans: Vec<Span>,
}

pub struct Races<'a> {
    kernel: &'a Kernel,
    fences: bool,
    graph: Graph,
    blocks: BTreeMap<u32, Resident>,
    /// By address.
    allocations: BTreeMap<u64, Allocation>,
    missed_reads: bool,
}

impl<'a> Races<'a> {
    pub fn new(kernel: &'a Kernel) -> Self {
        Self {
            kernel,
            fences: kernel.code.iter().any(|instruction| matches!(instruction.op, Op::Fence(_))),
            graph: Graph::default(),
            blocks: BTreeMap::new(),
            allocations: BTreeMap::new(),
            missed_reads: false,
        }
    }

    pub fn start_block(&mut self, block: u32, threads: u32, shared_bytes: usize) {
        let threads = Threads::new(block, threads as usize, self.fences);
        self.blocks.insert(block, Resident { threads, shared: Shadow::new(shared_bytes) });
    }

    pub fn end_block(&mut self, block: u32) {
        self.blocks.remove(&block);
    }

    pub fn barrier(&mut self, block: u32) {
        resident(&mut self.blocks, block).threads.barrier(&mut self.graph);
    }

    pub fn warp_barrier(&mut self, first: Thread, members: Mask) {
        let threads = &mut resident(&mut self.blocks, first.block).threads;
        threads.warp_barrier(&mut self.graph, first.warp(), members);
    }

    pub fn fence(&mut self, first: Thread, mask: Mask, order: Order) {
        let threads = &mut resident(&mut self.blocks, first.block).threads;
        lanes(mask).for_each(|lane| threads.fence(&mut self.graph, first.plus(lane), order));
    }

    /// Fails with a lane that races. It also fails to stop a launch that [`Self::rewind`] undoes.
    pub fn check(&mut self, accesses: &Accesses) -> std::result::Result<(), (usize, Error)> {
        let &Accesses { pc, access, first, mask, space, start, bytes, offsets } = accesses;
        if matches!(space, Space::Local | Space::Param) {
            return Ok(());
        }
        let stop = |lane, message| Err((lane, Error { code: Code::LaunchFailed, message }));
        let Resident { threads, shared } = resident(&mut self.blocks, first.block);
        let kind = Kind::of(access);
        let (shadow, origin) = if space == Space::Shared {
            (shared, start as usize)
        } else {
            let allocation = self.allocations.entry(start).or_default();
            if kind.writes && allocation.watched.is_none() {
                allocation.watched = Some(Watched::new(bytes));
                if !allocation.spans.is_empty() {
                    self.missed_reads = true;
                    return stop(0, "the launch must run again".into());
                }
            }
            allocation.extend_span(accesses, kind);
            let Some(watched) = &mut allocation.watched else { return Ok(()) };
            (&mut watched.shadow, 0)
        };
        let mut visit = |lane: usize| {
            let (thread, time) = (first.plus(lane), self.graph.now());
            let visit = Visit { thread, time, pc: pc as u32, kind };
            follow(&mut self.graph, threads, shadow, access, visit, origin + offsets[lane])
                .map_err(|earlier| (lane, earlier))
        };
        let outcome = match access.action {
            Action::Atomic { .. } => atomic_lanes(mask).try_for_each(&mut visit),
            _ => lanes(mask).try_for_each(&mut visit),
        };
        outcome.or_else(|(lane, Visit { thread, pc, kind, .. })| {
            let (offset, size) = (offsets[lane], bytes.len());
            let message = format!(
                "data race at offset {offset} of {size} bytes of {space:?} memory, \
                 with the {} of block {}, thread {}, {}",
                kind.name(),
                thread.block,
                thread.index,
                self.kernel.quote(self.kernel.code[pc as usize].line),
            );
            stop(lane, message)
        })
    }

    /// Undoes the launch if it has to run again, and says whether it did.
    pub fn rewind(&mut self, memory: &mut Memory) -> Result<bool> {
        if !std::mem::take(&mut self.missed_reads) {
            return Ok(false);
        }
        for (&address, Allocation { watched, spans }) in &mut self.allocations {
            spans.clear();
            if let Some(Watched { shadow, before_launch }) = watched {
                memory.bytes(address, before_launch.len())?.copy_from_slice(before_launch);
                *shadow = Shadow::new(before_launch.len());
            }
        }
        self.graph = Graph::default();
        self.blocks.clear();
        Ok(true)
    }

    /// The global memory that the launch touched.
    pub fn into_spans(self) -> Vec<Span> {
        self.allocations.into_values().flat_map(|allocation| allocation.spans).collect()
    }
}

impl Allocation {
    fn extend_span(&mut self, accesses: &Accesses, kind: Kind) {
        let &Accesses { pc, access, mask, start, offsets, .. } = accesses;
        let (low, high) = lanes(mask).fold((usize::MAX, 0), |(low, high), lane| {
            (low.min(offsets[lane]), high.max(offsets[lane]))
        });
        let new = start + low as u64..start + (high + access.ty.bytes() * access.count) as u64;
        match self.spans.iter_mut().find(|span| span.kind == kind) {
            Some(Span { addresses: old, .. }) => {
                *old = old.start.min(new.start)..old.end.max(new.end)
            }
            None => self.spans.push(Span { addresses: new, kind, pc }),
        }
    }
}

impl Watched {
    fn new(bytes: &[u8]) -> Self {
        Self { shadow: Shadow::new(bytes.len()), before_launch: bytes.into() }
    }
}

fn resident(blocks: &mut BTreeMap<u32, Resident>, block: u32) -> &mut Resident {
    blocks.get_mut(&block).expect("only resident blocks run")
}

/// Follows one thread's access, which comes after what it acquires and before what it releases.
#[inline(always)]
fn follow(
    graph: &mut Graph,
    threads: &mut Threads,
    shadow: &mut Shadow,
    access: &Access,
    visit: Visit,
    offset: usize,
) -> std::result::Result<(), Visit> {
    let (thread, size) = (visit.thread, access.ty.bytes() * access.count);
    if visit.kind.is_plain() && shadow.released.is_empty() {
        return shadow.visit(graph, threads, visit, offset, size);
    }
    let elements = || (0..access.count).map(|element| offset + element * access.ty.bytes());
    match (&access.action, access.order) {
        (Action::Load | Action::Atomic { returns: true, .. }, Some(order)) => {
            for released in elements().filter_map(|at| shadow.released.get(&at)) {
                threads.read(graph, thread, order, released);
            }
        }
        // An atomic passes on what its location carried. A store passes on only its own thread's.
        (Action::Store, order) => {
            for at in elements() {
                let survives = |old: &Released| order.is_some() && old.writer == thread;
                if !shadow.released.get(&at).is_none_or(survives) {
                    shadow.released.remove(&at);
                }
            }
        }
        _ => {}
    }
    shadow.visit(graph, threads, visit, offset, size)?;
    if let Some(order) = access.order
        && visit.kind.writes
        && threads.releases(thread, order)
    {
        for at in elements() {
            threads.write(graph, thread, order, shadow.released.entry(at).or_default());
        }
    }
    Ok(())
}
