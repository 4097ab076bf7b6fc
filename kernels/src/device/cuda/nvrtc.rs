//! Finding an NVRTC that suits the driver and the GPU, and compiling with it.
//!
//! The first library that the system's loader finds by name may be one that the driver cannot run,
//! or an old one that compiles slowly. So every one that can be found is tried.

use std::cmp::Reverse;
use std::env;
use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use itertools::Itertools;
use libloading::Library;

use super::driver::Version;
use crate::error::{Error, Result};

const FOLDER_VARIABLE: &str = "DATAFUSION_CUDA_NVRTC";
const NAMES: [&str; 2] = ["libnvrtc.so.13", "libnvrtc.so.12"];

/// Each option, after the first version that is given it. `benches/ptxas.py` reads this list.
const OPTIONS: [(Version, &str); 6] = [
    (Version(12, 0), "--std=c++17"),
    // NVRTC takes a generic lambda for host code unless it is told otherwise.
    (Version(12, 0), "-default-device"),
    (Version(12, 0), "--device-int128"),
    // With no fused multiply-add, floats round as DataFusion's do.
    (Version(12, 0), "--fmad=false"),
    // Line information lets profilers show source, and puts the PTX in the image without changing
    // the machine code. With it, 12.0 and 12.1 crash the process on some inlined calls.
    (Version(12, 4), "-lineinfo"),
    // NVRTC's own cache would store each kernel a second time. It would also make a run warm when
    // our cache is empty, and a hit there comes with no report from the assembler.
    (Version(12, 9), "--no-cache"),
];

/// Older versions let one thread at a time into their optimiser, where most of the time goes. Of
/// twelve threads that compiled with 12.0, about two were runnable at once.
const FIRST_CONCURRENT: Version = Version(12, 3);
const THREADS_BEFORE_CONCURRENT: usize = 2;

type Program = *mut c_void;

/// Calls a function of NVRTC's, declared in place. It must be inside `unsafe`.
macro_rules! call {
    ($library:expr, $name:expr, ($($argument:expr => $type:ty),*)) => {
        match $library.get::<unsafe extern "C" fn($($type),*) -> c_int>($name) {
            Ok(function) => match function($($argument),*) {
                0 => Ok(()),
                code => Err(format!("{} returned {code}", $name)),
            },
            Err(why) => Err(why.to_string()),
        }
    };
}

pub(super) struct Nvrtc {
    library: Library,
    _builtins: Option<Library>,
    version: Version,
    target: Target,
    has_watchdog: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Target {
    /// Machine code for exactly this compute capability.
    Cubin(c_int),
    /// PTX, for a GPU that is newer than NVRTC. The driver compiles it when it is loaded.
    Ptx(c_int),
}

impl Target {
    fn choose(supported: &[c_int], capability: c_int) -> Option<Self> {
        match *supported.iter().filter(|&&known| known <= capability).max()? {
            exact if exact == capability => Some(Self::Cubin(exact)),
            older => Some(Self::Ptx(older)),
        }
    }

    fn option(self) -> String {
        match self {
            Self::Cubin(capability) => format!("--gpu-architecture=sm_{capability}"),
            Self::Ptx(capability) => format!("--gpu-architecture=compute_{capability}"),
        }
    }
}

/// Returns the folders in which NVRTC may be, in the order that decides between equal versions. An
/// empty path leaves the search to the system's loader.
fn folders() -> Vec<PathBuf> {
    if let Some(folder) = env::var_os(FOLDER_VARIABLE) {
        return vec![folder.into()];
    }
    let prefixes = [("CUDA_HOME", "lib64"), ("CUDA_PATH", "lib64"), ("CONDA_PREFIX", "lib")];
    let named = prefixes
        .into_iter()
        .filter_map(|(variable, lib)| Some(Path::new(&env::var_os(variable)?).join(lib)));
    let toolkits = ["/usr/local/cuda*/lib64", "/opt/cuda/lib64"]
        .into_iter()
        .flat_map(|pattern| glob::glob(pattern).into_iter().flatten().flatten());
    let wheels = python_package_folders().into_iter().flat_map(|packages| {
        ["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"].map(|lib| packages.join(lib))
    });
    named.chain([PathBuf::new()]).chain(toolkits).chain(wheels).collect()
}

static PYTHON_PATH: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// Gives the `sys.path` of the Python that this process is, where pip's NVRTC is then looked for.
/// Otherwise `python3` is asked for its own, and that may belong to another environment.
pub fn set_python_path(folders: Vec<PathBuf>) {
    PYTHON_PATH.get_or_init(|| folders);
}

fn python_package_folders() -> Vec<PathBuf> {
    // A relative entry is the working folder, from which no library should be loaded.
    let folders = PYTHON_PATH.get().cloned().unwrap_or_else(path_of_python3);
    folders.into_iter().filter(|folder| folder.is_absolute()).collect()
}

fn path_of_python3() -> Vec<PathBuf> {
    let script = "import sys; print(*sys.path, sep='\\n')";
    let output = Command::new("python3").args(["-c", script]).output();
    let listing = output.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&listing).lines().map(PathBuf::from).collect()
}

