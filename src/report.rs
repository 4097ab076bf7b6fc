//! Which nodes of a finished plan run where, and why.

use std::fmt;
use std::sync::Arc;

use datafusion::physical_plan::ExecutionPlan;

use crate::exec::{DeviceToHostExec, GpuExec};
use crate::lower::{Role, is_exchange, lower, work_inside_scan};

/// The operators of a physical plan, by where they run. Sources, sinks and transfers count as neither.
///
/// Its `Display` lists the nodes on the CPU with their reasons.
#[derive(Debug, Clone, Default)]
pub struct PlacementReport {
    device_nodes: usize,
    cpu_nodes: Vec<CpuNode>,
}

/// A node that works on rows on the CPU.
#[derive(Debug, Clone)]
pub struct CpuNode {
    name: String,
    reasons: Vec<String>,
    /// For an exchange, the CPU operators whose input or output it moves.
    serves: Vec<String>,
}

impl PlacementReport {
    /// Reads a plan that has been through the optimizer.
    pub fn of(plan: &Arc<dyn ExecutionPlan>) -> Self {
        let mut report = Self::default();
        report.visit(plan, None);
        report
    }

    /// How many operators run on the device.
    pub fn device_nodes(&self) -> usize {
        self.device_nodes
    }

    /// The operators that run on the CPU, from the root down.
    pub fn cpu_nodes(&self) -> &[CpuNode] {
        &self.cpu_nodes
    }

    /// Without the nodes that `allowed` names, and the exchanges that those need.
    pub(crate) fn except(mut self, allowed: &[String]) -> Self {
        let is_allowed =
            |name: &String| allowed.iter().any(|allowed| allowed.eq_ignore_ascii_case(name));
        self.cpu_nodes
            .retain(|node| !is_allowed(&node.name) && !node.serves.iter().any(is_allowed));
        self
    }

    /// `consumer` is the nearest CPU operator above, if only exchanges lie between.
    fn visit(&mut self, node: &Arc<dyn ExecutionPlan>, consumer: Option<&str>) {
        let mut passed_down = None;
        if let Some(node) = node.downcast_ref::<GpuExec>() {
            self.device_nodes += usize::from(!node.is_transfer());
        } else if let Some(reasons) = cpu_reasons(node) {
            let (mut serves, name) = (Vec::new(), node.name().to_string());
            passed_down = Some(node.name());
            if is_exchange(node) {
                serves
                    .extend(consumer.into_iter().chain([producer(node).name()]).map(String::from));
                passed_down = consumer;
            }
            self.cpu_nodes.push(CpuNode { name, reasons, serves });
        }
        for child in node.children() {
            self.visit(child, passed_down);
        }
    }
}

fn producer(mut node: &Arc<dyn ExecutionPlan>) -> &Arc<dyn ExecutionPlan> {
    while is_exchange(node) {
        node = node.children()[0];
    }
    node
}

/// `None` for a node that does no work on rows. The lowering that placed it gives the reasons.
fn cpu_reasons(node: &Arc<dyn ExecutionPlan>) -> Option<Vec<String>> {
    if node.is::<DeviceToHostExec>() {
        return None;
    }
    let reason = match lower(node).map(|lowered| lowered.role) {
        Err(reasons) => return Some(reasons),
        Ok(Role::Neutral) => {
            return Some(work_inside_scan(node)).filter(|reasons| !reasons.is_empty());
        }
        Ok(Role::Exchange | Role::Union) => "it moves rows for nodes that are on the CPU",
        Ok(Role::Operator(_)) => {
            "it is supported, but its input is under gpu.min_rows, it repeats in a recursive query, \
             a CPU node relies on its partitions, or there is no device"
        }
    };
    Some(vec![reason.into()])
}

impl CpuNode {
    /// DataFusion's name for it, as `EXPLAIN` shows it and `gpu.allow_cpu` takes it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Everything that keeps it off the device.
    pub fn reasons(&self) -> &[String] {
        &self.reasons
    }
}

impl fmt::Display for PlacementReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cpu_nodes
            .iter()
            .try_for_each(|node| writeln!(f, "  {}: {}", node.name, node.reasons.join("; ")))
    }
}
