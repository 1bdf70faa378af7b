"""Errors whose rule depends on a value: a number, or the name of a library or a module."""

import re
import sys
from dataclasses import replace

from ...model import nvidia
from ...model.findings import CODES
from ..model import Lookup, Rule
from .tables import RULES, phrases_of

_TOOLKIT = {library.stem.lower(): library for library in nvidia.LIBRARIES}
_CANNOT = "(cannot|can't|could not|couldn't|failed to|unable to)"
_BAD_NEWS = "(not|isn't|wasn't|doesn't|missing|absent|unavailable|unresolved|lacks|failed|failure)"
_CAUSES = CODES[: CODES.index("wrong-result")]
_NUMBERED = {"cuda": "toolkit", "cudnn": "libcudnn", "tensorrt": "libnv"}
_UNLISTED = -1  # in `numbers`, marks the rule for all other numbers
_NO_STANDARD_MODULE = Rule(
    code="python-unavailable",
    message="This Python lacks the module '{module}' of the standard library.",
    remedy="Install or reinstall the whole Python, such as the package python3 and not only "
    "python3-minimal, or choose another Python with ort_python.",
)
_NO_MODULE = Rule(
    code="not-installed",
    kind="no-module",
    message="This Python lacks the module '{module}'. The GPU is not the cause.",
    remedy="Check that this is the program's own Python, and install its requirements there.",
    effect_of=CODES,
    summary=True,
    optional=True,
)


def _by_xid(values: dict[str, str]) -> Rule | None:
    return next((rule for rule in RULES if int(values["number"]) in rule.xids), None)


def _by_number(values: dict[str, str]) -> Rule | None:
    number = int(values["number"])
    found = (rule for each in (number, _UNLISTED) for rule in RULES if each in rule.numbers)
    return next(found) if number else None


def _by_module(values: dict[str, str]) -> Rule:
    standard = values["module"].partition(".")[0] in sys.stdlib_module_names
    return _NO_STANDARD_MODULE if standard else _NO_MODULE


def _by_library(values: dict[str, str]) -> Rule:
    """Choose by the library's name, whose number tells what the program was built for.

    The patterns of libraries.toml are tried on the name without its ending, then a space and
    that number. The libraries of the CUDA toolkit are all called "toolkit", with CUDA's major.
    """
    values["library"] = values["library"].rstrip(".")
    name = re.sub(r"(.*?)(?:64_(1\d|\d)\w*)?\.dll", r"lib\1.so.\2", values["library"].lower())
    stem, _, version = name.partition(".so")
    major = version.strip(".").partition(".")[0]
    library = _TOOLKIT.get(stem)
    if library:
        majors = [str(each) for each in library.majors(major)]
        stem, major = "toolkit", majors[-1] if majors else ""
        values.update(stem=library.stem, majors=" or ".join(majors))
    if major:
        values.update({name: major for name, start in _NUMBERED.items() if stem.startswith(start)})
    return next(r for r in RULES if r.libraries and re.match(r.libraries, f"{stem} {major}"))


def _by_library_unloaded(values: dict[str, str]) -> Rule:
    """Choose for a library that failed to load with no reason given. A known cause overrides it."""
    return replace(_by_library(values), effect_of=_CAUSES, summary=True)


def _by_library_in_trouble(values: dict[str, str]) -> Rule | None:
    """Choose for a library of NVIDIA's or ONNX Runtime's named beside a word such as "missing"."""
    if not re.match("lib(cu[dbfrs]|nv|onnxruntime)", values["library"], re.I):
        return None
    return replace(_by_library_unloaded(values), optional=True)


LOOKUPS = tuple(
    Lookup(phrases_of(phrases), choose)
    for choose, *phrases in (
        (_by_xid, "NVRM: Xid ({address}): {number}"),
        (
            _by_number,
            "CUDA (failure|error|runtime error|driver error) {number}",
            "that might have already set an error? Error {number}",
            "CUDA initialization failure with error {number}",
            "(cudaGetDeviceCount|cuInit) returned {number}",
            "cuInit failed( |with|with error) {number}",
        ),
        (_by_module, "No module named '{module}'"),
        (
            _by_library,
            "{library}: (cannot open shared object file|No such file or directory)",
            "{library}( |=>|:|is|was|file|library)(not found|missing)",
            "{library} (could not be|cannot be|can not be) (found|located)",
            "{library} (does not exist|is not installed|is not available)",
            "{library}, needed by ... not found",
            f"{_CANNOT} (find|locate) {{words}}{{library}}",
            "(missing|not found:|no such file:|no such file or directory:) {words}{library}",
            "dynamic library ({library}) that Paddle depends on",
            "Unable to load any of {{library}",
            "which depends on {dll} which is missing",
            f"{_CANNOT} (find|locate) {{words}}{{dll}}",
            "{dll} (is not found|not found|was not found|is missing)",
        ),
        (
            _by_library_unloaded,
            f"{_CANNOT} (load|open|dlopen) {{words}}{{library}}",
            "error (loading|opening) {words}{library}",
            "{library} (could not be|cannot be) (loaded|opened)",
            "{library} failed to load",
            # The loader starts with the bare name only if it found no file, in any language.
            "(Error:|error:|shared libraries:|dlopen failed:) {library}:",
            f"{_CANNOT} load {{words}}{{dll}}",
        ),
        (
            _by_library_in_trouble,
            f"{{library}}{{then}}{_BAD_NEWS}{{end}}",
            f"{_BAD_NEWS}{{naming}}{{library}}",
        ),
    )
)