/// Returns the file that a library was loaded from. If it was asked for by name, that may be any
/// file, such as one of pip's that PyTorch has loaded.
fn file_of(library: &Library) -> Option<PathBuf> {
    let mut found = MaybeUninit::uninit();
    // SAFETY: the function is not called. On success `dladdr` fills the struct, whose name is a C
    // string that lives as long as the library.
    unsafe {
        let function = *library.get::<*const c_void>("nvrtcVersion").ok()?;
        (libc::dladdr(function, found.as_mut_ptr()) != 0).then(|| {
            OsStr::from_bytes(CStr::from_ptr(found.assume_init().dli_fname).to_bytes()).into()
        })
    }
}

impl Nvrtc {
    /// Returns the newest NVRTC that this driver can run and that supports the GPU.
    pub fn find(driver: Version, capability: c_int) -> Result<Self> {
        let paths = folders().into_iter().flat_map(|folder| NAMES.map(|name| folder.join(name)));
        let found = paths.filter_map(|path| {
            // SAFETY: NVRTC runs no code with preconditions when it loads.
            let opened = match unsafe { Library::new(&path) } {
                Ok(library) => Self::adopt(library, driver, capability),
                Err(why) if path.is_file() => Err(format!("does not load ({why})")),
                Err(_) => return None,
            };
            Some(opened.map_err(|why| format!("{} {why}", path.display())))
        });
        let (usable, refusals): (Vec<_>, Vec<_>) = found.partition_result();
        if let Some(newest) = usable.into_iter().min_by_key(|nvrtc| Reverse(nvrtc.version)) {
            return Ok(newest);
        }
        let problem = match refusals.is_empty() {
            true => "NVRTC, CUDA's run-time compiler, was not found".into(),
            false => {
                format!("no NVRTC suits this machine ({})", refusals.iter().unique().join("; "))
            }
        };
        // Version 12 runs on every supported driver and knows every supported GPU.
        Err(Error::Unavailable(format!(
            "{problem}: run `pip install nvidia-cuda-nvrtc-cu12` or install a CUDA 12 toolkit, \
             or set {FOLDER_VARIABLE} to the folder that holds libnvrtc.so.12"
        )))
    }

    fn adopt(library: Library, driver: Version, capability: c_int) -> Result<Self, String> {
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: the signatures are those of nvrtc.h, and the list is as long as NVRTC asks.
        let supported = unsafe {
            call!(library, "nvrtcVersion", (&mut major => *mut c_int, &mut minor => *mut c_int))?;
            call!(library, "nvrtcGetNumSupportedArchs", (&mut count => *mut c_int))?;
            let mut supported = vec![0; count as usize];
            call!(library, "nvrtcGetSupportedArchs", (supported.as_mut_ptr() => *mut c_int))?;
            supported
        };
        let version = Version(major, minor);
        if major > driver.0 {
            return Err(format!(
                "is for CUDA {major}, but the driver supports CUDA {} only",
                driver.0
            ));
        }
        let target = Target::choose(&supported, capability).ok_or_else(|| {
            format!("no longer supports compute capability {}.{}", capability / 10, capability % 10)
        })?;
        // A driver loads machine code from any NVRTC of its major version, but no newer PTX.
        if matches!(target, Target::Ptx(_)) && version > driver {
            return Err(format!("gives PTX for CUDA {version}, which is newer than the driver"));
        }
        // Pip's version 13 looks for this by name only, so it must be loaded already.
        let name = format!("libnvrtc-builtins.so.{version}");
        let builtins = file_of(&library).map(|file| file.with_file_name(name));
        // SAFETY: it holds only data.
        let _builtins = builtins.and_then(|file| unsafe { Library::new(file) }.ok());
        Ok(Self { library, _builtins, version, target, has_watchdog: false })
    }

