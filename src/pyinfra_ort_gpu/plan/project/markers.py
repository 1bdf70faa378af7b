"""Environment markers: the conditions after the `;` of a requirement."""

import re
from collections.abc import Callable, Iterable

from packaging.markers import Marker
from packaging.version import Version

from ...support.versions import Wanted

PYTHONS = tuple(Version(f"3.{minor}") for minor in range(6, 20))
ARCHES = ("x86_64", "aarch64")

_OPERAND = r"""(?:"[^"]*"|'[^']*'|[a-z_.]+)"""
_COMPARISON = re.compile(rf"{_OPERAND}(?:\s*[<>=!~]=?=?\s*|\s+(?:not\s+)?in\s+){_OPERAND}")


def host_environment(arch: str, python: Version, kernel: str = "") -> dict[str, str]:
    """Return the value of each marker variable on a Linux host. None is the controller's."""
    return {
        "sys_platform": "linux",
        "platform_system": "Linux",
        "os_name": "posix",
        "platform_machine": arch,
        "platform_release": kernel,
        "platform_version": "",
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
        "implementation_version": f"{python}.0",
        "python_version": str(python),
        "python_full_version": f"{python}.0",
    }


def can_apply(marker: Marker | None, arch: str, kernel: str = "") -> bool:
    """Say whether a marker holds on this host for at least one Python."""
    environments = (host_environment(arch, python, kernel) for python in PYTHONS)
    return marker is None or any(map(marker.evaluate, environments))


def with_markers(line: str, *markers: Marker | str | None) -> str:
    """Add markers that must all hold to a requirement that has none.

    >>> with_markers("numpy", "os_name == 'posix'", None)
    'numpy ; os_name == "posix"'
    """
    joined = " and ".join(f"({marker})" for marker in markers if marker)
    return f"{line} ; {Marker(joined)}" if joined else line


def partly_evaluated(marker: str, variables: str, holds: Callable[[str], bool]) -> str:
    """Replace the comparisons of some variables by ones that are always true or always false.

    `variables` is a pattern for their names, and `holds` evaluates one such comparison.

    >>> partly_evaluated("'a' in extras and os_name == 'nt'", "extras", lambda comparison: True)
    "python_version > '0' and os_name == 'nt'"
    """

    def replaced(match: re.Match[str]) -> str:
        if not re.search(rf"^({variables})\b|\b({variables})$", match[0]):
            return match[0]
        return f"python_version {'>' if holds(match[0]) else '<'} '0'"

    return _COMPARISON.sub(replaced, marker)


def for_kernel(line: str, kernel: str) -> str:
    """Evaluate `platform_release` in a requirement, since uv cannot be told the host's kernel."""
    requirement, separator, marker = line.rpartition(";")
    if not separator or "platform_release" not in marker:
        return line
    return f"{requirement};{marker_for_kernel(marker, kernel)}"


def marker_for_kernel(marker: str, kernel: str) -> str:
    """Do the same for a marker alone."""
    host = {"platform_release": kernel}
    return partly_evaluated(marker, "platform_release", lambda text: Marker(text).evaluate(host))


def python_range(allowed: Iterable[Version]) -> Wanted:
    """Write a set of Python versions as one specifier, which has no word for "or".

    >>> str(python_range([Version("3.9"), Version("3.11")]))
    '>=3.9,<3.12,!=3.10.*'
    """
    minors = sorted(python.minor for python in allowed)
    if not minors:
        raise ValueError("it allows no Python from 3.6 on")
    gaps = [f"!=3.{minor}.*" for minor in range(minors[0], minors[-1]) if minor not in minors]
    return Wanted(",".join([f">=3.{minors[0]}", f"<3.{minors[-1] + 1}", *gaps]))
