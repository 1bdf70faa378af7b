"""Version constraints as people write them: a version, a prefix of one, or a specifier."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

_PLAIN = re.compile(r"\d+(\.\d+)*")


@dataclass(frozen=True)
class Wanted:
    """A constraint on a version. The empty one allows all, and is false.

    >>> Wanted("1.26").allows(Version("1.26.1")), Wanted("<1.26").allows(Version("1.26.1"))
    (True, False)
    """

    text: str = ""

    @classmethod
    def parse(cls, text: str) -> Wanted:
        """Read a version or a specifier. Raises ValueError for any other text."""
        text = text.strip().removeprefix("v")
        if _PLAIN.fullmatch(text.removesuffix(".*")):
            return cls(text.removesuffix(".*"))
        SpecifierSet(text)
        return cls(text)

    def __bool__(self) -> bool:
        return bool(self.text)

    def __str__(self) -> str:
        return self.text

    def allows(self, version: Version) -> bool:
        """Say whether a version meets this constraint."""
        return not self.text or _allows(self.text, version.release, version)

    @property
    def named(self) -> Version | None:
        """The version in a constraint such as "12.8" or "==12.8", or None for a range."""
        text = self.text.removeprefix("==").removesuffix(".*")
        return Version(text) if _PLAIN.fullmatch(text) else None


@cache
def _allows(text: str, release: tuple[int, ...], version: Version) -> bool:
    if _PLAIN.fullmatch(text):
        # Compare only the parts that both have, so that 3.10.12 matches a Python known as 3.10.
        return all(int(a) == b for a, b in zip(text.split("."), release, strict=False))
    return SpecifierSet(text).contains(version, prereleases=True)


@cache
def minor(version: Version) -> Version:
    """Return just the major and minor of a version, such as 12.8 for 12.8.1."""
    return Version(f"{version.major}.{version.minor}")


def find_version(text: str) -> Version | None:
    """Return the first dotted number in `text`."""
    match = re.search(r"\d+(\.\d+)+", text)
    return Version(match[0]) if match else None


def python_minors(first: str, last: str) -> tuple[Version, ...]:
    """List the Python minors from `first` to `last`, both included.

    >>> [str(python) for python in python_minors("3.9", "3.11")]
    ['3.9', '3.10', '3.11']
    """
    return tuple(Version(f"3.{n}") for n in range(Version(first).minor, Version(last).minor + 1))
