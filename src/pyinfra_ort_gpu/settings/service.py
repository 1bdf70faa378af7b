"""Readers of `ort_user` and `ort_service`. A ValueError's text completes "Give ..."."""

import re

# The characters that systemd allows. Others, such as "*", would make systemctl match many units.
_UNIT = re.compile(r"[\w:.\\-]+(@[\w:.\\@-]+)?", re.ASCII)
_OTHER_KINDS = re.compile(r"\.(socket|target|timer|path|mount|automount|swap|device|slice|scope)$")
_LONGEST_UNIT = 255


def account(value: object) -> str:
    """Read an account's name or its number."""
    if isinstance(value, int) and not isinstance(value, bool):
        value = str(value)
    if not isinstance(value, str) or not re.fullmatch(r"[^\s:/\x00-\x1f-][^\s:/\x00-\x1f]*", value):
        raise ValueError('the name or the number of an account on the host, such as "web"')
    return value


def units(value: object) -> tuple[str, ...]:
    """Read the name of a systemd service, or a list of them, and return the names in full.

    >>> units(["web", "worker@1.service", "web.service"])
    ('web.service', 'worker@1.service')
    """
    if isinstance(value, str):
        value = value.split(",")
    names = value if isinstance(value, list | tuple) else [value]
    return tuple(dict.fromkeys(map(_unit, names)))


def _unit(value: object) -> str:
    stem = value.strip().removesuffix(".service") if isinstance(value, str) else ""
    name = f"{stem}.service"
    if _OTHER_KINDS.search(str(value).strip()):
        raise ValueError("the service that runs the program, and not a unit of another kind")
    if stem.endswith("@"):
        raise ValueError('an instance of the template, such as "worker@1"')
    if not _UNIT.fullmatch(stem) or len(name) > _LONGEST_UNIT:
        raise ValueError('the name of a systemd service, such as "myapp", or a list of names')
    return name
