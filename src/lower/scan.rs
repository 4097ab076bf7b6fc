//! Work on rows that DataFusion does inside a file scan, where a plan does not show it as a node.
//!
//! For Parquet, the device takes that work out again: the scan becomes a filter and a projection over
//! one that only reads. This is the only way on a cluster, whose scheduler has stock's rules.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileScanConfig, FileScanConfigBuilder, FileSource, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::functions::core::input_file_name::InputFileNameFunc;
use datafusion::physical_expr::expressions::{CastExpr, Column, DynamicFilterPhysicalExpr, lit};
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_expr::{
    PhysicalExprRef, ScalarFunctionExpr, conjunction_opt, split_conjunction,
};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::projection::ProjectionExec;

use super::expr::constant;
use super::{Lowering, list, named};
use crate::Reason;
use crate::exec::Filter;
use crate::reason::Code;

pub(crate) fn file_scan(node: &Arc<dyn ExecutionPlan>) -> Option<&FileScanConfig> {
    node.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

pub(crate) fn is_file_scan(node: &Arc<dyn ExecutionPlan>) -> bool {
    file_scan(node).is_some()
}

pub(crate) fn parquet_scan(
    node: &Arc<dyn ExecutionPlan>,
) -> Option<(&FileScanConfig, &ParquetSource)> {
    let config = file_scan(node)?;
    Some((config, config.file_source().downcast_ref()?))
}

/// Returns the column that `expr` is, or is a field of, and the names of the structs' fields that lead there.
pub(crate) fn field_path<'a>(
    expr: &'a PhysicalExprRef,
    schema: &Schema,
) -> Option<(usize, Vec<&'a str>)> {
    if let Some(column) = expr.downcast_ref::<Column>() {
        return Some((column.index(), Vec::new()));
    }
    let call = ScalarFunctionExpr::try_downcast_func::<GetFieldFunc>(expr.as_ref())?;
    let (parent, names) = call.args().split_first()?;
    let ((root, mut path), mut data_type) =
        (field_path(parent, schema)?, parent.data_type(schema).ok()?);
    for name in names {
        let (DataType::Struct(fields), name) = (&data_type, constant(name)?.try_as_str()??) else {
            return None;
        };
        data_type = fields.find(name)?.1.data_type().clone();
        path.push(name);
    }
    Some((root, path))
}

/// Whether it is a column, a field of a struct, the file's name or the row's place in the file. DataFusion
/// gives the last as a cast of a virtual column.
pub(crate) fn is_read(expr: &PhysicalExprRef, schema: &TableSchema) -> bool {
    let is_virtual = |expr: &PhysicalExprRef| {
        let name = expr.downcast_ref().map(Column::name);
        schema.virtual_columns().iter().any(|field| Some(field.name().as_str()) == name)
    };
    field_path(expr, schema.table_schema()).is_some()
        || ScalarFunctionExpr::try_downcast_func::<InputFileNameFunc>(expr.as_ref()).is_some()
        || expr.downcast_ref().map(CastExpr::expr).is_some_and(is_virtual)
}

fn computed_columns(source: &dyn FileSource) -> impl Iterator<Item = &PhysicalExprRef> {
    let columns = source.projection().into_iter().flat_map(|projection| projection.iter());
    columns.map(|column| &column.expr).filter(|expr| !is_read(expr, source.table_schema()))
}

/// Returns the predicate by which a scan drops rows, and not only row groups and pages.
fn row_filter(source: &dyn FileSource) -> Option<PhysicalExprRef> {
    let options = source.downcast_ref::<ParquetSource>()?.table_parquet_options();
    source.filter().filter(|_| options.global.pushdown_filters)
}

