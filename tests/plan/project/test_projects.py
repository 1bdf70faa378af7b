"""The files that projects have, as `ort_requirements`."""

import hashlib
import subprocess

import pytest
from uv import find_uv_bin

from lab.wheels import build
from pyinfra_ort_gpu.model.findings import FindingError
from tests.catalog.loopback import serving
from tests.plan.hosts import errors, versions
from tests.plan.project.projects import BUILT, read, saved, stock
from tests.plan.shelf import Shelf, locked, said

PROJECT = """
[project]
name = "My_App"
version = "1"
requires-python = ">=3.11.2,<3.12"
dependencies = ["base", "windows; sys_platform == 'win32'"]
[project.optional-dependencies]
cuda = ["onnxruntime-gpu<1.30", "fast"]
all = ["my-app[cuda]"]
[dependency-groups]
dev = ["linter"]
serve = ["server", {include-group = "log"}]
log = ["logger"]
"""
NAMES = {"base", "fast", "linter", "server", "logger", "windows"}


@pytest.fixture
def stocked(shelf):
    for name in NAMES:
        build(shelf.folder, name, "1", {})
    return shelf


def test_a_pyproject_gives_its_python_extras_and_groups(stocked, tmp_path):
    path = saved(tmp_path, "pyproject.toml", PROJECT.replace("\n", "\r\n"), "utf-8-sig")
    plan = stocked.plan(path)
    assert (versions(plan)[:2], NAMES & {*locked(plan)}) == (("1.32.0", "3.11"), {"base"})
    plan = stocked.plan(path, extras="ALL,serve")
    assert versions(plan)[0] == "1.26.0"
    assert NAMES & {*locked(plan)} == {"base", "fast", "server", "logger"}
    assert "has all, cuda, dev, log, serve" in said(stocked.plan(path, extras=["gpu"]))
    assert errors(stocked.plan(path, python="3.12")) >= {"python-unavailable"}


def test_uvs_overrides_constraints_and_sources_apply(shelf, tmp_path):
    build(shelf.folder, "strict", "1", {}, requires=["shared==1", "capped"])
    for name in ("shared", "capped"):
        for version in "123":
            build(shelf.folder, name, version, {})
    wheel = build(tmp_path, "mine", "7", {})
    text = f"""
    [project]
    name = "app"
    dependencies = ["strict", "mine>=7", "onnxruntime==1.32.0"]
    [tool.uv]
    override-dependencies = ["shared==2", "onnxruntime==1.26.0"]
    constraint-dependencies = ["capped<3"]
    sources.mine = [{{ path = "../{wheel.name}", marker = "sys_platform == 'linux'" }}]
    """
    found = locked(shelf.plan(saved(tmp_path, "app/pyproject.toml", text)))
    assert [found[n] for n in ("shared", "capped", "mine", "onnxruntime-gpu")] == [*"227", "1.26.0"]


