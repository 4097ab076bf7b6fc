//! Drops rows that cannot be among the first k of their group, as `rank() <= k` asks, before they are sorted.
//!
//! An evenly spaced sample is sorted, and a group's k-th row in it is that group's *threshold*. At least k rows
//! come before any row that is past its threshold, so one join drops those. The sample is thinned the same way first.
//! What stays of a group is a prefix of its order, so its rows keep their ranks.

use arrow::compute::SortOptions;
use arrow::datatypes::DataType;
use itertools::{Itertools, izip};

use super::{MIN_PRUNED_ROWS, SortKey, sorted_order};
use crate::column::{Batch, Repr};
use crate::device::Stream;
use crate::error::Result;
use crate::expr::{Arithmetic, Comparison, Expr, Op, RowAt};
use crate::operators::key_table;
use crate::pipeline::Pipeline;

/// One row in this many is sampled. It is a prime, so that groups whose rows take turns are all seen.
const SPACING: usize = 17;

/// Which rows of a sort's input are needed.
#[derive(Clone)]
pub struct GroupTop {
    /// The keys of a group, and then those of the order within it.
    keys: Vec<SortKey>,
    group_keys: usize,
    count: usize,
}

/// Given a row's keys, returns whether it may be needed.
type Test = Box<dyn Fn(&[Expr]) -> Expr>;

impl GroupTop {
    /// Asks for the first `count` rows of each group, and for those that tie with them. Returns `None` if all rows
    /// tie, or if a group's key is a float, as a key table would put both zeros in one group.
    pub(crate) fn new(groups: &[Expr], order: &[SortKey], count: usize) -> Option<Self> {
        let is_float = |key: &Expr| matches!(Repr::of(key.data_type()), Repr::Float(_));
        let groups = if groups.is_empty() { &[Expr::index(0)] } else { groups };
        let by_group = groups
            .iter()
            .map(|key| SortKey { value: key.clone(), options: SortOptions::default() });
        (!order.is_empty() && !groups.iter().any(is_float)).then(|| Self {
            keys: by_group.chain(order.iter().cloned()).collect(),
            group_keys: groups.len(),
            count: count.max(1),
        })
    }

    /// Returns how many rows of a group it asks for.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Returns the rows that may be needed, in the order that they had.
    pub(super) fn candidates(&self, stream: &Stream, rows: Batch) -> Result<Batch> {
        let keys = self.keys.iter().map(|key| key.value.clone()).collect_vec();
        self.thinned(stream, rows, &keys)
    }

    fn thinned(&self, stream: &Stream, rows: Batch, keys: &[Expr]) -> Result<Batch> {
        let Some(test) = self.test(stream, &rows, keys)? else { return Ok(rows) };
        let mut passing = Pipeline::from(&rows);
        passing.push_filter(test(&Expr::bind_all(keys, &passing.columns)));
        passing.collect(stream)
    }

    /// Returns a test that drops most of the rows, unless their groups are too small for that.
    fn test(&self, stream: &Stream, rows: &Batch, keys: &[Expr]) -> Result<Option<Test>> {
        let size = rows.rows / SPACING;
        if rows.rows < MIN_PRUNED_ROWS || size / 2 < self.count {
            return Ok(None);
        }
        let spaced = Expr::position().combine(Arithmetic::Multiply, Expr::index(SPACING));
        let sample =
            Pipeline::new(0..size, Expr::bind_all(keys, &rows.at(&spaced))).collect(stream)?;
        let columns = keys.iter().enumerate().map(|(at, key)| Expr::column(at, key.data_type()));
        let sample = self.thinned(stream, sample, &columns.collect_vec())?;
        let thresholds = self.thresholds(stream, &sample)?;
        if thresholds.is_empty() {
            return Ok(None);
        }
        let test = self.not_past(stream, thresholds)?;
        let mut passing = Pipeline::from(&sample);
        passing.push_filter(test(&passing.columns));
        passing.columns.clear();
        Ok((passing.collect(stream)?.rows <= size / 2).then_some(test))
    }

    /// Returns the `count`th row of each group that has as many. The sample's columns are the keys.
    fn thresholds(&self, stream: &Stream, sample: &Batch) -> Result<Batch> {
        let keys = sample.columns.iter().cloned().zip(self.keys.iter().map(|key| key.options));
        let order = sorted_order(stream, keys.collect(), sample.rows)?;
        let sorted = |place: Expr| sample.at(&Expr::load(order.clone(), &place));
        let (place, own) = (Expr::position(), sorted(Expr::position()));
        let shares_group = |back: usize| {
            let back = Expr::index(back);
            let earlier = sorted(place.clone().greatest(back.clone()).minus(back.clone()));
            let equal = izip!(earlier, &own[..self.group_keys])
                .map(|(earlier, own)| earlier.is(Comparison::NotDistinct, own.clone()));
            equal.fold(place.clone().is(Comparison::GreaterOrEqual, back), Expr::and)
        };
        let mut thresholds = Pipeline::new(0..sample.rows, own.clone());
        thresholds.push_filter(shares_group(self.count - 1).and(!shares_group(self.count)));
        thresholds.collect(stream)
    }

    fn not_past(&self, stream: &Stream, thresholds: Batch) -> Result<Test> {
        let (rows, groups) = (thresholds.rows, self.group_keys);
        let keys = Batch { rows, columns: thresholds.columns[..groups].to_vec() };
        let has_nulls = keys.columns.iter().any(|key| key.validity.is_some());
        let table = key_table::build(stream, keys, rows, has_nulls, |_| false)?.table;
        let options = self.keys.iter().map(|key| key.options).collect_vec();
        Ok(Box::new(move |own| {
            let found =
                Expr::new(Op::Lookup(table.clone()), own[..groups].to_vec(), DataType::UInt32);
            let keys = izip!(thresholds.at(&found), own.iter().cloned(), options.iter().copied());
            found.is_null().or(!Expr::precedes(keys.skip(groups)))
        }))
    }
}
