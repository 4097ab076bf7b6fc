//! Work on rows that DataFusion does inside a file scan, where a plan does not show it as a node.
//!
//! For Parquet, the device takes that work out again: the scan becomes a filter and a projection over
//! one that only reads. This is the only way on a cluster, whose scheduler has stock's rules.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::physical_plan::FileSource;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::{Column, DynamicFilterPhysicalExpr};
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_expr::{PhysicalExprRef, conjunction_opt, split_conjunction};
use datafusion::physical_plan::projection::ProjectionExec;

use super::{Lowering, list, named};
use crate::plan::Filter;
use crate::reason::{Code, Reason};
use crate::stock::{
    Plan, built, computed_columns, file_scan, is_read, only_reading, parquet_scan, row_filter,
};

/// Empty if the node only reads.
pub(crate) fn work_inside_scan(node: &Plan) -> Vec<Reason> {
    let Some(source) = file_scan(node).map(|config| config.file_source().as_ref()) else {
        return Vec::new();
    };
    let (mut lowering, schema) = (Lowering::default(), source.table_schema().table_schema());
    for expr in computed_columns(source) {
        lowering
            .reasons
            .push(Reason::new(Code::HiddenWork, "the scan computes a column").within(expr));
        lowering.expr(expr, schema);
    }
    if let Some(filter) = row_filter(source) {
        lowering
            .reasons
            .push(Reason::new(Code::ScanFilter, "the scan filters rows").within(&filter));
        lowering.predicate(&filter, schema);
    }
    lowering.finish(Some(())).err().unwrap_or_default()
}

/// Whether it is a Parquet scan that has work inside, and that can be built again without it.
pub(super) fn can_unfold(node: &Plan) -> bool {
    parquet_scan(node).is_some_and(|(_, source)| {
        // A source does not show its key factory, so a new one would lack it.
        source.table_parquet_options().crypto.factory_id.is_none()
            && (computed_columns(source).next().is_some() || row_filter(source).is_some())
    })
}

impl Lowering {
    /// Returns the work inside a scan that [can unfold](can_unfold), and the scan that it then reads from.
    pub(super) fn unfold(&mut self, node: &Plan) -> Option<(Filter, Plan)> {
        let (config, source) = parquet_scan(node)?;
        let mut reads = Reads { schema: source.table_schema(), columns: Vec::new() };
        let filter = row_filter(source);
        let tests = filter
            .iter()
            .flat_map(split_conjunction)
            .filter(|test| !test.is::<DynamicFilterPhysicalExpr>());
        let predicate =
            conjunction_opt(tests.cloned()).map(|all| reads.above(all)).transpose().ok()?;
        let columns = source.projection()?.clone().try_map_exprs(|expr| reads.above(expr)).ok()?;
        let scan = only_reading(config, source, reads.columns).ok()?;
        // A limit counts the rows that pass the filter.
        let scan = built(scan.with_limit(config.limit.filter(|_| filter.is_none())));

        let schema = scan.schema();
        let details = vec![
            ("predicate", predicate.as_ref().map(ToString::to_string).unwrap_or_default()),
            ("expr", list(columns.iter().map(|column| named(&column.expr, &column.alias)))),
        ];
        let predicate = predicate.map(|predicate| self.predicate(&predicate, &schema));
        let columns = columns.iter().map(|column| self.expr(&column.expr, &schema)).collect();
        Some((Filter { predicate, columns, details }, scan))
    }
}

/// Splits a projection that computes with fields of structs. Returns one that only takes columns and fields,
/// which a scan can do by reading fewer leaves, and the rest of the work over that.
pub(crate) fn reading_fields_first(
    projection: &ProjectionExec,
) -> Option<(ProjectionExec, ProjectionExprs)> {
    let schema = TableSchema::from(projection.input().schema());
    let mut reads = Reads { schema: &schema, columns: Vec::new() };
    let rest = projection.projection_expr().clone().try_map_exprs(|expr| reads.above(expr)).ok()?;
    reads.columns.iter().any(|column| !column.expr.is::<Column>()).then_some(())?;
    Some((ProjectionExec::try_new(reads.columns, projection.input().clone()).ok()?, rest))
}

/// Collects what some expressions read from a table.
struct Reads<'a> {
    schema: &'a TableSchema,
    columns: Vec<ProjectionExpr>,
}

impl Reads<'_> {
    /// Returns `expr` over the output of a scan that has these columns.
    fn above(&mut self, expr: PhysicalExprRef) -> Result<PhysicalExprRef> {
        let replace = |part: PhysicalExprRef| {
            if !is_read(&part, self.schema) {
                return Ok(Transformed::no(part));
            }
            let index =
                self.columns.iter().position(|column| *column.expr == *part).unwrap_or_else(|| {
                    let name = part
                        .downcast_ref()
                        .map_or_else(|| part.to_string(), |column: &Column| column.name().into());
                    self.columns.push(ProjectionExpr::new(part, name));
                    self.columns.len() - 1
                });
            let column = Arc::new(Column::new(&self.columns[index].alias, index));
            Ok(Transformed::new(column as _, true, TreeNodeRecursion::Jump))
        };
        expr.transform_down(replace).data()
    }
}
