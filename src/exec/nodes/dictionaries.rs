//! Gives the batches of one stream the same dictionaries.
//!
//! The device holds a dictionary column as its values, so the dictionary is built again on the host.
//! Stock's batches share the dictionary of their source, and some consumers count on that:
//!
//! - An Arrow file takes one dictionary for a column.
//! - Arrow concatenates batches with different dictionaries by merging those, and may keep
//!   duplicates. Keys that were nearly used up then overflow.
//!
//! So a column's values are interned across batches. For those two cases the batches are also held
//! back until the dictionary is final.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array, make_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{TaskContext, TryEmitter, async_try_stream};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, SpillMetrics};
use datafusion_cuda_kernels::{check_type, max_values, value_type, values_of, with_layout};
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;

use crate::exec::spill::SpillBuffer;
use crate::stock::Batches;
use itertools::Either;

/// Batches that are held back go to disk past this.
const MOST_HELD_BYTES: usize = 256 << 20;

/// Where one dictionary is not a must, a new one is begun past these, which bounds its memory.
const USUAL_CAPACITY: Size = Size { entries: 1 << 16, bytes: 64 << 20 };

/// What the 32-bit offsets of a string array can hold.
const FULL_CAPACITY: Size = Size { entries: i32::MAX as usize, bytes: i32::MAX as usize };

/// Keys with at most this many values are always close to overflowing.
const NARROW_KEY_VALUES: usize = 256;

/// Wider keys are close to it once this share of their values is in use.
const CROWDED_SHARE: usize = 4;

type Output = TryEmitter<RecordBatch, DataFusionError>;

#[derive(Clone, Copy)]
struct Size {
    entries: usize,
    bytes: usize,
}

/// The dictionary of one column. Values are compared in Arrow's row format, which takes any type.
struct Interner {
    column: usize,
    data_type: DataType,
    capacity: Size,
    converter: RowConverter,
    keys: HashMap<Box<[u8]>, u32>,
    entries: Rows,
    bytes: usize,
    /// The entries as an array, unless there are new ones.
    values: Option<ArrayRef>,
}

impl Interner {
    fn new(column: usize, data_type: &DataType, capacity: Size) -> Result<Self> {
        let converter = RowConverter::new(vec![SortField::new(value_type(data_type).clone())])?;
        Ok(Self {
            column,
            data_type: data_type.clone(),
            capacity: Size { entries: capacity.entries.min(max_values(data_type)), ..capacity },
            entries: converter.empty_rows(0, 0),
            converter,
            keys: HashMap::new(),
            bytes: 0,
            values: None,
        })
    }

    /// The keys of the rows of `array`, up to the first row that the dictionary has no room for.
    fn intern(&mut self, array: &dyn Array) -> Result<UInt32Array> {
        let values = values_of(array)?;
        let (nulls, rows) = (values.logical_nulls(), self.converter.convert_columns(&[values])?);
        let mut keys = Vec::with_capacity(rows.num_rows());
        for (index, row) in rows.iter().enumerate() {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(index)) {
                keys.push(0);
            } else if let Some(&key) = self.keys.get(row.data()) {
                keys.push(key);
            } else if self.has_room_for(row.data().len()) {
                keys.push(self.keys.len() as u32);
                self.keys.insert(row.data().into(), self.keys.len() as u32);
                self.entries.push(row);
                (self.bytes, self.values) = (self.bytes + row.data().len(), None);
            } else {
                break;
            }
        }
        let nulls = nulls.map(|nulls| nulls.slice(0, keys.len()));
        Ok(UInt32Array::new(keys.into(), nulls))
    }

    fn has_room_for(&self, bytes: usize) -> bool {
        self.keys.is_empty()
            || (self.keys.len() < self.capacity.entries
                && self.bytes + bytes <= self.capacity.bytes)
    }

    /// Whether the keys could overflow if this dictionary were merged with a later one.
    fn is_crowded(&self) -> bool {
        let key_values = max_values(&self.data_type);
        key_values <= NARROW_KEY_VALUES || self.keys.len() > key_values / CROWDED_SHARE
    }

    fn dictionary_array(&mut self, keys: &dyn Array) -> Result<ArrayRef> {
        let DataType::Dictionary(key_type, entry_type) = &self.data_type else {
            unreachable!("only dictionary columns are interned")
        };
        let values = match &self.values {
            Some(values) => values,
            None => {
                let values = self.converter.convert_rows(&self.entries)?.remove(0);
                let values = cast(&values, value_type(entry_type))?;
                self.values.insert(with_layout(values, entry_type)?)
            }
        };
        let array = cast(keys, key_type)?.into_data().into_builder();
        let array = array.data_type(self.data_type.clone()).child_data(vec![values.to_data()]);
        Ok(make_array(array.build()?))
    }
}

/// Takes batches whose dictionary columns are in any encoding, and gives them with shared dictionaries.
pub(super) struct DictionaryEncoder {
    schema: SchemaRef,
    task: Arc<TaskContext>,
    /// Whether all batches must have one dictionary, however wide its keys are.
    needs_one: bool,
    interners: Vec<Interner>,
    /// Batches with bare keys, which wait for their dictionaries.
    held: Option<SpillBuffer<RecordBatch>>,
}

