"""Wheel tags, for a host other than this machine."""

import re
from functools import cache

from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import parse_wheel_filename
from packaging.version import Version

_LEGACY = {"manylinux1": 5, "manylinux2010": 12, "manylinux2014": 17}


def abi(python: Version) -> str:
    """Return the ABI tag of a CPython version.

    >>> abi(Version("3.12")), abi(Version("3.6"))
    ('cp312', 'cp36m')
    """
    return f"cp{python.major}{python.minor}{'m' if python.minor < 8 else ''}"


@cache
def supported_tags(python: Version, arch: str, glibc: Version) -> tuple[Tag, ...]:
    """List the wheel tags that a host accepts, best first."""
    platforms = []
    for number in range(glibc.minor, 4, -1):
        platforms.append(f"manylinux_2_{number}_{arch}")
        platforms += [f"{name}_{arch}" for name, level in _LEGACY.items() if level == number]
    platforms.append(f"linux_{arch}")
    version = (python.major, python.minor)
    return (
        *cpython_tags(version, [abi(python)], platforms),
        *compatible_tags(version, abi(python).rstrip("m"), platforms),
    )


@cache
def wheel_glibc(filename: str) -> Version:
    """Return the oldest glibc on which an installer accepts a wheel."""
    return min(platform_glibc(tag.platform) for tag in parse_wheel_filename(filename)[3])


def platform_glibc(platform: str) -> Version:
    """Return the oldest glibc that a platform tag allows, or 0 for plain `linux`.

    >>> str(platform_glibc("manylinux2014_x86_64"))
    '2.17'
    """
    match = re.match(r"manylinux_(\d+)_(\d+)", platform)
    if match:
        return Version(f"{match[1]}.{match[2]}")
    level = _LEGACY.get(platform.partition("_")[0])
    return Version(f"2.{level}" if level else "0")
