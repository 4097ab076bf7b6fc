//! The ways to store a query's tables and to run it, none of which may change its answer.

use std::path::Path;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::error::Result;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use datafusion_cuda::{GpuCacheExt, PlacementReport, release_device_memory};
use datafusion_cuda_kernels::Tiers;
use fastrand::Rng;
use itertools::Itertools;

use super::Family;
use super::encoding::reencoded;
use super::files::write_parquet;
use super::query::Query;
use super::table::{Table, pick};
use crate::planned_view::PlannedView;
use crate::{Outcome, STOCK, optimised_again, session, set, set_tiers, test_tiers};

/// Views of all the rows of a table, which has the name `{}`.
const VIEWS: [&str; 5] = [
    "SELECT * FROM {}",
    "SELECT * FROM {} WHERE id % 2 = 0 UNION ALL SELECT * FROM {} WHERE id % 2 = 1",
    "SELECT * FROM {} ORDER BY id DESC LIMIT 1000000",
    "SELECT * FROM {} WHERE id IN (SELECT id + 0 FROM {})",
    "SELECT CAST(row_number() OVER (ORDER BY id) AS BIGINT) - 1 AS id, * EXCEPT (id) FROM {}",
];

/// The nodes of [`CpuOperator`].
const CPU_NODES: &str = "ProjectionExec,WindowAggExec,BoundedWindowAggExec,AggregateExec";

/// Reads all of a query's result on the CPU.
#[derive(Debug, Clone, Copy)]
enum CpuOperator {
    Projection,
    Window,
    Aggregate,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Repetition {
    Once,
    ExecutedTwice,
    OptimisedTwice,
    /// By a session that lacks our rules.
    OptimisedByStock,
    /// Cached tables leave the device between two runs, and may not have the room to come back.
    Evicted {
        has_room: bool,
    },
}

#[derive(Debug)]
pub struct Variation {
    /// The seed of the columns' encodings.
    encodings: Option<u64>,
    /// The seed of the Parquet writers' options.
    parquet: Option<u64>,
    /// Whether the left table is past the default `gpu.min_rows`.
    pub is_large: bool,
    view: Option<&'static str>,
    /// Whether the view is a provider that plans its query in `scan`.
    is_view_planned: bool,
    cached: &'static [&'static str],
    cpu_operator: Option<CpuOperator>,
    is_strict: bool,
    repetition: Repetition,
    /// Whether the query is named twice, so that its parts may share their rows.
    is_doubled: bool,
    /// Present if the cost rules place the work, with the `gpu.cold_start` of a first run.
    cold_start: Option<&'static str>,
    tiers: Tiers,
}

impl Variation {
    pub fn random(rng: &mut Rng, family: Family) -> Self {
        use Repetition::*;
        let evicted = Evicted { has_room: rng.bool() };
        let repetition = pick(
            rng,
            &[Once, Once, Once, Once, ExecutedTwice, OptimisedTwice, OptimisedByStock, evicted],
        );
        let is_cached = repetition == evicted;
        let operators = [CpuOperator::Projection, CpuOperator::Window, CpuOperator::Aggregate];
        let is_large = match family {
            Family::TopK => true,
            Family::Window | Family::Nested | Family::Band => false,
            _ => rng.u8(..24) == 0,
        };
        let parquet_share = match family {
            Family::TopK => 1.0,
            Family::Nested => 0.6,
            _ if is_large => 0.6,
            _ => 0.25,
        };
        let cold_start = (rng.u8(..6) == 0).then(|| pick(rng, &["auto", "cpu", "wait"]));
        Self {
            is_large,
            cold_start,
            encodings: (rng.u8(..4) == 0).then(|| rng.u64(..)),
            parquet: (rng.f64() < parquet_share).then(|| rng.u64(..)),
            view: (rng.u8(..4) == 0).then(|| pick(rng, &VIEWS)),
            is_view_planned: rng.bool(),
            cached: if is_cached { pick(rng, &[&["l"][..], &["l", "r"]]) } else { &[] },
            cpu_operator: (rng.u8(..4) == 0).then(|| pick(rng, &operators)),
            is_strict: rng.u8(..4) > 0 && cold_start.is_none(),
            repetition,
            is_doubled: rng.u8(..5) == 0,
            tiers: pick(rng, &[Tiers::General, Tiers::Fused, Tiers::Alternating]),
        }
    }

    /// Whether stock reads the tables in a form that it has faults of its own with.
    pub fn may_trip_stock(&self) -> bool {
        self.encodings.is_some() || self.parquet.is_some()
    }

    /// The table in its encodings, in memory or in files under `folder`.
    pub async fn store(&self, table: &Table, folder: &Path) -> Result<Arc<dyn TableProvider>> {
        let mut table = table.clone();
        if let Some(seed) = self.encodings {
            table.rows = reencoded(&table.rows, seed, self.parquet.is_some())?;
        }
        // Parquet has no form for some types.
        let write = |seed| write_parquet(&table, &mut Rng::with_seed(seed), folder);
        if self.parquet.is_none_or(|seed| write(seed).is_err()) {
            return table.in_memory();
        }
        let (ctx, path) = (session(STOCK)?, format!("{}/", folder.display()));
        ctx.register_parquet("files", path, ParquetReadOptions::default()).await?;
        ctx.table_provider("files").await
    }

