//! The optimizer rules. After DataFusion's own rules, a plan goes through four passes:
//!
//! 1. [`tag`] decides where each node runs, and asks [`costs`] whether a move is worth it.
//! 2. [`convert`] replaces the chosen nodes with islands of device nodes, unless [`cold_start`]
//!    finds that their kernels are not worth waiting for. [`common_subplans`] lets parts with one
//!    [`signature`] share their rows.
//! 3. [`transfers`] runs [the island's own passes](crate::plan::passes), and joins it to the CPU nodes around it.
//! 4. [`strict`] acts on the [`report`] of what is left on the CPU.
//!
//! Earlier, [`fence_scans`] keeps work out of file scans so that the passes can see it, and
//! [`window_filters`] does the same for the filters of window aggregates. [`whole_scans`] lets a
//! window stream over a sorted source. [`joins`] orders joins by our estimates, and
//! [`original_tables`] bypasses a cached copy that cannot serve a query. [`workarounds`]
//! keep DataFusion from giving wrong answers.

mod cold_start;
mod common_subplans;
mod convert;
mod costs;
mod cpu_scans;
mod fence_scans;
mod joins;
mod original_tables;
pub(crate) mod report;
mod rewrite;
mod signature;
mod strict;
mod tag;
pub(crate) mod transfers;
mod whole_scans;
mod window_filters;
mod workarounds;

use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::aggregate_statistics::AggregateStatistics;
use datafusion::physical_optimizer::ensure_requirements::EnsureRequirements;
use datafusion::physical_optimizer::filter_pushdown::FilterPushdown;
use datafusion::physical_optimizer::join_selection::JoinSelection;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizerContext;
use datafusion::physical_optimizer::projection_pushdown::ProjectionPushdown;
use datafusion::physical_optimizer::sanity_checker::SanityCheckPlan;
use datafusion::physical_plan::operator_statistics::StatisticsRegistry;

use crate::estimate::Estimator;
use crate::exec::ColdStartExec;
use crate::options::GpuOptions;
use crate::stock::Plan;
use crate::stock::second_fractions::GpuSecondFractions;
use workarounds::file_scans::GpuFileChecks;
use workarounds::table_sample::GpuTableSample;
use workarounds::{cast_statistics, filter_barriers, offsets};

tokio::task_local! {
    /// The session's memory pool, stores and caches, which an optimizer rule is not given.
    pub(crate) static RUNTIME: Arc<RuntimeEnv>;
}

type SharedRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

/// Adds our rules to DataFusion's, unless they are there.
pub(crate) fn install(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    if rules.iter().any(|rule| rule.name() == GpuPlacement.name()) {
        return builder;
    }
    let wrappers: [(SharedRule, Around); 7] = [
        (Arc::new(AggregateStatistics::new()), cast_statistics::around),
        (Arc::new(EnsureRequirements::new()), whole_scans::around),
        (Arc::new(EnsureRequirements::new()), offsets::around),
        (Arc::new(FilterPushdown::new()), filter_barriers::around),
        (Arc::new(FilterPushdown::new_post_optimization()), filter_barriers::around),
        (Arc::new(JoinSelection::new()), joins::around),
        (Arc::new(ProjectionPushdown::new()), fence_scans::around),
    ];
    for (stock, around) in wrappers {
        for rule in rules.iter_mut().filter(|rule| rule.name() == stock.name()) {
            *rule = Arc::new(Wrapped { stock: rule.clone(), around });
        }
    }
    let last = rules
        .iter()
        .rposition(|rule| rule.name() == SanityCheckPlan::new().name())
        .unwrap_or(rules.len());
    let ours: [SharedRule; 3] =
        [Arc::new(GpuFileChecks::Split), Arc::new(GpuPlacement), Arc::new(strict::GpuStrictCheck)];
    rules.splice(last..last, ours);
    rules.insert(0, Arc::new(GpuFileChecks::Parquet));
    // A planner that the user has for the clause comes first.
    builder.relation_planners().get_or_insert_default().push(Arc::new(GpuTableSample));
    let analyzer = builder.analyzer().get_or_insert_default();
    analyzer.rules.insert(0, Arc::new(original_tables::GpuOriginalTables));
    analyzer.rules.push(Arc::new(GpuSecondFractions));
    builder.with_optimizer_rule(Arc::new(window_filters::GpuWindowFilters))
}

/// One of DataFusion's rules, and the statistics that the session has for it.
struct Rule<'a> {
    rule: &'a SharedRule,
    registry: Option<&'a StatisticsRegistry>,
}

impl Rule<'_> {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        self.rule.optimize_with_context(plan, &Context(config, self.registry))
    }
}

struct Context<'a>(&'a ConfigOptions, Option<&'a StatisticsRegistry>);

impl PhysicalOptimizerContext for Context<'_> {
    fn config_options(&self) -> &ConfigOptions {
        self.0
    }

    fn statistics_registry(&self) -> Option<&StatisticsRegistry> {
        self.1
    }
}

/// Runs one of DataFusion's rules on a plan, with some preparation.
type Around = fn(&Rule, Plan, &ConfigOptions) -> Result<Plan>;

/// One of DataFusion's rules, under its own name. With our rules off, it runs as it is.
#[derive(Debug)]
struct Wrapped {
    stock: SharedRule,
    around: Around,
}

impl PhysicalOptimizerRule for Wrapped {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        self.optimize_with_context(plan, &Context(config, None))
    }

    fn optimize_with_context(
        &self,
        plan: Plan,
        context: &dyn PhysicalOptimizerContext,
    ) -> Result<Plan> {
        let (stock, config) = (
            Rule { rule: &self.stock, registry: context.statistics_registry() },
            context.config_options(),
        );
        match GpuOptions::of(config).rewrites() {
            true => (self.around)(&stock, plan, config),
            false => stock.optimize(plan, config),
        }
    }

    fn name(&self) -> &str {
        self.stock.name()
    }

    fn schema_check(&self) -> bool {
        self.stock.schema_check()
    }
}

/// The first three passes. They are one rule because no plan between them could run.
#[derive(Debug)]
struct GpuPlacement;

impl GpuPlacement {
    fn place(plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let options = GpuOptions::of(config);
        let estimator = Estimator::default();
        let tagged = tag::tag(&plan, config, &estimator);
        // Opening a GPU takes a while, which a session of small queries is spared.
        if !tagged.uses_device() {
            return Ok(plan);
        } else if options.is_opening()
            && !cold_start::waits_for_opening(&tagged, config, &estimator)
        {
            return Ok(Arc::new(ColdStartExec { input: plan, kernels: None }));
        }
        let Some(device) = options.device()? else { return Ok(plan) };
        convert::convert(&tagged, options.settings(device), config, &estimator)
    }
}

impl PhysicalOptimizerRule for GpuPlacement {
    fn optimize(&self, plan: Plan, config: &ConfigOptions) -> Result<Plan> {
        let options = GpuOptions::of(config);
        if !options.rewrites() || costs::too_few_rows(&plan, options).is_some() {
            return Ok(plan);
        }
        let placed = Self::place(plan, config)?;
        cpu_scans::note(&placed, options);
        Ok(placed)
    }

    fn name(&self) -> &str {
        "GpuPlacement"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
