//! Random SQL over the tables `l` and `r`, which have the same columns.
//!
//! It keeps clear of what "Same results" in the manual allows to differ: inexact float sums,
//! computed NaNs, grouped extremes of wild floats, and ties under a limit.

use datafusion::arrow::datatypes::DataType;
use fastrand::Rng;
use itertools::Itertools;

use super::table::{Column, pick};

pub struct Query {
    pub sql: String,
    pub is_ordered: bool,
}

pub struct Writer<'a> {
    pub rng: &'a mut Rng,
    pub columns: &'a [Column],
}

fn is_exact(column: &Column) -> bool {
    column.data_type.is_numeric() && !column.data_type.is_floating()
}

impl Writer<'_> {
    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        pick(self.rng, choices)
    }

    pub fn any_column(&mut self) -> Column {
        pick(self.rng, self.columns)
    }

    pub fn column_or(&mut self, otherwise: &str, suits: impl Fn(&Column) -> bool) -> String {
        let names = self
            .columns
            .iter()
            .filter(|column| suits(column))
            .map(|column| &column.name)
            .collect_vec();
        self.rng.choice(names).map_or(otherwise.into(), String::clone)
    }

    pub fn some(&mut self, most: usize, mut write: impl FnMut(&mut Self) -> String) -> Vec<String> {
        (0..self.rng.usize(1..=most)).map(|_| write(self)).unique().collect()
    }

    /// An integer or a decimal.
    pub fn exact(&mut self, depth: u8) -> String {
        let Some(below) = depth.checked_sub(1) else {
            return match self.rng.u8(..5) {
                0 => self
                    .pick(&["1", "(-7)", "100", "3000000000", "CAST(2.5 AS DECIMAL(4,1))"])
                    .into(),
                _ => self.column_or("id", is_exact),
            };
        };
        let (a, b) = (self.exact(below), self.exact(0));
        let to = self.pick(&[
            "TINYINT",
            "INT",
            "INT UNSIGNED",
            "BIGINT",
            "BIGINT UNSIGNED",
            "DECIMAL(7,1)",
            "DECIMAL(25,7)",
        ]);
        match self.rng.u8(..12) {
            0..3 => format!("({a} {} {b})", self.pick(&["+", "-", "*"])),
            3 | 4 => format!("({a} {} nullif({b}, 0))", self.pick(&["/", "%"])),
            5 => format!("CASE WHEN {} THEN {a} ELSE {b} END", self.condition(below)),
            6 => format!("CASE WHEN {b} <> 0 THEN {a} / {b} END"),
            7 => format!("TRY_CAST({a} AS {to})"),
            8 => format!(
                "TRY_CAST({} AS {to})",
                self.column_or("id", |column| column.data_type.is_floating())
            ),
            9 => format!("coalesce({a}, {b})"),
            10 => {
                let part = self.pick(&[
                    "year", "quarter", "month", "week", "day", "doy", "dow", "isodow", "isoyear",
                    "hour", "minute", "second",
                ]);
                format!("date_part('{part}', {})", self.moment())
            }
            _ => a,
        }
    }

    pub fn float(&mut self) -> String {
        let float =
            self.column_or("id", |column| column.data_type.is_floating() && !column.is_wild);
        format!("({float} {} CAST({} AS DOUBLE) / 3)", self.pick(&["+", "-", "*"]), self.exact(0))
    }

    pub fn text(&mut self) -> String {
        let text = self.column_or("'no strings here'", |column| column.data_type.is_string());
        match self.rng.u8(..5) {
            0 => format!("substr({text}, id % 9 - 2, id % 17)"),
            1 => format!("substr({text}, {})", self.rng.i8(-1..9)),
            2 => format!(
                "CASE id % 3 WHEN 0 THEN {text} WHEN 1 THEN 'a literal that is not inline' END"
            ),
            _ => text,
        }
    }

    pub fn moment(&mut self) -> String {
        let shifts = |column: &Column| {
            matches!(column.data_type, DataType::Date32 | DataType::Timestamp(..))
        };
        let moment = self.column_or("CAST(CAST(id AS INT) AS DATE)", shifts);
        let interval = self.pick(&[
            "1 month",
            "13 months",
            "45 days",
            "1 year 2 days 30 hours",
            "1500 milliseconds",
        ]);
        match self.rng.u8(..4) {
            0 => format!("({moment} {} INTERVAL '{interval}')", self.pick(&["+", "-"])),
            1 => format!("CAST({moment} AS DATE)"),
            _ => moment,
        }
    }

    pub fn condition(&mut self, depth: u8) -> String {
        let op = self.pick(&[
            "=",
            "<>",
            "<",
            "<=",
            ">",
            ">=",
            "IS DISTINCT FROM",
            "IS NOT DISTINCT FROM",
        ]);
        let not = self.pick(&["", "NOT "]);
        let test = match self.rng.u8(..if depth == 0 { 8 } else { 12 }) {
            0 | 1 => format!("{} {op} {}", self.exact(depth), self.exact(0)),
            2 => format!(
                "{} {op} {}",
                self.column_or("id", |column| column.data_type.is_floating()),
                self.pick(&["0.0", "1.25"])
            ),
            3 => format!(
                "{} {op} {}",
                self.text(),
                self.pick(&["'b'", "'prefixb'", "'a long common prefix, b'"])
            ),
            4 => format!(
                "{} {not}LIKE '{}'",
                self.text(),
                self.pick(&[
                    "%b", "a%b%", "%_c_", "%é%", "%\\%%", "%b%a%b", "%ab%bc", "%fix_%", "%x, b%",
                    "_"
                ])
            ),
            5 => format!("{} IS {not}NULL", self.any_column().name),
            6 => {
                let list = self.some(14, |writer| {
                    writer
                        .pick(&[
                            "NULL", "0", "1", "2", "4", "7", "11", "14", "21", "30", "99", "1009",
                        ])
                        .into()
                });
                format!("{} {not}IN ({})", self.exact(0), list.join(", "))
            }
            7 => format!(
                "{} {not}IN ('', 'b', 'c', 'ab', 'prefixc', 'z', 'bb', 'é', 'a long common prefix, ', 'abb')",
                self.text()
            ),
            _ => format!(
                "{not}({} {} {})",
                self.condition(depth - 1),
                self.pick(&["AND", "OR"]),
                self.condition(depth - 1)
            ),
        };
        format!("({test})")
    }

    fn value(&mut self) -> String {
        match self.rng.u8(..8) {
            0..3 => self.exact(2),
            3 => self.float(),
            4 => self.text(),
            5 => self.moment(),
            6 => self.condition(2),
            _ => self.any_column().name,
        }
    }

    pub fn maybe_filter(&mut self) -> String {
        if self.rng.bool() { format!("WHERE {}", self.condition(1)) } else { String::new() }
    }

    pub fn aliased(items: &[String]) -> String {
        items.iter().enumerate().map(|(index, item)| format!("{item} AS v{index}")).join(", ")
    }

    pub fn expressions(&mut self) -> Query {
        let values = Self::aliased(&self.some(8, Self::value));
        Query {
            sql: format!("SELECT id, {values} FROM l {}", self.maybe_filter()),
            is_ordered: false,
        }
    }

    pub fn aggregate(&mut self) -> Query {
        let is_tame = |column: &Column| !(column.data_type.is_floating() && column.is_wild);
        let mut keys = self.some(3, |writer| writer.any_column().name);
        keys.truncate(self.rng.usize(..4));
        let calls = self.some(10, |writer| match writer.rng.u8(..10) {
            0 => "count(*)".into(),
            1 => format!("count({})", writer.any_column().name),
            2 | 3 => {
                format!("{}({})", writer.pick(&["min", "max"]), writer.column_or("id", is_tame))
            }
            4 => format!(
                "sum({})",
                writer.column_or("id", |column| column.data_type.is_numeric() && is_tame(column))
            ),
            5 => format!("sum({})", writer.exact(1)),
            6 => format!("max(id) FILTER (WHERE {})", writer.condition(0)),
            7 | 8 => {
                let filter = format!(" FILTER (WHERE {})", writer.condition(0));
                let (call, filter) = (writer.fed_call(), writer.pick(&["", "", filter.as_str()]));
                let skips_nulls = call.starts_with("array_agg") && writer.rng.bool();
                format!("{call}{filter}{}", if skips_nulls { " IGNORE NULLS" } else { "" })
            }
            _ => {
                let exact_mean = |column: &Column| {
                    column.data_type.is_decimal()
                        || (column.data_type.is_floating() && !column.is_wild)
                };
                format!("avg({})", writer.column_or("id", exact_mean))
            }
        });
        let grouping =
            if keys.is_empty() { String::new() } else { format!("GROUP BY {}", keys.join(", ")) };
        let outputs = Self::aliased(&[keys, calls].concat());
        Query {
            sql: format!("SELECT {outputs} FROM l {} {grouping}", self.maybe_filter()),
            is_ordered: false,
        }
    }

    /// A concatenation in a total order, or an approximation that is exact on stock. Stock rejects
    /// `string_agg`s whose orders conflict, so all are by `id`.
    fn fed_call(&mut self) -> String {
        let (order, text) = (self.pick(&["id", "id DESC"]), self.text());
        match self.rng.u8(..6) {
            0 | 1 => {
                let separator = self.pick(&["''", "', '", "NULL", "'a separator of many words'"]);
                format!("string_agg({text}, {separator} ORDER BY {order})")
            }
            2 => {
                let elements = [format!("concat({text}, '.')"), self.float(), self.condition(0)];
                format!("array_agg({} ORDER BY {order})", self.pick(&elements))
            }
            3 => format!("approx_distinct(TRY_CAST({} AS SMALLINT))", self.exact(0)),
            4 => "approx_distinct(nullif(id % 3, 0))".into(),
            _ => format!("approx_percentile_cont(id, {})", self.pick(&["0.0", "1.0"])),
        }
    }

    pub fn sort(&mut self) -> Query {
        let mut keys = self.some(4, |writer| writer.any_column().name);
        let mut outputs = keys.join(", ");
        // Rows that tie must look alike, unless `id` breaks the ties.
        if self.rng.bool() {
            keys.push("id".into());
            outputs = "*".into();
        }
        let directions = ["", " DESC", " NULLS FIRST", " DESC NULLS LAST"];
        let order = keys.iter().map(|key| format!("{key}{}", self.pick(&directions))).join(", ");
        let limit = self.pick(&["", "", "LIMIT 1", "LIMIT 10", "LIMIT 900 OFFSET 37", "OFFSET 30"]);
        let source =
            self.pick(&["l", "(SELECT * FROM l UNION ALL SELECT * FROM l WHERE id % 3 = 0)"]);
        Query {
            sql: format!("SELECT {outputs} FROM {source} ORDER BY {order} {limit}"),
            is_ordered: true,
        }
    }

    pub fn top_k(&mut self) -> Query {
        let nested = ["pair", "pair['number']", "pair['tags']"];
        let carried = self.some(4, |writer| match writer.rng.bool() {
            true => writer.any_column().name,
            false => writer.pick(&nested).into(),
        });
        let key = match self.rng.bool() {
            true => self.any_column().name,
            false => "id % 30011".into(),
        };
        let direction = self.pick(&["", " DESC", " NULLS FIRST", " DESC NULLS LAST"]);
        let filter = self.pick(&["", "", "WHERE id % 3 > 0", "WHERE id > 50000"]);
        let sql = format!(
            "SELECT id, {} FROM l {filter} ORDER BY {key}{direction}, id LIMIT {}",
            Self::aliased(&carried),
            self.rng.u8(1..=3)
        );
        Query { sql, is_ordered: true }
    }

    pub fn join(&mut self) -> Query {
        let equals = self.pick(&["=", "=", "=", "IS NOT DISTINCT FROM"]);
        let keys = self.some(2, |writer| writer.any_column().name);
        let mut tests = keys.iter().map(|key| format!("(l.{key} {equals} r.{key})")).collect_vec();
        if self.rng.u8(..8) == 0 {
            tests = vec!["l.id < r.id + 3 AND l.id > r.id - 3".into()];
        } else if self.rng.bool() {
            let other = self.any_column().name;
            tests.push(
                self.pick(&[format!("l.{other} < r.{other}"), "(l.id + r.id) % 3 = 0".into()]),
            );
        }
        self.join_on(&tests.join(" AND "), &keys[0])
    }

    pub fn band_join(&mut self) -> Query {
        let (points, limits) = self.pick(&[("l", "r"), ("r", "l")]);
        let column = self.any_column();
        let name = &column.name;
        let ends = match &column.data_type {
            number if number.is_numeric() && !column.is_wild => (
                format!("{limits}.{name} - {limits}.id % 3"),
                format!("{limits}.{name} + {limits}.id % 9 - 2"),
            ),
            _ => (
                format!("{limits}.{name}"),
                format!("CASE WHEN {limits}.id % 4 > 0 THEN {limits}.{name} END"),
            ),
        };
        let lower = format!("{points}.{name} {} {}", self.pick(&[">", ">=", ">="]), ends.0);
        let upper = format!("{} {} {points}.{name}", ends.1, self.pick(&[">", ">=", ">="]));
        let mut tests = self
            .pick(&[vec![&lower, &upper], vec![&upper, &lower], vec![&lower], vec![&upper]])
            .into_iter()
            .cloned()
            .collect_vec();
        tests.extend(self.rng.bool().then(|| "l.id % 3 = r.id % 4".into()));
        tests.extend((self.rng.u8(..4) == 0).then(|| "(l.id + r.id) % 3 = 0".into()));
        let on = tests.join(" AND ");
        if self.rng.u8(..3) > 0 {
            return self.join_on(&on, name);
        }
        let kind = self.pick(&["INNER", "LEFT"]);
        let sql = format!(
            "SELECT {limits}.id % 50, count(*), count({points}.id) FROM {limits} {kind} JOIN {points} ON {on} GROUP BY 1"
        );
        Query { sql, is_ordered: false }
    }

    fn join_on(&mut self, on: &str, key: &str) -> Query {
        let payload = self.any_column().name;
        let sql = match self.rng.u8(..12) {
            0..6 => {
                let kind = self.pick(&["INNER", "LEFT", "RIGHT", "FULL"]);
                format!(
                    "SELECT l.id AS a, r.id AS b, l.{payload} AS c, r.{payload} AS d FROM l {kind} JOIN r ON {on}"
                )
            }
            6 | 7 => {
                format!("SELECT l.* FROM l LEFT {} JOIN r ON {on}", self.pick(&["SEMI", "ANTI"]))
            }
            8 => format!("SELECT r.* FROM l RIGHT {} JOIN r ON {on}", self.pick(&["SEMI", "ANTI"])),
            9 | 10 => format!(
                "SELECT id, {payload} FROM l WHERE id % 5 = 0 OR EXISTS (SELECT 1 FROM r WHERE {on})"
            ),
            _ => format!(
                "SELECT id FROM l WHERE {key} NOT IN (SELECT {key} FROM r WHERE id < {})",
                self.pick(&[0, 3, 9999])
            ),
        };
        Query { sql, is_ordered: false }
    }
}
