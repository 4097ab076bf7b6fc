//! Plans with nodes that are neither DataFusion's nor ours.

use std::fmt;
use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{binary, col, lit};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties, displayable,
};
use datafusion_cuda_sqllogic::optimised_again;

use super::*;

type Plan = Arc<dyn ExecutionPlan>;

/// It passes its input's rows on. A fussy one takes no other input, as a Delta scan with deletion vectors.
#[derive(Debug)]
struct ForeignExec {
    input: Plan,
    is_fussy: bool,
}

impl DisplayAs for ForeignExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for ForeignExec {
    fn name(&self) -> &str {
        "ForeignExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn benefits_from_input_partitioning(&self) -> Vec<bool> {
        vec![false]
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&PhysicalExprRef) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(self: Arc<Self>, mut inputs: Vec<Plan>) -> Result<Plan> {
        let text = |plan: &Plan| displayable(plan.as_ref()).indent(false).to_string();
        if self.is_fussy
            && (inputs[0].name() != self.input.name() || text(&inputs[0]) != text(&self.input))
        {
            return plan_err!("an unsupported input:\n{}", text(&inputs[0]));
        }
        Ok(Arc::new(Self { input: inputs.remove(0), is_fussy: self.is_fussy }))
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, task)
    }
}

/// Filters and doubles the rows of a foreign node, which reads the stock plan of `below`.
async fn above_foreign(below: &str, is_fussy: bool, is_strict: bool) -> Result<Outcome> {
    let (ctx, folder) = (session(&test_device()).unwrap(), tempfile::tempdir().unwrap());
    let path = folder.path().join("p.parquet").display().to_string();
    set(&ctx, "datafusion.execution.target_partitions", 1).unwrap();
    on_stock(&ctx, &format!("COPY (SELECT value AS i FROM range(10)) TO '{path}'")).await;
    ctx.register_parquet("p", path, Default::default()).await.unwrap();
    set(&ctx, "gpu.enabled", false).unwrap();
    let input = ctx.sql(below).await?.create_physical_plan().await?;
    set(&ctx, "gpu.enabled", true).unwrap();
    set(&ctx, "gpu.strict", is_strict).unwrap();

    let (schema, foreign) = (input.schema(), Arc::new(ForeignExec { input, is_fussy }));
    let of_i = |op, by: i64| binary(col("i", &schema).unwrap(), op, lit(by), &schema).unwrap();
    let filter = Arc::new(FilterExec::try_new(of_i(Operator::Gt, 8), foreign)?);
    let plan =
        Arc::new(ProjectionExec::try_new([(of_i(Operator::Multiply, 2), "twice".into())], filter)?);
    let outcome =
        Outcome::of_plan(optimised_again(plan, &ctx)?, ctx.task_ctx()).await?.on_device()?;
    assert_eq!(outcome.rows()?, [["18"]]);
    Ok(outcome)
}

fn below_foreign(outcome: &Outcome) -> Vec<String> {
    node_names(outcome).into_iter().skip_while(|name| name != "ForeignExec").skip(1).collect()
}

#[tokio::test]
async fn a_providers_own_nodes_are_a_source_even_in_strict_mode() {
    for is_fussy in [false, true] {
        let outcome = above_foreign("SELECT i FROM p", is_fussy, true).await.unwrap();
        assert_eq!(below_foreign(&outcome), ["DataSourceExec"]);
    }
}

#[tokio::test]
async fn an_island_goes_below_a_foreign_node_only_if_that_accepts_it() {
    let below = "SELECT DISTINCT i FROM p";
    let refusing = above_foreign(below, true, true).await.unwrap();
    assert_eq!(below_foreign(&refusing), ["AggregateExec", "DataSourceExec"]);
    let accepting = above_foreign(below, false, false).await.unwrap();
    assert_eq!(below_foreign(&accepting)[0], "DeviceToHostExec");
    let error = above_foreign(below, false, true).await.err().unwrap().to_string();
    assert!(error.contains("there is no ForeignExec on the device"), "{error}");
}
