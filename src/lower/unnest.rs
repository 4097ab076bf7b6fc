//! Lowers `UnnestExec`.
//!
//! A list that is unnested to depth `n` takes part in the last `n` levels. At each level, a row is
//! repeated for the longest of the lists that take part, and the shorter ones are padded with nulls.

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::unnest::UnnestExec;
use datafusion_cuda_kernels::{Expr, List, Repeats};
use itertools::Itertools;

use super::{Lowering, list};
use crate::plan::{Level, Unnest};
use crate::reason::Code;
use crate::stock::types_of;

impl Lowering {
    pub(super) fn unnest(&mut self, node: &UnnestExec, schema: &Schema) -> Option<Unnest> {
        let (lists, options, width) =
            (node.list_column_indices(), node.options(), schema.fields().len());
        let mut columns = self.columns(schema, None);
        (columns.len() == width).then_some(())?;
        // Each unnested list has a column of its own after the input's, until the end.
        columns.extend(
            lists.iter().map(|list| columns[list.index_in_input_schema].clone()).collect_vec(),
        );

        let (mut levels, mut input_width) = (Vec::new(), width);
        for depth in (1..=lists.iter().map(|list| list.depth).max().unwrap_or(0)).rev() {
            let index = self.accept(Expr::input(input_width, &DataType::UInt32))?;
            let active = (width..)
                .zip(lists)
                .filter(|(_, list)| list.depth >= depth)
                .map(|(at, _)| at)
                .collect_vec();
            let count = Repeats::count(
                &active.iter().map(|&at| columns[at].clone()).collect_vec(),
                options.preserve_nulls().into(),
                options.expand_empty_as_null().into(),
            );
            for at in active {
                let Some(elements) = List::of(&columns[at]) else {
                    self.refuse(
                        Code::Type,
                        format!("unnesting {} is not supported", columns[at].data_type()),
                    );
                    return None;
                };
                columns[at] = elements.get(&index);
            }
            lists
                .iter()
                .for_each(|list| columns[list.index_in_input_schema] = Expr::boolean(false));
            let next =
                columns.iter().enumerate().map(|(at, column)| Expr::input(at, column.data_type()));
            let next: Vec<Expr> = self.accept(next.try_collect())?;
            input_width = next.len();
            levels.push(Level { count, columns: std::mem::replace(&mut columns, next) });
        }

        let in_place = (0..width).flat_map(|input| {
            let unnested = lists.iter().positions(|list| list.index_in_input_schema == input);
            let unnested = unnested.map(|at| columns[width + at].clone()).collect_vec();
            if unnested.is_empty() { vec![columns[input].clone()] } else { unnested }
        });
        let structs = node.struct_column_indices();
        let columns = in_place.enumerate().flat_map(|(at, column)| {
            if structs.contains(&at) { column.fields() } else { vec![column] }
        });
        let (columns, wanted) = (columns.collect_vec(), types_of(&node.schema()));
        // DataFusion loses count of its structs after a list that is unnested twice, and then fails.
        if columns.len() != wanted.len()
            || columns
                .iter()
                .zip(&wanted)
                .any(|(column, wanted)| !column.data_type().equals_datatype(wanted))
        {
            self.refuse(Code::Operator, "this mix of lists and structs cannot be unnested at once");
        }
        let names =
            lists.iter().map(|list| list.index_in_input_schema).chain(structs.iter().copied());
        let names = names.filter_map(|at| schema.fields().get(at)).map(|field| field.name());
        Some(Unnest { levels, columns, details: vec![("columns", list(names))] })
    }
}
