import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import DEVICE
from datafusion_cuda import Haystack


@pytest.mark.parametrize("kind", [np.array, list, pa.array, pd.Series, pl.Series])
def test_searches_equal_those_of_numpy(kind):
    random = np.random.default_rng(1)
    rows, needles = np.sort(random.integers(0, 500, 300)), random.integers(-5, 505, 200)
    haystack, given = Haystack(kind(rows), device=DEVICE), kind(needles)
    assert haystack.lower_bound(given).to_pylist() == list(np.searchsorted(rows, needles, "left"))
    assert haystack.upper_bound(given).to_pylist() == list(np.searchsorted(rows, needles, "right"))
    assert haystack.contains(given).to_pylist() == list(np.isin(needles, rows))


@pytest.mark.parametrize("kind", [pa.table, pd.DataFrame, pl.DataFrame])
def test_rows_of_several_columns(kind):
    rows = kind({"k": ["a", "a", "b"], "n": [9, 1, 5]})
    haystack = Haystack(rows, descending=[False, True], device=DEVICE)
    needles = pa.table({"k": ["a", "b"], "n": [4, 5]})
    assert haystack.lower_bound(needles).to_pylist() == [1, 2]
    assert haystack.contains(needles).to_pylist() == [False, True]


def test_the_index_of_a_pandas_frame_is_no_column():
    rows = pd.DataFrame({"n": [3, 1, 2], "m": [0, 0, 0]}).sort_values("n")
    haystack = Haystack(rows, device=DEVICE)
    assert haystack.lower_bound(rows.iloc[[2, 0, 1]]).to_pylist() == [2, 0, 1]


def test_needles_are_cast_only_if_no_value_changes():
    haystack = Haystack(pa.array([None, 0.5, 2], pa.float32()), device=DEVICE)
    assert haystack.contains([2, 3, None]).to_pylist() == [True, False, True]
    assert haystack.upper_bound([0.5, float("nan")]).to_pylist() == [2, 3]
    assert haystack.contains([]).to_pylist() == []
    with pytest.raises(ValueError, match="change when cast"):
        haystack.contains([0.1])


def test_rows_out_of_order_are_refused():
    with pytest.raises(ValueError, match="row 2 belongs before row 1"):
        Haystack([1, 3, 2], device=DEVICE)
