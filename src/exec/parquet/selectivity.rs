//! Guesses whether the filter above a scan drops so many rows that the other columns are better
//! decoded for the survivors alone.

use std::sync::Arc;

use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, DynamicFilterPhysicalExpr, InListExpr, IsNullExpr, LikeExpr,
};
use datafusion::physical_expr::intervals::utils::check_support;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_expr::{PhysicalExprRef, conjunction, split_conjunction};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion_cuda_kernels::ParquetColumn;
use itertools::Itertools;

use crate::exec::runtime_filter::RuntimeFilter;

/// Decoding one row on its own costs about four times its share of decoding them all.
const MAX_SELECTIVITY: f64 = 0.25;

/// The key of a join is decoded twice, for its runtime filter and for its probe.
const MAX_RUNTIME_SELECTIVITY: f64 = MAX_SELECTIVITY / 2.0;
/// The share of rows that a test for some values is taken to pass. It is DataFusion's default too.
const MATCH_SELECTIVITY: f64 = 0.2;

/// Returns, for each column of `scan`, whether few rows get past `predicate` to need it.
pub(super) fn late_columns(
    scan: &Arc<dyn ExecutionPlan>,
    predicate: Option<PhysicalExprRef>,
) -> Vec<bool> {
    let schema = scan.schema();
    let tests = predicate.iter().flat_map(split_conjunction);
    let tests = tests.filter(|test| !test.is::<DynamicFilterPhysicalExpr>());
    let tests =
        tests.filter_map(|test| reassign_expr_columns(test.clone(), &schema).ok()).collect_vec();
    let mut is_late = vec![true; schema.fields().len()];
    tests.iter().flat_map(collect_columns).for_each(|column| is_late[column.index()] = false);

    let (ranges, others): (Vec<_>, Vec<_>) =
        tests.into_iter().partition(|test| check_support(test, &schema));
    let share = others.iter().map(match_selectivity).product::<f64>();
    if share > MAX_SELECTIVITY
        && share * range_selectivity(scan, ranges).unwrap_or(1.0) > MAX_SELECTIVITY
    {
        is_late.fill(false);
    }
    is_late
}

/// Returns the columns as they are read once `filters` have come before the scan's own predicate.
pub(super) fn after_runtime_filters(
    columns: &[ParquetColumn],
    filters: &[RuntimeFilter],
) -> Vec<ParquetColumn> {
    let (mut share, mut early) = (1.0, Vec::new());
    for filter in filters {
        early.extend((share > MAX_RUNTIME_SELECTIVITY).then_some(filter.column));
        share *= filter.selectivity;
    }
    let column = |(index, column): (usize, &ParquetColumn)| ParquetColumn {
        is_read_late: !early.contains(&index)
            && (column.is_read_late || share <= MAX_RUNTIME_SELECTIVITY),
        ..column.clone()
    };
    columns.iter().enumerate().map(column).collect()
}

fn match_selectivity(test: &PhysicalExprRef) -> f64 {
    let is_match = test.is::<IsNullExpr>()
        || test.downcast_ref().map(BinaryExpr::op) == Some(&Operator::Eq)
        || test.downcast_ref().map(InListExpr::negated) == Some(false)
        || test.downcast_ref().map(LikeExpr::negated) == Some(false);
    if is_match { MATCH_SELECTIVITY } else { 1.0 }
}

/// Asks DataFusion, which compares the tests with the columns' ranges.
fn range_selectivity(scan: &Arc<dyn ExecutionPlan>, tests: Vec<PhysicalExprRef>) -> Option<f64> {
    let rows = |plan: &dyn ExecutionPlan| {
        let statistics = StatisticsContext::new().compute(plan, &StatisticsArgs::new()).ok()?;
        statistics.num_rows.get_value().map(|&rows| rows as f64)
    };
    tests.first()?;
    Some(rows(&FilterExec::try_new(conjunction(tests), scan.clone()).ok()?)? / rows(scan.as_ref())?)
}
