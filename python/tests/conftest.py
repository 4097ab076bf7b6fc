import os
import subprocess
import sys
import textwrap

import datafusion_cuda
import numpy as np
import pyarrow as pa
import pytest

DEVICE = os.environ.get("DATAFUSION_CUDA_TEST_DEVICE", "host")
ROWS = 3000


@pytest.fixture(scope="session")
def trades():
    random = np.random.default_rng(7)
    return pa.table(
        {
            "id": np.arange(ROWS),
            "symbol": random.choice(["a", "bé", "a rather long symbol"], ROWS),
            "price": random.integers(1, 4000, ROWS) / 4,
            "size": pa.array(random.integers(1, 99, ROWS), mask=random.random(ROWS) < 0.1),
        }
    )


@pytest.fixture
def ctx(trades):
    """A strict session, so that a query which passes has run on the device."""
    ctx = datafusion_cuda.SessionContext(strict=True, device=DEVICE)
    ctx.from_arrow(trades, "t")
    return ctx


@pytest.fixture
def stock(trades):
    import datafusion

    stock = datafusion.SessionContext()
    stock.from_arrow(trades, "t")
    return stock


def python(source, **options):
    """Runs a program in a new interpreter, and returns what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(source)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout
