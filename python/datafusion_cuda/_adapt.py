"""Makes the methods that our classes inherit from DataFusion's behave as ours."""

import functools
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

from datafusion_cuda.errors import _as_strict_error, _warn_of_fallbacks

P = ParamSpec("P")
R = TypeVar("R")
C = TypeVar("C", bound=type)

_PLANNING_DUNDERS = {"__getitem__", "__repr__", "_repr_html_", "__arrow_c_stream__"}
_PLANNING_DUNDERS |= {"__iter__", "__aiter__"}
_subclass_of: dict[type, type] = {}
_is_nested = ContextVar("_is_nested", default=False)


def adapt(function: Callable[P, R]) -> Callable[P, R]:
    """Wraps a function so that it returns our classes, raises our errors and gives our warnings."""

    @functools.wraps(function)
    def adapted(*args: P.args, **kwargs: P.kwargs) -> R:
        was_nested = _is_nested.get()
        token = _is_nested.set(True)
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            if strict := _as_strict_error(error):
                raise strict from None
            raise
        finally:
            _is_nested.reset(token)
        # Only the outermost call knows the user's line.
        if not was_nested:
            _warn_of_fallbacks(stacklevel=2)
        # DataFusion's methods construct its classes by name. Ours add no fields to them.
        if subclass := _subclass_of.get(type(result)):
            result.__class__ = subclass
        return result

    return adapted


def adapt_methods(subclass: C) -> C:
    """Applies `adapt` to every public method of a direct subclass of one of DataFusion's."""
    (base,) = subclass.__bases__
    _subclass_of[base] = subclass
    members: dict[str, Any] = {**vars(base), **vars(subclass)}
    for name, member in members.items():
        if inspect.isfunction(member) and (not name.startswith("_") or name in _PLANNING_DUNDERS):
            setattr(subclass, name, adapt(member))
    return subclass
