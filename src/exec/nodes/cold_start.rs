//! The mark on work that runs on the CPU only because the GPU or its kernels are not ready yet.

use std::fmt;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};

use crate::plan::show;
use crate::reason::{Code, Reason};
use crate::stock::{Plan, passes_rows_on};

/// Passes on the partitions of the stock plan below it. The kernels may be ready a moment later, so
/// this is the only record of why that plan was not moved.
#[derive(Debug, Clone)]
pub(crate) struct ColdStartExec {
    pub input: Arc<dyn ExecutionPlan>,
    /// How many are being compiled, or `None` if the GPU is still being opened.
    pub kernels: Option<usize>,
}

impl ColdStartExec {
    pub fn reason(&self) -> Reason {
        let message = match self.kernels {
            Some(count) => format!("{count} kernels of the library are being compiled"),
            None => "the GPU is being opened for later queries".into(),
        };
        Reason::new(Code::ColdStart, message)
    }
}

impl DisplayAs for ColdStartExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        show(
            self.name(),
            vec![
                ("reason", self.reason().code().into()),
                ("kernels", self.kernels.map(|count| count.to_string()).unwrap_or_default()),
            ],
            format,
            f,
        )
    }
}

impl ExecutionPlan for ColdStartExec {
    passes_rows_on!("ColdStartExec");

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn execute(
        &self,
        partition: usize,
        task: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.input.execute(partition, task)
    }
}
