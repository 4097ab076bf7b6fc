//! Why a node stays on the CPU.

use std::fmt;

use datafusion_cuda_kernels::Unsupported;

/// One thing that keeps a node off the device.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Reason {
    pub(crate) code: Code,
    message: String,
    expression: Option<String>,
}

/// The sort of a [`Reason`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReasonKind {
    /// The device cannot do this.
    Unsupported,
    /// The device can, but the CPU is expected to be quicker.
    NotWorthIt,
    /// There is no device, the device has failed, or a setting keeps queries off it.
    Unavailable,
}

macro_rules! codes {
    ($($variant:ident, $name:literal, $kind:ident, $advice:expr;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub(crate) enum Code { $($variant),* }

        /// In the order of `Code`. Users match on the names, so they never change.
        pub const CODES: &[(&str, ReasonKind, &str)] =
            &[$(($name, ReasonKind::$kind, $advice)),*];
    };
}

codes! {
    Operator, "operator", Unsupported, "Name it in gpu.allow_cpu, or write the query without it";
    Type, "type", Unsupported, "Cast the column to another type, or leave it out";
    Expression, "expression", Unsupported, "Use a form that the support page lists, or apply it after the rows have been reduced";
    UserFunction, "user-function", Unsupported, "Give it a CUDA body with register_cuda_udf, or apply it after the rows have been reduced";
    TooLarge, "too-large", Unsupported, "Split it up, or join with a table in place of a long CASE";
    Unbounded, "unbounded-input", Unsupported, "Query a table that has an end";
    HiddenWork, "hidden-work", Unsupported, "Remove the other reasons of this scan, or store the table as Parquet";
    ScanFilter, "scan-filter", Unsupported, "SET datafusion.execution.parquet.pushdown_filters = false";
    Partitioning, "partitioning", Unsupported, "Remove what keeps the node above it on the CPU, or SET datafusion.execution.target_partitions = 1";
    SmallInput, "small-input", NotWorthIt, "Lower gpu.min_rows";
    CheapIsland, "cheap-island", NotWorthIt, "Cache the table on the device, or SET gpu.min_rows = 0";
    StopsEarly, "stops-early", NotWorthIt, "SET gpu.strict = true to move it anyway";
    Recursive, "recursive-query", NotWorthIt, "To move its steps anyway, SET gpu.strict = true and name RecursiveQueryExec in gpu.allow_cpu";
    ServesCpu, "serves-cpu", NotWorthIt, "See the reasons of the nodes beside it";
    ColdStart, "cold-start", NotWorthIt, "Run the doctor command once, or SET gpu.cold_start = 'wait'";
    NoDevice, "no-device", Unavailable, "Run `datafusion-cuda-cli doctor`";
    DeviceLost, "device-lost", Unavailable, "Start the process again";
    CpuRerun, "cpu-rerun", Unavailable, "Run `datafusion-cuda-cli doctor`, or SET gpu.strict = true to make this an error";
    Disabled, "disabled", Unavailable, "SET gpu.enabled = true";
    ReportOnly, "report-only", Unavailable, "SET gpu.report_only = false";
}

impl Reason {
    pub(crate) fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), expression: None }
    }

    /// Names the expression at fault, or the start of a long one.
    pub(crate) fn within(self, expression: impl fmt::Display) -> Self {
        const SHOWN: usize = 100;
        let mut text = expression.to_string();
        if let Some((end, _)) = text.char_indices().nth(SHOWN) {
            text.replace_range(end.., "…");
        }
        Self { expression: Some(text), ..self }
    }

    /// A short name, such as `user-function`, that stays the same from release to release.
    pub fn code(&self) -> &'static str {
        CODES[self.code as usize].0
    }

    /// Whether the device cannot run the node, or only should not.
    pub fn kind(&self) -> ReasonKind {
        CODES[self.code as usize].1
    }

    /// The cause, for people to read. It names the function or type, if one is at fault.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// The expression at fault, as `EXPLAIN` shows it.
    pub fn expression(&self) -> Option<&str> {
        self.expression.as_deref()
    }

    /// What to do. Every code has some.
    pub fn advice(&self) -> Option<&str> {
        Some(CODES[self.code as usize].2)
    }
}

#[doc(hidden)]
impl From<Unsupported> for Reason {
    fn from(unsupported: Unsupported) -> Self {
        let code = match unsupported {
            Unsupported::Type(_) => Code::Type,
            Unsupported::Expression(_) => Code::Expression,
            Unsupported::Size(_) => Code::TooLarge,
        };
        Self::new(code, unsupported.to_string())
    }
}

impl fmt::Display for ReasonKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unsupported => "unsupported",
            Self::NotWorthIt => "not worth it",
            Self::Unavailable => "unavailable",
        })
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.expression.iter().try_for_each(|expression| write!(f, ", in {expression}"))?;
        write!(f, " [{}: {}]", self.kind(), self.code())?;
        self.advice().iter().try_for_each(|advice| write!(f, ". {advice}"))
    }
}
