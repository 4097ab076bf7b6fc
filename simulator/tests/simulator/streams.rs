//! Stream work runs as late as the API allows, so that a missing wait shows.

use cuda_simulator::{Code, DEFAULT_STREAM, ProcessCounters, Settings};

use crate::faults::assert_fails;
use crate::gpu::{Gpu, grid, kernel};

/// A device, and a word of its memory that holds 1.
fn start() -> (Gpu, u64) {
    let mut gpu = Gpu::new(Settings::default(), kernel(""));
    let word = gpu.upload(&[1u32]);
    gpu.device.synchronize().unwrap();
    (gpu, word)
}

#[test]
fn another_streams_work_needs_a_wait() {
    let (mut gpu, word) = start();
    let (other, event) = (gpu.device.create_stream(), gpu.device.create_event());
    gpu.device.fill(word, 2, 1, other).unwrap();
    gpu.device.record_event(event, other).unwrap();
    gpu.device.fill(word, 3, 1, other).unwrap();
    assert_eq!(gpu.download::<u32>(word, 1), [1]);
    gpu.device.wait_for_event(DEFAULT_STREAM, event).unwrap();
    assert_eq!(gpu.download::<u32>(word, 1), [2]);
    gpu.device.destroy_stream(other).unwrap();
    assert_eq!(gpu.download::<u32>(word, 1), [3]);
    assert_fails(gpu.device.synchronize_stream(other), Code::InvalidHandle, "not a stream");
}

#[test]
fn polling_an_event_ends() {
    let (mut gpu, word) = start();
    let (other, event) = (gpu.device.create_stream(), gpu.device.create_event());
    gpu.device.fill(word, 2, 1, other).unwrap();
    gpu.device.record_event(event, other).unwrap();
    assert!((0..100).any(|_| gpu.device.query_event(event).unwrap()));
    assert_eq!(gpu.download::<u32>(word, 1), [2]);
}

#[test]
fn pinned_copies_are_late_and_pageable_ones_are_not() {
    let (mut gpu, word) = start();
    let mut pageable = [2];
    gpu.device.upload(word, &pageable, DEFAULT_STREAM).unwrap();
    pageable.fill(3);
    assert_eq!(gpu.download::<u32>(word, 1), [2]);

    let pinned = gpu.device.allocate_pinned(1).unwrap();
    // SAFETY: `pinned` has one byte, and the copies run on this thread.
    unsafe {
        *pinned = 4;
        gpu.device.upload(word, std::slice::from_raw_parts(pinned, 1), DEFAULT_STREAM).unwrap();
        *pinned = 5;
        assert_eq!(gpu.download::<u32>(word, 1), [5]);

        *pinned = 6;
        gpu.device.download(pinned, word, 1, DEFAULT_STREAM).unwrap();
        assert_eq!(*pinned, 6);
        gpu.device.synchronize_stream(DEFAULT_STREAM).unwrap();
        assert_eq!(*pinned, 5);
    }
    let wanted = ProcessCounters {
        launches: 0,
        module_loads: 1,
        synchronisations: 4,
        spinning_waits: 3,
        private_calls: 0,
        device_calls: 0,
        overlapped_upload_bytes: 0,
        device_allocations: 1,
        pinned_allocations: 1,
        peak_device_bytes: 512,
        peak_pinned_bytes: 1,
        module_unloads: 0,
        copies: 6,
        upload_pinned_bytes: 1,
        upload_pageable_bytes: 5,
        download_pinned_bytes: 1,
        download_pageable_bytes: 8,
    };
    assert_eq!(gpu.device.counters, wanted);
}

#[test]
fn an_upload_overlaps_a_kernel_unless_one_waits_for_the_other() {
    for (kernel_waits, upload_waits, overlapped) in
        [(false, false, 4), (true, false, 0), (false, true, 0)]
    {
        let (mut gpu, word) = start();
        let (other, event) = (gpu.device.create_stream(), gpu.device.create_event());
        // SAFETY: the allocation has four bytes, and lives as long as the device.
        let pinned =
            unsafe { std::slice::from_raw_parts(gpu.device.allocate_pinned(4).unwrap(), 4) };
        if upload_waits {
            gpu.launch("k", grid(1, 1), &[word]).unwrap();
            gpu.device.record_event(event, DEFAULT_STREAM).unwrap();
            gpu.device.wait_for_event(other, event).unwrap();
        }
        gpu.device.upload(word, pinned, other).unwrap();
        if kernel_waits {
            gpu.device.record_event(event, other).unwrap();
            gpu.device.wait_for_event(DEFAULT_STREAM, event).unwrap();
        }
        if !upload_waits {
            (0..2).for_each(|_| gpu.launch("k", grid(1, 1), &[word]).unwrap());
        }
        gpu.device.synchronize_stream(DEFAULT_STREAM).unwrap();
        assert_eq!(gpu.device.counters.overlapped_upload_bytes, overlapped);
    }
}

#[test]
fn an_allocation_belongs_to_its_stream_at_first() {
    let (mut gpu, _) = start();
    let other = gpu.device.create_stream();
    let early = gpu.device.allocate_async(4, other).unwrap();
    gpu.device.fill(early, 0, 4, DEFAULT_STREAM).unwrap();
    assert_fails(
        gpu.device.synchronize_stream(DEFAULT_STREAM),
        Code::IllegalAddress,
        "before its stream",
    );
}

#[test]
fn copies_are_checked() {
    let (mut gpu, word) = start();
    assert_fails(
        gpu.device.upload(word, &[0; 5], DEFAULT_STREAM),
        Code::InvalidValue,
        "out of bounds",
    );
    assert_fails(gpu.device.copy(word + 1, word, 2, DEFAULT_STREAM), Code::InvalidValue, "overlap");
    gpu.device.copy(word + 2, word, 2, DEFAULT_STREAM).unwrap();
    assert_eq!(gpu.download::<u32>(word, 1), [0x1_0001]);
}
