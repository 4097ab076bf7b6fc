//! A GPU's primary context: making calls in it, and noticing when it is lost.

use std::ffi::{c_int, c_uint};
use std::sync::OnceLock;

use parking_lot::Mutex;

use super::driver::{Code, Driver, Handle, LAUNCH_TIMEOUT, SUCCESS, call};
use crate::error::{Error, Result, WATCHDOG_ADVICE};

/// The errors that leave the context unusable.
const FATAL: [Code; 16] = [
    4,   // DEINITIALIZED
    214, // ECC_UNCORRECTABLE
    226, // CONTAINED
    700, // ILLEGAL_ADDRESS
    702, // LAUNCH_TIMEOUT
    709, // CONTEXT_IS_DESTROYED
    710, // ASSERT
    714, // HARDWARE_STACK_ERROR
    715, // ILLEGAL_INSTRUCTION
    716, // MISALIGNED_ADDRESS
    717, // INVALID_ADDRESS_SPACE
    718, // INVALID_PC
    719, // LAUNCH_FAILED
    721, // TENSOR_MEMORY_LEAK
    810, // MPS_CLIENT_TERMINATED
    911, // EXTERNAL_DEVICE
];

const CAPTURE_MODE_RELAXED: c_uint = 2;

/// A GPU's primary context. It is shared with every other library in the process, so its flags are
/// left alone, and it is never released.
pub struct Context {
    driver: &'static Driver,
    handle: Handle,
    loss: OnceLock<String>,
    /// Events are used again, as making and destroying them would be half of all calls.
    pub idle_events: Mutex<Vec<Handle>>,
}

/// Restores a thread's previous context when it is dropped.
struct Restore(&'static Driver, Handle);

impl Drop for Restore {
    fn drop(&mut self) {
        // SAFETY: the handle is null or was current on this thread just now. If its owner has
        // destroyed it meanwhile, the call fails, and there is nothing to restore.
        unsafe { (self.0.cuCtxSetCurrent)(self.1) };
    }
}

/// Puts a thread in the relaxed capture mode until it is dropped.
///
/// While another library captures a CUDA graph, any thread in the default mode that allocates,
/// frees, waits or queries an event invalidates that graph. Our work is no part of it.
struct RelaxedCapture(&'static Driver, c_uint);

impl RelaxedCapture {
    fn enter(driver: &'static Driver) -> Self {
        let mut relaxed = Self(driver, CAPTURE_MODE_RELAXED);
        relaxed.exchange();
        relaxed
    }

    fn exchange(&mut self) {
        // SAFETY: the pointer is to a field. The call fails only once the driver has shut down,
        // which the call that it guards then reports.
        unsafe { (self.0.cuThreadExchangeStreamCaptureMode)(&mut self.1) };
    }
}

impl Drop for RelaxedCapture {
    fn drop(&mut self) {
        self.exchange();
    }
}

impl Context {
    pub fn retain(driver: &'static Driver, device: c_int) -> Result<Self> {
        let mut handle = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(driver, cuDevicePrimaryCtxRetain(&mut handle, device))? };
        Ok(Self { driver, handle, loss: OnceLock::new(), idle_events: Mutex::default() })
    }

    /// Returns why the context is permanently unusable, if it is.
    pub fn loss(&self) -> Option<String> {
        self.loss.get().cloned()
    }

    /// Makes a call in this context. Use it through [`call!`].
    pub fn call(&self, name: &str, call: impl FnOnce(&Driver) -> Code) -> Result<()> {
        self.check(name, self.enter(call))
    }

    /// Makes a call for which the codes `refusals` are no failure, and returns false for those.
    pub fn attempt(
        &self,
        name: &str,
        refusals: &[Code],
        call: impl FnOnce(&Driver) -> Code,
    ) -> Result<bool> {
        match self.enter(call) {
            code if refusals.contains(&code) => Ok(false),
            code => self.check(name, code).map(|()| true),
        }
    }

    /// Makes this context current for one call only. The thread may belong to another library,
    /// which would otherwise find itself moved to our GPU.
    fn enter(&self, call: impl FnOnce(&Driver) -> Code) -> Code {
        let (driver, mut previous) = (self.driver, 0);
        let _relaxed = RelaxedCapture::enter(driver);
        // SAFETY: the pointer is to a local.
        match unsafe { (driver.cuCtxGetCurrent)(&mut previous) } {
            SUCCESS if previous == self.handle => return call(driver),
            SUCCESS => {}
            code => return code,
        }
        let _restore = Restore(driver, previous);
        // SAFETY: the context stays valid for the life of the process.
        match unsafe { (driver.cuCtxSetCurrent)(self.handle) } {
            SUCCESS => call(driver),
            code => code,
        }
    }

    fn check(&self, name: &str, code: Code) -> Result<()> {
        if code == SUCCESS {
            return Ok(());
        }
        let failure = self.driver.describe_failure(name, code);
        if self.loss.get().is_none() && !self.survived(code) {
            let mut loss =
                format!("{failure}, which lost the GPU: restart the process to use it again");
            if code == LAUNCH_TIMEOUT {
                loss += &format!(". Its watchdog ended a long kernel, so {WATCHDOG_ADVICE}");
            }
            self.loss.get_or_init(|| loss);
        }
        Err(self.loss().map_or(Error::Device(failure), Error::Lost))
    }

    /// Returns whether the context still works after an error. No list of fatal errors stays
    /// complete, so after an unlisted one this probes the context: a lost one fails every later
    /// call.
    fn survived(&self, code: Code) -> bool {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are to locals.
        let probe = |driver: &Driver| unsafe { (driver.cuMemGetInfo_v2)(&mut free, &mut total) };
        !FATAL.contains(&code) && self.enter(probe) == SUCCESS
    }
}

/// Logs the failure of a clean-up, which has no caller to report to. A lost context has been
/// reported already, so it is not logged.
pub fn warn_of(outcome: Result<()>) {
    if let Err(error @ Error::Device(_)) = outcome {
        log::warn!("{error}");
    }
}
