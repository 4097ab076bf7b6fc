//! Choosing among the versions of NVRTC that are installed, and the options that each is given.

use std::path::{Path, PathBuf};

use datafusion_cuda_kernels::{examine, set_python_path};

use super::*;

/// Has NVRTC searched for, in no folder that the environment names.
const SEARCH: [(&str, &str); 4] =
    [("DATAFUSION_CUDA_NVRTC", ""), ("CUDA_HOME", ""), ("CUDA_PATH", ""), ("CONDA_PREFIX", "")];

/// Returns the folder that holds the library of one of pip's versions.
fn installed(version: &str) -> String {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/install-nvrtc");
    let output = Command::new(script).arg(version).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// Returns the folder that pip installed it into.
fn packages(version: &str) -> PathBuf {
    Path::new(&installed(version)).ancestors().nth(3).unwrap().into()
}

/// Returns the outcome of one of the doctor's checks, which must pass.
fn finding(subject: &str) -> String {
    examine(DeviceId::Cuda(0)).into_iter().find(|(own, _)| *own == subject).unwrap().1.unwrap()
}

#[test]
#[ignore = "needs the simulator"]
fn the_newest_that_suits_the_driver_and_the_gpu_is_chosen_unless_one_is_named() {
    let oldest = installed("12.0");
    let cases = [
        (("CUDA_SIM_DRIVER_VERSION", "13000"), "NVRTC 13.0"),
        (("CUDA_SIM_DRIVER_VERSION", "12040"), "NVRTC 12.9"),
        (("CUDA_SIM_CAPABILITY", "70"), "NVRTC 12.9"),
        (("DATAFUSION_CUDA_NVRTC", &oldest), "NVRTC 12.0"),
    ];
    let variables = cases.map(|(setting, _)| [&SEARCH[..], &[setting]].concat());
    in_children(&variables.each_ref().map(Vec::as_slice), |case| {
        set_python_path(["12.0", "13.0", "12.9"].map(packages).into());
        assert!(gpu().name().ends_with(cases[case].1), "{}", gpu().name());
        assert!(finding("compiler").starts_with("built"));
    });
}

#[test]
#[ignore = "needs the simulator"]
fn none_looks_for_its_own_cache_in_the_driver() {
    let folders = ["12.9", "13.0"].map(installed);
    let cases = folders.each_ref().map(|folder| [("DATAFUSION_CUDA_NVRTC", folder.as_str())]);
    in_children(&cases.each_ref().map(|case| case.as_slice()), |_| {
        assert!(finding("compiler").starts_with("built"));
        assert_eq!(simulator::counter(c"private_calls"), 0);
    });
}

#[test]
#[ignore = "needs the simulator"]
fn one_that_another_library_has_loaded_finds_its_builtins() {
    in_child(&SEARCH, || {
        set_python_path(Vec::new());
        // SAFETY: NVRTC runs no code with preconditions when it loads.
        let theirs = unsafe { libloading::Library::new(installed("13.0") + "/libnvrtc.so.13") };
        let _theirs = theirs.unwrap();
        assert_eq!(finding("NVRTC"), "13.0");
        assert!(finding("compiler").starts_with("built"));
    });
}

#[test]
#[ignore = "needs the simulator"]
fn the_oldest_takes_its_options_and_is_known_to_be_slow() {
    // Its images hold no PTX for the simulator to run, unless the GPU is newer than it.
    let variables =
        [("DATAFUSION_CUDA_NVRTC", &*installed("12.0")), ("CUDA_SIM_CAPABILITY", "100")];
    in_child(&variables, || {
        assert!(finding("NVRTC").starts_with("12.0, which compiles only 2 kernels at once"));
        assert!(finding("compiler").starts_with("built"));
    });
}
