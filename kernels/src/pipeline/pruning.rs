//! Skips the zones of a cached table in which a filter can pass no row.
//!
//! The host tests each filter against the zone maps. Zones at either end are cut from the
//! pipeline's range, and the kernel is given a bitmap of any others to skip.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef};
use foldhash::{HashMap, HashMapExt};

use super::{Pipeline, Step};
use crate::column::{Repr, Zone, ZoneMap, zone_key};
use crate::expr::{Comparison, Expr, Op};

#[derive(Clone)]
pub(super) struct Zones {
    /// A zone has `1 << bits` source rows.
    bits: u32,
    /// The source's columns, each with its map.
    maps: Arc<[(Expr, Arc<ZoneMap>)]>,
    is_skipped: Arc<[bool]>,
}

/// For each zone, whether a condition may be true for some row. `None` stands for all of them.
type Candidates = Option<Vec<bool>>;

impl Pipeline {
    /// Gives a new pipeline the zone map of each leaf of its columns.
    pub(super) fn with_zones(self, maps: Vec<(Expr, Arc<ZoneMap>)>) -> Self {
        let zone_rows = crate::column::zone_rows(self.max_len());
        let is_skipped = vec![false; self.max_len().div_ceil(zone_rows)].into();
        Self {
            zones: Some(Zones { bits: zone_rows.ilog2(), maps: maps.into(), is_skipped }),
            ..self
        }
    }

    /// Skips zones in which `predicate` is true for no row. A later step must drop such rows too,
    /// as it may still be given some.
    pub fn skipping(mut self, predicate: &Expr) -> Self {
        self.skip_zones(&predicate.bind(&self.columns));
        self
    }

    pub(super) fn skip_zones(&mut self, condition: &Expr) {
        // A row that is dropped later may still have to set a flag or raise an error first.
        let has_effect = |step: &Step| {
            matches!(step, Step::SetFlag(..)) || step.value().is_some_and(Expr::can_fail)
        };
        let is_safe = !self.steps.iter().any(has_effect)
            && self.unchecked.is_empty()
            && !condition.can_fail();
        let Some(zones) = self.zones.as_mut().filter(|_| is_safe) else { return };
        let Some(candidates) = zones.candidates(condition, &mut HashMap::new()) else { return };
        zones.is_skipped = zones
            .is_skipped
            .iter()
            .zip(candidates)
            .map(|(&is_skipped, may_pass)| is_skipped || !may_pass)
            .collect();
        self.trim_skipped();
    }

    /// Moves both ends of the range past any skipped zones.
    fn trim_skipped(&mut self) {
        let mut runs = self.unskipped_runs();
        let first = runs.next().unwrap_or(self.range.end..self.range.end);
        self.range = first.start..runs.last().unwrap_or(first).end;
    }

    /// Returns the part of the range that lies in each zone that is not skipped.
    fn unskipped_runs(&self) -> impl Iterator<Item = Range<usize>> {
        let runs = self.zones.iter().flat_map(|zones| {
            let kept = (0..zones.is_skipped.len()).filter(|&zone| !zones.is_skipped[zone]);
            kept.map(|zone| {
                self.range.start.max(zone << zones.bits)
                    ..self.range.end.min((zone + 1) << zones.bits)
            })
        });
        runs.filter(|run| !run.is_empty())
    }

    /// Returns the number of source rows that a kernel reads.
    pub(super) fn unskipped_len(&self) -> usize {
        match self.zones {
            Some(_) => self.unskipped_runs().map(|run| run.len()).sum(),
            None => self.max_len(),
        }
    }

    /// Returns a pipeline that has only the source rows that this one's kernel reads. Only a kernel
    /// that drops rows can skip any within its range.
    pub(super) fn source_only(&self) -> Self {
        let zones = self.zones.as_ref().filter(|_| self.drops_rows());
        let zones = zones.map(|zones| Zones { maps: [].into(), ..zones.clone() });
        Self { zones, ..Self::new(self.range.clone(), Vec::new()) }
    }

    pub(super) fn zone_bits(&self) -> usize {
        self.zones.as_ref().map_or(0, |zones| zones.bits as usize)
    }

