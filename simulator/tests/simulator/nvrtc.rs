//! Compiles CUDA as the product does.

use std::collections::BTreeSet;
use std::ffi::{CString, c_char, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use libloading::Library;

const OPTIONS: [&std::ffi::CStr; 5] =
    [c"-arch=sm_90", c"-lineinfo", c"-std=c++17", c"--device-int128", c"--fmad=false"];

/// The NVRTC that `DATAFUSION_CUDA_NVRTC` names, and those that `scripts/install-nvrtc` installed.
static COMPILERS: LazyLock<Vec<(PathBuf, Library)>> = LazyLock::new(|| {
    let named = std::env::var_os("DATAFUSION_CUDA_NVRTC").expect("DATAFUSION_CUDA_NVRTC is set");
    let versions = children(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/nvrtc"));
    let packages = versions.flat_map(|version| children(&version.join("nvidia")));
    let folders = packages.map(|package| package.join("lib")).filter(|folder| folder.is_dir());
    let folders: BTreeSet<_> =
        folders.chain([named.into()]).map(|folder| folder.canonicalize().unwrap()).collect();
    let open = |folder: &Path, prefix: &str| {
        let matches =
            |file: &PathBuf| file.file_name().unwrap().to_string_lossy().starts_with(prefix);
        let file = children(folder).find(matches).expect(prefix);
        // SAFETY: NVRTC's initialisers ask nothing of the program that loads it.
        unsafe { Library::new(file) }.unwrap()
    };
    let load = |folder: PathBuf| {
        // NVRTC 13 finds its built-ins only if they are loaded already.
        std::mem::forget(open(&folder, "libnvrtc-builtins.so"));
        let library = open(&folder, "libnvrtc.so");
        (folder, library)
    };
    folders.into_iter().map(load).collect()
});

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().map(|entry| entry.unwrap().path())
}

/// Each compiler's CUBIN. The compiler's folder is printed first, for when a test fails.
pub fn cubins(source: &str) -> impl Iterator<Item = Vec<u8>> {
    COMPILERS.iter().map(move |(folder, library)| {
        println!("{}", folder.display());
        compile(library, source)
    })
}

fn compile(library: &Library, source: &str) -> Vec<u8> {
    type Program = *mut c_void;
    type Text = *const c_char;
    type Create =
        unsafe extern "C" fn(&mut Program, Text, Text, i32, *const Text, *const Text) -> i32;
    type Compile = unsafe extern "C" fn(Program, i32, *const Text) -> i32;
    type Size = unsafe extern "C" fn(Program, &mut usize) -> i32;
    type Get = unsafe extern "C" fn(Program, *mut u8) -> i32;
    type Destroy = unsafe extern "C" fn(&mut Program) -> i32;

    let source = CString::new(source).unwrap();
    let options = OPTIONS.map(|option| option.as_ptr());
    let mut program = null_mut();
    // SAFETY: the signatures are those of nvrtc.h, and each buffer has the size that NVRTC gave.
    unsafe {
        let create = library.get::<Create>("nvrtcCreateProgram").unwrap();
        assert_eq!(
            create(&mut program, source.as_ptr(), c"test.cu".as_ptr(), 0, null(), null()),
            0
        );
        let compile = library.get::<Compile>("nvrtcCompileProgram").unwrap();
        let status = compile(program, options.len() as i32, options.as_ptr());
        let get = |what: &str| {
            let mut size = 0;
            library.get::<Size>(format!("nvrtcGet{what}Size")).unwrap()(program, &mut size);
            let mut bytes = vec![0; size];
            library.get::<Get>(format!("nvrtcGet{what}")).unwrap()(program, bytes.as_mut_ptr());
            bytes
        };
        assert_eq!(status, 0, "{}", String::from_utf8_lossy(&get("ProgramLog")));
        let cubin = get("CUBIN");
        library.get::<Destroy>("nvrtcDestroyProgram").unwrap()(&mut program);
        cubin
    }
}
