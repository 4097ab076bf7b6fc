//! The exported C calls. Their state belongs to the process, so each test runs in a child.

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::process::Command;
use std::ptr::null;

use cuda_simulator::driver::*;
use cuda_simulator::{Code, Handle};

use crate::gpu::kernel;

/// In the parent, reruns the current test with these variables and returns its stderr. In that
/// child, runs `body` and exits.
fn in_child(variables: &[(&str, &str)], body: impl FnOnce()) -> String {
    const MARK: &str = "SIMULATOR_TEST_CHILD";
    if std::env::var_os(MARK).is_some() {
        body();
        std::process::exit(0);
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("CUDA_SIM_")) {
        command.env_remove(name);
    }
    let output = command.env(MARK, "1").envs(variables.iter().copied()).output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "{stderr}");
    assert!(String::from_utf8_lossy(&output.stdout).contains("running 1 test"));
    stderr
}

#[track_caller]
fn get<T>(call: impl FnOnce(Out<T>) -> Code) -> T {
    let mut value = MaybeUninit::uninit();
    assert_eq!(call(Some(&mut value)), Code::Success);
    // SAFETY: a call that succeeds writes its result.
    unsafe { value.assume_init() }
}

fn open_context() -> Handle {
    assert_eq!(cuInit(0), Code::Success);
    let context = get(|out| cuDevicePrimaryCtxRetain(out, 0));
    assert_eq!(cuCtxSetCurrent(context), Code::Success);
    context
}

/// Launches two blocks of 32 threads on 32 words, and waits for them.
fn launch(body: &str) -> Code {
    let image = CString::new(kernel(body)).unwrap();
    let stream = get(|out| cuStreamCreate(out, 1));
    let words = get(|out| cuMemAllocAsync(out, 128, stream));
    let arguments = [(&raw const words).cast()];
    // SAFETY: the strings end with a NUL, and the kernel takes one address.
    let launched = unsafe {
        let module = get(|out| cuModuleLoadData(out, image.as_ptr()));
        let function = get(|out| cuModuleGetFunction(out, module, c"k".as_ptr()));
        assert_eq!(
            get(|out| cuOccupancyMaxActiveBlocksPerMultiprocessor(out, function, 256, 0)),
            8
        );
        cuLaunchKernel(function, 2, 1, 1, 32, 1, 1, 0, stream, arguments.as_ptr(), null())
    };
    if launched == Code::Success { cuStreamSynchronize(stream) } else { launched }
}

#[test]
fn the_device_is_as_the_settings_say() {
    let variables = [
        ("CUDA_SIM_DRIVER_VERSION", "12020"),
        ("CUDA_SIM_CAPABILITY", "61"),
        ("CUDA_SIM_MEMORY", "4096"),
        ("CUDA_SIM_DEVICES", "2"),
    ];
    in_child(&variables, || {
        assert_eq!(get(|out| cuDriverGetVersion(out)), 12020);
        assert_eq!(cuDeviceGetCount(None), Code::NotInitialized);
        open_context();
        assert_eq!(get(|out| cuDeviceGetCount(out)), 2);
        assert_eq!(cuDeviceGet(None, 2), Code::InvalidDevice);
        assert_eq!(get(|out| cuDeviceTotalMem_v2(out, 1)), 4096);
        let attribute = |number| get(|out| cuDeviceGetAttribute(out, number, 0));
        assert_eq!([75, 76, 16].map(attribute), [6, 1, 132]);
        let mut name = [0; 64];
        // SAFETY: the buffer has the size given, and both calls make C strings.
        unsafe {
            assert_eq!(cuDeviceGetName(name.as_mut_ptr(), 64, 0), Code::Success);
            assert_eq!(CStr::from_ptr(name.as_ptr()), c"NVIDIA H100 (simulated)");
            assert_eq!(
                CStr::from_ptr(get(|out| cuGetErrorName(2, out))),
                c"CUDA_ERROR_OUT_OF_MEMORY"
            );
        }
    });
}

#[test]
fn there_may_be_no_device() {
    let stderr = in_child(&[("CUDA_SIM_DEVICES", "0")], || assert_eq!(cuInit(0), Code::NoDevice));
    assert_eq!(stderr, "");
}

#[test]
fn a_bad_setting_is_named() {
    let stderr =
        in_child(&[("CUDA_SIM_FAIL", "alloc")], || assert_eq!(cuInit(0), Code::InvalidValue));
    assert!(stderr.contains("CUDA_SIM_FAIL takes alloc:N"), "{stderr}");
}

