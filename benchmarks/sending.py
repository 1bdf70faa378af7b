"""Files that the controller sends: the time, its memory, and what a large model leaves on disk."""

import os
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from benchmarks import projects
from benchmarks.install import LIBRARIES
from benchmarks.measure import Figures, Sample, measure, megabytes, side_by_side
from benchmarks.ways import RELEASE, deploy, equipped, manifest_of
from lab import Lab, LabHost, Snapshot

LARGEST_FLEET = 200
STAGING = {"ort_cuda_source": "wheels", "ort_require_gpu": False}


def large_wheel(lab: Lab, runs: int, size: int = 1 << 30) -> Figures:
    """A stack gains a wheel that is not compressed, so uv has the least to do."""
    index = lab.serve(lab.wheels.wheelhouse(RELEASE))
    data = STAGING | {"ort_index_url": index.index_url}
    wheel = lab.wheels.build(lab.folder, "large", "1", {"large/weights": os.urandom(size)})
    base = equipped(lab)

    def ours() -> Sample:
        with _new_host(lab, base) as (host, _):
            deploy(lab, [host], data, "new, generation 1")
            wheel.touch()  # the controller must hash it, as it would a new one
            os.sync()
            return deploy(lab, [host], data | {"ort_requirements": [wheel]}, "new, generation 2")

    ways = {"large wheel": ours, "large wheel, by hand": lambda: _by_hand(lab, base, [wheel])}
    return side_by_side(ways, runs)


def real_wheels(lab: Lab, runs: int) -> Figures:
    """A new host is sent ONNX Runtime and NVIDIA's wheels, which the controller already has."""
    files = lab.wheels.download(*LIBRARIES, f"onnxruntime-gpu=={RELEASE}", f"uv=={version('uv')}")
    index = lab.serve(lab.wheels.link(lab.folder / "real-wheels", files))
    data = STAGING | {"ort_index_url": index.index_url, "ort_download": "controller"}
    base = equipped(lab)
    with _new_host(lab, base) as (host, _):
        deploy(lab, [host], data, "new, generation 1")
        wheels = [index.folder / each["filename"] for each in manifest_of(host)["packages"]]

    def ours() -> Sample:
        with _new_host(lab, base) as (host, _):
            return deploy(lab, [host], data, "new, generation 1")

    ways = {"real wheels": ours, "real wheels, by hand": lambda: _by_hand(lab, base, wheels)}
    return side_by_side(ways, runs)


def _by_hand(lab: Lab, base: Snapshot, wheels: Sequence[Path]) -> Sample:
    """In one login: `cat` for one wheel or `tar` for several, and then uv."""
    names = [wheel.name for wheel in wheels]
    pack, unpack = ("tar -ch", "tar -x") if names[1:] else ("cat", f"cat >{names[0]}")
    remote = (
        f"cd /opt && {unpack} && export UV_CACHE_DIR=/opt/cache && uv venv -p /usr/bin/python3 uv"
        " && uv pip install --compile-bytecode --no-index -p uv *.whl && echo installed-by-hand"
    )
    with _new_host(lab, base) as (host, _):
        script = f"{pack} {shlex.join(names)} | {shlex.join([*host.ssh(), remote])}"
        done = {"installed-by-hand": 1}
        return measure(["sh", "-c", script], expect=done, folder=wheels[0].parent)


@contextmanager
def _new_host(lab: Lab, base: str | Snapshot) -> Iterator[tuple[LabHost, Path]]:
    """Its /opt is a folder of this machine: a lab host's own disk would ignore every sync."""
    with tempfile.TemporaryDirectory(dir=lab.folder) as folder, lab.scope():
        (opt := Path(folder, "opt")).mkdir(mode=0o755)
        host = lab.start(image=base, layered=True, writable_binds={"/opt": opt})
        os.sync()
        yield host, opt


def memory(lab: Lab, sizes: Sequence[int]) -> Figures:
    """Hosts that have a stack are each sent a model of 64 MB, and make a generation with it."""
    index = lab.serve(lab.wheels.wheelhouse(RELEASE))
    data = STAGING | {"ort_index_url": index.index_url, "ort_response_timeout": 600}
    _write_model(model := lab.folder / "model", 64)
    with lab.scope():
        first = lab.start("first")
        deploy(lab, [first], data, "new, generation 1")
        deployed = first.snapshot()
    figures = {}
    for size in sorted({min(size, LARGEST_FLEET) for size in sizes}):
        with lab.scope():
            hosts = [lab.start(f"h{n}", image=deployed, layered=True) for n in range(size)]
            sending = data | {"ort_files": {"model": model}}
            figures[f"sending, {size} hosts"] = deploy(lab, hosts, sending, "new, generation 2")
    return figures


def large_model(lab: Lab, size: int = 5 << 10) -> Figures:
    """A project with a model of `size` MB in `ort_files`. Each step runs once."""
    index = lab.serve(lab.wheels.wheelhouse(RELEASE, extra=projects.PACKAGES))
    project = projects.small(lab.folder / "small")
    model = lab.folder / "model"
    data = STAGING | {"ort_index_url": index.index_url, "ort_requirements": project.folder}
    data |= {"ort_files": {"model": model}}

    def retrain() -> None:
        _write_model(model, size)

    steps = {
        "first deploy": (retrain, "new, generation 1"),
        "unchanged": (lambda: None, "; unchanged"),
        "new code": (project.edit, "new, generation 2"),
        "second model": (retrain, "new, generation 3"),
        "third model": (retrain, "new, generation 4"),
    }
    figures = {}
    with _new_host(lab, "bookworm") as (host, opt):
        for step, (change, ending) in steps.items():
            change()
            os.sync()
            name = f"large model, {step}"
            figures[name] = deploy(lab, [host], data, ending) | {"disk": megabytes(opt)}
            figures[f"{name}, controller"] = {"disk": megabytes(lab.cache)}
    return figures


def _write_model(path: Path, size: int) -> None:
    """Nothing on the way compresses, so one random megabyte serves for all `size` of them."""
    with path.open("wb") as stream:
        stream.writelines([os.urandom(1 << 20)] * size)
