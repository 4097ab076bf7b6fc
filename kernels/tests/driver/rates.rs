//! Measuring a machine's rates, and keeping them for later processes.

use std::fs;

use datafusion_cuda_kernels::Rates;

use super::*;

const CACHE: &str = "DATAFUSION_CUDA_CACHE";

/// Runs one process for each of `threads`, which are part of the host device's name. They share a
/// new cache.
fn with_new_cache(threads: &[&str], body: impl FnOnce(usize)) {
    let parent = tempfile::tempdir().unwrap();
    let cache = parent.path().join("cache");
    let case = |&count| [(CACHE, cache.to_str().unwrap()), ("RAYON_NUM_THREADS", count)];
    let cases: Vec<_> = threads.iter().map(case).collect();
    in_children(&cases.iter().map(|case| &case[..]).collect::<Vec<_>>(), body);
}

fn is_assumed(rates: Rates) -> bool {
    rates.core == 8e9
}

#[test]
fn rates_are_measured_again_only_if_damaged_or_of_another_device() {
    with_new_cache(&["1", "1", "1", "2"], |case| {
        let files =
            || fs::read_dir(env::var(CACHE).unwrap()).unwrap().map(|file| file.unwrap().path());
        if case == 2 {
            files().for_each(|path| fs::write(&path, &fs::read(&path).unwrap()[1..]).unwrap());
        }
        let before = Rates::of(DeviceId::Host);
        assert!(Device::all().is_empty());
        assert_eq!(is_assumed(before), [true, false, true, false][case]);

        let host = Device::open(DeviceId::Host).unwrap();
        host.learn_rates();
        let after = Rates::of(DeviceId::Host);
        assert!(!is_assumed(after) && after.link.is_none(), "{after}");
        assert_eq!(after == before, case == 1);
        // No kernel was compiled.
        assert_eq!((files().count(), host.usage().peak_held), (1, 0));
    });
}

#[test]
#[ignore = "needs the simulator"]
fn a_gpu_has_a_link_and_gets_its_memory_back() {
    with_new_cache(&["1"], |_| {
        let (device, free) = (gpu(), simulator::free_bytes());
        device.learn_rates();
        let rates = Rates::of(device.id());
        assert!(!is_assumed(rates) && rates.link.is_some_and(|link| link > 0.0), "{rates}");
        memory::wait_until(|| simulator::free_bytes() == free);
        assert!(device.measure_bandwidth().unwrap().download > 0.0);
    });
}

#[test]
#[ignore = "needs the simulator"]
fn a_gpu_that_cannot_be_measured_keeps_the_assumed_rates() {
    let parent = tempfile::tempdir().unwrap();
    let cache = parent.path().join("cache");
    let cache = (CACHE, cache.to_str().unwrap());
    let cases =
        [[cache, ("CUDA_SIM_MEMORY", "1000000")], [cache, ("CUDA_SIM_PIN_LIMIT", "1000000")]];
    in_children(&[&cases[0], &cases[1]], |_| {
        gpu().learn_rates();
        assert!(is_assumed(Rates::of(gpu().id())));
    });
}
