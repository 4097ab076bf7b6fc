//! Random calls of scalar functions, and of the aggregates beyond sums and extremes.

use itertools::Itertools;

use super::query::{Query, Writer};
use super::table::Column;

/// In a template, `S` is a string, `X` an integer or a decimal, `F` a float, `T` a date or a
/// timestamp, `N` a small integer, `A` any column, and `P` the name of a unit of time.
const SCALARS: &[&str] = &[
    "length(S)",
    "octet_length(S)",
    "upper(S)",
    "lower(upper(S))",
    "initcap(S)",
    "reverse(S)",
    "ascii(S)",
    "btrim(S, 'ab')",
    "ltrim(S, S)",
    "rtrim(S || '  ')",
    "concat(S, X, S)",
    "concat_ws('é', S, S, S)",
    "S || S",
    "strpos(S, S)",
    "strpos(S, 'b')",
    "replace(S, 'b', S)",
    "replace(S, S, 'é')",
    "split_part(S, 'b', N * 2 + 1)",
    "starts_with(S, S)",
    "ends_with(S, 'b')",
    "contains(S, 'fix')",
    "S ILIKE '%É_%'",
    "S ILIKE S",
    "S LIKE S",
    "S ~ '^(ab)+[c-z]|é.$'",
    "S ~ '\\bb|é\\B'",
    "regexp_replace(S, '(a+)(b|é)?', '<\\2\\1>')",
    "regexp_replace(S, 'b*|\\b', '-', 'gi')",
    "regexp_replace(S, '^.*?([b-z]+).*$', '\\1')",
    "regexp_count(S, '[ab]+|é', N + 4)",
    "regexp_instr(S, 'b|é', N + 4, 2)",
    "left(S, N)",
    "right(S, N)",
    "repeat(S, N)",
    "lpad(S, 9, 'é-')",
    "translate(S, 'abé', '日')",
    "substr_index(S, 'b', N)",
    "CAST(X AS VARCHAR)",
    "CAST(F AS VARCHAR)",
    "CAST(T AS VARCHAR)",
    "TRY_CAST(CAST(X AS VARCHAR) AS INT)",
    "TRY_CAST(CAST(F AS VARCHAR) AS DOUBLE)",
    "TRY_CAST(CAST(F AS VARCHAR) AS DECIMAL(12,3))",
    "TRY_CAST(CAST(T AS VARCHAR) AS TIMESTAMP)",
    "TRY_CAST(CAST(T AS VARCHAR) AS DATE)",
    "TRY_CAST(S AS BIGINT)",
    "abs(X)",
    "abs(F)",
    "round(X, N)",
    "round(F, N)",
    "trunc(F, N)",
    "ceil(F)",
    "floor(X)",
    "signum(F)",
    "sqrt(abs(F))",
    "CAST(ln(abs(F) + 1) AS FLOAT)",
    "CAST(sin(F) AS FLOAT)",
    "power(N, 3)",
    "gcd(id, N)",
    "id & N",
    "id | N",
    "id ^ N",
    "id << N",
    "id >> N",
    "greatest(X, X, X)",
    "least(S, S)",
    "least(F, F)",
    "nullif(X, X)",
    "coalesce(S, S)",
    "date_trunc(P, T)",
    "date_part(P, T)",
    "date_part('epoch', T)",
    "date_bin(INTERVAL '90 minutes', T)",
    "date_bin(INTERVAL '2 months', T)",
    "CAST(T AS TIMESTAMP) - CAST(T AS TIMESTAMP)",
    "to_unixtime(T)",
    "CAST(CAST(T AS TIMESTAMP) AS TIME)",
    "CAST(T AS DATE) + N",
    "to_char(T, '%a %e %B %Y, %-I:%M:%S%.f %p, %G-W%V, %j')",
    "to_char(CAST(CAST(T AS TIMESTAMP) AS TIME), '%H.%M.%S %3f')",
    "to_date(to_char(T, '%d %b %Y'), '%F', '%d %B %Y')",
    "to_timestamp_millis(to_char(T, '%m/%d/%y %r'), '%D %I:%M:%S %p')",
    "to_unixtime(to_char(T, '%y%j %R +0530'), '%y%j %R %z')",
    "to_time(to_char(T, '%T%.f'))",
    "md5(S)",
    "encode(sha256(S), 'base64')",
    "encode(digest(S, 'sha384'), 'hex')",
    "CAST(decode(encode(S, 'base64pad'), 'base64') AS VARCHAR)",
    "levenshtein(S, S)",
    "levenshtein(repeat(S, 9), repeat(S, 7))",
    "A",
];

