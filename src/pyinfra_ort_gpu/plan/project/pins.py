"""The application's requirements on ONNX Runtime, which the plan meets with a wheel of its own."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from ...support.versions import Wanted
from ..choose.model import Application, OrtRequirement
from ..packages.hashes import unhashed
from .files import bad
from .markers import PYTHONS, can_apply, host_environment
from .model import ORT_NAMES, Line, digest_of, name_of


class OrtLine(NamedTuple):
    """A line that names onnxruntime or onnxruntime-gpu."""

    requirement: Requirement
    line: Line
    hashes: tuple[str, ...] = ()
    locked: bool = False  # it is a lock's pin
    superseded: bool = False  # it is the project's own range, within which a lock has chosen


def with_ort_lines(
    application: Application, found: list[OrtLine], arch: str, python: Version, kernel: str
) -> Application:
    """Add to an application those of its lines on ONNX Runtime that apply to a host."""
    environment = host_environment(arch, python, kernel)
    binding = [each for each in found if not each.superseded]
    try:
        applying = [
            e
            for e in found
            if not e.requirement.marker or e.requirement.marker.evaluate(environment)
        ]
        # The plan may yet choose another Python, so the hashes for all of them are kept.
        possible = [each for each in binding if can_apply(each.requirement.marker, arch, kernel)]
    except (ValueError, KeyError) as problem:
        message = f"A marker on the pin of ONNX Runtime cannot be evaluated: {problem}"
        raise bad(message, "Correct it in ort_requirements.") from None

    hashes = list(application.hashes)
    for each in possible:
        if application.require_hashes and not each.hashes:
            raise unhashed([each.requirement.name])
        hashes += [(name_of(each.requirement), digest) for digest in each.hashes]

    in_force = [each.requirement for each in applying if not each.superseded]
    texts = [str(each.requirement) for each in found]
    return replace(
        application,
        hashes=tuple(hashes),
        ort=_range(in_force, *ORT_NAMES),
        cpu=_range(in_force, "onnxruntime"),
        gpu=_range(in_force, "onnxruntime-gpu"),
        pins=digest_of([str(python), *texts]) if texts else "",
        equal_pins=_equal_pins(found, arch, python, kernel),
        ort_requirements=tuple(dict.fromkeys(map(_described, applying))),
    )


def _equal_pins(found: list[OrtLine], arch: str, python: Version, kernel: str) -> frozenset[str]:
    """Return each digest under which a stack or a lock file may have stored these same pins.

    It may have been made for another host's Python, or by a release that read only a lock's lines.
    """

    def applying(version: Version) -> list[bool]:
        environment = host_environment(arch, version, kernel)
        markers = (each.requirement.marker for each in found)
        return [marker.evaluate(environment) for marker in markers if marker]

    pythons = [each for each in {python, *PYTHONS} if applying(each) == applying(python)]
    everything = [str(each.requirement) for each in found]
    binding = [str(each.requirement) for each in found if not each.superseded]
    forms = filter(None, (everything, binding))
    return frozenset(digest_of([str(each), *texts]) for texts in forms for each in pythons)


def _range(requirements: Iterable[Requirement], *names: str) -> Wanted:
    parts = (str(each.specifier) for each in requirements if name_of(each) in names)
    return Wanted(",".join(filter(None, parts)))


def _described(found: OrtLine) -> OrtRequirement:
    wanted = Wanted(str(found.requirement.specifier))
    file = str(found.line.file or "ort_requirements")
    return OrtRequirement(name_of(found.requirement), wanted, file, found.locked)
