//! Driver calls that fail on request.

use crate::error::{Code, Error, Result, fail};

#[derive(Clone, Copy)]
pub enum Failure {
    Alloc,
    Copy,
    Launch,
    Module,
    /// A launch that is accepted and then faults, so that the context is lost.
    Context,
}

/// Each [`Failure`]'s name and error.
const FAILURES: [(&str, Code); 5] = [
    ("alloc", Code::OutOfMemory),
    ("copy", Code::Unknown),
    ("launch", Code::LaunchOutOfResources),
    ("module", Code::OutOfMemory),
    ("context", Code::LaunchFailed),
];

/// For each kind of failure, the calls to go up to and including the one that fails, or 0.
#[derive(Clone, Debug, Default)]
pub struct Failures([u64; FAILURES.len()]);

impl Failures {
    /// Reads a list such as `alloc:3,copy:1`.
    pub fn parse(list: &str) -> Result<Self> {
        let mut failures = Self::default();
        for item in list.split_terminator(',') {
            let (name, count) = item.split_once(':').unwrap_or_default();
            match (FAILURES.iter().position(|failure| failure.0 == name), count.parse()) {
                (Some(index), Ok(count @ 1..)) => failures.0[index] = count,
                _ => fail!(
                    InvalidValue,
                    "CUDA_SIM_FAIL takes alloc:N, copy:N, launch:N, module:N or context:N, \
                     not `{item}`"
                ),
            }
        }
        Ok(failures)
    }

    pub(crate) fn pending(&self) -> bool {
        self.0.iter().any(|&left| left > 0)
    }

    /// Counts a call, and fails if its turn has come.
    pub(crate) fn count(&mut self, failure: Failure) -> Result<()> {
        let left = &mut self.0[failure as usize];
        if std::mem::replace(left, left.saturating_sub(1)) == 1 {
            let (_, code) = FAILURES[failure as usize];
            return Err(Error { code, message: "failed as CUDA_SIM_FAIL asked".into() });
        }
        Ok(())
    }
}
