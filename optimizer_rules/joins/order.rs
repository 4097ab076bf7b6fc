//! Orders inner joins by cost.
//!
//! In `FROM sales, stock, days WHERE sales.item = stock.item AND sales.day = days.day AND days.year = 2020`, the
//! written order pairs each sale with all its item's stock, and only then drops the other years. The search is
//! greedy: it always makes the join with the fewest rows. That takes any graph, cyclic or not, and about n²
//! estimates for n relations.

use datafusion::arrow::datatypes::Schema;
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlanProperties;
use itertools::Itertools;

use super::graph::{ColumnId, Graph, Joined, Tree, bound, is_interior, value_of};
use crate::estimate::{Matches, filtered};
use crate::optimizer_rules::costs::Costs;
use crate::plan::cost::join_steps;
use crate::plan::{ColumnEstimate, Estimate, Trust};
use crate::stock::Plan;

/// A saving of fewer steps, about a millisecond, would not pay for building the plan again.
const MIN_SAVING: f64 = 2e6;

/// Returns a better plan for the joins that end with `top`, if there is one.
pub(super) fn reordered(top: &Plan, costs: &Costs) -> Result<Option<Plan>> {
    // Rows that come in order may spare a sort, or let a limit stop early.
    if !is_interior(top) || top.output_ordering().is_some() {
        return Ok(None);
    }
    let (graph, written, columns) = Graph::of(top)?;
    let search = Search::new(&graph, costs);
    let Some(before) = search.costed(&written, &columns) else { return Ok(None) };
    let (tree, best) = search.best(written, before.clone(), &columns);
    if !search.is_clearly_better(&best.rows, &before.rows) {
        return Ok(None);
    }
    graph.plan(&tree, &columns)?.standing_for(top, columns.iter().copied().map(value_of))
}

/// The rows of some joins, and the steps that it takes to get them.
#[derive(Clone)]
pub(super) struct Costed {
    pub estimate: Estimate,
    pub steps: f64,
}

pub(super) type Part = Joined<Costed>;

impl Part {
    pub fn column(&self, id: ColumnId) -> ColumnEstimate {
        self.rows.estimate.columns[self.place_of(id)]
    }
}

pub(super) struct Search<'a> {
    graph: &'a Graph,
    pub relations: Vec<Part>,
    /// The share of pairs that pass each of the graph's conditions.
    shares: Vec<f64>,
    min_saving: f64,
}

impl<'a> Search<'a> {
    pub fn new(graph: &'a Graph, costs: &Costs) -> Self {
        let part = |relation: &Joined<Plan>| {
            let estimate = Estimate::clone(&costs.estimator.of(&relation.rows));
            // No order spares the reading of a relation.
            let rows = Costed { steps: estimate.source_rows, estimate };
            Part { rows, relations: relation.relations, columns: relation.columns.clone() }
        };
        let relations = graph.relations.iter().map(part).collect_vec();
        let shares = graph.conditions.iter().map(|condition| {
            const PAIRS: f64 = 1e12;
            let (fields, columns): (Vec<_>, _) = (condition.columns.iter().map(|&id| {
                let owner = graph.owners_of(&[id]).trailing_zeros() as usize;
                let (plan, part) = (&graph.relations[owner].rows, &relations[owner]);
                (plan.schema().fields()[part.place_of(id)].clone(), part.column(id))
            }))
            .unzip();
            let (schema, pairs) = (
                Schema::new(fields),
                Estimate { rows: PAIRS, trust: Trust::Derived, source_rows: 0.0, columns },
            );
            let test = bound(&condition.test, &schema, |id| {
                condition.columns.partition_point(|&other| other < id)
            });
            filtered(&pairs, &test, &schema).rows / PAIRS
        });
        let min_saving = if costs.has_overhead() { MIN_SAVING } else { 0.0 };
        Self { graph, shares: shares.collect(), relations, min_saving }
    }

    /// Returns the cheaper of the written order and the greedy one.
    pub fn best(&self, written: Tree, costed: Part, wanted: &[ColumnId]) -> (Tree, Part) {
        let may_gain = self.relations.len() > 2 && costed.rows.steps > self.min_saving;
        let found = may_gain.then(|| self.greedy(wanted)).flatten();
        found.filter(|(_, best)| best.rows.steps < costed.rows.steps).unwrap_or((written, costed))
    }