impl DictionaryEncoder {
    pub fn new(schema: SchemaRef, task: Arc<TaskContext>, needs_one: bool) -> Result<Self> {
        let capacity = if needs_one { FULL_CAPACITY } else { USUAL_CAPACITY };
        let types = schema.fields().iter().map(|field| field.data_type()).enumerate();
        let interners = types
            .filter(|(_, data_type)| is_interned(data_type))
            .map(|(column, data_type)| Interner::new(column, data_type, capacity))
            .try_collect()?;
        Ok(Self { schema, task, needs_one, interners, held: None })
    }

    /// The schema with the values in place of each dictionary.
    pub fn plain_schema(&self) -> SchemaRef {
        self.schema_with(|data_type| value_type(data_type).clone())
    }

    pub async fn push(&mut self, mut batch: RecordBatch, output: &mut Output) -> Result<()> {
        if self.interners.is_empty() {
            output.emit(batch).await;
            return Ok(());
        }
        loop {
            let rows = self.hold(&batch)?;
            if rows == batch.num_rows() {
                return Ok(());
            }
            // A dictionary is full, so the rest of the stream begins new ones.
            batch = batch.slice(rows, batch.num_rows() - rows);
            self.flush(output).await?;
            *self = Self::new(self.schema.clone(), self.task.clone(), self.needs_one)?;
        }
    }

    /// Gives the batches so far, unless they must wait for the dictionaries to be final.
    pub async fn flush_if_safe(&mut self, output: &mut Output) -> Result<()> {
        match self.needs_one || self.interners.iter().any(Interner::is_crowded) {
            true => Ok(()),
            false => self.flush(output).await,
        }
    }

    pub async fn flush(&mut self, output: &mut Output) -> Result<()> {
        let Some(mut held) = self.held.take() else { return Ok(()) };
        held.finish()?;
        let mut batches = held.read().map_ok(Either::into_inner);
        while let Some(batch) = batches.try_next().await? {
            let mut columns = batch.columns().to_vec();
            for interner in &mut self.interners {
                columns[interner.column] = interner.dictionary_array(&columns[interner.column])?;
            }
            output.emit(RecordBatch::try_new(self.schema.clone(), columns)?).await;
        }
        Ok(())
    }

    /// Holds as many rows of `batch` as the dictionaries have room for, and says how many.
    fn hold(&mut self, batch: &RecordBatch) -> Result<usize> {
        let (mut columns, mut rows) = (batch.columns().to_vec(), batch.num_rows());
        for interner in &mut self.interners {
            let keys = interner.intern(&columns[interner.column].slice(0, rows))?;
            (rows, columns[interner.column]) = (keys.len(), Arc::new(keys));
        }
        if rows > 0 {
            let columns = columns.iter().map(|column| column.slice(0, rows)).collect();
            let keyed = RecordBatch::try_new(self.schema_with(|_| DataType::UInt32), columns)?;
            let size = datafusion_cuda_kernels::memory_size(&keyed);
            self.held.get_or_insert_with(|| spill_buffer(&self.task)).push(keyed, size, Ok)?;
        }
        Ok(rows)
    }

    /// The schema with another type for each dictionary. A null value makes a null key, so those
    /// fields are nullable.
    fn schema_with(&self, new_type: impl Fn(&DataType) -> DataType) -> SchemaRef {
        let mut fields = self.schema.fields().to_vec();
        for Interner { column, data_type, .. } in &self.interners {
            fields[*column] =
                Arc::new(Field::new(fields[*column].name(), new_type(data_type), true));
        }
        Arc::new(Schema::new_with_metadata(fields, self.schema.metadata().clone()))
    }
}

fn is_interned(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Dictionary(..)) && check_type(data_type).is_ok()
}

/// Whether batches with different dictionaries of this type can seldom be concatenated.
pub(crate) fn has_narrow_keys(data_type: &DataType) -> bool {
    is_interned(data_type) && max_values(data_type) <= NARROW_KEY_VALUES
}

fn spill_buffer(task: &Arc<TaskContext>) -> SpillBuffer<RecordBatch> {
    let reservation = MemoryConsumer::new("GpuDictionaries").register(task.memory_pool());
    let metrics = SpillMetrics::new(&ExecutionPlanMetricsSet::new(), 0);
    SpillBuffer::new(task.clone(), reservation, metrics, MOST_HELD_BYTES)
}

/// `input` with one dictionary for each column, as an Arrow file needs.
pub(crate) fn with_one_dictionary(
    mut input: Batches,
    schema: SchemaRef,
    task: Arc<TaskContext>,
) -> Batches {
    let batches = async_try_stream(move |mut output| async move {
        let mut encoder = DictionaryEncoder::new(schema, task, true)?;
        while let Some(batch) = input.try_next().await? {
            encoder.push(batch, &mut output).await?;
        }
        encoder.flush(&mut output).await
    });
    batches.boxed()
}
