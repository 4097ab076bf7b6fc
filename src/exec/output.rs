//! Writing a stream of rows as an async block.

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{TryEmitter, async_try_stream};
use datafusion_cuda_kernels::Pipeline;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::PipelineStream;

/// Each call waits until the rows have been consumed and more are asked for.
pub(super) struct Output(TryEmitter<Pipeline, DataFusionError>);

impl Output {
    pub async fn one(&mut self, rows: Pipeline) {
        if rows.max_len() > 0 {
            self.0.emit(rows).await;
        }
    }

    pub async fn all(&mut self, all: Vec<Pipeline>) {
        for rows in all {
            self.one(rows).await;
        }
    }

    pub async fn stream(&mut self, mut all: PipelineStream) -> Result<()> {
        while let Some(rows) = all.try_next().await? {
            self.one(rows).await;
        }
        Ok(())
    }
}

pub(super) fn generate<Body>(body: impl FnOnce(Output) -> Body + Send + 'static) -> PipelineStream
where
    Body: Future<Output = Result<()>> + Send + 'static,
{
    async_try_stream(|emitter| body(Output(emitter))).boxed()
}

pub(super) fn failed(error: DataFusionError) -> PipelineStream {
    stream::iter([Err(error)]).boxed()
}

/// The rows that `all` gives at once, made only when they are asked for.
pub(super) fn deferred(
    all: impl Future<Output = Result<Vec<Pipeline>>> + Send + 'static,
) -> PipelineStream {
    all.map_ok(|all| stream::iter(all).map(Ok)).try_flatten_stream().boxed()
}

/// Puts rows back in front of the stream that they came from.
pub(super) fn preceded(first: Vec<Pipeline>, rest: PipelineStream) -> PipelineStream {
    stream::iter(first).map(Ok).chain(rest).boxed()
}

/// Cuts pipelines, which may be as long as a cached table's segment, into ones of at most `rows`.
pub(super) fn in_batches(input: PipelineStream, rows: usize) -> PipelineStream {
    input.map_ok(move |all| stream::iter(all.split(rows)).map(Ok)).try_flatten().boxed()
}
