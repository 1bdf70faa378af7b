"""Reads a conda environment.yml: its Python and its pip section."""

import re
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from packaging.specifiers import SpecifierSet

from ...model.findings import warning
from ...support.limits import DEPTH, TOO_DEEP, VALUE_SIZE
from ...support.versions import Wanted
from .model import Project, text_of, texts, unknown_extras
from .pyproject import in_folder

_PACKAGE = re.compile(r"\s*(?:\S+::)?([\w.-]+)\s*(.*)")


def read_environment(path: Path, extras: tuple[str, ...]) -> Project:
    import yaml

    unknown_extras(path, extras, ())
    # YAML is slow to parse, the more so the deeper it is nested.
    text = text_of(path, VALUE_SIZE)
    steps = (1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", text))
    if max(accumulate(steps), default=0) > DEPTH:
        raise ValueError(f"it is {TOO_DEEP}")
    try:
        data = yaml.safe_load(text)
    except yaml.YAMLError as fault:
        raise ValueError(" ".join(str(fault).split())) from None
    if not isinstance(data, dict) or not isinstance(data.get("dependencies"), list):
        raise ValueError("it has no list of dependencies")
    lines, left_out, python = [], [], Wanted()
    for entry in filter(None, data["dependencies"]):
        if isinstance(entry, dict) and [*entry] == ["pip"]:
            lines += texts(entry["pip"] or [], "its pip section")
        elif not isinstance(entry, str) or not (match := _PACKAGE.match(entry)):
            raise ValueError("one of its dependencies is neither a package nor a pip section")
        elif match[1].lower() == "python":
            python = _python(match[2])
        elif match[1] != "pip":
            left_out.append(match[1])
    note = warning(
        "requirement-adapted",
        f"These conda packages of {path.name} are left out: {', '.join(left_out)}.",
        "Add those that the application imports to the pip section, under their names for pip.",
    )
    notes = (note,) if left_out else ()
    return replace(in_folder(path.parent, (*lines,)), python=python, notes=notes)


def _python(spec: str) -> Wanted:
    """Read conda's way of asking for a version. A build string, if there is one, is dropped."""
    if exact := re.match(r"=*\s*(\d+(?:\.\d+)?)(?![^|]*\|)", spec):
        return Wanted(exact[1])
    return Wanted(str(SpecifierSet(re.sub(r"\.?\*", "", spec))))
