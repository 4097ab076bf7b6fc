//! The speeds of a machine, from which a cost model can tell where a query runs faster.
//!
//! They are needed before a device is opened, since opening it is one of the costs. So they are
//! measured once, and stored beside the kernels for later processes.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use itertools::Itertools;
use parking_lot::Mutex;

use super::bandwidth::{Effort, Gauge};
use super::disk_cache::DiskCache;
use super::{Device, DeviceId, exit};
use crate::error::Result;

/// The version of an entry, which must change with its layout or with the meaning of a rate.
const VERSION: u32 = 1;

/// Finding this reads the control group's files, which is too slow to do for each query.
static CORES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));

/// The measurement of each device whose entry has been looked for.
static KNOWN: Mutex<BTreeMap<DeviceId, Option<Measurement>>> = Mutex::new(BTreeMap::new());

/// The speeds of a device and of the CPU beside it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Rates {
    /// The CPU cores that this process may use.
    pub cores: usize,
    /// The bytes per second that one CPU core copies, on buffers larger than its cache.
    pub core: f64,
    /// The bytes per second from pinned host memory to the device. The host device has no link,
    /// because its kernels run on the CPU's cores.
    pub link: Option<f64>,
    /// The bytes per second within the device, counting those read and those written.
    pub memory: f64,
    /// The seconds to enqueue a tiny operation.
    pub launch: f64,
    /// The seconds to enqueue a tiny operation and wait for it.
    pub round_trip: f64,
    /// The seconds that opening the device took.
    pub opening: f64,
}

impl Rates {
    /// Returns the rates that were last measured for a device, or else assumed ones. It never opens
    /// the device, and only the first call reads the disk.
    pub fn of(id: DeviceId) -> Self {
        let measured = with_known(id, |known| known.as_ref().map(|known| known.rates));
        measured.unwrap_or_else(|| Self::assumed(id))
    }

    /// Returns the rates of a modest machine, whose GPU is on PCIe 3.
    fn assumed(id: DeviceId) -> Self {
        let (link, memory, launch, round_trip, opening) = match id {
            DeviceId::Cuda(_) => (Some(12e9), 300e9, 5e-6, 30e-6, 1.0),
            DeviceId::Host => (None, 20e9, 1e-6, 1e-6, 0.02),
        };
        Self { cores: *CORES, core: 8e9, link, memory, launch, round_trip, opening }
    }
}

impl fmt::Display for Rates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [launch, round_trip, opening] =
            [self.launch, self.round_trip, self.opening].map(Duration::from_secs_f64);
        write!(f, "memory {:.1} GB/s, ", self.memory / 1e9)?;
        if let Some(link) = self.link {
            write!(f, "link {:.1} GB/s, ", link / 1e9)?;
        }
        write!(f, "one core of {} {:.1} GB/s, ", self.cores, self.core / 1e9)?;
        write!(f, "launch {launch:.0?}, round trip {round_trip:.0?}, opening {opening:.0?}")
    }
}

/// Rates, and the name of the device that had them. Its entry is two lines: the rates from `core`
/// to `opening`, with 0 for no link, and then the name.
#[derive(Debug, PartialEq)]
struct Measurement {
    name: String,
    rates: Rates,
}

impl Measurement {
    fn key(id: DeviceId) -> String {
        format!("rates-{VERSION}-{id}").replace(':', "-")
    }

    fn read(disk: &DiskCache, id: DeviceId) -> Option<Self> {
        let entry = String::from_utf8(disk.read(&Self::key(id))?).ok()?;
        let (numbers, name) = entry.split_once('\n')?;
        let numbers: Vec<f64> = numbers.split(' ').map(str::parse).try_collect().ok()?;
        let [core, link, memory, launch, round_trip, opening] = numbers.try_into().ok()?;
        let link = (id != DeviceId::Host).then_some(link);
        let rates = Rates { cores: *CORES, core, link, memory, launch, round_trip, opening };
        let mut numbers = [core, memory, launch, round_trip, opening].into_iter().chain(link);
        numbers.all(|n| n.is_finite() && n > 0.0).then(|| Self { name: name.into(), rates })
    }

