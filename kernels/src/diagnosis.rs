//! The report of the `doctor` command.

use std::fmt;
use std::time::Instant;

use crate::device::{Device, DeviceId, Finding, examine};
use crate::error::Result;
use crate::library::library;

/// What was found when a device was checked. Its `Display` has a line for each check.
#[derive(Debug)]
pub struct Diagnosis {
    id: DeviceId,
    findings: Vec<Finding>,
}

impl Diagnosis {
    /// Checks a device. If all is well, it also builds the kernels that all queries share, so that
    /// none has to wait for them.
    pub fn of(id: DeviceId) -> Self {
        let mut diagnosis = Self { id, findings: examine(id) };
        if diagnosis.is_healthy() {
            diagnosis.findings.push(("library", build_library(id)));
        }
        diagnosis
    }

    /// Returns whether the device can run queries.
    pub fn is_healthy(&self) -> bool {
        self.findings.iter().all(|(_, outcome)| outcome.is_ok())
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.id)?;
        self.findings.iter().try_for_each(|(subject, outcome)| match outcome {
            Ok(found) => write!(f, "\n  ok      {subject:<9} {found}"),
            Err(why) => write!(f, "\n  FAILED  {subject:<9} {why}"),
        })
    }
}

fn build_library(id: DeviceId) -> Result<String> {
    let (kernels, started) = (library(Device::open(id)?), Instant::now());
    kernels.build()?;
    Ok(format!("its {} kernels were ready in {:.1?}", kernels.len(), started.elapsed()))
}
