//! Failures, cancellation and a crowd of queries. These look at all that a device holds, so they
//! need a process to themselves.

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_plan::execute_stream;
use datafusion::prelude::SessionContext;
use datafusion_cuda::GpuCacheExt;
use datafusion_cuda::tools::CpuReruns;
use datafusion_cuda_kernels::{Device, Operation};
use futures::StreamExt;
use itertools::Itertools;

use crate::{Outcome, STOCK, session, set};

type Checked<T = ()> = Result<T, Box<dyn Error>>;

const TABLE: &str = "CREATE TABLE t AS SELECT value AS i, value % 7 AS k, 'row number ' || (value % 900) AS s FROM range(3000)";

const QUERIES: [&str; 10] = [
    "SELECT i * 2, upper(s) FROM t WHERE k IN (1, 2, 3, 5) AND s LIKE '%number 1%'",
    "SELECT s, count(*), avg(i), max(s) FROM t GROUP BY s",
    "SELECT a.i, b.s FROM t a FULL JOIN t b ON a.i = b.i + 5 AND a.k < 3",
    "SELECT a.k, count(*) FROM t a JOIN t b ON a.s = b.s AND a.i <= b.i GROUP BY a.k",
    "SELECT s, i FROM t ORDER BY s DESC, i LIMIT 700",
    "SELECT i, sum(i) OVER (PARTITION BY k ORDER BY i ROWS 40 PRECEDING) FROM t",
    "SELECT k, median(i) FROM t WHERE i < 500 GROUP BY ROLLUP (k)",
    "SELECT count(*), max(s) FROM cached WHERE i > (SELECT avg(i) FROM t)",
    "SELECT s, i FROM cached",
    "WITH v AS (SELECT s, sum(i) AS n FROM t GROUP BY s) SELECT s FROM v WHERE n > (SELECT avg(n + length(s)) FROM v)",
];

/// Each of its operators spills under the least limit.
const SPILLING: &str = "SELECT a.i, count(*) FROM t a JOIN t b ON a.i = b.i AND a.s = b.s GROUP BY a.i, a.s ORDER BY a.s, a.i";
const LEAST_LIMIT: usize = 128 << 10;

/// That query does thousands of each operation, so only this many of them are failed.
const SPILLING_FAULTS: usize = 12;

struct Rig {
    device: &'static Device,
    stock: SessionContext,
    ours: SessionContext,
    /// What the cached table takes.
    baseline: usize,
}

async fn sorted_rows(
    ctx: &SessionContext,
    sql: &str,
) -> datafusion::error::Result<(Vec<Vec<String>>, Outcome)> {
    let outcome = Outcome::of(ctx.sql(sql).await?).await?;
    Ok((outcome.rows()?.into_iter().sorted().collect(), outcome))
}

impl Rig {
    /// Its pool of host memory is small, so that spilled rows soon go on to disk.
    async fn new(device: &str) -> Checked<Self> {
        let runtime = RuntimeEnvBuilder::new().with_memory_limit(4 << 20, 1.0).build_arc()?;
        let ours =
            SessionStateBuilder::from(session(device)?.state()).with_runtime_env(runtime).build();
        let (stock, ours) = (session(STOCK)?, SessionContext::from(ours));
        set(&ours, "datafusion.execution.sort_spill_reservation_bytes", 0)?;
        stock.sql(TABLE).await?;
        stock.register_table("cached", stock.table_provider("t").await?)?;
        for name in ["t", "cached"] {
            ours.register_table(name, stock.table_provider(name).await?)?;
        }
        ours.cache_table("cached").await?;
        let device = Device::open(device.parse()?)?;
        Ok(Self { device, stock, ours, baseline: device.usage().used })
    }

