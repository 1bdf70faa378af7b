"""Source packages that need a build tool which they do not declare."""

import shutil
import tarfile

from lab.wheels import build
from tests.plan.project.projects import package, saved, stock
from tests.plan.shelf import locked, said

BACKEND = """
import os, tiny_backend
def build_wheel(folder, config_settings=None, metadata_directory=None):
    pure = tiny_backend.build_wheel(folder)
    compiled = pure.replace("-any", "-linux_x86_64")
    os.rename(f"{folder}/{pure}", f"{folder}/{compiled}")
    return compiled
"""
PROJECT = """
project = { name = "kernels", version = "1" }
build-system = { requires = [], build-backend = "backend", backend-path = ["."] }
"""


def test_a_compiled_package_goes_to_the_host_with_its_extra_build_dependencies(shelf, tmp_path):
    stock(shelf)
    source = tmp_path / "kernels-1"
    saved(source, "PKG-INFO", "Metadata-Version: 2.2\nName: kernels\nVersion: 1\n")
    saved(source, "pyproject.toml", PROJECT)
    saved(source, "backend.py", BACKEND)
    shutil.make_archive(shelf.folder / source.name, "gztar", tmp_path, source.name)
    settings = '[tool.uv.extra-build-dependencies]\nkernels = ["tiny-backend"]'
    saved(tmp_path, "app/pyproject.toml", settings)

    plan = shelf.plan(saved(tmp_path, "app/requirements.txt", "kernels"))
    (file,) = [each for each in plan.lock.packages if each.name == "kernels"]
    with tarfile.open(file.path) as archive:
        assert b"tiny-backend" in archive.extractfile("kernels-1/pyproject.toml").read()
        assert len({(each.mtime, each.uname) for each in archive}) == 1

    shutil.rmtree(tmp_path / ".cache")
    assert file in shelf.plan(tmp_path / "app/requirements.txt").lock.packages


def test_a_build_gets_the_applications_version_of_what_it_imports(shelf, tmp_path):
    for version in "12":
        build(shelf.folder, "torch", version, {"torch.py": ""})
    source = tmp_path / "kernels-1"
    saved(source, "PKG-INFO", "Metadata-Version: 2.2\nName: kernels\nVersion: 1\n")
    saved(source, "pyproject.toml", PROJECT)
    saved(source, "backend.py", "import torch")
    saved(source, "attention.cu", "")
    shutil.make_archive(shelf.folder / source.name, "gztar", tmp_path, source.name)
    plan = shelf.plan(["kernels", "torch==1"])
    (file,) = [each for each in plan.lock.packages if each.name == "kernels"]
    with tarfile.open(file.path) as archive:
        assert b'"torch==1"' in archive.extractfile("kernels-1/pyproject.toml").read()


def test_a_project_that_imports_pkg_resources_gets_a_setuptools_with_it(shelf, tmp_path):
    stock(shelf)
    build(shelf.folder, "setuptools", "80", {"pkg_resources.py": ""})
    build(shelf.folder, "setuptools", "82", {})
    shelf.add_source("relic", "0.70", imports="pkg_resources")
    shelf.add_source("nvidia_pyindex", "1", imports="absent")
    app = package(tmp_path / "app", ["relic", "nvidia-pyindex"])
    saved(app, "setup.py", "import pkg_resources\nfrom tiny_backend import build_wheel\n")
    system = (
        'requires = ["tiny-backend", "setuptools"]\nbuild-backend = "setup"\nbackend-path = ["."]'
    )
    text = (app / "pyproject.toml").read_text().partition("requires = ")[0]
    saved(app, "pyproject.toml", text + system)
    found = locked(shelf.plan(app))
    assert (found["app"], found["relic"], "nvidia-pyindex" in found) == ("1", "0.70", False)


def test_a_build_of_torch_that_no_index_has_is_pointed_to_pytorchs(shelf):
    stock(shelf, torch="2")
    assert "download.pytorch.org/whl/cu118" in said(shelf.plan(["torch==2.0.1+cu118"]))