    /// Registers `table` as `name`, or a view of it.
    pub async fn register(
        &self,
        ctx: &SessionContext,
        name: &str,
        mut table: Arc<dyn TableProvider>,
        is_oracle: bool,
    ) -> Result<()> {
        if let Some(view) = self.view {
            let base = format!("base_{name}");
            ctx.register_table(&base, table)?;
            let frame = ctx.sql(&view.replace("{}", &base)).await?;
            let is_planned = self.is_view_planned && !is_oracle;
            table = if is_planned { PlannedView::of(frame) } else { frame.into_view() };
        }
        ctx.register_table(name, table).map(drop)
    }

    pub fn cache_left(&mut self) {
        if !self.is_cached() {
            self.cached = &["l"];
        }
    }

    pub fn is_cached(&self) -> bool {
        !self.cached.is_empty()
    }

    /// `query` under the CPU operator if there is one, or else perhaps in a union with itself.
    pub async fn wrap(&self, query: Query, stock: &SessionContext) -> Query {
        let Ok(frame) = stock.sql(&query.sql).await else { return query };
        let columns =
            (0..frame.schema().fields().len()).map(|index| format!("q{index}")).join(", ");
        // Stock pushes a window's sort below a bare OFFSET, and is then no oracle.
        let is_bare_offset = query.sql.contains("OFFSET") && !query.sql.contains("LIMIT");
        let limit = if is_bare_offset { " LIMIT 1000000" } else { "" };
        let from = format!("FROM ({}{limit}) AS q({columns})", query.sql);
        let sql = match self.cpu_operator {
            None if self.is_doubled && !query.is_ordered => {
                format!("SELECT * {from} UNION ALL SELECT * {from}")
            }
            None => return query,
            Some(CpuOperator::Projection) => format!(
                "SELECT *, encode(digest(CAST(q0 IS NULL AS VARCHAR), 'blake3'), 'hex') {from}"
            ),
            Some(CpuOperator::Window) => {
                format!("SELECT *, bit_xor(CAST(q0 IS NULL AS INT)) OVER (PARTITION BY q0) {from}")
            }
            Some(CpuOperator::Aggregate) => format!(
                "SELECT *, count(*), approx_percentile_cont_with_weight(CAST(q0 IS NULL AS INT), 1, 0.5) {from} GROUP BY {columns}"
            ),
        };
        Query { sql, is_ordered: false }
    }

    /// Runs `sql` on a device, and gives the outcome of each run.
    pub async fn run(&self, ctx: &SessionContext, sql: &str) -> Result<Vec<Outcome>> {
        let tiers = test_tiers().or(Some(self.tiers));
        set_tiers(ctx, tiers);
        for table in self.cached {
            ctx.cache_table(*table).await?;
        }
        set(ctx, "gpu.strict", self.is_strict)?;
        if self.cpu_operator.is_some() {
            set(ctx, "gpu.allow_cpu", format!("{CPU_NODES},DataSourceExec"))?;
        }
        let mut outcomes = Vec::new();
        if let Some(cold_start) = self.cold_start {
            set(ctx, "gpu.min_rows", if self.is_large { 100_000 } else { 1 })?;
            set(ctx, "gpu.cold_start", cold_start)?;
            set_tiers(ctx, None);
            outcomes.push(Outcome::of(ctx.sql(sql).await?).await?);
            set_tiers(ctx, tiers);
            // The next run finds the kernels that this one started, in any state.
            set(ctx, "gpu.cold_start", "wait")?;
        }
        let plan = ctx.sql(sql).await?.create_physical_plan().await?;
        let plan = match self.repetition {
            Repetition::OptimisedTwice => optimised_again(plan, ctx)?,
            Repetition::OptimisedByStock => {
                optimised_again(plan, &SessionContext::new_with_config(ctx.copied_config()))?
            }
            _ => plan,
        };
        outcomes.push(Outcome::of_plan(plan.clone(), ctx.task_ctx()).await?);
        match self.repetition {
            Repetition::ExecutedTwice => {
                // Stock's own nodes must be reset before they run again.
                let report = PlacementReport::of(&plan, ctx.copied_config().options());
                let is_all_ours = report.cpu_nodes().is_empty() && report.device_node_count() > 0;
                let plan = if is_all_ours { plan } else { reset_plan_states(plan)? };
                outcomes.push(Outcome::of_plan(plan, ctx.task_ctx()).await?);
            }
            Repetition::Evicted { has_room } => {
                release_device_memory();
                set(ctx, "gpu.memory_limit", if has_room { "none" } else { "128K" })?;
                outcomes.push(Outcome::of(ctx.sql(sql).await?).await?);
            }
            _ => {}
        }
        if self.parquet.is_some_and(|seed| seed % 4 == 0) {
            // These read the files, load their columns, and find them resident.
            set(ctx, "gpu.auto_cache", true)?;
            for _ in 0..3 {
                outcomes.push(Outcome::of(ctx.sql(sql).await?).await?);
            }
        }
        Ok(outcomes)
    }
}
