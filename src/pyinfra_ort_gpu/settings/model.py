"""Every setting, declared once. The field `version` is written `ort_version`.

The parser, the digest that keeps a rollback in force and the advice on pins are all derived from
these declarations. A test checks the manual's table against them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

from ..model.stack import Artifact, CudaSource, Origin
from ..support.versions import Wanted
from . import sources, values
from .check import UserCheck, user_check
from .files import FileSource, files
from .models import UserModel, models
from .service import account, units
from .sources import BuildSource, Headers
from .values import Assumed, count, flag, one_of

T = TypeVar("T")
# How a setting affects what a stack is made of: a "pin" limits the choice of releases, "content"
# changes the stack in another way, and None does not affect it.
Shapes = Literal["pin", "content", None]


@dataclass(frozen=True)
class Setting:
    """The declaration of one setting: how to read it, its default, and what it affects."""

    read: Callable[..., object]  # checks a value; its ValueError describes a valid one
    default: Any
    meaning: str
    shapes: Shapes
    lasting: bool  # false for an option of one run, which the next run is free to leave out
    has_paths: bool = False  # `read` also takes the folder from which relative paths start


def setting(
    read: Callable[[object], object],
    default: T,
    meaning: str,
    shapes: Shapes = None,
    lasting: bool = True,
) -> T:
    """Declare a dataclass field as a setting. The arguments are those of `Setting`."""
    declaration = Setting(read, default, meaning, shapes, lasting)
    return field(default=default, metadata={"setting": declaration})


def path_setting(
    read: Callable[[object, Path], object],
    default: T,
    meaning: str,
    shapes: Shapes = None,
    lasting: bool = True,
) -> T:
    """Declare a setting that may name files on the controller."""
    declaration = Setting(read, default, meaning, shapes, lasting, has_paths=True)
    return field(default=default, metadata={"setting": declaration})


@dataclass(frozen=True)
class SettingSources:
    """Where this run's settings come from, to find those that a stack has and the run lacks."""

    inventory: frozenset[tuple[str, str]] = frozenset()  # each key, with a digest of its value
    explicit: frozenset[str] = frozenset()  # the keys in `--data` and keywords, even as None
    per_stack: frozenset[tuple[str, str]] = frozenset()  # each stack and key within `ort_stacks`
    group_data: bool = False  # the run has `--group-data`
    bare_hosts: bool = False  # the run names its hosts on the command line, not in a file


@dataclass(frozen=True)
class StackSettings:
    """The settings of one stack: its own in `ort_stacks`, or else those given for all."""

    name: str = "default"
    requirements_folder: Path | None = None  # where the paths in a list of requirements start
    is_local: bool = False  # it is the stack of the working folder's project, on this machine

    version: Wanted = setting(values.ort_version, Wanted(), "The ONNX Runtime release", "pin")
    cuda: Wanted = setting(values.cuda_version, Wanted(), "The CUDA version", "pin")
    cudnn: Wanted = setting(values.cudnn_version, Wanted(), "The cuDNN version", "pin")
    python: Wanted | str = setting(values.python, Wanted(), "The Python version", "pin")
    cuda_source: CudaSource | None = setting(
        values.cuda_source, None, "Where CUDA's libraries come from", "pin"
    )
    cuda_home: str | None = setting(values.host_path, None, "The host's toolkit to use", "pin")
    cuda_toolkit: bool = setting(flag, False, "Install the whole toolkit")
    upgrade: bool = setting(flag, False, "Move to the best fit", lasting=False)
    retry: bool = setting(flag, False, "End a hold, and try the change again", lasting=False)
    wheel: str | None = path_setting(values.wheel, None, "Your own wheel", "content")
    index_url: str | None = path_setting(values.url_or_folder, None, "A package index")

    build: bool = setting(flag, False, "Build from source", "content")
    build_source: BuildSource | None = path_setting(
        sources.build_source, None, "The source to build", "content"
    )
    build_options: tuple[str, ...] = setting(
        sources.build_options, (), "Further CMake definitions", "content"
    )
    build_jobs: int | None = setting(count, None, "Compilers at once", lasting=False)
    build_timeout: int = setting(
        count, 86400, "Seconds that a run waits for a build", lasting=False
    )
    c_api: bool | Headers = path_setting(sources.c_api, False, "The C library and headers", "pin")
    tensorrt: bool | str = setting(sources.tensorrt, False, "TensorRT", "pin")

    gpus: tuple[str, ...] = setting(values.gpus, (), "The GPUs that the stack must serve")
    require_gpu: bool = setting(flag, True, "False allows a host with no GPU", lasting=False)
    assume: Assumed | None = setting(values.assumed, None, "What to plan for without a GPU")

    requirements: tuple[str, ...] | Path = path_setting(
        values.requirements, (), "The application's packages", "content"
    )
    extras: tuple[str, ...] = setting(
        values.extras, (), "The project's extras and dependency groups", "content"
    )
    files: tuple[FileSource, ...] = path_setting(
        files, (), "Files and folders of the controller", "content"
    )
    system_site_packages: bool = setting(
        flag, False, "Expose the distribution's modules", "content"
    )
    user: str | None = setting(account, None, "The account that runs the checks")
    service: tuple[str, ...] = setting(units, (), "The systemd unit that runs from the stack")
    strict: bool = setting(flag, False, "Make a fallback to the CPU raise", "content")
    on_switch: str | None = setting(values.text, None, "A shell command to run after a switch")
    keep: int = setting(count, 2, "How many generations to keep")

    verify: Literal["always", "changed"] = setting(
        one_of("always", "changed"), "always", "When to run the inference", lasting=False
    )
    verify_timeout: int | None = setting(count, None, "Seconds for the inference", lasting=False)
    model: tuple[UserModel, ...] = path_setting(models, (), "Your ONNX models")
    check: UserCheck | None = setting(
        user_check, None, "A shell command that must pass before a switch"
    )
    health: str | None = setting(values.text, None, "A shell command that must pass after a switch")
    health_timeout: int = setting(
        count, 60, "Seconds within which `ort_health` must pass", lasting=False
    )
    watch: int = setting(values.period, False, "How often the host verifies the stack by itself")
    metrics: str | None = setting(values.metrics_file, None, "A file on the host for Prometheus")

    @property
    def name_in_locks(self) -> str:
        """The name that lock files give the stack. A project's locks must fit every checkout."""
        return "default" if self.is_local else self.name

    def shaping(self, *kinds: Shapes) -> list[str]:
        """List the settings that affect what the stack is made of, and are not at their defaults.

        `kinds` limits the list to "pin" or "content" settings.
        """
        kinds = kinds or ("pin", "content")
        return [
            name
            for name, declared in STACK_SETTINGS.items()
            if declared.shapes in kinds and getattr(self, name) != declared.default
        ]

    def without(self, *names: str) -> StackSettings:
        """Return a copy in which the named settings are reset to their defaults."""
        return replace(self, **{name: STACK_SETTINGS[name].default for name in names})


