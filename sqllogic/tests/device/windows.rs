use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, AsArray, Float64Array, Int64Array, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::arrow::datatypes::Float64Type;
use datafusion::datasource::MemTable;
use datafusion::prelude::{col, lit};
use datafusion_cuda::{Closed, Rolling, RollingExt, Statistic};
use fastrand::Rng;

use super::*;

/// The sum and the sample variance of whole numbers, exactly, or what a value that is not finite makes of them.
fn exact(values: &[f64]) -> (Option<f64>, Option<f64>) {
    let (count, many) = (values.len() as i128, values.len() > 1);
    if values.iter().any(|value| !value.is_finite()) {
        return (Some(values.iter().sum()), many.then_some(f64::NAN));
    }
    let sum: i128 = values.iter().map(|&value| value as i128).sum();
    let squares: i128 = values.iter().map(|&value| (value as i128).pow(2)).sum();
    let variance = || (count * squares - sum * sum) as f64 / (count * (count - 1)) as f64;
    ((count > 0).then_some(sum as f64), many.then(variance))
}

#[tokio::test]
async fn a_huge_value_an_infinity_or_a_nan_touches_only_the_frames_that_hold_it() {
    let rng = &mut Rng::with_seed(7);
    let mut values: Vec<_> =
        (0..3000).map(|_| (rng.u8(..9) > 0).then(|| 1e9 + f64::from(rng.u16(..1000)))).collect();
    for (row, value) in
        [(100, 1e17), (900, f64::INFINITY), (905, f64::NEG_INFINITY), (1700, f64::NAN)]
    {
        values[row] = Some(value);
    }
    let columns = [
        ("i", Arc::new(Int64Array::from_iter_values(0..3000)) as ArrayRef),
        ("x", Arc::new(Float64Array::from(values.clone()))),
    ];
    let ctx = session(&test_device()).unwrap();
    ctx.register_batch("v", RecordBatch::try_from_iter(columns).unwrap()).unwrap();
    set(&ctx, "gpu.batch_rows", 700).unwrap();

    for (before, after) in [(0, 0), (1, 0), (15, 0), (29, 3), (64, 0), (300, 100)] {
        let frame = format!("ORDER BY i ROWS BETWEEN {before} PRECEDING AND {after} FOLLOWING");
        let sql = format!(
            "SELECT sum(x) OVER w, var_samp(x) OVER w, stddev(x) OVER w FROM v WINDOW w AS ({frame}) ORDER BY i"
        );
        let outcome = run(&ctx, &sql).await.unwrap().on_device().unwrap();
        let all = concat_batches(&outcome.schema(), &outcome.batches).unwrap();
        assert_eq!(all.num_rows(), values.len());
        for row in 0..values.len() {
            let held: Vec<f64> = values
                [row.saturating_sub(before)..values.len().min(row + after + 1)]
                .iter()
                .flatten()
                .copied()
                .collect();
            let (sum, variance) = exact(&held);
            for (column, expected, tolerance) in
                [(0, sum, 1e-14), (1, variance, 1e-6), (2, variance.map(f64::sqrt), 1e-6)]
            {
                let actual = all
                    .column(column)
                    .as_primitive::<Float64Type>()
                    .slice(row, 1)
                    .iter()
                    .next()
                    .unwrap();
                let agree = |(actual, expected): (f64, f64)| match expected.is_finite() {
                    true => (actual - expected).abs() <= expected.abs() * tolerance,
                    false => actual == expected || (actual.is_nan() && expected.is_nan()),
                };
                assert!(
                    actual.zip(expected).map_or(actual == expected, agree),
                    "{frame}, row {row}: {actual:?} for {expected:?}"
                );
            }
        }
    }
}

#[tokio::test]
async fn bounded_frames_stream() {
    let ctx = session(&test_device()).unwrap();
    let frames = "sum(value) OVER (ORDER BY value ROWS 9 PRECEDING), count(*) OVER (ORDER BY value RANGE BETWEEN 2 PRECEDING AND 2 FOLLOWING)";
    let outcome = run(
        &ctx,
        &format!(
            "SELECT {frames} FROM range(1000000000000) WHERE value % 2 = 0 LIMIT 1 OFFSET 20000"
        ),
    )
    .await;
    assert_eq!(outcome.unwrap().on_device().unwrap().rows().unwrap(), [["399910", "3"]]);
}

