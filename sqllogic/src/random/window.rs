//! Random window queries. Floats are left tame in sums, and (co)variances are left to a test with an
//! exact oracle, as stock's running totals are wrong for the rest.

use datafusion::arrow::datatypes::DataType;
use itertools::Itertools;

use super::query::{Query, Writer};
use super::table::Column;

impl Writer<'_> {
    pub fn window(&mut self) -> Query {
        let key = self.any_column();
        let partition = format!("PARTITION BY {}", self.any_column().name);
        let partition = self.pick(&["", "PARTITION BY id % 3", &partition]).to_owned();
        let order = format!(
            "{}{}",
            key.name,
            self.pick(&["", " DESC", " NULLS FIRST", " DESC NULLS LAST"])
        );
        // Only with `id` in the order can a function that tells peers apart be compared.
        let is_total = self.rng.bool();
        let order = if is_total { format!("{order}, id") } else { order };
        let calls = self.some(5, |writer| {
            format!(
                "{} OVER ({partition} ORDER BY {order} {})",
                writer.call(is_total),
                writer.frame(&key, is_total)
            )
        });
        Query { sql: format!("SELECT id, {} FROM l", Self::aliased(&calls)), is_ordered: false }
    }

    fn call(&mut self, is_total: bool) -> String {
        let any = self.any_column().name;
        let is_tame = |column: &Column| column.data_type.is_numeric() && !column.is_wild;
        let has_exact_mean = |column: &Column| {
            is_tame(column) && (column.data_type.is_decimal() || column.data_type.is_floating())
        };
        let nulls = self.pick(&["", "", " IGNORE NULLS"]);
        match self.rng.u8(..if is_total { 15 } else { 9 }) {
            0 => self.pick(&["rank()", "dense_rank()", "percent_rank()", "cume_dist()"]).into(),
            1 => format!("count({})", self.pick(&["*", &any])),
            2 | 3 => format!("sum({})", self.column_or("id", is_tame)),
            4 => format!("avg({})", self.column_or("id", has_exact_mean)),
            5 | 6 => format!("{}({any})", self.pick(&["min", "max"])),
            7 => format!("{}(id) FILTER (WHERE id % 3 = 1)", self.pick(&["sum", "count"])),
            8 => format!("median({})", self.column_or("id", is_tame)),
            9 => self.pick(&["row_number()", "ntile(7)", "ntile(5000)"]).into(),
            10 => {
                format!("{}({any}, {})", self.pick(&["lag", "lead"]), self.pick(&[0, 1, 3, -2, 40]))
            }
            11 => format!("lag({any}){nulls}"),
            12 | 13 => format!("{}({any}){nulls}", self.pick(&["first_value", "last_value"])),
            _ => format!("nth_value({any}, {}){nulls}", self.pick(&[1, 2, 20, -3])),
        }
    }

    fn frame(&mut self, key: &Column, is_total: bool) -> String {
        let counts = ["0", "1", "3", "17", "40", "300"].map(String::from);
        let (units, offsets) = match (is_total, self.rng.bool(), &key.data_type) {
            (true, true, _) => ("ROWS", counts),
            (false, true, DataType::Date32 | DataType::Timestamp(..)) => (
                "RANGE",
                ["0 days", "5 seconds", "2 hours", "3 days", "40 days", "900 days"]
                    .map(|span| format!("INTERVAL '{span}'")),
            ),
            (false, true, number)
                if number.is_numeric() && !(number.is_floating() && key.is_wild) =>
            {
                ("RANGE", ["0", "1", "3", "17", "40", "100"].map(String::from))
            }
            _ => ("GROUPS", counts),
        };
        let preceding = offsets[1..].iter().rev().map(|offset| format!("{offset} PRECEDING"));
        let following = offsets[1..].iter().map(|offset| format!("{offset} FOLLOWING"));
        let edges = preceding.chain(["CURRENT ROW".into()]).chain(following).collect_vec();
        let (start, end) = (self.rng.usize(..edges.len()), self.rng.usize(..edges.len()));
        let start_edge =
            self.pick(&[&*edges[start.min(end)], &edges[start.min(end)], "UNBOUNDED PRECEDING"]);
        let end_edge = self.pick(&[
            &*edges[start.max(end)],
            &edges[start.max(end)],
            &edges[start.max(end)],
            "UNBOUNDED FOLLOWING",
        ]);
        format!("{units} BETWEEN {start_edge} AND {end_edge}")
    }
}
