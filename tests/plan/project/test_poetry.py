"""Poetry's tables and its lock."""

import hashlib
import json

import pytest
import tomli_w
from packaging.requirements import Requirement
from packaging.version import Version

from lab.wheels import build
from pyinfra_ort_gpu.plan.project.requirements import read_application
from pyinfra_ort_gpu.plan.project.tables import uv_settings
from tests.plan.hosts import versions
from tests.plan.project.projects import BUILT, read, saved, stock
from tests.plan.shelf import locked, said

PROJECT = """
[tool.poetry]
name = "app"
version = "1"
[tool.poetry.dependencies]
python = "~3.10 || ~3.12"
base = { version = "^1", extras = ["more"] }
split = [{ version = "<2", python = "<3.12" }, { version = ">=2", python = ">=3.12" }]
windows = { version = "*", platform = "win32" }
onnxruntime-gpu = { version = "^1.20", optional = true }
[tool.poetry.extras]
gpu = ["onnxruntime-gpu"]
[tool.poetry.group.dev.dependencies]
linter = "*"
"""
# As Poetry 2.5 computes it for PROJECT.
CONTENT_HASH = "fece3dbdaf7478c2050bb6463c9ed1d5b30b9a09a8972c7c8f2d7e63cfcfc62f"
MORE = """[package.dependencies]
inner = { version = "*", optional = true, markers = 'extra == "more"' }
[package.extras]
more = ["inner (>=1)"]
"""
NAMES = {"app", "base", "inner", "split", "windows", "linter"}


@pytest.fixture
def app(shelf, tmp_path):
    stock(shelf, inner="12", split="123", windows="1", linter="12")
    for version in ("1", "1.5", "2"):
        build(shelf.folder, "base", version, {}, requires=["inner; extra == 'more'"])
    saved(tmp_path, "app/src/app.py", "")
    return saved(tmp_path, "app/pyproject.toml", PROJECT + BUILT).parent


def write_lock(shelf, app, encoding="utf-8"):
    """Write a lock in the format of Poetry 1, which does not say which hosts need a package."""
    text = ""
    pins = ("base 1", "inner 1", "split 1", "split 2", "windows 1", "linter 1")
    for name, version in map(str.split, (*pins, "onnxruntime-gpu 1.26.0")):
        files = ", ".join(
            f'{{ file = "{f.name}", hash = "sha256:{hashlib.sha256(f.read_bytes()).hexdigest()}" }}'
            for f in shelf.folder.glob(f"{name.replace('-', '_')}-{version}-*")
        )
        text += f'[[package]]\nname = "{name}"\nversion = "{version}"\nfiles = [{files}]\n'
        text += MORE if name == "base" else ""
    text += f'[metadata]\nlock-version = "2.0"\ncontent-hash = "{CONTENT_HASH}"\n'
    return saved(app, "poetry.lock", text.replace("\n", "\r\n"), encoding)


def chosen(plan):
    return {name: version for name, version in locked(plan).items() if name in NAMES}


def test_without_a_lock_the_ranges_hold(shelf, app):
    assert chosen(shelf.plan(app)) == {"app": "1", "base": "1.5", "inner": "2", "split": "3"}
    older = chosen(shelf.plan(app, python="3.10", extras=["dev"]))
    assert (older["split"], older["linter"]) == ("1", "2")
    assert "python-unavailable" in [each.code for each in shelf.plan(app, python="3.11").findings]
    assert "has dev, gpu" in said(shelf.plan(app, extras=["cuda"]))


def test_the_lock_is_followed_for_the_hosts_python(shelf, app):
    lock = write_lock(shelf, app, "utf-16")
    plan = shelf.plan(app / "pyproject.toml", extras=["gpu"])
    assert chosen(plan) == {"app": "1", "base": "1", "inner": "1", "split": "2"}
    assert (versions(plan)[0], str(plan.application.declared_ort)) == ("1.26.0", "<2.0,>=1.20")
    older = chosen(shelf.plan(lock, python="3.10", extras=["dev"]))
    assert (older["split"], older["linter"]) == ("1", "1")
    build(shelf.folder, "inner", "1", {"other.py": ""})
    assert "none of the hashes" in said(shelf.plan(app))


