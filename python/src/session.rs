//! What `SessionContext` gains.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::pyarrow::PyArrowType;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{Expr, SessionConfig, SessionContext};
use datafusion_cuda::{GpuCacheExt, GpuFunctionExt, GpuOptions, GpuSessionExt};
use datafusion_python::context::{PySessionConfig, PySessionContext};
use datafusion_python::expr::PyExpr;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::frame::LendingPlanner;
use crate::{argument_error, wait};

/// Returns a configuration that takes the `gpu.*` options too.
#[pyfunction]
pub fn new_config() -> PySessionConfig {
    SessionConfig::new().with_option_extension(GpuOptions::default()).into()
}

/// A view of one of DataFusion's Python sessions.
#[pyclass(frozen)]
pub struct Session(Arc<SessionContext>);

#[pymethods]
impl Session {
    #[new]
    fn new(session: &PySessionContext) -> Self {
        Self(session.ctx.clone())
    }

    /// Adds our rules to the session, in place, and sets some of its options.
    fn enable_gpu(&self, options: Vec<(String, String)>) -> PyResult<()> {
        let shared = self.0.as_ref().clone().with_gpu().map_err(argument_error)?.state_ref();
        let mut state = shared.write();
        let planner = Arc::new(LendingPlanner(state.query_planner().clone()));
        let catalog = state.config_options().catalog.clone();
        *state = SessionStateBuilder::new_from_existing(state.clone())
            .with_session_id(state.session_id().into())
            .with_query_planner(planner)
            .build();
        let config = state.config_mut().options_mut();
        // The builder turns off the making of a default catalog, which `copied_config` would pass on.
        config.catalog = catalog;
        options.iter().try_for_each(|(key, value)| config.set(key, value)).map_err(argument_error)
    }

    fn describe_device(&self, py: Python) -> PyResult<String> {
        let config = self.0.copied_config();
        let options = config.options().extensions.get::<GpuOptions>().cloned().unwrap_or_default();
        wait(py, async move { options.describe_device() })
    }

    fn cache_table(&self, py: Python, name: &str) -> PyResult<()> {
        wait(py, self.0.cache_table(name))
    }

    fn uncache_table(&self, py: Python, name: &str) -> PyResult<()> {
        wait(py, self.0.uncache_table(name))
    }

    /// Python's `ScalarUDF` keeps its function private, so this takes a `call` of it. It returns the
    /// function's name.
    fn register_cuda_udf(
        &self,
        py: Python,
        call: PyExpr,
        parameters: Vec<(String, PyArrowType<DataType>)>,
        body: &str,
    ) -> PyResult<String> {
        let Expr::ScalarFunction(call) = call.expr else {
            return Err(PyTypeError::new_err("only a scalar function can have a CUDA body"));
        };
        let parameters: Vec<_> =
            parameters.iter().map(|(name, own)| (name.as_str(), own.0.clone())).collect();
        py.detach(|| self.0.register_cuda_udf(call.func.as_ref().clone(), &parameters, body))
            .map_err(argument_error)?;
        Ok(call.name().into())
    }
}
