"""Source packages that need a build tool which they do not declare."""

import shutil
import tarfile

from tests.plan.project.projects import saved, stock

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
