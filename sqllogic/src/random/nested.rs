//! Random columns of structs, lists and maps, and queries over them.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, FixedSizeListArray, Float32Array, Int64Array, ListArray, MapArray,
    RecordBatch, StringArray, StructArray,
};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{cast, take};
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use datafusion::error::Result;
use fastrand::Rng;

use super::query::{Query, Writer};
use super::table::{Column, pick};

/// The columns are `numbers`, `words` and `things`, which are lists; `grid`, a list of lists; `vector`; `point`,
/// a struct with a list in it; `items`, a list of structs; `labels`, a map; and [`REQUIRED_FIELDS`]. The
/// rest is as in [`super::functions`].
const CALLS: &[&str] = &[
    "numbers",
    "words",
    "things",
    "grid",
    "point",
    "items",
    "labels",
    "vector",
    "point['thing']",
    "pair['number']",
    "pair['tags']",
    "pair['tags'][N]",
    "point['inner'][N]",
    "things[N]",
    "words[N]",
    "grid[N]",
    "grid[1][N]",
    "items[N]['word']",
    "labels['k1']",
    "map_extract(labels, 'k' || N)",
    "map_keys(labels)",
    "map_values(labels)",
    "map_entries(labels)",
    "array_slice(things, N, N)",
    "array_slice(words, N, N)",
    "array_slice(items, 2, -1)",
    "array_slice(grid, N, N, N * 2 + 1)",
    "array_pop_front(words)",
    "array_pop_back(grid)",
    "array_length(things)",
    "cardinality(grid)",
    "cardinality(labels)",
    "empty(items)",
    "array_has(numbers, N)",
    "array_has(words, words[2])",
    "array_has(things, things[-1])",
    "array_has(grid, numbers)",
    "array_has_any(numbers, [1, 2])",
    "array_has_all(numbers, [1, 0])",
    "array_position(numbers, N)",
    "array_position(words, words[-1])",
    "array_positions(numbers, numbers[1])",
    "array_any_value(words)",
    "array_min(numbers)",
    "array_max(words)",
    "make_array(N, id, numbers[1])",
    "make_array(words, NULL, words)",
    "make_array(point, point)",
    "named_struct('a', N, 'b', words)",
    "struct(point, N)",
    "array_append(things, things[1])",
    "array_prepend(numbers, grid)",
    "array_concat(words, words)",
    "flatten(grid)",
    "array_reverse(items)",
    "array_compact(things)",
    "array_remove(numbers, N)",
    "array_remove_all(words, words[1])",
    "array_remove_n(numbers, 1, N)",
    "array_replace(words, words[2], 'a rather long word')",
    "array_replace_n(numbers, 0, id, N)",
    "string_to_array(S, 'b')",
    "string_to_array(S, S, 'a')",
    "regexp_match(S, '(a+)(c)?(b.)')",
    "regexp_match(words[1], 'É|B', 'i')",
    "array_to_string(words, 'é', '-')",
    "array_to_string(numbers, ', ')",
    "array_sum(numbers)",
    "CAST(numbers AS VARCHAR[])",
    "CAST(grid AS DOUBLE[][])",
    "CAST(vector AS DOUBLE[])",
    "CASE WHEN N > 0 THEN numbers ELSE grid[1] END",
    "coalesce(items[2], items[1])",
    "numbers = grid[1]",
    "point IS NULL",
    "cosine_distance(vector, array_reverse(vector))",
    "inner_product(vector, array_reverse(vector))",
    "array_distance(vector, array_reverse(vector))",
];

/// A struct that may be null, though its fields `number` and `tags` may not.
pub(super) const REQUIRED_FIELDS: &str = "pair";

struct Maker<'a> {
    rng: &'a mut Rng,
    null_share: f64,
}

