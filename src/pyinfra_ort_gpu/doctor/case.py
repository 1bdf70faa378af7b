"""One environment on one host, and what follows from the two."""

from dataclasses import dataclass, replace
from functools import cached_property

from ..catalog.jetpack import JetPack, find_jetpack
from ..model.host import Host, Python
from ..model.stack import Spec
from ..model.wheels import Catalog, OrtBuild
from ..resolve import Supply, Target
from ..resolve.choose import choose
from ..resolve.model import Request
from ..settings import StackSettings
from ..support.versions import Wanted
from .build import identify
from .environment import Binary, Environment
from .loader import Resolution, resolve, unusable


@dataclass(frozen=True)
class Case:
    host: Host
    target: Target
    environment: Environment
    catalog: Catalog
    redeploy: str | None = None  # for one of our stacks: the remedy for whatever is in it

    @cached_property
    def build(self) -> OrtBuild | None:
        return identify(self.environment, self.catalog)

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

    def request(self, cuda: str = "", cudnn: str = "") -> Request:
        """Make a request for the resolver in which this environment's Python is the only one."""
        python = Python(self.environment.version, self.environment.python, asked="examined")
        settings = StackSettings(
            cuda=Wanted(cuda),
            cudnn=Wanted(cudnn),
            python=python.asked,
            cuda_source=None if self.host.jetson else "wheels",
        )
        host = replace(self.host, pythons=(python,), root=True)
        return Request(host, settings, Supply(self.catalog), self.target, None)

    def best(self, cuda: str = "", cudnn: str = "") -> Spec | None:
        """The release that this environment should have, for these majors if they are given."""
        fit = choose(self.request(cuda, cudnn)).best
        return fit.spec if fit else None
