"""Has one host compile a wheel, or resumes the build that it has already begun."""

from collections.abc import Iterator
from dataclasses import replace

from ..catalog.tables import table
from ..explain import explain_text
from ..model.findings import Finding, FindingError, error
from ..model.manifest import manifest_to_json
from ..model.stack import Artifact
from ..onhost.build import protocol
from ..onhost.build.dependencies import Dependency, listed
from ..plan.choose.model import StackPlan
from ..plan.packages.archives import artifact
from ..remote.agent import Agent
from ..remote.pull import pull
from ..remote.ship import ship
from ..support.text import shown
from ..system.apply import install_packages
from ..system.model import Package
from .cache import accept_build, build_key, build_tools, source_archive
from .candidates import toolkit_for
from .inputs import cloned, fetch_dependency, repository_of
from .packages import gcc_majors
from .releases import repairs


class Builder:
    """One build on one host. Call `start`, and then `finish`."""

    def __init__(
        self, agent: Agent, plan: StackPlan, indexes: dict[str, str], packages: list[Package]
    ) -> None:
        """`packages` are the system packages that the plan gives this host for the build."""
        assert plan.spec
        assert plan.spec.wheel.recipe
        spec = plan.spec
        recipe = plan.spec.wheel.recipe
        version = spec.wheel.build.version
        limits = table("builds")
        self.agent = agent
        self.plan = plan
        self.spec = spec
        self.indexes = indexes
        self.packages = packages
        self.key = build_key(agent.host, plan)
        self.source: Artifact | None = None  # None: the host clones it
        self.sent: dict[str, str] = {}  # the path on the host of each file, by its SHA-256
        self.failed_downloads: list[tuple[Dependency, Finding]] = []
        toolkit = toolkit_for(agent.host, plan.settings, recipe.cuda)
        self.job: protocol.BuildRequest = {
            **agent.site,
            "key": self.key,
            "name": plan.name,
            "version": str(version),
            "architectures": recipe.architectures,
            "options": recipe.options,
            "repairs": repairs(version),
            "gcc": gcc_majors(agent.host, spec),
            "cuda": str(recipe.cuda),
            "cuda_home": toolkit.home if toolkit else f"/usr/local/cuda-{recipe.cuda}",
            "cudnn_folder": spec.cudnn.folder,
            "tensorrt_folder": spec.tensorrt.folder if spec.tensorrt else None,
            "python": spec.python.path,
            "jobs": plan.settings.build_jobs,
            "disk_gb": limits["disk_gb"],
            "job_memory_gb": limits["job_memory_gb"],
            "least_memory_gb": limits["least_memory_gb"],
        }

    def start(self) -> None:
        """Check disk, memory and tools, and start the build. A failure concerns this host alone."""
        agent, name = self.agent, self.plan.name
        state = agent.call(protocol.EXAMINE_BUILD, self.job)
        if state["begun"]:
            agent.remote.log(f"{name}: resuming the build that this host had begun")
            return
        if state["missing"] and self.packages:
            for note in install_packages(agent, self.packages):
                agent.remote.log(note)
            state = agent.call(protocol.EXAMINE_BUILD, self.job)
        if state["missing"]:
            missing = ", ".join(state["missing"])
            remedy = "Install them." if agent.host.root else "Install them, or use --sudo."
            raise FindingError(error("build-failed", f"The build needs {missing}.", remedy))
        targets = ", ".join(f"sm_{each}" for each in self.job["architectures"])
        agent.remote.log(f"{name}: building ORT {self.job['version']} for {targets}")
        self.source = source_archive(self.plan, agent.settings.wheel_mirror)
        self._launch(None)

    def finish(self) -> None:
        """Send the build what the host cannot fetch, wait for the wheel, and have it cached."""
        agent = self.agent
        result = self._follow()
        if result.get("lacks_source"):
            self.source = self._clone_on_controller(result)
            self._launch(None)
            result = self._follow()
        if "lacks" in result:
            self._launch(self._send_dependencies(listed(result["lacks"])))
            result = self._follow()
        if "wheel" not in result:
            raise FindingError(self._failure(result), *self._missing_archives(result))
        wheel = pull(agent, result["wheel"], result["sha256"], result["size"])
        accept_build(agent.host, self.plan, wheel, result["log"])

    def _launch(self, dependencies: dict[str, str] | None) -> None:
        """Send the tools and the source, and start the build's process.

        `dependencies` maps the SHA-1 of each archive that was sent to its path on the host. With
        None, the host tries to download them itself.
        """
        agent = self.agent
        source = self.source
        tools = build_tools(agent.host, self.spec, self.plan.settings.index_url)
        wanted = [tools.uv, *(file for file in tools.packages if file.local)]
        if source:
            wanted.append(source)
        self.sent |= ship(agent, (file for file in wanted if file.sha256 not in self.sent))
        job: protocol.StartRequest = {
            **self.job,
            "manifest": manifest_to_json(
                self.plan.name, replace(self.spec, system_site_packages=False), tools
            ),
            "files": self.sent,
            "indexes": self.indexes,
            "archive": self.sent[source.sha256] if source else None,
            "repository": repository_of(self.plan.settings.build_source),
            "unused_dependencies": table("builds")["unused_dependencies"],
            "mirrored": bool(agent.settings.wheel_mirror),
            "dependencies": dependencies,
        }
        agent.call(protocol.START_BUILD, job)

    def _follow(self) -> protocol.BuildResult:
        """Wait until the build's process ends, and return its result."""
        return self.agent.call(protocol.FOLLOW_BUILD, self.job, self.plan.settings.build_timeout)

    def _clone_on_controller(self, result: protocol.BuildResult) -> Artifact:
        """Clone the source here, after the host has failed to with `result`."""
        self.agent.remote.log(f"{self.plan.name}: cloning the source on the controller instead")
        version = self.spec.wheel.build.version
        try:
            path = cloned(repository_of(self.plan.settings.build_source), version)
        except FindingError as refusal:
            raise FindingError(self._failure(result), *refusal.findings) from None
        return artifact("onnxruntime-source", version, path)

    def _send_dependencies(self, rows: list[Dependency]) -> dict[str, str]:
        """Send the archives that can be had. The build may not need the rest, so it goes on."""
        agent = self.agent
        paths = {}
        agent.remote.log(f"{self.plan.name}: sending the dependencies from the controller")
        for row in rows:
            try:
                file = artifact(row.name, 0, fetch_dependency(row, agent.settings.wheel_mirror))
            except FindingError as refusal:
                self.failed_downloads.append((row, refusal.findings[0]))
            else:
                paths[row.sha1] = ship(agent, [file])[file.sha256]
        return paths

    def _missing_archives(self, result: protocol.BuildResult) -> Iterator[Finding]:
        """If the build stopped for want of an archive, say why the controller could not send it."""
        for row, cause in self.failed_downloads:
            if row.url in result["undownloaded"]:
                remedy = f"Put it in ort_wheel_mirror as {row.place}; `ort-gpu bundle --build` can."
                yield replace(
                    cause, message=f"The build needs {row.name}. {cause.message}", remedy=remedy
                )

    def _failure(self, result: protocol.BuildResult) -> Finding:
        """Describe a failed build, with the first errors in its log and their likely cause."""
        failure = Finding(**result["finding"])
        lines = shown("\n".join(result["lines"]))
        message = f"The build failed: {failure.message}"
        causes = explain_text(lines)
        if any(cause.code == "disk-full" for cause in causes):
            failure = replace(failure, code="disk-full")
        elif any(cause.kind == "memory" for cause in causes):
            message += " The compiler ran out of memory."
            failure = replace(failure, remedy="Lower ort_build_jobs or add swap, and run again.")
        where = f"The whole log is {result['log']} on {self.agent.host.name}."
        return replace(failure, message=f"{message}\n{lines}\n{where}")
