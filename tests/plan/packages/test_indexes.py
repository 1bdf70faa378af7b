"""A private package comes from its own index, although the public one has a higher version."""

import subprocess
import sys

import pytest
from packaging.version import Version

from lab.wheels import build
from pyinfra_ort_gpu.plan.host import plan_host
from pyinfra_ort_gpu.plan.packages.compile import solve
from pyinfra_ort_gpu.plan.packages.files import application_query
from pyinfra_ort_gpu.plan.packages.indexes import indexes_for
from pyinfra_ort_gpu.plan.packages.query import HostKind
from pyinfra_ort_gpu.plan.project.indexes import public_index
from pyinfra_ort_gpu.support.text import shown
from tests.catalog.loopback import serving
from tests.plan.hosts import errors
from tests.plan.project.projects import read, saved
from tests.plan.shelf import BACKEND, linux, locked, said

APP = '[project]\nname = "app"\nversion = "1"\ndependencies = ["special"]\n'
INDEX = '[[tool.uv.index]]\nname = "ours"\nurl = "URL"\n'
SOURCE = INDEX + 'explicit = true\n[tool.uv.sources]\nspecial = { index = "ours" }\n'
OVERRIDE = '[tool.uv]\noverride-dependencies = ["special>=1"]\n'
POETRY = '[[tool.poetry.source]]\nname = "Café Index"\nurl = "URL"\n'
FROM_POETRY = 'priority = "explicit"\n[tool.poetry.dependencies]\nspecial.source = "Café Index"\n'
BUILT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
SDIST = """
def build_sdist(folder, config_settings=None):
    import pathlib, tarfile
    with tarfile.open(f"{folder}/NAME-1.tar.gz", "w:gz") as archive:
        for file in ("pyproject.toml", "backend.py", "PKG-INFO"):
            archive.add(file, f"NAME-1/{file}")
    return "NAME-1.tar.gz"
"""

# The first file of each is `ort_requirements`.
FOLLOWED = {
    "uv.toml": {"pyproject.toml": APP, "uv.toml": '[[index]]\nurl = "URL"'},
    "uv.toml's pip": {"pyproject.toml": APP, "uv.toml": '[pip]\nextra-index-url = ["URL"]'},
    "uv.toml above": {"a/pyproject.toml": APP, "uv.toml": 'extra-index-url = ["URL"]'},
    "uv.toml above a list": {"a/r.txt": "special", "uv.toml": '[[index]]\nurl = "URL"'},
    "pyproject beside a list": {"r.txt": "special", "pyproject.toml": INDEX},
    "uv's pip": {"pyproject.toml": APP + '[tool.uv.pip]\nextra-index-url = ["URL"]'},
    "uv's source": {"pyproject.toml": APP + SOURCE},
    "overridden": {"pyproject.toml": APP + OVERRIDE + SOURCE},
    "overridden, indirect": {
        "pyproject.toml": APP.replace("special", "user") + OVERRIDE + SOURCE,
    },
    "overridden, a path": {"pyproject.toml": APP + OVERRIDE + 'sources.special.path = "WHEEL"'},
    "workspace root": {
        "a/pyproject.toml": APP,
        "pyproject.toml": '[tool.uv.workspace]\nmembers = ["a"]',
        "uv.toml": '[[index]]\nurl = "URL"',
    },
    "poetry": {"pyproject.toml": APP + POETRY},
    "poetry's source": {"pyproject.toml": APP + POETRY + FROM_POETRY},
    "poetry's path": {"pyproject.toml": APP + '[tool.poetry.dependencies]\nspecial.path = "WHEEL"'},
    "pdm": {"pyproject.toml": APP + '[[tool.pdm.source]]\nname = "a"\nurl = "${PRIVATE}"'},
    "pdm.toml": {"pyproject.toml": APP, "pdm.toml": '[pypi.ours]\nurl = "URL"'},
    "rye": {"pyproject.toml": APP + '[[tool.rye.sources]]\nname = "a"\nurl = "URL"'},
    "pixi": {"pyproject.toml": APP + '[tool.pixi.pypi-options]\nextra-index-urls = ["URL"]'},
    "option": {"r.txt": '--pre --extra-index-url "URL"\nspecial'},
    "constraints": {"r.txt": "special\n-c c.txt", "c.txt": "--extra-index-url=URL"},
    "conda": {"e.yml": "dependencies:\n- pip:\n  - --extra-index-url URL\n  - special"},
    "find-links": {"r.txt": "-f private\nspecial"},
    "find-links page": {"r.txt": "-f URL/special/\nspecial"},
    "folder": {"r.txt": "./app", "app/pyproject.toml": APP + INDEX + BUILT},
    "folder's source": {"r.txt": "./app", "app/pyproject.toml": APP + SOURCE + BUILT},
    "poetry's folder": {"r.txt": "./app", "app/pyproject.toml": APP + POETRY + FROM_POETRY + BUILT},
    "poetry alone": {
        "app/pyproject.toml": '[tool.poetry]\nname = "app"\n' + POETRY + FROM_POETRY + BUILT
    },
    "folder's folder": {
        "r.txt": "./outer",
        "outer/pyproject.toml": APP.replace("app", "outer").replace("special", "app")
        + '[tool.uv.sources]\napp.path = "../app"\n'
        + BUILT,
        "app/pyproject.toml": APP + INDEX + BUILT,
    },
}
MAIN = {
    "line": {"r.txt": "--index-url URL\nspecial"},
    "uv.toml": {"pyproject.toml": APP, "uv.toml": 'index-url = "URL"'},
    "uv's pip": {"pyproject.toml": APP + '[tool.uv.pip]\nindex-url = "URL"'},
    "default": {"pyproject.toml": APP + INDEX + "default = true"},
}


