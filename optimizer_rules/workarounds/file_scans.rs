//! Adds [our checks](crate::files) to every file scan.

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;

use crate::files::{checked_parquet_scan, checked_split_scan};
use crate::optimizer_rules::RUNTIME;
use crate::optimizer_rules::rewrite::replaced;
use crate::options::GpuOptions;
use crate::stock::Plan;

#[derive(Debug)]
pub enum GpuFileChecks {
    /// This comes first, as DataFusion's rules answer some queries from a scan's statistics.
    Parquet,
    /// This comes after DataFusion's rules have split the files.
    Split,
}

impl PhysicalOptimizerRule for GpuFileChecks {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        match (self, RUNTIME.try_get()) {
            _ if !GpuOptions::of(config).rewrites() => Ok(plan),
            (Self::Parquet, Ok(runtime)) => {
                replaced(plan, |node| checked_parquet_scan(node, &runtime))
            }
            (Self::Parquet, Err(_)) => Ok(plan),
            (Self::Split, _) => replaced(plan, checked_split_scan),
        }
    }

    fn name(&self) -> &str {
        match self {
            Self::Parquet => "GpuParquetChecks",
            Self::Split => "GpuSplitFileChecks",
        }
    }

    fn schema_check(&self) -> bool {
        true
    }
}
