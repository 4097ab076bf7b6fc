//! Puts columns on the device, for a cached table or for a scan that keeps what it reads.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_cuda_kernels::{
    self as kernels, CacheEntry, ColumnLoader, Extent, Favour, Place, ResidentColumn, Stream,
    Uploader, Victims,
};
use futures::TryStreamExt;
use futures::stream::BoxStream;

use super::parquet::ParquetReader;
use super::resident::{Keeper, RowReader};
use super::staging::{Partitions, partitions_of, staged};
use crate::exec::execution::CancelOnDrop;
use crate::exec::{Execution, Query, start_library};
use crate::plan::{Estimate, Files, GpuExec, Trust, Upload};
use crate::resident::ResidentFiles;
use crate::settings::Settings;
use crate::stock::{Plan, types_of};

/// How to load the columns of a cached table.
#[derive(Clone, Copy)]
pub(crate) struct Loading {
    pub settings: Settings,
    /// The cached columns that make way for them.
    pub victims: Victims,
}

pub(crate) struct Loaded {
    pub rows: usize,
    /// Each column and what favours it, or else the bytes at which it no longer fitted.
    pub columns: Vec<Result<(ResidentColumn, Vec<Favour>), usize>>,
}

impl Loading {
    /// Uploads the columns of `plan`, with its partitions one after another. Whenever memory runs
    /// out, it gives up the largest column, but those for which `is_wanted` is true last.
    pub async fn load(
        self,
        task: Arc<TaskContext>,
        plan: Plan,
        is_wanted: &[bool],
    ) -> Result<Loaded> {
        let (execution, _cancel) = self.start(task, &plan).await?;
        let types = types_of(&plan.schema());
        let loaders: Arc<[_]> =
            types.iter().map(|own| ColumnLoader::new(own, &execution.device_pool)).collect();
        let adding = loaders.clone();
        let add = move |stream: &Stream, place, batches: &[RecordBatch]| {
            add_batches(stream, &adding, &types, place, batches)
        };
        let batches =
            staged(execution.clone(), partitions_of(&plan, &execution), Partitions::Apart, add);
        let (rows, loaded) =
            finish(&execution, loaders, batches, self.victims, Some(is_wanted)).await?;
        let columns = loaded.into_iter().map(|loaded| {
            let Kept { entry, column, favour } = loaded?;
            let mut all = ResidentColumn::default();
            all.push(Extent { entry, rows: 0..rows }, column);
            Ok((all, Vec::from_iter(favour)))
        });
        Ok(Loaded { rows, columns: columns.collect() })
    }

    /// Like [`Self::load`], for a scan of files in the order of their paths. It reads only what `files` lacks, and
    /// adds that. Returns `None` if they cannot be kept there.
    pub async fn fill(
        self,
        task: Arc<TaskContext>,
        scan: Plan,
        files: Arc<ResidentFiles>,
        is_wanted: &[bool],
    ) -> Result<Option<Loaded>> {
        let scan = crate::files::checked_parquet_scan(&scan, &task.runtime_env()).unwrap_or(scan);
        let (execution, _cancel) = self.start(task, &scan).await?;
        match Files::of(&scan, self.settings.decodes_parquet) {
            Ok(decoded) => {
                let reader = ParquetReader::of_all(decoded, &execution)?;
                let Some(keeper) = Keeper::new(files, &scan, reader, &execution)? else {
                    return Ok(None);
                };
                keeper.fill(self.victims, is_wanted).await
            }
            Err(_) => {
                let reader = RowReader::new(scan.clone(), &execution);
                let Some(keeper) = Keeper::new(files, &scan, reader, &execution)? else {
                    return Ok(None);
                };
                keeper.fill(self.victims, is_wanted).await
            }
        }
    }

    async fn start(self, task: Arc<TaskContext>, plan: &Plan) -> Result<(Execution, CancelOnDrop)> {
        let upload = Upload {
            device: self.settings.device.id(),
            cpu_decodes: None,
            merge: None,
            residency: None,
        };
        let unknown = Arc::new(Estimate::of_rows(0.0, Trust::Guessed, &plan.schema()));
        let node = GpuExec::new(
            upload,
            vec![plan.clone()],
            EquivalenceProperties::new(plan.schema()),
            unknown,
        );
        let metrics = ExecutionPlanMetricsSet::new();
        let started =
            Execution::start(node, &Query::default(), self.settings, task, &metrics).await?;
        start_library(self.settings);
        Ok(started)
    }
}

/// Adds the columns of `batches`, which are of these `types`, to `loaders`. Returns their rows.
pub(super) fn add_batches(
    stream: &Stream,
    loaders: &[ColumnLoader],
    types: &[DataType],
    place: Place,
    batches: &[RecordBatch],
) -> kernels::Result<usize> {
    for (index, (loader, data_type)) in loaders.iter().zip(types).enumerate() {
        loader.add(stream, place, &Uploader::arrays_of(batches, index, data_type)?)?;
    }
    Ok(batches.iter().map(RecordBatch::num_rows).sum())
}

/// A column that has been loaded. Its entry is empty if it found no room.
pub(super) struct Kept {
    pub entry: Arc<CacheEntry>,
    pub column: Arc<kernels::CachedColumn>,
    pub favour: Option<Favour>,
}

/// Takes the length of each batch that is added to `loaders`, and returns their rows and their columns.
///
/// With `is_wanted` they are a cached table's, of any size. So they are favoured and reserve their memory as they grow,
/// and one that finds no room is given up, and gives the bytes that it had.
pub(super) async fn finish(
    execution: &Execution,
    loaders: Arc<[ColumnLoader]>,
    mut batches: BoxStream<'static, Result<usize>>,
    victims: Victims,
    is_wanted: Option<&[bool]>,
) -> Result<(usize, Vec<Result<Kept, usize>>)> {
    let (mut rows, mut sizes) = (0, vec![0; loaders.len()]);
    while let Some(count) = batches.try_next().await? {
        rows += count;
        execution.synchronize().await?;
        while let Some(is_wanted) = is_wanted
            && !loaders.iter().all(|loader| loader.try_reserve(victims))
        {
            let left = loaders.iter().enumerate();
            let left = left
                .filter_map(|(index, loader)| Some((!is_wanted[index], loader.bytes()?, index)));
            let (_, bytes, index) = left.max().expect("one was refused");
            loaders[index].give_up();
            sizes[index] = bytes;
        }
    }
    let (bounds, is_favoured) = (execution.cache_bounds(), is_wanted.is_some());
    let segment_rows = execution.settings.segment_rows();
    let finishing = execution.on_device(move |stream| {
        let keep = |(loader, size): (&ColumnLoader, usize)| {
            let Some(column) = loader.finish(stream, segment_rows)? else { return Ok(Err(size)) };
            // Other streams will read it, and would not hear of a failure.
            stream.synchronize()?;
            let entry = CacheEntry::new(bounds);
            let favour = is_favoured.then(|| entry.favour());
            let column = entry.keep(column, victims);
            let is_lost = is_favoured && entry.get().is_none();
            Ok(if is_lost { Err(column.bytes()) } else { Ok(Kept { entry, column, favour }) })
        };
        let mut all = loaders.iter().zip(sizes).map(keep).collect::<kernels::Result<Vec<_>>>()?;
        // A column that overflowed while the load took the room has been parked, and may fit now.
        for Kept { entry, column, .. } in all.iter_mut().flatten().filter(|_| is_favoured) {
            if let Some(best) = entry.get() {
                *column = best;
                *column = entry.promote(stream, bounds, column)?;
            }
        }
        Ok(all)
    });
    Ok((rows, finishing.await?))
}