    /// Says whether kernels must keep to their deadlines. See `deadline.cuh`.
    pub fn with_watchdog(self, has_watchdog: bool) -> Self {
        Self { has_watchdog, ..self }
    }

    pub fn version(&self) -> Version {
        self.version
    }

    /// Returns how many threads are worth compiling at once, if there is a limit besides the cores.
    pub fn max_threads(&self) -> Option<usize> {
        (self.version < FIRST_CONCURRENT).then_some(THREADS_BEFORE_CONCURRENT)
    }

    /// Returns the version for people to read, with advice if it is a slow one.
    pub fn describe(&self) -> String {
        let advice = self.max_threads().map(|threads| {
            format!(", which compiles only {threads} kernels at once: {FIRST_CONCURRENT} and newer use every core")
        });
        format!("{}{}", self.version, advice.unwrap_or_default())
    }

    pub fn identity(&self) -> String {
        format!("NVRTC {} {:?}", self.version, self.options())
    }

    fn options(&self) -> Vec<String> {
        let taken = OPTIONS.iter().filter(|(first, _)| self.version >= *first);
        let taken =
            taken.map(|(_, option)| *option).chain(self.has_watchdog.then_some("-DWATCHDOG"));
        taken.map(String::from).chain([self.target.option()]).collect()
    }

    pub fn compile(&self, source: &str) -> Result<Vec<u8>> {
        let source = CString::new(source).expect("kernel source has no NUL");
        let mut program: Program = null_mut();
        // SAFETY: the signatures are those of nvrtc.h, and the program is destroyed after its last use.
        let image = unsafe {
            call!(self.library, "nvrtcCreateProgram", (
                &mut program => *mut Program,
                source.as_ptr() => *const c_char,
                c"kernel.cu".as_ptr() => *const c_char,
                0 => c_int,
                null() => *const c_void,
                null() => *const c_void
            ))
            .and_then(|()| {
                let image = self.build(program);
                call!(self.library, "nvrtcDestroyProgram", (&mut program => *mut Program))
                    .and(image)
            })
        };
        image.map_err(|why| {
            Error::Device(format!("NVRTC {} could not build a kernel: {why}", self.version))
        })
    }

    unsafe fn build(&self, program: Program) -> Result<Vec<u8>, String> {
        let mut options = self.options();
        let reports = log::log_enabled!(log::Level::Debug);
        if reports {
            options.push("--ptxas-options=-v".into());
        }
        let options = options.into_iter().flat_map(CString::new).collect_vec();
        let options = options.iter().map(|option| option.as_ptr()).collect_vec();
        // SAFETY: the program is live, and the options outlive the call.
        unsafe {
            let built = call!(self.library, "nvrtcCompileProgram", (
                program => Program,
                options.len() as c_int => c_int,
                options.as_ptr() => *const *const c_char
            ));
            let messages = self.output(program, "nvrtcGetProgramLog")?;
            let messages = String::from_utf8_lossy(&messages);
            let messages = messages.trim_end_matches(['\0', '\n']);
            built.map_err(|why| format!("{why}\n{messages}"))?;
            log::debug!("{messages}");
            match self.target {
                Target::Cubin(_) => self.output(program, "nvrtcGetCUBIN"),
                Target::Ptx(_) => self.output(program, "nvrtcGetPTX"),
            }
        }
    }

    unsafe fn output(&self, program: Program, getter: &str) -> Result<Vec<u8>, String> {
        let (sizer, mut size) = (format!("{getter}Size"), 0);
        // SAFETY: the program is live, and the buffer is as long as NVRTC asks.
        unsafe {
            call!(self.library, sizer.as_str(), (program => Program, &mut size => *mut usize))?;
            let mut bytes = vec![0; size];
            call!(self.library, getter, (program => Program, bytes.as_mut_ptr() => *mut u8))?;
            Ok(bytes)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Target;

    #[test]
    fn only_a_gpu_newer_than_nvrtc_gets_ptx() {
        let supported = [75, 80, 90];
        assert_eq!(Target::choose(&supported, 80), Some(Target::Cubin(80)));
        assert_eq!(Target::choose(&supported, 120), Some(Target::Ptx(90)));
        assert_eq!(Target::choose(&supported, 70), None);
    }
}
