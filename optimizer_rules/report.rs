//! Which nodes of a finished plan run where, and why.

use std::fmt;
use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion_cuda_kernels::Error;
use itertools::Itertools;

use super::costs::cheap_island;
use super::tag::{Place, Tagged, all_on_cpu, serves_the_cpu, tag};
use crate::estimate::Estimator;
use crate::exec::{CachedTableExec, DeviceToHostExec};
use crate::lower::Role;
use crate::options::GpuOptions;
use crate::plan::GpuExec;
use crate::reason::{Code, Reason, ReasonKind};
use crate::stock::{is_exchange, is_union};

/// The operators of a physical plan, by where they run. Sources, sinks and transfers count as neither.
///
/// Its `Display` leads with the nodes that the device lacks, and sums up the others by their reasons.
///
/// ```
/// # use datafusion::prelude::SessionContext;
/// # use datafusion_cuda::{GpuSessionExt, PlacementReport};
/// # #[tokio::main]
/// # async fn main() -> datafusion::error::Result<()> {
/// let ctx = SessionContext::new().with_gpu()?;
/// let plan = ctx.sql("SELECT value + 1 FROM range(10)").await?.create_physical_plan().await?;
/// let report = PlacementReport::of(&plan, ctx.copied_config().options());
/// assert_eq!(report.cpu_nodes()[0].reasons()[0].code(), "cheap-island");
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone, Default)]
pub struct PlacementReport {
    device_nodes: usize,
    cpu_nodes: Vec<CpuNode>,
}

/// A node that works on rows on the CPU.
#[derive(Debug, Clone)]
pub struct CpuNode {
    name: String,
    reasons: Vec<Reason>,
    /// For an exchange or a union, the CPU operators whose input or output it moves.
    serves: Vec<String>,
}

impl PlacementReport {
    /// Reads a plan that the optimizer made under `config`. If the plan has run, the report also has what
    /// ran again on the CPU because the device failed.
    pub fn of(plan: &Arc<dyn ExecutionPlan>, config: &ConfigOptions) -> Self {
        let mut report = Self::default();
        report.visit(&tag(plan, config, &Estimator::default()), None, GpuOptions::of(config));
        report
    }

    /// How many operators run on the device.
    pub fn device_node_count(&self) -> usize {
        self.device_nodes
    }

    /// The operators that run on the CPU, from the root down.
    pub fn cpu_nodes(&self) -> &[CpuNode] {
        &self.cpu_nodes
    }

    /// Returns the reasons that a user should be warned of. A missing device has had its one warning, and
    /// what is quicker on the CPU needs none, whatever else keeps it there.
    pub(crate) fn alarming_reasons(&self) -> impl Iterator<Item = &Reason> {
        let is_quicker =
            |node: &&CpuNode| node.reasons.iter().any(|reason| reason.code == Code::SmallInput);
        let reasons =
            self.cpu_nodes.iter().filter(move |node| !is_quicker(node)).flat_map(CpuNode::reasons);
        reasons.filter(|reason| {
            reason.kind() == ReasonKind::Unsupported || reason.code == Code::DeviceLost
        })
    }

    /// Without the nodes that `allowed` names, and the exchanges that those need.
    pub(crate) fn except(mut self, allowed: &[String]) -> Self {
        let is_allowed =
            |name: &String| allowed.iter().any(|allowed| allowed.eq_ignore_ascii_case(name));
        self.cpu_nodes
            .retain(|node| !is_allowed(&node.name) && !node.serves.iter().any(is_allowed));
        self
    }

