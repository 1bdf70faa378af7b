"""The detached process: fetches the source, and runs ONNX Runtime's own build script."""

import glob
import os
import re
import subprocess
import sys
from typing import Dict, List, Optional, Sequence, Tuple

from ..agent import files, process
from ..agent.channel import TaskError, describe, finding
from ..stack.generations import site_packages
from . import dependencies, protocol, source, toolchain, wheel
from .tasks import STEP, build_folder

# Only some releases know these, and only those need them.
_OPTIONAL_FLAGS = (
    "--allow_running_as_root",
    "--compile_no_warning_as_error",
    "--nvcc_threads",
    "--no_telemetry",
)


@protocol.RUN_BUILD.served_by
def run(job: protocol.RunRequest) -> None:
    """Run a build to its end, write the outcome to its result.json, and exit."""
    folder = build_folder(job)
    os.environ.update(process.proxy_variables(job["proxy"]))
    os.nice(10)  # the host may be serving meanwhile
    try:
        result = _Build(folder, job).make()
    except Exception as error:
        failure = describe(error)
        result = {"finding": failure["finding"]}
        print(failure["log"], flush=True)
    files.write_json(os.path.join(folder, "result.json"), result)
    os._exit(0)


def script_arguments(
    job: protocol.BuildRequest, build: str, cudnn: str, jobs: int
) -> List[Tuple[str, ...]]:
    """Return each flag of tools/ci_build/build.py with its values."""
    defines = [
        "CMAKE_CUDA_ARCHITECTURES=" + ";".join(job["architectures"]),
        "onnxruntime_BUILD_UNIT_TESTS=OFF",
        # For the releases that lack --nvcc_threads and --compile_no_warning_as_error.
        "onnxruntime_NVCC_THREADS=1",
        "onnxruntime_DEV_MODE=OFF",
    ]
    flags: List[Tuple[str, ...]] = [
        ("--build_dir", build),
        ("--config", "Release"),
        ("--cmake_generator", "Ninja"),
        ("--parallel", str(jobs)),
        ("--nvcc_threads", "1"),
        ("--cuda_home", job["cuda_home"]),
        ("--cudnn_home", cudnn),
        ("--cmake_extra_defines", *defines, *job["options"]),
    ]
    switches = """--update --build --skip_tests --skip_submodule_sync --build_wheel
        --build_shared_lib --use_cuda --allow_running_as_root --compile_no_warning_as_error
        --no_telemetry"""
    flags += [(switch,) for switch in switches.split()]
    if job["tensorrt_folder"]:
        home = toolchain.header_home(job["tensorrt_folder"], "NvOnnxParser.h") or "/usr"
        flags += [("--use_tensorrt",), ("--tensorrt_home", home)]
    return flags


class _CloneError(TaskError):
    """The host cannot get the source by itself."""


