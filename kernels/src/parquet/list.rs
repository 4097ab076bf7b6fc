//! Decodes a column of lists or maps whose elements are plain values, or structs of those.
//!
//! Each Parquet column within it is decoded as a flat column of elements. Where those have a fixed width,
//! a row's part is a view of that column. Strings must be copied, as a part has their bytes side by side.
//! Either is [deferred](Op::Deferred), so a query that only reads elements loads them from that column.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt32Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType::{self, UInt32};
use itertools::Itertools;

use super::column::{ColumnDecoder, Decoded, Step};
use super::cursor::PageCursor;
use super::unpack::Unpacking;
use crate::column::{Column, PART_TYPE, Repr, item_of, string_bits, upload_column};
use crate::device::Stream;
use crate::error::Result;
use crate::expr::{Comparison, Elements, Expr, Function, Op};

pub(super) struct ListDecoder {
    data_type: DataType,
    /// A decoder for each field of the elements, or for the elements themselves.
    fields: Vec<ColumnDecoder>,
}

pub(super) struct DecodedLists {
    lengths: Column,
    /// The number of each row's first element.
    starts: Column,
    /// It is null for each element that is a null struct, and absent if there are none.
    is_present: Option<Column>,
    /// Each field's values, and a column of one string that points to them.
    fields: Vec<[Column; 2]>,
}

/// Returns the types of the Parquet columns in a column of `data_type`, if it has the shape that the
/// device decodes.
pub fn element_types(data_type: &DataType) -> Option<Vec<&DataType>> {
    let types = match item_of(data_type)?.data_type() {
        DataType::Struct(fields) => fields.iter().map(|field| field.data_type()).collect(),
        other => vec![other],
    };
    Some(types).filter(|types| !types.is_empty() && types.iter().all(|own| !own.is_nested()))
}

fn with_address(stream: &Stream, values: Column) -> Result<[Column; 2]> {
    let buffer = &values.values.buffer;
    let anchor = stream.upload(&string_bits(&[0; 16], buffer.address()).to_le_bytes())?;
    let anchor = Column { heaps: vec![buffer.clone()], ..Column::from_buffer(PART_TYPE, &anchor) };
    Ok([values, anchor])
}

impl ListDecoder {
    pub fn new(data_type: &DataType) -> Option<Self> {
        let fields =
            element_types(data_type)?.into_iter().map(ColumnDecoder::for_elements).collect();
        Some(Self { data_type: data_type.clone(), fields })
    }

    /// Stages up to `rows` lists in about `bytes`, given a cursor for each field. Returns how many.
    pub fn stage(
        &self,
        stream: &Stream,
        cursors: &mut [PageCursor],
        rows: usize,
        bytes: usize,
    ) -> Result<usize> {
        self.fields.iter().zip_eq(cursors).try_fold(rows, |rows, (decoder, cursor)| {
            cursor.stage_lists(stream, rows, bytes / self.fields.len(), decoder.known_bound())
        })
    }

    /// Decodes the next `rows` lists, which have been staged.
    pub fn next(&self, stream: &Stream, cursors: &mut [PageCursor], rows: usize) -> Result<Step> {
        let (mut fields, mut work, mut sent_bytes) = (Vec::new(), Vec::<Unpacking>::new(), 0);
        let mut shape = None;
        for (decoder, cursor) in self.fields.iter().zip_eq(cursors) {
            let (own, staged) = cursor.take_lists(rows)?;
            let first = shape.get_or_insert_with(|| own.clone());
            let fits = match self.data_type {
                DataType::FixedSizeList(_, size) => {
                    own.lengths.iter().flatten().all(|length| length == size as u32)
                }
                _ => true,
            };
            if first.lengths != own.lengths || !fits {
                return Err(cursor.damaged("its lists have other lengths than they should"));
            }
            let step = decoder.unpack(stream, staged, None)?;
            let Decoded::Values(values) = step.decoded else {
                unreachable!("it has no other form")
            };
            fields.push(with_address(stream, values)?);
            work.extend(step.work);
            sent_bytes += step.sent_bytes;
        }
        let Shape { lengths, is_present } = shape.expect("it has a field");
        let starts = lengths
            .values()
            .iter()
            .scan(0, |next, length| Some(std::mem::replace(next, *next + length)));
        let starts = UInt32Array::from_iter_values(starts);
        let upload = |array: ArrayRef| {
            upload_column(stream, array.data_type(), std::slice::from_ref(&array), i32::MAX as u128)
        };
        let (mut lengths, starts) = (upload(Arc::new(lengths))?, upload(Arc::new(starts))?);
        lengths.allow_nulls(stream, rows)?;
        let is_present = is_present
            .map(|nulls| upload(Arc::new(BooleanArray::new(nulls.inner().clone(), Some(nulls)))));
        sent_bytes += lengths.bytes() + starts.bytes();
        let lists = DecodedLists { lengths, starts, is_present: is_present.transpose()?, fields };
        Ok(Step { decoded: Decoded::Lists(Box::new(lists)), work, sent_bytes })
    }

    pub fn expression(&self, lists: DecodedLists) -> Expr {
        let (length, start, index) =
            (Expr::stored(lists.lengths), Expr::stored(lists.starts), Expr::variable(UInt32));
        let element = |column: &Column, index: &Expr| {
            let is_within = index.clone().is(Comparison::Less, length.clone());
            Expr::load(column.clone(), &start.clone().plus(index.clone()).only_when(is_within))
        };
        let copied = |column: &Column| {
            let elements =
                Elements::for_each(&length, |index| Elements::one(&element(column, index), None));
            elements
                .into_list(&DataType::new_list(column.data_type.clone(), true))
                .leaves()
                .split_off(1)
        };
        let nulls = |column: &Column| match column.validity {
            Some(_) => copied(column).swap_remove(0),
            None => Expr::zero_bytes(0),
        };
        let deferred = |part: Expr, leaf: &Expr| {
            Expr::new(Op::Deferred, vec![part, index.clone(), leaf.clone()], PART_TYPE)
        };

        let mut parts = vec![length.clone()];
        if item_of(&self.data_type).is_some_and(|item| item.data_type().is_nested()) {
            parts.push(match &lists.is_present {
                Some(column) => deferred(nulls(column), &element(column, &index)),
                None => deferred(
                    Expr::zero_bytes(0),
                    &Expr::boolean(true).only_when(!index.clone().is_null()),
                ),
            });
        }
        for [values, anchor] in &lists.fields {
            let rest = match values.values.repr {
                Repr::String => copied(values).split_off(1),
                repr => {
                    let view = Function::new("list.cuh", format!("view_of<{}>", repr.width()));
                    let anchor = Expr::load(anchor.clone(), &Expr::index(0));
                    vec![view.of(vec![anchor, start.clone(), length.clone()], PART_TYPE)]
                }
            };
            let leaf = element(values, &index);
            parts.extend([nulls(values)].into_iter().chain(rest).map(|part| deferred(part, &leaf)));
        }
        Expr::nested(parts, &self.data_type)
    }
}

/// The lengths of some lists, and which of their elements are not null structs, if any is one.
#[derive(Clone)]
pub(super) struct Shape {
    pub lengths: UInt32Array,
    pub is_present: Option<NullBuffer>,
}
