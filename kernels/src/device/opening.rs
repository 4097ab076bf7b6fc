//! Opens each device once for the process, on the caller's thread or in the background.

use std::collections::BTreeMap;
use std::sync::{Once, OnceLock};
use std::thread;

use parking_lot::Mutex;

use super::{Device, DeviceId, cuda, exit};
use crate::error::{Error, Result};

/// The opening of one device. Nothing is locked meanwhile that another device needs.
struct Opening {
    outcome: OnceLock<Result<Device, String>>,
    background: Once,
}

static OPENINGS: Mutex<BTreeMap<DeviceId, &'static Opening>> = Mutex::new(BTreeMap::new());

impl Opening {
    fn of(id: DeviceId) -> &'static Self {
        let new = || Box::new(Self { outcome: OnceLock::new(), background: Once::new() });
        OPENINGS.lock().entry(id).or_insert_with(|| Box::leak(new()))
    }
}

impl Device {
    /// Opens a device, or says what is missing. If another thread is opening it, this waits for
    /// that. A failure is remembered for the life of the process.
    pub fn open(id: DeviceId) -> Result<&'static Device> {
        let open = || Self::new(id).map_err(|why| why.to_string());
        let outcome = Opening::of(id).outcome.get_or_init(open);
        let device = outcome.as_ref().map_err(|why| Error::Unavailable(why.clone()))?;
        device.backend.loss().map_or(Ok(device), |loss| Err(Error::Lost(loss)))
    }

    /// Returns what [`Self::open`] does, unless that would wait for a GPU to open, which can take
    /// over a second. The GPU then opens in the background, and this returns `None` until it has.
    pub fn open_without_waiting(id: DeviceId) -> Option<Result<&'static Device>> {
        let opening = Opening::of(id);
        let mut opens_here =
            id == DeviceId::Host || opening.outcome.get().is_some() || !cuda::has_driver();
        if !opens_here {
            opening.background.call_once(|| {
                let Some(delay) = exit::delay() else { return };
                let started =
                    thread::Builder::new().name("device-opener".into()).spawn(move || {
                        // A failure is remembered for the next caller.
                        Self::open(id).ok();
                        drop(delay);
                    });
                opens_here = started.is_err();
            });
        }
        opens_here.then(|| Self::open(id))
    }

    /// Returns the devices that have finished opening.
    pub fn all() -> Vec<&'static Device> {
        OPENINGS
            .lock()
            .values()
            .filter_map(|opening| opening.outcome.get()?.as_ref().ok())
            .collect()
    }
}