def test_a_stale_lock_is_refused(shelf, app):
    write_lock(shelf, app)
    saved(app, "pyproject.toml", PROJECT.replace('"^1"', '">=1"') + BUILT)
    assert "Run `poetry lock`" in said(shelf.plan(app))


def test_a_project_that_is_no_package_is_not_built(tmp_path):
    text = """
    [tool.poetry]
    package-mode = false
    source = [{ name = "gpu", url = "https://wheels.example/cu121", priority = "explicit" }]
    [tool.poetry.dependencies]
    python = "^3.12"
    frame = { version = "^2.3.0+cu121", source = "gpu", python = ">=3.12" }
    gap = ">=1,!=1.5"
    tool = { git = "https://git.example/tool.git", tag = "v1" }
    """
    found = read(saved(tmp_path, "pyproject.toml", text + BUILT))
    assert found.lines[:3] == (
        'frame<3.0.0,>=2.3.0; python_version >= "3.12"',
        "gap!=1.5,>=1",
        "tool @ git+https://git.example/tool.git@v1",
    )
    assert (found.own_files, str(found.python)) == ((), "<4.0,>=3.12")
    assert 'index = "gpu"' in found.config


@pytest.mark.parametrize("table", ["dev-dependencies", "group.dev.dependencies"])
def test_a_groups_package_keeps_its_source(tmp_path, table):
    text = f"""
    [tool.poetry]
    package-mode = false
    source = [{{ name = "ours", url = "https://ours.invalid/simple", priority = "explicit" }}]
    {table}.special = {{ version = "*", source = "ours" }}
    """
    found = read(saved(tmp_path, "pyproject.toml", text), "dev")
    assert uv_settings(found.config)["sources"] == {"special": [{"index": "ours"}]}


def test_a_source_holds_on_all_but_an_excluded_platform(tmp_path):
    text = """
    [tool.poetry]
    package-mode = false
    source = [{ name = "ours", url = "https://ours.invalid/simple", priority = "explicit" }]
    dependencies.special = { version = "*", source = "ours", platform = "!=win32" }
    """
    (source,) = uv_settings(read(saved(tmp_path, "pyproject.toml", text)).config)["sources"][
        "special"
    ]
    assert source == {"index": "ours", "marker": 'sys_platform != "win32"'}


def old_lock(folder, dependency, files=""):
    """Write a project that needs jtop, with a lock in the format of Poetry 1.1."""
    tables = {"dependencies": {"jtop": dependency}, "package-mode": False}
    saved(folder, "pyproject.toml", tomli_w.dumps({"tool": {"poetry": tables}}))
    content = dict.fromkeys(("dev-dependencies", "extras", "source"))
    content["dependencies"] = tables["dependencies"]
    digest = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
    text = f'[[package]]\nname = "jtop"\nversion = "1"\n[metadata]\ncontent-hash = "{digest}"\n'
    return saved(folder, "poetry.lock", text + files)


def test_the_hashes_at_the_end_of_an_old_lock_count(tmp_path):
    files = '[metadata.files]\nJTop = [{ file = "jtop-1.tar.gz", hash = "sha256:ab12" }]'
    assert read(old_lock(tmp_path, "*", files)).hashes == (("jtop", "ab12"),)


@pytest.mark.parametrize("kernel", ["5.15.148-tegra", "6.8.0-generic"])
def test_a_locked_package_for_a_jetsons_kernel_is_installed_only_there(tmp_path, kernel):
    lock = old_lock(tmp_path, {"version": "*", "markers": '"tegra" in platform_release'})
    (line,) = read_application(lock, "aarch64", Version("3.10"), kernel=kernel).lines
    host = {"platform_machine": "aarch64", "python_version": "3.10"}
    assert Requirement(line).marker.evaluate(host) == ("tegra" in kernel)
