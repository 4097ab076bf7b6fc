//! Puts nodes of ours into a stock plan, and takes them out again.

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::physical_plan::ExecutionPlan;

use crate::lower::is_provider_source;
use crate::stock::Plan;

/// Replaces nodes from the bottom up, other than those within a provider's source.
pub(super) fn replaced(plan: Plan, replacement: impl Fn(&Plan) -> Option<Plan>) -> Result<Plan> {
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
    plan: Plan,
    original: impl Fn(&T) -> Plan,
) -> Result<Plan> {
    let restore = |node: Plan| {
        Ok(node.downcast_ref().map(&original).map_or(Transformed::no(node), Transformed::yes))
    };
    plan.transform_up(restore).data()
}
