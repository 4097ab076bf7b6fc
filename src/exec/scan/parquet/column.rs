//! Where one of a scan's columns comes from in one file.

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::format::DEFAULT_CAST_OPTIONS;
use datafusion::common::internal_datafusion_err;
use datafusion::common::nested_struct::cast_column;
use datafusion::error::Result;
use datafusion::parquet::basic::{ConvertedType, Type};
use datafusion::parquet::schema::types::{ColumnDescriptor, SchemaDescriptor};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{CastExpr, Literal};
use datafusion::physical_expr::utils::reassign_expr_columns;
use datafusion_cuda_kernels::{ListLevels, ValueFormat, value_type};
use itertools::Itertools;

use super::nested::{list_formats, select};
use crate::files::without_fillers;
use crate::stock::field_path;

pub(super) enum FileColumn {
    /// A partition column, or one that the file lacks or has one value in.
    Constant(ArrayRef),
    Stored {
        /// Gives it from the file's columns, on the CPU.
        expr: PhysicalExprRef,
        /// The Parquet columns that this reads.
        leaves: Vec<usize>,
        /// How the device reads each of them, or why it cannot.
        formats: Result<Vec<LeafFormat>, String>,
    },
}

impl FileColumn {
    pub fn leaves(&self) -> &[usize] {
        match self {
            Self::Stored { leaves, .. } => leaves,
            Self::Constant(_) => &[],
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct LeafFormat {
    pub values: ValueFormat,
    pub list: Option<ListLevels>,
}

/// Returns the column that `expr` takes from `batch`, as `field`. The batch may lack fields of structs that
/// the expression expects but that `field` does not need.
pub(super) fn evaluate(
    expr: &PhysicalExprRef,
    batch: &RecordBatch,
    file: &Schema,
    field: &Field,
) -> Result<ArrayRef> {
    let (conversion, wanted) = (expr.downcast_ref::<CastExpr>(), field.data_type());
    let batch = &without_fillers(batch)?;
    let convert = |array: ArrayRef, to: &DataType| match array.data_type() == to {
        true => Ok(array),
        false => cast_column(&array, to, &DEFAULT_CAST_OPTIONS),
    };
    match field_path(conversion.map_or(expr, CastExpr::expr), file).filter(|_| wanted.is_nested()) {
        Some((_, path)) => {
            let descend =
                |array: &'_ ArrayRef, name| array.as_struct_opt()?.column_by_name(name).cloned();
            let array =
                path.iter().try_fold(batch.column(0).clone(), |array, name| descend(&array, name));
            let array = array.ok_or_else(|| internal_datafusion_err!("{expr} was not read"))?;
            convert(
                conversion.map(CastExpr::cast_type).into_iter().try_fold(array, convert)?,
                wanted,
            )
        }
        None => {
            let values = reassign_expr_columns(expr.clone(), &batch.schema())?.evaluate(batch)?;
            let array = values.into_array(batch.num_rows())?;
            if wanted.is_nested() { convert(array, wanted) } else { Ok(cast(&array, wanted)?) }
        }
    }
}

/// A file's columns, as Arrow and as Parquet see them.
pub(super) struct FileSchema<'a> {
    arrow: &'a Schema,
    parquet: &'a SchemaDescriptor,
    /// The Arrow column of each leaf.
    roots: Vec<usize>,
}

impl<'a> FileSchema<'a> {
    pub fn new(arrow: &'a Schema, parquet: &'a SchemaDescriptor) -> Self {
        let roots = (0..parquet.num_columns()).map(|leaf| parquet.get_column_root_idx(leaf));
        Self { arrow, parquet, roots: roots.collect() }
    }

    /// `expr` has been adapted to the file, and `field` is what is needed of it.
    pub fn column(&self, expr: PhysicalExprRef, field: &Field) -> Result<FileColumn> {
        if value_type(field.data_type()).is_nested() {
            return self.nested_column(expr, field);
        } else if let Some(literal) = expr.downcast_ref::<Literal>() {
            return literal.value().to_array().map(FileColumn::Constant);
        }
        let leaves = self.leaves(&expr).into_iter().sorted().dedup().collect_vec();
        let read = expr.downcast_ref().map_or(&expr, CastExpr::expr);
        let (stored, wanted) = (read.data_type(self.arrow)?, expr.data_type(self.arrow)?);
        let formats = match leaves.as_slice() {
            _ if !has_same_values(value_type(&stored), value_type(&wanted)) => {
                Err(format!("it is cast from {stored}"))
            }
            &[leaf] if field_path(read, self.arrow).is_some() => {
                let column =
                    Some(self.parquet.column(leaf)).filter(|column| column.max_rep_level() == 0);
                let values = column.and_then(|column| format_of(&column, value_type(&stored)));
                values
                    .map(|values| vec![LeafFormat { values, list: None }])
                    .ok_or_else(|| format!("it is of type {stored}"))
            }
            _ => Err("the table computes it from the file's columns".into()),
        };
        Ok(FileColumn::Stored { expr, leaves, formats })
    }

    fn nested_column(&self, expr: PhysicalExprRef, field: &Field) -> Result<FileColumn> {
        let mut leaves = self.leaves(&expr).into_iter().sorted().dedup().collect_vec();
        let (conversion, mut formats) = (expr.downcast_ref::<CastExpr>(), None);
        let path = field_path(conversion.map_or(&expr, CastExpr::expr), self.arrow);
        if let Some((root, path)) = path.filter(|_| field.data_type().is_nested()) {
            let stored =
                path.iter().fold(self.arrow.field(root), |field, name| match field.data_type() {
                    DataType::Struct(fields) => fields.find(name).map_or(field, |(_, inner)| inner),
                    _ => field,
                });
            // A cast needs a field in common with the whole of the table's type.
            let (wanted, mut is_read) =
                (conversion.map_or(field.data_type(), CastExpr::cast_type), Vec::new());
            let stored =
                stored.clone().with_data_type(select(stored.data_type(), wanted, &mut is_read));
            leaves = leaves
                .into_iter()
                .zip(is_read)
                .filter_map(|(leaf, is_read)| is_read.then_some(leaf))
                .collect();
            let columns = leaves.iter().map(|&leaf| self.parquet.column(leaf)).collect_vec();
            formats = list_formats(&stored, field.data_type(), &columns)
                .filter(|_| field.is_nullable() || !stored.is_nullable());
        }
        Ok(FileColumn::Stored {
            expr,
            leaves,
            formats: formats.ok_or_else(|| "it is nested".into()),
        })
    }

    fn leaves(&self, expr: &PhysicalExprRef) -> Vec<usize> {
        let Some((root, fields)) = field_path(expr, self.arrow) else {
            return expr.children().into_iter().flat_map(|child| self.leaves(child)).collect();
        };
        let first = self.roots.partition_point(|&other| other < root);
        let leaves = (first..self.roots.len()).take_while(|&leaf| self.roots[leaf] == root);
        let is_within = |&leaf: &usize| {
            self.parquet.column(leaf).path().parts().iter().skip(1).take(fields.len()).eq(&fields)
        };
        leaves.filter(is_within).collect()
    }
}

/// Returns whether a cast leaves the values as the device reads them.
pub(super) fn has_same_values(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Binary | LargeBinary | BinaryView, Binary | LargeBinary | BinaryView) => true,
        (Int32, Int64) => true,
        _ => from == to || (from.is_string() && to.is_string()),
    }
}

