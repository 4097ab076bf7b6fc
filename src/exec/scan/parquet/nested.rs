//! Chooses the Parquet columns to read for a nested column, and finds those that the device decodes.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::parquet::schema::types::ColumnDescPtr;
use datafusion_cuda_kernels::{ListLevels, element_types, item_of};

use super::column::{LeafFormat, format_of, has_same_values};

/// Returns what is left of `stored` without the fields of structs that `wanted` lacks, and adds to `is_read`
/// a flag for each of its Parquet columns.
pub(super) fn select(stored: &DataType, wanted: &DataType, is_read: &mut Vec<bool>) -> DataType {
    use DataType::*;
    let inner = |in_file: &FieldRef, other: &FieldRef, is_read: &mut Vec<bool>| {
        Arc::new(in_file.as_ref().clone().with_data_type(select(
            in_file.data_type(),
            other.data_type(),
            is_read,
        )))
    };
    match (stored, wanted) {
        (Struct(in_file), Struct(other))
            if in_file.iter().any(|field| other.find(field.name()).is_some()) =>
        {
            let kept = in_file.iter().filter_map(|field| match other.find(field.name()) {
                Some((_, other)) => Some(inner(field, other, is_read)),
                None => {
                    is_read.resize(is_read.len() + column_count(field.data_type()), false);
                    None
                }
            });
            Struct(kept.collect())
        }
        (List(in_file), List(other)) => List(inner(in_file, other, is_read)),
        (LargeList(in_file), LargeList(other)) => LargeList(inner(in_file, other, is_read)),
        _ => {
            is_read.resize(is_read.len() + column_count(stored), true);
            stored.clone()
        }
    }
}

fn column_count(data_type: &DataType) -> usize {
    match (data_type, item_of(data_type)) {
        (DataType::Struct(fields), _) => {
            fields.iter().map(|field| column_count(field.data_type())).sum()
        }
        (_, Some(item)) => column_count(item.data_type()),
        _ => 1,
    }
}

/// Returns how the device reads each of the `columns` of a list or a map, if it can give `wanted` from them.
pub(super) fn list_formats(
    stored: &Field,
    wanted: &DataType,
    columns: &[ColumnDescPtr],
) -> Option<Vec<LeafFormat>> {
    let (in_file, other) = (item_of(stored.data_type())?, item_of(wanted)?);
    let is_map = |data_type: &DataType| matches!(data_type, DataType::Map(..));
    let fits = |in_file: &Field, other: &Field| other.is_nullable() || !in_file.is_nullable();
    let has_same_fields = match (in_file.data_type(), other.data_type()) {
        (DataType::Struct(in_file), DataType::Struct(other)) => {
            let is_alike = |(in_file, other): (&FieldRef, &FieldRef)| {
                (is_map(wanted) || in_file.name() == other.name()) && fits(in_file, other)
            };
            in_file.len() == other.len() && in_file.iter().zip(other).all(is_alike)
        }
        (in_file, other) => !in_file.is_nested() && !other.is_nested(),
    };
    let types = element_types(stored.data_type())?.into_iter().zip(element_types(wanted)?);
    (has_same_fields && fits(in_file, other) && is_map(stored.data_type()) == is_map(wanted))
        .then_some(())?;

    let formats = types.zip(columns).map(|((stored_type, wanted_type), column)| {
        (column.max_rep_level() == 1 && has_same_values(stored_type, wanted_type)).then_some(())?;
        let element = u8::try_from(column.repeated_ancestor_def_level()).ok()?;
        // A required list is null too where a struct around it is.
        let list = element.checked_sub(1)?;
        let present = element
            .checked_add((in_file.is_nullable() && in_file.data_type().is_nested()).into())?;
        Some(LeafFormat {
            values: format_of(column, stored_type)?,
            list: Some(ListLevels { list, element, present }),
        })
    });
    formats.collect()
}
