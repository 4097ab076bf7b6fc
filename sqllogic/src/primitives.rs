//! Chooses the primitives that the library has: those of the usual work on each type.
//!
//! It runs small queries in the general tier and lists what they needed, so the lists always have the
//! generator's own text. A query here stands for a kind of work. To speed up another kind's first run, add one.

use std::collections::BTreeSet;
use std::error::Error;
use std::path::Path;

use datafusion::prelude::SessionContext;
use datafusion::sql::sqlparser::ast::{SelectItem, SetExpr};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion_cuda::GpuCacheExt;
use datafusion_cuda_kernels::{Tiers, take_new_primitives};
use itertools::Itertools;

use crate::{Outcome, session, set, set_tiers};

const ROWS: usize = 600;

/// A type, and expressions of the row number `n` whose values take each width that the type is stored in.
type Kind = (&'static str, &'static [&'static str]);

const WIDTHS: &[&str] = &["n % 100 + 1", "n * 50 + 1", "n * 3000000 + 1", "n * 5000000000 + 1"];
const TEXTS: &[&str] = &[
    "chr(65 + n % 5)",
    "n % 300",
    "'n' || (n * 999)",
    "'row number ' || (n % 50) || ' of the table'",
];

const USUAL_TYPES: [Kind; 8] = [
    ("BIGINT", WIDTHS),
    ("INT", &["n % 100 + 1", "n * 50 + 1", "n * 3000000 + 1"]),
    ("DOUBLE", &["n / 7.0 + 1"]),
    (
        "DECIMAL(15, 2)",
        &["(n % 9 + 1) / 100.0", "n / 7.0 + 1", "n * 3000 + 1", "n * 500000000 + 1"],
    ),
    ("VARCHAR", TEXTS),
    ("DATE", &["n % 100", "n + 19000"]),
    ("TIMESTAMP", &["n * 100000 + 1700000000"]),
    ("BOOLEAN", &["n % 3 = 0"]),
];
const OTHER_TYPES: [Kind; 9] = [
    ("DECIMAL(30, 2)", &["n * 1e19 + 1"]),
    ("DECIMAL(7, 2)", &["n / 7.0 + 1"]),
    ("FLOAT", &["n / 7.0 + 1"]),
    ("SMALLINT", &["n % 100 + 1", "n * 50 + 1"]),
    ("TINYINT", &["n % 100 + 1"]),
    ("BIGINT UNSIGNED", WIDTHS),
    ("INT UNSIGNED", &["n % 100 + 1", "n * 50 + 1", "n * 3000000 + 1"]),
    ("SMALLINT UNSIGNED", &["n % 100 + 1", "n * 50 + 1"]),
    ("TINYINT UNSIGNED", &["n % 100 + 1"]),
];

/// In every query, `a` and `b` have the type under test, `b` has nulls, `n` numbers the rows, and `k` has few
/// values. These read each stored width in each way: in order, after a filter, and through joins.
const READS: [&str; 8] = [
    "SELECT a = b FROM t",
    "SELECT a, b FROM t WHERE n % 7 = 0",
    "SELECT l.a, r.a, r.b FROM t l JOIN t r ON l.n = r.n",
    "SELECT l.a, l.b, r.a, r.b FROM t l FULL JOIN t r ON l.n = r.n + 1",
    "SELECT a, b, count(*) FROM t GROUP BY a, b",
    "SELECT a, min(b), max(b), min(a), max(a), count(b) FROM t WHERE a = b GROUP BY a",
    "SELECT a, b, max(b), n * 5000000000 AS wide, n * 7000000000 AS wider FROM t GROUP BY a, b, wide, wider HAVING count(*) < 2",
    "SELECT l.a, r.most FROM t l LEFT JOIN (SELECT n, max(a) AS most FROM t GROUP BY n) r ON l.n = r.n",
];

const OPERATORS: [&str; 14] = [
    "SELECT a <> b, a < b, a <= b, a IS NOT DISTINCT FROM b, b IS DISTINCT FROM a, b IS NULL, a IN ({0}, {1}, {2}, {3}) FROM t",
    "SELECT a < {0}, a >= {0}, a = {0}, a <> {0}, a > {0}, a <= {0}, a IS NOT DISTINCT FROM {0} FROM t",
    "SELECT coalesce(b, a), nullif(a, b), CASE WHEN k = 1 THEN a END, CASE WHEN k = 1 THEN a ELSE {0} END, CASE WHEN k = 1 THEN {0} ELSE a END FROM t",
    "SELECT CASE a WHEN {0} THEN 1 WHEN {1} THEN 2 WHEN {2} THEN 3 WHEN {3} THEN 4 END FROM t",
    "SELECT min(a), max(a), min(b), max(b), count(b) FROM t",
    "SELECT a, b, n * 5000000000 AS wide, n * 7000000000 AS wider, count(*) FROM t GROUP BY a, b, wide, wider ORDER BY a, b",
    "SELECT k, count(DISTINCT a), count(DISTINCT b) FROM t GROUP BY k",
    "SELECT a, b, count(*) FROM t GROUP BY ROLLUP (a, b)",
    "SELECT count(*) FROM t l JOIN t r ON l.a = r.b WHERE l.k = 1",
    "SELECT l.n FROM t l JOIN t r ON l.b = r.a AND l.k = r.k WHERE l.n < 9 AND r.n > 2",
    "SELECT n FROM t WHERE a NOT IN (SELECT b FROM t WHERE n < 9) OR a IN (SELECT a FROM t WHERE n > 9)",
    "SELECT a FROM t EXCEPT SELECT b FROM t",
    "SELECT n FROM t ORDER BY a DESC, b LIMIT 5",
    "SELECT rank() OVER (PARTITION BY a ORDER BY b), lag(a) OVER w, lead(b) OVER w, min(b) OVER w, max(a) OVER w FROM t WINDOW w AS (PARTITION BY b ORDER BY a)",
];

const ARITHMETIC: [&str; 10] = [
    "SELECT a + b, a - b, a * b, a / b, a % b, abs(a), a * a * b, a * (1 - b) * (1 + b), a * 100 / b FROM t",
    "SELECT a * b + a, a - a * b, a * a * a - b, a * a * a > b, b < a * a * a, a * a * a / b, a / b > a, a / b = b FROM t",
    "SELECT CAST(a AS DOUBLE), CAST(a AS DECIMAL(38, 6)), CAST(a AS DECIMAL(18, 1)), CAST(a AS BIGINT), TRY_CAST(a AS INT), CAST(a % 99 AS INT) FROM t",
    "SELECT CAST(a / b AS DOUBLE), CAST(a / b AS DECIMAL(30, 2)), CASE WHEN k = 1 THEN a / b ELSE 0 END, coalesce(a / b, a) FROM t",
    "SELECT sum(a), sum(b), avg(a), avg(b), sum(a * b), sum(a * a), avg(a * b) FROM t",
    "SELECT k, sum(a), sum(b), avg(a), avg(b), sum(a) FILTER (WHERE n > 9) FROM t GROUP BY k HAVING sum(a) > avg(b) ORDER BY 2",
    "SELECT sum(a) OVER w, avg(b) OVER w, count(b) OVER w, sum(b) OVER (PARTITION BY k) FROM t WINDOW w AS (ORDER BY n ROWS 3 PRECEDING)",
    "SELECT sum(s), avg(s), min(s), max(s) FROM (SELECT sum(a) AS s FROM t GROUP BY k)",
    "SELECT s + m, m - s, m * s, s / m, abs(s - m), abs(m), CAST(m AS DECIMAL(12, 2)), CAST(s / m AS INT), round(m, 2), round(s / m) FROM (SELECT sum(a % 99) AS s, avg(a % 99 + 1) AS m FROM t GROUP BY k)",
    "SELECT k, sum(a) OVER (PARTITION BY k) / avg(a) OVER (PARTITION BY k), round(a, 1) FROM t WHERE b > 0 ORDER BY 2 LIMIT 5",
];

/// A search is one primitive with its loads, and so has one for each stored width.
const SEARCHES: [&str; 4] = [
    "SELECT count(*) FROM t l JOIN t r ON l.k = r.k AND l.a < r.a",
    "SELECT count(*) FROM t l JOIN t r ON l.k = r.k AND l.a <= r.a",
    "SELECT count(*) FROM t l JOIN t r ON l.k = r.k AND l.a > r.a",
    "SELECT count(*) FROM t l JOIN t r ON l.k = r.k AND l.a >= r.a",
];

/// These compare a value with its group's mean, as correlated subqueries do. The two then differ in width.
const SEARCHES_OF_MEANS: [&str; 4] = [
    "SELECT l.n FROM t l JOIN (SELECT k, avg(a) * 2 AS mean FROM t GROUP BY k) r ON l.k = r.k AND l.b < mean",
    "SELECT l.n FROM t l JOIN (SELECT k, avg(a) * 2 AS mean FROM t GROUP BY k) r ON l.k = r.k AND l.b > mean",
    "SELECT l.n FROM t l JOIN (SELECT k, avg(b) AS mean FROM t GROUP BY k) r ON l.k = r.k AND l.a < mean * 1000000000000",
    "SELECT l.n FROM t l JOIN (SELECT k, avg(b) AS mean FROM t GROUP BY k) r ON l.k = r.k AND l.a > mean * 1000000000000",
];

/// These run on the table `m`, which has a column of each usual type.
const LOGIC: [&str; 15] = [
    "SELECT CAST(CAST(x AS DECIMAL(15, 2)) AS DECIMAL(9, 2)), CAST(CAST(x AS DECIMAL(30, 0)) AS INT) FROM m",
    "SELECT k, avg(CAST(x * 1000000 AS DECIMAL(14, 2))), avg(CAST(x AS DECIMAL(7, 2))) FROM m GROUP BY k",
    "SELECT n FROM (SELECT n, i, rank() OVER (ORDER BY x) AS place FROM m) WHERE place < i OR place = 3",
    "WITH w AS (SELECT n, max(CAST(k AS DECIMAL(7, 2))) OVER (PARTITION BY k) AS s FROM m) SELECT l.s, r.s FROM w l LEFT JOIN w r ON l.n = r.n + 1 WHERE l.n % 7 = 0",
    "SELECT n FROM m WHERE tag IN ('a', 'b', 'c', 'd') OR abs(j) > 3",
    "SELECT i > 5 AND 1000 / i > 1, j < 5 OR 1000 / i > 1, CAST(CAST(i AS DECIMAL(18, 2)) * 1000 AS DECIMAL(9, 2)), CAST(CAST(i AS DECIMAL(38, 9)) * 10000000000000 / 10000000000000 AS INT) FROM m",
    "SELECT i < 5 AND j > 5, j < 5 AND i > 5, j < 5 AND y > 5, i < 5 AND x > 5, i < 5 OR j > 5, j < 5 OR i > 5, j < 5 OR y > 5, i < 5 OR x > 5, NOT j < 5 FROM m",
    "SELECT CASE WHEN j < 5 THEN 1 WHEN i < 5 THEN 1000 / i END, j < 5 AND 1000 / i > 1, i < 5 OR 1000 / j > 1, -i, -x, -CAST(i AS DECIMAL(9, 2)) FROM m",
    "SELECT l.n FROM m l WHERE EXISTS (SELECT 1 FROM m r WHERE r.k = l.k AND r.i <> l.i) AND NOT EXISTS (SELECT 1 FROM m r WHERE r.n = l.i AND r.j > l.j)",
    "SELECT l.k, count(r.n) FROM m l LEFT JOIN m r ON l.k = r.k AND r.n < 9 GROUP BY l.k",
    "SELECT sum(l.i * r.i) FROM m l, m r WHERE r.n < 3",
    "SELECT row_number() OVER w, dense_rank() OVER w, first_value(i) OVER w, last_value(j) OVER w, count(*) OVER w, sum(x) OVER () FROM m WINDOW w AS (PARTITION BY k ORDER BY i)",
    "SELECT n FROM m ORDER BY s, j DESC, y",
    "SELECT * FROM m WHERE i > (SELECT avg(i) FROM m) LIMIT 5",
    "SELECT k FROM m UNION SELECT j FROM m",
];

const FUNCTIONS: [&str; 24] = [
    "SELECT k, s, grouping(k), grouping(s), count(*) FROM m GROUP BY CUBE (k, s)",
    "SELECT s LIKE 'a%', s LIKE '%a', s LIKE '%a%', s LIKE '%a%b%', s LIKE 'a%b', s LIKE 'a_b%', s ILIKE '%a%', s ILIKE 'a%', s LIKE '%a rather long needle here%' FROM m",
    "SELECT substr(s, 1, 2), substr(s, 3), left(s, 2), right(s, 2), length(s), octet_length(s), upper(s), lower(s), initcap(s), reverse(s) FROM m",
    "SELECT trim(s), ltrim(s), rtrim(s), trim(s, 'a'), replace(s, 'a', 'b'), split_part(s, ' ', 2), strpos(s, 'a'), lpad(s, 9, '0'), rpad(s, 9), repeat(s, 2), ascii(s) FROM m",
    "SELECT starts_with(s, 'a'), ends_with(s, 'a'), contains(s, 'a'), s || 'a', s || ' ' || s, concat(s, 'a'), concat(s, ' ', s), concat_ws(' ', s, s), md5(s) FROM m",
    "SELECT s ~ '[a-c]+[0-9]', s ~ '^a.*b$', regexp_replace(s, '^(\\w+) .*$', '\\1'), regexp_replace(s, '[0-9]+', '', 'g') FROM m",
    "SELECT CAST(i AS VARCHAR), CAST(x AS VARCHAR), CAST(d AS VARCHAR), CAST(ts AS VARCHAR), CAST(CAST(i AS INT) AS VARCHAR) FROM m",
    "SELECT TRY_CAST(s AS BIGINT), TRY_CAST(s AS DOUBLE), TRY_CAST(s AS DATE), CAST(CAST(i AS VARCHAR) AS BIGINT), CAST(CAST(i AS VARCHAR) AS INT), CAST(CAST(x AS VARCHAR) AS DOUBLE) FROM m",
    "SELECT extract(year FROM d), extract(month FROM d), extract(day FROM d), extract(dow FROM d), extract(quarter FROM d), extract(week FROM d), extract(doy FROM d) FROM m",
    "SELECT extract(year FROM ts), extract(month FROM ts), extract(day FROM ts), extract(dow FROM ts), extract(hour FROM ts), extract(minute FROM ts), extract(epoch FROM ts) FROM m",
    "SELECT date_trunc('year', ts), date_trunc('month', ts), date_trunc('week', ts), date_trunc('day', ts), date_trunc('hour', ts), date_trunc('minute', ts), date_bin('15 minutes', ts) FROM m",
    "SELECT d + INTERVAL '1 day', d - INTERVAL '1 month', ts + INTERVAL '1 hour', ts - INTERVAL '1 day', d - DATE '2020-01-01', d + 1, extract(epoch FROM ts - TIMESTAMP '2020-01-01') FROM m",
    "SELECT CAST(d AS TIMESTAMP), CAST(ts AS DATE), date_trunc('month', d), to_timestamp(i), to_timestamp_seconds(i), to_unixtime(ts), to_char(ts, '%Y-%m'), to_char(d, '%Y-%m') FROM m",
    "SELECT round(x), round(x, 2), floor(x), ceil(x), trunc(x), sqrt(x), ln(x), log10(x), log2(x), exp(x), power(x, 2), sin(x), cos(x), signum(x), isnan(x) FROM m",
    "SELECT round(CAST(x AS DECIMAL(15, 2)), 1), round(CAST(x AS DECIMAL(15, 2)) / 3, 2), floor(CAST(x AS DECIMAL(15, 2))), i & 3, i | 3, i >> 1, i << 1 FROM m",
    "SELECT greatest(i, j), least(i, j), greatest(x, y), least(x, y), greatest(d, DATE '2022-01-01'), least(d, DATE '2022-01-01') FROM m",
    "SELECT k, stddev(x), stddev(y), var_pop(i), corr(x, y), covar_samp(x, y), regr_slope(x, y), bool_and(i > 5), bool_or(j > 5), bit_or(i) FROM m GROUP BY k",
    "SELECT k, median(x), median(i), percentile_cont(y, 0.9) FROM m GROUP BY k",
    "SELECT k, approx_distinct(i), approx_distinct(s), approx_median(x), approx_percentile_cont(y, 0.9) FROM m GROUP BY k",
    "SELECT k, string_agg(s, ','), array_agg(i ORDER BY n) FROM m GROUP BY k",
    "SELECT ntile(4) OVER w, percent_rank() OVER w, cume_dist() OVER w, nth_value(i, 2) OVER w, last_value(y) IGNORE NULLS OVER w, stddev(x) OVER w FROM m WINDOW w AS (PARTITION BY k ORDER BY n)",
    "SELECT sum(x) OVER (PARTITION BY k ORDER BY ts RANGE INTERVAL '1 day' PRECEDING), sum(x) OVER (ORDER BY n ROWS BETWEEN 2 PRECEDING AND 2 FOLLOWING) FROM m",
    "SELECT list[1], cardinality(list), array_has(list, 'a') FROM (SELECT string_to_array(s, ' ') AS list FROM m)",
    "SELECT unnest(string_to_array(s, ' ')), unnest(make_array(i, j)) FROM m",
];

const LARGE_SORTS: [&str; 1] = ["SELECT n FROM m ORDER BY label, n"];

const LARGE_PERCENTILES: [&str; 2] = [
    "SELECT k, median(x), median(i), percentile_cont(y, 0.9) FROM m GROUP BY k",
    "SELECT median(x) FROM m",
];

const MIXED: &str = "SELECT n, k, n + 1 AS i, nullif(n % 50 + 1, 3) AS j, n / 7.0 + 1 AS x, nullif(n / 3.0, 1) AS y, \
    'row number ' || n AS s, nullif(chr(97 + k), 'a') AS tag, CAST(n + 19000 AS DATE) AS d, to_timestamp(n * 100000 + 1700000000) AS ts FROM numbers";

/// Returns the query with a name for each column. DataFusion gives all casts of one value the same.
fn with_aliases(sql: &str) -> Result<String, Box<dyn Error>> {
    let mut query = Parser::new(&GenericDialect).try_with_sql(sql)?.parse_query()?;
    if let SetExpr::Select(select) = query.body.as_mut() {
        for (index, item) in select.projection.iter_mut().enumerate() {
            if let SelectItem::UnnamedExpr(expr) = item.clone() {
                *item =
                    SelectItem::ExprWithAlias { expr, alias: format!("c{index}").as_str().into() };
            }
        }
    }
    Ok(query.to_string())
}

/// Runs queries on tables in each form that a source gives: uploaded, decoded and cached.
struct Runner {
    ctx: SessionContext,
    folder: tempfile::TempDir,
    files: usize,
}

impl Runner {
    async fn run(&self, sql: &str) -> Result<Outcome, Box<dyn Error>> {
        let outcome = async { Outcome::of(self.ctx.sql(sql).await?).await };
        Ok(outcome.await.map_err(|why| format!("{why}\nin {sql}"))?)
    }

    async fn on_cpu(&self, sql: &str) -> Result<Outcome, Box<dyn Error>> {
        set(&self.ctx, "gpu.enabled", false)?;
        let outcome = self.run(sql).await?;
        set(&self.ctx, "gpu.enabled", true)?;
        Ok(outcome)
    }

    async fn run_all(
        &mut self,
        table: &str,
        rows: &str,
        queries: &[String],
    ) -> Result<(), Box<dyn Error>> {
        self.files += 1;
        let path = self.folder.path().join(format!("{}.parquet", self.files));
        self.on_cpu(&format!("COPY ({rows}) TO '{}'", path.display())).await?;
        let in_memory = format!("CREATE TABLE {table} AS {rows}");
        let in_file = format!(
            "CREATE EXTERNAL TABLE {table} STORED AS PARQUET LOCATION '{}'",
            path.display()
        );
        for (create, is_cached) in [(&in_memory, false), (&in_file, false), (&in_file, true)] {
            self.on_cpu(&format!("DROP TABLE IF EXISTS {table}")).await?;
            self.on_cpu(create).await?;
            if is_cached {
                self.ctx.cache_table(table).await?;
            }
            for sql in queries {
                self.run(&with_aliases(sql)?).await?;
            }
        }
        Ok(())
    }

    /// Runs `queries` on so many rows that they take other algorithms.
    async fn run_large(&mut self, queries: &[&str]) -> Result<(), Box<dyn Error>> {
        set(&self.ctx, "gpu.batch_rows", 1 << 16)?;
        let rows =
            MIXED.replace("numbers", "(SELECT value AS n, value % 4 AS k FROM range(70000))");
        let rows = format!("SELECT *, 'row number ' || j AS label FROM ({rows})");
        self.run_all("m", &rows, &queries.iter().map(|sql| sql.to_string()).collect_vec()).await?;
        Ok(set(&self.ctx, "gpu.batch_rows", ROWS / 2)?)
    }

    /// Runs `queries` for each width of each type, or else the lists above that suit it.
    async fn run_types(
        &mut self,
        types: &[Kind],
        queries: Option<&[&str]>,
    ) -> Result<(), Box<dyn Error>> {
        for &(name, widths) in types {
            let is_number =
                ["INT", "DOUBLE", "FLOAT", "DECIMAL"].iter().any(|own| name.contains(own));
            for (index, width) in widths.iter().enumerate() {
                let value = format!("CAST({width} AS {name})");
                let rows = format!(
                    "SELECT n, k, {value} AS a, CASE WHEN n % 5 > 0 THEN {value} END AS b FROM numbers"
                );
                let samples = self.on_cpu(&format!("SELECT {value} FROM numbers LIMIT 4")).await?;
                let samples = samples.rows()?.concat();
                let with_literals = |sql: &&str| {
                    let literals = samples.iter().map(|own| format!("CAST('{own}' AS {name})"));
                    let place = |sql: String, (index, own): (usize, String)| {
                        sql.replace(&format!("{{{index}}}"), &own)
                    };
                    literals.enumerate().fold(sql.to_string(), place)
                };
                // Arithmetic's widths follow its operands' bounds, and the widest would overflow.
                let has_arithmetic = is_number && !width.contains("e19");
                let usual = READS
                    .iter()
                    .chain(OPERATORS.iter().filter(|_| index == 0 || index + 1 == widths.len()))
                    .chain(ARITHMETIC.iter().filter(|_| has_arithmetic && index < 3));
                let queries =
                    queries.map_or_else(|| usual.collect_vec(), |own| own.iter().collect());
                self.run_all("t", &rows, &queries.into_iter().map(with_literals).collect_vec())
                    .await?;
            }
        }
        Ok(())
    }
}

/// Returns the name and the text of each list. No query may have run in this process yet.
pub async fn lists() -> Result<[(&'static str, String); 2], Box<dyn Error>> {
    let mut runner = Runner { ctx: session("host")?, folder: tempfile::tempdir()?, files: 0 };
    set_tiers(&runner.ctx, Some(Tiers::General));
    set(&runner.ctx, "datafusion.execution.target_partitions", 1)?;
    // With several batches, a top-k has a threshold, and groups grow.
    set(&runner.ctx, "gpu.batch_rows", ROWS / 2)?;
    let numbers = format!("SELECT value AS n, value % 4 AS k FROM range({ROWS})");
    runner.on_cpu(&format!("CREATE TABLE numbers AS {numbers}")).await?;

    take_new_primitives();
    runner.run_types(&USUAL_TYPES, None).await?;
    runner.run_all("m", MIXED, &LOGIC.map(String::from)).await?;
    runner.run_large(&LARGE_SORTS).await?;
    let core = take_new_primitives();
    runner.run_large(&LARGE_PERCENTILES).await?;
    runner.run_all("m", MIXED, &FUNCTIONS.map(String::from)).await?;
    runner.run_types(&OTHER_TYPES, None).await?;
    runner.run_types(&USUAL_TYPES[..7], Some(&SEARCHES)).await?;
    set(&runner.ctx, "datafusion.optimizer.join_reordering", false)?;
    runner.run_types(&USUAL_TYPES[..4], Some(&SEARCHES_OF_MEANS)).await?;
    let others = take_new_primitives().difference(&core).cloned().collect();

    let text = |lines: BTreeSet<String>| {
        // Those that need the same headers are built together.
        let headers = |line: &String| line.split_once(" // ").map(|(_, own)| own.to_owned());
        let lines = lines.into_iter().sorted_by_cached_key(headers).join("\n");
        format!(
            "// Generated by `sqllogic primitives`. `codegen/general/catalog.rs` reads it.\n{lines}\n"
        )
    };
    Ok([("core_primitives.cuh", text(core)), ("other_primitives.cuh", text(others))])
}

/// Writes the lists into `folder`.
pub async fn write(folder: &Path) -> Result<(), Box<dyn Error>> {
    Ok(lists()
        .await?
        .into_iter()
        .try_for_each(|(name, text)| std::fs::write(folder.join(name), text))?)
}
