//! Allocations and copies.

use std::ffi::{c_int, c_uint, c_void};

use super::*;

/// The handle of every device's memory pool. Freed memory is never kept, so it has no state.
const POOL: Handle = 0x10;

#[unsafe(no_mangle)]
pub extern "C" fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) -> Code {
    with_device("cuMemGetInfo", |device| {
        // An integrated GPU counts the page cache as used, though an allocation may reclaim it.
        put(free, device.free_bytes().saturating_sub(device.settings.page_cache.unwrap_or(0)))?;
        put(total, device.settings.memory)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemAlloc_v2(address: Out<u64>, size: usize) -> Code {
    outside_capture("cuMemAlloc", |device| put(address, device.allocate(size)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemFree_v2(address: u64) -> Code {
    with_idle_device("cuMemFree", |device| device.free(address))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemAllocAsync(address: Out<u64>, size: usize, stream: Handle) -> Code {
    with_device("cuMemAllocAsync", |device| put(address, device.allocate_async(size, stream)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemFreeAsync(address: u64, stream: Handle) -> Code {
    with_device("cuMemFreeAsync", |device| device.free_async(address, stream))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemHostAlloc(start: Out<*mut u8>, size: usize, flags: c_uint) -> Code {
    const DEVICE_MAP: c_uint = 2;
    outside_capture("cuMemHostAlloc", |device| match flags & DEVICE_MAP {
        0 => put(start, device.allocate_pinned(size)?),
        _ => put(start, device.allocate_mapped(size)?),
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemHostGetDevicePointer_v2(
    address: Out<u64>,
    start: *mut u8,
    _flags: c_uint,
) -> Code {
    with_device("cuMemHostGetDevicePointer", |device| put(address, device.mapped_address(start)?))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemFreeHost(start: *mut u8) -> Code {
    with_idle_device("cuMemFreeHost", |device| device.free_pinned(start))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuDeviceGetDefaultMemPool(pool: Out<Handle>, device: c_int) -> Code {
    with_driver("cuDeviceGetDefaultMemPool", |driver| {
        driver.context(device)?;
        put(pool, POOL)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemPoolSetAttribute(
    pool: Handle,
    _attribute: c_uint,
    _value: *mut c_void,
) -> Code {
    with_driver("cuMemPoolSetAttribute", |_| check_pool(pool))
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemPoolTrimTo(pool: Handle, _keep: usize) -> Code {
    with_driver("cuMemPoolTrimTo", |_| check_pool(pool))
}

fn check_pool(pool: Handle) -> Result<()> {
    if pool != POOL {
        fail!(InvalidValue, "{pool:#x} is not a memory pool");
    }
    Ok(())
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemsetD8Async(to: u64, byte: u8, size: usize, stream: Handle) -> Code {
    with_device("cuMemsetD8Async", |device| device.fill(to, byte, size, stream))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuMemcpyHtoDAsync_v2(
    to: u64,
    from: *const u8,
    size: usize,
    stream: Handle,
) -> Code {
    with_device("cuMemcpyHtoDAsync", |device| match size {
        0 => Ok(()),
        _ if from.is_null() => fail!(InvalidValue, "the source is null"),
        // SAFETY: the caller gave `size` readable bytes.
        _ => device.upload(to, unsafe { std::slice::from_raw_parts(from, size) }, stream),
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuMemcpyDtoHAsync_v2(
    to: *mut u8,
    from: u64,
    size: usize,
    stream: Handle,
) -> Code {
    with_device("cuMemcpyDtoHAsync", |device| match size {
        0 => Ok(()),
        _ if to.is_null() => fail!(InvalidValue, "the destination is null"),
        // SAFETY: the caller gave `size` writable bytes.
        _ => unsafe { device.download(to, from, size, stream) },
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, size: usize, stream: Handle) -> Code {
    with_device("cuMemcpyDtoDAsync", |device| match size {
        0 => Ok(()),
        _ => device.copy(to, from, size, stream),
    })
}
