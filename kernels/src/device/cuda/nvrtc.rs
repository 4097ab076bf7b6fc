//! Finding an NVRTC that suits the driver and the GPU, and compiling with it.
//!
//! The first library that the system's loader finds by name may be one that the driver cannot run.

use std::env;
use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::ptr::{null, null_mut};
use std::sync::OnceLock;

use itertools::Itertools;
use libloading::Library;

use crate::error::{Error, Result};

const FOLDER_VARIABLE: &str = "DATAFUSION_CUDA_NVRTC";
const NAMES: [&str; 2] = ["libnvrtc.so.13", "libnvrtc.so.12"];

/// NVRTC takes a generic lambda for host code unless it is told otherwise. There is no fused
/// multiply-add, so floats round as DataFusion's do. Line information lets profilers show source, and
/// puts the PTX in the image without changing the machine code.
const OPTIONS: [&str; 5] =
    ["--std=c++17", "-default-device", "--device-int128", "--fmad=false", "-lineinfo"];

/// With line information, NVRTC 12.0 and 12.1 crash the process on some inlined calls.
const FIRST_WITH_LINES: (c_int, c_int) = (12, 4);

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
    version: (c_int, c_int),
    target: Target,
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

/// Returns the folders in which NVRTC may be, best first. An empty path leaves the search to the
/// system's loader.
fn folders() -> Box<dyn Iterator<Item = PathBuf>> {
    if let Some(folder) = env::var_os(FOLDER_VARIABLE) {
        return Box::new([folder.into()].into_iter());
    }
    let prefixes = [("CUDA_HOME", "lib64"), ("CUDA_PATH", "lib64"), ("CONDA_PREFIX", "lib")];
    let named = prefixes
        .into_iter()
        .filter_map(|(variable, lib)| Some(Path::new(&env::var_os(variable)?).join(lib)));
    let toolkits = ["/usr/local/cuda*/lib64", "/opt/cuda/lib64"]
        .into_iter()
        .flat_map(|pattern| glob::glob(pattern).into_iter().flatten().flatten());
    let wheels = std::iter::once_with(python_package_folders).flatten().flat_map(|packages| {
        ["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"].map(|lib| packages.join(lib))
    });
    Box::new(named.chain([PathBuf::new()]).chain(toolkits).chain(wheels))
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

impl Nvrtc {
    /// Returns the first NVRTC that a driver for CUDA `driver_major` can run and that supports the
    /// GPU.
    pub fn find(driver_major: c_int, capability: c_int) -> Result<Self> {
        let mut refusals = Vec::new();
        for path in folders().flat_map(|folder| NAMES.map(|name| folder.join(name))) {
            // SAFETY: NVRTC runs no code with preconditions when it loads.
            let opened = match unsafe { Library::new(&path) } {
                Ok(library) => Self::adopt(library, &path, driver_major, capability),
                Err(why) if path.is_file() => Err(format!("does not load ({why})")),
                Err(_) => continue,
            };
            match opened {
                Ok(nvrtc) => return Ok(nvrtc),
                Err(why) => refusals.push(format!("{} {why}", path.display())),
            }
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

    fn adopt(
        library: Library,
        path: &Path,
        driver_major: c_int,
        capability: c_int,
    ) -> Result<Self, String> {
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: the signatures are those of nvrtc.h, and the list is as long as NVRTC asks.
        let supported = unsafe {
            call!(library, "nvrtcVersion", (&mut major => *mut c_int, &mut minor => *mut c_int))?;
            call!(library, "nvrtcGetNumSupportedArchs", (&mut count => *mut c_int))?;
            let mut supported = vec![0; count as usize];
            call!(library, "nvrtcGetSupportedArchs", (supported.as_mut_ptr() => *mut c_int))?;
            supported
        };
        if major > driver_major {
            return Err(format!(
                "is for CUDA {major}, but the driver supports CUDA {driver_major} only"
            ));
        }
        let target = Target::choose(&supported, capability).ok_or_else(|| {
            format!("no longer supports compute capability {}.{}", capability / 10, capability % 10)
        })?;
        // Version 13 looks for this by name only, so it must be loaded already.
        let builtins = path.with_file_name(format!("libnvrtc-builtins.so.{major}.{minor}"));
        // SAFETY: it holds only data.
        let _builtins = unsafe { Library::new(builtins) }.ok();
        Ok(Self { library, _builtins, version: (major, minor), target })
    }

    pub fn version(&self) -> String {
        format!("{}.{}", self.version.0, self.version.1)
    }

    pub fn identity(&self) -> String {
        format!("NVRTC {} {:?} {OPTIONS:?}", self.version(), self.target)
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
            Error::Device(format!("NVRTC {} could not build a kernel: {why}", self.version()))
        })
    }

    unsafe fn build(&self, program: Program) -> Result<Vec<u8>, String> {
        let mut options = OPTIONS.map(String::from).to_vec();
        options.retain(|option| option != "-lineinfo" || self.version >= FIRST_WITH_LINES);
        options.push(self.target.option());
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
