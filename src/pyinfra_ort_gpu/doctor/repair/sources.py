"""Where a repair gets each of NVIDIA's libraries: from the host, or else from a new wheel."""

import re
from collections.abc import Iterator

from packaging.version import Version

from ...catalog import nvidia_wheels
from ...model import nvidia
from ...model.wheels import OrtBuild
from ...support.versions import minor
from ..environment.case import Case
from ..environment.loader import look_up
from ..environment.model import Binary, Distribution, folder_of, is_intact, version_in_name

# The libraries that each one links or opens.
_DEPENDENCIES = {
    nvidia.BLAS.stem: (nvidia.BLAS_LT,),
    nvidia.FFT.stem: (nvidia.JIT_LINK,),
    nvidia.SPARSE.stem: (nvidia.JIT_LINK,),
    nvidia.SOLVER.stem: (nvidia.JIT_LINK, nvidia.BLAS_LT, nvidia.BLAS, nvidia.SPARSE),
    "libcudnn": (nvidia.BLAS_LT, nvidia.BLAS, nvidia.RTC),
}
# The CUDA major that introduced a library, for those that not every major has.
_FIRST_CUDA = {nvidia.JIT_LINK.stem: 12, nvidia.BLAS_LT.stem: 11}


class ConflictError(Exception):
    """The libraries cannot be installed without breaking one of the application's packages."""


