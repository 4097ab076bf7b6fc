"""Apache DataFusion, with queries on the GPU.

This package has all that `datafusion` has, under the same names, so a program changes only its
import. It must be imported before `datafusion` is.

    from datafusion_cuda import SessionContext

    ctx = SessionContext()
    ctx.register_parquet("trades", "trades/")
    ctx.sql("SELECT symbol, avg(price) FROM trades GROUP BY symbol").to_polars()
"""

# This import must come before that of `datafusion`.
from datafusion_cuda import _load  # noqa: F401

import importlib.metadata
import pkgutil
import sys
from typing import Any

import datafusion
from datafusion import (
    Accumulator,
    AggregateUDF,
    Catalog,
    CsvReadOptions,
    DFSchema,
    DataFrameWriteOptions,
    ExecutionPlan,
    ExplainFormat,
    Expr,
    InsertOp,
    LogicalPlan,
    Metric,
    MetricsSet,
    ParquetColumnOptions,
    ParquetWriterOptions,
    PhysicalPartitioning,
    RecordBatch,
    RecordBatchStream,
    RuntimeEnvBuilder,
    SQLOptions,
    ScalarUDF,
    SessionExtensionComponents,
    Table,
    TableFunction,
    TableProviderFactory,
    TableProviderFactoryExportable,
    WindowFrame,
    WindowUDF,
    catalog,
    col,
    column,
    common,
    configure_formatter,
    expr,
    extensions,
    functions,
    ipc,
    lit,
    literal,
    object_store,
    options,
    substrait,
    udaf,
    udf,
    udtf,
    udwf,
    unparser,
)

from datafusion_cuda.context import SessionConfig, SessionContext
from datafusion_cuda.dataframe import DataFrame
from datafusion_cuda.device import doctor, release_device_memory
from datafusion_cuda.errors import FallbackWarning, StrictModeError
from datafusion_cuda.export import DeviceTable, DeviceTensor
from datafusion_cuda.io import read_avro, read_csv, read_json, read_parquet
from datafusion_cuda.placement import CpuNode, PlacementReport, Reason
from datafusion_cuda.search import Haystack

__version__ = importlib.metadata.version("datafusion-cuda")

__all__ = [
    "Accumulator",
    "AggregateUDF",
    "Catalog",
    "CpuNode",
    "CsvReadOptions",
    "DFSchema",
    "DataFrame",
    "DataFrameWriteOptions",
    "DeviceTable",
    "DeviceTensor",
    "ExecutionPlan",
    "ExplainFormat",
    "Expr",
    "FallbackWarning",
    "Haystack",
    "InsertOp",
    "LogicalPlan",
    "Metric",
    "MetricsSet",
    "ParquetColumnOptions",
    "ParquetWriterOptions",
    "PhysicalPartitioning",
    "PlacementReport",
    "Reason",
    "RecordBatch",
    "RecordBatchStream",
    "RuntimeEnvBuilder",
    "SQLOptions",
    "ScalarUDF",
    "SessionConfig",
    "SessionContext",
    "SessionExtensionComponents",
    "StrictModeError",
    "Table",
    "TableFunction",
    "TableProviderFactory",
    "TableProviderFactoryExportable",
    "WindowFrame",
    "WindowUDF",
    "catalog",
    "col",
    "column",
    "common",
    "configure_formatter",
    "doctor",
    "expr",
    "extensions",
    "functions",
    "ipc",
    "lit",
    "literal",
    "object_store",
    "options",
    "read_avro",
    "read_csv",
    "read_json",
    "read_parquet",
    "release_device_memory",
    "substrait",
    "udaf",
    "udf",
    "udtf",
    "udwf",
    "unparser",
]


def __getattr__(name: str) -> Any:
    """Gives the names that `datafusion` has but does not list in its `__all__`."""
    return getattr(datafusion, name)


# So that `from datafusion_cuda.expr import Window` and its like work too.
for _module in pkgutil.walk_packages(datafusion.__path__, "datafusion."):
    _alias = _module.name.replace("datafusion", __name__, 1)
    sys.modules.setdefault(_alias, importlib.import_module(_module.name))
