//! Fills in DataFusion's dynamic filters, by which scans skip files, row groups and pages.
//!
//! Parquet's statistics leave NaNs out, which sort last. So a bound on floats is published only by a join that has none.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::logical_expr::Operator::{self, *};
use datafusion::physical_expr::expressions::{
    BinaryExpr, DynamicFilterPhysicalExpr, IsNotNullExpr, IsNullExpr, in_list, lit,
};
use datafusion::physical_expr::{PhysicalExprRef, conjunction};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_cuda_kernels::{KeyRange, Nulls, SortKey, value_type, with_layout};
use itertools::Itertools;

use super::parquet_scan;

/// DataFusion's pruning ignores a longer list by default.
const MAX_LISTED_KEYS: usize = 20;

/// Later keys seldom decide, and each makes the test for a row group longer.
const MAX_THRESHOLD_KEYS: usize = 4;

/// The dynamic filter of a stock node. Its children are its *keys*, over that node's last input.
#[derive(Clone)]
pub(crate) struct DynamicFilter {
    pub expr: PhysicalExprRef,
    schema: Arc<Schema>,
    /// Whether a Parquet scan prunes by it.
    pub reaches_scan: bool,
}

/// The dynamic filter of an aggregate that only finds minima and maxima.
#[derive(Clone)]
pub(crate) struct Extremes {
    pub filter: DynamicFilter,
    /// The column of each, and whether it is a maximum.
    pub calls: Vec<(usize, bool)>,
}

/// A filter that rejects the rows which are known to be no better than some that have been seen. It
/// passes all again once this is dropped, since a plan that runs again has seen none.
pub struct Tightening(DynamicFilter);

impl Drop for Tightening {
    fn drop(&mut self) {
        self.0.update(lit(true)).ok();
    }
}

fn binary(left: PhysicalExprRef, op: Operator, right: PhysicalExprRef) -> PhysicalExprRef {
    Arc::new(BinaryExpr::new(left, op, right))
}

fn or_null(test: PhysicalExprRef, key: &PhysicalExprRef) -> PhysicalExprRef {
    binary(test, Or, Arc::new(IsNullExpr::new(key.clone())))
}

impl DynamicFilter {
    pub fn of(node: &dyn ExecutionPlan) -> Option<Self> {
        let (expr, input) = (node.dynamic_expressions_produced().pop()?, node.children().pop()?);
        let is_it = |part: &PhysicalExprRef| Ok(part.expression_id() == expr.expression_id());
        let prunes = |below: &Arc<dyn ExecutionPlan>| {
            let filter = parquet_scan(below).and_then(|(config, _)| config.file_source().filter());
            filter.map_or(Ok(false), |filter| filter.exists(is_it))
        };
        Some(Self { reaches_scan: input.exists(prunes).ok()?, schema: input.schema(), expr })
    }

    /// Returns the node's filter if a scan prunes by it, and can do so by its first `keys` keys.
    pub fn for_pruning(node: &dyn ExecutionPlan, keys: usize) -> Option<Self> {
        let filter = Self::of(node).filter(|filter| filter.reaches_scan)?;
        let types = filter.expr.children().into_iter().map(|key| key.data_type(&filter.schema));
        let types: Vec<DataType> = types.take(keys).try_collect().ok()?;
        let has_float = types.iter().any(|key| value_type(key).is_floating());
        (types.len() == keys && !has_float).then_some(filter)
    }

    fn inner(&self) -> &DynamicFilterPhysicalExpr {
        self.expr.downcast_ref().expect("DataFusion's nodes produce no other kind")
    }

    fn update(&self, test: PhysicalExprRef) -> Result<()> {
        self.inner().update(test)
    }

    /// Returns a row of `values` in the type and the encoding of `key`.
    fn scalar(&self, key: &PhysicalExprRef, values: &ArrayRef, row: usize) -> Result<ScalarValue> {
        let data_type = key.data_type(&self.schema)?;
        let value = cast(&values.slice(row, 1), value_type(&data_type))?;
        ScalarValue::try_from_array(&with_layout(value, &data_type)?, 0)
    }

