"""Jetson boards, JetPack releases and the wheels built for them."""

from dataclasses import dataclass
from functools import cache
from typing import ClassVar

from packaging.version import Version

from ..model.wheels import Wheel
from ..support.versions import Wanted
from .declared import declared_build
from .platforms import Source
from .tables import table


@dataclass(frozen=True)
class Board:
    """A family of Jetson modules."""

    socs: tuple[str, ...]
    name: str
    capability: Version
    l4t: tuple[int, ...]  # the L4T majors that run on it


@dataclass(frozen=True)
class JetPack:
    """The versions of the libraries that come with a JetPack release."""

    version: Version  # the first JetPack release with these libraries
    cuda: Version
    cudnn: Version
    tensorrt: Version

    system_folder: ClassVar[str] = "/usr/lib/aarch64-linux-gnu"  # holds cuDNN and TensorRT

    @property
    def sbsa(self) -> bool:
        """Whether this JetPack runs the same libraries as an Arm server, as 7 and later do."""
        return self.version.major >= 7

    @property
    def folder(self) -> str:
        """The folder of this JetPack's CUDA libraries."""
        target = "sbsa" if self.sbsa else "aarch64"
        return f"/usr/local/cuda-{self.cuda}/targets/{target}-linux/lib"


@cache
def boards() -> tuple[Board, ...]:
    """List the known Jetson boards."""
    return tuple(
        Board(tuple(row["socs"]), row["name"], Version(row["capability"]), tuple(row["l4t"]))
        for row in table("jetpack")["board"]
    )


def find_board(soc: str | None) -> Board | None:
    """Return the board that has this system on a chip, or None if it is unknown."""
    return next((board for board in boards() if soc in board.socs), None)


@cache
def find_jetpack(l4t: Version) -> JetPack | None:
    """Return the JetPack of a Jetson Linux (L4T) release, or None if it is unknown.

    >>> find_jetpack(Version("36.4.3")).cuda
    <Version('12.6')>
    """
    for row in reversed(table("jetpack")["release"]):
        start = Version(row["from"])
        if start.major == l4t.major and start <= l4t:
            return JetPack(*(Version(row[key]) for key in ("jetpack", "cuda", "cudnn", "tensorrt")))
    return None


def jetpack_source(l4t: Version, mirror: str | None = None) -> Source:
    """Return the repository of one release's CUDA, cuDNN and TensorRT.

    The board's own repository is never added: it holds the driver and the bootloader.
    """
    data = table("jetpack")
    base = (mirror or data["repository"]).rstrip("/")
    suite = f"r{l4t.major}.{l4t.minor}"
    key_url = f"{base}/{data['key']}"
    return Source(f"{base}/common", suite, key_url, data["fingerprint"], "/jetson/common")


@cache
def jetson_wheels(jetpack: JetPack) -> tuple[Wheel, ...]:
    """List the wheels that are published for a JetPack, as yet unmeasured."""
    return tuple(
        Wheel(
            declared_build(
                Version(row["version"]),
                "aarch64",
                [row["abi"]],
                cuda=jetpack.cuda,
                cudnn_major=jetpack.cudnn.major,
                tensorrt_major=jetpack.tensorrt.major,
                sass=row["sass"],
                sha256=row.get("sha256", ""),
                unusual_numpy=row.get("numpy"),
            ),
            source="url",
            origin=row["url"],
            measured=False,
        )
        for row in table("jetpack")["wheel"]
        if Wanted(row["jetpack"]).allows(jetpack.version)
    )
