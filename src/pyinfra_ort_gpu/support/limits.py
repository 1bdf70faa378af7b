"""How large and how deeply nested an input may be. The manual states these numbers."""

from collections.abc import Iterator, Mapping

FILE_SIZE = 32 << 20  # bytes of a text file
DEPTH = 20  # levels of lists and mappings in a value
VALUE_SIZE = 1 << 20  # characters and items in a value
TOO_DEEP = f"nested more than {DEPTH} levels deep"


def excess(value: object) -> str | None:
    """Describe the limit of size or depth that a value exceeds, or return None.

    >>> excess("x" * 2**21), excess(["small"])
    ('larger than 1 MB', None)
    """
    size = 0
    level = [value]
    for _ in range(DEPTH + 1):
        below: list[object] = []
        for part in level:
            items = _items(part)
            size += len(part) if isinstance(part, str) else len(items)
            if size > VALUE_SIZE:
                return f"larger than {VALUE_SIZE >> 20} MB"
            below += items
        if not below:
            return None
        level = below
    return TOO_DEEP


def parts_of(value: object) -> Iterator[object]:
    """Yield a value and every key and item nested in it, however deep or circular it is."""
    waiting = [value]
    seen = set()
    while waiting:
        part = waiting.pop()
        if id(part) in seen:
            continue
        yield part
        items = _items(part)
        if items:
            seen.add(id(part))
            waiting += items


def _items(value: object) -> list[object]:
    if isinstance(value, Mapping):
        return [*value, *value.values()]
    return list(value) if isinstance(value, list | tuple | set | frozenset) else []
