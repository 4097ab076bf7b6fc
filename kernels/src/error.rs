use arrow::error::ArrowError;

/// The result of work on a device.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why work on a device failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The device cannot be used on this machine. The message says what to install.
    #[error("{0}")]
    Unavailable(String),
    /// The work does not fit in the device's memory, or exceeds a size limit.
    #[error("{0}")]
    TooLarge(String),
    /// One batch would build this many bytes of strings, and could not be split.
    #[error("one batch builds {} of strings, past the device's limit of 2 GiB: lower gpu.batch_rows, or build shorter strings", bytes(*.0))]
    StringsTooLarge(usize),
    /// The driver or a compiler failed, or a kernel ran out of time. The device is still usable.
    #[error("{0}")]
    Device(String),
    /// The driver has failed permanently, and nothing more will run on the device.
    #[error("{0}")]
    Lost(String),
    /// The query was cancelled.
    #[error("the query was cancelled")]
    Cancelled,
    /// An expression failed for a row. See `Expr::explained_by`.
    #[error(transparent)]
    Evaluation(Box<dyn std::error::Error + Send + Sync>),
    /// A callback or a file that the caller supplied failed.
    #[error(transparent)]
    External(Box<dyn std::error::Error + Send + Sync>),
    /// Arrow refused a result.
    #[error(transparent)]
    Arrow(#[from] ArrowError),
}

/// What to do about a kernel that takes longer than a GPU's watchdog allows.
pub(crate) const WATCHDOG_ADVICE: &str = "lower gpu.batch_rows, run queries on very long strings \
    or lists on the CPU, or use a GPU that drives no display";

impl Error {
    /// Returns the error of a kernel that gave up at its deadline. See `deadline.cuh`.
    pub(crate) fn out_of_time() -> Self {
        Self::Device(format!(
            "a kernel stopped early, as the GPU's watchdog limits its time: {WATCHDOG_ADVICE}"
        ))
    }
}

/// Why something cannot run on the device. Each message is a noun phrase.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unsupported {
    /// A type that the device cannot hold, or can pass through but not compare.
    #[error("{0} is not supported")]
    Type(String),
    /// A function, operator or cast, at least with these arguments.
    #[error("{0} is not supported")]
    Expression(String),
    /// An expression or a plan that exceeds a size limit.
    #[error("{0} is not supported")]
    Size(String),
}

/// Formats a size in bytes for a message, such as `1.5 MiB`.
pub fn bytes(count: usize) -> String {
    let power = (count.max(1).ilog2() / 10).min(3);
    let unit = ["bytes", "KiB", "MiB", "GiB"][power as usize];
    format!("{:.*} {unit}", power.min(1) as usize, count as f64 / (1u64 << (10 * power)) as f64)
}
