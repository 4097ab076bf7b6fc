//! Opening a GPU in the background.

use datafusion_cuda_kernels::Error;

use super::*;

const GPU: DeviceId = DeviceId::Cuda(0);
const SLOW: (&str, &str) = ("CUDA_SIM_OPEN_MILLISECONDS", "3000");

#[test]
#[ignore = "needs the simulator"]
fn only_those_who_must_have_a_gpu_wait_for_it() {
    in_child(&[SLOW], || {
        let host = Device::open_without_waiting(DeviceId::Host).unwrap().unwrap();
        assert!(Device::open_without_waiting(GPU).is_none());
        memory::wait_until(simulator::is_initialised);
        assert!(std::ptr::eq(Device::open(DeviceId::Host).unwrap(), host));
        assert_eq!(Device::all().len(), 1);
        assert!(Device::open_without_waiting(GPU).is_none());

        assert!(std::ptr::eq(gpu(), Device::open_without_waiting(GPU).unwrap().unwrap()));
        assert_eq!(Device::all().len(), 2);
        work::filter(&stream_on(gpu(), None)).unwrap();
    });
}

#[test]
#[ignore = "needs the simulator"]
fn a_failure_in_the_background_reaches_a_later_caller() {
    in_child(&[("CUDA_SIM_DEVICES", "0")], || {
        assert!(Device::open_without_waiting(GPU).is_none());
        memory::wait_until(|| Device::open_without_waiting(GPU).is_some());
        let error = Device::open_without_waiting(GPU).unwrap().unwrap_err();
        assert!(matches!(&error, Error::Unavailable(why) if why.contains("0 GPUs")), "{error}");
    });
}

#[test]
fn with_no_driver_the_answer_comes_at_once() {
    // The loader stops at a file that is no library, so this hides any real driver.
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("libcuda.so.1"), "").unwrap();
    in_child(&[("LD_LIBRARY_PATH", folder.path().to_str().unwrap())], || {
        let error = Device::open_without_waiting(GPU).unwrap().unwrap_err();
        assert!(error.to_string().contains("no NVIDIA driver was found"), "{error}");
    });
}

#[test]
#[ignore = "needs the simulator"]
fn no_exit_handler_runs_while_a_gpu_opens() {
    /// Stands for the handler with which a real driver shuts down.
    extern "C" fn shut_down() {
        if Device::all().is_empty() {
            std::process::abort();
        }
    }
    in_child(&[SLOW], || {
        assert!(Device::open_without_waiting(GPU).is_none());
        // SAFETY: the handler takes no arguments and does not unwind.
        unsafe { libc::atexit(shut_down) };
    });
}
