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
    /// There is no device, or a setting keeps queries off it.
    Unavailable,
}

macro_rules! codes {
    ($($variant:ident, $name:literal, $kind:ident, $advice:expr;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub(crate) enum Code { $($variant),* }

        /// In the order of `Code`. Users match on the names, so they never change.
        pub(crate) const CODES: &[(&str, ReasonKind, Option<&str>)] =
            &[$(($name, ReasonKind::$kind, $advice)),*];
    };
}

codes! {
    Operator, "operator", Unsupported, None;
    Type, "type", Unsupported, Some("Cast the column to another type, or leave it out");
    Expression, "expression", Unsupported, None;
    UserFunction, "user-function", Unsupported, Some("Write it with built-in functions, or apply it after the rows have been reduced");
    TooLarge, "too-large", Unsupported, Some("Split it up, or join with a table in place of a long CASE");
    Unbounded, "unbounded-input", Unsupported, None;
    HiddenWork, "hidden-work", Unsupported, None;
    ScanFilter, "scan-filter", Unsupported, Some("SET datafusion.execution.parquet.pushdown_filters = false");
    Partitioning, "partitioning", Unsupported, None;
    SmallInput, "small-input", NotWorthIt, Some("Lower gpu.min_rows");
    CheapIsland, "cheap-island", NotWorthIt, Some("Cache the table on the device, or SET gpu.min_rows = 0");
    StopsEarly, "stops-early", NotWorthIt, Some("SET gpu.strict = true to move it anyway");
    Recursive, "recursive-query", NotWorthIt, None;
    ServesCpu, "serves-cpu", NotWorthIt, None;
    ColdStart, "cold-start", NotWorthIt, Some("Run it again, or SET gpu.cold_start = 'wait'");
    NoDevice, "no-device", Unavailable, Some("Run `datafusion-cuda-cli doctor`");
    DeviceLost, "device-lost", Unavailable, None;
    Disabled, "disabled", Unavailable, Some("SET gpu.enabled = true");
    ReportOnly, "report-only", Unavailable, None;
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

    /// What to do, if anything can be done.
    pub fn advice(&self) -> Option<&str> {
        CODES[self.code as usize].2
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