    fn compared(
        &self,
        key: &PhysicalExprRef,
        op: Operator,
        value: &ArrayRef,
    ) -> Result<PhysicalExprRef> {
        Ok(binary(key.clone(), op, lit(self.scalar(key, value, 0)?)))
    }

    /// Publishes the range of each key of a join, and its values if `values` has few. This must come
    /// before the probe side starts, which is when its scans read the filter.
    pub fn publish_keys(
        &self,
        ranges: &[Option<KeyRange>],
        values: Option<Vec<ArrayRef>>,
        nulls: Nulls,
    ) -> Result<()> {
        let mut tests = Vec::new();
        for (index, (key, range)) in self.expr.children().into_iter().zip(ranges).enumerate() {
            let Some([least, greatest]) = range else { continue };
            let mut test =
                binary(self.compared(key, GtEq, least)?, And, self.compared(key, LtEq, greatest)?);
            // A list would tell the zeros apart, which the join does not.
            let values = values.as_ref().filter(|_| !least.data_type().is_floating());
            if let Some(values) = values.map(|values| &values[index]) {
                let rows = (0..values.len()).filter(|&row| values.is_valid(row));
                let list: Vec<_> = rows.map(|row| self.scalar(key, values, row)).try_collect()?;
                let list = list.into_iter().unique().map(lit).collect_vec();
                if (1..=MAX_LISTED_KEYS).contains(&list.len()) {
                    test = binary(test, And, in_list(key.clone(), list, &false, &self.schema)?);
                }
            }
            tests.push(if nulls == Nulls::MatchNothing { test } else { or_null(test, key) });
        }
        self.update(conjunction(tests))?;
        self.inner().mark_complete();
        Ok(())
    }

    pub fn tightening(self) -> Tightening {
        Tightening(self)
    }
}

impl Tightening {
    /// Publishes the keys of a top-k's last row, as far as the first float. A row that ties with it in those may
    /// yet win by a later key.
    pub fn publish_threshold(&self, values: &[ArrayRef], order: &[SortKey]) -> Result<()> {
        let keys = self.0.expr.children();
        let usable = values
            .iter()
            .take(MAX_THRESHOLD_KEYS)
            .take_while(|value| !value.data_type().is_floating());
        let usable = usable.count().min(keys.len());
        let mut later_wins = lit(usable < order.len());
        for ((key, value), SortKey { options, .. }) in
            keys.into_iter().zip(values).zip(order).take(usable).rev()
        {
            let (wins, ties) = match value.logical_null_count() > 0 {
                true if options.nulls_first => (lit(false), or_null(lit(false), key)),
                true => (Arc::new(IsNotNullExpr::new(key.clone())) as _, or_null(lit(false), key)),
                false => {
                    let wins =
                        self.0.compared(key, if options.descending { Gt } else { Lt }, value)?;
                    (
                        if options.nulls_first { or_null(wins, key) } else { wins },
                        self.0.compared(key, Eq, value)?,
                    )
                }
            };
            later_wins = binary(wins, Or, binary(ties, And, later_wins));
        }
        self.0.update(later_wins)
    }

    /// Publishes the minima and maxima so far, once each has a value.
    pub fn publish_extremes(&self, values: &[ArrayRef], calls: &[(usize, bool)]) -> Result<()> {
        if values.iter().any(|value| value.logical_null_count() > 0) {
            return Ok(());
        }
        let mut any = lit(false);
        for ((key, value), &(_, is_max)) in
            self.0.expr.children().into_iter().zip(values).zip(calls)
        {
            any = binary(any, Or, self.0.compared(key, if is_max { Gt } else { Lt }, value)?);
        }
        self.0.update(any)
    }
}
