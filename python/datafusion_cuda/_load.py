"""Has DataFusion's Python package run on this wheel's library. It must be imported first.

That package is Python code around a compiled module, `datafusion._internal`. Our library has the
same module linked into it, so we load ours under that name before the package looks for its own.
"""

import atexit
import importlib.metadata
import importlib.util
import sys
from pathlib import Path

from datafusion_cuda import _native

INTERNAL = "datafusion._internal"
# The version of the `datafusion-python` crate that is linked.
LINKED_VERSION = "55.0.0"


def _load_internal() -> None:
    if INTERNAL in sys.modules:
        raise ImportError(
            "datafusion was imported before datafusion_cuda, and has loaded a library with no GPU "
            "support. Import datafusion_cuda first, above anything that imports datafusion. "
            "In a notebook, restart the kernel."
        )
    if (installed := importlib.metadata.version("datafusion")) != LINKED_VERSION:
        raise ImportError(
            f"datafusion_cuda needs datafusion {LINKED_VERSION}, and {installed} is installed. "
            f"Run: pip install datafusion=={LINKED_VERSION}"
        )
    spec = importlib.util.spec_from_file_location(INTERNAL, _native.__file__)
    assert spec and spec.loader
    module = sys.modules[INTERNAL] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    # The import system does this only for a module that it has loaded itself.
    vars(importlib.import_module("datafusion"))["_internal"] = module


_load_internal()
_native.set_python_path([Path(folder) for folder in sys.path])
atexit.register(_native.stop_logging)