@dataclass(frozen=True)
class HostSettings:
    """The settings that apply to a whole host, and those of each of its stacks."""

    stacks: tuple[StackSettings, ...] = (StackSettings(),)
    shared: StackSettings = StackSettings()  # the settings outside ort_stacks, for every stack
    sources: SettingSources = SettingSources()
    origin: Origin = Origin()  # the settings that did not come from the inventory
    folder: Path | None = None  # the fleet's; None stands for the working folder
    inventory: str | None = None  # as the command line names it, if there is one
    locking: bool = False  # the run writes lock files, so they may not exist yet
    history: bool = False  # the survey also reads each stack's history

    stack: tuple[str, ...] = setting(
        values.stack_names, (), "Limit this run to these stacks", lasting=False
    )
    undo: tuple[tuple[str, str, str], ...] = setting(
        values.switches, (), "Limit a rollback to the switches of one rollout", lasting=False
    )
    rollback_to: int | None = setting(count, None, "The generation to go back to", lasting=False)
    prefix: str | None = setting(values.host_path, None, "Where stacks live", lasting=False)
    ld_so: str = setting(values.stack_name, "isolated", "What the loader's global cache holds")
    repo_url: str | None = setting(values.url, None, "A mirror of NVIDIA's package repository")
    repo_fingerprint: str | None = setting(values.fingerprint, None, "That mirror's key")
    driver: str | None = setting(
        values.driver_branch, None, "The branch for the driver deploy", lasting=False
    )
    driver_module: str | None = setting(
        one_of("open", "proprietary"), None, "The kernel module", lasting=False
    )
    driver_reboot: bool = setting(
        flag, False, "Let the driver deploy reboot the host", lasting=False
    )
    wheel_mirror: str | None = path_setting(
        values.url_or_folder, None, "Files that no index has", lasting=False
    )
    proxy: str | None = setting(
        values.url, None, "The proxy through which hosts download", lasting=False
    )
    download: str = setting(
        one_of("hosts", "controller"), "hosts", "Who downloads the wheels", lasting=False
    )
    locks: Path | None = path_setting(values.controller_path, None, "The folder of lock files")
    bundle: Path | None = path_setting(
        values.controller_folder, None, "An offline bundle's folder", lasting=False
    )
    report: Path | None = path_setting(
        values.controller_path, None, "A file for the run's outcome", lasting=False
    )
    timeout: int = setting(count, 3600, "Seconds for one step", lasting=False)
    response_timeout: int = setting(count, 60, "Seconds of silence", lasting=False)
    lock_timeout: int = setting(count, 600, "Seconds to wait for another run", lasting=False)

    @property
    def is_local(self) -> bool:
        """Whether the run is for the working folder's project. Other stacks are not its concern."""
        return self.shared.is_local

    @property
    def chosen(self) -> tuple[StackSettings, ...]:
        """The stacks that this run is about. `ort_stack` may name one that is only installed."""
        named = {stack.name: stack for stack in self.stacks}
        chosen = (named.get(name) or replace(self.shared, name=name) for name in self.stack)
        return tuple(chosen) or self.stacks

    def sends(self, file: Artifact) -> bool:
        """Say whether the controller sends this file, rather than have the host download it."""
        return file.local or self.download == "controller"


def _declarations(group: type[StackSettings | HostSettings]) -> dict[str, Setting]:
    return {each.name: each.metadata["setting"] for each in fields(group) if each.metadata}


STACK_SETTINGS = _declarations(StackSettings)
HOST_SETTINGS = _declarations(HostSettings)
