"""From Parquet, through rolling features, to a PyTorch tensor that never leaves the device.

Usage: python rolling_features.py [DEVICE]. With no GPU, give "host".
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from datafusion_cuda import SessionContext, col

SYMBOLS, MINUTES = 50, 2_000
FEATURES = ["price_mean", "price_std", "size_mean", "size_std"]


def write_trades(path: Path) -> None:
    """Writes a random walk of prices for each symbol."""
    random = np.random.default_rng(0)
    trades = {
        "symbol": np.repeat([f"S{number:02}" for number in range(SYMBOLS)], MINUTES),
        "minute": np.tile(np.arange(MINUTES), SYMBOLS),
        "price": 100 + random.normal(size=(SYMBOLS, MINUTES)).cumsum(axis=1).ravel(),
        "size": random.integers(1, 500, SYMBOLS * MINUTES),
    }
    pq.write_table(pa.table(trades), path)


def main(device: str) -> None:
    ctx = SessionContext(strict=True, device=device)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "trades.parquet"
        write_trades(path)
        features = (
            ctx.read_parquet(path)
            .rolling(
                ["price", "size"], ["mean", "std"], order_by="minute", window=30, group_by="symbol"
            )
            # A symbol's first rows have no full window.
            .filter(col("price_mean").is_not_null())
            .sort("symbol", "minute")
            .to_device()
        )
    x = torch.from_dlpack(features.matrix(FEATURES, dtype="float32"))
    y = torch.from_dlpack(features["price"])
    print(f"x: {tuple(x.shape)} {x.dtype} on {x.device}")
    print(f"mean distance of a price from its rolling mean: {(y - x[:, 0]).abs().mean():.3f}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "auto")