#[tokio::test]
async fn running_frames_stream() {
    let ctx = session(&test_device()).unwrap();
    set(&ctx, "gpu.batch_rows", 4000).unwrap();
    let calls =
        "row_number() OVER w, sum(value) OVER w, var_pop(value) OVER w, nth_value(value, 3) OVER w";
    let sql = format!(
        "SELECT {calls} FROM range(1000000000000) WINDOW w AS (ORDER BY value) LIMIT 1 OFFSET 20000"
    );
    let row = run(&ctx, &sql).await.unwrap().on_device().unwrap().rows().unwrap().remove(0);
    assert_eq!([&row[0], &row[1], &row[3]], ["20001", "200010000", "2"]);
    let variance = (20001f64.powi(2) - 1.0) / 12.0;
    assert!((row[2].parse::<f64>().unwrap() - variance).abs() < 1e-3, "{row:?}");
}

#[tokio::test]
async fn running_totals_go_from_batch_to_batch() {
    let ctx = with_table().await;
    let columns = "i, i / 1100 AS p, i / 130 AS key, CASE WHEN i % 900 < 300 THEN k END AS n, CASE WHEN i % 700 > 450 THEN i * 7919 % 1009 || repeat(s, 200) END AS long";
    on_stock(&ctx, &format!("CREATE TABLE v AS SELECT {columns} FROM t WHERE i < 2500")).await;
    set(&ctx, "gpu.batch_rows", 256).unwrap();
    let totals = ["count(n)", "sum(n)", "avg(CAST(n AS DECIMAL(30, 2)))", "max(long)"];
    let places = [
        "nth_value(i, 400)",
        "nth_value(i, -300)",
        "last_value(long) IGNORE NULLS",
        "lag(n) IGNORE NULLS",
    ];
    for (calls, window) in [
        (["rank()", "dense_rank()", "min(long)", "sum(n)"], "ORDER BY key"),
        (totals, "ORDER BY key GROUPS BETWEEN UNBOUNDED PRECEDING AND 2 PRECEDING"),
        (totals, "ORDER BY key RANGE BETWEEN UNBOUNDED PRECEDING AND 1 FOLLOWING"),
        (places, "ORDER BY i ROWS BETWEEN UNBOUNDED PRECEDING AND 3 PRECEDING"),
    ] {
        let calls = calls.map(|call| format!("{call} OVER w")).join(", ");
        same_as_stock(
            &ctx,
            &format!("SELECT i, {calls} FROM v WINDOW w AS (PARTITION BY p {window})"),
        )
        .await;
    }
}

#[tokio::test]
async fn an_edge_never_moves_back() {
    let ctx = session(&test_device()).unwrap();
    let hours = "to_timestamp_seconds(1706000000 + value * 5000)";
    let columns = format!(
        "value AS i, {hours} AS plain, arrow_cast(value * 1000 + 1729800000, 'Timestamp(s, \"Europe/Berlin\")') AS zoned, CAST(nullif(value % 129, 128) AS TINYINT) AS tiny"
    );
    on_stock(&ctx, &format!("CREATE TABLE v AS SELECT {columns} FROM range(1500)")).await;
    for window in [
        "plain RANGE INTERVAL '1 month' PRECEDING",
        "plain RANGE BETWEEN UNBOUNDED PRECEDING AND INTERVAL '1 month' PRECEDING",
        "plain RANGE BETWEEN INTERVAL '1 month' FOLLOWING AND INTERVAL '2 months' FOLLOWING",
        "zoned RANGE INTERVAL '1 day' PRECEDING",
        "tiny RANGE BETWEEN 3 FOLLOWING AND UNBOUNDED FOLLOWING",
    ] {
        for batch_rows in [60, 2000] {
            set(&ctx, "gpu.batch_rows", batch_rows).unwrap();
            same_as_stock(&ctx, &format!("SELECT i, count(*) OVER (ORDER BY {window}) FROM v"))
                .await;
        }
    }
}

