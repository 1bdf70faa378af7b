"""What `onhost.doctor` saw of one Python environment."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from ...catalog.uses import read_requirements
from ...onhost.doctor import protocol
from ...support.versions import find_version


@dataclass(frozen=True)
class Binary:
    real: str  # its path, with links followed
    machine: str = ""  # empty: the file is damaged
    soname: str = ""
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    # The rest is read only from ONNX Runtime's own files and from libstdc++.
    glibc: str = "0"
    glibcxx: str = "0"
    exec_stack: bool = False
    sass: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    size: int = 0

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.real)

    @property
    def version(self) -> Version | None:
        """The version in its file's name."""
        return find_version(self.real.rpartition(".so.")[2])


@dataclass(frozen=True)
class Distribution:
    name: str
    version: Version
    site: str
    files: Mapping[str, int] = field(default_factory=dict)  # the vital ones, with their sizes
    missing: tuple[str, ...] = ()
    corrupt: tuple[str, ...] = ()  # those whose content differs from their hashes
    folder: str = ""  # of its metadata
    installer: str = ""
    requires: tuple[Requirement, ...] = ()  # those of its extras too
    code: protocol.Code | None = None
    markers: Mapping[str, str] = field(default_factory=dict)  # its Python and its architecture

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def is_ort(self) -> bool:
        named = self.name in ("onnxruntime", "onnxruntime-gpu")
        return named or any(path.startswith("onnxruntime/") for path in self.files)

    @property
    def is_nvidias(self) -> bool:
        return self.name == "cuda-toolkit" or self.name.startswith("nvidia-")

    @cached_property
    def required(self) -> dict[str, Requirement]:
        """Its requirements by name, but for those of its extras and of other systems."""
        here = {"sys_platform": "linux", "platform_system": "Linux", "extra": ""}
        return {
            canonicalize_name(each.name): each
            for each in self.requires
            if not each.marker or each.marker.evaluate({**here, **self.markers})
        }


@dataclass(frozen=True)
class Ort:
    """The package that `import onnxruntime` finds, whichever distribution wrote it."""

    folder: str
    version: Version | None
    cuda: Version | None
    module: Binary | None
    provider: Binary | None
    opens: tuple[str, ...] = ()  # libraries that it opens from Python
    preload_dlls: bool = False
    numpy: int | None = None  # the major that it was built against

    @property
    def site(self) -> str:
        return posixpath.dirname(self.folder)

    @property
    def search_path(self) -> tuple[str, ...]:
        return (*self.provider.rpath, *self.provider.runpath) if self.provider else ()


@dataclass(frozen=True)
class Torch:
    folder: str
    version: str
    cuda: Version | None  # None: a CPU build


@dataclass(frozen=True)
class Search:
    """Where the loader looks. Every folder is a real path."""

    folders: Mapping[str, Mapping[str, Binary]]  # also those where it does not, the nearest first
    path: tuple[tuple[str, str], ...] = ()  # LD_LIBRARY_PATH: each entry, and its folder
    cache: tuple[tuple[str, str], ...] = ()  # a soname and its folder
    defaults: tuple[str, ...] = ()