class _Build:
    """The steps of a build in one folder. What an earlier try finished is not done again."""

    def __init__(self, folder: str, job: protocol.RunRequest) -> None:
        self.folder = folder
        self.job = job
        self.source = os.path.join(folder, "source")
        self.deps = os.path.join(folder, "deps")
        self.tools = os.path.join(folder, "tools")
        self.build = os.path.join(folder, "build")
        self.python = os.path.join(self.tools, "bin", "python")

    def make(self) -> protocol.BuildResult:
        """Build the wheel, or stop early to ask the controller for what this host cannot fetch."""
        if not os.path.isdir(self.source):
            try:
                self._fetch()
            except _CloneError as error:
                return {"finding": error.finding, "lacks_source": True}
        _step("fetching the dependencies")
        missing = dependencies.point_at_copies(self.source, self.deps, self.job)
        if missing and self.job["dependencies"] is None:
            wait = finding("build-failed", "The host lacks some dependencies.", "Run again.")
            return {"finding": wait, "lacks": "\n".join(map(";".join, missing))}
        self._compile()
        _step("packing the wheel")
        path = wheel.finish(os.path.join(self.build, "Release"), self.source, self.folder)
        for folder in (self.source, self.deps, self.tools, self.build):
            files.remove(folder)
        return {"wheel": path, "size": os.path.getsize(path), "sha256": files.sha256(path).hex()}

    def _fetch(self) -> None:
        _step("fetching the source")
        partial = self.source + ".partial"
        files.remove(partial)
        if self.job["archive"]:
            os.mkdir(partial)
            plain = ["--no-same-owner", "--no-same-permissions", "--strip-components=1"]
            self._run("tar", ["tar", "-xf", self.job["archive"], "-C", partial, *plain])
        else:
            clone = source.clone_command(self.job["repository"], self.job["version"], partial)
            try:
                self._run("git clone", *clone)
            except TaskError:
                message = "The host could not clone the source."
                raise _CloneError(
                    "build-failed", message, "Fix the error that git reports."
                ) from None
        source.check_bounds(partial, self.job, self.python)
        os.rename(partial, self.source)

    def _compile(self) -> None:
        job = self.job
        script = [self.python, "tools/ci_build/build.py"]
        cudnn = self._cudnn_home()
        jobs = toolchain.parallelism(job)
        oldest = source.oldest_gcc(self.source)
        compiler = toolchain.compiler([major for major in job["gcc"] if major >= oldest])
        if not compiler:
            message = "Nothing was compiled, as the source needs GCC {} or later.".format(oldest)
            remedy = "Install one up to {}, the last that nvcc accepts.".format(max(job["gcc"]))
            raise TaskError("build-failed", message, remedy)
        paths = [self.tools + "/bin", job["cuda_home"] + "/bin", os.environ["PATH"]]
        environment = {
            "PATH": ":".join(paths),
            "CC": "gcc".join(compiler.rsplit("g++", 1)),
            "CXX": compiler,
            "CUDAHOSTCXX": compiler,
            "CMAKE_GENERATOR": "Ninja",
            "CUDACXX": job["cuda_home"] + "/bin/nvcc",
            "CUDNN_PATH": cudnn,  # newer releases look here, and not at --cudnn_home
            "TMPDIR": os.path.join(self.build, "tmp"),  # nvcc's files outgrow a /tmp in memory
        }
        os.makedirs(environment["TMPDIR"], exist_ok=True)
        known = self._known_flags(script)
        flags = script_arguments(job, self.build, cudnn, jobs)
        unknown = [flag[0] for flag in flags if flag[0] not in (*known, *_OPTIONAL_FLAGS)]
        if unknown:
            message = "This source's build.py does not take {}.".format(", ".join(unknown))
            raise TaskError("build-failed", message, "Build another release, or use ort_wheel.")
        _step("configuring, for {} job(s) at once with {}".format(jobs, compiler))
        words = [word for flag in flags if flag[0] in known for word in flag]
        self._run("build.py", script + words, environment, self.source)

    def _known_flags(self, script: List[str]) -> List[str]:
        """List the flags that this release's build.py takes."""
        asked = subprocess.run([*script, "--help"], cwd=self.source, stdout=subprocess.PIPE)
        if asked.returncode:
            raise TaskError("build-failed", "build.py does not start.", "Check the source.")
        return re.findall(r"--\w+", asked.stdout.decode("utf-8", "replace"))

    def _cudnn_home(self) -> str:
        """Find cuDNN's folder. NVIDIA's wheel is given the plain names that a linker looks for."""
        if self.job["cudnn_folder"]:
            return toolchain.header_home(self.job["cudnn_folder"], "cudnn.h") or "/usr"
        home = os.path.join(site_packages(self.tools), "nvidia", "cudnn")
        for path in glob.glob(os.path.join(glob.escape(home), "lib", "lib*.so.*")):
            files.link(os.path.basename(path), path.rpartition(".so.")[0] + ".so")
        files.link("lib", os.path.join(home, "lib64"))
        return home

    def _run(
        self,
        name: str,
        command: Sequence[str],
        environment: Optional[Dict[str, str]] = None,
        folder: Optional[str] = None,
    ) -> None:
        """Run a step. It shares the lock, so that no second build starts beside an orphaned one."""
        print("$", *command, flush=True)
        status = subprocess.call(
            command,
            env=dict(os.environ, **(environment or {})),
            cwd=folder,
            stdin=subprocess.DEVNULL,
            pass_fds=[self.job["running"]],
        )
        if status:
            message = "{} ended with status {}.".format(name, status)
            remedy = "Fix the error that it reports, and run again: finished objects are kept."
            raise TaskError("build-failed", message, remedy)


def _step(name: str) -> None:
    """Name the next step in the log, from which `tasks.follow` reports progress."""
    sys.stdout.write(STEP + name + "\n")
    sys.stdout.flush()
