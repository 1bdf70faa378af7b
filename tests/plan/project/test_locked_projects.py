"""A project is one thing however it is named: its package, at the versions of its lock."""

import subprocess

import pytest
from packaging.version import Version
from uv import find_uv_bin

from lab.wheels import build
from pyinfra_ort_gpu.local.folder import project_folder
from tests.catalog.loopback import serving
from tests.plan.hosts import errors
from tests.plan.project.projects import package, saved, stock, uv_lock
from tests.plan.shelf import linux, locked, said


@pytest.fixture
def app(shelf, tmp_path):
    stock(shelf, base="1", fast="1")
    extra = 'optional-dependencies.gpu = ["fast", "onnxruntime-gpu>=1.20,<1.30"]'
    uv_lock(package(tmp_path / "app", ["base"], extra), shelf)
    stock(shelf, base="2", fast="2")
    return tmp_path / "app"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def test_every_name_of_a_project_means_the_same(shelf, app):
    names = [app, app / "pyproject.toml", app / "uv.lock", ("./app",), ("-e ./app[gpu]",)]
    assert {project_folder(name) for name in names} == {app}
    names.append(saved(app, "requirements/prod.txt", "-e .\n"))
    plans = [shelf.plan(name, extras=["gpu"]) for name in names]
    assert len({(plan.spec, plan.lock) for plan in plans}) == 1
    assert [locked(plans[0])[name] for name in ("app", "base", "fast")] == [*"111"]


def test_the_declared_range_of_onnx_runtime_is_kept_apart_from_the_locked_release(shelf, app):
    application = shelf.plan(app, extras=["gpu"]).application
    assert (str(application.declared_ort), application.locked_ort) == (
        "<1.30,>=1.20",
        Version("1.26.0"),
    )
    files = {each.locked: each.file for each in application.ort_requirements}
    assert files == {True: str(app / "uv.lock"), False: str(app / "pyproject.toml")}


def test_a_version_in_a_list_overrides_the_lock(shelf, app):
    found = locked(shelf.plan(["./app[gpu]", "base==2"]))
    assert [found[name] for name in ("app", "base", "fast")] == [*"121"]


@pytest.mark.parametrize(
    "change", [('["base"]', '["base>=1"]'), ('["base"]', "[]"), ("3.11", "3.10")]
)
def test_a_stale_lock_is_refused_until_it_is_made_again(shelf, app, change):
    edit(app / "pyproject.toml", *change)
    plan = shelf.plan(app)
    assert errors(plan) == {"bad-setting"}
    assert "uv.lock does not match its project" in said(plan)
    uv_lock(app, shelf)
    assert "app" in locked(shelf.plan(app))


def test_a_lock_for_a_python_that_the_controller_lacks_is_checked_too(shelf, app):
    for name in ("pyproject.toml", "uv.lock"):
        edit(app / name, ">=3.11", "==3.10.*")
    assert str(shelf.plan(app).spec.python.version) == "3.10"
    edit(app / "pyproject.toml", '["base"]', "[]")
    assert "does not match its project" in said(shelf.plan(app))


def test_overrides_do_not_undo_the_lock(shelf, tmp_path):
    stock(shelf, base="12", other="12")
    build(shelf.folder, "strict", "1", {}, requires=["base==1", "other==1"])
    scoped = '{ package = { name = "strict" }, dependencies = ["other>=2"] }'
    overrides = f'[tool.uv]\noverride-dependencies = ["base>=2", {scoped}]'
    app = package(tmp_path / "app", ["strict"], overrides)
    assert [locked(shelf.plan(app))[name] for name in ("base", "other")] == [*"22"]
    uv_lock(app, shelf)
    stock(shelf, base="3", other="3")
    assert [locked(shelf.plan(app))[name] for name in ("base", "other")] == [*"22"]


