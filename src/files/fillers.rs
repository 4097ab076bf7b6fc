//! Makes a required field of a null struct null.
//!
//! The `parquet` crate leaves an arbitrary value there, a *filler*, and DataFusion takes a field
//! without a look at its struct.

use std::fmt;
use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, StructArray, make_array,
};
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::datasource::physical_plan::FileScanConfig;
use datafusion::error::Result;
use datafusion::logical_expr::ColumnarValue;
use datafusion::physical_expr::expressions::CastExpr;
use datafusion::physical_expr::{PhysicalExpr, PhysicalExprRef};
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, PhysicalExprAdapter, PhysicalExprAdapterFactory,
};
use datafusion_cuda_kernels::item_of;
use itertools::Itertools;

use crate::stock::field_path;

type Adapters = Arc<dyn PhysicalExprAdapterFactory>;

/// Returns adapters that do what `inner` or DataFusion's do, and then remove the fillers.
pub(super) fn removing_fillers(inner: Option<Adapters>) -> Adapters {
    // Scans can share their rows only if they have the very same adapters.
    static DEFAULT: LazyLock<Adapters> =
        LazyLock::new(|| Arc::new(Factory(Arc::new(DefaultPhysicalExprAdapterFactory))));
    inner.map_or_else(|| DEFAULT.clone(), |inner| Arc::new(Factory(inner)))
}

/// Returns whether a scan's provider adapts its columns to each file in a way of its own.
pub(super) fn has_own_adapters(scan: &FileScanConfig) -> bool {
    scan.expr_adapter_factory.as_ref().is_some_and(|own| !Arc::ptr_eq(own, &removing_fillers(None)))
}

/// Returns `expr` as it was before it was adapted here, for a reader that removes fillers itself.
pub(crate) fn past_fillers(expr: PhysicalExprRef) -> Result<PhysicalExprRef> {
    let unwrap = |part: PhysicalExprRef| {
        let inner = part.downcast_ref::<WithoutFillers>().map(|wrapper| wrapper.0.clone());
        Ok(inner.map_or(Transformed::no(part), Transformed::yes))
    };
    expr.transform_up(unwrap).data()
}

/// Returns `batch` with each field null wherever its struct is.
pub(crate) fn without_fillers(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    let columns = batch.columns().iter().map(masked).try_collect()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(batch.schema(), columns, &options)
}

fn masked(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let data = array.to_data();
    let Some(fields) = array.as_struct_opt() else {
        let [elements] = data.child_data() else { return Ok(array.clone()) };
        let elements = masked(&make_array(elements.clone()))?.to_data();
        return match elements.ptr_eq(&data.child_data()[0]) {
            true => Ok(array.clone()),
            false => data.into_builder().child_data(vec![elements]).build().map(make_array),
        };
    };
    let columns = fields.fields().iter().zip(fields.columns()).map(|(field, column)| {
        match field.is_nullable() || fields.null_count() == 0 {
            true => masked(column),
            false => masked(&nullif(column, &is_null(fields)?)?),
        }
    });
    let (columns, nulls) = (columns.collect::<Result<_, _>>()?, fields.nulls().cloned());
    Ok(Arc::new(StructArray::try_new_with_length(
        fields.fields().clone(),
        columns,
        nulls,
        fields.len(),
    )?))
}

/// `may_be_null` says that a struct around the field may be.
pub(super) fn has_fillers(field: &Field, may_be_null: bool) -> bool {
    let is_within = || match field.data_type() {
        DataType::Struct(fields) => {
            fields.iter().any(|inner| has_fillers(inner, field.is_nullable()))
        }
        other => item_of(other).is_some_and(|item| has_fillers(item, false)),
    };
    (may_be_null && !field.is_nullable()) || is_within()
}

#[derive(Debug)]
struct Factory(Adapters);

impl PhysicalExprAdapterFactory for Factory {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let inner = self.0.create(table, file.clone())?;
        let is_needed = file.fields().iter().any(|field| has_fillers(field, false));
        Ok(if is_needed { Arc::new(Adapter { inner, file }) } else { inner })
    }
}

#[derive(Debug)]
struct Adapter {
    inner: Arc<dyn PhysicalExprAdapter>,
    file: SchemaRef,
}

impl PhysicalExprAdapter for Adapter {
    /// A whole path of fields is wrapped with its cast, by which the scan knows the leaves to read.
    fn rewrite(&self, expr: PhysicalExprRef) -> Result<PhysicalExprRef> {
        let wrap = |part: PhysicalExprRef| {
            let path = field_path(part.downcast_ref().map_or(&part, CastExpr::expr), &self.file);
            let column = path.and_then(|(column, _)| self.file.fields().get(column));
            Ok(match column.is_some_and(|field| has_fillers(field, false)) {
                true => Transformed::new(
                    Arc::new(WithoutFillers(part)) as _,
                    true,
                    TreeNodeRecursion::Jump,
                ),
                false => Transformed::no(part),
            })
        };
        self.inner.rewrite(expr)?.transform_down(wrap).data()
    }
}

/// Evaluates an expression on a batch that has no fillers.
#[derive(Debug, Eq)]
struct WithoutFillers(PhysicalExprRef);

// The derived forms would move out of the `Arc`.
impl PartialEq for WithoutFillers {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq(&other.0)
    }
}

impl std::hash::Hash for WithoutFillers {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.0.hash(state);
    }
}

impl fmt::Display for WithoutFillers {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl PhysicalExpr for WithoutFillers {
    fn return_field(&self, input: &Schema) -> Result<FieldRef> {
        self.0.return_field(input)
    }

    fn evaluate(&self, batch: &RecordBatch) -> Result<ColumnarValue> {
        self.0.evaluate(&without_fillers(batch)?)
    }

    fn children(&self) -> Vec<&PhysicalExprRef> {
        vec![&self.0]
    }

    fn with_new_children(
        self: Arc<Self>,
        mut children: Vec<PhysicalExprRef>,
    ) -> Result<PhysicalExprRef> {
        Ok(Arc::new(Self(children.remove(0))))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt_sql(f)
    }
}
