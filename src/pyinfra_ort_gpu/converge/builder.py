"""Has one host compile a wheel, or takes up the build that it already has under way."""

from __future__ import annotations

from dataclasses import replace
from fnmatch import fnmatch
from typing import Any

from ..catalog.builds import compilers, gcc_range, needs_of, repairs
from ..catalog.tables import table
from ..explain import explain_text
from ..findings import Finding, FindingError, error
from ..host import Host
from ..manifest import manifest_to_json
from ..planning.builds import accept_build, build_tools, source_archive
from ..resolve import StackPlan
from ..resolve.build import toolkit_for
from ..resolve.extras import tensorrt_packages
from ..resolve.model import platform_of
from ..resolve.system_model import Package
from ..resolve.system_packages import toolkit_package
from ..stack import Spec
from ..text import shown
from .agent import Agent
from .pull import pull
from .ship import ship
from .system import install_packages

_TOOLS = {
    "compiler": "a GCC from {gcc[0]} to {gcc[1]}",
    "toolkit": "nvcc in {cuda_home}",
    "python": "Python's headers",
    "cudnn": "cuDNN's headers",
    "tensorrt": "TensorRT's headers",
}


class Builder:
    def __init__(self, agent: Agent, plan: StackPlan, key: str) -> None:
        assert plan.spec
        self.agent = agent
        self.plan = plan
        self.spec = plan.spec
        self.job = _job(agent.host, plan, key)

    def start(self, indexes: dict[str, str]) -> None:
        """Disk, memory and tools are checked first. A failure here is this host's own."""
        agent, name = self.agent, self.plan.name
        state = agent.call("compile.tasks.examine", self.job)
        if state["begun"]:
            agent.remote.log(f"{name}: taking up the build that this host had begun")
            return
        if state["missing"]:
            self._provide(state["missing"])
        targets = ", ".join(f"sm_{each}" for each in self.job["architectures"])
        agent.remote.log(f"{name}: building ORT {self.job['version']} for {targets}")
        tools = build_tools(agent.host, self.spec, self.plan.settings.index_url)
        source = source_archive(self.plan, agent.settings.wheel_mirror)
        local = [tools.uv, *(file for file in tools.packages if file.local)]
        files = ship(agent, [*local, *filter(None, [source])])
        manifest = manifest_to_json(name, replace(self.spec, system_site_packages=False), tools)
        given = self.plan.settings.build_source
        job = self.job | {
            "manifest": manifest,
            "files": files,
            "indexes": indexes,
            "repair": False,
            "archive": source and files[source.sha256],
            "repository": given.location if given else table("builds")["repository"],
        }
        agent.call("compile.tasks.start", job)

    def finish(self) -> None:
        """Waits for the wheel, and has it inspected and cached."""
        agent = self.agent
        result = agent.call("compile.tasks.follow", self.job, self.plan.settings.build_timeout)
        if "wheel" not in result:
            raise FindingError(self._failure(result))
        wheel = pull(agent, result["wheel"], result["sha256"], result["size"])
        accept_build(agent.host, self.plan, wheel, result["log"])

    def _provide(self, missing: list[str]) -> None:
        host = self.agent.host
        if host.root and (packages := _packages(host, self.spec, self.job["gcc"], missing)):
            for note in install_packages(self.agent, packages):
                self.agent.remote.log(note)
            missing = self.agent.call("compile.tasks.examine", self.job)["missing"]
        if missing:
            facts = self.job | {"gcc": (min(self.job["gcc"]), max(self.job["gcc"]))}
            lacking = ", ".join(_TOOLS.get(name, name).format(**facts) for name in missing)
            remedy = "Install them." if host.root else "Install them, or use --sudo."
            raise FindingError(error("build-failed", f"The build needs {lacking}.", remedy))

    def _failure(self, result: dict[str, Any]) -> Finding:
        failure, lines = Finding(**result["finding"]), shown("\n".join(result["lines"]))
        message = f"The build failed: {failure.message}"
        causes = [found for found in explain_text(lines) if found.severity == "error"]
        if "No space left" in lines:
            failure = replace(failure, code="disk-full")
        elif causes and "memory" in causes[0].message:
            message += " The compiler ran out of memory."
            failure = replace(failure, remedy="Lower ort_build_jobs or add swap, and run again.")
        where = f"The whole log is {result['log']} on {self.agent.host.name}."
        return replace(failure, message=f"{message}\n{lines}\n{where}")


