"""`datafusion.io`, whose functions read a file through the global session."""

from collections.abc import Callable
from typing import cast

import datafusion
import datafusion.io as stock

from datafusion_cuda._adapt import P, adapt
from datafusion_cuda.dataframe import DataFrame


def _reader(function: Callable[P, datafusion.DataFrame]) -> Callable[P, DataFrame]:
    return cast("Callable[P, DataFrame]", adapt(function))


read_avro = _reader(stock.read_avro)
read_csv = _reader(stock.read_csv)
read_json = _reader(stock.read_json)
read_parquet = _reader(stock.read_parquet)