@pytest.mark.parametrize("with_lock", [True, False])
def test_a_workspace_gives_all_its_members_and_a_member_what_it_needs(shelf, tmp_path, with_lock):
    stock(shelf, base="1", fast="1", linter="1")
    root = tmp_path / "all"
    text = 'dependency-groups.dev = ["linter"]\n[tool.uv.workspace]\nmembers = ["parts/*"]\n'
    saved(root, "pyproject.toml", text)
    package(root / "parts/api", ["core"], "[tool.uv.sources]\ncore.workspace = true")
    package(root / "parts/core", ["base"])
    package(root / "parts/scripts", ["fast"], "[tool.uv]\npackage = false")
    if with_lock:
        uv_lock(root, shelf)
        stock(shelf, base="2")
    names = {"api", "core", "scripts", "base", "fast", "linter"}
    found = locked(shelf.plan(root / "parts/api"))
    assert (names & {*found}, found["base"]) == ({"api", "core", "base"}, "1")
    whole = root / "uv.lock" if with_lock else root
    assert names & {*locked(shelf.plan(whole))} == names - {"scripts", "linter"}
    assert "linter" in locked(shelf.plan(whole, extras=["dev"]))


def test_a_locked_private_package_comes_with_its_indexs_login(shelf, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("UV_INDEX_OURS_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_OURS_PASSWORD", "secret")
    stock(shelf, special="9")
    wheel = build(tmp_path, "special", "1", {})
    with serving() as private:
        private.login = "me:secret"
        private.publish(wheel.name, wheel.read_bytes())
        index = f'[[tool.uv.index]]\nname = "ours"\nurl = "{private.index}"'
        app = package(tmp_path / "app", ["special"], index)
        subprocess.run([find_uv_bin(), "lock", "--no-cache"], cwd=app, check=True)
        private.publish(*((each := next(shelf.folder.glob("tiny*"))).name, each.read_bytes()))
        assert locked(shelf.plan(app))["special"] == "1"


def test_another_tools_lock_is_refused_until_it_is_exported(shelf, tmp_path):
    stock(shelf, base="12", fast="1")
    app = package(tmp_path / "app", ["base"])
    lock = saved(app, "pdm.lock", "")
    for name in (app, lock, ["./app"]):
        assert "pdm export --prod -f pylock -o pylock.toml" in said(shelf.plan(name))
    assert "pipenv requirements" in said(shelf.plan(saved(tmp_path, "Pipfile.lock", "{}")))
    saved(app, "pylock.toml", 'lock-version = "1.0"\n[[packages]]\nname = "base"\nversion = "1"')
    assert [locked(shelf.plan(app))[name] for name in ("app", "base")] == [*"11"]
    for needs, cause in (("base>=2", "holds base 1"), ("fast", "lacks it")):
        assert cause in said(shelf.plan(package(app, [needs])))


COMPILED = {
    "requirements.lock": "# generated by rye\n-e file:.\n",
    "requirements.txt": "#    pip-compile --output-file=requirements.txt pyproject.toml\n",
}


@pytest.mark.parametrize("name", COMPILED)
def test_a_lock_in_pips_format_is_followed(shelf, tmp_path, name):
    stock(shelf, base="12")
    folder = package(tmp_path / "app", ["base", "onnxruntime-gpu"])
    saved(folder, name, f"{COMPILED[name]}base==1\nonnxruntime-gpu==1.32.0\n")
    found = locked(shelf.plan(folder, linux(driver="570.133.07")))
    assert (found["app"], found["base"], found["onnxruntime-gpu"]) == ("1", "1", "1.26.0")
    package(folder, ["base>=2"])
    assert f"{name} does not match its project" in said(shelf.plan(folder))


def test_an_environment_is_not_read_without_its_lock(shelf, tmp_path):
    saved(tmp_path, "app/conda-lock.yml", "version: 1")
    folder = saved(tmp_path, "app/environment.yml", "dependencies: [numpy]").parent
    assert "conda-lock render" in said(shelf.plan(folder))