def _job(host: Host, plan: StackPlan, key: str) -> dict[str, Any]:
    spec = plan.spec
    assert spec
    version, recipe = spec.wheel.build.version, spec.wheel.recipe
    needs = needs_of(version)
    assert recipe
    assert needs
    toolkit = toolkit_for(host, plan.settings, recipe.cuda)
    accepted = gcc_range(needs, recipe.cuda)
    usual = [major for major in compilers(platform_of(host)) if major in accepted]
    return {
        "key": key,
        "name": plan.name,
        "version": str(version),
        "architectures": recipe.architectures,
        "options": recipe.options,
        "repairs": repairs(version),
        "gcc": list(dict.fromkeys([*usual, *accepted])),
        "cuda_home": toolkit.home if toolkit else f"/usr/local/cuda-{recipe.cuda}",
        "cudnn_folder": spec.cudnn.folder,
        "tensorrt_folder": spec.tensorrt and spec.tensorrt.folder,
        "python": spec.python.path,
        "jobs": plan.settings.build_jobs,
        **{name: table("builds")[name] for name in ("disk_gb", "job_memory_gb", "least_memory_gb")},
    }


def _packages(host: Host, spec: Spec, gcc: list[int], missing: list[str]) -> list[Package]:
    if not (platform := platform_of(host)):
        return []
    assert spec.wheel.recipe
    dev = "dev" if platform.manager == "apt" else "devel"
    pythons = {python.version: python.package for python in platform.pythons}
    distribution = {
        "compiler": [name for major, name in compilers(platform).items() if major in gcc][:1],
        "python": [f"{pythons.get(spec.python.version, 'python3')}-{dev}"],
        "git": ["git"],
        "patch": ["patch"],
    }
    cudnn, cuda = spec.cudnn.version, spec.cuda.version.major
    headers = f"libcudnn8-{dev}" if cudnn.major == 8 else f"libcudnn{cudnn.major}-{dev}-cuda-{cuda}"
    variant = f"+cuda{cuda}.*" if cudnn.major == 8 and not host.jetson else ""
    release = f"{'.'.join(map(str, cudnn.release[:3]))}.*{variant}"
    # Later releases keep the headers apart, and apt would take those of the newest.
    apart = Package(f"libcudnn{cudnn.major}-headers-cuda-{cuda}", release, optional=True)
    nvidia = {
        "toolkit": [toolkit_package(spec.wheel.recipe.cuda)],
        "cudnn": [Package(headers, release), apart],
        "tensorrt": _tensorrt_headers(host, spec, dev),
    }
    return [
        *(Package(name, nvidia=False) for each in missing for name in distribution.get(each, ())),
        *(package for each in missing for package in nvidia.get(each, ())),
    ]


def _tensorrt_headers(host: Host, spec: Spec, dev: str) -> list[Package]:
    """Of the release that the host has, which is held and may no longer be the newest."""
    if not spec.tensorrt or not (packages := tensorrt_packages(spec)):
        return []
    runtime, names = packages[0], ["libnvinfer", "libnvinfer-plugin", "libnvonnxparsers"]
    if spec.tensorrt.source == "packages":  # JetPack has only one version
        names += ["libnvinfer-headers", "libnvinfer-headers-plugin"]
        releases, _, variant = runtime.version.partition("+")
        for found in host.tensorrts:
            if found.folder == spec.tensorrt.folder and fnmatch(f"{found.version}.", releases):
                runtime = replace(runtime, version=f"{found.version}.*+{variant}")
    return [replace(runtime, name=f"{name}-{dev}") for name in names]