class LibrarySources:
    """Finds a folder for each library, and collects the packages to add, remove and reinstall.

    The environment's own wheels come first, since torch loads those whatever else there is.
    """

    def __init__(self, case: Case, build: OrtBuild) -> None:
        self.case = case
        self.environment = case.environment
        self.build = build
        self.remove: dict[str, Distribution] = {}
        self.reinstall: dict[str, Distribution] = {}  # damaged wheels, to reinstall
        self.available: set[str] = set()  # the sonames that need no download
        self._toolkit: dict[tuple[int, str], nvidia.Library] = {}  # by CUDA major and extra
        self._cudnn: dict[str, tuple[int, str | None]] = {}  # each wheel's major, and what to add

    @property
    def requirements(self) -> list[str]:
        """The wheels to add."""
        lines = []
        for major in sorted({major for major, _ in self._toolkit}):
            lines += self._toolkit_wheels(major)
        return lines + [line for _, line in self._cudnn.values() if line]

    def locate_all(self, sonames: list[str], major: int) -> dict[str, str]:
        """Return the folder of each library and of those it depends on, in the order of loading."""
        folders: dict[str, str] = {}
        for name in sonames:
            folder = self._locate(name, major)
            copy = self.environment.folders.get(folder, {}).get(name)
            for library in _DEPENDENCIES.get(nvidia.stem(name), ()):
                if major < _FIRST_CUDA.get(library.stem, 0):
                    continue
                dependency = library.soname(major)
                if (
                    not copy
                    or dependency in copy.get("needed", [])
                    or any(self._copies(dependency))
                ):
                    folders.setdefault(dependency, self._locate(dependency, major))
            folders.setdefault(name, folder)
        return folders

    def _locate(self, name: str, major: int) -> str:
        """Return the folder that has a library, or that will once its wheel is added."""
        is_cudnn = nvidia.stem(name) == "libcudnn"
        library = nvidia.BY_STEM.get(nvidia.stem(name))
        project = library.wheel(major) if library else nvidia.cudnn_wheel(major)
        place = library.folder(major) if library else "cudnn"
        wheel = None if self.case.tegra else self.environment.distribution(project)
        has_library = wheel and f"nvidia/{place}/lib/{name}" in wheel.record["files"]
        if wheel and has_library and (not is_cudnn or self._runs_on_gpus(wheel.version)):
            self._use_installed(wheel, name)
            return f"{wheel.record['site']}/nvidia/{place}/lib"
        for folder, copy in self._copies(name):
            if not is_cudnn or self._is_usable_cudnn(folder, copy, major):
                self.available.add(name)
                return folder
        if self.case.tegra or major < 11:
            raise ConflictError(f"No wheel has {name} for this host. Install its system package.")
        if library:
            self._toolkit[major, library.extra] = library
        else:
            self._add_cudnn(project, int(name.rpartition(".")[2]), major)
        return f"{self.environment.record['site']}/nvidia/{place}/lib"

    def _use_installed(self, wheel: Distribution, name: str) -> None:
        """Take a library from an installed wheel, and reinstall the wheel if it is damaged."""
        self.available.add(name)
        overwritten = "cudnn" in wheel.name and self._use_cudnn(wheel.name, wheel.version.major)
        listings = self.environment.folders.values()
        unreadable = (file for each in listings for file in each.values() if not is_intact(file))
        broken = any(wheel in self.environment.owners(file) for file in unreadable)
        if overwritten or broken or wheel.record["missing"] or wheel.record["corrupt"]:
            self.reinstall[wheel.name] = wheel

    def _copies(self, name: str) -> Iterator[tuple[str, Binary]]:
        """Yield the usable copies outside NVIDIA's wheels: torch's, the loader's, then any."""
        environment = self.environment
        usual = look_up(environment, name)
        folders = environment.folders
        for folder in (*environment.bundled_folders, *([usual.folder] if usual else []), *folders):
            file = folders[folder].get(name)
            if (
                not file
                or file.get("machine", "") != environment.machine
                or "/stubs/" in file["real"]
            ):
                continue
            corrupt = any(owner.record["corrupt"] for owner in environment.owners(file))
            for_servers = self.case.tegra and self.case.is_sbsa(file)
            if not corrupt and not for_servers:
                yield folder, file

    @property
    def _capabilities(self) -> tuple[Version, ...]:
        """The GPUs that a cuDNN must support. JetPack's own always supports its board."""
        return () if self.case.host.jetson else self.case.target.capabilities

    def _runs_on_gpus(self, cudnn: Version | None) -> bool:
        return not (cudnn and nvidia_wheels.why_cudnn_fails(cudnn, self._capabilities))

    def _is_usable_cudnn(self, folder: str, main: Binary, major: int) -> bool:
        """Say whether a cuDNN outside any wheel is complete, and right for the CUDA and GPUs."""
        environment = self.environment
        in_use = self.case.build
        beside = environment.folders[folder]
        parts = nvidia.cudnn_libraries(int(main.get("soname", "").rpartition(".")[2] or 0))
        complete = all(part in beside and is_intact(beside[part]) for part in parts)
        built_for = cudnn_cuda_major(self.case, main)
        # If that is unknown, assume the CUDA in the same folder, or the installed ONNX Runtime's.
        likely = nvidia.BLAS.soname(major) in beside or (in_use and in_use.cuda.major == major)
        fits = built_for == major if built_for else bool(likely or self.case.tegra)
        return (
            complete
            and fits
            and not environment.owners(main)
            and self._runs_on_gpus(version_in_name(main))
        )

    def _use_cudnn(self, project: str, number: int, requirement: str | None = None) -> bool:
        """Record that a cuDNN wheel of major `number` is used, and remove any with the same files.

        Return whether there was such a wheel, in which case it may have overwritten this one.
        """
        if self._cudnn.setdefault(project, (number, requirement))[0] != number:
            raise ConflictError(f"Packages need two majors of {project}. Upgrade the older one.")
        rivals = [
            each
            for each in self.environment.distributions
            if each.name != project
            and f"nvidia/cudnn/lib/libcudnn.so.{number}" in each.record["files"]
        ]
        for rival in rivals:
            if self.environment.limits(rival.name):
                raise ConflictError(f"{project} would overwrite {rival}, which is required.")
            self.remove[rival.name] = rival
        return bool(rivals)

    def _add_cudnn(self, project: str, cudnn_major: int, cuda_major: int) -> None:
        """Add the newest cuDNN wheel that runs on the GPUs and that installed packages allow."""
        host = self.case.host
        specifiers = [limit.specifier for limit in self.environment.limits(project)]
        releases = nvidia_wheels.exact_pins(specifiers) or nvidia_wheels.cudnn_releases(
            self.case.catalog, cuda_major, host.arch, host.glibc
        )
        allowed = [release for release in releases if all(release in each for each in specifiers)]
        version = nvidia_wheels.best_cudnn(allowed, cudnn_major, self._capabilities)
        if releases and not version:
            raise ConflictError(
                f"No release of {project} {cudnn_major} both runs on this GPU "
                "and is allowed by the installed packages."
            )
        requirement = nvidia_wheels.cudnn_requirement(cuda_major, version or f"{cudnn_major}.*")
        self._use_cudnn(project, cudnn_major, requirement)

    def _toolkit_wheels(self, major: int) -> list[str]:
        """Return the requirements for the CUDA libraries of one major that must be downloaded."""
        libraries = [each for (cuda, _), each in sorted(self._toolkit.items()) if cuda == major]
        pins = {}
        for name in (nvidia_wheels.TOOLKIT, *(library.wheel(major) for library in libraries)):
            limits = self.environment.limits(name)
            if limits:
                pins[name] = limits[0].specifier
        # Only one cuda-toolkit fits in an environment, and that is for ONNX Runtime's CUDA.
        cuda_minor = self._minor() if major == self.build.cuda.major else None
        return nvidia_wheels.for_environment(libraries, major, pins, cuda_minor)

    def _minor(self) -> Version:
        """Choose the CUDA minor to install: that of the host's CUDA runtime, if it has one."""
        catalog = self.case.catalog
        arch = self.case.host.arch
        built_with = self.build.cuda
        offered = {minor(release) for release in nvidia_wheels.cuda_releases(catalog, arch)}
        for _, runtime in self._copies(nvidia.RUNTIME.soname(built_with.major)):
            version = self.environment.version_of(runtime)
            if version and minor(version) in offered:
                return minor(version)
        spec = self.case.best(str(built_with.major))
        if spec:
            return max(spec.cuda.version, built_with)
        releases = nvidia_wheels.cuda_releases(catalog, arch, built_with=built_with)
        return minor(releases[0]) if releases else built_with


def cudnn_cuda_major(case: Case, file: Binary) -> int | None:
    """Return the CUDA that a cuDNN was built for, where its package tells."""
    owners = case.environment.owners(file)
    if owners:
        named = re.search(r"-cu(\d+)$", owners[0].name)
        return int(named[1]) if named and len(owners) == 1 else None
    return next((c.cuda_major for c in case.host.cudnns if c.folder == folder_of(file)), None)
