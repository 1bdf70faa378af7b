"""Finding the project of the working folder, and its stack."""

import pytest

from pyinfra_ort_gpu.local.project import LocalProject, find_project
from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.settings.values import stack_name

PROJECT = '[project]\nname = "app"\nversion = "1"\n'


@pytest.fixture
def home(tmp_path, monkeypatch):
    """The home folder of a plain user."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    return tmp_path


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def found_from(folder, monkeypatch):
    folder.mkdir(parents=True, exist_ok=True)
    monkeypatch.chdir(folder)
    return find_project()


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"pyproject.toml": PROJECT}, "pyproject.toml"),
        ({"pyproject.toml": PROJECT, "requirements.txt": ""}, "requirements.txt"),
        ({"pyproject.toml": PROJECT + "dependencies = []", "uv.lock": ""}, "pyproject.toml"),
        ({"pyproject.toml": "[tool.ruff]", "requirements.txt": ""}, "requirements.txt"),
        ({"pyproject.toml": "[tool.poetry]"}, "pyproject.toml"),
        ({"setup.py": "", "requirements.txt": ""}, "setup.py"),
        ({"setup.cfg": "[flake8]", "environment.yml": ""}, "environment.yml"),
        ({"pyproject.toml": "[tool.ort-gpu]"}, None),
        ({".git/HEAD": ""}, None),
    ],
)
def test_the_nearest_project_above_is_found(home, monkeypatch, files, expected):
    write(home, {"work/pyproject.toml": PROJECT})
    write(home / "work/app", files)
    project = found_from(home / "work/app/src/deep", monkeypatch)
    assert project.folder == home / "work/app"
    assert project.dependency_file() == (expected and project.folder / expected)


def test_a_folder_without_files_is_a_project_once_it_is_deployed(home, monkeypatch):
    write(home, {"requirements.txt": ""})
    project = found_from(home / "scripts", monkeypatch)
    assert (project.folder, project.current()) == (home / "scripts", None)

    current = home / ".local/share/ort-gpu" / project.stack / "current"
    current.mkdir(parents=True)
    assert found_from(home / "scripts/old", monkeypatch).current() == current


def test_a_folder_that_anybody_can_write_is_not_taken_from_below(home, monkeypatch):
    write(home, {"open/pyproject.toml": PROJECT})
    (home / "open").chmod(0o1777)
    assert found_from(home / "open/mine", monkeypatch).folder == home / "open/mine"


def test_each_folder_has_a_stack_of_its_own_by_whatever_link_it_is_reached(home, monkeypatch):
    folders = [home / name for name in ("a/app", "b/app", "Übung 1", "模型", "x" * 200, "-rf")]
    names = [found_from(folder, monkeypatch).stack for folder in folders]
    assert len(set(map(stack_name, names))) == len(folders)
    (home / "link").symlink_to("a/app")
    assert found_from(home / "link", monkeypatch).stack == names[0]


def test_the_project_can_name_the_prefix(home):
    write(home, {"app/pyproject.toml": '[tool.ort-gpu]\nprefix = "~/stacks"'})
    assert LocalProject(home / "app").prefixes() == [home / "stacks"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[tool.ort-gpu", "is not valid TOML"),
        ("[tool.ort_gpu]", r"has \[tool.ort_gpu\], which is not read"),
        ("[ort-gpu]", r"has \[ort-gpu\], which is not read"),
        ("[[tool.ort-gpu]]", "is not a table"),
    ],
)
def test_a_table_that_cannot_be_read_is_refused(home, text, cause):
    write(home, {"pyproject.toml": text})
    with pytest.raises(FindingError, match=cause):
        LocalProject(home).current()