#[test]
fn each_thread_needs_the_context() {
    let stderr = in_child(&[], || {
        let context = open_context();
        let other = std::thread::spawn(move || {
            [cuCtxSynchronize(), cuCtxSetCurrent(context), cuCtxSynchronize()]
        });
        assert_eq!(other.join().unwrap(), [Code::InvalidContext, Code::Success, Code::Success]);
    });
    assert!(stderr.contains("cuCtxSynchronize: no context"), "{stderr}");
}

#[test]
fn a_fault_is_printed_once_and_lasts_as_long_as_the_context() {
    let stderr = in_child(&[], || {
        open_context();
        assert_eq!(launch("st.global.u32 [mine+4], t;"), Code::IllegalAddress);
        assert_eq!(cuMemAlloc_v2(None, 4), Code::IllegalAddress);
        assert_eq!(cuDevicePrimaryCtxRelease_v2(0), Code::Success);
        open_context();
        assert_eq!(launch(""), Code::Success);
    });
    assert!(stderr.lines().count() == 1 && stderr.contains("thread 31"), "{stderr}");
}

#[test]
fn a_lost_context_fails_every_later_call() {
    let stderr = in_child(&[("CUDA_SIM_FAIL", "context:2")], || {
        let context = open_context();
        let (stream, word) = (get(|out| cuStreamCreate(out, 1)), get(|out| cuMemAlloc_v2(out, 4)));
        assert_eq!([launch(""), launch("")], [Code::Success, Code::LaunchFailed]);
        assert_eq!(cuCtxSetCurrent(context), Code::Success);
        let later = [
            cuMemAlloc_v2(None, 4),
            cuMemHostAlloc(None, 4, 0),
            cuMemsetD8Async(word, 0, 4, stream),
            cuMemcpyDtoDAsync_v2(word, word + 2, 2, stream),
            cuMemFree_v2(word),
            cuStreamCreate(None, 1),
            cuStreamSynchronize(stream),
            cuStreamDestroy_v2(stream),
            cuCtxSynchronize(),
        ];
        assert_eq!(later, [Code::LaunchFailed; 9]);
        assert_eq!(cuDevicePrimaryCtxRelease_v2(0), Code::Success);
        open_context();
        assert_eq!(launch(""), Code::Success);
    });
    assert_eq!(stderr, "cuda simulator: cuStreamSynchronize: failed as CUDA_SIM_FAIL asked\n");
}

#[test]
fn one_process_can_fail_each_call_in_turn() {
    let stderr = in_child(&[], || {
        open_context();
        for n in 1..=4 {
            let list = CString::new(format!("alloc:{n}")).unwrap();
            // SAFETY: the list is a C string.
            assert_eq!(unsafe { cuSimFail(list.as_ptr(), 0) }, Code::Success);
            let codes = [(); 3].map(|()| cuMemAlloc_v2(Some(&mut MaybeUninit::uninit()), 8));
            assert_eq!(codes.map(|code| code == Code::OutOfMemory), [1, 2, 3].map(|i| i == n));
            assert_eq!(get(|out| cuSimFailurePending(out, 0)), i32::from(n == 4));
        }
    });
    assert_eq!(stderr.lines().count(), 3, "{stderr}");
}

#[test]
fn races_are_checked_on_request() {
    let stderr = in_child(&[("CUDA_SIM_CHECK_RACES", "1")], || {
        open_context();
        assert_eq!(launch("st.global.u32 [mine], b;"), Code::LaunchFailed);
    });
    assert!(stderr.contains("data race"), "{stderr}");
}

#[test]
fn the_report_is_written_at_exit() {
    let report = tempfile::NamedTempFile::new().unwrap();
    let variables = [
        ("CUDA_SIM_REPORT", report.path().to_str().unwrap()),
        ("CUDA_SIM_FAIL", "copy:9,launch:2,module:3"),
    ];
    in_child(&variables, || {
        // The child never drops its own temporary file.
        std::fs::remove_file(report.path()).unwrap();
        open_context();
        assert_eq!(launch("st.global.u32 [mine], t;"), Code::Success);
        assert_eq!(launch(""), Code::LaunchOutOfResources);
        // SAFETY: the image is a C string.
        assert_eq!(unsafe { cuModuleLoadData(None, c"".as_ptr()) }, Code::OutOfMemory);
    });
    let text = std::fs::read_to_string(report.path()).unwrap();
    let rows: Vec<Vec<_>> = text.lines().map(|line| line.split('\t').collect()).collect();
    let cell = |name| rows[1][rows[0].iter().position(|&column| column == name).unwrap()];
    assert_eq!(
        ["kernel", "blocks", "sectors", "sector_percent"].map(cell),
        ["k", "2", "8", "100.0"]
    );
    for row in [
        ["launches", "2"],
        ["module_loads", "3"],
        ["device_allocations", "2"],
        ["peak_device_bytes", "1024"],
    ] {
        assert!(rows.contains(&row.to_vec()), "{text}");
    }
}

