//! The compiled half of the `datafusion_cuda` Python package.
//!
//! This library has two Python modules in it. One is `_native`, below. The other is DataFusion's own
//! `_internal`, from the linked `datafusion-python` crate, which the package loads in place of the stock
//! one. So a session that DataFusion's Python code makes is a Rust value that our rules can be added to.
//! Through `datafusion-ffi` they would see only opaque plans.
//!
//! Arguments are checked and documented on the Python side.

mod export;
mod frame;
mod search;
mod session;

use datafusion::error::DataFusionError;
use datafusion_python_util::errors::PyDataFusionError;
use pyo3::exceptions::{PyMemoryError, PyValueError};
use pyo3::prelude::*;

#[pymodule]
mod _native {
    use std::path::PathBuf;

    use datafusion_cuda::tools::{self, DeviceId, Diagnosis};
    use pyo3::exceptions::PyValueError;
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::export::{Table, Tensor};
    #[pymodule_export]
    use crate::frame::Frame;
    #[pymodule_export]
    use crate::search::Haystack;
    #[pymodule_export]
    use crate::session::{Session, new_config};

    #[pyfunction]
    fn set_python_path(folders: Vec<PathBuf>) {
        tools::set_python_path(folders);
    }

    #[pyfunction]
    fn release_device_memory(py: Python) -> usize {
        py.detach(datafusion_cuda::release_device_memory)
    }

    /// Returns a device's report, and whether it can run queries.
    #[pyfunction]
    fn diagnose(py: Python, device: &str) -> PyResult<(String, bool)> {
        let id =
            device.parse::<DeviceId>().map_err(|why| PyValueError::new_err(why.to_string()))?;
        let diagnosis = py.detach(|| Diagnosis::of(id));
        Ok((diagnosis.to_string(), diagnosis.is_healthy()))
    }

    /// Log records go to Python, and a thread that asks for an interpreter which has begun to shut down
    /// never returns. A compiler's thread would then hold up the exit.
    #[pyfunction]
    fn stop_logging(py: Python) {
        py.detach(|| log::set_max_level(log::LevelFilter::Off));
    }
}

/// Converts the error of a call that runs no query, and so has a bad argument or too little room.
fn argument_error(error: DataFusionError) -> PyErr {
    match error.find_root() {
        DataFusionError::ResourcesExhausted(why) => PyMemoryError::new_err(why.clone()),
        _ => PyValueError::new_err(error.message().into_owned()),
    }
}

/// Runs a query as DataFusion's own methods do: with the GIL released, and until Ctrl-C.
fn wait<T: Send>(
    py: Python,
    query: impl Future<Output = datafusion::error::Result<T>> + Send,
) -> PyResult<T> {
    Ok(datafusion_python_util::wait_for_future(py, query)?.map_err(PyDataFusionError::from)?)
}
