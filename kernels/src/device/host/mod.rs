//! The `host` device: kernels built by the system's C++ compiler, with blocks on a thread pool.

pub(super) mod scratch;

use std::any::Any;
use std::ffi::OsString;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{fs, io, ptr};

use libloading::Library;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use self::scratch::{Folder, output_of};
use super::backend::{Backend, Description, Direction, Function, Queue, Space, Timestamp};
use super::pageable;
use super::system::SystemMemory;
use crate::error::{Error, Result};

/// Fused multiply-add is off, so that floats round as DataFusion's do. Only loops are vectorised,
/// because packing a struct's fields into vectors stalls on their stores. Kernels need no C++
/// library.
const FLAGS: &str = "-std=c++17 -O2 -ffp-contract=off -fno-strict-aliasing -fno-math-errno \
                     -ftree-vectorize -fno-tree-slp-vectorize -fno-exceptions -w -fPIC -shared -s \
                     -pipe -nodefaultlibs";
const LIBRARIES: [&str; 3] = ["-lm", "-lc", "-lgcc"];

/// More blocks than threads, so that a thread that starts late leaves its share to the others.
const BLOCKS_PER_THREAD: usize = 4;

/// About as much of a CPU's last cache as a query can count on, beside its input and other programs.
const CACHE_BYTES: usize = 16 << 20;

type Entry = unsafe extern "C" fn(argument: *const u64, block: u32, blocks: u32);

pub(super) struct Host {
    description: Description,
    compiler: OsString,
    flags: String,
    system: SystemMemory,
    threads: Arc<ThreadPool>,
}

impl Host {
    pub fn open() -> Result<Self> {
        let compiler = std::env::var_os("CXX").unwrap_or_else(|| "c++".into());
        let version = output_of(Command::new(&compiler).arg("--version")).map_err(|why| {
            Error::Unavailable(format!(
                "the host device needs a C++ compiler, and {compiler:?} did not run ({why}). \
                 Install g++ or clang++, or name one in the CXX environment variable"
            ))
        })?;
        let threads = ThreadPoolBuilder::new()
            .thread_name(|index| format!("host-device-{index}"))
            .build()
            .map_err(|why| Error::Unavailable(format!("the host device has no threads: {why}")))?;
        let system = SystemMemory::find();
        let own = std::env::var("DATAFUSION_CUDA_HOST_FLAGS").unwrap_or_default();
        let flags = format!("{FLAGS} {} {own}", instruction_sets());
        let description = Description {
            name: format!("the CPU, {} threads", threads.current_num_threads()),
            memory: system.total(),
            compiler: format!("{version} {} {flags}", std::env::consts::ARCH),
            compile_time: Duration::from_millis(100),
            max_compile_threads: None,
            addressable: true,
            cache_bytes: CACHE_BYTES,
            has_watchdog: false,
            busy_blocks: threads.current_num_threads(),
        };
        Ok(Self { description, compiler, flags, system, threads: Arc::new(threads) })
    }

    fn build(&self, source: &str) -> io::Result<Vec<u8>> {
        let folder = Folder::new()?;
        let (input, output) = (folder.file("kernel.cpp"), folder.file("kernel.so"));
        fs::write(&input, source)?;
        let mut command = Command::new(&self.compiler);
        command
            .arg(input)
            .args(self.flags.split_whitespace())
            .arg("-o")
            .arg(&output)
            .args(LIBRARIES);
        folder.run(&mut command)?;
        fs::read(output)
    }

    fn open_library(image: &[u8], name: &str) -> io::Result<(Library, Entry)> {
        let folder = Folder::new()?;
        let file = folder.file("kernel.so");
        fs::write(&file, image)?;
        // SAFETY: the image was built from our source, whose `KERNEL` macro gives this signature.
        unsafe {
            let library = Library::new(&file).map_err(io::Error::other)?;
            let entry = *library.get::<Entry>(name).map_err(io::Error::other)?;
            Ok((library, entry))
        }
    }
}

/// Names this CPU's extensions one by one. The flags are part of a kernel's key, so machines may
/// share a cache, which `-march=native` would not allow.
fn instruction_sets() -> &'static str {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") {
        return "-mavx2 -mbmi2";
    }
    ""
}

impl Backend for Host {
    fn description(&self) -> &Description {
        &self.description
    }

    fn free_memory(&self) -> Result<usize> {
        Ok(self.system.available())
    }

    fn loss(&self) -> Option<String> {
        None
    }

    fn allocate(&self, _: Space, bytes: usize) -> Result<Option<u64>> {
        Ok(pageable::allocate(bytes))
    }

    unsafe fn release(&self, _: Space, address: u64, bytes: usize) {
        // SAFETY: the caller passes an unused address from `allocate`.
        unsafe { pageable::release(address, bytes) }
    }

    fn compile(&self, source: &str) -> Result<Vec<u8>> {
        self.build(source).map_err(|why| {
            Error::Device(format!("{:?} could not build a kernel: {why}", self.compiler))
        })
    }

