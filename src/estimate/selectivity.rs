//! Estimates the values of expressions, and the rows that pass a test.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::common::hash_utils::{RandomState, create_hashes};
use datafusion::logical_expr::Operator::{self, *};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CastExpr, Column, DynamicFilterPhysicalExpr, InListExpr, IsNotNullExpr, IsNullExpr,
    LikeExpr, NotExpr,
};
use datafusion::physical_expr::utils::collect_columns;
use itertools::Itertools;

use crate::plan::{ColumnEstimate, Estimate, Trust};
use crate::stock::{constant, operands};

/// The shares of rows that are taken to pass a test for one value or a pattern, and any other test, where the
/// statistics do not tell. They are System R's.
const MATCH: f64 = 0.1;
const OTHER: f64 = 1.0 / 3.0;

/// Returns a number, a date or a time as a float.
pub(super) fn number(value: &ScalarValue) -> Option<f64> {
    let is_temporal = value.data_type().is_temporal();
    (is_temporal || value.data_type().is_numeric()).then_some(())?;
    let integer = if is_temporal { Some(value.cast_to(&DataType::Int64).ok()?) } else { None };
    match integer.as_ref().unwrap_or(value).cast_to(&DataType::Float64).ok()? {
        ScalarValue::Float64(number) => number.filter(|number| number.is_finite()),
        _ => None,
    }
}

pub(super) fn hashes_of(values: &ArrayRef) -> Option<Vec<u64>> {
    let mut hashes = vec![0; values.len()];
    create_hashes([values], &RandomState::with_seed(0), &mut hashes).ok()?;
    Some(hashes)
}

/// Returns the column that `expr` is, apart from casts between numbers.
fn column_of(expr: &PhysicalExprRef, schema: &Schema) -> Option<usize> {
    let Some(cast) = expr.downcast_ref::<CastExpr>() else {
        return expr.downcast_ref().map(Column::index).filter(|&at| at < schema.fields().len());
    };
    let column = column_of(cast.expr(), schema)?;
    (cast.cast_type().is_numeric() && schema.field(column).data_type().is_numeric())
        .then_some(column)
}

pub(crate) fn value_of(expr: &PhysicalExprRef, rows: &Estimate, schema: &Schema) -> ColumnEstimate {
    if let Some(column) = column_of(expr, schema) {
        return rows.columns[column];
    }
    // A function has no more values than its arguments have together.
    let arguments =
        collect_columns(expr).iter().map(|at| rows.columns.get(at.index())).collect_vec();
    let of_arguments = arguments.iter().map(|&column| column?.distinct).product::<Option<f64>>();
    let sources = arguments.iter().map(|&column| column?.source_rows);
    let remainder = expr.downcast_ref::<BinaryExpr>().filter(|binary| *binary.op() == Modulo);
    let of_remainder = remainder.and_then(|binary| number(constant(binary.right())?));
    let typed = ColumnEstimate::of_type(&expr.data_type(schema).unwrap_or(DataType::Null));
    let limits = [of_arguments, of_remainder.map(f64::abs), typed.distinct].into_iter().flatten();
    ColumnEstimate {
        distinct: limits.reduce(f64::min).map(|limit| limit.min(rows.rows).max(1.0)),
        source_rows: sources.exactly_one().ok().flatten(),
        ..typed
    }
}

pub(crate) fn filtered(rows: &Estimate, test: &PhysicalExprRef, schema: &Schema) -> Estimate {
    let mut filter = Filtering { rows: rows.clone(), schema };
    let share = filter.all_of(test);
    // A test that seems to pass nothing was still written to find something.
    let mut result = rows.clone().resized((rows.rows * share).max(rows.rows.min(1.0)));
    for (column, tested) in result.columns.iter_mut().zip(filter.rows.columns) {
        let distinct = column.distinct.into_iter().chain(tested.distinct).reduce(f64::min);
        *column = ColumnEstimate { distinct, ..tested };
    }
    Estimate { trust: result.trust.max(filter.rows.trust), ..result }
}

/// Has the columns as the tests so far leave them, so that the two ends of a range are not taken to be independent.
#[derive(Clone)]
struct Filtering<'a> {
    rows: Estimate,
    schema: &'a Schema,
}

