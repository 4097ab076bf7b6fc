//! The `CUDA_SIM_*` environment variables.

use std::env;
use std::path::PathBuf;
use std::str::FromStr;

use crate::error::{Code, Result, fail};
use crate::failures::Failures;

#[derive(Clone, Debug)]
pub struct Settings {
    /// Decides every schedule and all garbage. Zero never splits a converged warp.
    pub seed: u64,
    /// Bytes of device memory.
    pub memory: usize,
    /// Bytes of host memory that may be pinned at once, mapped or not.
    pub pin_limit: usize,
    /// The error with which more is refused.
    pub pin_error: Code,
    /// Makes the GPU an integrated one, with this many bytes of its memory in the page cache.
    pub page_cache: Option<usize>,
    /// Whether `cuInit` answers as a toolkit's stub does.
    pub is_stub: bool,
    pub failures: Failures,
    /// The error with which an injected failure loses the context.
    pub context_error: Code,
    pub check_races: bool,
    pub resident_blocks: usize,
    /// The size that it reports for its L2 cache, which it does not model.
    pub l2_bytes: usize,
    /// The number that it reports, by which programs size their grids.
    pub multiprocessors: usize,
    /// Instructions that one warp may execute in one launch.
    pub step_limit: u64,
    /// Gives the GPU a watchdog, which ends a launch once its warps have executed this many
    /// instructions in all.
    pub watchdog: Option<u64>,
    /// Milliseconds that it takes to create a context.
    pub open_ms: u64,
    /// Milliseconds added to each wait for a stream.
    pub wait_ms: u64,
    pub driver_version: i32,
    /// Ten times the compute capability.
    pub capability: u32,
    pub devices: usize,
    /// Where the counters go. The costly ones are kept only when this is set.
    pub report: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            seed: 1,
            // Device memory is host memory, so an H100's 80 GB would be a false promise.
            memory: 4 << 30,
            pin_limit: usize::MAX,
            pin_error: Code::OutOfMemory,
            page_cache: None,
            is_stub: false,
            failures: Failures::default(),
            context_error: Code::LaunchFailed,
            check_races: false,
            resident_blocks: 4,
            l2_bytes: 50 << 20,
            multiprocessors: 132,
            step_limit: 50_000_000,
            watchdog: None,
            open_ms: 0,
            wait_ms: 0,
            driver_version: 13000,
            capability: 90,
            devices: 1,
            report: None,
        }
    }
}

impl Settings {
    pub fn from_environment() -> Result<Self> {
        let mut settings = Self::default();
        if let Some(path) = variable("CUDA_SIM_REPORT") {
            settings.report = Some(path.into());
            // Warps that were split on purpose would spoil the lane and sector counts.
            settings.seed = 0;
        }
        read("CUDA_SIM_SEED", &mut settings.seed)?;
        read("CUDA_SIM_MEMORY", &mut settings.memory)?;
        read("CUDA_SIM_L2_BYTES", &mut settings.l2_bytes)?;
        read("CUDA_SIM_MULTIPROCESSORS", &mut settings.multiprocessors)?;
        read("CUDA_SIM_RESIDENT_BLOCKS", &mut settings.resident_blocks)?;
        read("CUDA_SIM_STEP_LIMIT", &mut settings.step_limit)?;
        read("CUDA_SIM_WAIT_MS", &mut settings.wait_ms)?;
        read("CUDA_SIM_OPEN_MILLISECONDS", &mut settings.open_ms)?;
        read("CUDA_SIM_DRIVER_VERSION", &mut settings.driver_version)?;
        read("CUDA_SIM_CAPABILITY", &mut settings.capability)?;
        read("CUDA_SIM_DEVICES", &mut settings.devices)?;
        read("CUDA_SIM_PIN_LIMIT", &mut settings.pin_limit)?;
        if variable("CUDA_SIM_PAGE_CACHE").is_some() {
            read("CUDA_SIM_PAGE_CACHE", settings.page_cache.insert(0))?;
        }
        let mut watchdog = 0;
        read("CUDA_SIM_WATCHDOG", &mut watchdog)?;
        settings.watchdog = (watchdog > 0).then_some(watchdog);
        read_error("CUDA_SIM_CONTEXT_ERROR", &mut settings.context_error)?;
        read_error("CUDA_SIM_PIN_ERROR", &mut settings.pin_error)?;
        settings.is_stub = flag("CUDA_SIM_STUB")?;
        settings.check_races = flag("CUDA_SIM_CHECK_RACES")?;
        if settings.resident_blocks == 0 {
            fail!(InvalidValue, "CUDA_SIM_RESIDENT_BLOCKS must be at least 1");
        }
        settings.failures = Failures::parse(&variable("CUDA_SIM_FAIL").unwrap_or_default())?;
        Ok(settings)
    }
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|text| !text.is_empty())
}

fn flag(name: &str) -> Result<bool> {
    match variable(name).as_deref() {
        None | Some("0") => Ok(false),
        Some("1") => Ok(true),
        Some(text) => fail!(InvalidValue, "{name} takes 0 or 1, not `{text}`"),
    }
}

fn read_error(name: &str, setting: &mut Code) -> Result<()> {
    let mut number = *setting as u32;
    read(name, &mut number)?;
    *setting = match Code::from_number(number) {
        None | Some(Code::Success) => fail!(InvalidValue, "{name} names no known error: {number}"),
        Some(code) => code,
    };
    Ok(())
}

fn read<T: FromStr>(name: &str, setting: &mut T) -> Result<()> {
    if let Some(text) = variable(name) {
        let Ok(value) = text.parse() else {
            fail!(InvalidValue, "{name} takes a whole number, not `{text}`");
        };
        *setting = value;
    }
    Ok(())
}
