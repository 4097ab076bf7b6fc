//! Fault injection, so that tests can show that every failure is survived.
//!
//! Without the `testing` feature, a check does nothing.

pub(super) use injection::Faults;

/// Something that a device does, and that may fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// Allocating a buffer on the device, or one to copy through.
    Allocation,
    /// Queueing a copy.
    Copy,
    /// Queueing a kernel.
    Launch,
    /// Compiling or loading a kernel.
    Compile,
}

#[cfg(not(feature = "testing"))]
mod injection {
    use super::Operation;
    use crate::error::Result;

    #[derive(Default)]
    pub struct Faults(());

    impl Faults {
        pub fn check(&self, _: Operation) -> Result<()> {
            Ok(())
        }
    }
}

#[cfg(feature = "testing")]
mod injection {
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use super::Operation;
    use crate::device::Device;
    use crate::error::{Error, Result};

    /// For each kind of operation, a countdown to the one that fails. Zero means that none will.
    #[derive(Default)]
    pub struct Faults([AtomicUsize; 4]);

    impl Faults {
        pub fn check(&self, operation: Operation) -> Result<()> {
            match self.0[operation as usize]
                .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))
            {
                Ok(1) => Err(Error::Device(format!("{operation:?} failed, as a test asked"))),
                _ => Ok(()),
            }
        }
    }

    impl Device {
        /// Makes the `nth` operation of this kind from now fail, or none if `nth` is 0. Returns what
        /// was left of the previous countdown, which is 0 if its failure took place.
        pub fn fail(&self, operation: Operation, nth: usize) -> usize {
            self.faults.0[operation as usize].swap(nth, Relaxed)
        }
    }
}