    /// Returns a bit for each zone, if a kernel has any to skip within its range.
    pub(super) fn skipped_bits(&self) -> Option<Vec<u8>> {
        let zones =
            self.zones.as_ref().filter(|_| self.source_only().unskipped_len() < self.max_len())?;
        let byte = |flags: &[bool]| flags.iter().rfold(0, |byte, &flag| byte << 1 | u8::from(flag));
        Some(zones.is_skipped.chunks(8).map(byte).collect())
    }
}

impl Zones {
    /// `known` has the answers for the conditions so far, which may be shared, by their identities.
    fn candidates(&self, condition: &Expr, known: &mut HashMap<usize, Candidates>) -> Candidates {
        use Comparison::*;
        let mut both = |left: &Expr, right: &Expr, combine: fn(bool, bool) -> bool| {
            let [left, right] = [left, right].map(|side| {
                if !known.contains_key(&side.identity()) {
                    let candidates = self.candidates(side, known);
                    known.insert(side.identity(), candidates);
                }
                known[&side.identity()].clone()
            });
            match (left, right) {
                (Some(left), Some(right)) => {
                    Some(left.into_iter().zip(right).map(|(a, b)| combine(a, b)).collect())
                }
                (left, right) => left.or(right).filter(|_| !combine(false, true)),
            }
        };
        match (&condition.0.op, condition.0.args.as_slice()) {
            (Op::And, [left, right]) => both(left, right, |a, b| a && b),
            (Op::Or, [left, right]) => both(left, right, |a, b| a || b),
            (Op::IsNull, [value]) => self.each(value, |zone| zone.has_nulls),
            (Op::Not, [inner]) if matches!(inner.0.op, Op::IsNull) => {
                self.each(&inner.0.args[0], |zone| zone.keys.is_some())
            }
            (Op::In(sorted), [value]) => {
                self.map_of(value)?;
                let keys = (0..sorted.len()).map(|index| zone_key(&sorted.slice(index, 1)).ok());
                let keys: Vec<i128> = keys.collect::<Option<_>>()?;
                self.each_range(value, |least, greatest| {
                    keys.get(keys.partition_point(|&key| key < least))
                        .is_some_and(|&key| key <= greatest)
                })
            }
            (&Op::Compare(comparison, _), [left, right]) => {
                let (value, literal, is_swapped) = match self.map_of(left) {
                    Some(_) => (left, right, false),
                    None => (self.map_of(right).map(|_| right)?, left, true),
                };
                let key =
                    zone_key(&value_of(literal).filter(|value| value.logical_null_count() == 0)?)
                        .ok()?;
                // Different strings or floats may have one key, so a tie of keys proves nothing.
                let ties = !matches!(Repr::of(value.data_type()), Repr::Int(_) | Repr::UInt(_));
                self.each_range(value, |least, greatest| match (comparison, is_swapped) {
                    (Equal | NotDistinct, _) => (least..=greatest).contains(&key),
                    (NotEqual, _) => ties || [least, greatest] != [key; 2],
                    (Less, false) | (Greater, true) if !ties => least < key,
                    (Less, true) | (Greater, false) if !ties => greatest > key,
                    (Less | LessOrEqual, false) | (Greater | GreaterOrEqual, true) => least <= key,
                    _ => greatest >= key,
                })
            }
            _ => None,
        }
    }

    /// Returns the map of an expression that is one of the source's columns.
    fn map_of(&self, value: &Expr) -> Option<&ZoneMap> {
        let is_it = |(column, _): &&(Expr, _)| column.identity() == value.untyped().identity();
        self.maps.iter().find(is_it).map(|(_, map)| &**map)
    }

    fn each(&self, value: &Expr, may_pass: impl Fn(&Zone) -> bool) -> Candidates {
        Some(self.map_of(value)?.0.iter().map(may_pass).collect())
    }

    fn each_range(&self, value: &Expr, may_pass: impl Fn(i128, i128) -> bool) -> Candidates {
        self.each(value, |zone| {
            zone.keys.is_some_and(|[least, greatest]| may_pass(least, greatest))
        })
    }
}

fn value_of(literal: &Expr) -> Option<ArrayRef> {
    match &literal.0.op {
        Op::Constant(value) => Some(value.clone()),
        // If this fails, it fails again when the kernel is bound.
        Op::Parameter(value) => value().ok(),
        _ => None,
    }
}
