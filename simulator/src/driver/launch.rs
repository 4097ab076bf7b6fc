//! Modules, functions and launches.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::slice;

use super::*;
use crate::cubin;
use crate::device::{MAX_THREADS, REGISTERS_PER_BLOCK, SHARED_BYTES_OPT_IN};
use crate::run::Shape;

const MAX_DYNAMIC_SHARED_SIZE_BYTES: c_uint = 8;
const PREFERRED_SHARED_MEMORY_CARVEOUT: c_uint = 9;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuModuleLoadData(module: Out<Handle>, image: *const c_char) -> Code {
    outside_capture("cuModuleLoadData", |device| {
        if image.is_null() {
            fail!(InvalidValue, "the image is null");
        }
        // SAFETY: the image is text that ends with a NUL, or an ELF file. That has a NUL in its
        // header, which also gives its size.
        let image = unsafe {
            let text = CStr::from_ptr(image).to_bytes();
            if text.starts_with(cubin::MAGIC) {
                let header = slice::from_raw_parts(image.cast(), cubin::HEADER_BYTES);
                slice::from_raw_parts(image.cast(), cubin::size(header).unwrap_or_default())
            } else {
                text
            }
        };
        put(module, device.load_module(image)?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuModuleUnload(module: Handle) -> Code {
    with_idle_device("cuModuleUnload", |device| device.unload_module(module))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuModuleGetFunction(
    function: Out<Handle>,
    module: Handle,
    name: *const c_char,
) -> Code {
    with_device("cuModuleGetFunction", |device| {
        if name.is_null() {
            fail!(InvalidValue, "the name is null");
        }
        // SAFETY: the caller gave a C string.
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        put(function, device.function(module, &name)?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuFuncGetAttribute(
    value: Out<c_int>,
    attribute: c_uint,
    function: Handle,
) -> Code {
    with_device("cuFuncGetAttribute", |device| {
        let function = device.functions.get_mut(function)?;
        let kernel = &function.kernel;
        let threads = 32 * (REGISTERS_PER_BLOCK / function.registers_per_warp());
        let answer = match attribute {
            0 => threads.min(kernel.max_threads.min(MAX_THREADS) as usize),
            1 => kernel.static_shared_bytes(),
            3 => kernel.resources.local_bytes,
            4 => kernel.resources.registers,
            MAX_DYNAMIC_SHARED_SIZE_BYTES => function.max_dynamic_shared_bytes,
            _ => fail!(NotSupported, "unsupported function attribute {attribute}"),
        };
        put(value, answer as c_int)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuFuncSetAttribute(function: Handle, attribute: c_uint, value: c_int) -> Code {
    with_device("cuFuncSetAttribute", |device| {
        let function = device.functions.get_mut(function)?;
        let room = SHARED_BYTES_OPT_IN.saturating_sub(function.kernel.static_shared_bytes());
        match attribute {
            MAX_DYNAMIC_SHARED_SIZE_BYTES if value as usize <= room => {
                function.max_dynamic_shared_bytes = value as usize
            }
            MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                fail!(InvalidValue, "{value} bytes of shared memory do not fit in {room}")
            }
            PREFERRED_SHARED_MEMORY_CARVEOUT => {}
            _ => fail!(NotSupported, "unsupported function attribute {attribute}"),
        }
        Ok(())
    })
}

/// What an H100 would hold, which has no bearing on how many blocks are resident here.
#[unsafe(no_mangle)]
pub extern "C" fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
    blocks: Out<c_int>,
    function: Handle,
    threads: c_int,
    dynamic_shared_bytes: usize,
) -> Code {
    with_device("cuOccupancyMaxActiveBlocksPerMultiprocessor", |device| {
        let function = device.functions.get_mut(function)?;
        if threads < 1 {
            fail!(InvalidValue, "a block cannot have {threads} threads");
        }
        let warps = (threads as usize).div_ceil(32);
        let shared = function.kernel.static_shared_bytes()
            + dynamic_shared_bytes
            + RESERVED_SHARED_BYTES_PER_BLOCK;
        let fit = BLOCKS_PER_MULTIPROCESSOR
            .min(THREADS_PER_MULTIPROCESSOR / (32 * warps))
            .min(REGISTERS_PER_BLOCK / (function.registers_per_warp() * warps))
            .min(SHARED_BYTES_PER_MULTIPROCESSOR / shared);
        put(blocks, fit as c_int)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    blocks: Out<c_int>,
    function: Handle,
    threads: c_int,
    dynamic_shared_bytes: usize,
    _flags: c_uint,
) -> Code {
    cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, dynamic_shared_bytes)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cuLaunchKernel(
    function: Handle,
    blocks: c_uint,
    blocks_y: c_uint,
    blocks_z: c_uint,
    threads: c_uint,
    threads_y: c_uint,
    threads_z: c_uint,
    dynamic_shared_bytes: c_uint,
    stream: Handle,
    arguments: *const *const u8,
    extra: *const c_void,
) -> Code {
    with_device("cuLaunchKernel", |device| {
        if [blocks_y, blocks_z, threads_y, threads_z] != [1; 4] || !extra.is_null() {
            fail!(NotSupported, "only one-dimensional launches with kernelParams are supported");
        }
        let kernel = &device.functions.get_mut(function)?.kernel;
        if arguments.is_null() && !kernel.parameters.is_empty() {
            fail!(InvalidValue, "kernel {} takes arguments", kernel.name);
        }
        let mut parameters = vec![0; kernel.parameter_bytes()];
        for (index, place) in kernel.parameters.iter().enumerate() {
            // SAFETY: the caller gave a pointer to a value for each of the kernel's parameters.
            let argument = unsafe { slice::from_raw_parts(*arguments.add(index), place.len()) };
            parameters[place.clone()].copy_from_slice(argument);
        }
        let shape = Shape { blocks, threads, dynamic_shared_bytes: dynamic_shared_bytes as usize };
        device.launch(function, shape, parameters, stream)
    })
}
