use datafusion::common::{exec_err, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::prelude::SessionConfig;
use parking_lot::Mutex;

/// Collects the causes of all a session's reruns, if it is an extension of the session's config. The
/// project's checks read it, as some statements run plans that their caller never sees.
#[derive(Debug, Default)]
pub struct CpuReruns(pub(super) Mutex<Vec<String>>);

impl CpuReruns {
    /// Fails if anything has run again on the CPU since the last call.
    pub fn check(config: &SessionConfig) -> Result<()> {
        let all = config.get_extension::<Self>();
        let all = all.ok_or_else(|| internal_datafusion_err!("the session counts no reruns"))?;
        match std::mem::take(&mut *all.0.lock()).first() {
            Some(cause) => exec_err!("part of a query ran again on the CPU, because {cause}"),
            None => Ok(()),
        }
    }
}