#[test]
fn events_are_timed_once_their_stream_has_got_there() {
    in_child(&[], || {
        open_context();
        let stream = get(|out| cuStreamCreate(out, 1));
        let [start, end, untimed] = [0, 0, 2].map(|flags| get(|out| cuEventCreate(out, flags)));
        for event in [start, untimed] {
            assert_eq!(cuEventRecord(event, stream), Code::Success);
        }
        assert_eq!(cuEventSynchronize(start), Code::Success);
        std::thread::sleep(std::time::Duration::from_millis(5));
        assert_eq!(cuEventRecord(end, stream), Code::Success);
        assert_eq!(cuEventElapsedTime(None, start, end), Code::NotReady);
        assert_eq!(cuEventSynchronize(end), Code::Success);
        assert!(get(|out| cuEventElapsedTime(out, start, end)) >= 5.0);
        assert_eq!(cuEventElapsedTime(None, start, untimed), Code::InvalidHandle);
    });
}

#[test]
fn only_a_wait_for_a_blocking_event_does_not_spin() {
    in_child(&[], || {
        open_context();
        // SAFETY: the name is a C string.
        let spins = || get(|out| unsafe { cuSimCounter(out, c"spinning_waits".as_ptr(), 0) });
        let [plain, blocking] = [0, 1].map(|flags| get(|out| cuEventCreate(out, flags)));
        assert_eq!((cuEventSynchronize(blocking), spins()), (Code::Success, 0));
        assert_eq!((cuEventSynchronize(plain), spins()), (Code::Success, 1));
        assert_eq!((cuStreamSynchronize(0), spins()), (Code::Success, 2));
        assert_eq!((cuCtxSynchronize(), spins()), (Code::Success, 3));
    });
}

#[test]
fn the_modes_decide_which_calls_of_another_thread_invalidate_a_capture() {
    let [global, thread_local, relaxed] = [0, 1, 2];
    let allocate: fn() -> Code = || cuMemAlloc_v2(Some(&mut MaybeUninit::uninit()), 1);
    let cases = [
        (global, global, allocate, false),
        (global, thread_local, allocate, true),
        (global, relaxed, allocate, true),
        (thread_local, global, allocate, true),
        (relaxed, relaxed, || cuCtxSynchronize(), false),
    ];
    in_child(&[], || {
        let (context, stream) = (open_context(), get(|out| cuStreamCreate(out, 1)));
        for (capture_mode, mut thread_mode, call, survives) in cases {
            assert_eq!(cuStreamBeginCapture_v2(stream, capture_mode), Code::Success);
            let other = std::thread::spawn(move || {
                assert_eq!(cuCtxSetCurrent(context), Code::Success);
                assert_eq!(
                    cuThreadExchangeStreamCaptureMode(Some(&mut thread_mode)),
                    Code::Success
                );
                call()
            });
            let called = other.join().unwrap();
            let ended = cuStreamEndCapture(stream, Some(&mut MaybeUninit::uninit()));
            let failures = [Code::CaptureUnsupported, Code::CaptureInvalidated];
            assert_eq!([called, ended], if survives { [Code::Success; 2] } else { failures });
        }
    });
}

#[test]
fn a_watchdog_ends_a_launch_before_the_step_limit_does() {
    let stderr = in_child(&[("CUDA_SIM_WATCHDOG", "10000")], || {
        open_context();
        assert_eq!(get(|out| cuDeviceGetAttribute(out, 17, 0)), 1);
        assert_eq!(launch(""), Code::Success);
        assert_eq!(launch("again: bra again;"), Code::LaunchTimeout);
    });
    assert!(stderr.contains("the watchdog ended the launch after 10000"), "{stderr}");
}
