"""Readers that check one setting's value and return it with its proper type.

For a wrong value, each raises a ValueError whose text completes the sentence "Give ...".
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import get_args
from urllib.parse import quote, urlsplit

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from ..catalog.cuda import cuda_minors
from ..catalog.store import load_catalog
from ..model.stack import CudaSource
from ..support.versions import Wanted

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
# The loader splits its search path at these, or expands them.
_BREAKS_LOADER = re.compile(r"[:;\x00-\x1f\x7f]|\$\{?(ORIGIN|LIB|PLATFORM)")
_SECONDS = {
    name: seconds
    for seconds, names in (
        (1, "s sec second seconds"),
        (60, "m min minute minutes"),
        (3600, "h hour hours"),
        (86400, "d day days"),
        (7 * 86400, "w week weeks"),
    )
    for name in names.split()
}


@dataclass(frozen=True)
class Assumed:
    """The driver and GPUs to plan for on a host that has none."""

    driver: str | None = None
    gpus: tuple[Version, ...] = ()


def flag(value: object) -> bool:
    """Read True or False."""
    if not isinstance(value, bool):
        raise ValueError("True or False")
    return value


def text(value: object) -> str:
    """Read text that is not blank. A `Path` counts as text."""
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("text that is not empty")
    return value


def count(value: object) -> int:
    """Read a positive integer."""
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise ValueError("a whole number above 0")
    return value


def period(value: object) -> int:
    """Read `ort_watch` as seconds, where 0 means never. A number without a unit is refused.

    >>> period("1h 30m"), period(True), period(False)
    (5400, 86400, 0)
    """
    if isinstance(value, bool):
        return _SECONDS["day"] * value
    written = str(value).strip()
    written = {"hourly": "1h", "daily": "1d", "weekly": "1w"}.get(written, written)
    part = r"([0-9]{1,8}(?:\.[0-9]+)?) *([a-z]+) *"
    parts = re.findall(part, written) if re.fullmatch(f"(?:{part})+", written) else []
    if all(unit in _SECONDS for _, unit in parts):
        seconds = round(sum(float(number) * _SECONDS[unit] for number, unit in parts))
        if 60 <= seconds <= 366 * _SECONDS["day"]:
            return seconds
    raise ValueError('True, False, or a period from a minute to a year, such as "6h" or "30m"')


def one_of(*choices: str) -> Callable[[object], str]:
    """Return a reader that accepts only these words."""

    def read(value: object) -> str:
        if not isinstance(value, str) or value not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return value

    return read


cuda_source = one_of(*get_args(CudaSource))


def stack_name(value: object) -> str:
    """Read a stack's name, which must be safe to use as the name of a folder."""
    if isinstance(value, int) and not isinstance(value, bool):
        value = str(value)
    if not isinstance(value, str) or not _NAME.fullmatch(value):
        raise ValueError(
            "a name of letters, digits, '.', '_' and '-' that starts with a letter or a digit"
        )
    return value


def stack_names(value: object) -> tuple[str, ...]:
    """Read a list of stacks' names, or text with commas between them."""
    return tuple(map(stack_name, _as_list(value)))


def switches(value: object) -> tuple[tuple[str, str, str], ...]:
    """Read `ort_undo` as (host, stack, mark), where the mark identifies the switch to undo."""
    if not isinstance(value, Mapping) or not value:
        raise ValueError("what `ort-gpu rollout` printed when it halted")
    if not all(isinstance(stacks, Mapping) for stacks in value.values()):
        raise ValueError("a mapping of stacks for each host, as `ort-gpu rollout` printed it")
    return tuple(
        (text(host), stack_name(stack), text(mark))
        for host, stacks in value.items()
        for stack, mark in stacks.items()
    )


