"""uv is spared the index's pages only where they cannot change its answer."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

from lab.server import FileServer
from lab.wheels import build
from pyinfra_ort_gpu.support.local import sha256_file
from tests.plan.project.projects import package, stock
from tests.plan.shelf import LINUX, Shelf, locked


@pytest.fixture
def shelf(tmp_path):
    made = Shelf(tmp_path / "index", needs={"1.32.0": ["shared<3"]})
    stock(made, base="1", shared="12")
    return made


@pytest.fixture
def index(shelf, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    with FileServer(shelf.folder) as server:
        yield server


def pages(index, name):
    return sum(request.path == f"/simple/{name}/" for request in index.requests)


def lock(folder, index, *options):
    command = [find_uv_bin(), "lock", "-q", "--default-index", index.index_url, *options]
    subprocess.run([*command, "--python", sys.executable], cwd=folder, check=True)
    return folder / "uv.lock"


def test_a_packages_page_is_fetched_once(shelf, index):
    found = locked(shelf.plan(["base", "shared<2"], index_url=index.index_url))
    assert (found["base"], found["shared"], found["onnxruntime-gpu"]) == ("1", "1", "1.32.0")
    assert pages(index, "base") == 1


def test_a_package_still_moves_for_the_stack(shelf):
    build(shelf.folder, "base", "2", {}, requires=["nvidia-nvjitlink"])
    shelf.add("nvidia-nvjitlink", "13.2.1")
    assert locked(shelf.plan(["base"]))["nvidia-nvjitlink"] == "13.0.1"


def test_a_locks_packages_need_no_page_but_an_override_gets_the_newest(shelf, index, tmp_path):
    app = package(tmp_path / "app", ["base"])
    lock(app, index)
    index.requests.clear()
    assert locked(shelf.plan(app, index_url=index.index_url))["base"] == "1"
    assert not pages(index, "base")
    build(shelf.folder, "base", "2", {})
    assert locked(shelf.plan([str(app), "base>=1"], index_url=index.index_url))["base"] == "2"


@pytest.mark.parametrize("tag", ["py3-none-any", f"py3-none-{LINUX}"], ids=["replaced", "better"])
def test_a_lock_that_is_newer_than_the_cached_page_gets_its_wheel(shelf, index, tmp_path, tag):
    app = package(tmp_path / "app", ["base"])
    lock(app, index).unlink()
    newer = build(shelf.folder, "base", "1", {"base.py": ""}, tag=tag)
    plan = shelf.plan(lock(app, index, "--no-cache"), index_url=index.index_url)
    assert sha256_file(newer) in [file.sha256 for file in plan.lock.packages]
