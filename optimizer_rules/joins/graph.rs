//! A tree of inner hash joins as a join graph, from which it can be built again in any order.
//!
//! A join belongs to a graph only if its keys and its filter cannot fail, as another order tests other rows.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{PhysicalExprRef, conjunction_opt, split_conjunction};
use datafusion::physical_plan::joins::utils::{ColumnIndex, JoinFilter};
use datafusion::physical_plan::joins::{HashJoinExec, HashJoinExecBuilder, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use itertools::Itertools;

use crate::lower::cannot_fail;
use crate::stock::{Plan, column_at};

/// A set of a graph's relations, with a bit for each. Joins past that many stay within a relation, which bounds
/// the time to plan.
pub(super) type Relations = u64;

/// A column's number among those of all the relations. Expressions that belong to a graph have these as indices.
pub(super) type ColumnId = usize;

/// An order of joins.
#[derive(Clone)]
pub(super) enum Tree {
    Relation(usize),
    Join(Box<[Tree; 2]>),
}

impl Tree {
    pub fn without(&self, relation: usize) -> Option<Self> {
        match self {
            Self::Relation(kept) => (*kept != relation).then(|| self.clone()),
            Self::Join(sides) => sides
                .iter()
                .filter_map(|side| side.without(relation))
                .reduce(|left, right| Self::Join(Box::new([left, right]))),
        }
    }
}

/// The join of some relations, as a plan or as an estimate.
#[derive(Clone)]
pub(super) struct Joined<Rows> {
    pub rows: Rows,
    pub relations: Relations,
    pub columns: Vec<ColumnId>,
}

impl<Rows> Joined<Rows> {
    pub fn place_of(&self, column: ColumnId) -> usize {
        self.columns.iter().position(|&id| id == column).expect("a live column is kept")
    }
}

/// A test other than the equality of two columns.
pub(super) struct Condition {
    pub test: PhysicalExprRef,
    pub columns: Vec<ColumnId>,
    relations: Relations,
}

impl Condition {
    /// Only a join applies one, even if it reads a single relation.
    fn is_applied_in(&self, relations: Relations) -> bool {
        self.relations & !relations == 0 && relations.count_ones() > 1
    }
}

/// Columns that the keys make equal. In `a = b AND b = c`, a join may also be on `a = c`.
struct Class {
    columns: Vec<ColumnId>,
    relations: Relations,
}

#[derive(Default)]
pub(super) struct Graph {
    pub relations: Vec<Joined<Plan>>,
    pub conditions: Vec<Condition>,
    classes: Vec<Class>,
    /// The relation of each column.
    owners: Vec<usize>,
    joins: u32,
    /// Whether the session lets joins be partitioned.
    may_partition: bool,
}

/// Returns whether `node` is a join of a graph, or a projection that may stand between two of them.
pub(super) fn is_interior(node: &Plan) -> bool {
    // The planner computes keys such as `CAST(id AS BIGINT)` in a projection. One of a single number can
    // as well be computed in that number's relation.
    let can_move = |expr: &PhysicalExprRef, schema: &Schema| {
        let reads_one_number = || {
            let column = collect_columns(expr).into_iter().exactly_one();
            column.is_ok_and(|column| schema.field(column.index()).data_type().is_primitive())
        };
        expr.is::<Column>() || (reads_one_number() && cannot_fail(expr, schema))
    };
    if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
        let (input, schema) = (projection.input(), projection.input().schema());
        return is_interior(input)
            && projection.expr().iter().all(|column| can_move(&column.expr, &schema));
    }
    let Some(join) = node.downcast_ref::<HashJoinExec>() else { return false };
    let (left, right) = (join.left().schema(), join.right().schema());
    *join.join_type() == JoinType::Inner
        && join.null_equality() == NullEquality::NullEqualsNothing
        // These belong to a plan that has been optimised before.
        && join.fetch().is_none()
        && join.dynamic_expressions_produced().is_empty()
        && !node.boundedness().is_unbounded()
        && join.on().iter().all(|(a, b)| can_move(a, &left) && can_move(b, &right))
        && join.filter().is_none_or(|filter| cannot_fail(filter.expression(), filter.schema()))
}

/// Returns `expr` with each column replaced by the one that `new` gives for its index.
fn with_columns(expr: &PhysicalExprRef, new: impl Fn(usize) -> PhysicalExprRef) -> PhysicalExprRef {
    let replace = |part: PhysicalExprRef| {
        let replacement = part.downcast_ref().map(Column::index).map(&new);
        Ok(replacement.map_or(Transformed::no(part), Transformed::yes))
    };
    expr.clone().transform_up(replace).data().expect("the columns keep their types")
}

/// Returns an expression of the graph, which only reads a column.
pub(super) fn value_of(id: ColumnId) -> PhysicalExprRef {
    Arc::new(Column::new("", id))
}

/// Returns `expr` as an expression of the graph. `id` gives the column that each of its indices stands for.
pub(super) fn lifted(expr: &PhysicalExprRef, id: impl Fn(usize) -> ColumnId) -> PhysicalExprRef {
    with_columns(expr, |index| value_of(id(index)))
}