impl Filtering<'_> {
    fn all_of(&mut self, test: &PhysicalExprRef) -> f64 {
        operands(test, And).into_iter().map(|part| self.share(part).clamp(0.0, 1.0)).product()
    }

    /// Returns the share that passes a test which other rows may get around.
    fn alternative(&mut self, test: &PhysicalExprRef) -> f64 {
        let mut branch = self.clone();
        let share = branch.all_of(test);
        self.rows.trust = branch.rows.trust;
        share
    }

    fn guess(&mut self, share: f64) -> f64 {
        self.rows.trust = Trust::Guessed;
        share
    }

    fn share(&mut self, test: &PhysicalExprRef) -> f64 {
        let nulls = |value: &PhysicalExprRef| value_of(value, &self.rows, self.schema).nulls;
        if test.is::<DynamicFilterPhysicalExpr>() {
            1.0
        } else if let Some(value) = constant(test) {
            f64::from(*value == ScalarValue::Boolean(Some(true)))
        } else if let Some(test) = test.downcast_ref::<IsNotNullExpr>() {
            1.0 - nulls(test.arg())
        } else if let Some(test) = test.downcast_ref::<IsNullExpr>() {
            Some(nulls(test.arg()))
                .filter(|&share| share > 0.0)
                .unwrap_or_else(|| self.guess(MATCH))
        } else if let Some(not) = test.downcast_ref::<NotExpr>() {
            1.0 - self.alternative(not.arg())
        } else if let Some(like) = test.downcast_ref::<LikeExpr>() {
            self.guess(if like.negated() { 1.0 - MATCH } else { MATCH })
        } else if let Some(list) = test.downcast_ref::<InListExpr>() {
            self.among(list.expr(), list.len() as f64, list.negated())
        } else if let Some(binary) = test.downcast_ref::<BinaryExpr>() {
            match (binary.left(), *binary.op(), binary.right()) {
                (_, Or, _) => {
                    let failing =
                        operands(test, Or).into_iter().map(|part| 1.0 - self.alternative(part));
                    1.0 - failing.product::<f64>()
                }
                (left, op, right) if constant(left).is_some() => {
                    self.compared(right, op.swap().unwrap_or(op), left)
                }
                (left, op, right) => self.compared(left, op, right),
            }
        } else {
            self.guess(OTHER)
        }
    }

    /// Returns the share of rows in which `value` is one of `count` values, or else none of them.
    fn among(&mut self, value: &PhysicalExprRef, count: f64, is_negated: bool) -> f64 {
        let ColumnEstimate { distinct, nulls, .. } = value_of(value, &self.rows, self.schema);
        let share = distinct
            .map_or_else(|| self.guess((count * MATCH).min(0.5)), |all| (count / all).min(1.0));
        if let Some(column) = column_of(value, self.schema).filter(|_| !is_negated) {
            let column = &mut self.rows.columns[column];
            (column.distinct, column.nulls) =
                (Some(distinct.map_or(count, |all| all.min(count))), 0.0);
        }
        (1.0 - nulls) * if is_negated { (1.0 - share).max(MATCH) } else { share }
    }

    fn compared(&mut self, value: &PhysicalExprRef, op: Operator, other: &PhysicalExprRef) -> f64 {
        match op {
            Eq | IsNotDistinctFrom | NotEq | IsDistinctFrom => {
                let others = value_of(other, &self.rows, self.schema).distinct;
                let ColumnEstimate { distinct: all, commonest, .. } =
                    value_of(value, &self.rows, self.schema);
                let is_negated = matches!(op, NotEq | IsDistinctFrom);
                let hash = || hashes_of(&constant(other)?.to_array().ok()?)?.pop();
                if let Some((_, share)) = commonest.filter(|&(common, _)| Some(common) == hash()) {
                    return if is_negated { 1.0 - share } else { share };
                }
                match others.zip(all).filter(|&(others, _)| others > 1.0) {
                    Some((others, all)) if !is_negated => self.guess(1.0 / others.max(all)),
                    _ => self.among(value, 1.0, is_negated),
                }
            }
            Lt | LtEq | Gt | GtEq => self
                .within(value, matches!(op, Lt | LtEq), other)
                .unwrap_or_else(|| self.guess(OTHER)),
            LikeMatch | ILikeMatch | RegexMatch | RegexIMatch => self.guess(MATCH),
            _ => self.guess(OTHER),
        }
    }

    /// Cuts off one end of a column's range, and returns the share of it that is left.
    fn within(
        &mut self,
        value: &PhysicalExprRef,
        is_upper: bool,
        limit: &PhysicalExprRef,
    ) -> Option<f64> {
        let column = &mut self.rows.columns[column_of(value, self.schema)?];
        let (mut range, limit) = (column.range?, number(constant(limit)?)?);
        let [least, greatest] = range;
        range[usize::from(is_upper)] = limit.clamp(least, greatest);
        let share = match greatest > least {
            // Even an empty range has the one value at its end.
            true => ((range[1] - range[0]) / (greatest - least))
                .max(column.distinct.map_or(0.0, f64::recip)),
            false => 1.0,
        };
        column.distinct = column.distinct.map(|all| (all * share).max(1.0));
        column.range = Some(range);
        Some(share * (1.0 - std::mem::take(&mut column.nulls)))
    }
}