impl Maker<'_> {
    fn nulls(&mut self, count: usize) -> NullBuffer {
        (0..count).map(|_| self.rng.f64() >= self.null_share).collect()
    }

    fn numbers(&mut self, count: usize) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::new(
            (0..count).map(|_| self.rng.i64(-2..4)).collect(),
            Some(self.nulls(count)),
        )))
    }

    fn column(&mut self, column: &Column, count: usize) -> Result<ArrayRef> {
        column.values(&column.codes(self.rng, count))
    }

    /// Most lists are short, and a null has no elements.
    fn shape(&mut self, count: usize) -> (OffsetBuffer<i32>, NullBuffer) {
        let nulls = self.nulls(count);
        let lengths = nulls
            .iter()
            .map(|is_valid| usize::from(is_valid) * pick(self.rng, &[0, 1, 1, 2, 2, 3, 4, 5, 14]));
        (OffsetBuffer::from_lengths(lengths), nulls)
    }

    fn list(
        &mut self,
        count: usize,
        elements: impl FnOnce(&mut Self, usize) -> Result<ArrayRef>,
    ) -> Result<ArrayRef> {
        let (offsets, nulls) = self.shape(count);
        let elements = elements(self, offsets[count] as usize)?;
        let item = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
        Ok(Arc::new(ListArray::try_new(item, offsets, elements, Some(nulls))?))
    }

    /// The fields are null where the struct is, as they are once it has been through Parquet.
    fn structure(&mut self, fields: [(&str, ArrayRef); 2]) -> Result<ArrayRef> {
        let count = fields[0].1.len();
        let rows = Int64Array::new((0..count as i64).collect(), Some(self.nulls(count)));
        let whole = StructArray::from(RecordBatch::try_from_iter_with_nullable(
            fields.map(|(name, own)| (name, own, true)),
        )?);
        Ok(take(&whole, &rows, None)?)
    }

    fn map(&mut self, count: usize) -> Result<ArrayRef> {
        let (offsets, nulls) = self.shape(count);
        let keys =
            offsets.lengths().flat_map(|length| (0..length).rev().map(|key| format!("k{key}")));
        let keys: ArrayRef = Arc::new(keys.map(Some).collect::<StringArray>());
        let fields = Fields::from(vec![
            Field::new("key", DataType::Utf8, false),
            Field::new("value", DataType::Int64, true),
        ]);
        let entries = StructArray::try_new(
            fields.clone(),
            vec![keys.clone(), self.numbers(keys.len())?],
            None,
        )?;
        let field = Arc::new(Field::new_struct("entries", fields, false));
        Ok(Arc::new(MapArray::try_new(field, offsets, entries, Some(nulls), false)?))
    }

    /// The elements are small integers, whose sums are exact in any order.
    fn vectors(&mut self, count: usize, size: usize) -> Result<ArrayRef> {
        let elements =
            Float32Array::from_iter_values((0..count * size).map(|_| self.rng.i8(-3..4).into()));
        let item = Arc::new(Field::new_list_field(DataType::Float32, true));
        Ok(Arc::new(FixedSizeListArray::try_new(
            item,
            size as i32,
            Arc::new(elements),
            Some(self.nulls(count)),
        )?))
    }
}

/// Returns `rows` with the nested columns too. Tables that are given the same `seed` get the same types.
pub fn with_nested_columns(rows: &RecordBatch, seed: u64) -> Result<RecordBatch> {
    let (rng, count) = (&mut Rng::with_seed(seed), rows.num_rows());
    let mut column = |suits: fn(&DataType) -> bool| {
        std::iter::repeat_with(|| Column::random(rng, String::new()))
            .find(|own| suits(&own.data_type))
            .expect("one suits")
    };
    let (word, thing) = (
        column(DataType::is_string),
        column(|own| !matches!(own, DataType::Dictionary(..) | DataType::Interval(_))),
    );
    let (size, null_share) = (pick(rng, &[1, 3, 4, 33, 150]), pick(rng, &[0.0, 0.1, 0.4]));
    let large = rng.bool().then(|| DataType::new_large_list(thing.data_type.clone(), true));

    let maker = &mut Maker { rng, null_share };
    let things = maker.list(count, |maker, count| maker.column(&thing, count))?;
    let point =
        [("thing", maker.column(&thing, count)?), ("inner", maker.list(count, Maker::numbers)?)];
    let item = |maker: &mut Maker, count| {
        let fields = [("number", maker.numbers(count)?), ("word", maker.column(&word, count)?)];
        maker.structure(fields)
    };
    let nested = [
        ("numbers", maker.list(count, Maker::numbers)?),
        ("words", maker.list(count, |maker, count| maker.column(&word, count))?),
        ("things", cast(&things, large.as_ref().unwrap_or(things.data_type()))?),
        ("grid", maker.list(count, |maker, count| maker.list(count, Maker::numbers))?),
        ("vector", maker.vectors(count, size)?),
        ("point", maker.structure(point)?),
        ("items", maker.list(count, item)?),
        ("labels", maker.map(count)?),
    ];
    with_columns(rows, nested)
}

