//! What the pool takes from the driver, and which thread gives it back.

use std::time::{Duration, Instant};

use arrow::array::Int64Array;
use arrow::datatypes::DataType;
use datafusion_cuda_kernels::{CacheBounds, CacheEntry, ColumnLoader, Error, Victims};

use super::*;

fn driver_allocations() -> usize {
    simulator::counter(c"device_allocations") + simulator::counter(c"pinned_allocations")
}

pub fn wait_until(condition: impl Fn() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(60), "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
#[ignore = "needs the simulator"]
fn the_limit_bounds_what_the_driver_really_takes() {
    in_children(&[&[], &[], &[]], |case| {
        let limit = [1500 * KIB, 5 * MIB, 16 * MIB][case];
        let stream = stream_on(gpu(), Some(limit));
        let sizes = [MIB + 8, 100 * KIB].repeat(12);
        let columns: Vec<_> = sizes.into_iter().map(|bytes| work::occupy(&stream, bytes)).collect();
        let taken = simulator::counter(c"peak_device_bytes");
        assert!((limit / 3..=limit).contains(&taken), "{taken}");
        assert_eq!(gpu().usage().peak_held, taken);
        columns.into_iter().for_each(|pipeline| work::check_occupant(&stream, pipeline));
    });
}

#[test]
#[ignore = "needs the simulator"]
fn a_warm_query_calls_no_allocator() {
    in_child(&[], || {
        let query = || {
            let stream = stream_on(gpu(), None);
            let _columns =
                [3 * MIB, 20 * KIB, 9 * MIB, MIB].map(|bytes| work::occupy(&stream, bytes));
            work::everything(&stream).unwrap();
        };
        query();
        let cold = driver_allocations();
        query();
        assert_eq!(driver_allocations(), cold);
        assert!(cold <= 10, "{cold}");
    });
}

#[test]
#[ignore = "needs the simulator"]
fn only_an_explicit_release_waits_for_the_whole_context() {
    in_child(&[("CUDA_SIM_MEMORY", &(64 * MIB).to_string())], || {
        let stream = stream_on(gpu(), None);
        let columns = [4 * MIB, 24 * MIB].map(|bytes| work::occupy(&stream, bytes));
        let small = stream_on(gpu(), Some(MIB));
        let overflow = work::occupy(&small, MIB);
        let waits = simulator::context_waits();

        // More than a quarter of the device falls idle, and so does the last query's overflow.
        drop((stream, small, overflow));
        drop(columns);
        assert!((1..=16 * MIB).contains(&gpu().usage().held));
        // A lower limit has no room for the rest.
        drop(stream_on(gpu(), Some(MIB)));
        assert_eq!((gpu().usage().held, simulator::context_waits()), (0, waits));
        wait_until(|| simulator::free_bytes() == 64 * MIB);

        work::occupy(&stream_on(gpu(), None), MIB);
        gpu().release_idle_memory();
        assert_eq!(simulator::free_bytes(), 64 * MIB);
    });
}

#[test]
#[ignore = "needs the simulator"]
fn a_small_table_does_not_keep_a_slab_that_is_past_a_lower_limit() {
    in_child(&[], || {
        let stream = stream_on(gpu(), None);
        let loader = ColumnLoader::new(&DataType::Int64, stream.memory_pool());
        loader.add(&stream, (0, 0), &[Arc::new(Int64Array::from_iter_values(0..100))]).unwrap();
        let entry = CacheEntry::new(CacheBounds::new(gpu(), limit_of(None), None, Some(0)));
        entry.keep(loader.finish(&stream, 1000).unwrap().unwrap(), Victims::Any);
        drop(stream);
        drop(stream_on(gpu(), Some(16 * MIB)));
        assert!(entry.get().is_some());
        drop(stream_on(gpu(), Some(MIB)));
        assert_eq!((entry.get().is_some(), gpu().usage().held), (false, 0));
    });
}

#[test]
#[ignore = "needs the simulator"]
fn unpooled_buffers_have_exact_bounds() {
    in_child(&[("DATAFUSION_CUDA_UNPOOLED", "1")], || {
        let stream = stream_on(gpu(), None);
        let columns = [8, 1000].map(|bytes| work::occupy(&stream, bytes));
        assert_eq!(gpu().usage().held, 1008);
        drop((stream, columns));
        assert_eq!(gpu().usage().held, 0);
    });
}

#[test]
#[ignore = "needs the simulator"]
fn a_nearly_full_device_works_and_a_full_one_says_what_to_do() {
    in_children(&[&[("CUDA_SIM_MEMORY", "10000")], &[("CUDA_SIM_MEMORY", "100")]], |case| {
        match (case, work::filter(&stream_on(gpu(), None))) {
            (0, Ok(())) => {}
            (1, Err(Error::TooLarge(why))) if why.contains("stop other programs") => {}
            outcome => panic!("{outcome:?}"),
        }
    });
}

#[test]
#[ignore = "needs the simulator"]
fn the_page_cache_does_not_shrink_an_integrated_gpus_limit() {
    let [memory, cache] = [64 * MIB, 60 * MIB].map(|bytes| bytes.to_string());
    in_child(&[("CUDA_SIM_MEMORY", &memory), ("CUDA_SIM_PAGE_CACHE", &cache)], || {
        let stream = stream_on(gpu(), None);
        assert_eq!((simulator::free_bytes(), stream.memory_pool().limit()), (4 * MIB, 60 * MIB));
        work::occupy(&stream, 16 * MIB);
        assert_eq!(stream.memory_pool().take_overflow(), 0);
    });
}
