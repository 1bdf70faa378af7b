"""Whether a binary has code for a GPU, by NVIDIA's compatibility rules."""

from collections.abc import Iterable
from functools import cache

from packaging.version import Version

from ...model.wheels import OrtBuild
from .model import Kernels


@cache
def code_for(
    sass: tuple[str, ...], ptx: tuple[str, ...], capability: Version, tegra: bool = False
) -> Kernels | None:
    """Say whether a binary has native code for a GPU, code that the driver compiles, or none.

    Plain or `f` SASS runs on later minors of its major, `a` on one architecture only, and plain PTX
    on all later GPUs. On Tegra, only code for that very GPU counts.

    >>> code_for(("80",), ("80",), Version("8.6")), code_for(("80",), ("80",), Version("9.0"))
    ('native', 'jit')
    """
    gpu = (capability.major, capability.minor)

    def serves(target: str, forward: bool) -> bool:
        built = divmod(int(target.rstrip("af")), 10)
        if target.endswith("a") or tegra:
            return built == gpu
        return built <= gpu and (built[0] == gpu[0] or (forward and not target.endswith("f")))

    if any(serves(target, forward=False) for target in sass):
        return "native"
    return "jit" if any(serves(target, forward=True) for target in ptx) else None


def kernels_for(build: OrtBuild, capabilities: Iterable[Version], tegra: bool = False) -> Kernels:
    """Return "jit" if the driver must compile PTX for any of these GPUs, and otherwise "native"."""
    kinds = {code_for(build.sass, build.ptx, capability, tegra) for capability in capabilities}
    return "jit" if "jit" in kinds else "native"


def first_of_major(capability: Version) -> Version:
    """Return the oldest GPU whose code this one runs natively: 8.9 runs that of 8.0 to 8.9."""
    return Version(f"{capability.major}.0")


def architecture(capability: Version) -> str:
    """Spell a compute capability as nvcc does: 8.7 becomes "87"."""
    return f"{capability.major}{capability.minor}"
