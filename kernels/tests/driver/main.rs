//! The device layer against the faults and limits of real drivers, which the simulator plants.
//!
//! Run these with `scripts/simulate cargo test --test driver -- --include-ignored`.

mod atomics;
mod capture;
mod compilers;
mod contexts;
mod exports;
mod headers;
mod loading;
mod memory;
mod opening;
mod owners;
mod pinning;
mod profile;
mod rates;
mod simulator;
mod waiting;
mod watchdog;
mod work;

use std::env;
use std::process::Command;
use std::sync::{Arc, LazyLock};

use datafusion_cuda_kernels::{
    Device, DeviceId, DeviceMemoryPool, MemoryLimit, Owner, Stream, Tiers,
};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Set in a child, to the index of its case in [`in_children`].
const CHILD: &str = "DRIVER_TEST_CHILD";

/// Devices and drivers belong to a process, so this runs `body` in one of its own, with `variables`
/// set, or removed if they are empty. That process runs the calling test again, so a test may call
/// this only once.
fn in_child(variables: &[(&str, &str)], body: impl FnOnce()) {
    in_children(&[variables], |_| body());
}

/// As [`in_child`], once for each set of variables, whose index `body` is given.
fn in_children(cases: &[&[(&str, &str)]], body: impl FnOnce(usize)) {
    if let Ok(index) = env::var(CHILD) {
        return body(index.parse().unwrap());
    }
    for (index, variables) in cases.iter().enumerate() {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "--include-ignored", std::thread::current().name().unwrap()]);
        command.env_remove("DATAFUSION_CUDA_UNPOOLED");
        for &(name, value) in *variables {
            match value {
                "" => command.env_remove(name),
                _ => command.env(name, value),
            };
        }
        let output = command.env(CHILD, index.to_string()).output().unwrap();
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(output.status.success() && out.contains(" 1 passed"), "{variables:?}\n{out}{err}");
    }
}

fn gpu() -> &'static Device {
    Device::open(DeviceId::Cuda(0)).unwrap()
}

/// Returns a limit of the one owner that most tests have.
fn limit_of(bytes: Option<usize>) -> MemoryLimit {
    static OWNER: LazyLock<Owner> = LazyLock::new(Owner::new);
    MemoryLimit { owner: *OWNER, bytes }
}

fn stream_on(device: &'static Device, limit: Option<usize>) -> Arc<Stream> {
    stream_under(device, limit_of(limit))
}

fn stream_under(device: &'static Device, limit: MemoryLimit) -> Arc<Stream> {
    let memory_pool =
        DeviceMemoryPool::new(device, limit, Tiers::Fused, Box::new(|_| Ok(Box::new(())))).unwrap();
    Arc::new(Stream::new(&memory_pool).unwrap())
}