    /// Estimates of joins are often off by several times, and whoever wrote the query may have known better.
    pub fn is_clearly_better(&self, new: &Costed, old: &Costed) -> bool {
        let margin = if new.estimate.trust == Trust::Guessed { 2.0 } else { 1.5 };
        new.steps * margin < old.steps && new.steps + self.min_saving < old.steps
    }

    /// Returns `None` if the order has a join with no keys.
    pub fn costed(&self, tree: &Tree, wanted: &[ColumnId]) -> Option<Part> {
        match tree {
            Tree::Relation(index) => Some(self.relations[*index].clone()),
            Tree::Join(sides) => self
                .join([&self.costed(&sides[0], wanted)?, &self.costed(&sides[1], wanted)?], wanted),
        }
    }

    fn greedy(&self, wanted: &[ColumnId]) -> Option<(Tree, Part)> {
        // A new part goes at the end, and the two that it was made of leave gaps.
        let (mut parts, mut joins) = (Vec::<Option<(Tree, Part)>>::new(), Vec::new());
        let mut relations = self
            .relations
            .iter()
            .cloned()
            .enumerate()
            .map(|(index, part)| (Tree::Relation(index), part));
        loop {
            let (tree, part) = relations.next().or_else(|| {
                let &(_, chosen): &(f64, [usize; 2]) =
                    joins.iter().min_by(|a: &&(f64, _), b| a.0.total_cmp(&b.0))?;
                joins.retain(|(_, sides)| !sides.iter().any(|side| chosen.contains(side)));
                let [Some((left_tree, left)), Some((right_tree, right))] =
                    chosen.map(|side| parts[side].take())
                else {
                    return None;
                };
                Some((
                    Tree::Join(Box::new([left_tree, right_tree])),
                    self.join([&left, &right], wanted)?,
                ))
            })?;
            if part.relations.count_ones() as usize == self.relations.len() {
                return Some((tree, part));
            }
            joins.extend(parts.iter().enumerate().filter_map(|(index, other)| {
                let (matches, _) = self.matches([&other.as_ref()?.1, &part])?;
                Some((matches.pairs, [index, parts.len()]))
            }));
            parts.push(Some((tree, part)));
        }
    }

    /// Returns the pairs of two parts, and their keys, if they have any.
    fn matches<'p>(&self, sides: [&'p Part; 2]) -> Option<(Matches<'p>, Vec<[ColumnId; 2]>)> {
        let relations = sides.map(|side| side.relations);
        let keys = Some(self.graph.keys(relations)).filter(|keys| !keys.is_empty())?;
        let estimates =
            [0, 1].map(|side| keys.iter().map(|key| sides[side].column(key[side])).collect());
        let mut matches = Matches::of(sides.map(|side| &side.rows.estimate), &estimates);
        matches.pairs *= self
            .graph
            .conditions_between(relations)
            .map(|index| self.shares[index])
            .product::<f64>();
        Some((matches, keys))
    }

    pub fn join(&self, sides: [&Part; 2], wanted: &[ColumnId]) -> Option<Part> {
        let ((matches, keys), relations) =
            (self.matches(sides)?, sides[0].relations | sides[1].relations);
        let (mut ids, mut columns) = (Vec::new(), Vec::new());
        for (side, part) in sides.into_iter().enumerate() {
            let live = part
                .columns
                .iter()
                .positions(|&id| self.graph.is_live(id, relations, wanted))
                .collect_vec();
            let kept =
                part.rows.estimate.projected(live.iter().copied()).resized(matches.matched(side));
            for (id, mut column) in
                live.into_iter().map(|place| part.columns[place]).zip(kept.columns)
            {
                // A key keeps only the values that both sides have.
                if let Some(key) = keys.iter().find(|key| key[side] == id) {
                    let other = sides[1 - side].column(key[1 - side]).distinct;
                    (column.distinct, column.nulls) =
                        (column.distinct.into_iter().chain(other).reduce(f64::min), 0.0);
                }
                ids.push(id);
                columns.push(column);
            }
        }
        let inputs = sides.map(|side| &side.rows.estimate);
        let source_rows = inputs[0].source_rows.max(inputs[1].source_rows);
        let estimate =
            Estimate { rows: matches.pairs.max(1.0), trust: matches.trust, source_rows, columns };
        let keys = keys.iter().map(|key| sides[0].column(key[0])).collect_vec();
        let steps =
            sides[0].rows.steps + sides[1].rows.steps + join_steps(&keys, inputs, &estimate);
        Some(Part { rows: Costed { estimate, steps }, relations, columns: ids })
    }
}
