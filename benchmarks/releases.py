"""Releases that change only a project's code: what one costs, and what many leave on disk."""

import os
import shlex
import sys
from collections.abc import Callable
from pathlib import Path

from benchmarks import projects
from benchmarks.measure import BenchmarkError, Figures, Sample, measure, megabytes, side_by_side
from benchmarks.projects import Project
from benchmarks.ways import (
    CURRENT,
    RELEASE,
    by_hand,
    deploy,
    equipped,
    manifest_of,
    one_fact,
    verification,
)
from lab import Lab, LabHost, Snapshot
from lab.server import FileServer

RELEASES = 100
FILE_SIZE = 1 << 20  # bytes; of the new model, and of the new data in the wheel, of each release


def release(lab: Lab, runs: int) -> Figures:
    index = lab.serve(lab.wheels.wheelhouse(RELEASE, extra=projects.PACKAGES))
    base = equipped(lab)
    small = projects.small(lab.folder / "small")
    example = projects.example(lab.folder / "example")
    return _release(lab, base, index, small, None, runs) | _release(
        lab, base, index, example, projects.example_model(), runs
    )


def _release(
    lab: Lab, base: Snapshot, index: FileServer, project: Project, model: Path | None, runs: int
) -> Figures:
    """The host's /opt is a folder of this machine: a lab host's own disk ignores every sync."""
    project.lock(index.index_url, lab.cache / "uv")
    data: dict[str, object] = {"ort_index_url": index.index_url, "ort_require_gpu": False}
    data |= {"ort_requirements": project.folder, "ort_files": {"model": model} if model else {}}
    (opt := lab.folder / f"opt-{project.name}").mkdir(mode=0o755)
    with lab.scope():
        host = lab.start(image=base, layered=True, writable_binds={"/opt": opt})
        deploy(lab, [host], data, "new, generation 1")
        by_hand([host], "uv", index.index_url, manifest_of(host), without=project.name)
        if model:
            host.run(f"cp -rL {CURRENT}/files /opt/uv/files")
        sync = _sync(host, project)

        def released(run: Callable[[], Sample], environment: str) -> Sample:
            word = project.edit()
            index.requests.clear()
            os.sync()
            sample = run() | {"requests": len(index.requests)}
            code = f"import {project.name}; {project.name}.main()"
            if host.run(f"{environment}/bin/python -c '{code}'").stdout.strip() != word:
                raise BenchmarkError(f"{environment} does not have the new code")
            return sample

        sync()  # it fetches the tools that build the project
        name = f"release of {project.name}"
        ways = {
            name: lambda: released(lambda: deploy(lab, [host], data, "new, generation"), CURRENT),
            f"{name}, uv": lambda: released(sync, "/opt/uv"),
            f"{name}, pyinfra's floor": lambda: one_fact(lab, [host]),
        }
        return side_by_side(ways, runs)


def _sync(host: LabHost, project: Project) -> Callable[[], Sample]:
    """In one login: send the project, run `uv sync`, this tool's verification and the check."""
    manifest = manifest_of(host)
    command, stdin, libraries = verification(manifest, "/opt/uv")
    host.write("/srv/verification", "\n".join(stdin) + "\n")
    folders = ":".join(dict.fromkeys(os.path.dirname(path) for path in libraries.values()))
    steps = (
        "mkdir -p /srv/app && cd /srv/app && tar -x",
        "export UV_CACHE_DIR=/opt/uv-cache UV_PROJECT_ENVIRONMENT=/opt/uv",
        # The lock lacks NVIDIA's wheels, which --inexact leaves in place.
        f"uv sync --locked --inexact --no-editable --reinstall-package {project.name}",
        f"export LD_LIBRARY_PATH={folders}",
        f"{command} </srv/verification",
        f"/opt/uv/bin/{project.check}",
    )
    script = "tar -c . | " + shlex.join([*host.ssh(), " && ".join(steps)])
    passed = {'"status": "staged"': 1}
    return lambda: measure(["sh", "-c", script], expect=passed, folder=project.folder)


def growth(lab: Lab) -> Figures:
    """`ort-gpu deploy` on this machine, each time with new code, a new version and a new model."""
    index = lab.serve(lab.wheels.wheelhouse(RELEASE, extra=projects.PACKAGES))
    project = projects.small(lab.folder / "growing")
    figures = {}
    for number in range(1, RELEASES + 1):
        figures |= next_release(project, index.index_url, number)
    return figures


def next_release(project: Project, index: str, number: int) -> Figures:
    """Deploy one release. After a few of them, return what the folders beside the project hold."""
    places = {place: project.folder.with_name(place) for place in ("host", "controller", "uv")}
    settings = f'prefix = "{places["host"]}"\nindex-url = "{index}"\n'
    settings += 'files = { model = "model" }\nassume = { driver = "580.65.06" }\n'
    text = projects.SMALL.format(dependencies=["onnxruntime-gpu"]) + settings
    text = text.replace('version = "1"', f'version = "{number}"')
    (project.folder / "pyproject.toml").write_text(text)
    project.edit()
    for name in ("model", f"src/{project.name}/data"):
        (project.folder / name).write_bytes(os.urandom(FILE_SIZE))
    variables = {"ORT_GPU_CACHE": places["controller"], "UV_CACHE_DIR": places["uv"]}
    expect = {f"new, generation {number}": 1}
    measure(["ort-gpu", "deploy", "-y"], variables, expect=expect, folder=project.folder)
    if number not in (1, 10, 20, RELEASES // 2, RELEASES):
        return {}
    print(f"release {number} of {RELEASES}", file=sys.stderr, flush=True)
    return {
        f"{place} after {number} releases": {
            "disk": megabytes(folder),
            "files": sum(1 for _ in folder.rglob("*")),
        }
        for place, folder in places.items()
    }