/// Returns the format that gives what the `parquet` crate makes of a leaf as `data_type`.
pub(super) fn format_of(leaf: &ColumnDescriptor, data_type: &DataType) -> Option<ValueFormat> {
    use DataType::*;
    use ValueFormat as Format;
    (leaf.max_def_level() <= u8::MAX.into()).then_some(())?;
    let length = usize::try_from(leaf.type_length()).ok().filter(|&length| length > 0);
    Some(match (leaf.physical_type(), data_type) {
        (Type::BOOLEAN, Boolean) => Format::Boolean,
        (Type::INT32, Int8 | Int16 | Int32 | Date32 | Time32(_) | Timestamp(..))
        | (Type::INT32, Decimal32(..) | Decimal64(..) | Decimal128(..)) => Format::Signed(4),
        (Type::INT32, UInt8 | UInt16 | UInt32) | (Type::FLOAT, Float32) => Format::Unsigned(4),
        (Type::INT32, Date64) => Format::Days,
        (Type::INT64, Int64 | Date64 | Time64(_) | Timestamp(..) | Duration(_))
        | (Type::INT64, Decimal64(..) | Decimal128(..)) => Format::Signed(8),
        (Type::INT64, UInt64) | (Type::DOUBLE, Float64) => Format::Unsigned(8),
        (Type::INT96, Timestamp(unit, _)) => Format::Int96(*unit),
        (Type::BYTE_ARRAY, Decimal128(..)) => Format::VariableDecimal,
        // The crate goes by the file's annotation, and not by the Arrow type, in what it validates.
        (Type::BYTE_ARRAY, Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView) => {
            if leaf.converted_type() == ConvertedType::UTF8 {
                Format::Text
            } else {
                Format::Binary
            }
        }
        (Type::FIXED_LEN_BYTE_ARRAY, FixedSizeBinary(_)) => Format::FixedBinary(length?),
        (Type::FIXED_LEN_BYTE_ARRAY, Decimal32(..) | Decimal64(..) | Decimal128(..)) => {
            Format::BigEndian(length.filter(|&length| Some(length) <= data_type.primitive_width())?)
        }
        _ => return None,
    })
}
