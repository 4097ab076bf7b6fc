//! Binary search in sorted Arrow arrays.

use datafusion::arrow::array::{Array, ArrayData, ArrayRef, make_array};
use datafusion::arrow::compute::{SortColumn, SortOptions};
use datafusion::arrow::pyarrow::PyArrowType;
use datafusion::config::ExtensionOptions;
use datafusion::error::Result;
use datafusion_cuda::GpuOptions;
use pyo3::prelude::*;

use crate::argument_error;

type PyArray = PyArrowType<ArrayData>;

#[pyclass(frozen)]
pub struct Haystack(datafusion_cuda::Haystack);

#[pymethods]
impl Haystack {
    /// Each column comes with whether it descends, and whether its nulls are first.
    #[new]
    fn new(
        py: Python,
        columns: Vec<(PyArray, bool, bool)>,
        options: Vec<(String, String)>,
    ) -> PyResult<Self> {
        let sorted = |(values, descending, nulls_first): (PyArray, _, _)| SortColumn {
            values: make_array(values.0),
            options: Some(SortOptions { descending, nulls_first }),
        };
        let columns: Vec<_> = columns.into_iter().map(sorted).collect();
        let upload = || {
            let mut gpu = GpuOptions::default();
            options.iter().try_for_each(|(key, value)| gpu.set(key, value))?;
            datafusion_cuda::Haystack::try_new(&columns, &gpu)
        };
        py.detach(upload).map(Self).map_err(argument_error)
    }

    fn lower_bound(&self, py: Python, needles: Vec<PyArray>) -> PyResult<PyArray> {
        search(py, needles, |needles| self.0.lower_bound(needles))
    }

    fn upper_bound(&self, py: Python, needles: Vec<PyArray>) -> PyResult<PyArray> {
        search(py, needles, |needles| self.0.upper_bound(needles))
    }

    fn contains(&self, py: Python, needles: Vec<PyArray>) -> PyResult<PyArray> {
        search(py, needles, |needles| self.0.contains(needles))
    }
}

fn search<T: Array>(
    py: Python,
    needles: Vec<PyArray>,
    find: impl FnOnce(&[ArrayRef]) -> Result<T> + Send,
) -> PyResult<PyArray> {
    let needles: Vec<_> = needles.into_iter().map(|needle| make_array(needle.0)).collect();
    Ok(py.detach(|| find(&needles)).map_err(argument_error)?.into_data().into())
}
