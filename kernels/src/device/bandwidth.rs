//! Times copies and waits, which are the yardstick for a device's kernels and uploads.

use std::any::Any;
use std::hint::black_box;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::backend::Direction;
use super::{Buffer, Device, DeviceMemoryPool, Stream};
use crate::error::{Error, Result, bytes};

/// A buffer takes at most 1/n of the device's free memory, so that running queries keep their room.
const FREE_SHARE: usize = 4;

/// The tiny operations in one sample. They are enough to dwarf the cost of reading the clock.
const OPERATIONS: u32 = 16;

/// How much work a measurement does. The best sample counts, because other work can only slow one.
#[derive(Clone, Copy)]
pub(super) struct Effort {
    /// The size of each buffer.
    bytes: usize,
    samples: usize,
}

impl Effort {
    /// It takes some tens of milliseconds, and its buffers are larger than most caches.
    pub const QUICK: Self = Self { bytes: 32 << 20, samples: 3 };
    /// Its buffers are far larger than any GPU's cache.
    pub const THOROUGH: Self = Self { bytes: 256 << 20, samples: 8 };

    fn best_seconds(self, mut work: impl FnMut() -> Result<Duration>) -> Result<f64> {
        (0..self.samples).map(|_| work()).process_results(|times| least_seconds(times))
    }
}

/// A coarse clock may show no time at all, which would make a rate infinite.
fn least_seconds(times: impl Iterator<Item = Duration>) -> f64 {
    times.min().unwrap_or_default().max(Duration::from_nanos(1)).as_secs_f64()
}

fn time(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let started = Instant::now();
    work().map(|()| started.elapsed())
}

/// A device's copy speeds, in bytes per second.
#[derive(Debug, Clone, Copy)]
pub struct Bandwidth {
    /// A copy within the device, counting each byte as read and as written.
    pub memory: f64,
    /// A copy from pinned host memory.
    pub upload: f64,
    /// A copy to pinned host memory.
    pub download: f64,
}

impl Device {
    /// Times large copies.
    pub fn measure_bandwidth(&'static self) -> Result<Bandwidth> {
        let gauge = Gauge::new(self, Effort::THOROUGH)?;
        Ok(Bandwidth {
            memory: gauge.memory()?,
            upload: gauge.upload()?,
            download: gauge.copy_speed(Direction::ToHost, &gauge.pinned()?, &gauge.buffer)?,
        })
    }
}

/// Measures one device. Speeds are in bytes per second, and times in seconds.
pub(super) struct Gauge {
    stream: Stream,
    effort: Effort,
    buffer: Buffer,
}

impl Gauge {
    pub fn new(device: &'static Device, effort: Effort) -> Result<Self> {
        let room = device.backend.free_memory()? / FREE_SHARE;
        if room < Effort::QUICK.bytes {
            return Err(no_room(Effort::QUICK.bytes * FREE_SHARE));
        }
        let effort = Effort { bytes: effort.bytes.min(1 << room.ilog2()), ..effort };
        let stream = Stream::new(&DeviceMemoryPool::unlimited(device)?)?;
        Ok(Self { buffer: scratch(&stream, effort.bytes)?, stream, effort })
    }

    /// Returns the speed of a copy within the device, counting each byte as read and as written.
    pub fn memory(&self) -> Result<f64> {
        let target = scratch(&self.stream, self.effort.bytes)?;
        Ok(2.0 * self.copy_speed(Direction::WithinDevice, &target, &self.buffer)?)
    }

    /// Returns the speed of a copy from pinned host memory.
    pub fn upload(&self) -> Result<f64> {
        let pinned = self.pinned()?;
        // No copy may read memory that was never written.
        self.stream.transfer(Direction::ToHost, &pinned, &self.buffer)?;
        self.copy_speed(Direction::ToDevice, &self.buffer, &pinned)
    }

    /// Returns the speed at which one CPU core copies.
    pub fn core(&self) -> Result<f64> {
        let (mut bytes, half) = (vec![1u8; self.effort.bytes], self.effort.bytes / 2);
        let mut copy = || {
            black_box(&mut bytes).copy_within(..half, half);
            Ok(())
        };
        Ok(half as f64 / self.effort.best_seconds(|| time(&mut copy))?)
    }

    /// Returns the time to enqueue a tiny operation.
    pub fn launch(&self) -> Result<f64> {
        self.tiny_operations(|| Ok(()))
    }

    /// Returns the time to enqueue a tiny operation and wait for it.
    pub fn round_trip(&self) -> Result<f64> {
        self.tiny_operations(|| self.stream.synchronize())
    }

    fn tiny_operations(&self, after_each: impl Fn() -> Result<()>) -> Result<f64> {
        let word = self.buffer.take(size_of::<u64>());
        let operation = |_| self.stream.fill(&word, 0).and_then(|()| after_each());
        let seconds = self.effort.best_seconds(|| {
            self.stream.synchronize()?;
            time(|| (0..OPERATIONS).try_for_each(operation))
        })?;
        Ok(seconds / f64::from(OPERATIONS))
    }

    /// Times copies by the device's clock, because a wait takes as long as a fast copy does.
    fn copy_speed(&self, direction: Direction, to: &Buffer, from: &Buffer) -> Result<f64> {
        let mut marks = vec![self.stream.timestamp()?];
        for _ in 0..self.effort.samples {
            self.stream.transfer(direction, to, from)?;
            marks.push(self.stream.timestamp()?);
        }
        self.stream.synchronize()?;
        marks.last().expect("it starts with one").wait()?;
        let times =
            marks.iter().tuple_windows().map(|(start, end)| end.since(start.as_ref() as &dyn Any));
        Ok(from.len() as f64 / times.process_results(|times| least_seconds(times))?)
    }

    fn pinned(&self) -> Result<Buffer> {
        self.stream.device().host_memory.pinned(self.effort.bytes)?.ok_or_else(|| {
            let size = bytes(self.effort.bytes);
            Error::TooLarge(format!("{size} of host memory could not be pinned: free some"))
        })
    }
}

/// Returns zeroed memory that is on the device, has evicted nothing, and is freed when it is dropped.
fn scratch(stream: &Stream, size: usize) -> Result<Buffer> {
    let buffer = stream.device().scratch.allocate_exclusive(size, usize::MAX)?;
    let buffer = buffer.ok_or_else(|| no_room(size))?;
    stream.fill(&buffer, 0)?;
    Ok(buffer)
}

fn no_room(size: usize) -> Error {
    let size = bytes(size);
    Error::TooLarge(format!(
        "measuring needs {size} free on the device: stop other programs that use it"
    ))
}
