"""Work that many hosts of one run ask for at the same moment, done once."""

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
    """What one run has learnt. The next run has another, and so sees what has changed since."""

    def __init__(self) -> None:
        self.locks: dict[object, threading.Lock] = {}
        self.results: dict[object, Any] = {}
        self.secrets: dict[re.Pattern[str], str] = {}  # each with what is shown in its place

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)


def active_memo() -> Memo:
    """Return the run's memo. Outside a run, that is a new one each time."""
    return _active.get(None) or Memo()


def once(function: Callable[P, T]) -> Callable[P, T]:
    """Keep a function's result or findings in the active `Memo`. Later callers wait for them."""

    @wraps(function)
    def shared(*args: P.args, **kwargs: P.kwargs) -> T:
        memo, key = active_memo(), (function, args, *sorted(kwargs.items()))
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
