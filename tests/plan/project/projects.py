"""Writes projects whose build backend comes from a test's own index, and needs nothing else."""

import json
import subprocess
import sys

from packaging.version import Version
from uv import find_uv_bin

from lab.wheels import build
from pyinfra_ort_gpu.plan.project.requirements import read_application

# It packs all of src/, and takes the metadata from [project] or from a file named METADATA.
BACKEND = """
import os, pathlib, tomllib, zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    data = tomllib.loads(pathlib.Path("pyproject.toml").read_text())
    project = data.get("project") or data["tool"]["poetry"]
    stem = f"{project['name'].replace('-', '_')}-{project['version']}"
    lines = ["Metadata-Version: 2.1", f"Name: {project['name']}", f"Version: {project['version']}"]
    if os.path.exists("METADATA"):
        lines.append(pathlib.Path("METADATA").read_text())
    elif "project" in data:
        lines += [f"Requires-Dist: {line}" for line in project.get("dependencies", ())]
    with zipfile.ZipFile(f"{folder}/{stem}-py3-none-any.whl", "w") as wheel:
        for path in pathlib.Path("src").rglob("*.*"):
            wheel.write(path, path.relative_to("src"))
        wheel.writestr("settings.txt", repr(config_settings or {}))
        wheel.writestr(f"{stem}.dist-info/METADATA", "\\n".join(lines) + "\\n")
        wheel.writestr(f"{stem}.dist-info/WHEEL", f"Wheel-Version: 1.0\\nBuild-Id: {os.getpid()}")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")
    return f"{stem}-py3-none-any.whl"
"""
BUILT = '[build-system]\nrequires = ["tiny-backend"]\nbuild-backend = "tiny_backend"\n'


def saved(folder, name, text, encoding="utf-8"):
    (folder / name).parent.mkdir(exist_ok=True, parents=True)
    (folder / name).write_text(text, encoding)
    return folder / name


def read(given, *extras):
    return read_application(given, "x86_64", Version("3.12"), extras)


def stock(shelf, **versions):
    """Put the backend on the shelf, and these packages in each of their one-digit versions."""
    build(shelf.folder, "tiny-backend", "1", {"tiny_backend.py": BACKEND})
    for name, digits in versions.items():
        for version in digits:
            build(shelf.folder, name, version, {})


def package(folder, dependencies=(), more=""):
    """Write a project with a package, named as its folder."""
    saved(folder, f"src/{folder.name}.py", "VALUE = 1\n")
    head = f'[project]\nname = "{folder.name}"\nversion = "1"\nrequires-python = ">=3.11"\n'
    saved(
        folder,
        "pyproject.toml",
        f"{head}dependencies = {json.dumps(dependencies)}\n{more}\n{BUILT}",
    )
    return folder


def uv_lock(folder, shelf):
    command = [find_uv_bin(), "lock", "--quiet", "--no-index", "--find-links", shelf.folder]
    subprocess.run([*command, "--python", sys.executable], cwd=folder, check=True)
