//! Puts nodes of ours into a stock plan, and takes them out again.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;

use crate::lower::is_provider_source;

/// Replaces nodes from the bottom up, other than those within a provider's source.
pub(super) fn replaced(
    plan: Arc<dyn ExecutionPlan>,
    replacement: impl Fn(&Arc<dyn ExecutionPlan>) -> Option<Arc<dyn ExecutionPlan>>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let enter = |node| {
        let next = match is_provider_source(&node) {
            true => TreeNodeRecursion::Jump,
            false => TreeNodeRecursion::Continue,
        };
        Ok(Transformed::new(node, false, next))
    };
    let leave = |node| Ok(replacement(&node).map_or(Transformed::no(node), Transformed::yes));
    plan.transform_down_up(enter, leave).data()
}

/// Replaces each `T` by the node that it stood for.
pub(super) fn restored<T: ExecutionPlan>(
    plan: Arc<dyn ExecutionPlan>,
    original: impl Fn(&T) -> Arc<dyn ExecutionPlan>,
) -> Result<Arc<dyn ExecutionPlan>> {
    let restore = |node: Arc<dyn ExecutionPlan>| {
        Ok(node.downcast_ref().map(&original).map_or(Transformed::no(node), Transformed::yes))
    };
    plan.transform_up(restore).data()
}