@dataclass(frozen=True)
class Environment:
    python: str
    version: Version
    prefix: str
    site: str  # where packages get installed
    program: Binary
    search: Search
    ort: Ort | None = None
    torch: Torch | None = None
    distributions: tuple[Distribution, ...] = ()  # in the order of sys.path
    loaded: tuple[Binary, ...] = ()  # once onnxruntime is imported
    conda: Mapping[str, str] = field(default_factory=dict)  # a library's path, and its package
    tools: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)
    kind: str = "venv"  # or "uv", "conda" or "system"
    sites: tuple[str, ...] = ()  # sys.path
    metadata: tuple[str, ...] = ()  # the folder of each package in `site`
    writable: bool = True
    hooks: Mapping[str, str] = field(default_factory=dict)  # the text of each, by its file's name

    @cached_property
    def application(self) -> list[Distribution]:
        """The packages that can be imported, other than ONNX Runtime's and NVIDIA's."""
        first = {each.name: each for each in reversed(self.distributions)}
        return [each for _, each in sorted(first.items()) if not (each.is_ort or each.is_nvidias)]

    @property
    def bundled_folders(self) -> list[str]:
        """The folders of libraries in NVIDIA's wheels, and torch's own."""
        torch = self.torch and f"{self.torch.folder}/lib"
        return [f for f in self.search.folders if re.search(r"/nvidia/\w+/lib$", f) or f == torch]

    @property
    def without_exports(self) -> "Environment":
        """The same for a program that gets no LD_LIBRARY_PATH, such as a service."""
        on_path = {folder for _, folder in self.search.path}
        loaded = tuple(file for file in self.loaded if self.hooks or file.folder not in on_path)
        return replace(self, search=replace(self.search, path=()), loaded=loaded)

    def limits(self, name: str) -> list[Requirement]:
        """List what the application's packages require of a package."""
        return [each.required[name] for each in self.application if name in each.required]

    def distribution(self, name: str) -> Distribution | None:
        return next((each for each in self.distributions if each.name == name), None)

    def owners(self, library: Binary) -> list[Distribution]:
        return [
            each
            for each in self.distributions
            if library.real.removeprefix(f"{each.site}/") in each.files
        ]

    def version_of(self, library: Binary) -> Version | None:
        """Return a library's version. A wheel's metadata says more than its file names."""
        if owners := self.owners(library):
            return owners[0].version if len(owners) == 1 else None
        return library.version


def read_environment(look: protocol.Seen) -> Environment:
    seen = look["inside"]
    markers = {
        "python_version": seen["version"],
        "python_full_version": f"{seen['version']}.0",
        "platform_machine": seen["program"].get("machine", ""),
    }
    search, ort, torch = seen["search"], seen["ort"], seen["torch"]
    return Environment(
        python=look["python"],
        version=Version(seen["version"]),
        prefix=seen["prefix"],
        site=seen["site"],
        program=_binary(seen["program"]),
        search=Search(
            {
                folder: {name: _binary(facts) for name, facts in listing.items()}
                for folder, listing in search["folders"].items()
            },
            tuple((entry, folder) for entry, folder in search["path"]),
            tuple((name, folder) for name, folder in search["cache"]),
            tuple(search["defaults"]),
        ),
        ort=_ort(ort) if ort else None,
        torch=Torch(torch["folder"], torch["version"], _version(torch["cuda"])) if torch else None,
        distributions=tuple(
            Distribution(
                *(row["name"], version, row["site"], row["files"]),
                *(tuple(row["missing"]), tuple(row["corrupt"]), row["folder"], row["installer"]),
                *(tuple(read_requirements(row["requires"])), row["code"], markers),
            )
            for row in look["distributions"]
            if (version := _version(row["version"]))
        ),
        loaded=tuple(map(_binary, seen["loaded"])),
        conda=seen["conda"],
        tools=seen["tools"],
        variables=seen["variables"],
        kind=seen["kind"],
        sites=tuple(seen["sites"]),
        metadata=tuple(d["folder"] for d in look["distributions"] if d["site"] == seen["site"]),
        writable=seen["writable"],
        hooks=seen["hooks"],
    )


def _ort(seen: protocol.Ort) -> Ort:
    binaries = {role: _binary(facts) for role, facts in seen["binaries"].items()}
    return Ort(
        seen["folder"],
        _version(seen["version"]),
        _version(seen["cuda"]),
        binaries.get("module"),
        binaries.get("provider"),
        tuple(seen["opens"]),
        seen["preload_dlls"],
        seen["numpy"],
    )


def _binary(facts: protocol.Binary) -> Binary:
    values: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in facts.items()}
    return Binary(**values)


def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None
