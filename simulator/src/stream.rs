//! Streams: queues of work that runs only when something waits for it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::capture::Capture;
use crate::device::Device;
use crate::error::{Error, Result};
use crate::handles::Handle;
use crate::kernel::Kernel;
use crate::pinned::Pinned;
use crate::race::{Footprint, Job, Races};
use crate::run::{Launch, Shape};

/// A driver's queue is finite too. This bounds the memory that waiting work holds.
const QUEUE_LIMIT: usize = 1024;

#[derive(Default)]
pub struct Stream {
    /// Each with a job if races are checked.
    queue: VecDeque<(Work, Option<Arc<Job>>)>,
    done: usize,
    /// The uploads before this position have been counted, if they were free to run beside a kernel.
    overlapped: usize,
    pub capture: Option<Capture>,
}

/// A place in a stream, which is what an event records.
#[derive(Clone, Copy)]
pub struct Mark {
    stream: Handle,
    position: usize,
}

impl Mark {
    pub fn leads_to(self, later: Self) -> bool {
        self.stream == later.stream && self.position <= later.position
    }
}

pub enum Work {
    Allocate(u64),
    Free(u64),
    Fill {
        to: u64,
        size: usize,
        byte: u8,
    },
    /// From pageable memory, which was read during the call.
    UploadStaged {
        to: u64,
        bytes: Vec<u8>,
    },
    Upload {
        to: u64,
        from: Pinned,
    },
    Download {
        to: Pinned,
        from: u64,
    },
    /// To pageable memory, which the call writes when the stream has got here.
    DownloadStaged {
        from: u64,
        size: usize,
    },
    Copy {
        to: u64,
        from: u64,
        size: usize,
    },
    Launch {
        kernel: Arc<Kernel>,
        shape: Shape,
        parameters: Vec<u8>,
    },
    Wait(Mark),
    /// Notes the time, for an event.
    Stamp(Arc<OnceLock<Instant>>),
    /// Stands for a launch that was asked to lose the context.
    Fault(Error),
}

impl Device {
    pub(crate) fn enqueue(&mut self, stream: Handle, work: Work) -> Result<()> {
        self.check_work(stream, &work)?;
        let Stream { queue, done, .. } = self.streams.get_mut(stream)?;
        let end = Mark { stream, position: *done + queue.len() + 1 };
        queue.push_back((work, self.settings.check_races.then(|| self.open_jobs.add(end))));
        if queue.len() > QUEUE_LIMIT {
            let position = *done + 1;
            self.run_to(Mark { stream, position })?;
        }
        Ok(())
    }

    /// The place after all the work that a stream has been given so far.
    pub(crate) fn end_of(&mut self, stream: Handle) -> Result<Mark> {
        let Stream { queue, done, .. } = self.streams.get_mut(stream)?;
        Ok(Mark { stream, position: *done + queue.len() })
    }

    pub(crate) fn reached(&mut self, mark: Mark) -> bool {
        // A stream finishes its work when it is destroyed.
        !self.streams.get_mut(mark.stream).is_ok_and(|stream| stream.done < mark.position)
    }

    pub(crate) fn run_to(&mut self, mark: Mark) -> Result<()> {
        while !self.reached(mark) {
            self.health()?;
            if let Some((Work::Launch { .. }, _)) = self.streams.get_mut(mark.stream)?.queue.front()
            {
                self.count_overlap(mark.stream);
            }
            let stream = self.streams.get_mut(mark.stream)?;
            let (work, job) = stream.queue.pop_front().expect("marks lie within their stream");
            stream.done += 1;
            let finish = |footprint| job.map_or(Ok(()), |job| job.finish(footprint));
            if let Err(fault) = self.perform(work).and_then(finish) {
                self.fault = Some(fault);
            }
        }
        self.health()
    }

    pub(crate) fn run_stream(&mut self, stream: Handle) -> Result<()> {
        let end = self.end_of(stream)?;
        self.run_to(end)
    }

    pub(crate) fn run_everything(&mut self) -> Result<()> {
        let mut streams = self.streams.handles();
        self.rng.shuffle(&mut streams);
        streams.into_iter().try_for_each(|stream| self.run_stream(stream))
    }

    /// Counts the uploads that a GPU could copy while a kernel of `stream` runs. They are those that are still
    /// queued in other streams, so the kernel does not wait for them, and that wait for nothing themselves.
    fn count_overlap(&mut self, stream: Handle) {
        let done: BTreeMap<_, _> =
            self.streams.items.iter().map(|(&handle, other)| (handle, other.done)).collect();
        let blocks = |work: &Work| matches!(work, Work::Wait(mark) if done.get(&mark.stream).is_some_and(|&done| done < mark.position));
        for (_, other) in self.streams.items.iter_mut().filter(|(handle, _)| **handle != stream) {
            let counted = other.overlapped.saturating_sub(other.done);
            let free = other.queue.iter().skip(counted).take_while(|(work, _)| !blocks(work));
            other.overlapped = other.done + counted;
            for (work, _) in free {
                other.overlapped += 1;
                if let Work::Upload { from, .. } = work {
                    self.counters.overlapped_upload_bytes += from.size as u64;
                }
            }
        }
    }

    fn perform(&mut self, work: Work) -> Result<Footprint> {
        let memory = &mut self.memory;
        Ok(match work {
            Work::Allocate(address) => memory.commit(address).map(|()| Footprint::default())?,
            Work::Free(address) => memory.free(address).map(|()| Footprint::default())?,
            Work::Fill { to, size, byte } => {
                memory.bytes(to, size)?.fill(byte);
                Footprint::of_copy(Some(to), None, size)
            }
            Work::UploadStaged { to, bytes } => {
                memory.bytes(to, bytes.len())?.copy_from_slice(&bytes);
                Footprint::of_copy(Some(to), None, bytes.len())
            }
            Work::Upload { to, from } => {
                let from = self.pinned.bytes(from);
                memory.bytes(to, from.len())?.copy_from_slice(from);
                Footprint::of_copy(Some(to), None, from.len())
            }
            Work::Download { to, from } => {
                let to = self.pinned.bytes(to);
                to.copy_from_slice(memory.bytes(from, to.len())?);
                Footprint::of_copy(None, Some(from), to.len())
            }
            Work::DownloadStaged { from, size } => Footprint::of_copy(None, Some(from), size),
            Work::Copy { to, from, size } => {
                let bytes = memory.bytes(from, size)?.to_vec();
                memory.bytes(to, size)?.copy_from_slice(&bytes);
                Footprint::of_copy(Some(to), Some(from), size)
            }
            Work::Launch { kernel, shape, mut parameters } => {
                let mut launch = Launch {
                    kernel: &kernel,
                    shape,
                    parameters: &mut parameters,
                    memory,
                    settings: &self.settings,
                    counters: self.kernel_counters.entry(kernel.name.clone()).or_default(),
                    rng: &mut self.rng,
                    upsets: Default::default(),
                    steps: 0,
                    races: self.settings.check_races.then(|| Races::new(&kernel)),
                };
                launch.run(&mut self.resident)?;
                let spans = launch.races.map(Races::into_spans).unwrap_or_default();
                Footprint { kernel: Some(kernel), spans }
            }
            Work::Wait(mark) => self.run_to(mark).map(|()| Footprint::default())?,
            Work::Stamp(time) => {
                time.get_or_init(Instant::now);
                Footprint::default()
            }
            Work::Fault(fault) => return Err(fault),
        })
    }
}