@pytest.fixture
def private(shelf, tmp_path, monkeypatch):
    """Serve special 1, while the shelf has special 9."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    shelf.add("special", "9")
    shelf.add("user", "1", requires=["special"])
    (tmp_path / "private").mkdir()
    wheel = build(tmp_path / "private", "special", "1", {})
    with serving() as server:
        server.publish(wheel.name, wheel.read_bytes(), html=True)
        server.wheel = wheel
        monkeypatch.setenv("PRIVATE", server.index)
        yield server


def written(tmp_path, private, files):
    """Write the files, and a build backend for each project that has one. Return the first."""
    for name, text in files.items():
        text = text.replace("URL", private.index).replace("WHEEL", str(private.wheel))
        folder = saved(tmp_path, name, text).parent
        if BUILT in text:
            needs = ["app"] if folder.name == "outer" else ["special"]
            wheel = build(tmp_path, folder.name, "1", {}, requires=needs)
            backend = BACKEND.format(module="os", wheel=str(wheel))
            saved(folder, "backend.py", backend + SDIST.replace("NAME", folder.name))
            saved(folder, "PKG-INFO", f"Metadata-Version: 1.1\nName: {folder.name}\nVersion: 1\n")
    return tmp_path / next(iter(files))


@pytest.mark.parametrize("case", FOLLOWED)
def test_the_index_that_a_project_names_is_followed(shelf, private, tmp_path, case):
    plan = shelf.plan(written(tmp_path, private, FOLLOWED[case]))
    assert locked(plan)["special"] == "1"


@pytest.mark.parametrize("case", MAIN)
def test_a_second_main_index_is_refused(shelf, private, tmp_path, case):
    plan = shelf.plan(written(tmp_path, private, MAIN[case]))
    assert errors(plan) == {"bad-setting"}
    assert f"main index {private.index}, and ort_index_url is" in said(plan)


def test_an_index_with_only_an_older_release_is_named_with_a_way_on(shelf, private, tmp_path):
    path = written(tmp_path, private, {"r.txt": "--extra-index-url URL\nspecial>=9"})
    remedy = shelf.plan(path).findings[0].remedy
    assert f"special comes only from {private.index}" in remedy
    saved(tmp_path, "uv.toml", remedy.splitlines()[1])
    assert locked(shelf.plan(path))["special"] == "9"


def test_the_controllers_own_settings_do_not_displace_it(private, tmp_path, monkeypatch):
    with serving() as public:
        wheel = build(tmp_path, "special", "9", {})
        public.publish(wheel.name, wheel.read_bytes())
        monkeypatch.setenv("UV_DEFAULT_INDEX", public.index)
        monkeypatch.setenv("UV_NO_CONFIG", "1")
        for files in (MAIN["line"], FOLLOWED["uv.toml"]):
            application = read(written(tmp_path, private, files))
            kind = HostKind(Version("3.12"), "x86_64", Version("2.39"))
            (package,) = solve(application_query(application, kind, None))
            assert package["version"] == "1"


def test_the_public_index_as_an_extra_one_is_searched_last():
    found = indexes_for(None, ["-i https://own.example", f"--extra-index-url {public_index()}"])
    assert (found.first, found.main) == (("https://own.example",), public_index())


def test_a_git_projects_own_index_must_be_named(shelf, private, tmp_path):
    written(tmp_path, private, FOLLOWED["folder"])
    commit = "git init -q && git add . && git -c user.name=a -c user.email=a@b commit -qm a"
    if subprocess.run(commit, shell=True, cwd=tmp_path / "app").returncode == 127:
        pytest.skip("git is not installed")
    line = f"app @ git+{tmp_path.as_uri()}/app"
    assert f"app takes packages from {private.index}" in said(shelf.plan([line]))
    assert locked(shelf.plan([line, f"--extra-index-url {private.index}"]))["special"] == "1"


def test_onnx_runtime_must_be_the_file_that_its_source_has(shelf, private, tmp_path):
    text = (APP + SOURCE).replace("special", "onnxruntime-gpu")
    path = written(tmp_path, private, {"pyproject.toml": text})
    assert "is not from there" in said(shelf.plan(path))
    for file in shelf.folder.glob("onnxruntime_gpu-*"):
        private.publish(file.name, file.read_bytes())
    assert locked(shelf.plan(path))["onnxruntime-gpu"] == "1.32.0"


def test_a_source_that_only_a_constraint_uses_is_refused(shelf, private, tmp_path):
    text = APP.replace("special", "user") + '[tool.uv]\nconstraint-dependencies = ["special"]\n'
    plan = shelf.plan(written(tmp_path, private, {"pyproject.toml": text + SOURCE}))
    assert "only in a constraint" in said(plan)


def test_a_relative_index_starts_from_its_file(tmp_path):
    path = saved(tmp_path, "a/r.txt", "--extra-index-url ../simple")
    assert read(path).lines == (f"--extra-index-url {tmp_path.as_uri()}/simple",)


@pytest.mark.parametrize(
    ("line", "values"),
    [
        ("--extra-index-url URL/${TOKEN}/simple\nspecial", {"TOKEN": "t0ken-of-ours"}),
        ("--extra-index-url URL/${TOKEN}/simple\nspecial", {"TOKEN": "q7z"}),
        ("--extra-index-url ${ALL}\nspecial", {"TOKEN": "q7zz", "ALL": "URL/q7zz/simple"}),
        ("-f URL/${TOKEN}/simple/special/\nspecial", {"TOKEN": "t0ken-of-ours"}),
        ("special @ URL/${TOKEN}/files/special-1-py3-none-any.whl", {"TOKEN": "t0ken-of-ours"}),
        ("URL/files/special-1-py3-none-any.whl?${TOKEN}", {"TOKEN": "t0ken-of-ours"}),
    ],
)
def test_a_variable_in_a_url_is_neither_stored_nor_shown(shelf, private, monkeypatch, line, values):
    token = values["TOKEN"]
    for name, value in values.items():
        monkeypatch.setenv(name, value.replace("URL", private.url))
    for path, page in list(private.pages.items()):
        private.pages[f"/{token}{path}"] = private.pages[f"{path}?{token}"] = page
    lines = line.replace("URL", private.url).splitlines()
    plan = plan_host(linux(), shelf.settings(lines)).stacks[0]
    special = next(package for package in plan.lock.packages if package.name == "special")
    assert special.path.read_bytes() == private.wheel.read_bytes()
    assert token not in repr((plan.lock, plan.spec, plan.findings))
    assert token not in shown(f"Could not fetch {private.url}/files/{token}/a.whl")


def test_a_variable_that_uv_fills_in_is_not_stored(shelf, private, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "t0ken-of-ours")
    private.add(f"/t0ken-of-ours/{private.wheel.name}", private.wheel.read_bytes())
    needs = f"special @ {private.url}/${{TOKEN}}/{private.wheel.name}"
    files = {"r.txt": "./app", "app/pyproject.toml": APP.replace("special", needs) + BUILT}
    plan = shelf.plan(written(tmp_path, private, files))
    assert locked(plan)["special"] == "1"
    assert "t0ken" not in repr(plan.lock)


def test_an_index_with_a_variable_that_is_not_set_is_refused(shelf, private):
    plan = shelf.plan([f"--extra-index-url {private.url}/${{NO_SUCH_TOKEN}}/simple", "special"])
    assert "NO_SUCH_TOKEN, which has no value" in said(plan)


def test_the_public_index_is_found_with_a_python_that_needs_its_variables(tmp_path, monkeypatch):
    usual = public_index()
    script = f'#!/bin/sh\n[ -n "$LD_LIBRARY_PATH" ] && exec {sys.executable} "$@"\n'
    saved(tmp_path, "python", script).chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    monkeypatch.setenv("UV_DEFAULT_INDEX", "https://mirror.invalid/simple")
    assert public_index.__wrapped__() == usual