    /// `consumer` is the nearest CPU operator above, if only exchanges and unions lie between.
    fn visit(&mut self, tagged: &Tagged, consumer: Option<&CpuNode>, options: &GpuOptions) {
        let node = &tagged.node;
        if let Some(download) = node.downcast_ref::<DeviceToHostExec>()
            && let Some((stock, reason)) = download.fallback().zip(download.rerun_reason())
        {
            return self.visit(&all_on_cpu(stock, tagged.consumer, &reason), consumer, options);
        }
        let is_curable = |reasons: &[Reason]| {
            !reasons.is_empty() && reasons.iter().all(|reason| reason.code == Code::HiddenWork)
        };
        let would_move = || {
            Reason::new(Code::ReportOnly, "it would run on the device, but gpu.report_only is on")
        };
        let mut reasons = match &tagged.place {
            // The rules that keep work in sight are off too.
            Place::Cpu(reasons) if options.report_only && is_curable(reasons) => vec![would_move()],
            Place::Cpu(reasons) => reasons.clone(),
            Place::Device(_) if options.report_only => vec![would_move()],
            // It was meant for the device, yet it is here.
            Place::Device(role) => vec![match options.open_device() {
                // It was weighed together with the nodes below it, and those may have moved.
                Ok(_) if options.weighs_costs() && matches!(role, Role::Operator(_)) => {
                    cheap_island()
                }
                Ok(_) => serves_the_cpu(),
                Err(why @ Error::Lost(_)) => Reason::new(Code::DeviceLost, why.to_string()),
                Err(why) => Reason::new(Code::NoDevice, why.to_string()),
            }],
        };
        // The halves of an aggregate move as one. So if the final half has stayed, that is the cause, and
        // not that the device lacks this partial half on its own.
        if let Some(last) = consumer.filter(|last| last.name == node.name() && is_partial(node))
            && reasons.iter().any(|reason| reason.kind() == ReasonKind::Unsupported)
        {
            reasons.clone_from(&last.reasons);
        }
        let cached = node.downcast_ref::<CachedTableExec>();
        reasons.extend(cached.and_then(|table| table.download.rerun_reason()));
        let mut passed_down = None;
        if let Some(node) = node.downcast_ref::<GpuExec>() {
            self.device_nodes += usize::from(!node.is_source());
        } else if !reasons.is_empty() {
            let mut on_cpu = CpuNode { name: node.name().into(), reasons, serves: Vec::new() };
            if only_moves_rows(node) {
                let served = consumer.map(CpuNode::name).into_iter().chain(producers(node));
                on_cpu.serves.extend(served.map(String::from));
            }
            passed_down =
                if only_moves_rows(node) { consumer.cloned() } else { Some(on_cpu.clone()) };
            self.cpu_nodes.push(on_cpu);
        }
        for input in &tagged.inputs {
            self.visit(input, passed_down.as_ref(), options);
        }
    }
}

fn is_partial(node: &Arc<dyn ExecutionPlan>) -> bool {
    node.downcast_ref::<AggregateExec>().is_some_and(|half| *half.mode() == AggregateMode::Partial)
}

fn only_moves_rows(node: &Arc<dyn ExecutionPlan>) -> bool {
    is_exchange(node) || is_union(node)
}

fn producers(node: &Arc<dyn ExecutionPlan>) -> Vec<&str> {
    match only_moves_rows(node) {
        true => node.children().into_iter().flat_map(producers).collect(),
        false => vec![node.name()],
    }
}

impl CpuNode {
    /// DataFusion's name for it, as `EXPLAIN` shows it and `gpu.allow_cpu` takes it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Everything that keeps it off the device.
    pub fn reasons(&self) -> &[Reason] {
        &self.reasons
    }
}

impl fmt::Display for PlacementReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operators = self.device_nodes + self.cpu_nodes.len();
        write!(f, "{} of {operators} operators run on the device.", self.device_nodes)?;
        let is_at_fault = |node: &&CpuNode| {
            node.reasons.iter().any(|reason| reason.kind() == ReasonKind::Unsupported)
        };
        let (at_fault, mut others): (Vec<_>, Vec<_>) = self.cpu_nodes.iter().partition(is_at_fault);
        others.sort_by_key(|node| node.reasons[0].code == Code::ServesCpu);
        // The halves of an aggregate are at fault together, and the other nodes go by their codes.
        let mut groups: Vec<Vec<&CpuNode>> = Vec::new();
        for node in at_fault.into_iter().chain(others) {
            let is_alike = |first: &CpuNode| match (is_at_fault(&first), is_at_fault(&node)) {
                (true, true) => {
                    first.name == node.name
                        && node.reasons.iter().any(|reason| first.reasons.contains(reason))
                }
                (false, false) => first.reasons[0].code == node.reasons[0].code,
                _ => false,
            };
            match groups.iter_mut().find(|group| is_alike(group[0])) {
                Some(group) => group.push(node),
                None => groups.push(vec![node]),
            }
        }
        for group in groups {
            let names = group.iter().map(|node| node.name()).unique().collect_vec();
            let verb = if names.len() == 1 { "runs" } else { "run" };
            write!(f, "\n{} {verb} on the CPU", names.iter().join(", "))?;
            if group.len() > names.len() {
                write!(f, ", as {} nodes", group.len())?;
            }
            f.write_str(":")?;
            let reasons = group.iter().flat_map(|node| &node.reasons);
            // Of the reasons that only count rows or kernels, one is enough.
            let is_count =
                |reason: &Reason| matches!(reason.code, Code::SmallInput | Code::ColdStart);
            let mut reasons =
                reasons.unique_by(|&reason| (reason.code, (!is_count(reason)).then_some(reason)));
            reasons.try_for_each(|reason| write!(f, "\n  - {reason}"))?;
        }
        Ok(())
    }
}
