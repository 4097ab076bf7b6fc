//! Runs DataFusion's own `.slt` files, first on stock and then with our rules. Every record that
//! stock passes must pass, unless `upstream-differences.txt` says why it may not.

mod engine;
mod tally;

use std::error::Error;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use datafusion_sqllogictest::{
    DFColumnType, TestContext, df_value_validator, is_spark_path, setup_scratch_dir,
    value_normalizer,
};
use futures::FutureExt;
use itertools::Itertools;
use sqllogictest::{Record, Runner, TestErrorKind, strict_column_validator};

use crate::{STOCK, count_reruns, set};
use datafusion_cuda::GpuSessionExt;
use datafusion_cuda::tools::CpuReruns;
use engine::{Engine, Planned};
pub use tally::Tally;

/// The folder of the files, in a copy of the crate that is the working directory.
pub const FILES: &str = "test_files";

const DIFFERENCES: &str = include_str!("../../upstream-differences.txt");

enum Verdict {
    Passed,
    /// The same rows in another order.
    Reordered(String),
    Failed(String),
    /// The device failed, and the CPU took over. Nothing excuses that.
    Rerun(String),
}

/// The reason for which the record at `place` may differ. Each paragraph is one, and its places.
fn excuse(place: &str) -> Option<&'static str> {
    let mut paragraphs =
        DIFFERENCES.split("\n\n").filter_map(|paragraph| paragraph.split_once('\n'));
    let has_place = |(_, places): &(&str, &str)| places.split_whitespace().contains(place);
    paragraphs.find(has_place).map(|(reason, _)| reason.trim_start_matches("# "))
}

/// Plans and lists of settings differ by design.
fn is_comparable(sql: &str) -> bool {
    let sql = sql.to_lowercase();
    let first = sql.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with("--"));
    !["explain", "show all"].iter().any(|start| first.unwrap_or_default().starts_with(start))
        && !sql.contains("df_settings")
}

/// Runs one file under [`FILES`].
pub async fn run_file(
    path: PathBuf,
    device: String,
) -> Result<Tally, Box<dyn Error + Send + Sync>> {
    let mut records = sqllogictest::parse_file::<DFColumnType>(&path)?;
    records.retain(|record| match record {
        Record::Query { sql, .. } | Record::Statement { sql, .. } => is_comparable(sql),
        other => !matches!(other, Record::System { .. }),
    });
    let name = path.strip_prefix(FILES)?;
    let (stock, ours) = (run(name, &records, STOCK).await?, run(name, &records, &device).await?);

    let mut tally = Tally::default();
    for ((record, (expected, stock)), (verdict, ours)) in records.iter().zip(stock).zip(ours) {
        let (Record::Query { loc, .. } | Record::Statement { loc, .. }, Verdict::Passed) =
            (record, expected)
        else {
            continue;
        };
        let place = format!(
            "{}:{}",
            loc.file().trim_start_matches(FILES).trim_start_matches('/'),
            loc.line()
        );
        let is_ordered = stock.as_ref().is_some_and(|stock| stock.is_ordered);
        match (verdict, excuse(&place)) {
            (Verdict::Passed, _) => {}
            (Verdict::Rerun(why), _) => {
                tally.fail(&place, &why);
                continue;
            }
            (Verdict::Reordered(_), _) if !is_ordered => tally
                .excuse("The query has no ORDER BY, and its rows come in another order", &place),
            (_, Some(reason)) => tally.excuse(reason, &place),
            (Verdict::Reordered(why) | Verdict::Failed(why), None) => tally.fail(&place, &why),
        }
        if matches!(record, Record::Query { .. }) {
            tally.count(&place, stock.filter(|_| !is_spark_path(name)), ours);
        }
    }
    Ok(tally)
}

async fn run(
    name: &Path,
    records: &[Record<DFColumnType>],
    device: &str,
) -> Result<Vec<(Verdict, Option<Planned>)>, Box<dyn Error + Send + Sync>> {
    // It owns folders that the tables are in.
    let Some(context) = TestContext::try_new_for_test_file(name).await else {
        return Ok(Vec::new());
    };
    setup_scratch_dir(name)?;
    let mut ctx = context.session_ctx().clone();
    if device != STOCK {
        ctx = ctx.with_gpu()?;
        set(&ctx, "gpu.device", device)?;
        set(&ctx, "gpu.min_rows", 0)?;
    }
    count_reruns(&ctx);
    let engine = Engine { ctx, is_spark: is_spark_path(name), planned: Arc::new(Mutex::new(None)) };
    let mut runner = Runner::new(|| std::future::ready(Ok(engine.clone())));
    runner.add_label("Datafusion");
    runner.with_column_validator(strict_column_validator);
    runner.with_normalizer(value_normalizer);
    runner.with_validator(df_value_validator);

    let mut verdicts = Vec::new();
    for record in records {
        let outcome = AssertUnwindSafe(runner.run_async(record.clone())).catch_unwind().await;
        let lines =
            |text: &str| text.lines().map(str::trim_end).map(String::from).sorted().collect_vec();
        let verdict = match outcome.map(|outcome| outcome.map_err(|error| error.kind())) {
            Ok(Ok(_)) => Verdict::Passed,
            Ok(Err(
                ref error @ TestErrorKind::QueryResultMismatch { ref expected, ref actual, .. },
            )) if lines(expected) == lines(actual) => {
                Verdict::Reordered(error.display(false).to_string())
            }
            Ok(Err(error)) => Verdict::Failed(error.display(false).to_string()),
            Err(_) => Verdict::Failed("it panicked".into()),
        };
        let rerun = CpuReruns::check(&engine.ctx.copied_config()).err();
        let verdict = rerun.map_or(verdict, |why| Verdict::Rerun(why.strip_backtrace()));
        verdicts.push((verdict, engine.take_planned()));
    }
    Ok(verdicts)
}
