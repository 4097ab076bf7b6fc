//! Rewrites `f(x) FILTER (WHERE c) OVER w` as `f(CASE WHEN c THEN x END) OVER w`, which is the same
//! for an aggregate that skips nulls. This is a logical rule, as a physical plan hides the filter.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{Expr, LogicalPlan, WindowFunctionDefinition, when};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};

use crate::lower::window_aggregate;
use crate::options::GpuOptions;

#[derive(Debug)]
pub(super) struct GpuWindowFilters;

impl OptimizerRule for GpuWindowFilters {
    fn name(&self) -> &str {
        "gpu_window_filters"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(
        &self,
        plan: LogicalPlan,
        config: &dyn OptimizerConfig,
    ) -> Result<Transformed<LogicalPlan>> {
        if !matches!(plan, LogicalPlan::Window(_)) || !GpuOptions::of(&config.options()).rewrites()
        {
            return Ok(Transformed::no(plan));
        }
        let names = NamePreserver::new(&plan);
        plan.map_expressions(|expr| {
            let name = names.save(&expr);
            Ok(expr.transform_down(fold_filter)?.update_data(|expr| name.restore(expr)))
        })
    }
}

fn fold_filter(mut expr: Expr) -> Result<Transformed<Expr>> {
    if let Expr::WindowFunction(call) = &mut expr
        && let WindowFunctionDefinition::AggregateUDF(function) = &call.fun
        && window_aggregate(function).is_some()
        && let [argument, ..] = call.params.args.as_mut_slice()
        && let Some(filter) = call.params.filter.take()
    {
        *argument = when(*filter, argument.clone()).end()?;
        return Ok(Transformed::yes(expr));
    }
    Ok(Transformed::no(expr))
}
