//! Puts columns of a table on the device.

use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion_cuda_kernels::{CachedColumn, ColumnLoader, ParquetDecoder, Uploader, Victims};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use itertools::Itertools;

use super::parquet::decoded;
use super::staging::{Partitions, input_partitions, staged};
use crate::exec::{Execution, Query, start_library};
use crate::plan::{Estimate, Files, GpuExec, Trust, Upload};
use crate::settings::Settings;

/// How to load columns.
#[derive(Clone, Copy)]
pub(crate) struct Loading {
    pub settings: Settings,
    pub segment_rows: usize,
    /// The cached columns that make way for them.
    pub victims: Victims,
}

pub(crate) struct Loaded {
    pub rows: usize,
    /// Each column, or else the bytes at which it no longer fitted.
    pub columns: Vec<Result<CachedColumn, usize>>,
}

impl Loading {
    /// Uploads the columns of `plan`, with its partitions one after another. Whenever memory runs
    /// out, it gives up the largest column, but those for which `is_wanted` is true last.
    pub async fn load(
        self,
        task: Arc<TaskContext>,
        plan: Arc<dyn ExecutionPlan>,
        is_wanted: &[bool],
    ) -> Result<Loaded> {
        let schema = plan.schema();
        let (upload, unknown) = (
            Upload { device: self.settings.device.id(), cpu_decodes: None, merge: None },
            Estimate::of_rows(0.0, Trust::Guessed, &schema),
        );
        let node = GpuExec::new(
            upload,
            vec![plan],
            EquivalenceProperties::new(schema.clone()),
            Arc::new(unknown),
        );
        let metrics = ExecutionPlanMetricsSet::new();
        let (execution, _cancel) =
            Execution::start(node, &Query::default(), self.settings, task, &metrics).await?;
        let new = |field: &FieldRef| {
            ColumnLoader::new(field.data_type(), &execution.device_pool, self.victims)
        };
        let loaders: Arc<[ColumnLoader]> = schema.fields().iter().map(new).collect();
        start_library(self.settings);

        let mut uploads = load_into(&execution, loaders.clone())?;
        let (mut rows, mut sizes) = (0, vec![0; loaders.len()]);
        while let Some(count) = uploads.try_next().await? {
            rows += count;
            execution.synchronize().await?;
            while !loaders.iter().all(ColumnLoader::try_reserve) {
                let left = loaders.iter().enumerate().filter_map(|(index, loader)| {
                    Some((!is_wanted[index], loader.bytes()?, index))
                });
                let (_, bytes, index) = left.max().expect("one was refused");
                loaders[index].give_up();
                sizes[index] = bytes;
            }
        }
        let finishing = execution.on_device(move |stream| {
            let columns = loaders.iter().zip(sizes).map(|(loader, size)| {
                let size = loader.bytes().unwrap_or(size);
                loader.finish(stream, self.segment_rows).map(|column| column.ok_or(size))
            });
            columns.try_collect()
        });
        let columns = finishing.await?;
        execution.synchronize().await.map(|()| Loaded { rows, columns })
    }
}

/// Adds the rows of the execution's input to `loaders`, and gives the length of each batch once it is added.
fn load_into(
    execution: &Execution,
    loaders: Arc<[ColumnLoader]>,
) -> Result<BoxStream<'static, Result<usize>>> {
    let plan = &execution.node.inputs[0];
    if let Ok(files) = Files::of(plan, execution.settings.decodes_parquet) {
        let decoder = Arc::new(ParquetDecoder::for_cache(&loaders));
        return decoded(execution, files, decoder.clone(), 0, None, move |stream, place, batch| {
            let rows = batch.rows;
            decoder.load(stream, batch, &loaders, place).map(|()| rows)
        });
    }
    let schema = plan.schema();
    Ok(staged(
        execution.clone(),
        input_partitions(execution),
        Partitions::Apart,
        move |stream, place, batches| {
            for (index, (loader, field)) in loaders.iter().zip(schema.fields()).enumerate() {
                loader.add(
                    stream,
                    place,
                    &Uploader::arrays_of(batches, index, field.data_type())?,
                )?;
            }
            Ok(batches.iter().map(|batch| batch.num_rows()).sum())
        },
    ))
}
