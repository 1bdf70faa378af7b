"""What is published beside the index's wheels: other feeds, C archives and TensorRT."""

from __future__ import annotations

from dataclasses import replace
from functools import cache

from packaging.version import Version

from ..model.wheels import OrtBuild, Wheel
from ..support.tags import abi
from ..support.versions import Wanted
from .builds import python_range
from .declared import declared_build
from .tables import table

FIRST_WITH_C_LIBRARY = Version("1.19")  # in its wheel


@cache
def feed_wheels(arch: str) -> tuple[Wheel, ...]:
    """One for each release and Python, since each file is listed and inspected by itself."""
    return tuple(
        Wheel(
            replace(
                declared_build(
                    Version(version),
                    arch,
                    [abi(python)],
                    cuda=Version(row["cuda"]),
                    cudnn_major=row["cudnn"],
                    tensorrt_major=row["tensorrt"],
                    sass=row["sass"],
                ),
                ptx=tuple(row["ptx"]),
                glibc=Version("2.27"),
            ),
            source="url",
            origin=feed_index(row["name"]),
            measured=False,
            feed=row["name"],
        )
        for row in table("feeds")["feed"]
        if arch == "x86_64"
        for version in row["versions"]
        for python in python_range(*row["python"])
    )


def feed_index(name: str) -> str:
    return str(table("feeds")["feed_index"].format(feed=name))


def c_archive(build: OrtBuild) -> str | None:
    """The address of Microsoft's archive of the C library that matches one of its wheels."""
    for row in table("feeds")["archive"] if build.arch == "x86_64" else ():
        if Wanted(row["versions"]).allows(build.version) and row["cuda"] == build.cuda.major:
            return str(table("feeds")["c_archive"].format(version=build.version, kind=row["kind"]))
    return None


def tensorrt_libraries(major: int) -> dict[str, str]:
    """Each soname and its package; none for a major that the table lacks."""
    parts = table("feeds")["tensorrt"].get(str(major), {})
    return {f"{stem}.so.{major}": package for stem, package in parts.items()}


def tensorrt_releases(major: int, capabilities: tuple[Version, ...]) -> str:
    """A pattern for the releases of this major that serve these GPUs; empty if none does."""
    for row in table("feeds")["tensorrt_limit"]:
        if row["major"] == major and any(cc < Version(row["below"]) for cc in capabilities):
            return str(row["releases"])
    return str(major)
