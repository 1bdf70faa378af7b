"""The projects that the benchmarks deploy: the example, and one that is as small as can be."""

import shutil
import sys
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from uv import find_uv_bin

from lab.cache import cached, tool
from lab.lab import CHECKOUT

# What the two projects need from an index, besides ONNX Runtime.
PACKAGES = ("fastapi", "hatchling", "huggingface-hub", "tokenizers>=1", "uvicorn")
MODEL = "https://huggingface.co/Xenova/all-MiniLM-L6-v2/resolve/main/"
SMALL = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "small"
version = "1"
requires-python = ">=3.11"
dependencies = {dependencies!r}
scripts.small = "small:main"

[tool.ort-gpu]
check = "small"
cuda-source = "wheels"
"""


@dataclass(frozen=True)
class Project:
    """A project's folder, with its package in `src`, and the command that checks a release."""

    folder: Path
    name: str
    check: str

    def edit(self) -> str:
        """Change the code, and return a word that only this release has."""
        word = uuid4().hex
        text = f"def main():\n    print({word!r})\n"
        (self.folder / "src" / self.name / "__init__.py").write_text(text)
        return word

    def lock(self, index: str | None, cache: Path) -> None:
        """Write a uv.lock. A lab's `index` has wheels for one platform, so it is for that alone."""
        if index:
            with (self.folder / "pyproject.toml").open("a") as file:
                file.write(f'\n[[tool.uv.index]]\nurl = "{index}"\ndefault = true\n')
                marker = "sys_platform == 'linux' and python_version == '3.11'"
                file.write(f'\n[tool.uv]\nenvironments = ["{marker}"]\n')
        tool(find_uv_bin(), "lock", "-p", sys.executable, "--cache-dir", cache, cwd=self.folder)


def small(folder: Path, dependencies: tuple[str, ...] = ()) -> Project:
    """Its check only prints a word, so nothing hides the tool's own time."""
    (folder / "src/small").mkdir(parents=True)
    text = SMALL.format(dependencies=[*dependencies, "onnxruntime-gpu"])
    (folder / "pyproject.toml").write_text(text)
    project = Project(folder, "small", "small")
    project.edit()
    return project


def example(folder: Path) -> Project:
    shutil.copytree(CHECKOUT / "examples/embedder", folder, ignore=shutil.ignore_patterns("model"))
    return Project(folder, "embedder", "embedder-selftest")


def example_model() -> Path:
    def download(folder: Path) -> None:
        (folder / "onnx").mkdir()
        for name in ("onnx/model.onnx", "tokenizer.json"):
            urllib.request.urlretrieve(MODEL + name, folder / name)

    return cached("models/minilm", MODEL, download)
