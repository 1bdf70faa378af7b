"""What a package uses of CUDA, worked out from readings of its binaries and from its metadata."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from ..model import nvidia
from ..model.wheels import Uses
from ..onhost.doctor.uses import SONAME, Copies, Reading
from .cuda import cuda_of_ptx
from .nvidia_wheels import TOOLKIT

_SUBSTANTIAL = 0.1  # of the largest binary's GPU code; one with less cannot serve a GPU by itself


def uses_of(binaries: Sequence[Reading], copies: Copies, requires: Iterable[Requirement]) -> Uses:
    """Work out which CUDA, libraries and GPU code a package uses.

    `copies` maps each NVIDIA library that the package bundles to its major, and `requires` is its
    Requires-Dist.
    """
    copies = dict(copies)
    _, optional = declared_libraries(requires)
    named = {name for each in binaries for name in _sonames(each)}
    if not named and not copies and not any(each["code_size"] for each in binaries):
        return Uses()
    # A library whose name is put together at run time shows only in the package's extras.
    named.update(soname for _, soname in optional)
    if _cudnn_is_optional(binaries):
        named = {name for name in named if not name.startswith("libcudnn")}
    if "libcudnn" in copies and not any(stem.startswith("libcudnn_") for stem in copies):
        named.add(f"libcudnn.so.{copies.pop('libcudnn')}")  # it opens its parts from the stack
    named = {name for name in named if SONAME.fullmatch(name) and nvidia.stem(name) not in copies}
    cudnn = {int(name.split(".")[2]) for name in named if name.startswith("libcudnn")}
    stems = {nvidia.stem(name) for name in named} & {*nvidia.BY_STEM}
    # Linked libraries decide. Those opened at run time may be tried in turn, so any will do.
    majors = _cuda_majors(named & {*each["linked"]} for each in binaries)
    majors = majors or _cuda_majors(named & {*each["opened"]} for each in binaries)
    majors = majors or {major for major, _ in optional}
    main = _main_code(binaries)
    clues = [cuda_of_ptx(each["ptx_isa"]) for each in main if each["ptx_isa"]]
    bundled_runtime = copies.get(nvidia.RUNTIME.stem)
    if bundled_runtime:
        clues.append(f"{bundled_runtime}.0")
    # The largest binary may be an option for the newest GPUs, as xformers' FlashAttention is.
    largest = max((each["code_size"] for each in binaries), default=0)
    code = [*main, *(each for each in binaries if each["code_size"] >= _SUBSTANTIAL * largest)]
    return Uses(
        majors=tuple(sorted(majors)),
        cudnn=tuple(sorted(cudnn)),
        libraries=tuple(sorted(stems)),
        sass=tuple(sorted({target for each in code for target in each["sass"]})),
        ptx=tuple(sorted({target for each in code for target in each["ptx"]})),
        built_with=next(iter(clues), None),
    )


def read_requirements(lines: Iterable[str]) -> Iterator[Requirement]:
    """Parse a package's requirements, skipping the invalid ones that old packages have."""
    for line in lines:
        with suppress(InvalidRequirement):
            yield Requirement(line)


def declared_libraries(
    requires: Iterable[Requirement],
) -> tuple[set[tuple[int, str]], set[tuple[int, str]]]:
    """Return the CUDA libraries that these requirements install: always, and only with an extra.

    Each library is a pair of its CUDA major and its soname.

    >>> declared_libraries([Requirement("nvidia-cufft-cu12")])
    ({(12, 'libcufft.so.11')}, set())
    """
    required: set[tuple[int, str]] = set()
    optional: set[tuple[int, str]] = set()
    for requirement in requires:
        is_extra = re.search(r"\bextra\b", str(requirement.marker))
        (optional if is_extra else required).update(_sonames_in(requirement))
    return required, optional


def _sonames_in(requirement: Requirement) -> Iterator[tuple[int, str]]:
    name = canonicalize_name(requirement.name)
    pinned = {re.split(r"\D", s.version)[0] for s in requirement.specifier if "<" not in s.operator}
    for major in nvidia.MAJORS[1:]:
        toolkit = name == TOOLKIT and str(major) in pinned
        for library in nvidia.LIBRARIES:
            if name == library.wheel(major) or (toolkit and library.extra in requirement.extras):
                yield major, library.soname(major)


def _cuda_majors(binaries: Iterable[Iterable[str]]) -> set[int]:
    """Work out the CUDA majors that a wheel has a build for, from the sonames of each binary.

    Some sonames belong to two majors. A binary that fits both is ignored if another fits only one
    of them.
    """
    candidates = set()
    for sonames in binaries:
        by_stem: defaultdict[str, set[int]] = defaultdict(set)
        for name in sonames:
            library = nvidia.BY_STEM.get(nvidia.stem(name))
            if library:
                by_stem[library.stem].update(library.majors(name.partition(".so.")[2]))
        known = [majors for majors in by_stem.values() if majors]
        if known:
            candidates.add(frozenset(set.intersection(*known)))
    candidates.discard(frozenset())
    narrowest = [one for one in candidates if not any(other < one for other in candidates)]
    return {major for majors in narrowest for major in majors}


def _sonames(binary: Reading) -> list[str]:
    return binary["linked"] + binary["opened"]


def _cudnn_is_optional(binaries: Sequence[Reading]) -> bool:
    """Say whether only a side module uses cuDNN, as in CuPy, whose arrays work without it.

    The package's main binary is the one with the most GPU code. If none has any, every binary
    that uses CUDA counts alike, and the majority decides.
    """
    on_gpu = [each for each in binaries if _sonames(each) or each["code_size"]]
    main = _main_code(on_gpu) if any(each["code_size"] for each in on_gpu) else []
    with_cudnn = [each for each in on_gpu if any("libcudnn" in name for name in _sonames(each))]
    if any(each in with_cudnn for each in main):
        return False
    return bool(main) or 2 * len(with_cudnn) <= len(on_gpu)


def _main_code(binaries: Sequence[Reading]) -> list[Reading]:
    """Return the binary with the most GPU code, and its siblings for other versions of CUDA."""
    main = max(binaries, key=lambda each: each["code_size"], default=None)
    family = main and re.sub(r"\d+", "", main["name"])
    return [each for each in binaries if re.sub(r"\d+", "", each["name"]) == family]
