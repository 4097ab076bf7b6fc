//! Results that stay on the device, for other libraries to read.
//!
//! A [`ResultTable`] holds a query's batches as they came, narrowed and perhaps shared with a cached
//! table. No consumer sees those. Each export widens and joins them into new buffers, which are a
//! [`Loan`](crate::device::Loan) that outlives the table.
//!
//! | Export | Is laid out by | Is described by |
//! |---|---|---|
//! | A column or a matrix | `tensor.rs` | `dlpack.rs` |
//! | The table | `arrow_layout.rs` | `arrow_abi.rs` |

mod arrow_abi;
mod arrow_layout;
mod dlpack;
mod tensor;

use std::fmt::Display;

use arrow::datatypes::SchemaRef;
use foldhash::HashSet;
use itertools::Itertools;

use crate::column::Batch;
use crate::device::{Device, DeviceReservation, LoanBuilder, MemoryLimit, Stream};
use crate::error::{Error, Result};
use crate::pipeline::Pipeline;
pub use arrow_abi::{ArrowArray, ArrowDeviceArray, ArrowSchema};
pub use dlpack::{
    DLDataType, DLDevice, DLManagedTensor, DLManagedTensorVersioned, DLPackVersion, DLTensor,
};
pub use tensor::Tensor;

/// A query's rows in device memory, in order. They are reserved for as long as it lives.
pub struct ResultTable {
    schema: SchemaRef,
    device: &'static Device,
    limit: MemoryLimit,
    batches: Vec<Batch>,
    /// The address of each allocation that the batches keep alive.
    allocations: HashSet<u64>,
    reservation: DeviceReservation,
}

impl ResultTable {
    /// Returns an empty table on the device of `stream`. Its exports keep to the memory limit `limit`.
    /// Every type in `schema` must have passed [`check_type`](crate::column::check_type).
    pub fn new(stream: &Stream, schema: SchemaRef, limit: MemoryLimit) -> Self {
        Self {
            schema,
            device: stream.device(),
            limit,
            batches: Vec::new(),
            allocations: HashSet::default(),
            reservation: stream.memory_pool().new_reservation(),
        }
    }

    /// Collects a pipeline's rows at the end. `stream` must be synchronised before any export.
    pub fn append(&mut self, stream: &Stream, rows: &Pipeline) -> Result<()> {
        let batch = rows.collect(stream)?;
        if batch.is_empty() {
            return Ok(());
        }
        // A cached table's buffers count too, since the table may be evicted while these live on.
        let buffers = batch
            .columns
            .iter()
            .flat_map(|column| column.vectors().map(|vector| &vector.buffer).chain(&column.heaps));
        let unseen = buffers.filter(|buffer| self.allocations.insert(buffer.allocation_address()));
        let bytes: usize = unseen.map(|buffer| buffer.allocation_size()).sum();
        self.reservation.resize_for_result(self.reservation.size() + bytes)?;
        self.batches.push(batch);
        Ok(())
    }

    /// Returns the number of rows.
    pub fn rows(&self) -> usize {
        self.batches.iter().map(Batch::len).sum()
    }

    /// Returns the names and the types of its columns.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn index_of(&self, name: &str) -> Result<usize> {
        let names = self.schema.fields().iter().map(|field| field.name());
        match names.clone().positions(|own| own == name).at_most_one() {
            Ok(Some(index)) => Ok(index),
            Ok(None) => Err(refusal(name, format!("the result has only {}", names.format(", ")))),
            Err(_) => Err(refusal(name, "several columns have that name, so give it an alias")),
        }
    }

    fn new_loan(&self) -> Result<LoanBuilder> {
        LoanBuilder::new(self.device, self.limit)
    }
}

fn refusal(column: &str, why: impl Display) -> Error {
    Error::External(format!("cannot export the column {column}: {why}").into())
}
