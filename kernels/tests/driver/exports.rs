//! A consumer with a stream of its own, whose work the simulator runs as late as it may.

use std::ptr::NonNull;
use std::thread;

use arrow::datatypes::{DataType, Field, Schema};
use datafusion_cuda_kernels::*;

use super::*;

pub const ROWS: usize = 5000;

/// While a wait is slow, no other thread runs our kernels before the consumer reads, so one that is
/// not made to wait for them reads garbage.
pub const SLOW_WAITS: [(&str, &str); 2] =
    [("CUDA_SIM_WAIT_MS", "200"), ("CUDA_SIM_CHECK_RACES", "1")];

pub fn numbers(first: i64) -> Vec<i64> {
    (first..).take(ROWS).collect()
}

pub fn table_of(device: &'static Device, first: i64, limit: Option<usize>) -> ResultTable {
    let stream = stream_on(device, limit);
    let schema = Schema::new(vec![Field::new("n", DataType::Int64, false)]);
    let mut table = ResultTable::new(&stream, schema.into(), limit_of(limit));
    table.append(&stream, &work::upload(&stream, numbers(first)).unwrap()).unwrap();
    stream.synchronize().unwrap();
    table
}

pub fn lend(table: &ResultTable, stream: usize) -> NonNull<DLManagedTensorVersioned> {
    // SAFETY: the test never destroys a stream.
    let stream = unsafe { ConsumerStream::from_dlpack((stream != 0).then_some(stream as isize)) };
    table.column("n", None).unwrap().to_dlpack(stream.unwrap()).unwrap()
}

pub fn address_of(tensor: NonNull<DLManagedTensorVersioned>) -> u64 {
    // SAFETY: its deleter has not been called.
    unsafe { tensor.as_ref().dl_tensor.data as u64 }
}

/// Calls the deleter on a thread that has no context, and which must not be made to wait.
pub fn delete(tensor: NonNull<DLManagedTensorVersioned>) {
    let address = tensor.as_ptr() as usize;
    let delete = move || {
        let tensor = address as *mut DLManagedTensorVersioned;
        // SAFETY: it is live, and is not used again.
        unsafe { (*tensor).deleter.unwrap()(tensor) };
        assert_eq!((simulator::context_waits(), simulator::current_context()), (0, 0));
    };
    thread::spawn(delete).join().unwrap();
}

fn values_of(array: &ArrowArray) -> u64 {
    // SAFETY: it is an array of numbers, which has two buffers.
    unsafe { *array.buffers.add(1) as u64 }
}

#[test]
#[ignore = "needs the simulator"]
fn a_consumers_stream_waits_for_a_tensor() {
    in_children(&[&SLOW_WAITS, &SLOW_WAITS], |case| {
        let (table, stream) = (table_of(gpu(), 0, None), [simulator::new_stream(), 0][case]);
        let downloaded = simulator::counter(c"download_pinned_bytes");
        let tensor = lend(&table, stream);
        assert_eq!(simulator::counter(c"download_pinned_bytes"), downloaded);
        assert!(simulator::read(stream, address_of(tensor), ROWS) == numbers(0));
        delete(tensor);
    });
}

#[test]
#[ignore = "needs the simulator"]
fn a_sync_event_follows_the_writes() {
    in_child(&SLOW_WAITS, || {
        let (table, stream) = (table_of(gpu(), 0, None), simulator::new_stream());
        let (_, whole) = table.to_arrow_device().unwrap();
        assert_eq!((whole.device_type, whole.device_id), (2, 0));
        // SAFETY: a GPU's array has an event, and this one has a child.
        let (event, child) = unsafe { (*whole.sync_event.cast(), &**whole.array.children) };
        simulator::wait_event(stream, event);
        assert!(simulator::read(stream, values_of(child), ROWS) == numbers(0));
    });
}

/// Has the consumer queue a read of `address` and let go at once. Later exports then take all the
/// memory that is free, before that read runs.
fn check_late_read(stream: usize, address: u64, let_go: impl FnOnce()) {
    let own = simulator::allocate(ROWS * 8);
    simulator::copy(stream, own, address, ROWS * 8);
    let_go();
    let other = table_of(gpu(), work::WIDE, None);
    let others = [(); 4].map(|()| other.column("n", None).unwrap());
    others.iter().for_each(|tensor| drop(tensor.to_array().unwrap()));
    assert!(simulator::read(stream, own, ROWS) == numbers(0));
    drop((other, others));
    gpu().release_memory();
    assert_eq!(gpu().usage().held, 0);
}

#[test]
#[ignore = "needs the simulator"]
fn memory_is_not_reused_while_a_consumers_work_is_queued() {
    in_children(&[&[("CUDA_SIM_CHECK_RACES", "1")][..]; 2], |case| {
        let (table, stream) = (table_of(gpu(), 0, None), simulator::new_stream());
        if case == 0 {
            let tensor = lend(&table, stream);
            drop(table);
            return check_late_read(stream, address_of(tensor), || delete(tensor));
        }
        let (_, whole) = table.to_arrow_device().unwrap();
        // SAFETY: it has an event and a child. A child may be moved out, if a released struct is left
        // in its place, which zeros are.
        let child = unsafe {
            simulator::wait_event(stream, *whole.sync_event.cast());
            (*whole.array.children).replace(std::mem::zeroed())
        };
        drop((table, whole));
        check_late_read(stream, values_of(&child), || drop(child));
    });
}

fn check_limit(device: &'static Device) {
    let limit = Some(MIB);
    let table = table_of(device, 0, limit);
    let room = || device.room_for_cache(limit_of(limit), Victims::Any).unwrap();
    let (before, matrix) = (room(), || table.matrix(&["n"; 9], &DataType::Int64, None));
    let held = matrix().unwrap().to_dlpack(ConsumerStream::NONE).unwrap();
    assert!(room() <= before - 9 * ROWS * 8);
    let error = matrix().err().unwrap();
    assert!(matches!(&error, Error::TooLarge(why) if why.contains("gpu.memory_limit")), "{error}");
    // SAFETY: it is live, and is not used again.
    unsafe { held.as_ref().deleter.unwrap()(held.as_ptr()) };
    drop(matrix().unwrap());
    device.release_memory();
    assert_eq!(room(), before);
    assert!(device.usage().peak_held <= MIB);

    let stream = stream_on(device, limit);
    let mut large = ResultTable::new(&stream, table.schema().clone(), limit_of(limit));
    let mut appends = (0..20).map(|_| large.append(&stream, &work::occupy(&stream, 64 * KIB)));
    assert!(appends.any(|outcome| matches!(outcome, Err(Error::TooLarge(_)))));
}

#[test]
#[ignore = "needs the simulator"]
fn exports_count_against_a_gpus_limit() {
    in_child(&[], || check_limit(gpu()));
}

#[test]
fn exports_count_against_the_hosts_limit() {
    in_child(&[], || check_limit(Device::open(DeviceId::Host).unwrap()));
}
