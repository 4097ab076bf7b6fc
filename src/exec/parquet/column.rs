//! Where one of a scan's columns comes from in one file.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::error::Result;
use datafusion::parquet::basic::{ConvertedType, Type};
use datafusion::parquet::schema::types::{ColumnDescriptor, SchemaDescriptor};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{CastExpr, Literal};
use datafusion_cuda_kernels::{ValueFormat, value_type};
use itertools::Itertools;

use crate::lower::field_path;

pub(super) enum FileColumn {
    /// A partition column, or one that the file lacks or has one value in.
    Constant(ArrayRef),
    Stored {
        /// Gives it from the file's columns, on the CPU.
        expr: PhysicalExprRef,
        /// The Parquet columns that this reads.
        leaves: Vec<usize>,
        /// How the device reads its one leaf, or why it cannot.
        format: Result<ValueFormat, String>,
    },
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

    /// `expr` has been adapted to the file.
    pub fn column(&self, expr: PhysicalExprRef) -> Result<FileColumn> {
        if let Some(literal) = expr.downcast_ref::<Literal>() {
            return literal.value().to_array().map(FileColumn::Constant);
        }
        let leaves = self.leaves(&expr).into_iter().sorted().dedup().collect_vec();
        let read = expr.downcast_ref().map_or(&expr, CastExpr::expr);
        let (stored, wanted) = (read.data_type(self.arrow)?, expr.data_type(self.arrow)?);
        let format = match leaves.as_slice() {
            _ if stored.is_nested() => Err("it is nested".into()),
            _ if !has_same_values(value_type(&stored), value_type(&wanted)) => {
                Err(format!("it is cast from {stored}"))
            }
            &[leaf] if field_path(read, self.arrow).is_some() => {
                format_of(&self.parquet.column(leaf), value_type(&stored))
                    .ok_or_else(|| format!("it is of type {stored}"))
            }
            _ => Err("the table computes it from the file's columns".into()),
        };
        Ok(FileColumn::Stored { expr, leaves, format })
    }

    fn leaves(&self, expr: &PhysicalExprRef) -> Vec<usize> {
        let Some((root, fields)) = field_path(expr, self.arrow) else {
            return expr.children().into_iter().flat_map(|child| self.leaves(child)).collect();
        };
        let first = self.roots.partition_point(|&other| other < root);
        let own = (first..self.roots.len()).take_while(|&leaf| self.roots[leaf] == root);
        let is_within = |&leaf: &usize| {
            self.parquet.column(leaf).path().parts().iter().skip(1).take(fields.len()).eq(&fields)
        };
        own.filter(is_within).collect()
    }
}

/// Returns whether a cast leaves the values as the device reads them.
fn has_same_values(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    match (from, to) {
        (Binary | LargeBinary | BinaryView, Binary | LargeBinary | BinaryView) => true,
        (Int32, Int64) => true,
        _ => from == to || (from.is_string() && to.is_string()),
    }
}

/// Returns the format that gives what the `parquet` crate makes of a leaf as `data_type`.
fn format_of(leaf: &ColumnDescriptor, data_type: &DataType) -> Option<ValueFormat> {
    use DataType::*;
    use ValueFormat as Format;
    (leaf.max_rep_level() == 0 && leaf.max_def_level() <= u8::MAX.into()).then_some(())?;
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
