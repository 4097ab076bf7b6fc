import warnings
from datetime import datetime, timedelta

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from conftest import DEVICE, ROWS, python
from datafusion_cuda import (
    FallbackWarning,
    SessionConfig,
    SessionContext,
    StrictModeError,
    col,
    doctor,
    lit,
    release_device_memory,
    udf,
)
from datafusion_cuda import functions as f

GROUPED = "SELECT symbol, sum(price) AS total, max(size) AS most FROM t GROUP BY 1 ORDER BY 1"


def doubling(name):
    return udf(lambda x: pc.multiply(x, 2.0), [pa.float64()], pa.float64(), "immutable", name)


def cached_tables(ctx):
    return ctx.sql("SELECT * FROM gpu_cached_tables()").to_pydict()["resident"]


def test_sql_gives_the_answer_of_stock(ctx, stock):
    frame = ctx.sql(GROUPED)
    assert frame.to_arrow_table() == stock.sql(GROUPED).to_arrow_table()
    assert "GpuAggregateExec" in frame.execution_plan().display_indent()


def test_a_chain_of_methods_gives_the_answer_of_stock(ctx, stock):
    def query(session):
        dear = session.table("t").filter(col("price") > lit(500.0))
        means = dear.aggregate(["symbol"], [f.avg(col("price")).alias("mean")])
        return dear.join(means.alias("m"), on="symbol").sort("id").select("id", "mean")

    assert query(ctx).to_pydict() == query(stock).to_pydict()
    assert query(ctx).placement().cpu_nodes == ()


def test_pandas_and_polars_go_in_and_out(ctx):
    rows = {"k": ["x", "y", "x"], "v": [1, 2, 3]}
    total = [f.sum(col("v")).alias("v")]
    for frame in [ctx.from_pandas(pd.DataFrame(rows)), ctx.from_polars(pl.DataFrame(rows))]:
        sums = frame.aggregate(["k"], total).sort("k")
        assert sums.to_pandas()["v"].tolist() == sums.to_polars()["v"].to_list() == [4, 2]


@pytest.mark.parametrize(
    "run",
    [
        lambda frame: frame.collect(),
        lambda frame: frame.to_polars(),
        lambda frame: frame.to_device(),
        lambda frame: frame.cache(),
        lambda frame: frame.collect_column("twice"),
        lambda frame: frame.execute_stream_partitioned(),
        lambda frame: frame.show(),
        pa.table,
        list,
        repr,
    ],
)
def test_strict_mode_has_its_own_error(ctx, run):
    ctx.register_udf(doubling("twice"))
    with pytest.raises(StrictModeError, match="^gpu.strict is on(.|\n)*user-function"):
        run(ctx.sql("SELECT twice(price) AS twice FROM t"))
    assert ctx.sql("SELECT id FROM t WHERE id < 3").count() == 3


def test_a_python_function_runs_on_the_cpu_and_warns_once(ctx, trades):
    ctx.sql("SET gpu.strict = false")
    ctx.sql("SET gpu.min_rows = 0")
    ctx.register_udf(doubling("warned_of"))
    frame = ctx.sql("SELECT warned_of(price) AS p FROM t ORDER BY id")
    with warnings.catch_warnings(record=True) as given:
        warnings.simplefilter("always")
        reasons = [why for node in frame.placement().cpu_nodes for why in node.reasons]
        (reason,) = [why for why in reasons if why.kind == "unsupported"]
        assert given == []
        for _ in range(2):
            assert frame.to_pydict()["p"] == pc.multiply(trades["price"], 2).to_pylist()
    assert reason.code == "user-function" and "register_cuda_udf" in reason.advice
    assert [(each.category, each.filename) for each in given] == [(FallbackWarning, __file__)]
    assert "warned_of" in str(given[0].message)


def test_a_cuda_body_keeps_a_function_on_the_device(ctx, stock):
    twice = ctx.register_cuda_udf(doubling("twice"), {"x": pa.float64()}, "return x * 2;")
    expected = stock.sql("SELECT sum(price * 2) AS s FROM t").to_pydict()
    assert ctx.sql("SELECT sum(twice(price)) AS s FROM t").to_pydict() == expected
    total = f.sum(twice(col("price"))).alias("s")
    assert ctx.table("t").aggregate([], [total]).to_pydict() == expected


def test_a_body_that_does_not_compile_is_not_registered(ctx):
    with pytest.raises(ValueError, match="no_such_name"):
        ctx.register_cuda_udf(doubling("broken"), {"x": pa.float64()}, "return no_such_name;")
    assert "broken" not in ctx.udfs()


def test_a_cached_table_is_read_with_no_upload(ctx, stock):
    ctx.sql("CREATE VIEW used AS SELECT symbol, price, size FROM t")
    ctx.cache_table("used")
    frame = ctx.sql(GROUPED.replace("FROM t", "FROM used"))
    assert frame.to_pydict() == stock.sql(GROUPED).to_pydict()
    assert "HostToDeviceExec" not in frame.execution_plan().display_indent()
    # The frame still has the plan that it ran.
    assert release_device_memory() > 0
    assert cached_tables(ctx) == [False]
    assert frame.to_pydict() == stock.sql(GROUPED).to_pydict()
    assert cached_tables(ctx) == [True]
    ctx.uncache_table("used")
    assert cached_tables(ctx) == []