/// Returns an expression of the graph as one over `schema`, in which `place` finds each column.
pub(super) fn bound(
    expr: &PhysicalExprRef,
    schema: &Schema,
    place: impl Fn(ColumnId) -> usize,
) -> PhysicalExprRef {
    with_columns(expr, |id| column_at(schema, place(id)))
}

pub(super) fn columns_in<'a>(
    exprs: impl IntoIterator<Item = &'a PhysicalExprRef>,
) -> Vec<ColumnId> {
    let columns = exprs.into_iter().flat_map(collect_columns);
    columns.map(|column| column.index()).sorted().dedup().collect()
}

impl Graph {
    /// Returns the graph of the joins that end with `top`, their order, and the columns that `top` gives.
    pub fn of(top: &Plan) -> Result<(Self, Tree, Vec<ColumnId>)> {
        let mut graph = Self::default();
        let (tree, columns) = graph.add(top)?;
        Ok((graph, tree, columns))
    }

    fn add(&mut self, node: &Plan) -> Result<(Tree, Vec<ColumnId>)> {
        if self.joins + 1 == Relations::BITS || !is_interior(node) {
            let relation = self.relations.len();
            let columns = self.new_columns(relation, node.schema().fields().len());
            let rows = node.clone();
            self.relations.push(Joined {
                rows,
                relations: 1 << relation,
                columns: columns.clone(),
            });
            return Ok((Tree::Relation(relation), columns));
        }
        if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
            let (tree, input) = self.add(projection.input())?;
            let columns = projection.expr().iter().map(|column| self.column(&column.expr, &input));
            return Ok((tree, columns.try_collect()?));
        }
        let join = node.downcast_ref::<HashJoinExec>().expect("it is interior");
        self.joins += 1;
        self.may_partition |= *join.partition_mode() != PartitionMode::CollectLeft;
        let ((left_tree, left), (right_tree, right)) =
            (self.add(join.left())?, self.add(join.right())?);
        for (a, b) in join.on() {
            let pair = [self.column(a, &left)?, self.column(b, &right)?];
            self.equate(pair);
        }
        if let Some(filter) = join.filter() {
            let id = |index: usize| {
                let ColumnIndex { index, side } = filter.column_indices()[index];
                if side == JoinSide::Left { left[index] } else { right[index] }
            };
            for test in split_conjunction(filter.expression()) {
                let test = lifted(test, id);
                let columns = columns_in([&test]);
                self.conditions.push(Condition {
                    relations: self.owners_of(&columns),
                    test,
                    columns,
                });
            }
        }
        let mut columns = [left, right].concat();
        if let Some(chosen) = join.projection.as_deref() {
            columns = chosen.iter().map(|&index| columns[index]).collect();
        }
        Ok((Tree::Join(Box::new([left_tree, right_tree])), columns))
    }

    pub fn new_columns(&mut self, relation: usize, count: usize) -> Vec<ColumnId> {
        let first = self.owners.len();
        self.owners.resize(first + count, relation);
        (first..first + count).collect()
    }

    /// Returns the column that has the values of `expr`. If that computes them, its relation does so from now on.
    fn column(&mut self, expr: &PhysicalExprRef, input: &[ColumnId]) -> Result<ColumnId> {
        if let Some(column) = expr.downcast_ref::<Column>() {
            return Ok(input[column.index()]);
        }
        let read = input[columns_in([expr])[0]];
        let (owner, id) = (self.owners[read], self.new_columns(self.owners[read], 1)[0]);
        let relation = &mut self.relations[owner];
        let (schema, place) = (relation.rows.schema(), relation.place_of(read));
        let kept = schema.fields().iter().enumerate();
        let kept = kept.map(|(index, field)| (column_at(&schema, index), field.name().clone()));
        let computed = (bound(expr, &schema, |_| place), expr.to_string());
        relation.rows =
            Arc::new(ProjectionExec::try_new(kept.chain([computed]), relation.rows.clone())?);
        relation.columns.push(id);
        Ok(id)
    }

    fn equate(&mut self, pair: [ColumnId; 2]) {
        let touched =
            self.classes.extract_if(.., |class| pair.iter().any(|id| class.columns.contains(id)));
        let columns =
            touched.flat_map(|class| class.columns).chain(pair).sorted().dedup().collect_vec();
        self.classes.push(Class { relations: self.owners_of(&columns), columns });
    }

    pub fn owners_of(&self, columns: &[ColumnId]) -> Relations {
        columns.iter().fold(0, |all, &column| all | 1 << self.owners[column])
    }

    /// Returns the columns of a class that a later join must compare. Those of several relations are equal already.
    fn representatives(
        &self,
        class: &Class,
        relations: Relations,
    ) -> impl Iterator<Item = ColumnId> {
        let are_equal = (class.relations & relations).count_ones() > 1;
        let within = class.columns.iter().filter(move |&&id| relations >> self.owners[id] & 1 == 1);
        within.copied().take(if are_equal { 1 } else { usize::MAX })
    }

    /// Returns the keys on which two sets of relations are joined.
    pub fn keys(&self, sides: [Relations; 2]) -> Vec<[ColumnId; 2]> {
        let mut keys = Vec::new();
        for class in
            self.classes.iter().filter(|class| sides.iter().all(|side| class.relations & side != 0))
        {
            let [left, right] = sides.map(|side| self.representatives(class, side).collect_vec());
            keys.extend(left.iter().map(|&id| [id, right[0]]));
            keys.extend(right[1..].iter().map(|&id| [left[0], id]));
        }
        keys
    }

    /// Returns the numbers of the conditions that the join of two sets of relations applies.
    pub fn conditions_between(&self, [left, right]: [Relations; 2]) -> impl Iterator<Item = usize> {
        self.conditions.iter().positions(move |condition| {
            condition.is_applied_in(left | right)
                && !condition.is_applied_in(left)
                && !condition.is_applied_in(right)
        })
    }

    /// Returns whether a column of the join of `relations` is `wanted` in the end, or needed by a later join.
    pub fn is_live(&self, column: ColumnId, relations: Relations, wanted: &[ColumnId]) -> bool {
        let mut classes = self.classes.iter().filter(|class| class.relations & !relations != 0);
        let mut conditions =
            self.conditions.iter().filter(|condition| !condition.is_applied_in(relations));
        wanted.contains(&column)
            || classes.any(|class| self.representatives(class, relations).contains(&column))
            || conditions.any(|condition| condition.columns.contains(&column))
    }

    pub fn plan(&self, tree: &Tree, wanted: &[ColumnId]) -> Result<Joined<Plan>> {
        match tree {
            Tree::Relation(index) => Ok(self.relations[*index].clone()),
            Tree::Join(sides) => {
                self.join([self.plan(&sides[0], wanted)?, self.plan(&sides[1], wanted)?], wanted)
            }
        }
    }

    /// DataFusion's `JoinSelection` then chooses the side to build.
    pub fn join(
        &self,
        [left, right]: [Joined<Plan>; 2],
        wanted: &[ColumnId],
    ) -> Result<Joined<Plan>> {
        let (sides, relations) =
            ([left.relations, right.relations], left.relations | right.relations);
        let key = |side: &Joined<Plan>, id| column_at(&side.rows.schema(), side.place_of(id));
        let on =
            self.keys(sides).into_iter().map(|[a, b]| (key(&left, a), key(&right, b))).collect();

        let tests = self.conditions_between(sides).map(|index| self.conditions[index].test.clone());
        let filter = conjunction_opt(tests).map(|test| {
            // DataFusion expects the left side's columns first.
            let read = columns_in([&test]);
            let of_side = |input: &Joined<Plan>, side| {
                let (schema, places) = (input.rows.schema(), input.columns.iter().enumerate());
                let places = places.filter(|(_, id)| read.contains(id));
                places
                    .map(|(index, &id)| {
                        (id, ColumnIndex { index, side }, schema.fields()[index].clone())
                    })
                    .collect_vec()
            };
            let (ids, places, fields): (Vec<_>, Vec<_>, Vec<_>) =
                [of_side(&left, JoinSide::Left), of_side(&right, JoinSide::Right)]
                    .into_iter()
                    .flatten()
                    .multiunzip();
            let schema = Arc::new(Schema::new(fields));
            let place =
                |id| ids.iter().position(|&other| other == id).expect("a live column is kept");
            JoinFilter::new(bound(&test, &schema, place), places, schema)
        });

        let all = left.columns.iter().chain(&right.columns).copied().enumerate();
        let (projection, columns) =
            all.filter(|&(_, id)| self.is_live(id, relations, wanted)).unzip();
        let mode =
            if self.may_partition { PartitionMode::Auto } else { PartitionMode::CollectLeft };
        let join = HashJoinExecBuilder::new(left.rows, right.rows, on, JoinType::Inner)
            .with_filter(filter)
            .with_projection(Some(projection))
            .with_partition_mode(mode);
        Ok(Joined { rows: join.build_exec()?, relations, columns })
    }
}

impl Joined<Plan> {
    /// Returns an expression of the graph as one over these rows.
    pub fn bind(&self, expr: &PhysicalExprRef) -> PhysicalExprRef {
        bound(expr, &self.rows.schema(), |id| self.place_of(id))
    }

    /// Returns `values`, which are expressions of the graph, in the place of `replaced`. It gives `None` if
    /// their fields are not quite those.
    pub fn standing_for(
        &self,
        replaced: &Plan,
        values: impl Iterator<Item = PhysicalExprRef>,
    ) -> Result<Option<Plan>> {
        let schema = replaced.schema();
        let named = values
            .zip(schema.fields())
            .map(|(value, field)| (self.bind(&value), field.name().clone()));
        let projection = ProjectionExec::try_new(named, self.rows.clone())?;
        Ok((projection.schema() == schema).then(|| Arc::new(projection) as _))
    }
}
