"""`datafusion.context`, with sessions that use the GPU."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Concatenate

import datafusion.context as stock
import pyarrow as pa
from datafusion import ScalarUDF

from datafusion_cuda import _native
from datafusion_cuda._adapt import P, adapt_methods
from datafusion_cuda.dataframe import _chained, _forget_plans

if TYPE_CHECKING:

    def _derived(
        method: Callable[Concatenate[Any, P], stock.SessionContext],
    ) -> Callable[Concatenate[Any, P], SessionContext]: ...


def __getattr__(name: str) -> Any:
    return getattr(stock, name)


def _options(**values: object) -> list[tuple[str, str]]:
    """Returns the options that were given, with their values as `SET` takes them."""
    return [(key, str(value)) for key, value in values.items() if value is not None]


class SessionConfig(stock.SessionConfig):
    """DataFusion's `SessionConfig`, which also takes the `gpu.*` options."""

    def __init__(self, config_options: dict[str, str] | None = None) -> None:
        self.config_internal = _native.new_config()
        for key, value in (config_options or {}).items():
            self.set(key, value)


@adapt_methods
class SessionContext(stock.SessionContext):
    """DataFusion's `SessionContext`, whose queries run on the GPU where they can.

    Args:
        config: As in DataFusion. Our `SessionConfig` takes any `gpu.*` option too, as does `SET`.
        runtime: As in DataFusion.
        strict: Whether an operator that is left on the CPU raises `StrictModeError`.
        device: "auto", "cuda", "cuda:N" or "host". The default is "auto", the first GPU. With no
            GPU, that warns once and runs stock plans, or fails if strict.
        memory_limit: The most that the process may hold on the device, in bytes or as in "2G".
    """

    def __init__(
        self,
        config: stock.SessionConfig | None = None,
        runtime: stock.RuntimeEnvBuilder | None = None,
        *,
        strict: bool | None = None,
        device: str | None = None,
        memory_limit: int | str | None = None,
    ) -> None:
        super().__init__(config, runtime)
        options = _options(strict=strict, device=device, memory_limit=memory_limit)
        _native.Session(self.ctx).enable_gpu([(f"gpu.{key}", value) for key, value in options])

    def describe_device(self) -> str:
        """Opens the session's device and describes it, or raises an error with what is missing."""
        return _native.Session(self.ctx).describe_device()

    def cache_table(self, name: str) -> None:
        """Copies a table or a view to the device, where queries then read it with no upload.

        If it does not fit, as many of its columns as do are copied. A change to its data is seen
        by the next query.
        """
        _native.Session(self.ctx).cache_table(name)

    def uncache_table(self, name: str) -> None:
        """Gives a cached table's memory back to the driver. Frames forget their last metrics."""
        _forget_plans()
        _native.Session(self.ctx).uncache_table(name)

    def register_cuda_udf(
        self, udf: ScalarUDF, parameters: Mapping[str, pa.DataType], body: str
    ) -> ScalarUDF:
        """Registers a scalar function, and gives it a body in CUDA C++ for the device.

        The CPU still runs the Python function, so the two must agree. The body is native code that
        this process will run, so never take it from someone whom you would not let run a program.

        Args:
            udf: The function, from `udf()`. It must not be volatile.
            parameters: The name in `body` and the type of each argument, in order. Like the result,
                each is an integer, a float, a boolean or a `date32`.
            body: Statements that return the result, such as "return 1.0 / (1.0 + exp(-x));".
                They do not run if an argument is null, and the result is then null.

        Returns:
            The function with both bodies, to call in a DataFrame's expressions.

        Raises:
            ValueError: The body does not compile. The message is the compiler's.
        """
        session = _native.Session(self.ctx)
        return self.udf(session.register_cuda_udf(udf().expr, list(parameters.items()), body))

    # `adapt_methods` has these return our classes, which a type checker cannot see for itself.
    if TYPE_CHECKING:

        @classmethod
        def global_ctx(cls) -> SessionContext: ...

        enable_url_table = _derived(stock.SessionContext.enable_url_table)
        with_extensions = _derived(stock.SessionContext.with_extensions)
        with_logical_extension_codec = _derived(stock.SessionContext.with_logical_extension_codec)
        with_physical_extension_codec = _derived(stock.SessionContext.with_physical_extension_codec)
        with_python_udf_inlining = _derived(stock.SessionContext.with_python_udf_inlining)
        create_dataframe = _chained(stock.SessionContext.create_dataframe)
        create_dataframe_from_logical_plan = _chained(
            stock.SessionContext.create_dataframe_from_logical_plan
        )
        empty_table = _chained(stock.SessionContext.empty_table)
        execute_logical_plan = _chained(stock.SessionContext.execute_logical_plan)
        from_arrow = _chained(stock.SessionContext.from_arrow)
        from_pandas = _chained(stock.SessionContext.from_pandas)
        from_polars = _chained(stock.SessionContext.from_polars)
        from_pydict = _chained(stock.SessionContext.from_pydict)
        from_pylist = _chained(stock.SessionContext.from_pylist)
        read_arrow = _chained(stock.SessionContext.read_arrow)
        read_avro = _chained(stock.SessionContext.read_avro)
        read_batch = _chained(stock.SessionContext.read_batch)
        read_batches = _chained(stock.SessionContext.read_batches)
        read_csv = _chained(stock.SessionContext.read_csv)
        read_empty = _chained(stock.SessionContext.read_empty)
        read_json = _chained(stock.SessionContext.read_json)
        read_parquet = _chained(stock.SessionContext.read_parquet)
        read_table = _chained(stock.SessionContext.read_table)
        sql = _chained(stock.SessionContext.sql)  # type: ignore[arg-type]
        sql_with_options = _chained(stock.SessionContext.sql_with_options)  # type: ignore[arg-type]
        table = _chained(stock.SessionContext.table)


# The functions of `io` read through this session, which no constructor of ours has made.
_native.Session(stock.SessionContext.global_ctx().ctx).enable_gpu([])
