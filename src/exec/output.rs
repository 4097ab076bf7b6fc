//! Writing a stream of rows as an async block.

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{TryEmitter, async_try_stream};
use datafusion_cuda_kernels::Rows;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};

use super::RowStream;

/// Each call waits until the rows have been consumed and more are asked for.
pub(super) struct Output(TryEmitter<Rows, DataFusionError>);

impl Output {
    pub async fn one(&mut self, rows: Rows) {
        if rows.max_len() > 0 {
            self.0.emit(rows).await;
        }
    }

    pub async fn all(&mut self, all: Vec<Rows>) {
        for rows in all {
            self.one(rows).await;
        }
    }

    pub async fn stream(&mut self, mut all: RowStream) -> Result<()> {
        while let Some(rows) = all.try_next().await? {
            self.one(rows).await;
        }
        Ok(())
    }
}

pub(super) fn generate<Body>(body: impl FnOnce(Output) -> Body + Send + 'static) -> RowStream
where
    Body: Future<Output = Result<()>> + Send + 'static,
{
    async_try_stream(|emitter| body(Output(emitter))).boxed()
}

/// The rows that `all` gives at once, made only when they are asked for.
pub(super) fn deferred(all: impl Future<Output = Result<Vec<Rows>>> + Send + 'static) -> RowStream {
    all.map_ok(|all| stream::iter(all).map(Ok)).try_flatten_stream().boxed()
}

/// Puts rows back in front of the stream that they came from.
pub(super) fn preceded(first: Vec<Rows>, rest: RowStream) -> RowStream {
    stream::iter(first).map(Ok).chain(rest).boxed()
}
