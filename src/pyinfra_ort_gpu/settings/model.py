"""Every setting, with its reader and its default. `version` is written `ort_version`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeVar

from ..stack import CudaSource
from ..versions import Wanted
from . import sources, values
from .sources import BuildSource, Headers
from .values import Assumed

T = TypeVar("T")


def setting(read: Callable[[object], object], default: T) -> T:
    return field(default=default, metadata={"read": read})


@dataclass(frozen=True)
class StackSettings:
    """Given in `ort_stacks` for one stack, or beside it for all."""

    name: str = "default"

    version: Wanted = setting(values.ort_version, Wanted())
    cuda: Wanted = setting(values.cuda_version, Wanted())
    cudnn: Wanted = setting(values.cudnn_version, Wanted())
    python: Wanted | str = setting(values.python, Wanted())
    cuda_source: CudaSource | None = setting(
        values.one_of("packages", "jetpack", "wheels", "existing"), None
    )
    cuda_home: str | None = setting(values.host_path, None)
    cuda_toolkit: bool = setting(values.flag, False)
    upgrade: bool = setting(values.flag, False)
    wheel: str | None = setting(values.wheel, None)
    index_url: str | None = setting(values.url_or_folder, None)

    build: bool = setting(values.flag, False)
    build_source: BuildSource | None = setting(sources.build_source, None)
    build_options: tuple[str, ...] = setting(sources.build_options, ())
    build_jobs: int | None = setting(values.count, None)
    build_timeout: int = setting(values.count, 86400)
    c_api: bool | Headers = setting(sources.c_api, False)
    tensorrt: bool | str = setting(sources.tensorrt, False)

    gpus: tuple[str, ...] = setting(values.gpus, ())
    require_gpu: bool = setting(values.flag, True)
    assume: Assumed | None = setting(values.assumed, None)

    requirements: tuple[str, ...] | Path = setting(values.requirements, ())
    system_site_packages: bool = setting(values.flag, False)
    on_switch: str | None = setting(values.text, None)
    keep: int = setting(values.count, 2)

    verify: Literal["always", "changed"] = setting(values.one_of("always", "changed"), "always")
    verify_timeout: int | None = setting(values.count, None)
    model: Path | None = setting(values.controller_file, None)


@dataclass(frozen=True)
class HostSettings:
    """The settings that hold for a whole host."""

    stacks: tuple[StackSettings, ...] = (StackSettings(),)
    shared: StackSettings = StackSettings()  # what is given beside ort_stacks

    stack: tuple[str, ...] = setting(values.stack_names, ())
    prefix: str | None = setting(values.host_path, None)
    ld_so: str = setting(values.stack_name, "isolated")
    repo_url: str | None = setting(values.url, None)
    repo_fingerprint: str | None = setting(values.fingerprint, None)
    driver: str | None = setting(values.driver_branch, None)
    driver_module: str | None = setting(values.one_of("open", "proprietary"), None)
    driver_reboot: bool = setting(values.flag, False)
    wheel_mirror: str | None = setting(values.url_or_folder, None)
    proxy: str | None = setting(values.url, None)
    locks: Path | None = setting(values.controller_path, None)
    bundle: Path | None = setting(values.controller_folder, None)
    timeout: int = setting(values.count, 3600)
    response_timeout: int = setting(values.count, 60)
    lock_timeout: int = setting(values.count, 600)

    @property
    def chosen(self) -> tuple[StackSettings, ...]:
        """The stacks that this run is about. `ort_stack` may name one that is only installed."""
        named = {stack.name: stack for stack in self.stacks}
        chosen = (named.get(name) or replace(self.shared, name=name) for name in self.stack)
        return tuple(chosen) or self.stacks
