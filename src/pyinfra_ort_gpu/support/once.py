"""Caches results for one run, so that work which many hosts need is done only once."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from ..model.findings import FindingError

P = ParamSpec("P")
T = TypeVar("T")

_active: ContextVar[Memo] = ContextVar("memo")


class Memo:
    """One run's cached results and known secrets. Each run has its own, so none is stale."""

    def __init__(self) -> None:
        self.locks: dict[object, threading.Lock] = {}
        self.results: dict[object, Any] = {}
        self.secrets: dict[re.Pattern[str], str] = {}  # each pattern, and what replaces it

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make this the memo that `once` and `active_memo` use within the `with` block."""
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)


def active_memo() -> Memo:
    """Return the run's memo. Outside a run, that is a new one each time."""
    return _active.get(None) or Memo()


def once(function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function so that it runs only once in a run for the same arguments.

    Other callers wait for the first, and get its result, or its FindingError.
    """

    @wraps(function)
    def shared(*args: P.args, **kwargs: P.kwargs) -> T:
        memo = active_memo()
        key = (function, args, *sorted(kwargs.items()))
        with memo.locks.setdefault(key, threading.Lock()):
            if key not in memo.results:
                try:
                    memo.results[key] = function(*args, **kwargs)
                except FindingError as refusal:
                    memo.results[key] = refusal
        result: T = memo.results[key]
        if isinstance(result, FindingError):
            raise FindingError(*result.findings)
        return result

    return shared
