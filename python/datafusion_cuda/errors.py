"""How Python hears of work that is left on the CPU."""

import logging
import warnings
from collections import deque
from contextlib import suppress


class StrictModeError(Exception):
    """Strict mode refused a plan. The message lists every operator that is on the CPU, and why."""


class FallbackWarning(UserWarning):
    """Work runs on the CPU that was meant for the device. A process gives each reason once."""


# DataFusion's methods turn every error into text, so this is all that marks one of strict mode.
_STRICT_PREFIX = "gpu.strict is on, but "
_pending: deque[str] = deque(maxlen=100)


class _Collector(logging.Handler):
    """Holds the library's warnings until its call returns.

    They are logged from inside Rust, and on any thread. A warning that a filter turned into an
    exception could not be raised there, and would not point at the user's line.
    """

    def emit(self, record: logging.LogRecord) -> None:
        _pending.append(record.getMessage())


_logger = logging.getLogger("datafusion_cuda")
_logger.addHandler(_Collector(logging.WARNING))
if _logger.level == logging.NOTSET:
    _logger.setLevel(logging.WARNING)


def _warn_of_fallbacks(stacklevel: int) -> None:
    while _pending:
        # Another thread may have taken the last one.
        with suppress(IndexError):
            warnings.warn(_pending.popleft(), FallbackWarning, stacklevel=stacklevel + 1)


def _as_strict_error(error: Exception) -> StrictModeError | None:
    _, prefix, rest = str(error).partition(f"Error during planning: {_STRICT_PREFIX}")
    return StrictModeError(_STRICT_PREFIX + rest) if prefix else None
