"""Reads a conda environment.yml, and replaces conda packages by their counterparts on the index."""

import re
from dataclasses import replace
from fnmatch import fnmatch
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from ...catalog.tables import table
from ...support.limits import DEPTH, TOO_DEEP, VALUE_SIZE
from ...support.versions import Wanted
from .files import bad, text_of
from .lines import LineReader
from .markers import PYTHONS, python_range, with_markers
from .model import ORT_NAMES, Line, Project
from .pyproject import in_folder
from .tables import string_list

_SPEC = re.compile(r"\s*(?:\S+::?)?(?P<name>[\w.-]+)(?P<rest>[^\[]*)(?:\[(?P<keys>.*)\])?\s*")
_KEY = re.compile(r"""(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^,\s]*))""")


class CondaPackage(NamedTuple):
    name: str
    version: str = ""  # in conda's syntax
    build: str = ""
    marker: str = ""


def parse_conda_spec(text: str) -> CondaPackage:
    """Split conda's way of asking for a package. The channel is dropped.

    >>> parse_conda_spec("conda-forge::numpy >= 1.2, <2 py_0")[:3]
    ('numpy', '>=1.2,<2', 'py_0')
    >>> parse_conda_spec("numpy[version='1.2|1.3']")[:2]
    ('numpy', '1.2|1.3')
    """
    match = _SPEC.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not a conda package")
    rest = re.sub(r"\s*([,|])\s*|([<>=!~])\s+", r"\1\2", match["rest"].strip())
    version, *build = re.split(r"\s+|(?<=[\w*])=", rest)
    keys = {key: "".join(values) for key, *values in _KEY.findall(match["keys"] or "")}
    version = keys.get("version", version).replace(" ", "")
    return CondaPackage(match["name"].lower(), version, keys.get("build", "".join(build)))


def load_environment(path: Path) -> tuple[list[CondaPackage], list[str]]:
    """Return the conda packages of an environment.yml, and the lines of its pip section."""
    import yaml

    # YAML is slow to parse, the more so the deeper it is nested.
    text = text_of(path, VALUE_SIZE)
    steps = (1 if bracket in "[{" else -1 for bracket in re.findall(r"[][{}]", text))
    if max(accumulate(steps), default=0) > DEPTH:
        raise ValueError(f"it is {TOO_DEEP}")
    try:
        data = yaml.safe_load(text)
    except yaml.YAMLError as problem:
        raise ValueError(" ".join(str(problem).split())) from None
    if not isinstance(data, dict) or not isinstance(data.get("dependencies"), list):
        raise ValueError("it has no list of dependencies")
    packages, lines = [], []
    for entry in filter(None, data["dependencies"]):
        if isinstance(entry, dict) and [*entry] == ["pip"]:
            lines += string_list(entry["pip"] or [], "its pip section")
        elif isinstance(entry, str):
            packages.append(parse_conda_spec(entry))
        else:
            raise ValueError("one of its dependencies is neither a package nor a pip section")
    return packages, lines


def read_environment(path: Path) -> Project:
    """Return an environment's Python, its pip section, and its conda packages' counterparts."""
    packages, lines = load_environment(path)
    counterparts, python = from_conda(path, packages, lines)
    return replace(in_folder(path.parent, [*lines, *counterparts], path), python=python)


def from_conda(
    path: Path, packages: list[CondaPackage], pip_lines: list[str], pip_wins: bool = True
) -> tuple[list[str], Wanted]:
    """Return the requirements that replace the conda packages of a file, and its Python.

    pip runs after conda, so a version that `pip_lines` gives overrides conda's. pixi has to meet
    both, which is what happens without `pip_wins`. If any package has no certain counterpart, the
    refusal lists all that is known, ready to be saved.
    """
    known = table("conda")
    pinned_by_pip = _pinned_names(path, pip_lines)
    if not pip_wins:  # two packages of one family would still overwrite each other
        pinned_by_pip &= {"onnxruntime", "opencv"}
    python = Wanted()
    lines, unknown = [], []
    for package in packages:
        if package.name == "python":
            python = _python(package.version)
            continue
        name: str = canonicalize_name(package.name)
        name = known["renamed"].get(name) or (name if name in known["same"] else "")
        specifier = _specifier(package.version)
        if _family(name) in pinned_by_pip or (not name and _is_supplied(package)):
            continue
        if name and specifier is not None:
            lines.append(with_markers(name + specifier, package.marker))
        else:
            unknown.append(package)
    if unknown:
        raise _refusal(path, unknown, [*pip_lines, *lines], python)
    return list(dict.fromkeys(lines)), python


