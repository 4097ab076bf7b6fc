//! The calls that `libcuda.so` exports.
//!
//! One lock guards everything, and stream work runs on the thread that waits for it. A call that
//! is not here is a missing symbol, which the caller's loader reports by name.
//!
//! # Safety
//! Each call asks of its pointers what the CUDA driver API does.

#![allow(non_snake_case, clippy::missing_safety_doc)]

mod capture;
mod context;
mod hooks;
mod launch;
mod memory;

use std::cell::Cell;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use capture::*;
pub use context::*;
pub use hooks::*;
pub use launch::*;
pub use memory::*;

use crate::counters;
use crate::device::Device;
use crate::error::{Code, Error, Result, fail};
use crate::handles::Handle;
use crate::settings::Settings;

/// The handle of device 0's primary context. The others follow it.
const FIRST_CONTEXT: Handle = 0x100;

struct Driver {
    settings: Settings,
    contexts: Vec<Context>,
}

struct Context {
    device: Device,
    retained: usize,
}

/// `None` until `cuInit` succeeds.
static DRIVER: Mutex<Option<Driver>> = Mutex::new(None);

thread_local! {
    static CURRENT: Cell<Handle> = const { Cell::new(0) };
    /// How many of this thread's calls have waited for every stream of a context.
    static CONTEXT_WAITS: Cell<u64> = const { Cell::new(0) };
}

fn lock() -> MutexGuard<'static, Option<Driver>> {
    DRIVER.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Driver {
    fn context(&mut self, ordinal: i32) -> Result<&mut Context> {
        match self.contexts.get_mut(ordinal as usize) {
            Some(context) => Ok(context),
            None => fail!(InvalidDevice, "there is no device {ordinal}"),
        }
    }

    fn live_device(&mut self, context: Handle) -> Result<&mut Device> {
        match self.contexts.get_mut(context.wrapping_sub(FIRST_CONTEXT)) {
            Some(Context { device, retained: 1.. }) => Ok(device),
            Some(_) => fail!(InvalidContext, "the context has been released"),
            None => fail!(InvalidContext, "no context is current on this thread"),
        }
    }
}

/// Runs the body of a call, and explains its error unless the message is empty.
fn call(name: &str, body: impl FnOnce() -> Result<()>) -> Code {
    let outcome = catch_unwind(AssertUnwindSafe(body));
    let Err(error) = outcome.unwrap_or_else(|_| fail!(Unknown, "the simulator panicked")) else {
        return Code::Success;
    };
    if !error.message.is_empty() {
        complain(&format!("{name}: {}", error.message));
    }
    error.code
}

fn complain(message: &str) {
    // One write, so that the line stays whole, and no panic if stderr is closed.
    _ = std::io::stderr().write_all(format!("cuda simulator: {message}\n").as_bytes());
}

/// An error that is no news: an ordinary answer, or a fault that has been reported.
fn quietly<T>(code: Code) -> Result<T> {
    Err(Error { code, message: String::new() })
}

fn with_driver(name: &str, body: impl FnOnce(&mut Driver) -> Result<()>) -> Code {
    call(name, || match &mut *lock() {
        Some(driver) => body(driver),
        None => fail!(NotInitialized, "cuInit has not succeeded"),
    })
}

/// Runs a call that needs a healthy context on this thread.
fn with_device(name: &str, body: impl FnOnce(&mut Device) -> Result<()>) -> Code {
    with_driver(name, |driver| {
        let device = driver.live_device(CURRENT.get())?;
        device.health().or_else(|fault| quietly(fault.code))?;
        device.counters.device_calls += 1;
        catch_unwind(AssertUnwindSafe(|| body(device))).unwrap_or_else(|_| {
            // Work may be half done, so nothing later can be trusted.
            device.fault =
                Some(Error { code: Code::Unknown, message: "the simulator panicked".into() });
            device.health()
        })
    })
}

/// As [`with_device`], for a call that the capture of a graph may forbid.
fn outside_capture(name: &str, body: impl FnOnce(&mut Device) -> Result<()>) -> Code {
    with_device(name, |device| device.check_unsafe_call().and_then(|()| body(device)))
}

/// As [`outside_capture`], for a call that waits for every stream of the context.
fn with_idle_device(name: &str, body: impl FnOnce(&mut Device) -> Result<()>) -> Code {
    CONTEXT_WAITS.set(CONTEXT_WAITS.get() + 1);
    outside_capture(name, body)
}

/// Where a call puts a result. It has the layout of a C pointer.
pub type Out<'a, T> = Option<&'a mut std::mem::MaybeUninit<T>>;

fn put<T>(out: Out<T>, value: T) -> Result<()> {
    let Some(out) = out else {
        fail!(InvalidValue, "the pointer for the result is null");
    };
    out.write(value);
    Ok(())
}

extern "C" fn write_report_at_exit() {
    call("exit", || match &*lock() {
        Some(Driver { settings: Settings { report: Some(path), .. }, contexts }) => {
            write_report(path, contexts)
        }
        _ => Ok(()),
    });
}

/// Reports each device that was used. A process that used none leaves the file alone.
fn write_report(path: &Path, contexts: &[Context]) -> Result<()> {
    let devices = contexts.iter().map(|context| &context.device);
    let used = devices.filter(|device| device.counters != Default::default());
    let reports: Vec<_> =
        used.map(|device| counters::report(&device.kernel_counters, &device.counters)).collect();
    if !reports.is_empty()
        && let Err(error) = std::fs::write(path, reports.join("\n"))
    {
        fail!(Unknown, "cannot write {}: {error}", path.display());
    }
    Ok(())
}