#[tokio::test]
async fn a_sorted_table_is_not_split_and_sorted_again() {
    let ctx = session(&test_device()).unwrap();
    let batches =
        on_stock(&ctx, "SELECT value AS i, value / 700 AS g FROM range(40000) ORDER BY i")
            .await
            .batches;
    let table = MemTable::try_new(batches[0].schema(), vec![batches]).unwrap();
    let order = ["g", "i"].map(|name| col(name).sort(true, false)).to_vec();
    ctx.register_table("sorted", Arc::new(table.with_sort_order(vec![order]))).unwrap();
    set(&ctx, "gpu.batch_rows", 5000).unwrap();
    for window in ["ORDER BY g, i", "PARTITION BY g ORDER BY i"] {
        let outcome = same_as_stock(
            &ctx,
            &format!("SELECT i, sum(i) OVER ({window} ROWS 5 PRECEDING) FROM sorted"),
        )
        .await;
        assert!(!outcome.plan_text().contains("GpuSortExec"), "{}", outcome.plan_text());
    }
}

#[tokio::test]
async fn the_top_rows_of_each_partition_are_found() {
    let ctx = with_table().await;
    set(&ctx, "datafusion.optimizer.enable_window_topn", true).unwrap();
    for call in [
        "row_number() OVER (PARTITION BY k ORDER BY i DESC)",
        "rank() OVER (PARTITION BY k ORDER BY i / 20)",
    ] {
        let outcome = same_as_stock(
            &ctx,
            &format!("SELECT * FROM (SELECT i, k, {call} AS n FROM t) WHERE n <= 4"),
        )
        .await;
        assert!(outcome.plan_text().contains("GpuWindowExec: top=4"), "{}", outcome.plan_text());
    }
}

#[tokio::test]
async fn a_window_that_is_reversed_to_share_a_sort_keeps_its_meaning() {
    let calls = "lag(i, 2) OVER up, lag(i, 3, -1) OVER down, nth_value(i, 2) OVER down, first_value(nullif(i % 5, 0)) IGNORE NULLS OVER down, sum(i) OVER down AS total";
    let windows = "up AS (PARTITION BY k ORDER BY i), down AS (PARTITION BY k ORDER BY i DESC ROWS BETWEEN 3 PRECEDING AND 1 FOLLOWING)";
    let outcome =
        same_as_stock(&with_table().await, &format!("SELECT i, {calls} FROM t WINDOW {windows}"))
            .await;
    assert_eq!(outcome.plan_text().matches("GpuSortExec").count(), 1);
}

async fn rolled(window: Rolling, statistic: Statistic, column: &str) -> Result<Vec<String>> {
    let ctx = session(&test_device())?;
    let rows = "('a','2024-01-01',1),('a','2024-01-02',2),('b','2024-01-02',100),('a','2024-01-04',NULL),('a','2024-01-05',8)";
    on_stock(
        &ctx,
        &format!("CREATE TABLE v(g VARCHAR, day DATE, \"Big.N\" BIGINT) AS VALUES {rows}"),
    )
    .await;
    let typed = "SELECT *, CAST(\"Big.N\" AS INT) n, CAST(\"Big.N\" AS REAL) r, CAST(\"Big.N\" AS DOUBLE) d, CAST(day AS TIMESTAMP) ts FROM v";
    let frame = ctx.sql(typed).await?.rolling(&window.group_by(["g"]), &[statistic], [column])?;
    let outcome = Outcome::of(frame.filter(col("g").eq(lit("a")))?.sort_by(vec![col("day")])?)
        .await?
        .on_device()?;
    Ok(outcome.rows()?.into_iter().filter_map(|mut row| row.pop()).collect())
}