def _pinned_names(path: Path, pip_lines: list[str]) -> set[str]:
    """Name the packages to which a pip section gives a version or an address, and OpenCV."""
    lines = LineReader().read(Line("\n".join(pip_lines), path.parent))
    found = (re.match(r"(\w[\w.-]*)\s*(?:\[.*\])?\s*([=<>~!@]?)", line.text) for line in lines)
    families = ((_family(canonicalize_name(match[1])), match[2]) for match in found if match)
    return {family for family, operator in families if operator or family == "opencv"}


def _family(name: str) -> str:
    """Return one name for the packages that install the same module."""
    if name in ORT_NAMES:
        return "onnxruntime"
    return "opencv" if name.startswith("opencv-") else name


def _is_supplied(package: CondaPackage) -> bool:
    return any(fnmatch(package.name, pattern) for pattern in table("conda")["supplied"])


def _specifier(version: str) -> str | None:
    """Translate conda's version to a specifier, or return None if it has no such form.

    Of alternatives, the last is taken. A plain version also admits longer ones, since the index
    has OpenCV 4.6.0 as 4.6.0.66.

    >>> _specifier("=2.0"), _specifier(">=1.2.*,<2"), _specifier("1.24|1.26"), _specifier("9e")
    ('==2.0.*', '>=1.2,<2', '==1.26.*', None)
    """
    clauses = []
    for clause in version.rpartition("|")[2].split(","):
        number = clause.lstrip("<>=!~")
        operator = clause.removesuffix(number) if number else ""
        bare = number.rstrip(".*")
        if not bare:
            continue
        if operator in ("", "=", "=="):
            is_exact = operator == "==" and bare == number and bare.count(".") < 2
            is_prefix = re.fullmatch(r"[\d.]+", bare) and not is_exact
            clauses.append(f"=={bare}.*" if is_prefix else f"=={bare}")
        else:
            clauses.append(
                operator + (f"{bare}.*" if operator == "!=" and bare != number else bare)
            )
    try:
        SpecifierSet(",".join(clauses))
    except InvalidSpecifier:
        return None
    return ",".join(clauses)


def _python(version: str) -> Wanted:
    """Return the Pythons that conda's version allows. A stack chooses only the minor version."""
    if "|" in version:
        choices = [_python(each) for each in version.split("|")]
        return python_range(p for p in PYTHONS if any(each.allows(p) for each in choices))
    exact = re.fullmatch(r"=*(\d+(?:\.\d+)?)[\w.*]*", version)
    specifier = _specifier(version)
    if specifier is None:
        raise ValueError(f"{version!r} is not a version of Python")
    return Wanted(exact[1] if exact else specifier)


def _refusal(
    path: Path, unknown: list[CondaPackage], lines: list[str], python: Wanted
) -> Exception:
    """Refuse conda packages whose counterparts are not certain, with requirements to save."""
    names = ", ".join(package.name for package in unknown)
    guesses = [f"# {each.name}{_specifier(each.version) or ''}" for each in unknown]
    setting = f', with ort_python = "{python}"' if python else ""
    remedy = (
        f"Save the lines below as {path.with_name('requirements-gpu.txt')}, and name that file in "
        f"ort_requirements{setting}. Of those that are commented out, restore each that the "
        "application imports, under its name on the index. Install programs and system libraries "
        "with the host's package manager. Or keep the conda environment, and run "
        "`ort-gpu doctor --fix --python PATH` with its Python."
    )
    message = f"{path} has conda packages with no known counterpart on the package index: {names}."
    return bad(message, "\n".join([remedy, *lines, *guesses]))