/// Returns `rows` with the column [`REQUIRED_FIELDS`] too.
pub(super) fn with_required_fields(rows: &RecordBatch, seed: u64) -> Result<RecordBatch> {
    let (maker, count) =
        (&mut Maker { rng: &mut Rng::with_seed(seed), null_share: 0.0 }, rows.num_rows());
    let fields = [("number", maker.numbers(count)?), ("tags", maker.list(count, Maker::numbers)?)];
    maker.null_share = 0.4;
    let (fields, columns, nulls) = maker.structure(fields)?.as_struct().clone().into_parts();
    let fields = fields.iter().map(|field| field.as_ref().clone().with_nullable(false)).collect();
    with_columns(
        rows,
        [(REQUIRED_FIELDS, Arc::new(StructArray::try_new(fields, columns, nulls)?) as _)],
    )
}

fn with_columns<const N: usize>(
    rows: &RecordBatch,
    more: [(&str, ArrayRef); N],
) -> Result<RecordBatch> {
    let schema = rows.schema();
    let own = schema.fields().iter().zip(rows.columns());
    let own = own.map(|(field, array)| (field.name().as_str(), array.clone(), field.is_nullable()));
    Ok(RecordBatch::try_from_iter_with_nullable(
        own.chain(more.map(|(name, array)| (name, array, true))),
    )?)
}

impl Writer<'_> {
    pub fn nested(&mut self) -> Query {
        let calls = Self::aliased(&self.some(3, |writer| {
            let template = writer.pick(CALLS);
            writer.fill(template)
        }));
        let [a, b] =
            [(); 2].map(|()| self.pick(&["numbers", "words", "things", "grid", "items", "vector"]));
        let any = self.pick(&CALLS[..8]);
        let sql = match self.rng.u8(..12) {
            0 => format!("SELECT id, unnest({a}) AS a, unnest({b}) AS b, point FROM l {}", self.maybe_filter()),
            1 => "SELECT id, unnest(unnest(grid)) AS a, unnest(grid) AS b, unnest(words) AS c FROM l".into(),
            2 => format!("SELECT id, unnest(point), unnest(items) AS a FROM l {}", self.maybe_filter()),
            3 => "SELECT a['word'], sum(a['number']) FROM (SELECT unnest(items) AS a FROM l) GROUP BY 1".into(),
            4 => format!("SELECT l.id, l.{any} AS a, r.{b} AS b FROM l FULL JOIN r ON l.id = r.id * 3"),
            5 => format!("SELECT id, lag({any}, 2) OVER w AS a, first_value({a}) OVER w AS b FROM l WINDOW w AS (PARTITION BY id % 3 ORDER BY id)"),
            6 => format!("SELECT id % 7, count({a}), last_value({any} ORDER BY id), array_agg({b} ORDER BY id) FROM l GROUP BY 1"),
            7 => {
                let sql = format!("SELECT id, {calls} FROM l ORDER BY id % 5, id DESC {}", self.pick(&["", "LIMIT 40"]));
                return Query { sql, is_ordered: true };
            }
            _ => format!("SELECT id, {calls} FROM l {}", self.maybe_filter()),
        };
        Query { sql, is_ordered: false }
    }
}
