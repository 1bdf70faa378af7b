"""Planning an application with torch, and projects that have a lock, against the default index."""

import json
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import projects
from benchmarks.measure import Figures, Sample, measure, side_by_side

APPLICATION = ("torch", "torchvision", "transformers", "pillow")
HOST = {"os": "ubuntu", "os_version": "24.04", "arch": "x86_64", "driver": "580.65.06"}


def planning(runs: int) -> Figures:
    """The first run of each has empty caches. Bytes are all that this machine receives."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "hosts.json").write_text(json.dumps([HOST | {"gpus": ["9.0"]}]))
        (folder / "ours.txt").write_text("\n".join(APPLICATION))
        (folder / "all.txt").write_text("\n".join([*APPLICATION, "onnxruntime-gpu"]))
        ours = ["ort-gpu", "plan", "--hosts", "hosts.json", "--data", "ort_requirements=ours.txt"]
        uv = ["uv", "pip", "compile", "all.txt", "--python-version=3.12"]
        uv += ["--python-platform=x86_64-manylinux_2_39", "--python", sys.executable]
        ways = {"plan": (ours, "install ORT"), "uv": (uv, "\ntorch==")}

        def run(way: str, offline: bool = False) -> Sample:
            (command, text), cache = ways[way], folder / way
            variables = {
                "ORT_GPU_CACHE": cache,
                "UV_CACHE_DIR": cache / "uv",
                "UV_OFFLINE": offline,
            }
            before = _received()
            sample = measure(command, variables, expect={text: 1}, folder=folder)
            return sample | {"fetched": (_received() - before) / 2**20}

        figures = {f"torch, cold, {way}": run(way) for way in ways}
        warm = {f"torch, warm, {way}": partial(run, way) for way in ways}
        warm |= {f"torch, offline, {way}": partial(run, way, True) for way in ways}
        return figures | side_by_side(warm, runs)


def locked(runs: int) -> Figures:
    """For a new host, so that no installed stack spares the tool any work."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "hosts.json").write_text(json.dumps([HOST | {"gpus": ["9.0"]}]))
        variables = {"ORT_GPU_CACHE": folder / "cache", "UV_CACHE_DIR": folder / "uv"}

        def run(command: list[object], text: str) -> Sample:
            before = _received()
            sample = measure(command, variables, expect={text: 1}, folder=folder)
            return sample | {"fetched": (_received() - before) / 2**20}

        ways = {}
        for label, project in (
            ("the example", projects.example(folder / "example")),
            ("torch", projects.small(folder / "torch", APPLICATION)),
        ):
            project.lock(None, folder / "uv")
            ours = ["ort-gpu", "plan", "--hosts", "hosts.json"]
            ours += ["--data", f"ort_requirements={project.folder}"]
            uv = ["uv", "export", "--locked", "--project", project.folder, "-p", sys.executable]
            ways[f"lock of {label}, plan"] = partial(run, ours, "install ORT")
            ways[f"lock of {label}, uv"] = partial(run, uv, "\nonnxruntime-gpu==")
        for warm_up in ways.values():
            warm_up()
        return side_by_side(ways, runs)


def _received() -> int:
    counters = Path("/sys/class/net").glob("*/statistics/rx_bytes")
    return sum(int(counter.read_text()) for counter in counters if counter.parts[-3] != "lo")
