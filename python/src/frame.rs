//! What `DataFrame` gains.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use datafusion::catalog::Session;
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::DataFrame;
use datafusion_cuda::{
    Closed, CpuNode, GpuDataFrameExt, Reason, ReasonKind, Rolling, RollingExt, Statistic,
};
use datafusion_python::dataframe::PyDataFrame;
use datafusion_python::sql::logical::PyLogicalPlan;
use futures::future::BoxFuture;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::export::Table;
use crate::{argument_error, wait};

tokio::task_local! {
    /// Present while [`state_of`] waits for a frame's session.
    static LENT: RefCell<Option<SessionState>>;
}

/// Wraps a session's planner. `PyDataFrame` keeps its session private, and shows it only to a planner.
#[derive(Debug)]
pub struct LendingPlanner(pub Arc<dyn QueryPlanner + Send + Sync>);

impl QueryPlanner for LendingPlanner {
    fn create_physical_plan<'a: 'f, 'b: 'f, 'c: 'f, 'f>(
        &'a self,
        plan: &'b LogicalPlan,
        session: &'c dyn Session,
    ) -> BoxFuture<'f, Result<Arc<dyn ExecutionPlan>>> {
        match LENT.try_with(|lent| lent.replace(session.as_any().downcast_ref().cloned())) {
            Ok(_) => Box::pin(async { plan_err!("only the session was wanted") }),
            Err(_) => self.0.create_physical_plan(plan, session),
        }
    }
}

/// Returns the session as it was when `frame` was made, by having the frame planned on this thread.
fn state_of(frame: &Bound<PyDataFrame>) -> PyResult<SessionState> {
    // A frame that has run would answer with its last plan, and one with no rows is quick to optimise.
    let empty = frame.call_method1("limit", (0, 0))?;
    let (planned, state) = LENT.sync_scope(RefCell::default(), || {
        (empty.call_method0("execution_plan"), LENT.with(RefCell::take))
    });
    state.ok_or_else(|| {
        planned.err().unwrap_or_else(|| {
            PyTypeError::new_err(
                "this needs a frame from a datafusion_cuda.SessionContext that has its own query planner",
            )
        })
    })
}

/// The code, kind, message, expression and advice of a reason.
type ReasonFields = (&'static str, &'static str, String, Option<String>, Option<String>);

/// The text of a report, its number of device nodes, and the name and reasons of each CPU node.
type ReportFields = (String, usize, Vec<(String, Vec<ReasonFields>)>);

fn fields_of(reason: &Reason) -> ReasonFields {
    let kind = match reason.kind() {
        ReasonKind::Unsupported => "unsupported",
        ReasonKind::NotWorthIt => "not-worth-it",
        _ => "unavailable",
    };
    let (expression, advice) = (reason.expression(), reason.advice());
    (
        reason.code(),
        kind,
        reason.message().into(),
        expression.map(Into::into),
        advice.map(Into::into),
    )
}

#[derive(FromPyObject)]
enum WindowSize {
    Rows(u64),
    Time(Duration),
}

/// Returns the choice that has this name.
fn choose<T: Copy>(what: &str, name: &str, choices: &[(&str, T)]) -> PyResult<T> {
    let chosen = choices.iter().find(|(known, _)| *known == name);
    chosen.map(|(_, choice)| *choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(known, _)| known).collect();
        PyValueError::new_err(format!("{what} must be one of {names:?}, and not {name:?}"))
    })
}

/// A copy of one of DataFusion's Python frames.
#[pyclass(frozen)]
pub struct Frame(DataFrame);

#[pymethods]
impl Frame {
    #[new]
    fn new(frame: &Bound<PyDataFrame>) -> PyResult<Self> {
        let plan: PyLogicalPlan = frame.call_method0("logical_plan")?.extract()?;
        Ok(Self(DataFrame::new(state_of(frame)?, Arc::unwrap_or_clone(plan.plan()))))
    }

    fn unplanned(&self) -> PyDataFrame {
        PyDataFrame::new(self.0.clone())
    }

    fn cache_on_device(&self, py: Python) -> PyResult<PyDataFrame> {
        wait(py, self.0.clone().cache_on_device()).map(PyDataFrame::new)
    }

    fn to_device(&self, py: Python) -> PyResult<Table> {
        wait(py, self.0.clone().to_device()).map(Table)
    }

    fn placement(&self, py: Python) -> PyResult<ReportFields> {
        let report = wait(py, self.0.clone().placement())?;
        let node =
            |node: &CpuNode| (node.name().into(), node.reasons().iter().map(fields_of).collect());
        let nodes = report.cpu_nodes().iter().map(node).collect();
        Ok((report.to_string(), report.device_node_count(), nodes))
    }

    #[expect(clippy::too_many_arguments, reason = "they are those of the Python method")]
    fn rolling(
        &self,
        columns: Vec<String>,
        statistics: Vec<String>,
        order_by: String,
        size: WindowSize,
        group_by: Vec<String>,
        min_periods: Option<u64>,
        closed: &str,
    ) -> PyResult<PyDataFrame> {
        use Closed::*;
        use Statistic::*;
        let known = [("mean", Mean), ("sum", Sum), ("std", Std), ("min", Min), ("max", Max)];
        let statistics = statistics.iter().map(|name| choose("a statistic", name, &known));
        let statistics = statistics.collect::<PyResult<Vec<_>>>()?;
        let ends = [("right", Right), ("left", Left), ("both", Both), ("neither", Neither)];
        let window = match size {
            WindowSize::Rows(rows) => Rolling::rows(order_by, rows),
            WindowSize::Time(duration) => Rolling::duration(order_by, duration),
        };
        let window = window.group_by(group_by).closed(choose("closed", closed, &ends)?);
        let window = min_periods.into_iter().fold(window, Rolling::min_periods);
        let frame = self.0.clone().rolling(&window, &statistics, columns);
        frame.map(PyDataFrame::new).map_err(argument_error)
    }
}
