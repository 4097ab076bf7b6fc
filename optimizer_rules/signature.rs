//! Tells whether two stock plans give the same rows, as DataFusion cannot compare its physical nodes.
//!
//! Their text would not do, since it names neither a memory table nor every file or setting.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::physical_plan::{FileScanConfig, FileSource, ParquetSource};
use datafusion::logical_expr::{AggregateUDF, Volatility};
use datafusion::physical_expr::expressions::DynamicFilterPhysicalExpr;
use datafusion::physical_expr::{PhysicalExprRef, PhysicalSortExpr, split_conjunction};
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::utils::JoinFilter;
use datafusion::physical_plan::joins::{CrossJoinExec, HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::limit::GlobalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;

use crate::exec::CachedTableExec;
use crate::lower::lower;
use crate::plan::CachedScan;
use crate::stock::{Plan, is_exchange, is_union, memory_table, parquet_scan, window_calls};

/// All that decides a plan's rows, node by node from the top.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Signature(Vec<Part>);

#[derive(PartialEq, Eq, Hash)]
enum Part {
    /// A node's name, its schema and its number of inputs.
    Node(String, SchemaRef, usize),
    /// Flags and numbers, as `Debug` prints them.
    Settings(String),
    Exprs(Vec<PhysicalExprRef>),
    Call(AggregateUDF),
    Table(SchemaRef),
    /// A file's path, size and range, and the values of its partition columns.
    File(String, Vec<ScalarValue>),
    /// The addresses of data that cannot change, and that the plan keeps alive.
    Addresses(Vec<usize>),
}

fn address<T: ?Sized>(shared: &Arc<T>) -> usize {
    Arc::as_ptr(shared).addr()
}

impl Signature {
    /// Returns `None` for a plan with an unknown node, a limit or a volatile function. Dynamic filters
    /// are left out, and the flag says whether one comes from a node above the plan.
    pub fn of(plan: &Plan) -> Option<(Self, bool)> {
        let mut signer = Signer::default();
        signer.plan(plan)?;
        Some((Self(signer.parts), signer.is_pruned))
    }
}

#[derive(Default)]
struct Signer {
    parts: Vec<Part>,
    /// The dynamic filters that the nodes so far fill in.
    own_filters: Vec<Option<u64>>,
    is_pruned: bool,
}

impl Signer {
    fn plan(&mut self, node: &Plan) -> Option<()> {
        if node.fetch().is_some() || node.is::<GlobalLimitExec>() {
            return None;
        }
        let inputs = node.children();
        self.parts.push(Part::Node(node.name().into(), node.schema(), inputs.len()));
        let filters = node.dynamic_expressions_produced();
        self.own_filters.extend(filters.iter().map(|filter| filter.expression_id()));
        self.node(node)?;
        inputs.into_iter().try_for_each(|input| self.plan(input))
    }

    fn node(&mut self, node: &Plan) -> Option<()> {
        if let Some(filter) = node.downcast_ref::<FilterExec>() {
            self.settings(filter.projection());
            self.exprs([filter.predicate()])
        } else if let Some(projection) = node.downcast_ref::<ProjectionExec>() {
            self.exprs(projection.expr().iter().map(|column| &column.expr))
        } else if let Some(aggregate) = node.downcast_ref() {
            self.aggregate(aggregate)
        } else if let Some(join) = node.downcast_ref::<HashJoinExec>() {
            self.settings((join.join_type, &join.projection, join.null_equality, join.null_aware));
            self.exprs(join.on().iter().flat_map(|(left, right)| [left, right]))?;
            self.join_filter(join.filter())
        } else if let Some(join) = node.downcast_ref::<NestedLoopJoinExec>() {
            self.settings((join.join_type(), join.projection()));
            self.join_filter(join.filter())
        } else if let Some(sort) = node.downcast_ref::<SortExec>() {
            self.order(sort.expr())
        } else if let Some(merge) = node.downcast_ref::<SortPreservingMergeExec>() {
            self.order(merge.expr())
        } else if let Some(calls) = window_calls(node) {
            // `Debug` shows what is private, such as `IGNORE NULLS`, but tells only built-in functions apart.
            lower(node).ok()?;
            calls.iter().try_for_each(|call| {
                self.settings(call);
                self.exprs(call.expressions().iter().chain(call.partition_by()))?;
                self.order(call.order_by())
            })
        } else if let Some((config, source)) = parquet_scan(node) {
            self.parquet(config, source)
        } else if let Some(table) = memory_table(node) {
            let batches = || table.partitions().iter().flatten();
            // A table may have rows and no columns.
            let rows: usize = batches().map(|batch| batch.num_rows()).sum();
            self.settings((table.projection(), rows));
            let arrays = batches().flat_map(|batch| batch.columns());
            self.parts.push(Part::Addresses(arrays.map(address).collect()));
            Some(())
        } else if let Some(table) = node.downcast_ref::<CachedTableExec>() {
            let scan = table.island.operator::<CachedScan>()?;
            self.settings(scan.rows);
            for column in &scan.columns {
                let extents = column
                    .extents()
                    .flat_map(|each| [address(&each.entry), each.rows.start, each.rows.end]);
                self.parts.push(Part::Addresses(extents.collect()));
            }
            Some(())
        } else {
            (is_exchange(node) || is_union(node) || node.is::<CrossJoinExec>()).then_some(())
        }
    }

    fn settings(&mut self, settings: impl std::fmt::Debug) {
        self.parts.push(Part::Settings(format!("{settings:?}")));
    }

    fn exprs<'a>(&mut self, exprs: impl IntoIterator<Item = &'a PhysicalExprRef>) -> Option<()> {
        let exprs: Vec<PhysicalExprRef> = exprs.into_iter().cloned().collect();
        let varies = |part: &PhysicalExprRef| {
            Ok(part.is_volatile_node() || part.is::<DynamicFilterPhysicalExpr>())
        };
        let is_fixed = exprs.iter().all(|expr| matches!(expr.exists(varies), Ok(false)));
        is_fixed.then(|| self.parts.push(Part::Exprs(exprs)))
    }

    fn order(&mut self, keys: &[PhysicalSortExpr]) -> Option<()> {
        self.settings(keys.iter().map(|key| key.options).collect::<Vec<_>>());
        self.exprs(keys.iter().map(|key| &key.expr))
    }

    fn join_filter(&mut self, filter: Option<&JoinFilter>) -> Option<()> {
        self.settings(filter.map(JoinFilter::column_indices));
        self.exprs(filter.map(JoinFilter::expression))
    }

    fn aggregate(&mut self, aggregate: &AggregateExec) -> Option<()> {
        let keys = aggregate.group_expr();
        self.settings((aggregate.mode(), keys.groups(), keys.has_grouping_set()));
        self.exprs(keys.expr().iter().chain(keys.null_expr()).map(|(key, _)| key))?;
        for (call, filter) in aggregate.aggr_expr().iter().zip(aggregate.filter_expr()) {
            if call.fun().signature().volatility == Volatility::Volatile {
                return None;
            }
            self.parts.push(Part::Call(call.fun().clone()));
            self.settings((call.is_distinct(), call.ignore_nulls(), call.is_reversed()));
            self.exprs(&call.expressions())?;
            self.order(call.order_bys())?;
            self.exprs(filter)?;
        }
        aggregate.limit_options().is_none().then_some(())
    }

    fn parquet(&mut self, config: &FileScanConfig, source: &ParquetSource) -> Option<()> {
        self.parts.push(Part::Table(source.table_schema().table_schema().clone()));
        self.settings((&config.object_store_url, &source.table_parquet_options().global));
        self.parts.push(Part::Addresses(config.expr_adapter_factory.iter().map(address).collect()));
        for file in config.file_groups.iter().flat_map(|group| group.iter()) {
            // An extension may choose the rows to read.
            if !file.extensions.is_empty() || file.arrow_schema.is_some() {
                return None;
            }
            let place = format!("{:?}", (&file.object_meta, &file.range));
            self.parts.push(Part::File(place, file.partition_values.clone()));
        }
        self.exprs(source.projection()?.iter().map(|column| &column.expr))?;

        let predicate = source.filter();
        let (dynamic, fixed): (Vec<_>, Vec<_>) = predicate
            .iter()
            .flat_map(split_conjunction)
            .partition(|test| test.is::<DynamicFilterPhysicalExpr>());
        let is_own = |test: &&PhysicalExprRef| self.own_filters.contains(&test.expression_id());
        self.is_pruned |= !dynamic.iter().all(is_own);
        self.exprs(fixed)
    }
}
