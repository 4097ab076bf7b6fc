//! The report of the `doctor` command.

use std::fmt;
use std::time::Instant;

use indicatif::{ProgressBar, ProgressStyle};

use crate::device::{Device, DeviceId, Finding, examine};
use crate::error::Result;
use crate::library::{LibraryPart, library};

/// What was found when a device was checked. Its `Display` has a line for each check.
#[derive(Debug)]
pub struct Diagnosis {
    id: DeviceId,
    findings: Vec<Finding>,
}

impl Diagnosis {
    /// Checks a device. If all is well, it also measures and stores its rates, and builds the kernels
    /// that all queries share, so that none has to wait for them. A terminal on standard error shows
    /// the progress of that.
    pub fn of(id: DeviceId) -> Self {
        // The checks start the driver, so a later opening would seem too quick. They report a failure.
        Device::open(id).ok();
        let mut diagnosis = Self { id, findings: examine(id) };
        if diagnosis.is_healthy() {
            diagnosis.findings.push(("rates", Ok(measure_rates(id))));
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

/// Queries run without measured rates, so a failure leaves the device healthy.
fn measure_rates(id: DeviceId) -> String {
    let rates = Device::open(id).and_then(Device::remeasure_rates);
    rates.map_or_else(|why| format!("not measured ({why})"), |rates| rates.to_string())
}

fn build_library(id: DeviceId) -> Result<String> {
    let (kernels, started) = (library(Device::open(id)?, &LibraryPart::ALL), Instant::now());
    let style = ProgressStyle::with_template("Building the library {wide_bar} {pos}/{len}");
    let bar = ProgressBar::new(kernels.len() as u64).with_style(style.expect("it is valid"));
    let built = kernels.build(|| bar.inc(1));
    bar.finish_and_clear();
    built?;
    Ok(format!("its {} kernels were ready in {:.1?}", kernels.len(), started.elapsed()))
}
