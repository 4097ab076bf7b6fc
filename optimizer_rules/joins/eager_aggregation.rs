//! Aggregates below a join, where that leaves far fewer rows to join and to group.
//!
//! `SELECT p_name, sum(l_quantity) FROM part JOIN lineitem ON p_partkey = l_partkey GROUP BY p_name` would hash a
//! name for each line. It can sum the lines of each `l_partkey` first, and then join and group only those sums.
//!
//! DataFusion plans an aggregate in two halves. The partial half moves down, and groups by what the later joins and
//! the keys need. The final half stays, and merges a state once for each match, as it would have counted its rows.

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::{ExecutionPlanProperties, replace_children_if_necessary};
use datafusion_cuda_kernels::value_type;
use itertools::Itertools;

use super::graph::{ColumnId, Graph, Joined, Tree, columns_in, is_interior, lifted, value_of};
use super::order::{Costed, Part, Search};
use crate::estimate::groups_among;
use crate::lower::{cannot_fail, lower};
use crate::optimizer_rules::costs::Costs;
use crate::plan::Estimate;
use crate::plan::cost::Machine;
use crate::stock::Plan;

/// The early aggregate must leave at most one row in this many, as the number of groups is a rough estimate.
const MIN_SHRINKAGE: f64 = 3.0;

/// Each relation that supplies a key is tried in each round, so this bounds the time to plan.
const MAX_DEFERRED: usize = 3;

/// Returns a better plan, if `node` is the final half of an aggregate of some joins.
pub(super) fn rewritten(node: &Plan, costs: &Costs) -> Result<Option<Plan>> {
    let Some(first) = node.downcast_ref().map(AggregateExec::input) else { return Ok(None) };
    let Some(partial) = first.downcast_ref().filter(|partial| can_move(partial)) else {
        return Ok(None);
    };
    let (mut graph, written, input) = Graph::of(partial.input())?;
    let lift = |expr: &PhysicalExprRef| lifted(expr, |index| input[index]);
    let keys = partial.group_expr().expr().iter().map(|(key, _)| lift(key)).collect_vec();
    let arguments =
        columns_in(&arguments_of(partial).map(|argument| lift(&argument)).collect_vec());

    let grouping = Grouping {
        graph: &graph,
        search: Search::new(&graph, costs),
        machine: costs.machine(),
        keys: columns_in(&keys),
        read: [columns_in(&keys), arguments.clone()].concat(),
        calls: partial.aggr_expr().len(),
        groups: costs.estimator.of(first).rows,
    };
    let Some(Split { early, deferred, keys: early_keys }) =
        grouping.best_split(written, &arguments)
    else {
        return Ok(None);
    };
    // The arguments are now computed for rows that a later join may drop.
    if !arguments_of(partial).all(|argument| cannot_fail(&argument, &partial.input().schema())) {
        return Ok(None);
    }
    let (mut wanted, rows) = (grouping.keys, graph.plan(&early, &grouping.read)?);
    let Some(aggregated) = moved(partial, &rows, &early_keys, |expr| rows.bind(&lift(expr)))?
    else {
        return Ok(None);
    };
    let owner = rows.relations.trailing_zeros() as usize;
    let states = graph.new_columns(owner, aggregated.schema().fields().len() - early_keys.len());
    wanted.extend(&states);
    let mut rows =
        Joined { rows: aggregated, columns: [early_keys, states.clone()].concat(), ..rows };
    for relation in deferred {
        rows = graph.join([graph.relations[relation].clone(), rows], &wanted)?;
    }
    let Some(states) =
        rows.standing_for(first, keys.into_iter().chain(states.into_iter().map(value_of)))?
    else {
        return Ok(None);
    };
    let last = replace_children_if_necessary(node.clone(), vec![states])?;
    Ok(lower(&last).is_ok().then_some(last))
}

/// A call qualifies if its state is a few values, however many rows it has seen.
fn can_move(partial: &AggregateExec) -> bool {
    let has_small_state = partial.aggr_expr().iter().all(|call| {
        let state = call.state_fields();
        !call.is_distinct()
            && call.order_bys().is_empty()
            && state.is_ok_and(|state| state.iter().all(|field| !field.data_type().is_nested()))
    });
    *partial.mode() == AggregateMode::Partial
        && !partial.group_expr().is_empty()
        && !partial.group_expr().has_grouping_set()
        && partial.input().output_ordering().is_none()
        && has_small_state
        && is_interior(partial.input())
}

fn arguments_of(partial: &AggregateExec) -> impl Iterator<Item = PhysicalExprRef> {
    let filters = partial.filter_expr().iter().flatten().cloned();
    partial.aggr_expr().iter().flat_map(|call| call.expressions()).chain(filters)
}

