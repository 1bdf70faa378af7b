"""What release 0.2 stored for a project with indexes that it ignored."""

from dataclasses import replace

import pytest
from packaging.version import Version

from lab.wheels import build
from pyinfra_ort_gpu.plan.project.former import former_applications
from tests.catalog.loopback import serving
from tests.plan.project.projects import saved, stock
from tests.plan.shelf import deployed, linux

PROJECT = '[project]\nname = "app"\nversion = "1"\ndependencies = ["base"]\n'
DIGEST = (
    "c5306a60cfb8c8352048581ff8047684b7d32e393aca469b5ae0002f128ce6b0"  # as release 0.2 computes it
)
URL = "https://ours.invalid/simple"
INDEXES = {
    "poetry": (
        "pyproject.toml",
        f'[[tool.poetry.source]]\nname = "ours"\nurl = "{URL}"\npriority = "explicit"\n'
        '[tool.poetry.dependencies]\nbase = { source = "ours" }',
    ),
    "pixi": ("pyproject.toml", f'[tool.pixi.pypi-options]\nextra-index-urls = ["{URL}"]'),
    "pdm": ("pyproject.toml", f'[[tool.pdm.source]]\nname = "ours"\nurl = "{URL}"'),
    "uv": ("uv.toml", f'extra-index-url = ["{URL}"]'),
}


def write(folder, tool, url=URL):
    name, text = INDEXES[tool]
    saved(folder, "pyproject.toml", PROJECT)
    saved(folder, name, PROJECT * (name == "pyproject.toml") + text.replace(URL, url))
    return folder / "pyproject.toml"


@pytest.mark.parametrize("tool", INDEXES)
def test_an_index_that_was_ignored_is_no_part_of_the_former_digest(tmp_path, tool):
    found = former_applications(write(tmp_path, tool), "x86_64", Version("3.12"), (), None)
    assert {each.digest for each in found} == {DIGEST}


@pytest.mark.parametrize(("content", "action"), [(None, "keep"), ("private", "install")])
def test_a_stack_stays_unless_that_index_has_another_file(
    shelf, tmp_path, monkeypatch, content, action
):
    stock(shelf, base="1")
    plan = shelf.plan(saved(tmp_path, "app/pyproject.toml", PROJECT))
    host = deployed(linux(), replace(plan, spec=replace(plan.spec, application=DIGEST)))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as index:
        file = next(shelf.folder.glob("base-*"))
        file = build(tmp_path, "base", "1", {"base.py": content}) if content else file
        index.publish(file.name, file.read_bytes())
        plan = shelf.plan(write(tmp_path / "app", "poetry", index.index), host)
    assert plan.action == action
