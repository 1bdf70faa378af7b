"""An environment that is described, not made, so that it can be on any host."""

from packaging.version import Version

from pyinfra_ort_gpu.apply.checks.job import checks_for
from pyinfra_ort_gpu.catalog.store import PACKAGE_DATA, read_catalog
from pyinfra_ort_gpu.doctor.diagnosis import diagnose, subject_of
from pyinfra_ort_gpu.doctor.environment.case import Case
from pyinfra_ort_gpu.doctor.environment.model import Environment
from pyinfra_ort_gpu.model.nvidia import cudnn_libraries
from pyinfra_ort_gpu.onhost.checks.judge import ProbeRun, judge
from pyinfra_ort_gpu.plan.choose.model import Target
from pyinfra_ort_gpu.settings import StackSettings
from pyinfra_ort_gpu.survey.described import describe_host

CATALOG = read_catalog(PACKAGE_DATA)
SITE, SYSTEM, TOOLKIT = "/venv/site", "/usr/lib/x86_64-linux-gnu", "/usr/local/cuda/lib64"
WHEEL = f"{SITE}/nvidia/cudnn/lib"


def installed(name, version, **fields):
    """The record of a package in the scene's site-packages."""
    record = {"name": name, "version": str(version), "site": SITE, "folder": "", "installer": ""}
    record |= {"requires": [], "files": {}, "missing": [], "corrupt": [], "own_ort": []}
    return record | {"code": None} | fields


class Scene:
    """A healthy venv on a host whose CUDA and cuDNN are in the loader's cache."""

    def __init__(self, release="1.32.0", gpu="9.0", driver="580.178.04", cudnn="9.14.0", **host):
        entry = {"os": "ubuntu", "os_version": "24.04", "arch": "x86_64", "pythons": ["3.11"]}
        self.host = describe_host(entry | {"driver": driver, "gpus": [gpu]} | host)
        self.build = next(b for b in CATALOG.ort if (str(b.version), b.arch) == (release, "x86_64"))
        self.folders, self.path, self.more = {}, [], {}
        self.distributions = [installed("onnxruntime-gpu", self.build.version)]
        self.distributions.append(installed("numpy", "1.26.4"))
        self.add(SYSTEM, "libstdc++.so.6", glibcxx="3.4.33")
        self.add(SYSTEM, "libcuda.so.1")
        for name in self.build.libraries:
            if "cudnn" not in name:
                self.add(TOOLKIT, name)
        self.add_cudnn(SYSTEM, cudnn)
        module = {"real": "module.so", "machine": self.host.arch}
        module["exec_stack"] = self.build.exec_stack
        self.ort = {
            "folder": f"{SITE}/onnxruntime",
            "version": str(self.build.version),
            "cuda": str(self.build.cuda),
            "module": module,
            "provider": module | {"needed": [*self.build.libraries], "sass": [*self.build.sass]},
            "opens": [],
            "preload_dlls": True,
            "numpy": None,
        }

    def add(self, folder, soname, file=None, **facts):
        binary = {"real": f"{folder}/{file or soname}", "machine": self.host.arch, "soname": soname}
        binary |= facts
        self.folders.setdefault(folder, {}).update(dict.fromkeys((soname, file or soname), binary))

    def add_cudnn(self, folder, version, project=None):
        major = Version(version).major
        for name in cudnn_libraries(major):
            file = name if project else name + version.removeprefix(str(major))
            self.add(folder, name, file, runpath=(folder,))
        if project:
            files = {f"nvidia/cudnn/lib/{name}": 1 for name in cudnn_libraries(major)}
            self.distributions.append(installed(project, version, files=files))

    def empty(self, folder, stem):
        for name, binary in self.folders[folder].items():
            if name.startswith(f"{stem}."):
                self.folders[folder][name] = {"real": binary["real"]}

    @property
    def case(self):
        cache = tuple((name, f) for f in (TOOLKIT, SYSTEM) for name in self.folders.get(f, ()))
        path = [[folder, folder] for folder in self.path]
        interpreter = {
            "version": "3.11",
            "prefix": "/venv",
            "site": SITE,
            "sites": [SITE],
            "kind": "venv",
            "writable": True,
            "hooks": {},
            "replaced": "",
            "program": {"real": "python", "machine": self.host.arch},
            "search": {"folders": self.folders, "path": path, "cache": cache, "defaults": [SYSTEM]},
            "ort": self.ort,
            "torch": None,
            "loaded": [],
            "conda": {},
            "tools": {"pip": "pip", "apt-get": "apt-get"},
            "variables": {},
        }
        environment = Environment(
            "/venv/bin/python", interpreter | self.more, [*self.distributions]
        )
        target = Target(self.host.driver.version, self.host.gpus)
        return Case(self.host, target, environment, CATALOG)

    def codes(self, *runs):
        """Each run is the probe's events and its log, which the real judge reads."""
        job = checks_for(StackSettings(), self.case.target, self.build, {}) | subject_of(self.case)
        runs = [
            ProbeRun(job["gpus"][0], events, 0 if {"result": None} in events else -6, log)
            for events, log in runs
        ]
        answer = {
            "findings": [finding for run in runs for finding in judge(run, job)],
            "log": "\n".join(run.log for run in runs),
            "runs": [{"errors": run.errors(), "loaded": run.loaded} for run in runs],
        }
        self.findings = diagnose(self.case, answer)
        return [finding.code for finding in self.findings]

    @property
    def remedy(self):
        return self.findings[0].remedy