/// Returns `partial` over other rows and with other keys, if the device can run that.
fn moved(
    partial: &AggregateExec,
    rows: &Joined<Plan>,
    keys: &[ColumnId],
    bind: impl Fn(&PhysicalExprRef) -> PhysicalExprRef,
) -> Result<Option<Plan>> {
    let schema = rows.rows.schema();
    let field = |id: ColumnId| schema.field(rows.place_of(id));
    // Zeros of both signs are one group, but what reads the key later may tell them apart.
    let has_float = keys.iter().any(|&id| value_type(field(id).data_type()).is_floating());
    let calls = partial.aggr_expr().iter().map(|call| {
        call.with_new_expressions(call.expressions().iter().map(&bind).collect(), Vec::new())
            .map(Arc::new)
    });
    let Some(calls) = calls.collect::<Option<_>>().filter(|_| !has_float) else { return Ok(None) };
    let keys = keys.iter().map(|&id| (rows.bind(&value_of(id)), field(id).name().clone()));
    let moved: Plan = Arc::new(AggregateExec::try_new(
        AggregateMode::Partial,
        PhysicalGroupBy::new_single(keys.collect()),
        calls,
        partial.filter_expr().iter().map(|filter| filter.as_ref().map(&bind)).collect(),
        rows.rows.clone(),
        schema.clone(),
    )?);
    Ok(lower(&moved).is_ok().then_some(moved))
}

/// Which joins come before the early aggregate, and which relations are joined after it.
struct Split {
    early: Tree,
    deferred: Vec<usize>,
    /// The keys of the early aggregate.
    keys: Vec<ColumnId>,
}

struct Grouping<'a> {
    graph: &'a Graph,
    search: Search<'a>,
    machine: Machine,
    /// The columns that the keys read, and those that the keys or the calls do.
    keys: Vec<ColumnId>,
    read: Vec<ColumnId>,
    calls: usize,
    groups: f64,
}

impl Grouping<'_> {
    /// Defers one relation after another, for as long as that helps.
    fn best_split(&self, written: Tree, arguments: &[ColumnId]) -> Option<Split> {
        let may_defer = self.graph.owners_of(&self.keys) & !self.graph.owners_of(arguments);
        let candidates =
            (0..self.graph.relations.len()).filter(|relation| may_defer >> relation & 1 == 1);
        candidates.clone().next()?;
        let costed = self.search.costed(&written, &self.read)?;
        let (early, joined) = self.search.best(written, costed, &self.read);
        let unsplit = self.finished(joined);
        let mut best = (Split { early, deferred: Vec::new(), keys: Vec::new() }, unsplit.clone());
        for _ in 0..MAX_DEFERRED {
            let (split, cost) = &best;
            let untried = candidates.clone().filter(|relation| !split.deferred.contains(relation));
            let splits = untried.filter_map(|relation| {
                self.costed(
                    split.early.without(relation)?,
                    [&[relation], &split.deferred[..]].concat(),
                )
            });
            match splits.min_by(|a, b| a.1.steps.total_cmp(&b.1.steps)) {
                Some(next) if next.1.steps < cost.steps => best = next,
                _ => break,
            }
        }
        self.search.is_clearly_better(&best.1, &unsplit).then_some(best.0)
    }

    fn costed(&self, early: Tree, deferred: Vec<usize>) -> Option<(Split, Costed)> {
        let input = self.search.costed(&early, &self.read)?;
        let is_key = |&id: &ColumnId| self.graph.is_live(id, input.relations, &self.keys);
        let keys = input.columns.iter().copied().filter(is_key).collect_vec();
        let (columns, all) =
            (keys.iter().map(|&id| input.column(id)).collect_vec(), &input.rows.estimate);
        let rows = Some(groups_among(all.rows, &columns))
            .filter(|groups| groups * MIN_SHRINKAGE <= all.rows)?;
        let steps =
            input.rows.steps + self.machine.group_steps(&columns, self.calls, all.rows, rows);
        let rows = Costed { estimate: Estimate { rows, columns, ..*all }, steps };
        let mut part = Part { rows, relations: input.relations, columns: keys.clone() };
        for &relation in &deferred {
            part = self.search.join([&self.search.relations[relation], &part], &self.keys)?;
        }
        Some((Split { early, deferred, keys }, self.finished(part)))
    }

    /// Adds the cost of grouping by the query's own keys.
    fn finished(&self, part: Part) -> Costed {
        let keys = self.keys.iter().map(|&id| part.column(id)).collect_vec();
        let Costed { estimate, steps } = part.rows;
        let groups = self.groups.min(estimate.rows);
        Costed {
            steps: steps + self.machine.group_steps(&keys, self.calls, estimate.rows, groups),
            estimate,
        }
    }
}
