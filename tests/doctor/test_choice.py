"""Which environment doctor examines when none is named."""

import sys
import venv

import pytest

from pyinfra_ort_gpu.doctor import choice
from pyinfra_ort_gpu.local.project import LocalProject


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "pyproject.toml").write_text(f"[tool.ort-gpu]\nprefix = '{tmp_path}/prefix'")
    (tmp_path / "below").mkdir()
    monkeypatch.chdir(tmp_path / "below")


def test_each_outranks_the_one_before(tmp_path, monkeypatch):
    assert choice.choose_locally() == (None, "stacks")
    venv.create(tmp_path / ".venv", symlinks=True)
    assert choice.choose_locally() == (f"{tmp_path}/.venv", "project-venv")
    current = tmp_path / "prefix" / LocalProject(tmp_path).stack / "current"
    current.mkdir(parents=True)
    assert choice.choose_locally() == (f"{current}/bin/python", "project-stack")

    venv.create(tmp_path / "other", symlinks=True)
    monkeypatch.setenv("CONDA_PREFIX", f"{tmp_path}/other")
    monkeypatch.setenv("CONDA_DEFAULT_ENV", "base")
    assert choice.choose_locally().source == "project-stack"
    monkeypatch.setenv("CONDA_DEFAULT_ENV", "other")
    assert choice.choose_locally() == (f"{tmp_path}/other", "active")
    monkeypatch.setenv("VIRTUAL_ENV", f"{tmp_path}/.venv")
    assert choice.choose_locally() == (f"{tmp_path}/.venv", "active")


def test_the_tools_own_environment_is_passed_over(tmp_path, monkeypatch):
    for name in ("tool", "other", "system"):
        venv.create(tmp_path / name, symlinks=True)
    (tmp_path / "system/pyvenv.cfg").unlink()
    monkeypatch.setattr(sys, "prefix", f"{tmp_path}/tool")
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)
    monkeypatch.setenv("PATH", f"{sys.prefix}/bin:{tmp_path}/other/bin:{tmp_path}/system/bin")
    assert choice.choose_locally() == (None, "stacks")
    assert choice.python_on_path(system=False) == f"{tmp_path}/other/bin/python3"
    assert choice.python_on_path(system=True) == f"{tmp_path}/system/bin/python3"