def host_path(value: object) -> str:
    """Read a path on the host, where `~` is the home folder."""
    path = text(value)
    if not path.startswith(("/", "~/")) or ".." in path.split("/") or _BREAKS_LOADER.search(path):
        raise ValueError("a path that starts with / or ~/, without '..', ':', ';' or line breaks")
    path = re.sub("/+", "/", os.path.normpath(path))
    if path in ("/", "~"):
        raise ValueError("a folder of its own, not / or the home folder")
    return path


def metrics_file(value: object) -> str:
    """Read `ort_metrics`, the path of a .prom file on the host."""
    path = host_path(value)
    if not path.endswith(".prom"):
        raise ValueError("a file whose name ends in .prom, since node_exporter reads no other")
    return path


def controller_path(value: object, folder: Path) -> Path:
    """Read a path on the controller. A relative one starts from `folder`."""
    if "://" in text(value):
        raise ValueError("a path on the controller, not a URL")
    try:
        return folder / Path(text(value)).expanduser()
    except RuntimeError:
        raise ValueError("the path in full; the controller has no such home folder") from None


def controller_file(value: object, folder: Path) -> Path:
    """Read the path of a file that exists on the controller, relative to `folder`."""
    path = controller_path(value, folder)
    if not path.is_file():
        raise ValueError(f"a file on the controller; there is none at {path}")
    return path


def controller_folder(value: object, folder: Path) -> Path:
    """Read the path of a folder that exists on the controller, relative to `folder`."""
    path = controller_path(value, folder)
    if not path.is_dir():
        raise ValueError(f"a folder on the controller; there is none at {path}")
    return path


def url(value: object) -> str:
    """Read an http or https URL."""
    address = text(value)
    try:
        parts = urlsplit(address)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"[\s\x00-\x1f]", address):
        raise ValueError("an http or https URL, with any password percent-encoded")
    return address


def url_or_folder(value: object, folder: Path) -> str:
    """Read a URL, or a folder on the controller, which is returned as a `file:` URL."""
    address = text(value)
    if address.startswith("file://"):
        return address
    return url(address) if "://" in address else controller_folder(address, folder).as_uri()


def wheel(value: object, folder: Path) -> str:
    """Read a file on the controller, or a URL that ends in its hash."""
    if "://" not in text(value):
        return str(controller_file(value, folder))
    if not re.search(r"#sha256=[0-9a-fA-F]{64}$", url(value)):
        raise ValueError("a file, or a URL that ends in #sha256=HASH")
    # Manifests and locks record this URL without its login, which these would hide from `redact`.
    return re.sub(r'[<>"](?=.*@)', lambda odd: quote(odd[0]), url(value))


def fingerprint(value: object) -> str:
    """Read an OpenPGP key's fingerprint, and return it in capitals without spaces."""
    digits = str(value).replace(" ", "").upper()
    if not re.fullmatch(r"[0-9A-F]{40}", digits):
        raise ValueError("an OpenPGP fingerprint of 40 hexadecimal digits")
    return digits


def ort_version(value: object) -> Wanted:
    """Read a constraint on the ONNX Runtime release."""
    return _wanted(value, (build.version for build in load_catalog().ort))


def cuda_version(value: object) -> Wanted:
    """Read a constraint on the CUDA version."""
    return _wanted(value, cuda_minors())


def cudnn_version(value: object) -> Wanted:
    """Read a constraint on the cuDNN version."""
    return _wanted(value, (release.version for release in load_catalog().cudnn))


def python(value: object) -> Wanted | str:
    """Read a version, or the path of an interpreter."""
    if isinstance(value, os.PathLike) or (isinstance(value, str) and "/" in value):
        return host_path(value)
    if isinstance(value, str):
        value = value.removeprefix("python")
    return _wanted(value, (Version(f"3.{number}") for number in range(6, 30)))


def _wanted(value: object, known: Iterable[Version]) -> Wanted:
    """Read a version constraint. The `known` versions show what an unquoted number means."""
    expected = 'a version, a prefix of one or a specifier, such as "12.8" or ">=12,<13"'
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(expected)
    if isinstance(value, float):
        value = _version_from_number(value, list(known))
    try:
        return Wanted.parse(str(value))
    except ValueError:
        raise ValueError(expected) from None


