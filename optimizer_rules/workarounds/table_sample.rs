//! Gives `TABLESAMPLE` its meaning. DataFusion parses the clause and then ignores it.
//!
//! `BERNOULLI (p)` keeps each row with a chance of p percent. With `REPEATABLE (seed)`, the choice must
//! not depend on the order in which rows are read, which changes from run to run. So it is made from a
//! hash of a row's values, and of its number among the rows that are equal to it.

use std::sync::Arc;

use datafusion::arrow::array::UInt64Array;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::hash_utils::{QualityRandomState, create_hashes};
use datafusion::common::{Column, not_impl_err, plan_datafusion_err};
use datafusion::error::Result;
use datafusion::functions::math::expr_fn::random;
use datafusion::functions_window::expr_fn::row_number;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder, ScalarFunctionArgs,
    ScalarUDF, ScalarUDFImpl, Signature, Volatility, cast, ident, lit,
};
use datafusion::sql::sqlparser::ast::{
    TableFactor, TableSample, TableSampleKind, TableSampleMethod, TableSampleUnit,
};

use crate::options::GpuOptions;

#[derive(Debug)]
pub struct GpuTableSample;

impl RelationPlanner for GpuTableSample {
    fn plan_relation(
        &self,
        mut relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        if let TableFactor::Table { sample, alias, .. } | TableFactor::Derived { sample, alias, .. } =
            &mut relation
            && GpuOptions::of(context.context_provider().options()).rewrites()
            && let Some(
                TableSampleKind::BeforeTableAlias(sample)
                | TableSampleKind::AfterTableAlias(sample),
            ) = sample.take()
        {
            let alias = alias.take();
            let sampled = sampled(context.plan(relation)?, &sample)?;
            return Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(sampled, alias))));
        }
        Ok(RelationPlanning::Original(Box::new(relation)))
    }
}

fn sampled(table: LogicalPlan, sample: &TableSample) -> Result<LogicalPlan> {
    let TableSample { name: method, quantity, seed, bucket, offset, .. } = sample;
    let is_bernoulli = |unit: Option<TableSampleUnit>| match method {
        Some(TableSampleMethod::Bernoulli | TableSampleMethod::Row) => {
            unit != Some(TableSampleUnit::Rows)
        }
        Some(_) => false,
        None => unit == Some(TableSampleUnit::Percent),
    };
    let quantity = quantity.as_ref().filter(|quantity| is_bernoulli(quantity.unit));
    let (Some(quantity), None, None) = (quantity, bucket, offset) else {
        return not_impl_err!(
            "{sample} is not supported: write TABLESAMPLE BERNOULLI (percent), then perhaps REPEATABLE (seed)"
        );
    };
    let percent =
        quantity.value.to_string().parse().ok().filter(|percent| (0.0..=100.0).contains(percent));
    let percent: f64 = percent.ok_or_else(|| {
        plan_datafusion_err!("TABLESAMPLE takes a number from 0 to 100 (given {})", quantity.value)
    })?;
    let (columns, table) = (table.schema().columns(), LogicalPlanBuilder::from(table));
    let Some(seed) = seed else { return table.filter(random().lt(lit(percent / 100.0)))?.build() };

    const HASH: &str = "__sample_hash";
    const REPEAT: &str = "__sample_repeat";
    let hash = ScalarUDF::from(RowHash(Signature::variadic_any(Volatility::Immutable)));
    let columns = || columns.iter().cloned().map(Column::into);
    let of_values = hash.call(columns().chain([lit(seed.value.to_string())]).collect());
    // The top 53 bits of a hash are exact as a float.
    let draw =
        cast(hash.call(vec![ident(HASH), ident(REPEAT)]) / lit(1u64 << 11), DataType::Float64);
    table
        .project(columns().chain([of_values.alias(HASH)]).collect::<Vec<Expr>>())?
        .window([row_number().partition_by(vec![ident(HASH)]).build()?.alias(REPEAT)])?
        .filter(draw.lt(lit(percent / 100.0 * (1u64 << 53) as f64)))?
        .project(columns().collect::<Vec<Expr>>())?
        .build()
}

/// A well-mixed hash of its arguments, which is the same in every process.
#[derive(Debug, PartialEq, Eq, Hash)]
struct RowHash(Signature);

impl ScalarUDFImpl for RowHash {
    fn name(&self) -> &str {
        "sample_hash"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::UInt64)
    }

    fn invoke_with_args(&self, arguments: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let rows = arguments.number_rows;
        let columns = arguments.args.into_iter().map(|argument| argument.into_array(rows));
        let mut hashes = vec![0; rows];
        create_hashes(
            columns.collect::<Result<Vec<_>>>()?,
            &QualityRandomState::default(),
            &mut hashes,
        )?;
        Ok(ColumnarValue::Array(Arc::new(UInt64Array::from(hashes))))
    }
}