const AGGREGATES: &[&str] = &[
    "count(DISTINCT A)",
    "sum(DISTINCT X)",
    "count(DISTINCT S)",
    "count(*)",
    "median(X)",
    "median(F)",
    "median(DISTINCT N)",
    "percentile_cont(0.25) WITHIN GROUP (ORDER BY F)",
    "first_value(A ORDER BY id)",
    "last_value(A ORDER BY S DESC, id)",
    "first_value(A ORDER BY N NULLS FIRST, id DESC) IGNORE NULLS",
    "bit_and(id + N)",
    "bit_or(N)",
    "bit_xor(id)",
    "bool_and(N > -3)",
    "bool_or(S < 'b')",
    "var(N)",
    "stddev_pop(id)",
    "covar_samp(id, N)",
    "regr_sxy(N, id % 11)",
    "regr_count(N, X)",
    "max(S || S)",
];

impl Writer<'_> {
    pub fn fill(&mut self, template: &str) -> String {
        let words =
            template.chars().chunk_by(|letter| letter.is_alphanumeric() || "_'%".contains(*letter));
        let words = words.into_iter().map(|(_, word)| word.collect::<String>()).collect_vec();
        let mut fill = |word: String| match word.as_str() {
            "S" => self.text(),
            "X" => self.exact(1),
            "F" => self.float(),
            "T" => self.moment(),
            "N" => format!("(id % {} - 3)", self.pick(&[5, 8, 13])),
            "A" => self.column_or("id", |column: &Column| {
                !(column.data_type.is_floating() && column.is_wild)
            }),
            "P" => self
                .pick(&[
                    "'year'",
                    "'quarter'",
                    "'month'",
                    "'week'",
                    "'day'",
                    "'hour'",
                    "'minute'",
                    "'second'",
                ])
                .into(),
            _ => word,
        };
        words.into_iter().map(&mut fill).collect()
    }

    pub fn functions(&mut self) -> Query {
        let calls = self.some(6, |writer| {
            let template = writer.pick(SCALARS);
            writer.fill(template)
        });
        let sql = format!("SELECT id, {} FROM l {}", Self::aliased(&calls), self.maybe_filter());
        Query { sql, is_ordered: false }
    }

    pub fn statistics(&mut self) -> Query {
        let keys = self.some(3, |writer| writer.fill("A"));
        let calls = self.some(4, |writer| {
            let template = writer.pick(AGGREGATES);
            let filter = writer.pick(&["", "", " FILTER (WHERE id % 3 > 0)"]);
            let call = writer.fill(template) + if template.ends_with(')') { filter } else { "" };
            // The last bits of these depend on the order of the rows.
            let is_inexact =
                ["var", "stddev", "covar", "regr_s"].iter().any(|name| template.starts_with(name));
            if is_inexact { format!("CAST(round({call} + 0.1234567, 3) AS FLOAT)") } else { call }
        });
        let (list, first) = (keys.join(", "), &keys[0]);
        let groupings = [
            list.clone(),
            format!("ROLLUP ({list})"),
            format!("CUBE ({list})"),
            format!("GROUPING SETS (({list}), ({first}), ())"),
        ];
        let sql = match self.rng.u8(..5) {
            0 => format!("SELECT {} FROM l {}", Self::aliased(&calls), self.maybe_filter()),
            _ => format!(
                "SELECT {} FROM l {} GROUP BY {}",
                Self::aliased(&[keys.clone(), calls].concat()),
                self.maybe_filter(),
                self.pick(&groupings)
            ),
        };
        Query { sql, is_ordered: false }
    }
}