def _version_from_number(number: float, known: list[Version]) -> str:
    """Return the version that an unquoted number stands for. To Python and YAML, 3.10 is 3.1.

    A version that is somewhat newer than all that are known counts too, since it may be out by now.
    """
    newest = max(known)
    possible = {f"{version.major}.{version.minor}" for version in known}
    possible |= {f"{newest.major}.{minor}" for minor in range(newest.minor, newest.minor * 3 // 2)}
    meant = sorted(version for version in possible if float(version) == number)
    if len(meant) > 1:
        quoted = " or ".join(f'"{version}"' for version in meant)
        raise ValueError(f"text here, since the number could mean {quoted}; quote it")
    return meant[0] if meant else str(number)


def gpus(value: object) -> tuple[str, ...]:
    """Read indexes as nvidia-smi counts them, or UUIDs. An empty result means all GPUs."""
    if value == "all":
        return ()
    chosen = tuple(map(str, _as_list(value)))
    if not chosen or not all(re.fullmatch(r"\d+|GPU-[0-9a-f-]+", gpu) for gpu in chosen):
        raise ValueError('"all", or a list of GPU indexes or UUIDs, such as [0, 1]')
    return chosen


def capability(value: object) -> Version:
    """Read a GPU's compute capability, such as "8.6"."""
    if not re.fullmatch(r"\d{1,2}\.\d", str(value)):
        raise ValueError('compute capabilities, such as "8.6"')
    return Version(str(value))


def driver_version(value: object) -> str:
    """Read a driver's version, such as "580.65.06". It stays text, to keep its zeros."""
    expected = 'a driver version in quotes, such as "580.65.06"'
    if isinstance(value, float):  # 550.120 would be read as 550.12
        raise ValueError(expected)
    try:
        Version(str(value))
    except InvalidVersion:
        raise ValueError(expected) from None
    return str(value)


def driver_branch(value: object) -> str:
    """Read a driver branch, such as 580."""
    if not re.fullmatch(r"\d{3}", str(value)):
        raise ValueError("a driver branch, such as 580")
    return str(value)


def assumed(value: object) -> Assumed:
    """Read `ort_assume`: the driver and GPUs to plan for."""
    if not isinstance(value, Mapping) or not value or set(value) - {"driver", "gpus"}:
        raise ValueError('a mapping such as {"driver": "580.65.06", "gpus": ["9.0"]}')
    driver = value.get("driver")
    return Assumed(
        None if driver is None else driver_version(driver),
        tuple(map(capability, _as_list(value.get("gpus", ())))),
    )


def requirements(value: object, folder: Path) -> tuple[str, ...] | Path:
    """Read `ort_requirements`: a list of requirements, or a file or a project from `folder`."""
    expected = 'a list such as ["fastembed"], a requirements file, or a project\'s folder'
    if isinstance(value, list | tuple):
        if all(isinstance(line, str | os.PathLike) for line in value):
            return tuple(map(text, value))
    elif isinstance(value, str | os.PathLike):
        path = controller_path(value, folder)
        if path.is_file() or (path.is_dir() and os.fspath(value).strip()):
            return path
        expected += f"; there is none at {path}"
    raise ValueError(expected)


def extras(value: object) -> tuple[str, ...]:
    """Read `ort_extras`, and return the names normalized and sorted."""
    names = _as_list(value)
    if not all(isinstance(name, str) and _NAME.fullmatch(name) for name in names):
        raise ValueError('names of extras or dependency groups, such as ["cuda"]')
    return tuple(sorted({canonicalize_name(str(name)) for name in names}))


def _as_list(value: object) -> list[object]:
    """Return the items of a list or of comma-separated text. Any other value is one item."""
    if isinstance(value, list | tuple):
        return list(value)
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else [value]
