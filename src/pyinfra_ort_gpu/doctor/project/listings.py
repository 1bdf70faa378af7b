"""Reads which packages a project's next install or sync would put into an environment."""

import base64
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import yaml
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from ...catalog.tables import parse_toml
from ...catalog.uses import read_requirements
from ...onhost.doctor.protocol import ProjectFiles
from ...support.text import decode
from ..environment.model import Environment

CPU = "onnxruntime"
GPU = "onnxruntime-gpu"
Tool = Literal["pip", "uv", "poetry", "pdm"]
_LOCKS: dict[str, Tool] = {"uv.lock": "uv", "poetry.lock": "poetry", "pdm.lock": "pdm"}
_COMPILED = re.compile(r"^#.*\b(pip[- ]compile|uv export)\b", re.M)


@dataclass(frozen=True)
class Listing:
    """A file from which an environment is installed, with what it asks for on this host."""

    path: str
    tool: Tool
    wanted: tuple[Requirement, ...]
    is_whole: bool = False  # a sync removes the packages that it does not list
    cpu_dependents: tuple[str, ...] = ()  # the locked packages that require the CPU package
    pyproject: Mapping[str, Any] = field(default_factory=dict)  # the one beside a lock file

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.path)

    def named(self, name: str) -> list[Requirement]:
        """List what it asks of one package. A lock file may have a version for each platform."""
        return named(self.wanted, name)


def named(requirements: Iterable[Requirement], name: str) -> list[Requirement]:
    """Pick the requirements for the package with this normalized name."""
    return [each for each in requirements if canonicalize_name(each.name) == name]


def applies(marker: object, environment: Environment) -> bool:
    """Say whether a marker holds for the environment. One that cannot be read is taken to."""
    try:
        return not marker or Marker(str(marker)).evaluate(environment.markers)
    except (ValueError, KeyError):
        return True


def read_listings(files: ProjectFiles, environment: Environment) -> list[Listing]:
    """Return the files that this environment was installed from. A lock file outranks the rest."""
    texts = {path: decode(base64.b64decode(content)) for path, content in files.items()}
    listings = []
    for path in texts:
        # A file that cannot be read installs nothing, so it undoes nothing.
        with suppress(ValueError, KeyError, TypeError, AttributeError, yaml.YAMLError):
            listings.append(_read(path, texts, environment))
    synced = [each for each in listings if each.tool == "uv"]  # the host sends only its own
    related = [each for each in listings if _is_installed(each, environment)]
    return synced or [each for each in related if each.tool != "pip"] or related


def _is_installed(listing: Listing, environment: Environment) -> bool:
    """Say whether the environment has most of a file's packages, which ties the two together."""
    installed = {each.name for each in environment.distributions}
    if installed & {CPU, GPU}:
        installed |= {CPU, GPU}
    names = {canonicalize_name(each.name) for each in listing.wanted}
    return bool(names) and 2 * len(names & installed) >= len(names)


def _read(path: str, texts: Mapping[str, str], environment: Environment) -> Listing:
    folder, name = posixpath.split(path)
    text = texts[path]
    if name in _LOCKS:
        packages = parse_toml(text)["package"]
        read = _uv_lock if name == "uv.lock" else _other_lock
        pins, cpu_dependents = read(packages, environment)
        pyproject = parse_toml(texts[f"{folder}/pyproject.toml"])
        wanted = tuple(read_requirements(pins))
        return Listing(path, _LOCKS[name], wanted, True, tuple(cpu_dependents), pyproject)
    if name == "pyproject.toml":
        lines = parse_toml(text)["project"]["dependencies"]
    elif name.endswith(".txt"):
        lines = text.splitlines()
    else:
        sections = (each for each in yaml.safe_load(text)["dependencies"] if isinstance(each, dict))
        lines = [line for section in sections for line in section["pip"]]
    # Comments, hashes and the backslashes before those are cut off. Options are not requirements.
    requirements = read_requirements(re.split(r"\s(?:#|--)|\\", line)[0] for line in lines)
    wanted = tuple(each for each in requirements if applies(each.marker, environment))
    return Listing(path, "pip", wanted, is_whole=bool(_COMPILED.search(text)))


def _uv_lock(
    packages: list[dict[str, Any]], environment: Environment
) -> tuple[list[str], list[str]]:
    """Return the pins of the packages that are reached on this host, and the CPU's dependents."""
    members = [each for each in packages if {"editable", "virtual"} & set(each["source"])]
    reached = list(members)
    cpu_dependents = []
    for package in reached:
        for edge in _edges(package, environment):
            if edge["name"] == CPU and "." not in package["source"].values():
                cpu_dependents.append(package["name"])
            for other in packages:
                is_meant = other["name"] == edge["name"]
                if is_meant and edge.get("version") in (None, other.get("version")):
                    reached += [] if other in reached else [other]
    pins = [f"{each['name']}=={each['version']}" for each in reached if each not in members]
    return pins, cpu_dependents


def _edges(package: dict[str, Any], environment: Environment) -> Iterator[dict[str, Any]]:
    """Yield a locked package's dependencies here. Those of its extras count if they are in use."""
    in_use = {each.name for each in environment.distributions if not each.is_alias}
    edges = list(package.get("dependencies", ()))
    edges += package.get("dev-dependencies", {}).get("dev", ())
    for table in ("optional-dependencies", "dev-dependencies"):
        for group in package.get(table, {}).values():
            edges += [edge for edge in group if edge["name"] in in_use]
    return (edge for edge in edges if applies(edge.get("marker"), environment))


def _other_lock(
    packages: list[dict[str, Any]], environment: Environment
) -> tuple[list[str], list[str]]:
    """Return the same for Poetry and PDM, whose locks give each package a marker of its own."""
    pins = []
    cpu_dependents = []
    for package in packages:
        name = canonicalize_name(package["name"])
        is_unused = package.get("optional") and not environment.distribution(name)
        if is_unused or not applies(package.get("markers") or package.get("marker"), environment):
            continue
        pins.append(f"{name}=={package['version']}")
        if named(read_requirements(package.get("dependencies", ())), CPU):
            cpu_dependents.append(package["name"])
    return pins, cpu_dependents
