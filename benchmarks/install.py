"""The first install from NVIDIA's real wheels, a further stack, and what a stack costs to start."""

import json
import os
import shlex
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from benchmarks import projects
from benchmarks.measure import Figures, Sample, measure, megabytes, side_by_side
from benchmarks.ways import BY_HAND, RELEASE, by_hand, deploy, equipped, manifest_of, pins
from lab import Lab, LabHost

LIBRARIES = (
    "cuda-toolkit[cublas,cudart,cufft,curand,nvrtc,nvjitlink]==13.0.*",
    "nvidia-nvjitlink==13.0.*",
    "nvidia-cudnn-cu13==9.29.0.40",
)
SERVICE = ("pandas", "scipy")
SERVICE_STACK = "/opt/ort-gpu/service/current"


def install(lab: Lab, runs: int) -> Figures:
    index = _real_index(lab, SERVICE)
    data = {"ort_index_url": index, "ort_cuda_source": "wheels", "ort_require_gpu": False}
    base = equipped(lab)

    @contextmanager
    def new_host() -> Iterator[tuple[LabHost, Path]]:
        """Its /opt is a folder of this machine: a lab host's own disk would ignore every sync."""
        with tempfile.TemporaryDirectory(dir=lab.folder) as folder, lab.scope():
            (opt := Path(folder, "opt")).mkdir(mode=0o755)
            yield lab.start(image=base, layered=True, writable_binds={"/opt": opt}), opt

    def with_disk(opt: Path, run: Callable[[], Sample]) -> Sample:
        before = megabytes(opt)
        os.sync()
        return run() | {"disk": megabytes(opt) - before}

    def first(tool: str | None) -> Sample:
        with new_host() as (host, opt):
            if tool:
                return with_disk(opt, lambda: by_hand([host], tool, index, manifest))
            cache = opt.with_name("controller")  # empty, like the host's
            return with_disk(opt, lambda: deploy(lab, [host], data, "new, generation 1", cache))

    with new_host() as (host, opt):
        deploy(lab, [host], data, "new, generation 1")
        manifest = manifest_of(host)
        service = {"ort_stacks": {"service": {"ort_requirements": list(SERVICE)}}}
        deploy(lab, [host], data | service, "new, generation 1")
        by_hand([host], "uv", index, manifest_of(host, SERVICE_STACK))
        figures = _starts(host)
        stacks: dict[str, object] = {"default": {}}

        def further(more: dict[str, object]) -> Sample:
            return with_disk(opt, lambda: deploy(lab, [host], data | more, "new, generation"))

        def stack() -> Sample:
            stacks[name := f"stack-{len(stacks)}"] = {}
            return further({"ort_stacks": stacks, "ort_stack": name})

        def generation() -> Sample:
            shared = not manifest_of(host)["system_site_packages"]
            return further({"ort_system_site_packages": shared, "ort_keep": runs + 1})

        figures |= side_by_side({"further stack": stack, "further generation": generation}, runs)

    firsts = {"first install": lambda: first(None)}
    firsts |= {f"first install, {tool}": lambda tool=tool: first(tool) for tool in BY_HAND}
    return side_by_side(firsts, runs) | figures


def example(lab: Lab, runs: int) -> Figures:
    """`ort-gpu deploy` of the example on this machine, with its model and with empty caches."""
    index = _real_index(lab, projects.PACKAGES)
    project = projects.example(lab.folder / "example")
    model = projects.example_model()
    manifest = {}

    def run(command: list[str], folder: Path, ending: str) -> Sample:
        variables = {"ORT_GPU_CACHE": folder / "controller", "UV_CACHE_DIR": folder / "uv"}
        os.sync()
        sample = measure(command, variables, expect={ending: 1}, folder=project.folder)
        return sample | {"disk": megabytes(folder)}

    def ours() -> Sample:
        with tempfile.TemporaryDirectory(dir=lab.folder) as name:
            data = {"prefix": f"{name}/prefix", "index_url": index, "require_gpu": "false"}
            data["files"] = json.dumps({"model": str(model)})
            options = [f"--data=ort_{key}={value}" for key, value in data.items()]
            sample = run(["ort-gpu", "deploy", "-y", *options], Path(name), "new, generation 1")
            stored = next(Path(name).glob("prefix/*/current/manifest.json"))
            manifest.update(json.loads(stored.read_text()))
            return sample

    def with_uv(testing: bool) -> Sample:
        with tempfile.TemporaryDirectory(dir=lab.folder) as name:
            venv = f"{name}/venv"
            options = ["--compile-bytecode", "-p", venv, "--index-url", index]
            steps = [
                ["uv", "venv", "--no-project", "-p", manifest["python"]["path"], venv],
                ["uv", "pip", "install", *options, *pins(manifest, project.name), "."],
                ["mkdir", f"{venv}/files"],
                ["cp", "-r", str(model), f"{venv}/files/model"],
                *([[f"{venv}/bin/{project.check}"], ["sync", "-f", venv]] if testing else []),
            ]
            script = " && ".join(map(shlex.join, steps))
            return run(["sh", "-c", script], Path(name), f"+ {project.name}==")

    ways = {"the example": ours, "the example, uv": lambda: with_uv(False)}
    ways["the example, uv, its self-test and a flush"] = lambda: with_uv(True)
    return side_by_side(ways, runs)


def _real_index(lab: Lab, packages: tuple[str, ...]) -> str:
    """Serve the real wheels of ONNX Runtime, NVIDIA's libraries, uv and these packages."""
    files = lab.wheels.download(*LIBRARIES, f"onnxruntime-gpu=={RELEASE}", f"uv=={version('uv')}")
    files = sorted({file.name: file for file in (*lab.wheels.download(*packages), *files)}.values())
    return lab.serve(lab.wheels.link(lab.folder / "real-wheels", files)).index_url


def _starts(host: LabHost) -> Figures:
    """As a user who can write neither environment."""
    host.write("/srv/starts.py", Path(__file__).with_name("starts.py").read_text())
    pythons = f"stack={SERVICE_STACK}/bin/python bare=/opt/uv/bin/python"
    timed = host.run(f"python3 /srv/starts.py {pythons}", user="plain", timeout=600)
    return {name: {"wall": seconds} for name, seconds in json.loads(timed.stdout).items()}