def test_a_cached_frame(ctx):
    cached = ctx.sql("SELECT id * 2 AS even FROM t").cache_on_device()
    assert cached.filter("even < 10").count() == 5


def test_a_frame_keeps_the_settings_that_it_was_made_with(ctx):
    frame = ctx.sql(GROUPED)
    frame.collect()
    ctx.sql("SET gpu.enabled = false")
    assert frame.placement().cpu_nodes == ()
    assert ctx.sql(GROUPED).placement().cpu_nodes[0].reasons[0].code == "disabled"


def test_rolling_statistics_equal_those_of_pandas(ctx, trades):
    rolled = ctx.table("t").rolling(
        ["price", "size"],
        ["mean", "std"],
        order_by="id",
        window=5,
        group_by="symbol",
        min_periods=3,
    )
    ours = rolled.sort("id").to_pandas()
    windows = trades.to_pandas().groupby("symbol")[["price", "size"]].rolling(5, min_periods=3)
    for name, theirs in [("mean", windows.mean()), ("std", windows.std())]:
        for column in ["price", "size"]:
            expected = theirs[column].droplevel(0).sort_index()
            pd.testing.assert_series_equal(ours[f"{column}_{name}"], expected, check_names=False)


def test_a_rolling_duration(ctx):
    times = [datetime(2024, 1, 1, hour) for hour in [0, 1, 2, 5]]
    frame = ctx.from_pydict({"at": times, "v": [1, 2, 4, 8]})
    rolled = frame.rolling("v", "sum", order_by="at", window=timedelta(hours=2), closed="left")
    assert rolled.sort("at").to_pydict()["v_sum"] == [None, 1, 3, None]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"statistics": "mode"}, "must be one of"),
        ({"closed": "open"}, "must be one of"),
        ({"window": -1}, "must be positive"),
        ({"window": 0}, "holds no row"),
        ({"columns": "nothing"}, "nothing"),
    ],
)
def test_bad_rolling_arguments_are_named(ctx, arguments, message):
    good = {"columns": "price", "statistics": "sum", "order_by": "id", "window": 2}
    with pytest.raises(ValueError, match=message):
        ctx.table("t").rolling(**good | arguments)


def test_options_come_from_the_config_and_from_keywords():
    config = SessionConfig({"gpu.min_rows": "7", "gpu.strict": "true"}).with_information_schema()
    ctx = SessionContext(config, strict=False, memory_limit="1G")
    settings = ctx.sql("SELECT name, value FROM information_schema.df_settings").to_pydict()
    settings = dict(zip(settings["name"], settings["value"]))
    wanted = {"gpu.min_rows": "7", "gpu.strict": "false", "gpu.memory_limit": str(1 << 30)}
    assert wanted.items() < settings.items()
    copy = SessionContext(ctx.copied_config())
    assert copy.from_pydict({"a": [1]}, "t").count() == 1
    with pytest.raises(ValueError, match="auto, cuda, cuda:N or host"):
        SessionContext(device="tpu")


def test_a_missing_gpu_is_an_error_only_if_it_was_asked_for(tmp_path):
    printed = python(
        f"""
        import os, warnings
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        # The usual cache may have the rates of the simulator, which no query is worth moving to.
        os.environ["DATAFUSION_CUDA_CACHE"] = "{tmp_path}"
        from datafusion_cuda import SessionContext

        sql = "SELECT count(DISTINCT value % {ROWS}) AS n FROM range(1000000)"
        with warnings.catch_warnings(record=True) as given:
            warnings.simplefilter("always")
            for _ in range(2):
                print(SessionContext().sql(sql).to_pydict())
        print([(each.category.__name__, str(each.message)[:22]) for each in given])
        for options in [dict(strict=True), dict(device="cuda")]:
            try:
                SessionContext(**options).sql(sql).collect()
            except Exception:
                print("refused")
        """
    )
    answer, warned = f"{{'n': [{ROWS}]}}", "[('FallbackWarning', 'queries run on the CPU')]"
    assert printed.splitlines() == [answer, answer, warned, "refused", "refused"]


def test_the_doctor(ctx, capsys):
    assert doctor(DEVICE)
    assert ctx.describe_device() in capsys.readouterr().out
    assert not doctor("cuda:99")
    assert "FAILED" in capsys.readouterr().out


@pytest.mark.parametrize("method", ["collect", "to_device", "cache_on_device"])
def test_other_threads_run_and_ctrl_c_ends_a_query(method):
    # The timer's thread can send its signal only if the query has released the GIL.
    printed = python(f"""
        import os, signal, threading
        from datafusion_cuda import SessionContext

        ctx = SessionContext(strict=True, device="{DEVICE}")
        endless = ctx.sql("SELECT sum(value % 7) AS s FROM range(9000000000000000)")
        threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            endless.{method}()
        except KeyboardInterrupt:
            print(ctx.sql("SELECT sum(value % 7) AS s FROM range(4)").to_pydict())
    """)
    assert printed == "{'s': [6]}\n"


def test_the_interpreter_exits_while_kernels_compile(tmp_path):
    printed = python(f"""
        import os
        os.environ["DATAFUSION_CUDA_CACHE"] = "{tmp_path}"
        from datafusion_cuda import SessionContext

        ctx = SessionContext(strict=True, device="{DEVICE}")
        print(ctx.sql("SELECT sum(value % 7) FROM range(9)").placement().device_node_count)
    """)
    assert int(printed) > 0