    fn write(&self, disk: &DiskCache, id: DeviceId) -> std::io::Result<()> {
        let Rates { cores: _, core, link, memory, launch, round_trip, opening } = self.rates;
        let numbers = [core, link.unwrap_or(0.0), memory, launch, round_trip, opening];
        let entry = format!("{}\n{}", numbers.iter().format(" "), self.name);
        disk.write(&Self::key(id), entry.as_bytes())
    }
}

fn with_known<T>(id: DeviceId, visit: impl FnOnce(&mut Option<Measurement>) -> T) -> T {
    let read = || Measurement::read(&DiskCache::of_user().ok()?, id);
    visit(KNOWN.lock().entry(id).or_insert_with(read))
}

impl Device {
    /// Measures and stores its [`Rates`], unless those of a device of this name are stored already.
    /// That takes some tens of milliseconds and no compiler, and later calls do nothing. If it
    /// fails, the rates are the assumed ones.
    pub fn learn_rates(&'static self) {
        self.rates_learned.call_once(|| {
            let is_known = with_known(self.id, |known| {
                known.take_if(|known| known.name != self.name());
                known.is_some()
            });
            // The caller may be a background thread, which must leave the driver before an exit.
            if !is_known
                && let Some(_delay) = exit::delay()
                && let Err(why) = self.store_rates(Effort::QUICK)
            {
                log::debug!("assuming the rates of {}: {why}", self.id);
            }
        });
    }

    /// Measures its rates afresh with large buffers, and stores them.
    pub(crate) fn remeasure_rates(&'static self) -> Result<Rates> {
        self.store_rates(Effort::THOROUGH)
    }

    fn store_rates(&'static self, effort: Effort) -> Result<Rates> {
        let gauge = Gauge::new(self, effort)?;
        let rates = Rates {
            cores: *CORES,
            core: gauge.core()?,
            launch: gauge.launch()?,
            round_trip: gauge.round_trip()?,
            link: (self.id != DeviceId::Host).then(|| gauge.upload()).transpose()?,
            memory: gauge.memory()?,
            opening: self.opening.as_secs_f64(),
        };
        let measurement = Measurement { name: self.name().into(), rates };
        // With no disk to write to, each process measures for itself.
        if let Ok(disk) = DiskCache::of_user() {
            measurement.write(&disk, self.id).ok();
        }
        KNOWN.lock().insert(self.id, Some(measurement));
        Ok(rates)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GPU: DeviceId = DeviceId::Cuda(0);

    fn disk() -> (DiskCache, tempfile::TempDir) {
        let parent = tempfile::tempdir().unwrap();
        (DiskCache::open(parent.path().join("kernels"), 1 << 20).unwrap(), parent)
    }

    #[test]
    fn rates_are_read_back_exactly_but_for_the_cores() {
        let (disk, _parent) = disk();
        for id in [GPU, DeviceId::Host] {
            assert_eq!(Measurement::read(&disk, id), None);
            let (name, rates) =
                (format!("a {id}"), Rates { core: 1e10 / 3.0, ..Rates::assumed(id) });
            let stored = Measurement { name: name.clone(), rates: Rates { cores: 0, ..rates } };
            stored.write(&disk, id).unwrap();
            assert_eq!(Measurement::read(&disk, id), Some(Measurement { name, rates }));
        }
    }

    #[test]
    fn an_entry_that_makes_no_sense_is_not_read() {
        let (disk, _parent) = disk();
        for entry in
            ["", "1 1 1 1 1 1", "1 1 1\na", "1 0 1 1 1 1\na", "1 1 inf 1 1 1\na", "1 1 1 x 1 1\na"]
        {
            disk.write(&Measurement::key(GPU), entry.as_bytes()).unwrap();
            assert_eq!(Measurement::read(&disk, GPU), None, "{entry}");
        }
    }
}
