"""Changing the import is all that a `datafusion` program needs."""

import inspect
import os
import subprocess
import sys

import datafusion
import datafusion_cuda
import pyarrow.parquet as pq
import pytest
from conftest import python


def test_every_name_of_datafusion_is_there():
    assert set(datafusion.__all__) < set(datafusion_cuda.__all__)
    for name in [*datafusion_cuda.__all__, "str_lit"]:
        assert hasattr(datafusion_cuda, name), name


def test_submodules_can_be_imported():
    from datafusion_cuda.context import SessionContext, SQLOptions
    from datafusion_cuda.dataframe import Compression
    from datafusion_cuda.expr import Window
    from datafusion_cuda.functions import spark

    assert SessionContext is datafusion_cuda.SessionContext
    assert (SQLOptions, Window) == (datafusion.SQLOptions, datafusion.expr.Window)
    assert (Compression, spark) == (datafusion.dataframe.Compression, datafusion.functions.spark)


def test_stock_imported_afterwards_works_and_stays_on_the_cpu(stock):
    frame = stock.sql("SELECT count(*) AS n FROM t WHERE id < 5")
    assert frame.to_pydict() == {"n": [5]}
    assert "Gpu" not in frame.execution_plan().display_indent()
    with pytest.raises(TypeError, match="datafusion_cuda.SessionContext"):
        datafusion_cuda.DataFrame(frame.df).to_device()


def test_stock_imported_first_is_a_clear_error_and_works_on():
    printed = python("""
        import datafusion
        try:
            import datafusion_cuda
        except ImportError as error:
            print(error)
        print(datafusion.SessionContext().sql("SELECT 1 AS n").to_pydict())
    """)
    assert "Import datafusion_cuda first" in printed
    assert "{'n': [1]}" in printed


def test_derived_sessions_and_the_global_one_are_ours(ctx, trades, tmp_path):
    path = tmp_path / "t.parquet"
    pq.write_table(trades, path)
    frame = ctx.enable_url_table().sql(f"SELECT max(id + 1) FROM '{path}'")
    assert frame.placement().device_node_count > 0
    report = datafusion_cuda.read_parquet(path).filter("id > 1").placement()
    assert [node.name for node in report.cpu_nodes][0] == "FilterExec"
    assert isinstance(datafusion_cuda.SessionContext.global_ctx(), datafusion_cuda.SessionContext)


def test_type_checkers_see_our_frame_from_every_method(tmp_path):
    lines = ["from datafusion_cuda import DataFrame, SessionContext"]
    for owner in [datafusion.DataFrame, datafusion.SessionContext]:
        for name, method in inspect.getmembers(owner, inspect.isfunction):
            if method.__annotations__.get("return") == "DataFrame":
                lines.append(f"reveal_type({owner.__name__}.{name})")
    command = [sys.executable, "-m", "mypy", f"--cache-dir={tmp_path}", "-c", "\n".join(lines)]
    revealed = subprocess.run(command, capture_output=True, text=True).stdout
    assert revealed.count('-> datafusion_cuda.dataframe.DataFrame"') == len(lines) - 1, revealed


def test_nvrtc_from_pip_is_found_with_no_setting():
    printed = python(
        "import datafusion_cuda; datafusion_cuda.doctor()",
        env={"PATH": os.devnull},
    )
    (line,) = [line for line in printed.splitlines() if line.split()[1:2] == ["NVRTC"]]
    assert line.split()[0] == "ok"
