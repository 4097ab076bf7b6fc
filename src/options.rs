//! The `gpu.*` options.

use std::any::Any;
use std::sync::{Arc, LazyLock, Once, Weak};

use datafusion::common::config_datafusion_err;
use datafusion::config::{ConfigEntry, ConfigExtension, ConfigOptions, ExtensionOptions};
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use datafusion_cuda_kernels::{Device, DeviceId, Error, MAX_BATCH_ROWS, MemoryLimit, Rates, Tiers};
use parking_lot::Mutex;

use crate::error::from_device;
use crate::resident::ResidentFiles;
use crate::settings::Settings;

/// The `gpu.*` options of a session, which `SET` changes and `SHOW ALL` lists.
///
/// To set them before the session exists:
///
/// ```
/// # use datafusion::prelude::{SessionConfig, SessionContext};
/// # use datafusion_cuda::{GpuOptions, GpuSessionExt};
/// let options = GpuOptions::default().with_strict(true).with_memory_limit(Some(2 << 30));
/// let config = SessionConfig::new().with_option_extension(options);
/// let ctx = SessionContext::new_with_config(config).with_gpu()?;
/// # datafusion::error::Result::<()>::Ok(())
/// ```
#[derive(Debug, Clone)]
pub struct GpuOptions {
    pub(crate) enabled: bool,
    /// `None` is `auto`.
    device: Option<DeviceId>,
    host_fallback: bool,
    pub(crate) has_fixed_partitions: bool,
    pub(crate) strict: bool,
    pub(crate) report_only: bool,
    pub(crate) allow_cpu: Vec<String>,
    pub(crate) min_rows: usize,
    /// Its owner is the session, and any others that have a copy of these options.
    pub(crate) memory_limit: MemoryLimit,
    pub(crate) batch_rows: usize,
    pub(crate) cold_start: ColdStart,
    pub(crate) decode_parquet: bool,
    pub(crate) auto_cache: bool,
    /// These are `None` for `auto`.
    auto_cache_limit: Option<usize>,
    pinned_cache_limit: Option<usize>,
    /// It belongs to the owner of `memory_limit`.
    pub(crate) resident: Arc<ResidentFiles>,
    /// If this is present, `cold_start` does not choose the tiers.
    tiers: Option<Tiers>,
    /// If these are present, they stand for the machine's.
    rates: Option<Rates>,
    pub(crate) explaining: Option<Explaining>,
}

/// Marks the options under which a query is planned to be shown, and takes its plan.
#[derive(Debug, Clone, Default)]
pub(crate) struct Explaining {
    /// Whether the plan will run too.
    pub analyzes: bool,
    /// The last plan, since a cached table may plan its own reload before that. A plan may hold these options,
    /// and so they must not hold it.
    pub plan: Weak<Mutex<Option<Arc<dyn ExecutionPlan>>>>,
}

/// Below this, the CPU is done in about the time that a few launches and copies take.
pub(crate) const DEFAULT_MIN_ROWS: usize = 100_000;

/// What work does until the library of kernels that it needs is built, as `gpu.cold_start` says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ColdStart {
    /// It goes wherever it should end first.
    Auto,
    /// It waits, and for its own fused kernels too.
    Wait,
    /// It runs on the CPU.
    Cpu,
}

const COLD_STARTS: [(&str, ColdStart); 3] =
    [("auto", ColdStart::Auto), ("wait", ColdStart::Wait), ("cpu", ColdStart::Cpu)];

impl Default for GpuOptions {
    fn default() -> Self {
        Self {
            enabled: true,
            device: None,
            host_fallback: false,
            has_fixed_partitions: false,
            strict: false,
            report_only: false,
            allow_cpu: Vec::new(),
            min_rows: DEFAULT_MIN_ROWS,
            memory_limit: MemoryLimit::new(None),
            // Enough to fill a large GPU, and few enough to overlap uploads with kernels.
            batch_rows: 1 << 20,
            cold_start: ColdStart::Auto,
            decode_parquet: true,
            auto_cache: true,
            auto_cache_limit: None,
            pinned_cache_limit: None,
            resident: Arc::default(),
            tiers: None,
            rates: None,
            explaining: None,
        }
    }
}

