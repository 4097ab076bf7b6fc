import ctypes
import gc
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from conftest import DEVICE, ROWS, python

TESTS = Path(__file__).parent
on_the_host = pytest.mark.skipif(DEVICE != "host", reason="NumPy and pyarrow read the CPU's memory")


@pytest.fixture
def table(ctx):
    return ctx.sql("SELECT * FROM t ORDER BY id").to_device()


def test_a_matrix_and_a_column(table, trades):
    matrix = table.matrix(["price", "id"], dtype="float32")
    assert (len(table), matrix.shape, matrix.dtype) == (ROWS, (ROWS, 2), pa.float32())
    expected = np.stack([trades["price"], trades["id"]], axis=1)
    np.testing.assert_array_equal(np.from_dlpack(matrix, device="cpu"), expected)
    np.testing.assert_array_equal(table["id"].to_numpy(), trades["id"], strict=True)


def test_nulls_need_a_fill_value(table, trades):
    with pytest.raises(ValueError, match="size"):
        table["size"]
    expected = trades["size"].fill_null(-1)
    np.testing.assert_array_equal(table.column("size", fill=-1).to_numpy(), expected)
    filled = table.matrix("size", fill=float("nan")).to_numpy()
    assert np.isnan(filled).sum() == trades["size"].null_count


def test_bad_requests_are_named(table):
    with pytest.raises(KeyError, match="nothing"):
        table["nothing"]
    with pytest.raises(ValueError, match="symbol"):
        table["symbol"]
    with pytest.raises(ValueError, match="Int8"):
        table.matrix(["id"], dtype="int8")
    with pytest.raises(ValueError, match="stream"):
        table["id"].__dlpack__(stream=-5)
    with pytest.raises(BufferError):
        table["id"].__dlpack__(dl_device=(2, 9))


@on_the_host
def test_exports_share_memory_unless_a_copy_is_asked_for(table):
    tensor = table["id"]
    first, second = np.from_dlpack(tensor), np.from_dlpack(tensor)
    assert np.shares_memory(first, second) and first.flags.writeable
    assert not np.shares_memory(first, np.from_dlpack(tensor, copy=True))


def flags_of(capsule):
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    # They follow the version, the manager and the deleter.
    return ctypes.c_uint64.from_address(tensor + 24).value


def test_a_copy_is_flagged_as_one_and_may_be_written(table):
    is_copied = 2
    tensor, version = table["id"], (1, 0)
    assert flags_of(tensor.__dlpack__(max_version=version)) == 0
    copy = tensor.__dlpack__(max_version=version, dl_device=(1, 0), copy=True)
    assert flags_of(copy) == is_copied


@on_the_host
def test_a_consumer_from_before_dlpack_1(table, trades):
    class Old:
        def __dlpack__(self, stream=None):
            return table["id"].__dlpack__(stream=stream)

    assert '"dltensor"' in repr(Old().__dlpack__())
    np.testing.assert_array_equal(np.from_dlpack(Old()), trades["id"])


@on_the_host
def test_a_table_goes_through_the_arrow_device_interface(ctx, trades):
    batch = pa.record_batch(ctx.sql("SELECT * FROM t ORDER BY id").to_device())
    gc.collect()
    assert batch.to_pydict() == trades.to_pydict()


def test_exports_count_against_the_limit_until_they_are_let_go():
    printed = python(f"""
        from datafusion_cuda import SessionContext

        ctx = SessionContext(strict=True, device="{DEVICE}", memory_limit="64M")
        table = ctx.sql("SELECT value + 1 AS a FROM range(1000000)").to_device()
        for export in [
            lambda: table["a"].__dlpack__(),
            lambda: table["a"].__dlpack__(max_version=(1, 0)),
            table.__arrow_c_device_array__,
        ] * 2:
            held = []
            try:
                while len(held) < 20:
                    held.append(export())
            except MemoryError:
                print(len(held))
    """)
    counts = [int(count) for count in printed.split()]
    assert len(counts) == 6 and len(set(counts)) == 1 and 2 <= counts[0] <= 5, counts


def run(script):
    done = subprocess.run([sys.executable, script, DEVICE], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_pytorch():
    assert "read every export" in run(TESTS / "pytorch_check.py")


def test_the_example():
    assert "x: (98550, 4) torch.float32" in run(TESTS.parent / "examples/rolling_features.py")
