//! What our rules cannot do, because DataFusion plans it without them: adding to `EXPLAIN`, making a
//! write all or nothing, telling caches of it, and giving an Arrow file one dictionary for each column.

use std::any::Any;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::sink::DataSinkExec;
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::replace_children_if_necessary;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use futures::{StreamExt, stream};

use crate::cache::{CachedTable, Planning, Writes, refuse_probe};
use crate::exec::with_one_dictionary;
use crate::files::all_or_nothing;
use crate::optimizer_rules::RUNTIME;
use crate::optimizer_rules::report::PlacementReport;
use crate::options::{Explaining, GpuOptions};
use crate::stock::{EpilogueExec, Plan};

/// Wraps the session's planner, if it has one of its own.
#[derive(Debug)]
pub(crate) struct GpuPlanner(Option<Arc<dyn QueryPlanner + Send + Sync>>);

impl GpuPlanner {
    pub fn install(mut builder: SessionStateBuilder) -> SessionStateBuilder {
        let planner = builder.query_planner();
        if !planner.as_deref().is_some_and(|planner| (planner as &dyn Any).is::<Self>()) {
            *planner = Some(Arc::new(Self(planner.take())));
        }
        builder
    }

    fn plan_statement<'a>(
        &'a self,
        plan: &'a LogicalPlan,
        session: &'a dyn Session,
    ) -> Planning<'a> {
        Box::pin(async move {
            refuse_probe(plan)?;
            // Some tables are changed while the statement is planned, and others when it runs.
            let writes = Writes::of(plan)?;
            let _planning =
                writes.clone().map(|writes| writes.in_progress(session.runtime_env().clone()));
            let mut planned = match plan {
                LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => {
                    self.explain(plan, session).await?
                }
                _ => self.plan(plan, session).await?,
            };
            let Some(writes) = writes else { return Ok(planned) };
            if writes_arrow_files(plan) && GpuOptions::of(session.config_options()).rewrites() {
                planned = planned.transform_up(sharing_dictionaries).data()?;
            }
            Ok(EpilogueExec::wrap(planned, move |write, task| {
                let running = writes.clone().in_progress(task.runtime_env());
                let counts = all_or_nothing(writes.stores(), &task, |task| write.execute(0, task))?;
                Ok(counts.inspect(move |_| running.invalidate()).boxed())
            }))
        })
    }

    async fn plan(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        match &self.0 {
            Some(planner) => planner.create_physical_plan(plan, session).await,
            None => DefaultPhysicalPlanner::default().create_physical_plan(plan, session).await,
        }
    }

    /// Adds the placement report as a last row.
    async fn explain(&self, plan: &LogicalPlan, session: &dyn Session) -> Result<Plan> {
        let Some(state) = session.as_any().downcast_ref::<SessionState>() else {
            return self.plan(plan, session).await;
        };
        let analyzes = matches!(plan, LogicalPlan::Analyze(_));
        let shown = Arc::default();
        let state =
            explaining(state.clone(), Explaining { analyzes, plan: Arc::downgrade(&shown) });
        let explain = self.plan(plan, &state).await?;
        let Some(planned) = shown.lock().take() else { return Ok(explain) };
        Ok(EpilogueExec::wrap(explain, move |explain, task| {
            let rows = explain.execute(0, task.clone())?;
            let (explain, planned) = (explain.clone(), planned.clone());
            let last_row = async move {
                // Only a plan that has run knows what ran again on the CPU.
                let shown = if analyzes { &explain } else { &planned };
                let report = PlacementReport::of(shown, task.session_config().options());
                let cells = ["gpu_placement".into(), report.to_string()];
                let cells = cells.map(|cell| Arc::new(StringArray::from(vec![cell])) as ArrayRef);
                Ok(RecordBatch::try_new(explain.schema(), cells.to_vec())?)
            };
            Ok(rows.chain(stream::once(last_row)).boxed())
        }))
    }
}

/// Returns `state` for planning a query that is to be shown.
pub(crate) fn explaining(mut state: SessionState, explaining: Explaining) -> SessionState {
    if let Some(options) = state.config_mut().options_mut().extensions.get_mut::<GpuOptions>() {
        options.explaining = Some(explaining);
    }
    state
}

fn writes_arrow_files(plan: &LogicalPlan) -> bool {
    let extension = match plan {
        LogicalPlan::Explain(_) | LogicalPlan::Analyze(_) => {
            return writes_arrow_files(plan.inputs()[0]);
        }
        LogicalPlan::Copy(copy) => Some(copy.file_type.get_ext()),
        LogicalPlan::Dml(statement) => {
            let table = CachedTable::original_if(&statement.target, |_| true)
                .or_else(|| source_as_provider(&statement.target).ok());
            table.and_then(|table| {
                Some(table.downcast_ref::<ListingTable>()?.options().format.get_ext())
            })
        }
        _ => None,
    };
    extension.is_some_and(|extension| extension == "arrow")
}

/// Gives a sink's input one dictionary for each column. The rows of a stock plan often have that,
/// where those that have been on the device, in this query or an earlier one, may not.
fn sharing_dictionaries(node: Plan) -> Result<Transformed<Plan>> {
    let Some(input) = node.downcast_ref().map(DataSinkExec::input) else {
        return Ok(Transformed::no(node));
    };
    let input = EpilogueExec::wrap(input.clone(), |input, task| {
        Ok(with_one_dictionary(input.execute(0, task.clone())?, input.schema(), task))
    });
    replace_children_if_necessary(node, vec![input]).map(Transformed::yes)
}

impl QueryPlanner for GpuPlanner {
    fn create_physical_plan<'a: 'f, 'b: 'f, 'c: 'f, 'f>(
        &'a self,
        plan: &'b LogicalPlan,
        session: &'c dyn Session,
    ) -> Planning<'f> {
        Box::pin(RUNTIME.scope(session.runtime_env().clone(), self.plan_statement(plan, session)))
    }
}
