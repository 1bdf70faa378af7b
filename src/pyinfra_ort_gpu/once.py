"""Work that many hosts ask for at the same moment, done once."""

from __future__ import annotations

import threading
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from .findings import FindingError

P = ParamSpec("P")
T = TypeVar("T")


def once(function: Callable[P, T]) -> Callable[P, T]:
    """Like `functools.cache`, but later callers wait for the first, and share its findings too."""
    locks: dict[object, threading.Lock] = {}
    results: dict[object, T | FindingError] = {}

    @wraps(function)
    def shared(*args: P.args, **kwargs: P.kwargs) -> T:
        key = (args, *sorted(kwargs.items()))
        with locks.setdefault(key, threading.Lock()):
            if key not in results:
                try:
                    results[key] = function(*args, **kwargs)
                except FindingError as refusal:
                    results[key] = refusal
        if isinstance(result := results[key], FindingError):
            raise FindingError(*result.findings)
        return result

    return shared
