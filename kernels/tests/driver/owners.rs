//! A limit bounds one owner, and the device's capacity bounds them all.

use arrow::array::Int64Array;
use arrow::datatypes::DataType;
use datafusion_cuda_kernels::{CacheBounds, CacheEntry, ColumnLoader, Victims};

use super::*;

const SMALL_GPU: [(&str, &str); 1] = [("CUDA_SIM_MEMORY", "67108864")];

fn host() -> &'static Device {
    Device::open(DeviceId::Host).unwrap()
}

/// Caches a column of about `bytes`, whose values are too far apart to be narrowed.
fn cache(device: &'static Device, limit: MemoryLimit, bytes: usize) -> Arc<CacheEntry> {
    let (stream, rows) = (stream_under(device, limit), bytes / 8);
    let values = Int64Array::from_iter_values((0..rows as i64).map(|row| row << 40));
    let loader = ColumnLoader::new(&DataType::Int64, stream.memory_pool());
    loader.add(&stream, (0, 0), &[Arc::new(values)]).unwrap();
    let entry = CacheEntry::new(CacheBounds::new(device, limit, Some(usize::MAX), Some(0)));
    entry.keep(loader.finish(&stream, rows).unwrap().unwrap(), Victims::Any);
    assert!(entry.get().is_some());
    entry
}

#[test]
fn a_low_limit_evicts_only_its_owners_columns() {
    // The other owner's column is the larger, so it would be the first to go.
    let theirs = cache(host(), MemoryLimit::new(None), 4 * MIB);
    let limit = MemoryLimit::new(Some(2 * MIB));
    let stream = stream_under(host(), limit);
    let shortfalls: [&dyn Fn(); 3] = [
        &|| assert!(stream.memory_pool().new_reservation().try_resize(900 * KIB)),
        &|| drop(work::occupy(&stream, 3 * MIB)),
        &|| drop(stream_under(host(), MemoryLimit { bytes: Some(128 * KIB), ..limit })),
    ];
    for shortfall in shortfalls {
        let ours = cache(host(), limit, 256 * KIB);
        shortfall();
        assert!(ours.get().is_none() && theirs.get().is_some());
    }
}

#[test]
fn each_owner_gets_its_full_limit() {
    let limits = [(); 2].map(|()| MemoryLimit::new(Some(8 * MIB)));
    let held = limits.map(|limit| {
        assert_eq!(host().room_for_cache(limit, Victims::Any).unwrap(), 5 * MIB);
        let stream = stream_under(host(), limit);
        let pool = stream.memory_pool();
        assert_eq!(pool.batch_bytes(), 3 * MIB / 8);
        let mut reservation = pool.new_reservation();
        assert!(reservation.try_resize(3 * MIB) && !pool.new_reservation().try_resize(2 * MIB));
        let columns = [(); 48].map(|()| work::occupy(&stream, 128 * KIB));
        assert_eq!(pool.take_overflow(), 0);
        work::occupy(&stream, 3 * MIB);
        assert!(pool.take_overflow() >= 3 * MIB);
        (stream, reservation, columns)
    });
    let _second_island = stream_under(host(), limits[0]);
    assert_eq!(held.map(|(stream, ..)| stream.memory_pool().batch_bytes()), [192 * KIB, 384 * KIB]);
}

#[test]
fn an_owner_that_leaves_takes_no_room_from_another() {
    in_child(&[], || {
        let other = stream_under(host(), MemoryLimit::new(None));
        let theirs = work::occupy(&other, MIB);
        let limit = MemoryLimit::new(Some(MIB));
        let ours = cache(host(), limit, 64 * KIB);
        drop((other, theirs));

        // The column keeps a slab that is larger than the limit.
        let stream = stream_under(host(), limit);
        work::occupy(&stream, 512 * KIB);
        assert!(ours.get().is_some() && stream.memory_pool().take_overflow() == 0);
        drop((stream, ours));
        work::occupy(&stream_under(host(), limit), 512 * KIB);
        assert!(host().usage().held <= MIB);
    });
}

#[test]
#[ignore = "needs the simulator"]
fn a_full_device_evicts_any_owners_columns() {
    in_children(&[&SMALL_GPU, &SMALL_GPU], |case| {
        let theirs = cache(gpu(), MemoryLimit::new(None), 8 * MIB);
        let stream = stream_under(gpu(), MemoryLimit::new(None));
        match case {
            0 => assert!(stream.memory_pool().new_reservation().try_resize(26 * MIB)),
            _ => drop([(); 5].map(|()| work::occupy(&stream, 8 * MIB))),
        }
        assert!(theirs.get().is_none());
        assert_eq!(stream.memory_pool().take_overflow(), 0);
        assert!(gpu().usage().peak_held <= 60 * MIB);
    });
}

#[test]
#[ignore = "needs the simulator"]
fn owners_with_no_limit_share_the_capacity() {
    in_child(&SMALL_GPU, || {
        let first = stream_under(gpu(), MemoryLimit::new(None));
        let (alone, limit) = (first.memory_pool().batch_bytes(), MemoryLimit::new(None));
        let second = stream_under(gpu(), limit);
        assert_eq!(second.memory_pool().batch_bytes(), alone / 2);
        let mut reservation = first.memory_pool().new_reservation();
        assert!(reservation.try_resize(20 * MIB));
        assert!(!second.memory_pool().new_reservation().try_resize(20 * MIB));
        let room = gpu().room_for_cache(limit, Victims::Any).unwrap();
        assert_eq!(room, reservation.capacity() - 20 * MIB);
    });
}