#[tokio::test]
async fn rolling_follows_its_size_its_closed_side_and_min_periods() {
    let (rows, days) = (
        |size| Rolling::rows("day", size),
        |time, days: u64| Rolling::duration(time, Duration::from_secs(days * 86_400)),
    );
    let cases = [
        (rows(2), Statistic::Mean, "d", ["NULL", "1.5", "NULL", "NULL"]),
        (rows(2).min_periods(1), Statistic::Sum, "Big.N", ["1", "3", "2", "8"]),
        (rows(2).min_periods(1).closed(Closed::Left), Statistic::Max, "n", ["NULL", "1", "2", "2"]),
        (
            rows(3).min_periods(2).closed(Closed::Both),
            Statistic::Min,
            "r",
            ["NULL", "1.0", "1.0", "1.0"],
        ),
        (
            rows(3).min_periods(2),
            Statistic::Std,
            "n",
            ["NULL", "0.7071067811865476", "0.7071067811865476", "4.242640687119285"],
        ),
        (days("day", 3), Statistic::Sum, "r", ["1.0", "3.0", "2.0", "8.0"]),
        (days("ts", 3), Statistic::Sum, "n", ["1", "3", "2", "8"]),
        (days("ts", 3).closed(Closed::Both), Statistic::Sum, "n", ["1", "3", "3", "10"]),
        (
            days("day", 3).closed(Closed::Neither),
            Statistic::Mean,
            "Big.N",
            ["NULL", "1.0", "2.0", "NULL"],
        ),
    ];
    for (window, statistic, column, expected) in cases {
        assert_eq!(
            rolled(window.clone(), statistic, column).await.unwrap(),
            expected,
            "{statistic:?} {window:?}"
        );
    }
    for (window, cause) in [
        (rows(0), "holds no row"),
        (days("n", 1), "needs a Date32 or a timestamp"),
        (Rolling::rows("when", 2), "when"),
    ] {
        assert!(rolled(window, Statistic::Sum, "n").await.unwrap_err().to_string().contains(cause));
    }
}

#[tokio::test]
async fn many_columns_of_mixed_types_share_their_frames() {
    let ctx = with_table().await;
    let column = |n: usize| match n % 3 {
        0 => format!("CAST(i * {n} % 1000 AS DOUBLE) AS c{n}"),
        1 => format!("nullif((i + {n}) % 13, 5) AS c{n}"),
        _ => format!("CAST(i * {n} AS DECIMAL(12, 2)) AS c{n}"),
    };
    let columns: Vec<_> = (0..54).map(column).collect();
    let create =
        format!("CREATE TABLE w AS SELECT i, k, {} FROM t WHERE i < 2500", columns.join(", "));
    on_stock(&ctx, &create).await;
    for frame in ["ROWS 29 PRECEDING", "ROWS BETWEEN 700 PRECEDING AND 3 FOLLOWING"] {
        let calls: Vec<_> = (0..54).map(|n| format!("sum(c{n}) OVER f AS s{n}")).collect();
        let window = format!("WINDOW f AS (PARTITION BY k % 2 ORDER BY i {frame})");
        same_as_stock(&ctx, &format!("SELECT i, {} FROM w {window}", calls.join(", "))).await;
    }
}

#[tokio::test]
async fn a_filter_on_a_rank_spares_the_sort_most_rows() {
    const ROWS: usize = 150_000;
    let ctx = session(&test_device()).unwrap();
    let columns = "value AS id, nullif(value % 40, 7) AS shop, 'a shop that is named ' || (value % 9) AS name, value / 3 AS pair, \
        nullif(value * 7919 % 5003, 11) AS price, (value % 700 - 3) * (1 - value / 700 % 2 * 2.0) AS signed";
    on_stock(&ctx, &format!("CREATE TABLE t AS SELECT {columns} FROM range({ROWS})")).await;
    for (call, window, test, is_spared) in [
        ("row_number()", "PARTITION BY shop ORDER BY id DESC", "= 1", true),
        ("rank()", "PARTITION BY shop, name ORDER BY price DESC", "<= 3", true),
        ("rank()", "PARTITION BY name ORDER BY signed * signed * signed", "BETWEEN 2 AND 50", true),
        ("rank()", "ORDER BY price NULLS FIRST, name", "< 90", true),
        ("rank()", "PARTITION BY pair ORDER BY price", "<= 2", false),
        ("row_number()", "PARTITION BY signed ORDER BY id", "= 1", false),
        ("dense_rank()", "PARTITION BY name ORDER BY price", "<= 3", false),
        ("rank()", "PARTITION BY name ORDER BY price", "> 16000", false),
        (
            "count(*) OVER (PARTITION BY shop ORDER BY id ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING), rank()",
            "PARTITION BY shop ORDER BY id",
            "= 1",
            false,
        ),
    ] {
        let sql =
            format!("SELECT * FROM (SELECT id, {call} OVER ({window}) AS r FROM t) WHERE r {test}");
        let sorted = metric(&same_as_stock(&ctx, &sql).await, "GpuSortExec", "output_rows");
        assert!(if is_spared { sorted < ROWS / 4 } else { sorted == ROWS }, "{sql}: {sorted}");
    }
}
