"""One environment on one host, and what follows from the two."""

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
from .cuda_packages import Neighbour, find_neighbours
from .loader import Resolution, resolve, unusable
from .model import Binary, Environment

COMPAT = re.compile(r"/compat(/|$)")
_FATAL = {"glibc-too-old", "exec-stack", "no-kernel-image", "driver-too-old", "ptx-too-new"}


@dataclass(frozen=True)
class Case:
    host: Host
    target: Target
    environment: Environment
    catalog: Catalog
    redeploy: str | None = None  # for one of our stacks: the remedy for whatever is in it
    version: Wanted = Wanted()  # the releases that a repair may choose

    @cached_property
    def build(self) -> OrtBuild | None:
        return identify(self.environment, self.catalog)

    @cached_property
    def neighbours(self) -> tuple[Neighbour, ...]:
        """The other packages that use CUDA. A stack's were fitted when it was planned."""
        return () if self.redeploy else tuple(find_neighbours(self.environment))

    @property
    def usual_cuda(self) -> int:
        """The CUDA major on which a package runs that has builds for several."""
        torch = self.environment.torch
        cuda = (torch and torch.cuda) or (self.build and self.build.cuda)
        return cuda.major if cuda else MAJORS[-1]

    @cached_property
    def tegra(self) -> JetPack | None:
        """The JetPack, where it cannot run the libraries that are made for Arm servers."""
        jetpack = find_jetpack(self.host.jetson.l4t) if self.host.jetson else None
        return jetpack if jetpack and not jetpack.sbsa else None

    @cached_property
    def plain(self) -> Resolution:
        """The libraries that a program gets if it only imports onnxruntime."""
        return resolve(self.environment, self.build) if self.build else {}

    @cached_property
    def preludes(self) -> list[str]:
        """The lines by which a program can load NVIDIA's wheels that the loader does not find."""
        ort, torch = self.environment.ort, self.environment.torch
        if self.redeploy or not self.build or not ort or not ort.module:
            return []
        lines = []
        # A module that links the runtime cannot be imported, so its helper cannot be called.
        if ort.preload_dlls and not any("libcudart" in name for name in ort.module.needed):
            lines.append("import onnxruntime; onnxruntime.preload_dlls()")
        if torch and torch.cuda and torch.cuda.major == self.build.cuda.major:
            lines.append("import torch")
        return lines

    def after(self, prelude: str) -> Resolution:
        assert self.build
        environment = self.environment
        bundled = f"{environment.torch.folder}/lib" if environment.torch else None
        preloaded = [
            file
            for folder, listing in environment.search.folders.items()
            for name, file in listing.items()
            if name in self.build.libraries
            and not name.startswith("libcudnn_")
            and (environment.owners(file) or (folder == bundled and "torch" in prelude))
        ]
        return resolve(environment, self.build, preloaded=preloaded)

    @cached_property
    def prelude(self) -> str | None:
        """The line without which this environment lacks libraries, and with which it has all."""
        helpful = (line for line in self.preludes if not unusable(self.after(line)))
        return next(helpful, None) if unusable(self.plain) else None

    @cached_property
    def libraries(self) -> Resolution:
        return self.after(self.prelude) if self.prelude else self.plain

    def is_sbsa(self, file: Binary) -> bool:
        return "/sbsa-linux/" in file.real or bool(self.environment.owners(file))

    @cached_property
    def blockers(self) -> list[Blocker]:
        """The resolver's objections to the installed build, as far as they keep it from running."""
        assert self.build
        request, environment = self.request(), self.environment
        driver = self.libraries.get(DRIVER)
        if driver and COMPAT.search(driver.file.real) and request.target.driver:
            newest = max(Version(request.target.driver), driver.file.version or Version("0"))
            request = replace(request, target=replace(request.target, driver=str(newest)))
        python = PythonChoice(environment.version, environment.python)
        fit = fit_wheel(request, Wheel(self.build), [python])
        allowed = "execstack=2" in environment.variables.get("GLIBC_TUNABLES", "")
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
        """The release that this environment should have, for these majors if they are given."""
        fit = choose(self.request(cuda, cudnn, version)).best
        return fit.spec if fit else None
