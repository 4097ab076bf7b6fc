//! Which nodes of a finished plan run where, and why.

use std::fmt;
use std::sync::Arc;

use datafusion::config::ConfigOptions;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode};
use datafusion_cuda_kernels::Error;
use itertools::Itertools;

use crate::exec::{CachedTableExec, DeviceToHostExec, GpuExec};
use crate::lower::{is_exchange, is_union};
use crate::optimizer_rules::tag::{Place, Tagged, all_on_cpu, serves_the_cpu, tag};
use crate::reason::Code;
use crate::{GpuOptions, Reason, ReasonKind};

/// The operators of a physical plan, by where they run. Sources, sinks and transfers count as neither.
///
/// Its `Display` lists the nodes on the CPU with their reasons.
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
        report.visit(&tag(plan, config), None, GpuOptions::of(config));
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
            Place::Device(_) => vec![match options.open_device() {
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
            let mut own = CpuNode { name: node.name().into(), reasons, serves: Vec::new() };
            if only_moves_rows(node) {
                let served = consumer.map(CpuNode::name).into_iter().chain(producers(node));
                own.serves.extend(served.map(String::from));
            }
            passed_down = if only_moves_rows(node) { consumer.cloned() } else { Some(own.clone()) };
            self.cpu_nodes.push(own);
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
        // Nodes of one kind that share a reason, as the halves of an aggregate do, are listed together.
        let mut groups: Vec<(&str, usize, Vec<&Reason>)> = Vec::new();
        for CpuNode { name, reasons, .. } in &self.cpu_nodes {
            match groups.iter_mut().find(|(other, _, shown)| {
                other == name && reasons.iter().any(|own| shown.contains(&own))
            }) {
                Some((_, count, shown)) => {
                    (*count, *shown) =
                        (*count + 1, shown.iter().copied().chain(reasons).unique().collect())
                }
                None => groups.push((name, 1, reasons.iter().collect())),
            }
        }
        for (name, count, reasons) in groups {
            let times = if count > 1 { format!(", as {count} nodes") } else { String::new() };
            write!(f, "\n{name} runs on the CPU{times}:")?;
            reasons.iter().try_for_each(|reason| write!(f, "\n  - {reason}"))?;
        }
        Ok(())
    }
}
