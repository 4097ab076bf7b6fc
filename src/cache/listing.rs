//! The table functions `gpu_cached_tables()`, `gpu_resident_columns()` and `gpu_memory()`.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray, UInt64Array};
use datafusion::catalog::{
    Session, TableFunction, TableFunctionArgs, TableFunctionImpl, TableProvider,
};
use datafusion::common::plan_err;
use datafusion::datasource::MemTable;
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion_cuda_kernels::{Device, Home, ResidentColumn};
use itertools::Itertools;

use super::CachedTable;
use super::replica::Replica;
use crate::options::GpuOptions;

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

pub(crate) fn table_functions() -> [(String, Arc<TableFunction>); 3] {
    [
        ("gpu_cached_tables", Listing(cached_tables)),
        ("gpu_resident_columns", Listing(resident_columns)),
        ("gpu_memory", Listing(memory)),
    ]
    .map(|(name, listing)| {
        (name.into(), Arc::new(TableFunction::new(name.into(), Arc::new(listing))))
    })
}

fn sizes(values: impl Iterator<Item = usize>) -> ArrayRef {
    Arc::new(UInt64Array::from_iter_values(values.map(|value| value as u64)))
}

fn cached_tables(session: &dyn Session) -> Columns {
    let tables =
        CachedTable::all().into_iter().filter(|table| table.session_id == session.session_id());
    let tables = tables.filter_map(|table| Some((table.replica()?, table))).collect_vec();
    let resident = |replica: &Replica| {
        (0..replica.width()).filter_map(|index| replica.column(index)).collect_vec()
    };
    let is_on_device = |replica: &Replica| {
        resident(replica).iter().filter(|column| column.bytes_in(Home::Host) == 0).count()
            == replica.width()
    };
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
                tables.iter().map(|(replica, _)| Some(is_on_device(replica))),
            )),
        ),
        ("rows", sizes(tables.iter().map(|(replica, _)| replica.rows))),
        ("bytes", sizes(tables.iter().map(|(replica, _)| replica.bytes_of(0..replica.width())))),
        (
            "resident_bytes",
            sizes(tables.iter().map(|(replica, _)| {
                resident(replica).iter().map(|column| column.bytes_in(Home::Device)).sum()
            })),
        ),
    ]
}

fn resident_columns(session: &dyn Session) -> Columns {
    let copies = GpuOptions::of(session.config_options()).resident.copies();
    let all = copies.iter().flat_map(|(file, copy)| {
        let named = copy.columns().into_iter().map(move |((expr, _), column)| {
            let name = expr
                .downcast_ref()
                .map_or_else(|| expr.to_string(), |column: &Column| column.name().into());
            (file, name, copy.reading.device, column)
        });
        named.sorted_by(|a, b| a.1.cmp(&b.1))
    });
    let all = all.collect_vec();
    let texts = |values: Vec<String>| Arc::new(StringArray::from(values)) as ArrayRef;
    let is_favoured =
        |column: &ResidentColumn| Some(column.entries().any(|entry| entry.is_favoured()));
    vec![
        ("file", texts(all.iter().map(|(file, ..)| file.to_string()).collect())),
        ("column_name", texts(all.iter().map(|(_, name, ..)| name.clone()).collect())),
        ("device", texts(all.iter().map(|(.., device, _)| device.to_string()).collect())),
        ("rows", sizes(all.iter().map(|(.., column)| column.rows()))),
        ("device_bytes", sizes(all.iter().map(|(.., column)| column.bytes_in(Home::Device)))),
        ("host_bytes", sizes(all.iter().map(|(.., column)| column.bytes_in(Home::Host)))),
        (
            "in_cached_table",
            Arc::new(BooleanArray::from_iter(all.iter().map(|(.., column)| is_favoured(column)))),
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
