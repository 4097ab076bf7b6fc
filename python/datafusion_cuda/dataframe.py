"""`datafusion.dataframe`, with frames that can leave their rows on the device."""

from __future__ import annotations

import gc
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Concatenate, Literal, cast

import datafusion.dataframe as stock

from datafusion_cuda import _native
from datafusion_cuda._adapt import P, adapt_methods
from datafusion_cuda.export import DeviceTable, _names
from datafusion_cuda.placement import CpuNode, PlacementReport, Reason

Statistic = Literal["mean", "sum", "std", "min", "max"]


def __getattr__(name: str) -> Any:
    return getattr(stock, name)


def _chained(
    method: Callable[Concatenate[Any, P], stock.DataFrame],
) -> Callable[Concatenate[Any, P], DataFrame]:
    """Gives a method the type that it has once `adapt_methods` has wrapped it."""
    return cast("Callable[Concatenate[Any, P], DataFrame]", method)


@adapt_methods
class DataFrame(stock.DataFrame):
    """DataFusion's `DataFrame`, with methods for the device."""

    def placement(self) -> PlacementReport:
        """Plans the query without running it, and says where each operator would run.

        Like `explain`, it neither warns nor fails in strict mode.
        """
        text, device_nodes, nodes = _native.Frame(self.df).placement()
        cpu_nodes = (CpuNode(name, tuple(Reason(*each) for each in why)) for name, why in nodes)
        return PlacementReport(device_nodes, tuple(cpu_nodes), text)

    def to_device(self) -> DeviceTable:
        """Runs the query, and leaves its rows on the device for other libraries to read there.

        It fails if there is no device, or no room for them under the memory limit.
        """
        return DeviceTable(_native.Frame(self.df).to_device())

    def cache_on_device(self) -> DataFrame:
        """Runs the query, and returns a frame that reads its result from the device.

        The result stays there for as long as that frame, or one made from it, lives. The query
        runs again after one of its tables has changed.
        """
        return DataFrame(_native.Frame(self.df).cache_on_device())

    def rolling(
        self,
        columns: str | Sequence[str],
        statistics: Statistic | Sequence[Statistic],
        *,
        order_by: str,
        window: int | timedelta,
        group_by: str | Sequence[str] = (),
        min_periods: int | None = None,
        closed: Literal["right", "left", "both", "neither"] = "right",
    ) -> DataFrame:
        """Adds a column such as `price_mean` for each column and statistic. Rows have no order.

        Args:
            columns: The columns to summarise. Their nulls are skipped.
            statistics: Any of "mean", "sum", "std" (of a sample), "min" and "max".
            order_by: The column that orders the rows.
            window: A number of rows, or a duration if `order_by` has dates or timestamps.
            group_by: Columns whose combinations each have their own windows.
            min_periods: A result is null unless its window has this many values. The default is
                `window` for a number of rows, and 1 for a duration.
            closed: Which ends of the window belong to it. The right end is the current row.
        """
        if window < (timedelta() if isinstance(window, timedelta) else 0):  # type: ignore[operator]
            raise ValueError(f"window must be positive, and not {window}")
        frame = _native.Frame(self.df).rolling(
            _names(columns),
            _names(statistics),
            order_by,
            window,
            _names(group_by),
            min_periods,
            closed,
        )
        return DataFrame(frame)

    # `adapt_methods` has these return our class, which a type checker cannot see for itself.
    if TYPE_CHECKING:

        def join(self, right: stock.DataFrame, *args: Any, **kwargs: Any) -> DataFrame: ...

        __getitem__ = _chained(stock.DataFrame.__getitem__)
        aggregate = _chained(stock.DataFrame.aggregate)
        alias = _chained(stock.DataFrame.alias)
        cache = _chained(stock.DataFrame.cache)
        cast = _chained(stock.DataFrame.cast)
        describe = _chained(stock.DataFrame.describe)
        distinct = _chained(stock.DataFrame.distinct)
        distinct_on = _chained(stock.DataFrame.distinct_on)
        drop = _chained(stock.DataFrame.drop)
        except_all = _chained(stock.DataFrame.except_all)
        fill_nan = _chained(stock.DataFrame.fill_nan)
        fill_null = _chained(stock.DataFrame.fill_null)
        filter = _chained(stock.DataFrame.filter)
        head = _chained(stock.DataFrame.head)
        intersect = _chained(stock.DataFrame.intersect)
        join_on = _chained(stock.DataFrame.join_on)
        limit = _chained(stock.DataFrame.limit)
        repartition = _chained(stock.DataFrame.repartition)
        repartition_by_hash = _chained(stock.DataFrame.repartition_by_hash)
        select = _chained(stock.DataFrame.select)
        select_exprs = _chained(stock.DataFrame.select_exprs)
        sort = _chained(stock.DataFrame.sort)
        sort_by = _chained(stock.DataFrame.sort_by)
        tail = _chained(stock.DataFrame.tail)
        transform = _chained(stock.DataFrame.transform)
        union = _chained(stock.DataFrame.union)
        union_by_name = _chained(stock.DataFrame.union_by_name)
        union_distinct = _chained(stock.DataFrame.union_distinct)
        unnest_columns = _chained(stock.DataFrame.unnest_columns)
        window = _chained(stock.DataFrame.window)
        with_column = _chained(stock.DataFrame.with_column)
        with_column_renamed = _chained(stock.DataFrame.with_column_renamed)
        with_columns = _chained(stock.DataFrame.with_columns)  # type: ignore[arg-type]


def _forget_plans() -> None:
    """Has every frame let go of the plan that it last ran, which it keeps for its metrics.

    A plan holds the cached columns that it reads, so those could not be released until then.
    """
    for frame in gc.get_objects():
        if issubclass(type(frame), DataFrame):
            # This fails for a frame that cannot be planned by us, and so has no such plan.
            with suppress(Exception):
                frame.df = _native.Frame(frame.df).unplanned()
