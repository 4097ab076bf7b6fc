//! Runs SQL as DataFusion's own test runner does, and notes what each query was made of.

use std::sync::{Arc, Mutex};

use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::logical_expr::{Distinct, LogicalPlan};
use datafusion::physical_plan::{ExecutionPlan, common, execute_stream};
use datafusion::prelude::SessionContext;
use datafusion_cuda::PlacementReport;
use datafusion_sqllogictest::{
    DFColumnType, DFOutput, DFSqlLogicTestError, convert_batches, convert_schema_to_types,
};
use futures::future::BoxFuture;
use sqllogictest::{AsyncDB, DBOutput};

/// Stock's nodes for filter, projection, hash aggregate, hash join, sort and window.
const OUR_OPERATORS: [&str; 8] = [
    "FilterExec",
    "ProjectionExec",
    "AggregateExec",
    "HashJoinExec",
    "SortExec",
    "SortExec(TopK)",
    "WindowAggExec",
    "BoundedWindowAggExec",
];

pub(super) struct Planned {
    pub report: PlacementReport,
    pub is_ordered: bool,
    pub has_our_operators: bool,
}

#[derive(Clone)]
pub(super) struct Engine {
    pub ctx: SessionContext,
    pub is_spark: bool,
    pub planned: Arc<Mutex<Option<Planned>>>,
}

impl Engine {
    fn answer<'a>(&'a self, sql: &'a str) -> BoxFuture<'a, Result<DFOutput, DFSqlLogicTestError>> {
        Box::pin(async move {
            let frame = self.ctx.sql(sql).await?;
            let (task, logical) = (Arc::new(frame.task_ctx()), frame.logical_plan().clone());
            let plan: Arc<dyn ExecutionPlan> = frame.create_physical_plan().await?;
            *self.planned.lock().unwrap() = Some(Planned {
                report: PlacementReport::of(&plan, task.session_config().options()),
                is_ordered: is_ordered(&logical),
                has_our_operators: plan.exists(|node| Ok(OUR_OPERATORS.contains(&node.name())))?,
            });
            let (schema, stream) = (plan.schema(), execute_stream(plan, task)?);
            let types = convert_schema_to_types(stream.schema().fields());
            let rows = convert_batches(&schema, common::collect(stream).await?, self.is_spark)?;
            Ok(match rows.is_empty() && types.is_empty() {
                true => DBOutput::StatementComplete(0),
                false => DBOutput::Rows { types, rows },
            })
        })
    }

    /// Of the last statement, if it got that far.
    pub fn take_planned(&self) -> Option<Planned> {
        self.planned.lock().unwrap().take()
    }
}

fn is_ordered(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Sort(_) => true,
        LogicalPlan::Distinct(Distinct::On(distinct)) => distinct.sort_expr.is_some(),
        LogicalPlan::Projection(_) | LogicalPlan::Limit(_) => is_ordered(plan.inputs()[0]),
        _ => false,
    }
}

// Written out, as under `async_trait` rustc takes a minute to show that a session is `Send`.
impl AsyncDB for Engine {
    type Error = DFSqlLogicTestError;
    type ColumnType = DFColumnType;

    fn run<'a: 'f, 'b: 'f, 'f>(
        &'a mut self,
        sql: &'b str,
    ) -> BoxFuture<'f, Result<DFOutput, Self::Error>> {
        self.answer(sql)
    }

    fn engine_name(&self) -> &str {
        "DataFusion"
    }

    fn shutdown<'a: 'f, 'f>(&'a mut self) -> BoxFuture<'f, ()> {
        Box::pin(std::future::ready(()))
    }
}
