//! Initialisation, devices, contexts, streams and events.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::thread::sleep;
use std::time::Duration;

use super::*;
use crate::device::{MAX_THREADS, REGISTERS_PER_BLOCK, SHARED_BYTES, SHARED_BYTES_OPT_IN};

const NAME: &CStr = c"NVIDIA H100 (simulated)";
pub(super) const THREADS_PER_MULTIPROCESSOR: usize = 2048;
pub(super) const BLOCKS_PER_MULTIPROCESSOR: usize = 32;
pub(super) const SHARED_BYTES_PER_MULTIPROCESSOR: usize = 228 << 10;
pub(super) const RESERVED_SHARED_BYTES_PER_BLOCK: usize = 1024;

unsafe extern "C" {
    safe fn atexit(callback: extern "C" fn()) -> c_int;
}

#[unsafe(no_mangle)]
pub extern "C" fn cuInit(_flags: c_uint) -> Code {
    call("cuInit", || {
        let mut driver = lock();
        if driver.is_none() {
            let settings = Settings::from_environment()?;
            if settings.is_stub {
                return quietly(Code::StubLibrary);
            } else if settings.devices == 0 {
                return quietly(Code::NoDevice);
            }
            if settings.report.is_some() {
                atexit(write_report_at_exit);
            }
            let context = |_| Context { device: Device::new(settings.clone()), retained: 0 };
            let contexts = (0..settings.devices).map(context).collect();
            *driver = Some(Driver { settings, contexts });
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDriverGetVersion(version: Out<c_int>) -> Code {
    call("cuDriverGetVersion", || put(version, Settings::from_environment()?.driver_version))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGetErrorName(code: u32, name: Out<*const c_char>) -> Code {
    call("cuGetErrorName", || describe(name, Code::describe(code).map(|(name, _)| name)))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuGetErrorString(code: u32, text: Out<*const c_char>) -> Code {
    call("cuGetErrorString", || describe(text, Code::describe(code).map(|(_, text)| text)))
}

fn describe(out: Out<*const c_char>, text: Option<&'static CStr>) -> Result<()> {
    put(out, text.map_or(std::ptr::null(), CStr::as_ptr))?;
    text.map_or(quietly(Code::InvalidValue), |_| Ok(()))
}

/// NVRTC asks for the driver's private tables to reach its own cache, and does without them.
#[unsafe(no_mangle)]
pub extern "C" fn cuGetExportTable(_table: *mut c_void, _id: *const c_void) -> Code {
    if let Some(driver) = &mut *lock() {
        driver.contexts[0].device.counters.private_calls += 1;
    }
    Code::NotSupported
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetCount(count: Out<c_int>) -> Code {
    with_driver("cuDeviceGetCount", |driver| put(count, driver.contexts.len() as c_int))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGet(device: Out<c_int>, ordinal: c_int) -> Code {
    with_driver("cuDeviceGet", |driver| {
        driver.context(ordinal).or_else(|error| quietly(error.code))?;
        put(device, ordinal)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuDeviceGetName(name: *mut c_char, room: c_int, device: c_int) -> Code {
    with_driver("cuDeviceGetName", |driver| {
        driver.context(device)?;
        if name.is_null() || room < 1 {
            fail!(InvalidValue, "no room for the name");
        }
        let length = NAME.count_bytes().min(room as usize - 1);
        // SAFETY: the caller gave `room` bytes, which is more than `length`.
        unsafe {
            name.copy_from(NAME.as_ptr(), length);
            name.add(length).write(0);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceTotalMem_v2(bytes: Out<usize>, device: c_int) -> Code {
    with_driver("cuDeviceTotalMem", |driver| {
        put(bytes, driver.context(device)?.device.settings.memory)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetAttribute(
    value: Out<c_int>,
    attribute: c_uint,
    device: c_int,
) -> Code {
    with_driver("cuDeviceGetAttribute", |driver| {
        let settings = &driver.context(device)?.device.settings;
        let capability = settings.capability as usize;
        let answer = match attribute {
            1 | 2 => MAX_THREADS as usize, // MAX_THREADS_PER_BLOCK, MAX_BLOCK_DIM_X
            5 => i32::MAX as usize,        // MAX_GRID_DIM_X
            8 => SHARED_BYTES,
            10 => 32,                                   // WARP_SIZE
            12 | 82 => REGISTERS_PER_BLOCK,             // and per multiprocessor
            13 => 1_980_000,                            // CLOCK_RATE, kHz
            16 => settings.multiprocessors,             // MULTIPROCESSOR_COUNT
            17 => settings.watchdog.is_some().into(),   // KERNEL_EXEC_TIMEOUT
            20 => 0,                                    // COMPUTE_MODE
            36 => 2_619_000,                            // MEMORY_CLOCK_RATE, kHz
            37 => 5120,                                 // GLOBAL_MEMORY_BUS_WIDTH
            38 => settings.l2_bytes,                    // L2_CACHE_SIZE
            18 => settings.page_cache.is_some().into(), // INTEGRATED
            39 => THREADS_PER_MULTIPROCESSOR,
            40 => 3,            // ASYNC_ENGINE_COUNT
            31 | 41 | 115 => 1, // CONCURRENT_KERNELS, UNIFIED_ADDRESSING, MEMORY_POOLS_SUPPORTED
            75 => capability / 10,
            76 => capability % 10,
            81 => SHARED_BYTES_PER_MULTIPROCESSOR,
            97 => SHARED_BYTES_OPT_IN,
            106 => BLOCKS_PER_MULTIPROCESSOR,
            111 => RESERVED_SHARED_BYTES_PER_BLOCK,
            _ => fail!(NotSupported, "unsupported device attribute {attribute}"),
        };
        put(value, answer as c_int)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: c_int) -> Code {
    take_time(|driver| match driver.context(device) {
        Ok(Context { retained: 0, device }) => device.settings.open_ms,
        _ => 0,
    });
    with_driver("cuDevicePrimaryCtxRetain", |driver| {
        driver.context(device)?.retained += 1;
        put(context, FIRST_CONTEXT + device as usize)
    })
}

/// The last release destroys all that the context held, its fault too. The counters carry on.
#[unsafe(no_mangle)]
pub extern "C" fn cuDevicePrimaryCtxRelease_v2(device: c_int) -> Code {
    with_driver("cuDevicePrimaryCtxRelease", |driver| {
        let Context { device, retained } = driver.context(device)?;
        if *retained == 0 {
            fail!(InvalidContext, "the context is not retained");
        }
        *retained -= 1;
        if *retained == 0 {
            let old = std::mem::replace(device, Device::new(device.settings.clone()));
            (device.counters, device.kernel_counters) = (old.counters, old.kernel_counters);
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxGetCurrent(context: Out<Handle>) -> Code {
    call("cuCtxGetCurrent", || put(context, CURRENT.get()))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxSetCurrent(context: Handle) -> Code {
    with_driver("cuCtxSetCurrent", |driver| {
        if context != 0 {
            driver.live_device(context)?;
        }
        CURRENT.set(context);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuCtxSynchronize() -> Code {
    with_idle_device("cuCtxSynchronize", |device| {
        device.check_context_wait()?;
        device.counters.spinning_waits += 1;
        device.synchronize()
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamCreate(stream: Out<Handle>, flags: c_uint) -> Code {
    const NON_BLOCKING: c_uint = 1;
    with_device("cuStreamCreate", |device| match flags {
        NON_BLOCKING => put(stream, device.create_stream()),
        _ => fail!(NotSupported, "only non-blocking streams are supported"),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamDestroy_v2(stream: Handle) -> Code {
    with_device("cuStreamDestroy", |device| device.destroy_stream(stream))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamSynchronize(stream: Handle) -> Code {
    take_time(|driver| driver.settings.wait_ms);
    outside_capture("cuStreamSynchronize", |device| device.synchronize_stream(stream))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuStreamWaitEvent(stream: Handle, event: Handle, _flags: c_uint) -> Code {
    with_device("cuStreamWaitEvent", |device| device.wait_for_event(stream, event))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventCreate(event: Out<Handle>, flags: c_uint) -> Code {
    with_device("cuEventCreate", |device| put(event, device.create_event_with(flags)))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle) -> Code {
    with_device("cuEventElapsedTime", |device| {
        put(milliseconds, device.elapsed_milliseconds(start, end)?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> Code {
    with_device("cuEventRecord", |device| device.record_event(event, stream))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventQuery(event: Handle) -> Code {
    outside_capture("cuEventQuery", |device| match device.query_event(event)? {
        true => Ok(()),
        false => quietly(Code::NotReady),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventSynchronize(event: Handle) -> Code {
    take_time(|driver| driver.settings.wait_ms);
    outside_capture("cuEventSynchronize", |device| device.synchronize_event(event))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuEventDestroy_v2(event: Handle) -> Code {
    with_device("cuEventDestroy", |device| device.destroy_event(event))
}

/// Sleeps without the lock, so that other threads can queue work meanwhile, as they can on a GPU.
fn take_time(milliseconds: impl FnOnce(&mut Driver) -> u64) {
    let milliseconds = lock().as_mut().map_or(0, milliseconds);
    sleep(Duration::from_millis(milliseconds));
}