    /// A step that was running when its query ended finishes on another thread.
    async fn check_nothing_leaked(&self, context: &str) -> Checked {
        let runtime = self.ours.runtime_env();
        let held = || {
            let device = self.device.usage().used.saturating_sub(self.baseline);
            (device, runtime.memory_pool.reserved(), runtime.disk_manager.used_disk_space())
        };
        for _ in 0..30_000 {
            if held() == (0, 0, 0) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        Err(format!("{context} leaked (device, host, disk) bytes: {:?}", held()).into())
    }

    /// The sorted rows or the error, and whether rows had come before it. Each query here ends in
    /// an island, so until then the manual promises a rerun on the CPU.
    async fn attempt(
        &self,
        sql: &str,
    ) -> Checked<(datafusion::error::Result<Vec<Vec<String>>>, bool)> {
        let plan = self.ours.sql(sql).await?.create_physical_plan().await?;
        let mut stream = execute_stream(plan.clone(), self.ours.task_ctx())?;
        let mut outcome = Outcome { plan, batches: Vec::new() };
        while let Some(batch) = stream.next().await {
            match batch {
                Ok(batch) => outcome.batches.push(batch),
                Err(why) => return Ok((Err(why), !outcome.batches.is_empty())),
            }
        }
        Ok((Ok(outcome.rows()?.into_iter().sorted().collect()), true))
    }

    /// Fails every `stride`th operation of one kind in turn. Gives how many runs then had the right
    /// answer, and how many a clear error.
    async fn sweep(&self, sql: &str, operation: Operation, stride: usize) -> Checked<[usize; 2]> {
        let (expected, mut counts) = (sorted_rows(&self.stock, sql).await?.0, [0, 0]);
        for (nth, is_strict) in (1..).step_by(stride).flat_map(|nth| [(nth, true), (nth, false)]) {
            let context =
                format!("{sql}, with {operation:?} {nth} failing and strict {is_strict},");
            set(&self.ours, "gpu.strict", is_strict)?;
            self.device.fail(operation, nth);
            let (outcome, has_begun) = self.attempt(sql).await?;
            self.check_nothing_leaked(&context).await?;
            let has_failed = self.device.fail(operation, 0) == 0;
            let was_rerun = CpuReruns::check(&self.ours.copied_config()).is_err();
            if was_rerun && (is_strict || !has_failed) {
                return Err(format!("{context} should not have run again on the CPU").into());
            }
            match outcome {
                Ok(rows) if rows != expected => {
                    return Err(format!("{context} gave a wrong answer").into());
                }
                Ok(_) if !has_failed => break,
                Ok(_) => counts[0] += 1,
                Err(why) if why.to_string().contains("failed, as a test asked") => {
                    if !is_strict && !has_begun {
                        return Err(format!("{context} did not run again on the CPU: {why}").into());
                    }
                    counts[1] += 1
                }
                Err(why) => return Err(format!("{context} gave another error: {why}").into()),
            }
        }
        Ok(counts)
    }

    /// How many operations of one kind a query does.
    async fn count(&self, sql: &str, operation: Operation) -> Checked<usize> {
        self.device.fail(operation, usize::MAX);
        sorted_rows(&self.ours, sql).await?.1.on_device()?;
        Ok(usize::MAX - self.device.fail(operation, 0))
    }

    async fn faults(&self, stride: usize) -> Checked {
        println!("operation   failed  right answer  clear error");
        for operation in
            [Operation::Allocation, Operation::Copy, Operation::Launch, Operation::Compile]
        {
            let mut all = Vec::new();
            for sql in QUERIES {
                all.push(self.sweep(sql, operation, stride).await?);
            }
            set(&self.ours, "gpu.memory_limit", LEAST_LIMIT)?;
            let spacing = self.count(SPILLING, operation).await?.div_ceil(SPILLING_FAULTS).max(1);
            all.push(self.sweep(SPILLING, operation, spacing * stride).await?);
            set(&self.ours, "gpu.memory_limit", "none")?;
            self.ours.cache_table("cached").await?;
            let [right, refused] =
                [0, 1].map(|kind| all.iter().map(|counts| counts[kind]).sum::<usize>());
            println!(
                "{:<10}  {:6}  {right:12}  {refused:11}",
                format!("{operation:?}"),
                right + refused
            );
            if operation == Operation::Launch && (right == 0 || refused == 0) {
                return Err(
                    "failed launches must both be run again on the CPU and, if strict, be errors"
                        .into(),
                );
            }
        }
        Ok(())
    }

    /// The query would never end, and fills first the device, then host memory, then a file.
    async fn cancellation(&self) -> Checked {
        let sql = "SELECT value * 7919 % 1000003 AS v FROM range(1000000000000) ORDER BY v";
        let mut stream = self.ours.sql(sql).await?.execute_stream().await?;
        while self.ours.runtime_env().disk_manager.used_disk_space() == 0 {
            if let Ok(batch) = tokio::time::timeout(Duration::from_millis(5), stream.next()).await {
                return Err(format!("an endless sort gave {batch:?}").into());
            }
        }
        drop(stream);
        self.check_nothing_leaked("a dropped query").await?;
        println!("A query that was dropped while it spilled let go of everything");
        Ok(())
    }

    /// One more query is started first, and never read to its end.
    async fn crowd(&self, limit: usize) -> Checked {
        const QUERIES_AT_ONCE: usize = 32;
        let runtime = Arc::new(RuntimeEnvBuilder::new().build()?);
        let ours = SessionContext::from(
            SessionStateBuilder::from(self.ours.state()).with_runtime_env(runtime).build(),
        );
        self.device.release_memory();
        self.device.reset_peaks();
        let mut unread =
            ours.sql("SELECT value + 1 FROM range(1000000000000)").await?.execute_stream().await?;
        unread.next().await.transpose()?;
        let queries = QUERIES[..6].iter().cycle().take(QUERIES_AT_ONCE).collect_vec();
        let answers =
            futures::future::try_join_all(queries.iter().map(|sql| sorted_rows(&ours, sql)))
                .await?;
        for (sql, (rows, outcome)) in queries.into_iter().zip(answers) {
            outcome.on_device()?;
            if rows != sorted_rows(&self.stock, sql).await?.0 {
                return Err(format!("{sql} gave a wrong answer in a crowd").into());
            }
        }
        let peak = self.device.usage().peak_held;
        println!(
            "{QUERIES_AT_ONCE} queries at once held at most {peak} bytes, under a limit of {limit}"
        );
        if peak > limit { Err("the limit did not hold".into()) } else { Ok(()) }
    }
}

/// With `stride` above 1, only that share of the operations is failed.
pub async fn run(device: &str, stride: usize) -> Checked {
    const LIMIT: usize = 1 << 20;
    let rig = Rig::new(device).await?;
    rig.faults(stride).await?;
    set(&rig.ours, "gpu.strict", true)?;
    set(&rig.ours, "gpu.memory_limit", LIMIT)?;
    rig.cancellation().await?;
    rig.crowd(LIMIT).await
}