macro_rules! setters {
    ($($(#[$doc:meta])* $method:ident($option:ident: $type:ty);)*) => {$(
        #[doc = concat!("Sets `gpu.", stringify!($option), "`.")]
        $(#[$doc])*
        pub fn $method(self, $option: $type) -> Self {
            Self { $option, ..self }
        }
    )*};
}

impl GpuOptions {
    setters! {
        with_enabled(enabled: bool);
        /// `None` is `auto`.
        with_device(device: Option<DeviceId>);
        with_strict(strict: bool);
        with_report_only(report_only: bool);
        with_allow_cpu(allow_cpu: Vec<String>);
        with_min_rows(min_rows: usize);
        with_cold_start(cold_start: ColdStart);
        with_decode_parquet(decode_parquet: bool);
        with_auto_cache(auto_cache: bool);
        /// `None` is `auto`.
        with_auto_cache_limit(auto_cache_limit: Option<usize>);
        /// `None` is `auto`.
        with_pinned_cache_limit(pinned_cache_limit: Option<usize>);
    }

    /// Sets `gpu.memory_limit`.
    pub fn with_memory_limit(mut self, bytes: Option<usize>) -> Self {
        self.memory_limit.bytes = bytes;
        self
    }

    /// Sets `gpu.batch_rows`, and fails if that is out of its range.
    pub fn with_batch_rows(mut self, rows: usize) -> Result<Self> {
        self.set("batch_rows", &rows.to_string()).map(|()| self)
    }

    /// Makes `gpu.memory_limit` count the memory of `other`'s sessions together with that of its own.
    /// They then share their resident columns too.
    pub fn sharing_memory_with(mut self, other: &Self) -> Self {
        self.memory_limit.owner = other.memory_limit.owner;
        self.resident = other.resident.clone();
        self
    }

    /// Makes `gpu.device = auto` use the host device when there is no usable GPU, where it would
    /// otherwise leave plans to DataFusion.
    pub fn with_host_fallback(self) -> Self {
        Self { host_fallback: true, ..self }
    }

    /// Says that hashing a plan's rows again would not give back their partitions, as when a task of
    /// a distributed engine has only some of a shuffle's. A node then stays on the CPU if another
    /// there relies on how its rows are hashed.
    pub fn with_fixed_partitions(self) -> Self {
        Self { has_fixed_partitions: true, ..self }
    }

    /// Chooses the tiers, for the project's checks.
    #[cfg(feature = "testing")]
    pub fn set_tiers(&mut self, tiers: Option<Tiers>) {
        self.tiers = tiers;
    }

    /// Has costs weighed for an imagined machine, for the project's checks.
    #[cfg(feature = "testing")]
    pub fn set_rates(&mut self, rates: Option<Rates>) {
        self.rates = rates;
    }

    /// Whether `gpu.enabled` is on.
    pub fn is_enabled(&self) -> bool {
        self.enabled
    }

    /// Whether work that stays on the CPU is an error, as under `gpu.strict` without `gpu.report_only`.
    pub fn refuses_cpu(&self) -> bool {
        self.strict && self.rewrites()
    }

    /// Opens the device that these options choose and describes it, or says what is missing.
    ///
    /// ```
    /// # use datafusion_cuda::GpuOptions;
    /// println!("{}", GpuOptions::default().with_host_fallback().describe_device()?);
    /// # datafusion::error::Result::<()>::Ok(())
    /// ```
    pub fn describe_device(&self) -> Result<String> {
        let device = self.open_device().map_err(from_device)?;
        let passed_over = Device::open(self.first_choice()).err();
        Ok(match passed_over {
            Some(why) => format!("{device:?}, because {why}"),
            None => format!("{device:?}"),
        })
    }

    pub(crate) fn of(config: &ConfigOptions) -> &Self {
        static DEFAULT: LazyLock<GpuOptions> = LazyLock::new(GpuOptions::default);
        config.extensions.get().unwrap_or(&DEFAULT)
    }

    /// Whether our rules may change a plan.
    pub(crate) fn rewrites(&self) -> bool {
        self.enabled && !self.report_only
    }

    /// Whether work that is quicker on the CPU stays there.
    pub(crate) fn weighs_costs(&self) -> bool {
        !self.strict && self.min_rows > 0
    }

    pub(crate) fn tiers(&self) -> Tiers {
        let usual = if self.cold_start == ColdStart::Wait { Tiers::Fused } else { Tiers::Auto };
        self.tiers.unwrap_or(usual)
    }

    pub(crate) fn settings(&self, device: &'static Device) -> Settings {
        Settings {
            device,
            memory_limit: self.memory_limit,
            batch_rows: self.batch_rows,
            decodes_parquet: self.decode_parquet,
            auto_cache_limit: self.auto_cache_limit,
            pinned_cache_limit: self.pinned_cache_limit,
            tiers: self.tiers(),
        }
    }

    pub(crate) fn open_device(&self) -> Result<&'static Device, Error> {
        match Device::open(self.first_choice()) {
            Err(Error::Unavailable(_)) if self.device.is_none() && self.host_fallback => {
                Device::open(DeviceId::Host)
            }
            opened => opened,
        }
    }

    pub(crate) fn first_choice(&self) -> DeviceId {
        self.device.unwrap_or(DeviceId::Cuda(0))
    }

    /// Returns the device that work would go to, as far as that is known without opening one.
    pub(crate) fn likely_device(&self) -> DeviceId {
        let may_fall_back = self.device.is_none() && self.host_fallback && self.rewrites();
        let lacks_gpu =
            || matches!(Device::open_without_waiting(self.first_choice()), Some(Err(_)));
        if may_fall_back && lacks_gpu() { DeviceId::Host } else { self.first_choice() }
    }

    pub(crate) fn rates(&self) -> Rates {
        self.rates.unwrap_or_else(|| Rates::of(self.likely_device()))
    }

    /// Starts to open the device if that has not been done, and returns whether it is still going on.
    pub(crate) fn is_opening(&self) -> bool {
        Device::open_without_waiting(self.first_choice()).is_none()
    }

    /// Whether a plan should be shaped for a device. It does not wait to find out.
    pub(crate) fn expects_device(&self) -> Result<bool> {
        Ok(self.is_opening() || self.device()?.is_some())
    }

    /// `None` if queries are to run on stock DataFusion for want of a device.
    pub(crate) fn device(&self) -> Result<Option<&'static Device>> {
        static WARNING: Once = Once::new();
        match self.open_device() {
            Err(Error::Lost(_)) if !self.strict => Ok(None),
            Err(why) if self.device.is_none() && !self.strict => {
                WARNING.call_once(|| log::warn!("queries run on the CPU: {why}"));
                Ok(None)
            }
            opened => opened.map(Some).map_err(from_device),
        }
    }

    /// Fails with what the value should have been.
    fn parse(&mut self, key: &str, value: &str) -> Result<(), String> {
        let lowercase = value.trim().to_lowercase();
        let flag = || lowercase.parse::<bool>().map_err(|_| "must be true or false");
        let size_or = |word: &str| {
            let short = lowercase.strip_suffix('b').unwrap_or(&lowercase).to_uppercase();
            let with_unit = || SessionContext::parse_capacity_limit(key, &short).ok();
            match lowercase.parse().ok().or_else(with_unit) {
                None if lowercase != word => {
                    Err(format!("must be {word}, or a size such as '512M' or '2G'"))
                }
                bytes => Ok(bytes),
            }
        };
        match (key, lowercase.as_str()) {
            ("enabled", _) => self.enabled = flag()?,
            ("strict", _) => self.strict = flag()?,
            ("report_only", _) => self.report_only = flag()?,
            ("decode_parquet", _) => self.decode_parquet = flag()?,
            ("device", "auto") => self.device = None,
            ("device", name) => {
                self.device = Some(name.parse().map_err(|_| "must be auto, cuda, cuda:N or host")?);
            }
            ("allow_cpu", _) => {
                let names = value.split(',').map(str::trim).filter(|name| !name.is_empty());
                self.allow_cpu = names.map(String::from).collect();
            }
            ("min_rows", rows) => {
                self.min_rows = rows.parse().map_err(|_| "must be a number of rows")?
            }
            ("batch_rows", rows) => {
                let rows = rows.parse().ok().filter(|rows| (1..=MAX_BATCH_ROWS).contains(rows));
                self.batch_rows = rows.ok_or(format!("must be from 1 to {MAX_BATCH_ROWS}"))?;
            }
            ("cold_start", name) => {
                let known = COLD_STARTS.iter().find(|(known, _)| *known == name);
                self.cold_start = known.ok_or("must be auto, wait or cpu")?.1;
            }
            ("memory_limit", _) => self.memory_limit.bytes = size_or("none")?,
            ("auto_cache", _) => self.auto_cache = flag()?,
            ("auto_cache_limit", _) => self.auto_cache_limit = size_or("auto")?,
            ("pinned_cache_limit", _) => self.pinned_cache_limit = size_or("auto")?,
            _ => {
                let keys: Vec<_> = self.entries().into_iter().map(|entry| entry.key).collect();
                return Err(format!("is not among {}, so it cannot be set", keys.join(", ")));
            }
        }
        Ok(())
    }
}

