//! The table functions `gpu_cached_tables()` and `gpu_memory()`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray, UInt64Array};
use datafusion::catalog::{
    Session, TableFunction, TableFunctionArgs, TableFunctionImpl, TableProvider,
};
use datafusion::common::plan_err;
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion_cuda_kernels::Device;
use itertools::Itertools;

use super::CachedTable;
use super::replica::Replica;

type Columns = Vec<(&'static str, ArrayRef)>;

#[derive(Debug)]
struct Listing(fn(&dyn Session) -> Columns);

impl TableFunctionImpl for Listing {
    fn call_with_args(&self, args: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        if !args.exprs().is_empty() {
            return plan_err!("this table function takes no arguments");
        }
        let columns = self.0(args.session()).into_iter().map(|(name, values)| (name, values, true));
        let batch = RecordBatch::try_from_iter_with_nullable(columns)?;
        Ok(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?))
    }
}

pub(crate) fn table_functions() -> [(String, Arc<TableFunction>); 2] {
    [("gpu_cached_tables", Listing(cached_tables)), ("gpu_memory", Listing(memory))].map(
        |(name, listing)| {
            (name.into(), Arc::new(TableFunction::new(name.into(), Arc::new(listing))))
        },
    )
}

fn sizes(values: impl Iterator<Item = usize>) -> ArrayRef {
    Arc::new(UInt64Array::from_iter_values(values.map(|value| value as u64)))
}

fn cached_tables(session: &dyn Session) -> Columns {
    let tables =
        CachedTable::all().into_iter().filter(|table| table.session_id == session.session_id());
    let tables = tables.filter_map(|table| Some((table.replica()?, table))).collect_vec();
    let resident =
        |replica: &Replica| replica.entries.iter().filter_map(|entry| entry.get()).collect_vec();
    vec![
        (
            "name",
            Arc::new(StringArray::from_iter(tables.iter().map(|(_, table)| table.name.as_ref()))),
        ),
        (
            "device",
            Arc::new(StringArray::from_iter_values(
                tables.iter().map(|(_, table)| table.device.to_string()),
            )),
        ),
        (
            "resident",
            Arc::new(BooleanArray::from_iter(
                tables
                    .iter()
                    .map(|(replica, _)| Some(resident(replica).len() == replica.entries.len())),
            )),
        ),
        ("rows", sizes(tables.iter().map(|(replica, _)| replica.rows))),
        (
            "bytes",
            sizes(tables.iter().map(|(replica, _)| replica.bytes_of(0..replica.entries.len()))),
        ),
        (
            "resident_bytes",
            sizes(
                tables.iter().map(|(replica, _)| {
                    resident(replica).iter().map(|column| column.bytes()).sum()
                }),
            ),
        ),
    ]
}

fn memory(_: &dyn Session) -> Columns {
    let devices = Device::all();
    let usages = devices.iter().map(|device| device.usage()).collect_vec();
    vec![
        (
            "device",
            Arc::new(StringArray::from_iter_values(
                devices.iter().map(|device| device.id().to_string()),
            )),
        ),
        ("held_bytes", sizes(usages.iter().map(|usage| usage.held))),
        ("used_bytes", sizes(usages.iter().map(|usage| usage.used))),
        ("peak_bytes", sizes(usages.iter().map(|usage| usage.peak_held))),
    ]
}
