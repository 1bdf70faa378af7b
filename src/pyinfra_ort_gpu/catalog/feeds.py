"""What is published outside the package index: Microsoft's feeds, C archives and TensorRT."""

from dataclasses import replace
from functools import cache

from packaging.version import Version

from ..model.wheels import OrtBuild, Wheel
from ..support.tags import abi
from ..support.versions import Wanted, python_minors
from .declared import declared_build
from .platforms import Repository
from .tables import table

FIRST_WITH_C_LIBRARY = Version("1.19")  # in its wheel


@cache
def feed_wheels(arch: str) -> tuple[Wheel, ...]:
    """List the wheels on Microsoft's feeds, as yet unmeasured: one for each release and Python."""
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
        for python in python_minors(*row["python"])
    )


def feed_index(name: str) -> str:
    """Return the index URL of one of Microsoft's feeds."""
    return str(table("feeds")["feed_index"].format(feed=name))


def c_archive(build: OrtBuild) -> str | None:
    """Return the address of Microsoft's archive of the C library that matches one of its wheels."""
    for row in table("feeds")["archive"] if build.arch == "x86_64" else ():
        if Wanted(row["versions"]).allows(build.version) and row["cuda"] == build.cuda.major:
            return str(table("feeds")["c_archive"].format(version=build.version, kind=row["kind"]))
    return None


def tensorrt_libraries(major: int) -> dict[str, str]:
    """Map each soname of a TensorRT major to its package. An unknown major has none."""
    parts = table("feeds")["tensorrt"].get(str(major), {})
    return {f"{stem}.so.{major}": package for stem, package in parts.items()}


def packages_tensorrt(repository: Repository, major: int) -> bool:
    """Say whether NVIDIA is known to package this major in one of its repositories."""
    known = table("feeds")["tensorrt_repositories"].get(str(major), ())
    return f"{repository.name}/{repository.arch}" in known


def tensorrt_releases(major: int, capabilities: tuple[Version, ...]) -> str:
    """Return a pattern for the releases of a TensorRT major that support all these GPUs.

    That is the major itself if every release does, and "" if none does.

    >>> tensorrt_releases(10, (Version("7.0"),))
    '10.[0-4]'
    """
    for row in table("feeds")["tensorrt_limit"]:
        if row["major"] == major and any(cc < Version(row["below"]) for cc in capabilities):
            return str(row["releases"])
    return str(major)