def test_a_package_comes_from_the_index_that_its_source_names(shelf, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as usual, serving() as private:
        private.login = "me:secret"
        shelf.add("special", "9")
        for file in shelf.folder.iterdir():
            usual.publish(file.name, file.read_bytes())
        wheel = build(tmp_path, "special", "1", {})
        private.publish(wheel.name, wheel.read_bytes())
        url = private.index.replace("//", "//me:secret@")
        text = f"""
        project = {{ name = "app", dependencies = ["special"] }}
        [tool.uv]
        sources.special = {{ index = "ours" }}
        index = [{{ name = "ours", url = "{url}", explicit = true }}]
        """
        plan = shelf.plan(saved(tmp_path, "pyproject.toml", text), index_url=usual.index)
    assert locked(plan)["special"] == "1"
    assert "secret" not in repr((plan.lock, plan.spec, plan.findings))


def test_a_pins_markers_are_read_for_a_python_that_the_project_allows(stocked, tmp_path):
    text = """
    [project]
    requires-python = "<3.11"
    dependencies = [
        "onnxruntime-gpu==1.26.0; python_version < '3.11'",
        "onnxruntime-gpu==1.32.0; python_version >= '3.11'",
    ]
    """
    assert versions(stocked.plan(saved(tmp_path, "pyproject.toml", text)))[:2] == ("1.26.0", "3.10")


def test_a_git_source_becomes_an_address(tmp_path):
    text = """
    project = { name = "app", dependencies = ["tool[x]"] }
    tool.uv.sources.tool = { git = "https://git.example/tool", tag = "v1", subdirectory = "py" }
    """
    lines = read(saved(tmp_path, "pyproject.toml", text)).lines
    assert lines == ("tool[x]", "tool @ git+https://git.example/tool@v1#subdirectory=py")


def test_a_build_tells_the_dependencies_that_a_project_computes(stocked, tmp_path):
    stock(stocked)
    saved(
        tmp_path,
        "app/pyproject.toml",
        f'[project]\nname = "app"\nversion = "1"\ndynamic = ["dependencies"]\n{BUILT}',
    )
    needs = ["base", "fast; extra == 'gpu'", "onnxruntime-gpu<1.30; extra == 'gpu'"]
    saved(
        tmp_path,
        "app/METADATA",
        "Provides-Extra: gpu\n" + "\n".join(f"Requires-Dist: {n}" for n in needs),
    )
    assert {"app", *NAMES} & {*locked(stocked.plan(tmp_path / "app"))} == {"app", "base"}
    plan = stocked.plan(tmp_path / "app", extras=["gpu"])
    assert (versions(plan)[0], "fast" in locked(plan)) == ("1.26.0", True)


def test_a_uv_toml_beside_the_project_applies(stocked, tmp_path):
    stock(stocked, base="23")
    saved(tmp_path, "app/uv.toml", 'constraint-dependencies = ["base<3"]')
    assert locked(stocked.plan(saved(tmp_path, "app/pyproject.toml", PROJECT)))["base"] == "2"


def test_a_folder_without_a_project_gives_its_requirements_file(tmp_path):
    saved(tmp_path, "app/pyproject.toml", "[tool.ruff]")
    with pytest.raises(FindingError, match="has no project"):
        read(tmp_path)
    saved(tmp_path, "app/a b.txt", "base")
    saved(tmp_path, "app/requirements.txt", '-r "a b.txt"')
    assert read(tmp_path / "app").lines == ("base",)


def test_a_uv_lock_is_followed_with_or_without_its_project(stocked, tmp_path):
    project = saved(tmp_path, "app/pyproject.toml", PROJECT)
    lock = [find_uv_bin(), "lock", "--no-index", "--find-links", stocked.folder]
    project.write_text(PROJECT.replace(">=3.11.2,<3.12", ">=3.10"))
    subprocess.run(lock, cwd=project.parent, check=True)
    build(stocked.folder, "base", "2", {})
    for _ in ("beside its project", "alone"):
        found = locked(stocked.plan(project.with_name("uv.lock"), extras=["cuda", "log"]))
        assert {n: found[n] for n in NAMES & {*found}} == {"base": "1", "fast": "1", "logger": "1"}
        assert found["onnxruntime-gpu"] == "1.26.0"
        project.unlink(missing_ok=True)


def test_a_uv_lock_without_a_root_takes_ort_index_url_for_its_index(stocked, tmp_path):
    source = 'source = { registry = "https://index.invalid/simple" }'
    pins = {"base": "1", "onnxruntime": "1.26.1", "onnxruntime-gpu": "1.26.0"}
    text = 'version = 1\nrequires-python = ">=3.13"\n' + "".join(
        f'[[package]]\nname = "{name}"\nversion = "{pins[name]}"\n{source}\n' for name in pins
    )
    plan = stocked.plan(saved(tmp_path, "uv.lock", text))
    assert (versions(plan)[:2], locked(plan)["base"]) == (("1.26.0", "3.13"), "1")


def test_a_pylock_gives_versions_hashes_and_extras(stocked, tmp_path):
    digest = hashlib.sha256((stocked.folder / "base-1-py3-none-any.whl").read_bytes()).hexdigest()
    build(stocked.folder, "base", "2", {})
    text = f"""
    lock-version = "1.0"
    extras = ["cuda"]
    [[packages]]
    name = "base"
    version = "1"
    wheels = [{{ url = "https://index.invalid/base.whl", hashes.sha256 = "{digest}" }}]
    [[packages]]
    name = "fast"
    version = "1"
    marker = "'cuda' in extras and sys_platform == 'linux'"
    """
    path = saved(tmp_path, "pylock.app.toml", text)
    assert read(path).hashes == (("base", digest),)
    found = locked(stocked.plan(path))
    assert (found["base"], "fast" in found) == ("1", False)
    assert "fast" in locked(stocked.plan(path, extras=["cuda"]))


def test_a_package_that_was_locked_for_another_python_keeps_its_version(tmp_path):
    shelf = Shelf(tmp_path / "other", needs={"1.32.0": ["logs"]})
    stock(shelf, logs="12")
    text = 'lock-version = "1.0"\n[[packages]]\nname = "logs"\nversion = "1"\n'
    path = saved(tmp_path, "pylock.toml", text + "marker = \"python_version < '3.11'\"")
    assert locked(shelf.plan(path))["logs"] == "1"


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("requirements.txt", "[dev]\n", "'[dev]' is no requirement"),
        ("requirements.txt", "~nouser/app\n", "~nouser/app, which does not exist"),
        ("requirements.txt", "-r ~nouser/more.txt\n", "~nouser/more.txt"),
        ("requirements.txt", "--extra-index-url\n", "has no address"),
        ("pyproject.toml", 'project.name = "a"\ntool.uv.index = [{ url = "" }]', "is empty"),
        ("requirements.txt", "-e\n", "is no requirement"),
        ("requirements.txt", "; x\n", "is no requirement"),
        ("requirements.txt", "numpy\n./a\0b\n", "not text"),
        ("pyproject.toml", "[project\n", "line 1"),
        ("pyproject.toml", "[tool.ruff]\n", "no [project] table"),
        ("pyproject.toml", '[project]\ndependencies = "numpy"', "not a list"),
        ("pyproject.toml", "a = " + "[" * 5000, "nest"),
        (
            "pyproject.toml",
            'project.dependencies = ["a"]\n[tool.uv]\nsources.a.workspace = true\n'
            'workspace.members = ["/parts/*"]',
            "relative",
        ),
        ("uv.lock", "version = 1\n", "lacks 'package'"),
        ("pylock.toml", 'lock-version = "2.0"', "lock-version"),
        ("environment.yml", "dependencies:\n\t- a", "line 2"),
        ("environment.yml", "[" * 5000, "nest"),
        ("environment.yml", "name: a", "no list of dependencies"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, name, text, cause):
    with pytest.raises(FindingError) as caught:
        read(saved(tmp_path, name, text))
    assert (caught.value.findings[0].code, cause in str(caught.value)) == ("bad-setting", True)


@pytest.mark.parametrize("name", ["pyproject.toml", "requirements.txt", "conda.yml", "uv.lock"])
def test_a_file_in_a_list_is_not_taken_for_a_package_of_its_name(tmp_path, name):
    saved(tmp_path, name, "")
    for given in (("numpy", name), (f"./{name}",), (f"{tmp_path}/{name}",)):
        with pytest.raises(FindingError, match=f"{name} as if it were a package"):
            read(given)
    assert read(("ruamel.yaml",)).lines == ("ruamel.yaml",)


def test_exclude_newer_holds_back_the_application_and_not_the_stack(shelf, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    old = build(tmp_path, "base", "1", {})
    build(shelf.folder, "base", "2", {})
    text = """
    project = { name = "app", dependencies = ["base", "onnxruntime-gpu"] }
    tool.uv.exclude-newer = "2022-01-01"
    """
    with serving() as index:
        index.publish(old.name, old.read_bytes())
        for file in shelf.folder.iterdir():
            index.publish(file.name, file.read_bytes(), year=2024)
        path = saved(tmp_path, "app/pyproject.toml", text)
        found = locked(shelf.plan(path, index_url=index.index))
    assert (found["base"], found["onnxruntime-gpu"]) == ("1", "1.32.0")


def test_a_frameworks_own_index_is_not_the_default_one(stocked, tmp_path, monkeypatch):
    """PyTorch's index serves most of a lock that names it first, and has no ONNX Runtime."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as usual, serving() as vendor:
        for file in stocked.folder.iterdir():
            usual.publish(file.name, file.read_bytes())
        pins = {"frame": ("2+cu128", vendor), "helper": ("1", vendor), "base": ("1", usual)}
        text = 'lock-version = "1.0"\n'
        for name, (version, server) in pins.items():
            wheel = build(tmp_path, name, version, {})
            if server is vendor:
                vendor.publish(wheel.name, wheel.read_bytes())
            text += f'[[packages]]\nname = "{name}"\nversion = "{version}"\n'
            text += f'index = "{server.index}"\n'
        found = locked(stocked.plan(saved(tmp_path, "pylock.toml", text), index_url=usual.index))
    assert [found[name] for name in (*pins, "onnxruntime-gpu")] == ["2+cu128", "1", "1", "1.32.0"]


def test_includes_that_double_at_each_level_are_read_once(tmp_path):
    levels = range(40)
    for n in levels:
        saved(tmp_path, f"{n}.txt", f"-r {n + 1}.txt\n-r ./{n + 1}.txt\n-c {n + 1}.txt\n")
    saved(tmp_path, "40.txt", "base\n")
    found = read(tmp_path / "0.txt")
    assert (found.lines, found.constraints) == (("base",), ("base",))

    twice = 'g{0} = [{{include-group = "g{1}"}}, {{include-group = "g{1}"}}]\n'
    text = "[dependency-groups]\ng40 = ['base']\n" + "".join(twice.format(n, n + 1) for n in levels)
    assert read(saved(tmp_path, "groups/pyproject.toml", text), "g0").lines == ("base",)


def test_extras_that_name_each_other_end(tmp_path):
    head = '[project]\nname = "app"\n[project.optional-dependencies]\n'
    circle = (
        head + """a = ["base", "app[b]; os_name == 'posix'"]\nb = ["app[a]; os_name != 'nt'"]"""
    )
    assert "base" in read(saved(tmp_path, "circle/pyproject.toml", circle), "a").lines
    fork = """e{0} = ["app[e{1}]; os_name != 'a{0}'", "app[e{1}]; os_name != 'b{0}'"]\n"""
    forks = head + "".join(fork.format(n, n + 1) for n in range(40))
    with pytest.raises(FindingError, match="name each other in over 1000 ways"):
        read(saved(tmp_path, "forks/pyproject.toml", forks), "e0")


def test_a_file_that_is_included_twice_keeps_its_stored_digest(tmp_path):
    saved(tmp_path, "base.txt", "base\n")
    found = read(saved(tmp_path, "all.txt", "-r base.txt\n-r base.txt\n"))
    assert found.digest == hashlib.sha256(b"False base []\nFalse base []").hexdigest()
