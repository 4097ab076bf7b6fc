//! `GpuUnnestExec`, which gives a row for each element of some lists, and a column for each field of
//! some structs.

use std::sync::Arc;

use datafusion_cuda_kernels::{Expr, LibraryPart, Repeats};
use futures::{StreamExt, TryStreamExt};

use super::output::{generate, in_batches};
use super::requests::unread_leaves;
use super::{Details, Execution, Operator, PipelineStream};

pub(crate) struct Unnest {
    /// A list of lists may be unnested twice, and so on.
    pub levels: Vec<Level>,
    /// The output, from the columns of the last level.
    pub columns: Vec<Expr>,
    pub details: Details,
}

#[derive(Clone)]
pub(crate) struct Level {
    /// How many rows each row becomes.
    pub count: Expr,
    /// The new rows, from the old columns and then the number of the element.
    pub columns: Vec<Expr>,
}

impl Operator for Unnest {
    fn name(&self) -> &'static str {
        "GpuUnnestExec"
    }

    fn details(&self) -> Details {
        self.details.clone()
    }

    fn ordered_input(&self) -> Option<usize> {
        Some(0)
    }

    fn sources_of(&self, column: usize) -> Vec<(usize, usize)> {
        let below = |column: usize, level: &Level| level.columns[column].as_input();
        let source = self.columns[column]
            .as_input()
            .and_then(|own| self.levels.iter().try_rfold(own, below));
        source.map(|source| (0, source)).into_iter().collect()
    }

    fn library_parts(&self) -> &'static [LibraryPart] {
        &[LibraryPart::Joins]
    }

    fn execute(self: Arc<Self>, mut execution: Execution) -> PipelineStream {
        let (mut unread, mut columns, mut count) =
            (execution.asked.unread.clone(), &self.columns, None);
        for level in self.levels.iter().rev() {
            let types = level.columns.iter().map(Expr::data_type);
            (unread, columns, count) =
                (unread_leaves(types, columns, &unread, count), &level.columns, Some(&level.count));
        }
        let schema = execution.inputs[0].schema();
        let types = schema.fields().iter().map(|field| field.data_type());
        execution.asking[0].takes_deferred = true;
        execution.asking[0].unread = unread_leaves(types, columns, &unread, count);

        let repeat = |input, level: &Level| repeated(execution.clone(), level.clone(), input);
        let rows = self.levels.iter().fold(execution.input(0), repeat);
        rows.map_ok(move |rows| rows.project(&self.columns)).boxed()
    }
}

fn repeated(execution: Execution, level: Level, input: PipelineStream) -> PipelineStream {
    generate(move |mut output| async move {
        let (mut input, most) =
            (in_batches(input, execution.settings.batch_rows), execution.batch_rows());
        while let Some(rows) = input.try_next().await? {
            let count = level.count.clone();
            let mut repeats =
                execution.on_device(move |stream| Repeats::new(stream, rows, &count)).await?;
            while !repeats.is_done() {
                let rows;
                (repeats, rows) = execution
                    .advance(repeats, move |repeats, stream| repeats.next(stream, most))
                    .await?;
                output.one(rows.project(&level.columns)).await;
            }
        }
        Ok(())
    })
}
