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


def uses_of(binaries: Sequence[Reading], copies: Copies, requires: Iterable[Requirement]) -> Uses:
    """Work out what a package uses, from its binaries, its bundled libraries and its metadata."""
    copies, optional = dict(copies), declared_libraries(requires)[1]
    named = {name for each in binaries for name in each["linked"] + each["opened"]}
    if not named and not copies and not any(each["code_size"] for each in binaries):
        return Uses()
    # Code that finds a library by a name that it puts together shows it only among its extras.
    named.update(soname for _, soname in optional)
    if "libcudnn" in copies and not any(stem.startswith("libcudnn_") for stem in copies):
        named.add(f"libcudnn.so.{copies.pop('libcudnn')}")  # it opens its parts from the stack
    named = {name for name in named if SONAME.fullmatch(name) and nvidia.stem(name) not in copies}
    cudnn = {int(name.split(".")[2]) for name in named if name.startswith("libcudnn")}
    stems = {nvidia.stem(name) for name in named} & {*nvidia.BY_STEM}
    # What is linked settles it. Names that are only opened may be tried in turn, so any will do.
    majors = _settled(named & {*each["linked"]} for each in binaries)
    majors = majors or _settled(named & {*each["opened"]} for each in binaries)
    majors = majors or {major for major, _ in optional}
    code = _main_code(binaries)
    clues = [cuda_of_ptx(isa) for each in code if (isa := each["ptx_isa"])]
    if own := copies.get(nvidia.RUNTIME.stem):
        clues.append(f"{own}.0")
    return Uses(
        majors=tuple(sorted(majors)),
        cudnn=tuple(sorted(cudnn)),
        libraries=tuple(sorted(stems)),
        sass=tuple(sorted({target for each in code for target in each["sass"]})),
        ptx=tuple(sorted({target for each in code for target in each["ptx"]})),
        built_with=next(iter(clues), None),
    )


def read_requirements(lines: Iterable[str]) -> Iterator[Requirement]:
    """Read a package's requirements. Old packages have some that no installer takes today."""
    for line in lines:
        with suppress(InvalidRequirement):
            yield Requirement(line)


def declared_libraries(
    requires: Iterable[Requirement],
) -> tuple[set[tuple[int, str]], set[tuple[int, str]]]:
    """Return the CUDA major and soname of each library that is required, then of the extras'."""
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
        toolkit = name == "cuda-toolkit" and str(major) in pinned
        for library in nvidia.LIBRARIES:
            if name == library.wheel(major) or (toolkit and library.extra in requirement.extras):
                yield major, library.soname(major)


def _settled(binaries: Iterable[Iterable[str]]) -> set[int]:
    """Work out the CUDA majors that a wheel has a build for, from the sonames of each binary.

    Some sonames serve two majors, so a binary counts only if no other says more exactly.
    """
    told = set()
    for sonames in binaries:
        by_stem: defaultdict[str, set[int]] = defaultdict(set)
        for name in sonames:
            if library := nvidia.BY_STEM.get(nvidia.stem(name)):
                by_stem[library.stem].update(library.majors(name.partition(".so.")[2]))
        if telling := [majors for majors in by_stem.values() if majors]:
            told.add(frozenset(set.intersection(*telling)))
    told.discard(frozenset())
    return {major for one in told if not any(other < one for other in told) for major in one}


def _main_code(binaries: Sequence[Reading]) -> list[Reading]:
    """Return the binary with the most GPU code, and its siblings for other versions of CUDA."""
    main = max(binaries, key=lambda each: each["code_size"], default=None)
    family = main and re.sub(r"\d+", "", main["name"])
    return [each for each in binaries if re.sub(r"\d+", "", each["name"]) == family]
