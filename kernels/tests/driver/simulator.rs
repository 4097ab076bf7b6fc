//! Direct calls to the simulator, as another library in the process would make them.

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::sync::LazyLock;

use libloading::Library;

/// Calls one of its functions, which must succeed. It must be inside `unsafe`.
macro_rules! call {
    ($name:ident($($argument:expr => $type:ty),*)) => {{
        let function = LIBRARY.get::<unsafe extern "C" fn($($type),*) -> c_uint>(stringify!($name));
        assert_eq!(function.unwrap()($($argument),*), 0, stringify!($name));
    }};
}

// SAFETY: the simulator runs no code when it loads.
static LIBRARY: LazyLock<Library> =
    LazyLock::new(|| unsafe { Library::new("libcuda.so.1") }.unwrap());

/// One of device 0's process counters.
pub fn counter(name: &CStr) -> usize {
    let mut count = 0;
    // SAFETY: this is the function's signature, and the pointers are to a local and a C string.
    unsafe {
        call!(cuSimCounter(&mut count => *mut u64, name.as_ptr() => *const c_char, 0 => c_int))
    };
    count as usize
}

/// Returns whether any thread has called `cuInit`.
pub fn is_initialised() -> bool {
    // SAFETY: this is the function's signature, and the pointer is to a local.
    unsafe {
        let count = LIBRARY.get::<unsafe extern "C" fn(*mut c_int) -> c_uint>("cuDeviceGetCount");
        count.unwrap()(&mut 0) == 0
    }
}

/// How many of this thread's calls have waited for every stream.
pub fn context_waits() -> u64 {
    let mut count = 0;
    // SAFETY: this is the function's signature, and the pointer is to a local.
    unsafe { call!(cuSimContextWaits(&mut count => *mut u64)) };
    count
}

/// Plants failures on device 0, counting from now.
pub fn fail(list: &CStr) {
    // SAFETY: this is the function's signature, and the list is a C string.
    unsafe { call!(cuSimFail(list.as_ptr() => *const c_char, 0 => c_int)) };
}

/// Makes a device's primary context current on this thread.
pub fn enter_context(device: c_int) {
    let mut context = 0;
    // SAFETY: these are the functions' signatures, and the pointer is to a local.
    unsafe {
        call!(cuInit(0 => c_uint));
        call!(cuDevicePrimaryCtxRetain(&mut context => *mut usize, device => c_int));
        call!(cuCtxSetCurrent(context => usize));
    }
}

pub fn current_context() -> usize {
    let mut context = 0;
    // SAFETY: this is the function's signature, and the pointer is to a local.
    unsafe { call!(cuCtxGetCurrent(&mut context => *mut usize)) };
    context
}

/// What the driver says is free on device 0, whose context this thread is then left in.
pub fn free_bytes() -> usize {
    let (mut free, mut total) = (0, 0);
    enter_context(0);
    // SAFETY: this is the function's signature, and the pointers are to locals.
    unsafe { call!(cuMemGetInfo_v2(&mut free => *mut usize, &mut total => *mut usize)) };
    free
}

/// Creates a stream in device 0's context, which this thread is then left in.
pub fn new_stream() -> usize {
    const NON_BLOCKING: c_uint = 1;
    let mut stream = 0;
    enter_context(0);
    // SAFETY: this is the function's signature, and the pointer is to a local.
    unsafe { call!(cuStreamCreate(&mut stream => *mut usize, NON_BLOCKING => c_uint)) };
    stream
}

pub fn wait_event(stream: usize, event: usize) {
    // SAFETY: this is the function's signature, and the simulator checks handles.
    unsafe { call!(cuStreamWaitEvent(stream => usize, event => usize, 0 => c_uint)) };
}

pub fn allocate(bytes: usize) -> u64 {
    let mut address = 0;
    // SAFETY: this is the function's signature, and the pointer is to a local.
    unsafe { call!(cuMemAlloc_v2(&mut address => *mut u64, bytes => usize)) };
    address
}

/// Queues a copy within the device, which runs only when something waits for it.
pub fn copy(stream: usize, to: u64, from: u64, bytes: usize) {
    // SAFETY: this is the function's signature, and the simulator checks device addresses.
    unsafe { call!(cuMemcpyDtoDAsync_v2(to => u64, from => u64, bytes => usize, stream => usize)) };
}

/// Runs `stream`, and no other that it does not wait for, and then reads `count` numbers.
pub fn read(stream: usize, from: u64, count: usize) -> Vec<i64> {
    let mut values = vec![0; count];
    let (to, bytes) = (values.as_mut_ptr(), count * 8);
    // SAFETY: this is the function's signature, and a copy to pageable memory is done on return.
    unsafe {
        call!(cuMemcpyDtoHAsync_v2(to => *mut i64, from => u64, bytes => usize, stream => usize))
    };
    values
}

const CAPTURE_MODE_GLOBAL: c_uint = 0;

/// Runs `body` while `stream` captures a graph in the global mode, as PyTorch does by default. The
/// capture must survive, and this thread must be left in that mode.
pub fn while_capturing<T>(stream: usize, body: impl FnOnce() -> T) -> T {
    let (mut graph, mut mode) = (0, CAPTURE_MODE_GLOBAL);
    // SAFETY: this is the function's signature, and the simulator checks handles.
    unsafe { call!(cuStreamBeginCapture_v2(stream => usize, mode => c_uint)) };
    let outcome = body();
    // SAFETY: these are the functions' signatures, and the pointers are to locals.
    unsafe {
        call!(cuStreamEndCapture(stream => usize, &mut graph => *mut usize));
        call!(cuThreadExchangeStreamCaptureMode(&mut mode => *mut c_uint));
    }
    assert_eq!(mode, CAPTURE_MODE_GLOBAL);
    outcome
}
