"""Fills in the template of a rule's message or remedy for one log.

"{host|a server}" is the value named `host`, or the words after the bar if the log gave none. Values
come from the text that the rule matched, from the `Place`, and from `_DERIVED`.

"{INSTALL:numpy}" is a macro: the entry INSTALL of rules/remedies.toml. In that entry, "{0}" stands
for the first argument. Arguments are separated by ";".
"""

import re
import shlex
from collections.abc import Callable, Mapping

from packaging.version import Version

from ..catalog.cuda import defects, driver_floor, ptx_driver
from ..catalog.nvidia_wheels import for_advice
from ..catalog.store import load_catalog
from ..model import nvidia
from ..model.wheels import OrtBuild
from .model import Text
from .place import COMPONENTS, Place
from .rules.tables import load

_MACROS: dict[str, Text] = load("remedies")
_FIELD = re.compile(r"\{([a-z_]+)(?:\|([^}]*))?\}")
_MACRO = re.compile(r"(?<!\$)\{([A-Z_]+)(?::([^}]*))?\}")
_USUAL_CUDA = 12  # it runs on the most drivers and GPUs


def fill_template(text: Text, values: Mapping[str, str], place: Place) -> str:
    """Fill in a template. Of one that has several variants, the first whose tag applies is used.

    >>> fill_template("^{host|a server} needs CUDA {cuda}.", {"cuda": "12"}, Place(frozenset(), {}))
    'A server needs CUDA 12.'
    """
    tags = {*place.tags, "any"}
    known = {**place.values, **values}
    component = values.get("component")
    if component:
        known["who"] = COMPONENTS.get(component, f"the package {component}")
        tags |= {f"by_{component}"} if component == "ort" else {f"by_{component}", "by_other"}
    here = Place(frozenset(tags), known)

    def value(field: re.Match[str]) -> str:
        name, otherwise = field.groups()
        if name not in known and otherwise is None:
            return _DERIVED[name](here)
        return known[name] if otherwise is None else known.get(name, otherwise)

    def fill(text: Text, *arguments: str) -> str:
        if not isinstance(text, str):
            text = next(each for tag, each in text.items() if tag in tags)
        text = re.sub(r"\{(\d)\}", lambda number: arguments[int(number[1])], text)
        return _MACRO.sub(
            lambda macro: fill(_MACROS[macro[1]], *(macro[2] or "").split(";")),
            _FIELD.sub(value, text),
        )

    # "^" asks for a capital, where a sentence starts with words that are filled in.
    return re.sub(r"\^(.)", lambda letter: letter[1].upper(), fill(text)).strip()


def _python(place: Place) -> Version:
    """Return the log's Python minor, or version 0 if it shows none."""
    return Version(".".join(place.values.get("log_python", "0").split(".")[:2]))


def _builds(place: Place) -> dict[int, list[OrtBuild]]:
    """Return ONNX Runtime's usable builds for the log's Python and architecture, by CUDA major."""
    arch = "aarch64" if "arm" in place.tags else "x86_64"
    usable = [
        build
        for build in load_catalog().ort
        if build.arch == arch and all(defect.constraint for defect in defects(build))
        if "maxwell" not in place.tags or "52" in build.sass or arch == "aarch64"
    ]
    majors: dict[int, list[OrtBuild]] = {}
    for build in [each for each in usable if _python(place) in each.by_python] or usable:
        majors.setdefault(build.cuda.major, []).append(build)
    return majors


def _cuda(place: Place) -> int:
    """Choose the CUDA major that the log shows, or else one that its driver and GPU can run."""
    shown = place.values.get("cuda") or place.values.get("log_cuda", "")
    if re.match("1[1-9]", shown):  # "118" is how torch spells 11.8; older majors have no wheels
        return int(shown[:2])
    driver = Version(place.values.get("log_driver", "9999"))
    wanted = _USUAL_CUDA + 1 if "blackwell" in place.tags else _USUAL_CUDA
    for major in range(wanted, 11, -1):
        if driver >= Version(driver_floor(major) or "0"):
            return major
    return 11


def _requirement(place: Place, builds: list[OrtBuild]) -> str:
    """Write the quoted requirements that install the newest of these builds.

    If that has no wheel for the log's Python, they give a range for the installer to choose from.
    """
    newest = builds[-1]
    pin = f"=={newest.version}"
    if _python(place) not in newest.by_python:
        pin = f">={builds[0].version},<={newest.version}"
    constraints = [defect.constraint for defect in defects(newest)]
    return " ".join(f"'{each}'" for each in (f"onnxruntime-gpu{pin}", *constraints))


def _best_builds(place: Place) -> list[OrtBuild]:
    """Return the builds for the CUDA major that is closest to what the log's host can run."""
    majors = _builds(place)
    wanted = _cuda(place)
    if "pascal" in place.tags:
        wanted = min(wanted, _USUAL_CUDA)
    elif "blackwell" in place.tags:
        wanted = max(wanted, _USUAL_CUDA)
    return majors[min(majors, key=lambda major: abs(major - wanted))]


def _releases(place: Place) -> str:
    """Name the newest release for each CUDA major, such as "1.18.1 for CUDA 11"."""
    newest = (builds[-1] for builds in _builds(place).values())
    return ", ".join(f"{build.version} for CUDA {build.cuda.major}" for build in newest)


def _wheels(place: Place) -> str:
    """Name NVIDIA's wheels for the missing library, or for all that ONNX Runtime needs."""
    major = _cuda(place)
    stem = place.values.get("stem")
    libraries = nvidia.core_components(major)
    if stem and ("by_other" in place.tags or nvidia.BY_STEM[stem] not in nvidia.CORE):
        libraries = (nvidia.BY_STEM[stem],)
    return shlex.join(for_advice(libraries, major))


def _toolkit(place: Place) -> str:
    """Return the CUDA minor that ONNX Runtime is built with, as NVIDIA's packages spell it."""
    major = _cuda(place)
    minors = [build.cuda.minor for build in load_catalog().ort if build.cuda.major == major]
    return f"{major}-{max(minors, default=0)}"


def _conda_cuda(place: Place) -> str:
    major = _cuda(place)
    return f"cuda-libraries cuda-version={major}" if major > 11 else "cudatoolkit=11.8"


def _cudnn(place: Place) -> str:
    return place.values.get("cudnn", "9" if _cuda(place) > 11 else "8")


# The values that are worked out from the others, for a template that asks for them.
_DERIVED: dict[str, Callable[[Place], str]] = {
    "cuda": lambda place: str(_cuda(place)),
    "cudnn": _cudnn,
    "cudnn_package": lambda p: "libcudnn8" if _cudnn(p) == "8" else f"libcudnn9-cuda-{_cuda(p)}",
    "conda_cuda": _conda_cuda,
    "wheels": _wheels,
    "toolkit": _toolkit,
    "ort": lambda place: _requirement(place, _best_builds(place)),
    "ort_version": lambda place: str(_best_builds(place)[-1].version),
    "ort_cuda": lambda place: str(_best_builds(place)[-1].cuda.major),
    "releases": _releases,
    "driver_for_version": lambda place: ptx_driver(Version(place.values["version"])),
}
