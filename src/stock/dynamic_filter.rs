//! Fills in DataFusion's dynamic filters, by which scans skip files, row groups and pages.
//!
//! No bound on floats is published. Parquet's statistics leave NaNs out, which sort last.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef};
use datafusion::arrow::compute::{SortOptions, cast};
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::logical_expr::Operator::{self, *};
use datafusion::physical_expr::expressions::{
    BinaryExpr, DynamicFilterPhysicalExpr, IsNullExpr, in_list, lit,
};
use datafusion::physical_expr::{PhysicalExprRef, conjunction};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_cuda_kernels::{KeyRange, Nulls, value_type, with_layout};
use itertools::Itertools;

use super::parquet_scan;

/// DataFusion's pruning ignores a longer list by default.
const MAX_LISTED_KEYS: usize = 20;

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
        let has_float = types.iter().any(|own| value_type(own).is_floating());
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
            if let Some(values) = values.as_ref().map(|values| &values[index]) {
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
    /// Publishes the first key of a top-k's last row. A row that ties with it may yet win by a later key.
    pub fn publish_threshold(&self, value: &ArrayRef, options: SortOptions) -> Result<()> {
        let keys = self.0.expr.children();
        let op = match (options.descending, keys.len() > 1) {
            (false, false) => Lt,
            (false, true) => LtEq,
            (true, false) => Gt,
            (true, true) => GtEq,
        };
        self.0.update(match (value.logical_null_count() > 0, options.nulls_first) {
            (true, true) => or_null(lit(false), keys[0]),
            (true, false) => lit(true),
            (false, true) => or_null(self.0.compared(keys[0], op, value)?, keys[0]),
            (false, false) => self.0.compared(keys[0], op, value)?,
        })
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
