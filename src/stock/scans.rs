//! Reads DataFusion's file scans, and builds variants of them.

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::internal_datafusion_err;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    FileScanConfig, FileScanConfigBuilder, FileSource, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::functions::core::input_file_name::InputFileNameFunc;
use datafusion::physical_expr::expressions::{CastExpr, Column};
use datafusion::physical_expr::projection::{ProjectionExpr, ProjectionExprs};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};

use super::{Plan, constant};

pub(crate) fn file_scan(node: &Plan) -> Option<&FileScanConfig> {
    node.downcast_ref::<DataSourceExec>()?.data_source().downcast_ref()
}

pub(crate) fn is_file_scan(node: &Plan) -> bool {
    file_scan(node).is_some()
}

pub(crate) fn parquet_scan(node: &Plan) -> Option<(&FileScanConfig, &ParquetSource)> {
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

pub(crate) fn computed_columns(source: &dyn FileSource) -> impl Iterator<Item = &PhysicalExprRef> {
    let columns = source.projection().into_iter().flat_map(|projection| projection.iter());
    columns.map(|column| &column.expr).filter(|expr| !is_read(expr, source.table_schema()))
}

/// Returns the predicate by which a scan drops rows, and not only row groups and pages.
pub(crate) fn row_filter(source: &dyn FileSource) -> Option<PhysicalExprRef> {
    let options = source.downcast_ref::<ParquetSource>()?.table_parquet_options();
    source.filter().filter(|_| options.global.pushdown_filters)
}

/// Returns a Parquet scan that only reads, with only some of its columns.
pub(crate) fn scan_of_columns(scan: &Plan, columns: &[usize]) -> Result<Plan> {
    let (config, source) = parquet_scan(scan).expect("it was checked");
    let all = source.projection().expect("a Parquet source has one").as_ref();
    only_reading(config, source, columns.iter().map(|&index| all[index].clone()).collect())
        .map(built)
}

/// Returns a scan of one of the partitions of a file scan.
pub(crate) fn scan_of_partition(scan: &Plan, index: usize) -> Plan {
    scan_of_files(
        scan,
        vec![file_scan(scan).expect("it was checked").file_groups[index].files().to_vec()],
    )
}

/// Returns a file scan with these files in each partition.
pub(crate) fn scan_of_files(scan: &Plan, partitions: Vec<Vec<PartitionedFile>>) -> Plan {
    let config = FileScanConfigBuilder::from(file_scan(scan).expect("it was checked").clone());
    built(
        config
            .with_file_groups(partitions.into_iter().map(Into::into).collect())
            .with_output_partitioning(None),
    )
}

pub(crate) fn built(scan: FileScanConfigBuilder) -> Plan {
    DataSourceExec::from_data_source(scan.build())
}

/// Returns a scan of the same files that gives `columns`, and uses its predicate only to prune.
pub(crate) fn only_reading(
    config: &FileScanConfig,
    source: &ParquetSource,
    columns: Vec<ProjectionExpr>,
) -> Result<FileScanConfigBuilder> {
    let options = source.table_parquet_options();
    let mut plain = ParquetSource::new(source.table_schema().clone())
        .with_table_parquet_options(options.clone())
        .with_pushdown_filters(false);
    if let Some(factory) = source.parquet_file_reader_factory() {
        plain = plain.with_parquet_file_reader_factory(factory.clone());
    }
    if let Some(predicate) = source.filter() {
        plain = plain.with_predicate(predicate);
    }
    let source = plain.try_pushdown_projection(&ProjectionExprs::new(columns))?;
    let source = source.ok_or_else(|| internal_datafusion_err!("Parquet refused a projection"))?;
    Ok(FileScanConfigBuilder::from(config.clone()).with_source(source))
}
