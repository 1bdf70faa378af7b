"""What the planner tries before it refuses, and what it does not fetch."""

import io
import tarfile

import pytest

from lab.wheels import build
from tests.plan.hosts import errors, versions
from tests.plan.shelf import binary, linux, locked, said

CU12 = "libcudart.so.12"
OLD_DRIVER = {"driver": "570.133.20"}


def add_torch(shelf, version, runtime, cudnn=None, python=None, sass=(60, 86, 90)):
    major = runtime[:2]
    suffix = "-cu12" if major == "12" else ""
    shelf.add(f"nvidia-cuda-runtime{suffix}", runtime)
    requires = [f"nvidia-cuda-runtime{suffix}=={runtime}"]
    if cudnn:
        shelf.add(f"nvidia-cudnn-cu{major}", cudnn)
        requires.append(f"nvidia-cudnn-cu{major}=={cudnn}")
    code = binary(f"libcudart.so.{major}", sass=sass)
    shelf.add("torch", version, code, requires=requires, python=python)


def test_an_unpinned_torch_moves_to_the_python_that_has_an_older_one(shelf):
    add_torch(shelf, "1", "12.8.1", python=11)
    add_torch(shelf, "2", "13.0.1")
    plan = shelf.plan(["torch", "onnxruntime-gpu==1.26.0"])
    assert (locked(plan)["torch"], versions(plan)[1]) == ("1", "3.11")
    assert "It takes Python 3.11" in said(plan)
    assert errors(shelf.plan(["torch", "onnxruntime-gpu==1.26.0"], python="3.12"))


def test_the_package_that_holds_torch_up_gets_older(shelf):
    add_torch(shelf, "1", "12.8.1")
    add_torch(shelf, "2", "13.0.1")
    shelf.add("speech", "1", requires=["torch"])
    shelf.add_source("speech", "2", imports="missing")
    shelf.add("speech", "3", requires=["torch>=2"])
    found = locked(shelf.plan(["speech"], linux(**OLD_DRIVER)))
    assert (found["speech"], found["torch"]) == ("1", "1")


@pytest.mark.parametrize(
    ("newest", "host", "settings"),
    [
        (("12.9.1", "9.10.2.21"), {}, {"cuda": "12.8"}),
        (("12.8.1", "9.11.0.1"), {"gpus": ["7.0"]}, {}),
    ],
)
def test_an_older_torch_of_the_same_cuda_major_is_found(shelf, newest, host, settings):
    add_torch(shelf, "1", "12.8.1", "9.10.2.21", sass=(70, 90))
    add_torch(shelf, "2", *newest, sass=(70, 90))
    plan = shelf.plan(["torch"], linux(**host), **settings)
    assert locked(plan)["torch"] == "1"
    assert "torch 2 is not used" in said(plan)


def test_a_gpu_that_is_newer_than_torchs_cuda_runs_the_kernels_of_its_major(shelf):
    add_torch(shelf, "1", "12.8.1", "9.10.2.21", sass=(90, 120))
    assert versions(shelf.plan(["torch"], linux(gpus=["12.1"])))[2] == "12.8"
    add_torch(shelf, "0.9", "12.4.1", "9.10.2.21", sass=(90, 120))
    assert shelf.plan(["torch==0.9"], linux(gpus=["12.1"])).action == "refuse"


def test_the_cudnn_of_a_side_module_is_no_need_of_the_package(shelf):
    side = binary(CU12, "libcudnn.so.8")
    shelf.add("arrays", "1", binary(CU12, sass=(90,)), side)
    shelf.add("bindings", "1", binary(CU12), binary("libcublas.so.12"), side)
    assert versions(shelf.plan(["arrays", "bindings"]))[::3] == ("1.26.0", "9.10.2.21")
    shelf.add("engine", "1", binary(CU12, "libcudnn.so.8", sass=(90,)), binary(CU12), binary(CU12))
    assert "engine 1 uses cuDNN 8" in said(shelf.plan(["engine"]))


BACKEND = """
import shutil
{imports}
def build_wheel(folder, config_settings=None, metadata_directory=None):
    return shutil.copy({wheel!r}, folder).rpartition("/")[2]
"""


def add_built_with_torch(shelf, imports):
    """Add a source package that asks for torch to build, and has no static metadata."""
    wheel = build(shelf.folder.parent, "restore", "1", {"restore.py": ""})
    files = {
        "PKG-INFO": "Metadata-Version: 2.1\nName: restore\nVersion: 1\n",
        "pyproject.toml": '[build-system]\nrequires = ["torch"]\nbuild-backend = "backend"\n'
        'backend-path = ["."]\n',
        "backend.py": BACKEND.format(imports=imports, wheel=str(wheel)),
    }
    with tarfile.open(shelf.folder / "restore-1.tar.gz", "w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"restore-1/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))


def test_torch_is_not_fetched_for_a_build_that_never_imports_it(shelf):
    add_built_with_torch(shelf, "")
    shelf.add("torch", "2", requires=["gigabytes-that-the-index-lacks"])
    (file,) = (each for each in shelf.plan(["restore"]).lock.packages if each.name == "restore")
    assert file.filename.endswith(".whl")


def test_a_build_that_tries_to_import_torch_gets_the_real_one(shelf, tmp_path):
    seen = tmp_path / "seen"
    imports = "try:\n from torch import NAME\nexcept BaseException:\n NAME = 'none'\n"
    add_built_with_torch(shelf, f"{imports}print(NAME, file=open({str(seen)!r}, 'a'))")
    build(shelf.folder, "torch", "2", {"torch.py": "NAME = 'real'"})
    assert locked(shelf.plan(["restore"]))["restore"] == "1"
    assert set(seen.read_text().split()) == {"real"}
