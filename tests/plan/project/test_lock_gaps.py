"""What a project's lock leaves open is settled by the project, and is never dropped."""

from dataclasses import replace

import pytest

from lab.wheels import build
from tests.catalog.loopback import serving
from tests.plan.project.projects import package, saved, stock, uv_lock
from tests.plan.shelf import LINUX, linux, locked, said

HEADER = "#    uv pip compile pyproject.toml -o requirements.txt\n"
INDEX = '[[tool.uv.index]]\nname = "ours"\nurl = "{}"\n'
SOURCE = INDEX + 'explicit = true\n[tool.uv.sources]\nspecial.index = "ours"\n'


def pylock(folder, **versions):
    rows = (f'[[packages]]\nname = "{name}"\nversion = "{v}"\n' for name, v in versions.items())
    saved(folder, "pylock.toml", 'lock-version = "1.0"\n' + "".join(rows))


@pytest.fixture
def private(shelf, tmp_path, monkeypatch):
    """Serve special 1 and 2, while the shelf has unrelated wheels with a better tag."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    stock(shelf, base="1")
    (tmp_path / "private").mkdir()
    with serving() as server:
        for version in "12":
            shelf.add("special", version)
            wheel = build(tmp_path / "private", "special", version, {})
            server.publish(wheel.name, wheel.read_bytes())
        yield server


def special(plan):
    assert plan.lock, said(plan)
    return next(each.filename for each in plan.lock.packages if each.name == "special")


@pytest.mark.parametrize(
    ("needs", "footer"),
    [
        ("fast; sys_platform == 'linux'", ""),
        ("fast", "# The following packages are considered to be unsafe in a file:\n# fast\n"),
        ("fast", "# The following packages were excluded from the output:\n# other\n# fast\n"),
    ],
    ids=["made on a Mac", "pip-compile", "uv"],
)
def test_what_a_compiler_leaves_out_is_installed_as_declared(shelf, tmp_path, needs, footer):
    stock(shelf, base="12", fast="1")
    app = package(tmp_path / "app", ["base", needs, "onnxruntime-gpu<1.30; os_name == 'posix'"])
    saved(app, "requirements.txt", f"{HEADER}base==1\n{footer}")
    found = locked(shelf.plan(app))
    assert (found["base"], found.get("fast"), found["onnxruntime-gpu"]) == ("1", "1", "1.26.0")


def test_a_local_file_or_folder_in_a_compiled_lock_has_its_declared_name(shelf, tmp_path):
    stock(shelf)
    wheel = build(tmp_path, "own", "1", {})
    app = package(tmp_path / "app", ["own"], f'[tool.uv.sources]\nown.path = "../{wheel.name}"')
    saved(app, "requirements.txt", f"{HEADER}../{wheel.name}\n")
    assert locked(shelf.plan(app))["own"] == "1"


def test_a_lock_for_another_system_is_refused(shelf, tmp_path):
    stock(shelf, base="1", fast="1")
    app = package(tmp_path / "app", ["base", "fast; sys_platform == 'linux'"])
    pylock(app, base=1)
    assert "requires fast, and the lock lacks it" in said(shelf.plan(app))


def test_a_lock_for_some_pythons_gets_one_of_those(shelf, tmp_path):
    stock(shelf, base="12")
    needs = ["base<2; python_version < '3.12'", "base>=2; python_version >= '3.12'"]
    app = package(tmp_path / "app", needs)
    pylock(app, base=1)
    plan = shelf.plan(app)
    assert (locked(plan)["base"], str(plan.spec.python.version)) == ("1", "3.11")


def test_a_requirement_for_a_python_that_the_project_rules_out_is_ignored(shelf, tmp_path):
    stock(shelf, base="12")
    app = package(tmp_path / "app", ["base<2; python_version < '3.9'", "base"])
    uv_lock(app, shelf)
    assert locked(shelf.plan(app))["base"] == "2"


def test_a_compiled_lock_searches_its_links_first(shelf, private, tmp_path):
    app = package(tmp_path / "app", ["special"])
    saved(app, "requirements.txt", f"{HEADER}--find-links ../private\nspecial==1\n")
    assert special(shelf.plan(app)) == "special-1-py3-none-any.whl"


@pytest.mark.parametrize("table", [INDEX, SOURCE], ids=["index", "source"])
def test_a_compiled_lock_follows_a_local_dependencys_index(shelf, private, tmp_path, table):
    package(tmp_path / "lib", ["special"], table.format(private.index))
    app = package(tmp_path / "app", ["lib"], '[tool.uv.sources]\nlib.path = "../lib"')
    saved(app, "requirements.txt", f"{HEADER}-e ../lib\nspecial==1\n")
    assert special(shelf.plan(app)) == "special-1-py3-none-any.whl"


@pytest.mark.parametrize("where", ["project", "uv.toml", "links"])
def test_a_package_listed_beside_a_lock_comes_from_the_private_index(
    shelf, private, tmp_path, where
):
    app = package(tmp_path / "app", ["base"], INDEX.format(private.index) * (where == "project"))
    pylock(app, base=1)
    with (app / "pylock.toml").open("a") as lock:
        lock.write('index = "https://main.invalid/simple"')
    if where == "uv.toml":
        saved(tmp_path, "fleet/uv.toml", f'[[index]]\nurl = "{private.index}"')
    lines = [str(app), "special", *[f"-f {tmp_path}/private"] * (where == "links")]
    with pytest.MonkeyPatch.context() as patch:
        (tmp_path / "fleet").mkdir(exist_ok=True)
        patch.chdir(tmp_path / "fleet")
        assert special(shelf.plan(lines)) == "special-2-py3-none-any.whl"


def test_a_list_overrides_a_version_that_is_locked_to_a_private_index(shelf, private, tmp_path):
    app = package(tmp_path / "app", ["special"], SOURCE.format(private.index))
    pylock(app, special=1)
    with (app / "pylock.toml").open("a") as lock:
        lock.write(f'index = "{private.index}"')
    assert special(shelf.plan(["./app", "special==2"])) == "special-2-py3-none-any.whl"


@pytest.mark.parametrize("with_lock", [True, False])
def test_a_source_for_a_jetsons_kernel_is_followed_only_there(shelf, private, tmp_path, with_lock):
    marker = "marker = \"'tegra' in platform_release\""
    source = f"{SOURCE.format(private.index)}special.{marker}"
    app = package(tmp_path / "app", ["special"], source)
    if with_lock:
        pylock(app, special=2)
        with (app / "pylock.toml").open("a") as lock:
            lock.write(f'index = "{private.index}"\n{marker}\n')
            lock.write('[[packages]]\nname = "special"\nversion = "2"\n')
            lock.write(marker.replace(" in ", " not in "))
    files = [special(shelf.plan(app, replace(linux(), kernel=k))) for k in ("5.15-tegra", "6.8")]
    assert files == ["special-2-py3-none-any.whl", f"special-2-py3-none-{LINUX}.whl"]
