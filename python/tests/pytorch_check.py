"""Hands results to PyTorch on a device, and checks them there. `gpu-check` runs this on a GPU."""

import contextlib
import gc
import sys

import torch
from datafusion_cuda import SessionContext, release_device_memory

ROWS = 4_000_000
ROUNDS = 5


def export(device, factor):
    """Returns a matrix and a vector whose session and table are already gone."""
    ctx = SessionContext(strict=True, device=device)
    sql = f"SELECT value AS a, value * {factor} AS b FROM range({ROWS}) ORDER BY a"
    table = ctx.sql(sql).to_device()
    return torch.from_dlpack(table.matrix(["a", "b"], "float64")), torch.from_dlpack(table["b"])


def main(device):
    on_gpu = device != "host"
    where = torch.device(device if on_gpu else "cpu")
    numbers = torch.arange(ROWS, device=where)
    for stream in [None, torch.cuda.Stream(where)] if on_gpu else [None]:
        if on_gpu:
            torch.cuda.synchronize(where)
        with torch.cuda.stream(stream) if on_gpu else contextlib.nullcontext():
            verdicts = []
            for factor in range(2, 2 + ROUNDS):
                matrix, vector = export(device, factor)
                assert matrix.device.type == vector.device.type == where.type
                # Reading at once finds a missing wait.
                verdicts.append((vector == numbers * factor).all())
                if on_gpu:
                    # The next reads are then still queued when the memory is let go, and the next
                    # round would overwrite it if it were reused early.
                    torch.cuda._sleep(100_000_000)
                verdicts.append((matrix[:, 0] == numbers).all())
                verdicts.append((matrix[:, 1] == numbers * factor).all())
                del matrix, vector
                gc.collect()
            assert all(verdicts), verdicts
    kept, _ = export(device, 3)
    release_device_memory()
    assert (kept[:, 1] == numbers * 3).all()
    print(f"PyTorch {torch.__version__} read every export on {kept.device}")


if __name__ == "__main__":
    main(sys.argv[1])
