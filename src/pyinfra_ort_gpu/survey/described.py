"""Hosts that a file describes, for planning without connecting to anything."""

import json
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

from packaging.version import Version

from ..catalog.jetpack import boards
from ..catalog.platforms import find_platform
from ..model.host import Driver, Gpu, Host, Jetson, Os, Prefix, Python
from ..model.records import ROOT_PREFIX
from ..settings import values
from ..support.limits import TOO_DEEP, excess
from ..support.text import read_text
from ..support.versions import minor

T = TypeVar("T")

_FIELDS = ("name", "os", "os_version", "arch", "glibc", "pythons", "driver", "gpus", "l4t")
_ARCH = {"amd64": "x86_64", "arm64": "aarch64", "sbsa": "aarch64"}
_OS = {"amazon": "amzn", "amazonlinux": "amzn", "alma": "almalinux", "redhat": "rhel"}


def read_hosts(path: Path) -> list[Host]:
    """Read one described host or a list. Raises ValueError, saying where, for anything else."""
    try:
        # Numbers stay text, so that 3.10 and 22.04 are read as they were written.
        data = json.loads(read_text(path), parse_float=str, parse_int=str)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except RecursionError:
        raise ValueError(f"{path} is {TOO_DEEP}") from None
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    hosts = []
    for number, entry in enumerate(data if isinstance(data, list) else [data], 1):
        try:
            hosts.append(describe_host(entry, f"host-{number}"))
        except ValueError as error:
            raise ValueError(f"{path}, host {number}: {error}") from None
    if not hosts:
        raise ValueError(f"{path} describes no host")
    return hosts


def describe_host(entry: Any, name: str = "host") -> Host:
    """Make a `Host` from one entry of a hosts file. Raises ValueError for a wrong entry.

    What the entry leaves out is taken from its distribution, such as glibc and Python.

    >>> str(describe_host({"os": "ubuntu", "os_version": "24.04", "arch": "amd64"}).glibc)
    '2.39'
    """
    if not isinstance(entry, dict):
        raise ValueError(f"expected an object with {', '.join(_FIELDS)}")
    exceeded = excess(entry)
    if exceeded:
        raise ValueError(f"it is {exceeded}")
    for key in entry:
        if key not in _FIELDS:
            close = get_close_matches(key, _FIELDS) or _FIELDS
            raise ValueError(f"{key!r:.200} is not a field; use {' or '.join(close)}")

    def field(key: str, read: Callable[[Any], T], required: bool = False) -> T | None:
        if entry.get(key) is None:
            if required:
                raise ValueError(f"{key!r} is missing")
            return None
        try:
            return read(entry[key])
        except ValueError as expected:
            raise ValueError(f"{key!r} is {entry[key]!r:.200}; give {expected}") from None

    os_id = str(field("os", values.text, required=True)).strip().lower()
    arch = str(field("arch", values.text, required=True)).strip().lower()
    os = Os(_OS.get(os_id, os_id), (field("os_version", values.text) or "").strip())
    arch = _ARCH.get(arch, arch)
    platform = find_platform(os.id, os.version, (), "", arch)
    glibc = field("glibc", _version)
    if not glibc and not platform and os.id != "alpine":
        raise ValueError(f"'glibc' is missing, and {str(os)!r} is not a known distribution")
    versions = field("pythons", _each(_version))
    if versions is None:
        versions = [platform.python] if platform else []
    capabilities = field("gpus", _each(values.capability)) or []
    gpus = tuple(Gpu(n, f"compute capability {cc} GPU", cc) for n, cc in enumerate(capabilities))
    driver = field("driver", values.driver_version)
    jetson = None
    l4t = field("l4t", _version)
    if l4t:
        board = next((board for board in boards() if board.capability in capabilities), None)
        jetson = Jetson(l4t, board.socs[0] if board else None)
        gpus = gpus or (Gpu(0, "Jetson", None),)
    return Host(
        name=field("name", values.text) or name,
        os=os,
        arch=arch,
        glibc=glibc or (platform.glibc if platform else None),
        prefix=Prefix(ROOT_PREFIX),
        jetson=jetson,
        pythons=tuple(Python(minor(v), f"/usr/bin/python{minor(v)}") for v in versions),
        driver=Driver(driver, smi="ok" if driver else "absent"),
        gpus=gpus if driver or jetson else (),
        pci_gpus=() if jetson else gpus,
    )


def _version(value: object) -> Version:
    try:
        return Version(str(value).lstrip("Rr"))
    except ValueError:
        raise ValueError("a version number") from None


def _each(read: Callable[[Any], T]) -> Callable[[Any], list[T]]:
    """Turn a reader of one value into a reader of one value or a list."""
    return lambda value: [read(item) for item in (value if isinstance(value, list) else [value])]