    fn load(&self, image: &[u8], name: &str) -> Result<Function> {
        let (library, entry) = Self::open_library(image, name).map_err(|why| {
            Error::Device(format!(
                "could not load a kernel ({why}): set TMPDIR to a folder from which programs may run"
            ))
        })?;
        Ok(Function {
            entry: entry as usize,
            resident_blocks: self.threads.current_num_threads() * BLOCKS_PER_THREAD,
            _module: Box::new(library),
        })
    }

    fn queue(&self) -> Result<Box<dyn Queue>> {
        Ok(Box::new(Immediate(self.threads.clone())))
    }
}

struct Launch {
    entry: Entry,
    argument: Vec<u64>,
    blocks: u32,
    started: AtomicU32,
    finished: AtomicU32,
    caller: Thread,
}

/// The CPU time that all threads have spent in kernels.
static KERNEL_NANOSECONDS: AtomicU64 = AtomicU64::new(0);

/// Returns the CPU time that the process has used so far, less that of the host device's kernels. No GPU
/// would shorten this part.
pub fn cpu_time_outside_kernels() -> Duration {
    let in_kernels = Duration::from_nanos(KERNEL_NANOSECONDS.load(Ordering::Relaxed));
    cpu_time(libc::CLOCK_PROCESS_CPUTIME_ID).saturating_sub(in_kernels)
}

fn cpu_time(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a `timespec` that outlives the call.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

impl Launch {
    fn run_blocks(&self) {
        let started = cpu_time(libc::CLOCK_THREAD_CPUTIME_ID);
        while let block = self.started.fetch_add(1, Ordering::Relaxed)
            && block < self.blocks
        {
            // SAFETY: the caller of `launch` vouches for the kernel, and waits for every block.
            unsafe { (self.entry)(self.argument.as_ptr(), block, self.blocks) };
            if self.finished.fetch_add(1, Ordering::Release) + 1 == self.blocks {
                self.caller.unpark();
            }
        }
        let used = cpu_time(libc::CLOCK_THREAD_CPUTIME_ID) - started;
        KERNEL_NANOSECONDS.fetch_add(used.as_nanos() as u64, Ordering::Relaxed);
    }
}

/// The host's queue, which is synchronous: each call does its work before it returns.
struct Immediate(Arc<ThreadPool>);

impl Immediate {
    /// Calls `work` with the offset and the size of each chunk of `bytes`.
    fn in_parallel(&self, bytes: usize, work: impl Fn(u64, usize) + Sync) {
        /// A chunk takes several times as long as waking a thread.
        const CHUNK_BYTES: usize = 2 << 20;
        if bytes <= 2 * CHUNK_BYTES {
            return work(0, bytes);
        }
        let starts = (0..bytes).into_par_iter().step_by(CHUNK_BYTES);
        self.0.install(|| starts.for_each(|at| work(at as u64, CHUNK_BYTES.min(bytes - at))));
    }
}

impl Queue for Immediate {
    unsafe fn copy(&self, _: Direction, to: u64, from: u64, bytes: usize) -> Result<()> {
        self.in_parallel(bytes, |at, count| {
            // SAFETY: the caller passes valid ranges that do not overlap.
            unsafe { ptr::copy((from + at) as *const u8, (to + at) as *mut u8, count) }
        });
        Ok(())
    }

    unsafe fn fill(&self, address: u64, bytes: usize, byte: u8) -> Result<()> {
        self.in_parallel(bytes, |at, count| {
            // SAFETY: the caller passes a valid range.
            unsafe { ptr::write_bytes((address + at) as *mut u8, byte, count) }
        });
        Ok(())
    }

    unsafe fn launch(&self, function: &Function, blocks: u32, argument: &[u64]) -> Result<()> {
        // SAFETY: `load` stored an `Entry` there.
        let entry = unsafe { std::mem::transmute::<usize, Entry>(function.entry) };
        let launch = Arc::new(Launch {
            entry,
            argument: argument.to_vec(),
            blocks,
            started: AtomicU32::new(0),
            finished: AtomicU32::new(0),
            caller: thread::current(),
        });
        for _ in 1..self.0.current_num_threads().min(blocks as usize) {
            let launch = launch.clone();
            self.0.spawn(move || launch.run_blocks());
        }
        // A small kernel finishes before a worker thread wakes, so wait for the blocks and not for
        // the workers.
        launch.run_blocks();
        while launch.finished.load(Ordering::Acquire) < blocks {
            thread::park();
        }
        Ok(())
    }

    fn record_event(&self) -> Result<usize> {
        Ok(0)
    }

    fn wait_event(&self, _: usize) -> Result<()> {
        Ok(())
    }

    fn timestamp(&self) -> Result<Box<dyn Timestamp>> {
        Ok(Box::new(Instant::now()))
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}

impl Timestamp for Instant {
    fn is_reached(&self) -> Result<bool> {
        Ok(true)
    }

    fn wait(&self) -> Result<()> {
        Ok(())
    }

    fn since(&self, earlier: &dyn Any) -> Result<Duration> {
        Ok(self.duration_since(*earlier.downcast_ref().expect("both are of one device")))
    }
}
