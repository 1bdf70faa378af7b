"""Answers questions about one Python environment, from the records that its host sent.

The records and their fields are declared once, in `onhost.doctor.protocol`.
"""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from ...catalog.uses import read_requirements
from ...onhost.doctor.protocol import Binary as Binary
from ...onhost.doctor.protocol import (
    DistributionRecord,
    InspectResult,
    InterpreterRecord,
    OrtRecord,
)
from ...support.versions import find_version


def is_intact(file: Binary) -> bool:
    """Return whether a library could be read. The record of a damaged one has only its path."""
    return bool(file.get("machine"))


def folder_of(file: Binary) -> str:
    """Return the folder that holds a library, with links followed."""
    return posixpath.dirname(file["real"])


def version_in_name(file: Binary) -> Version | None:
    """Return the version at the end of a library's file name.

    >>> version_in_name({"real": "/usr/lib/libcudnn.so.9.14.0"})
    <Version('9.14.0')>
    """
    return find_version(file["real"].rpartition(".so.")[2])


def site_of(ort: OrtRecord) -> str:
    """Return the folder on sys.path from which ONNX Runtime is imported."""
    return posixpath.dirname(ort["folder"])


def parse_version(text: str) -> Version | None:
    """Parse a version, or return None if the text is empty or invalid."""
    try:
        return Version(text)
    except InvalidVersion:
        return None


@dataclass(frozen=True)
class Distribution:
    """An installed package, with its version and its requirements parsed."""

    record: DistributionRecord
    markers: Mapping[str, str]  # those of its environment

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def name(self) -> str:
        return self.record["name"]

    @cached_property
    def version(self) -> Version:
        return Version(self.record["version"])

    @property
    def is_ort(self) -> bool:
        """Whether it is a build of ONNX Runtime, under any name."""
        named = self.name in ("onnxruntime", "onnxruntime-gpu")
        return named or any(path.startswith("onnxruntime/") for path in self.record["files"])

    @property
    def is_alias(self) -> bool:
        """Whether it is only our note that the GPU build provides the CPU package."""
        return self.record["installer"] == "pyinfra-ort-gpu"

    @property
    def is_nvidias(self) -> bool:
        """Whether it is one of NVIDIA's wheels."""
        return self.name == "cuda-toolkit" or self.name.startswith("nvidia-")

    @cached_property
    def requires(self) -> tuple[Requirement, ...]:
        """All its requirements, including those of its extras and of other systems."""
        return tuple(read_requirements(self.record["requires"]))

    @cached_property
    def required(self) -> dict[str, Requirement]:
        """The requirements that apply on this host without any extra, by name."""
        return {
            canonicalize_name(each.name): each
            for each in self.requires
            if not each.marker or each.marker.evaluate(dict(self.markers))
        }


@dataclass(frozen=True)
class Environment:
    """A Python interpreter with its packages, and the libraries that it can reach."""

    python: str  # the interpreter's path
    record: InterpreterRecord
    installed: Sequence[DistributionRecord]  # in the order of sys.path

    @property
    def version(self) -> Version:
        """Python's major and minor version."""
        return Version(self.record["version"])

    @property
    def machine(self) -> str:
        """The interpreter's architecture, such as "x86_64"."""
        return self.record["program"].get("machine", "")

    @property
    def folders(self) -> Mapping[str, Mapping[str, Binary]]:
        """The libraries by folder and file name, whether the loader looks there or not."""
        return self.record["search"]["folders"]

    @property
    def torch_cuda(self) -> Version | None:
        """The CUDA that torch was built for. None if there is no torch, or it is a CPU build."""
        torch = self.record["torch"]
        return parse_version(torch["cuda"]) if torch else None

    @property
    def torch_version(self) -> str:
        """The version that torch gives itself, such as "2.9.0+cu126", or "" without torch."""
        torch = self.record["torch"]
        return torch["version"] if torch else ""

    @property
    def markers(self) -> dict[str, str]:
        """The values against which a requirement's marker is evaluated."""
        return {
            "sys_platform": "linux",
            "platform_system": "Linux",
            "platform_machine": self.machine,
            "python_version": str(self.version),
            "python_full_version": f"{self.version}.0",
            "extra": "",
        }

    @cached_property
    def distributions(self) -> tuple[Distribution, ...]:
        """The installed packages that have a valid version, in the order of sys.path."""
        valid = (record for record in self.installed if parse_version(record["version"]))
        return tuple(Distribution(record, self.markers) for record in valid)

    @property
    def metadata(self) -> list[str]:
        """The names of the .dist-info folders in the environment's own site-packages."""
        return [each["folder"] for each in self.installed if each["site"] == self.record["site"]]

    @cached_property
    def application(self) -> list[Distribution]:
        """The packages that can be imported, other than ONNX Runtime's and NVIDIA's."""
        first = {each.name: each for each in reversed(self.distributions)}
        return [each for _, each in sorted(first.items()) if not (each.is_ort or each.is_nvidias)]

    @property
    def bundled_folders(self) -> list[str]:
        """The library folders of NVIDIA's wheels, and that of torch."""
        torch = self.record["torch"]
        torch_folder = f"{torch['folder']}/lib" if torch else None
        return [
            folder
            for folder in self.folders
            if re.search(r"/nvidia/\w+/lib$", folder) or folder == torch_folder
        ]

    @property
    def without_exports(self) -> "Environment":
        """This environment as it is for a program without LD_LIBRARY_PATH, such as a service."""
        record = self.record.copy()
        on_path = {folder for _, folder in record["search"]["path"]}
        record["search"] = {**record["search"], "path": []}
        if not record["hooks"]:  # a hook loads its libraries whatever the path is
            record["loaded"] = [file for file in record["loaded"] if folder_of(file) not in on_path]
        return replace(self, record=record)

    def limits(self, name: str) -> list[Requirement]:
        """List what the application's packages require of the package with this name."""
        return [each.required[name] for each in self.application if name in each.required]

    def distribution(self, name: str) -> Distribution | None:
        """Return the first installed package with this normalized name, if there is one."""
        return next((each for each in self.distributions if each.name == name), None)

    def owners(self, library: Binary) -> list[Distribution]:
        """List the packages that installed a library. With several, one overwrote another."""
        return [
            each
            for each in self.distributions
            if library["real"].removeprefix(f"{each.record['site']}/") in each.record["files"]
        ]

    def version_of(self, library: Binary) -> Version | None:
        """Return a library's version: that of its wheel, or else the one in its file's name."""
        owners = self.owners(library)
        if owners:
            return owners[0].version if len(owners) == 1 else None
        return version_in_name(library)


def read_environment(result: InspectResult) -> Environment:
    """Return the environment of an interpreter that was inspected, and that ran."""
    return Environment(result["python"], result["inside"], result["distributions"])
