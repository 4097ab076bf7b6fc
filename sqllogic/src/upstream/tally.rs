//! What became of the records that stock passes.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;

use super::engine::Planned;

const SHOWN_REASONS: usize = 60;

/// Places, by what they have in common.
type Places = BTreeMap<String, Vec<String>>;

/// Its `Display` is the run's summary.
#[derive(Default)]
pub struct Tally {
    /// Queries that ran wholly, partly and not on the device.
    all: [usize; 3],
    /// Those outside `spark/` that have one of our six operators.
    in_scope: [usize; 3],
    reasons: Places,
    excused: Places,
    failures: Vec<String>,
}

impl Tally {
    /// `stock` is absent for a query that is out of scope whatever it holds.
    pub(super) fn count(&mut self, place: &str, stock: Option<Planned>, ours: Option<Planned>) {
        let report = ours.map(|ours| ours.report).unwrap_or_default();
        let share = match (report.device_node_count(), report.cpu_nodes().len()) {
            (0, _) => 2,
            (_, on_cpu) => on_cpu.min(1),
        };
        self.all[share] += 1;
        if stock.is_some_and(|stock| stock.has_our_operators) {
            self.in_scope[share] += 1;
            let reasons = report.cpu_nodes().iter().flat_map(|node| node.reasons());
            let reasons = reasons.map(|reason| format!("{}: {}", reason.code(), reason.message()));
            reasons
                .unique()
                .for_each(|reason| self.reasons.entry(reason).or_default().push(place.into()));
        }
    }

    pub(super) fn excuse(&mut self, reason: &str, place: &str) {
        self.excused.entry(reason.into()).or_default().push(place.into());
    }

    pub(super) fn fail(&mut self, place: &str, why: &str) {
        self.failures.push(format!("MISMATCH {place}\n{why}"));
    }

    /// Adds another file's.
    pub fn merge(&mut self, other: Self) {
        for share in 0..3 {
            self.all[share] += other.all[share];
            self.in_scope[share] += other.in_scope[share];
        }
        for (own, other) in [(&mut self.reasons, other.reasons), (&mut self.excused, other.excused)]
        {
            other.into_iter().for_each(|(key, places)| own.entry(key).or_default().extend(places));
        }
        self.failures.extend(other.failures);
    }

    /// Whether the device ran, and every mismatch has a reason.
    pub fn passed(&self) -> bool {
        self.failures.is_empty() && self.all[0] > 0
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.failures.iter().try_for_each(|failure| writeln!(f, "{failure}\n"))?;
        writeln!(f, "Allowed differences:")?;
        for (reason, places) in &self.excused {
            writeln!(f, "{:6}  {reason}: {}", places.len(), places.join(" "))?;
        }
        writeln!(f, "\nThe commonest reasons to stay on the CPU, among the queries in scope:")?;
        let reasons = self.reasons.iter().sorted_by_key(|(_, places)| usize::MAX - places.len());
        for (reason, places) in reasons.take(SHOWN_REASONS) {
            writeln!(f, "{:6}  {reason} (as at {})", places.len(), places[0])?;
        }
        writeln!(f, "\nOn the device   wholly  partly     not")?;
        for (title, [wholly, partly, not]) in
            [("All queries", self.all), ("In scope", self.in_scope)]
        {
            let share = 100.0 * wholly as f64 / (wholly + partly + not).max(1) as f64;
            writeln!(f, "{title:<14}  {wholly:6}  {partly:6}  {not:6}  {share:.1}% wholly")?;
        }
        writeln!(f, "In scope: outside spark/, with one of our six operators")?;
        write!(f, "{} unexplained mismatches", self.failures.len())
    }
}
