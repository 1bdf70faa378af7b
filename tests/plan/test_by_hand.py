"""A new generation has exactly what was added to a stack by hand, or it is not made.

The packages are installed by the real uv, and found by the real survey.
"""

import json
import os
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest
from uv import find_uv_bin

from lab.wheels import build
from pyinfra_ort_gpu.model.manifest import manifest_to_json
from pyinfra_ort_gpu.plan.choose.drift import settings_digest
from pyinfra_ort_gpu.plan.host import plan_repair
from pyinfra_ort_gpu.plan.inputs import local_inputs
from pyinfra_ort_gpu.remote.connection import Output, survey
from pyinfra_ort_gpu.settings import parse_settings
from tests.plan.hosts import errors
from tests.plan.locks.test_locks import changed, lock_for
from tests.plan.shelf import linux, locked, said

PUBLIC = {"tool.py": "public", "tool-1.0.data/scripts/tool": "#!python\n"}
PRIVATE = PUBLIC | {"tool.py": "private"}
BACKEND = """
import shutil
def build_wheel(folder, config_settings=None, metadata_directory=None):
    return shutil.copy({wheel!r}, folder).rpartition("/")[2]
build_editable = build_wheel
"""


class Stack:
    """A generation in a folder, with no files but those of the packages that a test adds."""

    name, is_local, verbosity = "stack", True, 0

    def __init__(self, prefix, plan):
        self.prefix = prefix
        self.generation = prefix / "default/generations/1"
        self.uv("venv", "--python", sys.executable, self.generation)
        (prefix / "default/current").symlink_to("generations/1")
        (prefix / ".ort-gpu").mkdir()
        (prefix / ".ort-gpu/uv").symlink_to(find_uv_bin())
        (site,) = self.generation.glob("lib/*/site-packages")
        for name, version in locked(plan).items():
            folder = site / f"{name.replace('-', '_')}-{version}.dist-info"
            folder.mkdir()
            (folder / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
            (folder / "RECORD").write_text(f"{folder.name}/METADATA,,\n")
            os.utime(folder / "RECORD", (1, 1))
        manifest = manifest_to_json("default", plan.spec, plan.lock) | {"generation": 1}
        (self.generation / "manifest.json").write_text(json.dumps(manifest))
        os.utime(self.generation / "manifest.json", (2, 2))

    def uv(self, *arguments):
        subprocess.run([find_uv_bin(), "--no-cache", "--quiet", *arguments], check=True)

    def add(self, *arguments):
        self.uv("pip", "install", "--no-index", "--reinstall", "-p", self.generation, *arguments)

    def run(self, command, stdin=(), **_):
        text = "".join(f"{line}\n" for line in stdin)
        done = subprocess.run(command, shell=True, input=text, capture_output=True, text=True)
        return Output(done.returncode == 0, done.stdout.splitlines(), done.stderr)

    def host(self):
        (found,) = survey(self, parse_settings({"ort_prefix": str(self.prefix)})).prefix.stacks
        host = linux()
        return replace(host, prefix=replace(host.prefix, stacks=(replace(found, damaged=()),)))


@pytest.fixture
def stack(shelf, tmp_path):
    shelf.add("app", "1.0")
    build(shelf.folder, "tool", "1.0", PUBLIC)
    return Stack(tmp_path / "prefix", shelf.plan(["app"], version="1.26"))


@pytest.fixture
def private(tmp_path):
    (tmp_path / "private").mkdir()
    return build(tmp_path / "private", "tool", "1.0", PRIVATE)


def upgrade(shelf, stack, requirements=("app",)):
    return shelf.plan(list(requirements), stack.host(), version="1.32")


def assert_refused(plan, package="tool==1.0"):
    assert (plan.action, plan.lock) == ("refuse", None)
    (finding,) = (f for f in plan.findings if (f.code, f.severity) == ("added-by-hand", "error"))
    assert package in finding.message
    return finding


def project(folder, wheel):
    folder.mkdir()
    (folder / "backend.py").write_text(BACKEND.format(wheel=str(wheel)))
    table = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    (folder / "pyproject.toml").write_text(table)
    return folder


@pytest.mark.parametrize("source", ["file", "other index", "editable", "git"])
def test_a_private_package_is_not_swapped_for_its_namesake(shelf, stack, private, tmp_path, source):
    folder = project(tmp_path / "tool", private)
    if source == "git":
        git = "git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm first"
        subprocess.run(git, shell=True, cwd=folder, check=True)
    arguments = {
        "file": [private],
        "other index": ["--find-links", private.parent, "tool"],
        "editable": ["-e", folder],
        "git": [f"git+{folder.as_uri()}"],
    }
    stack.add(*arguments[source])
    assert_refused(upgrade(shelf, stack))


def test_both_ways_forward_work(shelf, stack, private):
    stack.add(private)
    remedy = assert_refused(upgrade(shelf, stack)).remedy
    named = upgrade(shelf, stack, ["app", str(private)])
    assert [p.path for p in named.lock.packages if p.name == "tool"] == [private]
    subprocess.run(shlex.split(remedy.splitlines()[-1]), check=True)
    assert "tool" not in locked(upgrade(shelf, stack))


def test_a_package_from_the_index_is_carried_until_its_file_changes(shelf, stack, tmp_path):
    build(shelf.folder, "tool", "2.0", {})
    stack.add("--find-links", shelf.folder, "tool==1.0")
    plan = upgrade(shelf, stack)
    assert (locked(plan)["tool"], plan.lock.by_hand) == ("1.0", ("tool",))

    second = Stack(tmp_path / "second", plan)
    assert locked(shelf.plan(["app"], second.host(), version="1.26"))["tool"] == "1.0"
    build(shelf.folder, "tool", "1.0", PRIVATE)
    assert_refused(shelf.plan(["app"], second.host(), version="1.26"))


def test_a_namesake_that_differs_only_in_a_program_is_another_package(shelf, stack, tmp_path):
    build(shelf.folder, "tool", "1.0", {"tool-1.0.data/scripts/tool": "public"})
    stack.add(build(tmp_path, "tool", "1.0", {"tool-1.0.data/scripts/tool": "private"}))
    assert_refused(upgrade(shelf, stack))


def test_a_package_that_no_index_has_is_not_dropped(shelf, stack, tmp_path):
    stack.add("--find-links", shelf.folder, "tool", build(tmp_path, "ours", "3", {"ours.py": ""}))
    assert_refused(upgrade(shelf, stack), "ours==3")
    unchanged = shelf.plan(["app"], stack.host(), version="1.26", upgrade=True)
    assert (unchanged.action, errors(unchanged)) == ("keep", set())


def test_a_new_dependency_does_not_bring_the_namesake(shelf, stack, private):
    shelf.add("user", "1.0", requires=["tool"])
    stack.add(private)
    assert_refused(upgrade(shelf, stack, ["app", "user"]))
    stack.add("--find-links", shelf.folder, "tool")
    assert upgrade(shelf, stack, ["app", "user"]).action == "install"


def test_a_repair_does_not_go_back_to_what_was_carried_before(shelf, stack, private, tmp_path):
    stack.add("--find-links", shelf.folder, "tool")
    second = Stack(tmp_path / "second", upgrade(shelf, stack))
    second.add(private)
    whole = shelf.whole_plan(["app"], second.host())
    assert whole.stacks[0].action == "keep"
    assert_refused(plan_repair(whole, whole.stacks[0]))


def test_the_repair_of_a_stack_that_was_rolled_back_drops_nothing(shelf, stack, private):
    stack.add(private)
    (settings,) = shelf.settings(["app"], version="1.32").stacks
    held = settings_digest(settings, local_inputs(linux(), settings))
    host = changed(stack.host(), held=held, damaged=("bin/python",))
    assert_refused(shelf.plan(["app"], host, version="1.32"))


def test_a_lock_that_lacks_a_package_does_not_drop_it(shelf, stack, private):
    lock_for(shelf, linux(), ["app"], version="1.26")
    stack.add(private)
    whole = shelf.whole_plan(["app"], stack.host())
    assert whole.stacks[0].action == "keep"
    assert_refused(plan_repair(whole, whole.stacks[0]))
    lock_for(shelf, linux(), ["app"], version="1.32")
    assert "does not have them" in said(upgrade(shelf, stack))

    lock = lock_for(shelf, stack.host(), ["app", str(private)], version="1.32")
    assert upgrade(shelf, stack, ["app", str(private)]).lock == lock
