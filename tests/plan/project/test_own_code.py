"""A project's own package: what is deployed is what is in its folder, apart from any lock."""

import hashlib
import shutil
import subprocess
import zipfile
from dataclasses import replace

import pytest

from lab.wheels import build
from pyinfra_ort_gpu.model.manifest import manifest_from_json, manifest_to_json
from pyinfra_ort_gpu.plan.choose.drift import settings_digest
from pyinfra_ort_gpu.plan.choose.model import Application, ResolverInputs
from pyinfra_ort_gpu.plan.locks.gather import gather_all
from pyinfra_ort_gpu.plan.locks.lockfiles import write
from pyinfra_ort_gpu.plan.locks.locking import locks_for
from pyinfra_ort_gpu.plan.packages.sources import local_artifact
from tests.catalog.loopback import serving
from tests.plan.project.projects import BACKEND, package, saved, stock, uv_lock
from tests.plan.shelf import deployed, linux, locked, said


@pytest.fixture
def app(shelf, tmp_path):
    stock(shelf, base="1")
    return package(tmp_path / "app", ["base"])


def packed(plan, member, name="app"):
    file = next(each for each in plan.lock.packages if each.name == name)
    return zipfile.ZipFile(file.path).read(member).decode()


def write_locks(shelf, requirements, **settings):
    files = locks_for([shelf.whole_plan(requirements, **settings)], None, everyone=True)
    assert all(map(write, files))
    return files[0]


def test_a_file_counts_exactly_if_the_wheel_packs_it(shelf, app):
    saved(app, ".gitignore", "*.onnx\n")
    saved(app, "src/vendored/model.py", "")
    for folder in (app / "src/vendored", app):  # a repository in another, as a submodule is
        subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    host = deployed(linux(), shelf.plan(app))
    for name in ("notes.txt", "outputs/1.onnx"):
        saved(app, name, "not packed")
    assert shelf.plan(app, host).action == "keep"
    for name in ("model.onnx", "vendored/model.py", ".data/table.csv"):
        saved(app, f"src/{name}", "2")
        plan = shelf.plan(app, host)
        assert (plan.action, packed(plan, name)) == ("install", "2")
        assert "the project's code" in said(plan)
        host = deployed(linux(), plan)


def test_what_a_build_reads_outside_its_folder_counts(shelf, app, tmp_path):
    outside = 'list(pathlib.Path.cwd().parent.joinpath("shared").iterdir())'
    extra = f"        for path in {outside}: wheel.write(path, path.name)\n"
    backend = BACKEND.replace(
        '        wheel.writestr("settings', extra + '        wheel.writestr("settings'
    )
    build(shelf.folder, "tiny-backend", "2", {"tiny_backend.py": backend})
    saved(tmp_path, "shared/model.onnx", "1")
    host = deployed(linux(), shelf.plan(app))
    for name in ("model.onnx", "added.onnx"):
        saved(tmp_path, f"shared/{name}", "2")
        plan = shelf.plan(app, host)
        assert (plan.action, packed(plan, name)) == ("install", "2")


