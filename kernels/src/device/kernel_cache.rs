//! Compiled kernels, kept in memory and on disk.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use sha2::{Digest, Sha256};

use super::backend::Function;
use super::disk_cache::DiskCache;
use super::headers::{digest_of, with_headers};
use super::{Device, DeviceId, Source, compiler_pool};
use crate::error::{Error, Result};

/// Each loaded kernel takes memory mappings, of which a process has a limited number.
const MAX_KERNELS: usize = 4096;

/// Enough digits of a kernel's hash to tell it from the others in a profile.
const SHORT_HASH_DIGITS: usize = 8;

/// How often a launch that waits for the compiler checks whether its query was cancelled.
const PATIENCE: Duration = Duration::from_millis(20);

pub(super) struct KernelCache {
    kernels: Mutex<HashMap<Arc<str>, Arc<Kernel>>>,
    disk: Result<DiskCache, String>,
}

impl KernelCache {
    pub fn new() -> Self {
        let disk = DiskCache::of_user().inspect_err(|why| log::warn!("{why}"));
        Self { kernels: Mutex::default(), disk }
    }

    pub fn describe(&self) -> String {
        self.disk.as_ref().map_or_else(String::clone, DiskCache::to_string)
    }

    /// Makes each kernel's next launch build or load it anew.
    #[cfg(feature = "testing")]
    pub fn clear(&self) {
        self.kernels.lock().clear();
    }

    /// Returns the one kernel that all sources with this text share.
    pub fn get(&self, device: &'static Device, source: &Source) -> Arc<Kernel> {
        let mut kernels = self.kernels.lock();
        if kernels.len() >= MAX_KERNELS {
            kernels.clear();
        }
        let new = || Arc::new(Kernel::new(device, source));
        kernels.entry(source.text.clone()).or_insert_with(new).clone()
    }
}

/// A source on one device, at some stage between its text and a function to launch.
pub(super) struct Kernel {
    device: &'static Device,
    name: String,
    text: Arc<str>,
    /// Its name in the disk cache, which ends with a hash of all that decides its image.
    key: String,
    state: Mutex<State>,
    compiled: Condvar,
    /// The number of live [`Demand`]s.
    demand: AtomicUsize,
    /// Whether no work so far has a use for it, so that it may be built with only the time that cores are idle.
    is_spare: AtomicBool,
    /// Whether it is being built so.
    is_idling: AtomicBool,
    variants: usize,
    /// The time that work has run for without it: what the disk has, and what is too little to add there yet.
    time_without: Mutex<[Duration; 2]>,
}

enum State {
    /// It is on disk, or else still has to be compiled.
    Unloaded,
    /// It is in the compiler's queue, or being compiled.
    Compiling,
    /// Its image stays in memory, because a query is about to load it or the disk refused it.
    Compiled(Vec<u8>),
    /// The next launch reports this, and the one after that tries again.
    Failed(Error),
    Loaded(Arc<LoadedKernel>),
}

pub(super) struct LoadedKernel {
    pub function: Function,
    /// The kernel's entry point and the start of its hash.
    pub name: Arc<str>,
}

/// Says that a running query needs a kernel, which then compiles first and at normal priority.
pub(super) struct Demand(Arc<Kernel>);

impl Drop for Demand {
    fn drop(&mut self) {
        self.0.demand.fetch_sub(1, Relaxed);
    }
}

impl Kernel {
    fn new(device: &'static Device, source: &Source) -> Self {
        let hash = Sha256::new()
            .chain_update(&device.backend.description().compiler)
            .chain_update(digest_of(&source.text));
        let hex: String = hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
        Self {
            device,
            key: format!("{}-{hex}", source.name),
            name: source.name.clone(),
            text: source.text.clone(),
            state: Mutex::new(State::Unloaded),
            compiled: Condvar::new(),
            demand: AtomicUsize::new(0),
            is_spare: AtomicBool::new(false),
            is_idling: AtomicBool::new(false),
            variants: source.variants,
            time_without: Mutex::default(),
        }
    }

