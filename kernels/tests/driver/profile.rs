//! The profiler.

use std::time::{Duration, Instant};

use super::*;

fn check_profile(id: DeviceId) {
    let dump = tempfile::tempdir().unwrap();
    in_child(&[("DATAFUSION_CUDA_DUMP", dump.path().to_str().unwrap())], || {
        let device = Device::open(id).unwrap();
        let streams = [(); 2].map(|()| stream_on(device, None));
        work::everything(&streams[0]).unwrap();
        assert!(device.finish_profile().unwrap().kernels.is_empty());

        let started = Instant::now();
        device.start_profile();
        streams.iter().for_each(|stream| work::filter(stream).unwrap());
        work::aggregate(&streams[0]).unwrap();
        // Nothing has waited for this copy.
        work::occupy(&streams[1], KIB);
        let profile = device.finish_profile().unwrap();

        assert!(Duration::ZERO < profile.busy && profile.busy < started.elapsed());
        assert!(Duration::ZERO < profile.copying && profile.copying < started.elapsed());
        assert!(profile.busy <= profile.kernels.iter().map(|kernel| kernel.time).sum());
        assert!(profile.kernels.is_sorted_by(|a, b| a.time >= b.time));
        let filter = profile
            .kernels
            .iter()
            .filter(|kernel| kernel.name.starts_with("collect_kernel-"))
            .max_by_key(|kernel| kernel.launches);
        // It has 5,000 rows of 2 bytes in and out, status words, and a link for each of 3 tiles.
        let bytes = 2 * 10_000 + 232 + 3 * 8;
        assert_eq!(filter.map(|filter| (filter.launches, filter.bytes)), Some((2, 2 * bytes)));
        for kernel in &profile.kernels {
            let pattern =
                format!("{}/{}*.cu", env::var("DATAFUSION_CUDA_DUMP").unwrap(), kernel.name);
            assert_eq!(glob::glob(&pattern).unwrap().count(), 1, "{pattern}");
        }

        work::filter(&streams[0]).unwrap();
        assert_eq!(device.finish_profile().unwrap().busy, Duration::ZERO);
    });
}

#[test]
fn the_host_device_is_profiled() {
    check_profile(DeviceId::Host);
}

#[test]
#[ignore = "needs the simulator"]
fn a_gpu_is_profiled() {
    check_profile(DeviceId::Cuda(0));
}