def test_an_edit_asks_no_index(shelf, app, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as index:
        for file in shelf.folder.iterdir():
            index.publish(file.name, file.read_bytes())
        first = shelf.plan(app, index_url=index.index)
    host = deployed(linux(), first)
    assert shelf.plan(app, host, index_url=index.index).action == "keep"
    saved(app, "src/app.py", "VALUE = 2")
    plan = shelf.plan(app, host, index_url=index.index)
    assert (packed(plan, "app.py"), plan.lock.hashes) == ("VALUE = 2", first.lock.hashes)


def test_a_release_leaves_the_fleets_lock_as_it_is(shelf, app, tmp_path):
    library = package(tmp_path / "library")
    package(app, ["base", "library"], '[tool.uv.sources]\nlibrary.path = "../library"')
    file = write_locks(shelf, app)
    assert {"app", "library"}.isdisjoint(each.name for each in file.lock.packages)
    assert not (tmp_path / "locks/files").exists()
    host = deployed(linux(), shelf.plan(app))
    assert shelf.plan(app, host).action == "keep"

    build(shelf.folder, "base", "2", {})
    saved(library, "src/library.py", "VALUE = 2")
    saved(app, "pyproject.toml", (app / "pyproject.toml").read_text().replace('"1"', '"1.1"'))
    plan = shelf.plan(app, host)
    assert (plan.lock_file, locked(plan)["app"], locked(plan)["base"]) == (
        file.path.name,
        "1.1",
        "1",
    )
    assert packed(plan, "library.py", "library") == "VALUE = 2"
    (again,) = locks_for([shelf.whole_plan(app, host)], None, everyone=True)
    assert (again.path, write(again)) == (file.path, False)

    package(library, ["base>=2"])
    assert [finding.code for finding in shelf.plan(app, host).findings] == ["lock-stale"]


def test_a_bundle_has_what_builds_the_project(shelf, app, tmp_path, monkeypatch):
    file = write_locks(shelf, app)
    bundle = tmp_path / "bundle"
    lock = gather_all(file.lock, bundle, (), print)
    write(replace(file, path=bundle / file.path.name, lock=lock))
    shutil.rmtree(shelf.folder)
    monkeypatch.setenv("ORT_GPU_CACHE", str(tmp_path / "another controller"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "another uv"))
    monkeypatch.setenv("UV_DEFAULT_INDEX", "http://127.0.0.1:9/simple")
    plan = shelf.plan(app, index_url=None, bundle=str(bundle))
    assert packed(plan, "app.py") == "VALUE = 1\n"


def test_a_manifest_keeps_which_packages_are_the_projects(shelf, app):
    plan = shelf.plan(app)
    stored = manifest_from_json({**manifest_to_json("a", plan.spec, plan.lock), "generation": 1})
    assert (stored.spec, stored.lock, stored.lock.own) == (plan.spec, plan.lock, ("app",))


def test_config_settings_reach_the_build(shelf, app):
    line = f'-e {app} --config-settings editable_mode=compat --config-settings="flavour=a b"'
    assert packed(shelf.plan([line]), "settings.txt") == "{'flavour': 'a b'}"


def test_extra_build_dependencies_reach_the_build(shelf, app):
    text = (app / "pyproject.toml").read_text().replace('["tiny-backend"]', "[]")
    saved(
        app, "pyproject.toml", text + '[tool.uv.extra-build-dependencies]\napp = ["tiny-backend"]'
    )
    assert "app" in locked(shelf.plan(app))


def test_a_project_that_does_not_build_can_be_deployed_without_its_package(shelf, app):
    saved(app, "pyproject.toml", (app / "pyproject.toml").read_text().replace("tiny_", "no_"))
    assert "set `package = false` under [tool.uv]" in said(shelf.plan(app))
    with (app / "pyproject.toml").open("a") as stream:
        stream.write("[tool.uv]\npackage = false\n")
    assert {"app", "base"} & {*locked(shelf.plan(app))} == {"base"}


@pytest.mark.network
def test_setuptools_builds_with_extras_and_packs_nothing_stale(shelf, tmp_path):
    from lab.wheels import download

    stock(shelf, base="1", fast="1")
    for wheel in download("setuptools"):
        shutil.copy(wheel, shelf.folder)
    text = """from setuptools import setup
setup(name="app", version="1", packages=["app"], install_requires=["base"],
      extras_require={"gpu": ["onnxruntime-gpu<1.30", "fast"]},
      entry_points={"console_scripts": ["app = app:main"]})"""
    setup = saved(tmp_path, "app/setup.py", text)
    saved(tmp_path, "app/app/__init__.py", "")
    saved(tmp_path, "app/build/lib/app/deleted.py", "")
    before = sorted(setup.parent.rglob("*"))
    plan = shelf.plan(setup, extras=["gpu"])
    assert [locked(plan)[name] for name in ("app", "fast", "onnxruntime-gpu")] == [*"11", "1.26.0"]
    assert "app = app:main" in packed(plan, "app-1.dist-info/entry_points.txt")
    with pytest.raises(KeyError):
        packed(plan, "app/deleted.py")
    assert sorted(setup.parent.rglob("*")) == before
    assert "fast" not in locked(shelf.plan(setup.parent))
    assert "has gpu" in said(shelf.plan(setup, extras=["cuda"]))


def sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def as_release_0_2_stored(plan, digest, own=()):
    packages = (*(each for each in plan.lock.packages if each.name != "app"), *own)
    lock = replace(plan.lock, packages=packages, own=())
    return replace(plan, spec=replace(plan.spec, application=digest, own_code=()), lock=lock)


@pytest.mark.parametrize("with_hidden", [True, False])
def test_a_stack_with_a_former_digest_stays_until_its_code_differs(shelf, app, with_hidden):
    names = ("pyproject.toml", "src/app.py")
    content = sha256("\n".join(f"{name} {sha256((app / name).read_text())}" for name in names))
    digest = sha256(f"False {sha256(content) if with_hidden else content} []")
    plan = shelf.plan([str(app)])
    wheel = local_artifact(plan.application.own_files[0].path)
    host = deployed(linux(), as_release_0_2_stored(plan, digest, [wheel]))
    assert shelf.plan([str(app)], host).action == "keep"
    saved(app, "src/run.log", "a file that the former digest skipped")
    assert shelf.plan([str(app)], host).action == "install"


def test_a_stack_that_lacks_the_package_or_the_locked_versions_gets_them_unless_held(shelf, app):
    old = as_release_0_2_stored(shelf.plan(app), sha256("False base []"))
    host = deployed(linux(), old)
    build(shelf.folder, "base", "2", {})
    plan = shelf.plan(app / "pyproject.toml", host)
    assert (locked(plan)["app"], plan.lock.hashes) == ("1", old.lock.hashes)

    uv_lock(app, shelf)
    assert locked(shelf.plan(app / "pyproject.toml", host))["base"] == "2"
    former = ResolverInputs(None, Application(digest=old.spec.application))
    stack = replace(host.prefix.stacks[0], held=settings_digest(plan.settings, former))
    held = replace(host, prefix=replace(host.prefix, stacks=(stack,)))
    plan = shelf.plan(app / "pyproject.toml", held)
    assert (plan.action, plan.held) == ("keep", True)