impl ConfigExtension for GpuOptions {
    const PREFIX: &'static str = "gpu";
}

impl ExtensionOptions for GpuOptions {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn as_any_mut(&mut self) -> &mut dyn Any {
        self
    }

    fn cloned(&self) -> Box<dyn ExtensionOptions> {
        Box::new(self.clone())
    }

    fn set(&mut self, key: &str, value: &str) -> Result<()> {
        self.parse(key, value)
            .map_err(|why| config_datafusion_err!("gpu.{key} {why} (given '{value}')"))
    }

    fn entries(&self) -> Vec<ConfigEntry> {
        let entry = |key: &str, value: String, description: &'static str| ConfigEntry {
            key: format!("gpu.{key}"),
            value: Some(value),
            description,
        };
        let device = self.device.map_or("auto".into(), |device| device.to_string());
        let size_or =
            |word: &str, bytes: Option<usize>| bytes.map_or(word.into(), |bytes| bytes.to_string());
        vec![
            entry("enabled", self.enabled.to_string(), "Whether plans may use the device"),
            entry("device", device, "auto, cuda, cuda:N or host"),
            entry("strict", self.strict.to_string(), "Whether a node left on the CPU is an error"),
            entry(
                "report_only",
                self.report_only.to_string(),
                "Whether to run stock plans, and only say what would move",
            ),
            entry(
                "allow_cpu",
                self.allow_cpu.join(","),
                "Node names that strict mode lets pass, with commas",
            ),
            entry(
                "min_rows",
                self.min_rows.to_string(),
                "Inputs known to be smaller stay on the CPU, unless strict. With 0, cheap work moves too",
            ),
            entry(
                "memory_limit",
                size_or("none", self.memory_limit.bytes),
                "The most device memory for this session to hold, such as '2G', or none",
            ),
            entry("batch_rows", self.batch_rows.to_string(), "Rows per device batch"),
            entry(
                "cold_start",
                COLD_STARTS[self.cold_start as usize].0.into(),
                "What work does until the library of kernels is built: auto, wait or cpu",
            ),
            entry(
                "decode_parquet",
                self.decode_parquet.to_string(),
                "Whether the device decodes Parquet pages",
            ),
            entry(
                "auto_cache",
                self.auto_cache.to_string(),
                "Whether the columns of files that are read again stay resident",
            ),
            entry(
                "auto_cache_limit",
                size_or("auto", self.auto_cache_limit),
                "The most device memory for those columns, such as '2G', or auto",
            ),
            entry(
                "pinned_cache_limit",
                size_or("auto", self.pinned_cache_limit),
                "The most pinned host memory for cached columns that a GPU has no room for, or auto",
            ),
        ]
    }
}