/// Empty if the node only reads.
pub(crate) fn work_inside_scan(node: &Arc<dyn ExecutionPlan>) -> Vec<Reason> {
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
pub(super) fn can_unfold(node: &Arc<dyn ExecutionPlan>) -> bool {
    parquet_scan(node).is_some_and(|(_, source)| {
        // A source does not show its key factory, so a new one would lack it.
        source.table_parquet_options().crypto.factory_id.is_none()
            && (computed_columns(source).next().is_some() || row_filter(source).is_some())
    })
}

impl Lowering {
    /// Returns the work inside a scan that [can unfold](can_unfold), and the scan that it then reads from.
    pub(super) fn unfold(
        &mut self,
        node: &Arc<dyn ExecutionPlan>,
    ) -> Option<(Filter, Arc<dyn ExecutionPlan>)> {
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
        let scan = only_reading(config, source, reads.columns, source.filter()).ok()?;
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
                        .map_or_else(|| part.to_string(), |own: &Column| own.name().into());
                    self.columns.push(ProjectionExpr::new(part, name));
                    self.columns.len() - 1
                });
            let column = Arc::new(Column::new(&self.columns[index].alias, index));
            Ok(Transformed::new(column as _, true, TreeNodeRecursion::Jump))
        };
        expr.transform_down(replace).data()
    }
}

/// Returns a Parquet scan that only reads, with only some of its columns.
pub(crate) fn scan_of_columns(
    scan: &Arc<dyn ExecutionPlan>,
    columns: &[usize],
) -> Result<Arc<dyn ExecutionPlan>> {
    let (config, source) = parquet_scan(scan).expect("it was checked");
    only_reading(config, source, chosen(source, columns), source.filter()).map(built)
}

/// Like [`scan_of_columns`], for the rows that one file's access plan names.
pub(crate) fn scan_of_file(
    scan: &Arc<dyn ExecutionPlan>,
    columns: &[usize],
    file: PartitionedFile,
) -> Result<Arc<dyn ExecutionPlan>> {
    let (config, source) = parquet_scan(scan).expect("it was checked");
    // It prunes nothing, but without a predicate DataFusion may not call the scan's adapters.
    let whole = only_reading(config, source, chosen(source, columns), Some(lit(true)))?;
    let one = whole.with_file_groups(vec![vec![file].into()]).with_output_partitioning(None);
    Ok(built(one.with_limit(None)))
}

/// Returns a scan of one of the partitions of a file scan.
pub(crate) fn scan_of_partition(
    scan: &Arc<dyn ExecutionPlan>,
    index: usize,
) -> Arc<dyn ExecutionPlan> {
    let config = file_scan(scan).expect("it was checked");
    let files = vec![config.file_groups[index].clone()];
    built(
        FileScanConfigBuilder::from(config.clone())
            .with_file_groups(files)
            .with_output_partitioning(None),
    )
}

fn chosen(source: &ParquetSource, columns: &[usize]) -> Vec<ProjectionExpr> {
    let all = source.projection().expect("a Parquet source has one").as_ref();
    columns.iter().map(|&index| all[index].clone()).collect()
}

fn built(scan: FileScanConfigBuilder) -> Arc<dyn ExecutionPlan> {
    DataSourceExec::from_data_source(scan.build())
}

/// Returns a scan of the same files that gives `columns`, and uses `predicate` only to prune.
fn only_reading(
    config: &FileScanConfig,
    source: &ParquetSource,
    columns: Vec<ProjectionExpr>,
    predicate: Option<PhysicalExprRef>,
) -> Result<FileScanConfigBuilder> {
    let options = source.table_parquet_options();
    let mut plain = ParquetSource::new(source.table_schema().clone())
        .with_table_parquet_options(options.clone())
        .with_pushdown_filters(false);
    if let Some(factory) = source.parquet_file_reader_factory() {
        plain = plain.with_parquet_file_reader_factory(factory.clone());
    }
    if let Some(predicate) = predicate {
        plain = plain.with_predicate(predicate);
    }
    let source = plain.try_pushdown_projection(&ProjectionExprs::new(columns))?;
    let source = source.ok_or_else(|| internal_datafusion_err!("Parquet refused a projection"))?;
    Ok(FileScanConfigBuilder::from(config.clone()).with_source(source))
}
