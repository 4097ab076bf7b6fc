use std::fmt;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, InputDistributionRequirements,
};

use super::{Batches, Plan, passes_rows_on};

type Epilogue = dyn Fn(&Plan, Arc<TaskContext>) -> Result<Batches> + Send + Sync;

/// Has a function run its input's one partition, and add something to do at the end.
#[derive(Clone)]
pub(crate) struct EpilogueExec {
    input: Plan,
    epilogue: Arc<Epilogue>,
}

impl EpilogueExec {
    pub fn wrap(
        input: Plan,
        epilogue: impl Fn(&Plan, Arc<TaskContext>) -> Result<Batches> + Send + Sync + 'static,
    ) -> Plan {
        Arc::new(Self { input, epilogue: Arc::new(epilogue) })
    }
}

impl fmt::Debug for EpilogueExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple(self.name()).field(&self.input).finish()
    }
}

impl DisplayAs for EpilogueExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ExecutionPlan for EpilogueExec {
    passes_rows_on!("EpilogueExec");

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![Distribution::SinglePartition])
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn execute(&self, _: usize, task: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let batches = (self.epilogue)(&self.input, task)?;
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