    fn disk(&self) -> Option<&'static DiskCache> {
        self.device.kernels.disk.as_ref().ok()
    }

    pub fn demand(&self) -> usize {
        self.demand.load(Relaxed)
    }

    pub fn demanded(self: &Arc<Self>) -> Demand {
        self.demand.fetch_add(1, Relaxed);
        // A busy machine may never finish that compilation, and its priority cannot be raised.
        if self.is_idling.swap(false, Relaxed) {
            compiler_pool::submit(self).ok();
        }
        compiler_pool::reconsider();
        Demand(self.clone())
    }

    /// Like [`Self::queue`], for a kernel that later queries may need.
    pub fn queue_spare(self: &Arc<Self>) {
        // An exit must wait for NVRTC, which therefore must not starve.
        self.is_spare.store(self.device.id == DeviceId::Host, Relaxed);
        self.queue();
    }

    /// Returns whether a compilation that starts in the background now should take only idle time.
    pub fn starts_idling(&self) -> bool {
        self.is_idling.store(self.is_spare.load(Relaxed), Relaxed);
        self.is_idling.load(Relaxed)
    }

    /// Returns whether a launch would need no compiler.
    pub fn is_built(&self) -> bool {
        match *self.state.lock() {
            State::Unloaded => self.is_on_disk(),
            State::Compiling => false,
            _ => true,
        }
    }

    pub fn has_failed(&self) -> bool {
        matches!(*self.state.lock(), State::Failed(_))
    }

    fn is_on_disk(&self) -> bool {
        self.disk().is_some_and(|disk| disk.has(&self.key))
    }

    /// Has it compiled, unless that is done or under way.
    pub fn queue(self: &Arc<Self>) {
        let mut state = self.state.lock();
        if matches!(*state, State::Unloaded) && !self.is_on_disk() {
            *state = compiler_pool::submit(self).map_or_else(State::Failed, |()| State::Compiling);
        }
    }

    /// Estimates how long it takes to compile. A longer text has more expressions to optimise.
    pub fn compile_time(&self) -> Duration {
        /// This much generated text takes as long as the headers and the template do.
        const BYTES_PER_BASE: f64 = 8000.0;
        /// And so do this many variants.
        const VARIANTS_PER_BASE: f64 = 4.0;
        let own = self.text.len() as f64 / BYTES_PER_BASE;
        let others = (self.variants - 1) as f64 / VARIANTS_PER_BASE;
        self.device.compile_time().mul_f64(1.0 + own + others)
    }

    /// Returns how many kernels of its device are compiled at once for running queries.
    pub fn compile_threads(&self) -> usize {
        let most = self.device.backend.description().max_compile_threads;
        compiler_pool::THREADS.min(most.unwrap_or(usize::MAX))
    }

    /// Adds to the time that work has run for without it, in any process, and returns the total.
    pub fn add_time_without(&self, spent: Duration) -> Duration {
        let [stored, unstored] = &mut *self.time_without.lock();
        *unstored += spent;
        let whole = Duration::from_millis(unstored.as_millis() as u64);
        if !whole.is_zero() && *stored < self.compile_time() {
            let total = self.disk().and_then(|disk| disk.add_time(&self.key, whole).ok());
            (*stored, *unstored) = (total.unwrap_or(*stored + whole), *unstored - whole);
        }
        *stored + *unstored
    }

    /// Returns the kernel, ready to launch, and whether this call had to wait for the compiler. While it does, it
    /// calls `check` now and then, and gives up if that fails.
    pub fn load(
        self: &Arc<Self>,
        check: impl Fn() -> Result<()>,
    ) -> Result<(Arc<LoadedKernel>, bool)> {
        let (mut state, mut demand) = (self.state.lock(), None);
        loop {
            check()?;
            *state = match std::mem::replace(&mut *state, State::Unloaded) {
                State::Loaded(kernel) => {
                    *state = State::Loaded(kernel.clone());
                    return Ok((kernel, demand.is_some()));
                }
                State::Failed(error) => return Err(error),
                State::Compiled(image) => State::Loaded(self.load_image(&image)?),
                State::Compiling => {
                    *state = State::Compiling;
                    demand.get_or_insert_with(|| self.demanded());
                    self.compiled.wait_for(&mut state, PATIENCE);
                    continue;
                }
                State::Unloaded => {
                    let stored = self.disk().and_then(|disk| disk.read(&self.key));
                    match stored.map(|image| self.load_image(&image)) {
                        Some(Ok(kernel)) => State::Loaded(kernel),
                        _ => {
                            demand.get_or_insert_with(|| self.demanded());
                            compiler_pool::submit(self)?;
                            State::Compiling
                        }
                    }
                }
            };
        }
    }

    fn load_image(&self, image: &[u8]) -> Result<Arc<LoadedKernel>> {
        self.dump();
        let function = self.device.backend.load(image, &self.name)?;
        let name = self.key[..self.name.len() + 1 + SHORT_HASH_DIGITS].into();
        Ok(Arc::new(LoadedKernel { function, name }))
    }

    /// Compiles the kernel on this thread, for the compiler pool.
    pub fn compile(&self) {
        let started = Instant::now();
        let compiled = self.device.backend.compile(&with_headers(&self.text));
        log::debug!("compiled {} in {:.0?}", self.name, started.elapsed());
        self.settle(match compiled {
            Ok(image) if self.store(&image) && self.demand() == 0 => State::Unloaded,
            Ok(image) => State::Compiled(image),
            Err(error) => {
                self.dump();
                State::Failed(error)
            }
        });
    }

    /// Ends a compilation that could not start.
    pub fn fail(&self, error: Error) {
        self.settle(State::Failed(error));
    }

    fn settle(&self, state: State) {
        self.is_idling.store(false, Relaxed);
        // Of two compilations, the first counts.
        if let own @ State::Compiling = &mut *self.state.lock() {
            *own = state;
        }
        self.compiled.notify_all();
    }

    fn store(&self, image: &[u8]) -> bool {
        let stored = self.disk().map(|disk| disk.write(&self.key, image));
        if let Some(Err(why)) = &stored {
            log::debug!("could not store {}: {why}", self.name);
        }
        matches!(stored, Some(Ok(())))
    }

    fn dump(&self) {
        let Some(folder) = std::env::var_os("DATAFUSION_CUDA_DUMP") else { return };
        let path = Path::new(&folder).join(format!("{}.cu", self.key));
        if let Err(why) = std::fs::write(path, with_headers(&self.text)) {
            log::warn!("could not dump {} to {}: {why}", self.name, folder.display());
        }
    }
}
