//! Loading the NVIDIA driver, and the few of its functions that we call.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fmt;
use std::ptr::null;
use std::sync::LazyLock;

use libloading::Library;

use crate::error::{Error, Result};

/// The driver installs this name. `libcuda.so` is for linkers, and is often a toolkit's stub.
const LIBRARY: &str = "libcuda.so.1";

/// CUDA 12.0, which came with version 525 of the driver.
const OLDEST_VERSION: Version = Version(12, 0);
const ADVICE: &str = "install version 525 or newer";

/// A `CUresult`. It is not an enum, because a newer driver may return a value that we do not know.
pub type Code = c_uint;

pub const SUCCESS: Code = 0;
pub const OUT_OF_MEMORY: Code = 2;
const STUB_LIBRARY: Code = 34;
const NO_DEVICE: Code = 100;
pub const OPERATING_SYSTEM: Code = 304;
pub const NOT_READY: Code = 600;
pub const LAUNCH_TIMEOUT: Code = 702;
pub const STREAM_CAPTURE_IMPLICIT: Code = 906;

/// A major and a minor version of CUDA.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub c_int, pub c_int);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// One of the driver's opaque pointers: a context, a module, a function, a stream or an event.
pub type Handle = usize;

macro_rules! functions {
    ($($name:ident($($parameter:ty),*);)+) => {
        /// The driver's library, whose functions are all looked up when it is loaded.
        #[expect(non_snake_case)]
        pub struct Driver {
            $(pub $name: unsafe extern "C" fn($($parameter),*) -> Code,)+
            /// The newest CUDA that it supports.
            pub version: Version,
        }

        impl Driver {
            /// Fails with the name of the first function that is missing.
            fn link(library: &'static Library) -> Result<Self, &'static str> {
                Ok(Self {
                    // SAFETY: the signature is that of cuda.h, and the library is never unloaded.
                    $($name: *unsafe { library.get(stringify!($name)) }.or(Err(stringify!($name)))?,)+
                    version: OLDEST_VERSION,
                })
            }
        }
    };
}

// `cuStreamSynchronize` and `cuCtxSynchronize` are left out on purpose. Both spin under a context's
// default flags, and the second invalidates any graph that another library is capturing.
functions! {
    cuInit(c_uint);
    cuDriverGetVersion(*mut c_int);
    cuGetErrorName(Code, *mut *const c_char);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGet(*mut c_int, c_int);
    cuDeviceGetName(*mut c_char, c_int, c_int);
    cuDeviceGetAttribute(*mut c_int, c_uint, c_int);
    cuDeviceTotalMem_v2(*mut usize, c_int);
    cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    cuCtxGetCurrent(*mut Handle);
    cuCtxSetCurrent(Handle);
    cuThreadExchangeStreamCaptureMode(*mut c_uint);
    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuMemAlloc_v2(*mut u64, usize);
    cuMemFree_v2(u64);
    cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
    cuMemHostGetDevicePointer_v2(*mut u64, *mut c_void, c_uint);
    cuMemFreeHost(*mut c_void);
    cuMemcpyHtoDAsync_v2(u64, *const c_void, usize, Handle);
    cuMemcpyDtoHAsync_v2(*mut c_void, u64, usize, Handle);
    cuMemcpyDtoDAsync_v2(u64, u64, usize, Handle);
    cuMemsetD8Async(u64, u8, usize, Handle);
    cuModuleLoadData(*mut Handle, *const c_void);
    cuModuleGetFunction(*mut Handle, Handle, *const c_char);
    cuModuleUnload(Handle);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(*mut c_int, Handle, c_int, usize);
    cuLaunchKernel(
        Handle, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, c_uint, Handle,
        *mut *mut c_void, *mut *mut c_void
    );
    cuStreamCreate(*mut Handle, c_uint);
    cuStreamWaitEvent(Handle, Handle, c_uint);
    cuStreamIsCapturing(Handle, *mut c_uint);
    cuStreamDestroy_v2(Handle);
    cuEventCreate(*mut Handle, c_uint);
    cuEventRecord(Handle, Handle);
    cuEventQuery(Handle);
    cuEventSynchronize(Handle);
    cuEventElapsedTime(*mut f32, Handle, Handle);
}

/// Calls a function of the driver, and names it if it fails. It must be inside `unsafe`.
///
/// The first argument is the `Context` in which to make the call, or the [`Driver`] itself for a
/// call that needs none.
macro_rules! call {
    ($scope:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $scope.call(stringify!($name), |driver| (driver.$name)($($argument),*))
    };
}
pub(super) use call;

// SAFETY: the driver runs no code with preconditions when it loads.
static LOADED: LazyLock<Option<Library>> = LazyLock::new(|| unsafe { Library::new(LIBRARY) }.ok());

/// Returns whether the driver's library loads. That is quick, unlike initialising it.
pub fn has_driver() -> bool {
    LOADED.is_some()
}

impl Driver {
    /// Returns the driver, which is loaded and initialised at the first call. An error says how to
    /// fix it.
    pub fn get() -> Result<&'static Self> {
        static DRIVER: LazyLock<Result<Driver, String>> = LazyLock::new(Driver::start);
        DRIVER.as_ref().map_err(|why| Error::Unavailable(why.clone()))
    }

    fn start() -> Result<Self, String> {
        let library = LOADED
            .as_ref()
            .ok_or_else(|| format!("no NVIDIA driver was found ({LIBRARY}): {ADVICE}"))?;
        let mut driver = Self::link(library)
            .map_err(|name| format!("the NVIDIA driver ({LIBRARY}) has no {name}: {ADVICE}"))?;
        // SAFETY: it takes no pointer.
        match unsafe { (driver.cuInit)(0) } {
            SUCCESS | NO_DEVICE => {}
            STUB_LIBRARY => {
                return Err(format!(
                    "the {LIBRARY} that was found is a CUDA toolkit's stub, which is only for \
                     linking: take its folder (usually lib64/stubs) off LD_LIBRARY_PATH, or in a \
                     container, pass the GPU in (docker run --gpus all)"
                ));
            }
            code => {
                return Err(format!(
                    "the NVIDIA driver did not start ({}): check that nvidia-smi works, \
                     and reinstall the driver if it does not",
                    driver.name_of(code)
                ));
            }
        }
        let mut version = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(driver, cuDriverGetVersion(&mut version)) }
            .map_err(|why| why.to_string())?;
        driver.version = Version(version / 1000, version % 1000 / 10);
        if driver.version < OLDEST_VERSION {
            let major = driver.version.0;
            return Err(format!("the NVIDIA driver supports CUDA {major} only: {ADVICE}"));
        }
        Ok(driver)
    }

    /// Makes a call that needs no context. Use it through [`call!`].
    pub fn call(&self, name: &str, call: impl FnOnce(&Self) -> Code) -> Result<()> {
        match call(self) {
            SUCCESS => Ok(()),
            code => Err(Error::Device(self.describe_failure(name, code))),
        }
    }

    pub fn describe_failure(&self, call: &str, code: Code) -> String {
        format!("the CUDA driver failed in {call} with {}", self.name_of(code))
    }

    /// Returns an error's name. It asks the driver, which knows the codes that are newer than this
    /// crate.
    fn name_of(&self, code: Code) -> String {
        let mut name = null();
        // SAFETY: the pointer is to a local, which success sets to a static C string.
        unsafe {
            match (self.cuGetErrorName)(code, &mut name) {
                SUCCESS if !name.is_null() => CStr::from_ptr(name).to_string_lossy().into_owned(),
                _ => format!("error {code}"),
            }
        }
    }
}
