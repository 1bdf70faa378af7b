"""Combines an environment with its host: which build it has, and which libraries that gets."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

from packaging.version import Version

from ...catalog.jetpack import JetPack, find_jetpack
from ...model.host import Host, Python
from ...model.nvidia import DRIVER, MAJORS
from ...model.stack import PythonChoice, Spec
from ...model.wheels import Catalog, OrtBuild, Wheel
from ...plan.choose.fit import fit_wheel
from ...plan.choose.model import Application, Blocker, Fit, ResolverInputs, StackRequest, Target
from ...plan.choose.rank import choose
from ...settings import StackSettings
from ...support.versions import Wanted
from .build import identify
from .cuda_packages import CudaPackage, find_cuda_packages
from .loader import Resolution, resolve, unusable
from .model import Binary, Environment, version_in_name

COMPAT = re.compile(r"/compat(/|$)")
_FATAL = {"glibc-too-old", "exec-stack", "no-kernel-image", "driver-too-old", "ptx-too-new"}


@dataclass(frozen=True)
class Case:
    """One environment on one host. The checks and the repairs all work from this."""

    host: Host
    target: Target
    environment: Environment
    catalog: Catalog
    redeploy: str | None = None  # set only for a stack: the remedy for every problem in it
    version: Wanted = Wanted()  # the releases that a repair may choose

    @cached_property
    def build(self) -> OrtBuild | None:
        """The installed GPU build of ONNX Runtime, or None if there is no intact one."""
        return identify(self.environment, self.catalog)

    @cached_property
    def cuda_packages(self) -> tuple[CudaPackage, ...]:
        """The installed packages that use CUDA, such as torch, apart from ONNX Runtime.

        The result is empty for a deployed stack, whose packages were checked when it was planned.
        """
        return () if self.redeploy else tuple(find_cuda_packages(self.environment))

    @property
    def usual_cuda(self) -> int:
        """The CUDA major to assume for a package that supports several.

        It is torch's, or else ONNX Runtime's, or else the newest that is known.
        """
        cuda = self.environment.torch_cuda or (self.build and self.build.cuda)
        return cuda.major if cuda else MAJORS[-1]

    @cached_property
    def tegra(self) -> JetPack | None:
        """The host's JetPack, if it is one that cannot run libraries made for Arm servers."""
        jetpack = find_jetpack(self.host.jetson.l4t) if self.host.jetson else None
        return jetpack if jetpack and not jetpack.sbsa else None

    @cached_property
    def plain(self) -> Resolution:
        """The libraries that a program gets if it only imports onnxruntime."""
        return resolve(self.environment, self.build) if self.build else {}

    @cached_property
    def preludes(self) -> list[str]:
        """Lines of Python that would load NVIDIA's wheels for ORT, such as `import torch`."""
        ort = self.environment.record["ort"]
        torch_cuda = self.environment.torch_cuda
        if self.redeploy or not self.build or not ort or not ort["module"]:
            return []
        lines = []
        # A module that links the runtime cannot be imported, so its helper cannot be called.
        if ort["preload_dlls"] and not any(
            "libcudart" in name for name in ort["module"].get("needed", [])
        ):
            lines.append("import onnxruntime; onnxruntime.preload_dlls()")
        if torch_cuda and torch_cuda.major == self.build.cuda.major:
            lines.append("import torch")
        return lines

    def after(self, prelude: str) -> Resolution:
        """Return the libraries that ORT gets in a program that first runs one of `preludes`."""
        assert self.build
        environment = self.environment
        torch = environment.record["torch"]
        torch_folder = f"{torch['folder']}/lib" if torch else None
        preloaded = [
            file
            for folder, listing in environment.folders.items()
            for name, file in listing.items()
            if name in self.build.libraries
            and not name.startswith("libcudnn_")
            and (environment.owners(file) or (folder == torch_folder and "torch" in prelude))
        ]
        return resolve(environment, self.build, preloaded=preloaded)

    @cached_property
    def prelude(self) -> str | None:
        """The line of Python, such as `import torch`, that lets ORT find its missing libraries.

        It is None if no library is missing or damaged, or if no line in `preludes` cures that.
        """
        helpful = (line for line in self.preludes if not unusable(self.after(line)))
        return next(helpful, None) if unusable(self.plain) else None

    @cached_property
    def libraries(self) -> Resolution:
        """The libraries that ORT gets, in a program that first runs `prelude` if there is one."""
        return self.after(self.prelude) if self.prelude else self.plain

    def is_sbsa(self, file: Binary) -> bool:
        """Return whether a library is for Arm servers (SBSA), as all of NVIDIA's Arm wheels are."""
        return "/sbsa-linux/" in file["real"] or bool(self.environment.owners(file))

    @cached_property
    def blockers(self) -> list[Blocker]:
        """The resolver's reasons why the installed build cannot run on this host."""
        assert self.build
        request = self.request()
        environment = self.environment
        driver = self.libraries.get(DRIVER)
        if driver and COMPAT.search(driver.file["real"]) and request.target.driver:
            newest = max(
                Version(request.target.driver), version_in_name(driver.file) or Version("0")
            )
            request = replace(request, target=replace(request.target, driver=str(newest)))
        python = PythonChoice(environment.version, environment.python)
        fit = fit_wheel(request, Wheel(self.build), [python])
        allowed = "execstack=2" in environment.record["variables"].get("GLIBC_TUNABLES", "")
        fatal = _FATAL - {"exec-stack"} if allowed else _FATAL
        return [] if isinstance(fit, Fit) else [each for each in fit if each.code in fatal]

    def request(self, cuda: str = "", cudnn: str = "", version: str = "") -> StackRequest:
        """Make a request for the resolver in which this environment's Python is the only one."""
        python = Python(self.environment.version, self.environment.python, asked="examined")
        settings = StackSettings(
            version=Wanted(version),
            cuda=Wanted(cuda),
            cudnn=Wanted(cudnn),
            python=python.asked,
            cuda_source=None if self.host.jetson else "wheels",
        )
        host = replace(self.host, pythons=(python,), root=True)
        inputs = ResolverInputs(self.catalog, Application(ort=self.version))
        return StackRequest(host, settings, inputs, self.target, None)

    def best(self, cuda: str = "", cudnn: str = "", version: str = "") -> Spec | None:
        """Return the release that the resolver would choose, within any versions that are given."""
        fit = choose(self.request(cuda, cudnn, version)).best
        return fit.spec if fit else None
