"""Which code a host is sent, and which of it a verdict depends on."""

import base64
import json
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import pytest

from pyinfra_ort_gpu.onhost.agent.protocol import FETCH
from pyinfra_ort_gpu.onhost.build.protocol import START_BUILD
from pyinfra_ort_gpu.onhost.checks.protocol import OBSERVE
from pyinfra_ort_gpu.onhost.stack.protocol import BUILD, CHECK
from pyinfra_ort_gpu.onhost.watch.program import ORT_VERIFY
from pyinfra_ort_gpu.remote import code
from tests.apply.bench import Bench


def unpacked(line):
    return json.loads(zlib.decompress(base64.b64decode(line)))


def on_host(module, statement):
    """Run a statement in a bare Python that has only what is sent for a module."""
    script = (
        f"{code.source('onhost.agent.boot')}\n"
        "sys.meta_path.insert(0, Importer(sys.stdin.readline()))\n"
        f"from _ort_gpu_sent.onhost.agent import channel\n{statement}"
    )
    command = [sys.executable, "-I", "-S", "-c", script]
    return subprocess.check_output(command, input=code.packed_code(module), text=True)


@pytest.mark.parametrize(
    ("task", "needed", "spared"),
    [
        (FETCH, {"agent.web"}, ("checks", "stack", "watch", "system", "build", "doctor")),
        (OBSERVE, {"checks.user_model"}, ("checks.verify", "watch", "system")),
        (CHECK, {"checks.probe", "watch.command"}, ("stack.installer", "system", "doctor")),
        (BUILD, {"stack.hook", "stack.installer"}, ("system", "build", "doctor")),
        (START_BUILD, {"build.runner"}, ("checks.probe", "system", "doctor")),
    ],
)
def test_a_task_gets_its_imports_its_children_and_its_programs_and_no_more(task, needed, spared):
    sent = {name.removeprefix("onhost.") for name in unpacked(code.packed_code(task.module))}
    assert needed <= sent
    assert not [name for name in sent if name.startswith(spared)]


@pytest.mark.parametrize("part", [ORT_VERIFY, OBSERVE.module])
@pytest.mark.parametrize("task", [CHECK, BUILD], ids=lambda task: task.function)
def test_a_host_passes_on_only_what_a_program_or_a_child_needs(task, part):
    passed_on = on_host(task.module, f"print(channel.packed_code({part!r}))")
    assert unpacked(passed_on) == unpacked(code.packed_code(part))


def test_a_readable_program_holds_the_modules_that_it_imports():
    text = on_host("onhost.system.loader", "print(channel.program('onhost.system.guard'))")
    held = json.loads(text[text.rindex("\nrun({") + 5 : text.rindex("}") + 1])
    assert {"onhost.system.guard", "model.loader", "model.nvidia"} == set(held)


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Add a comment to a file, in a copy of the package that stands for the next release."""
    package = tmp_path / "package"
    shutil.copytree(code._PACKAGE, package, ignore=shutil.ignore_patterns("data", "__pycache__"))

    def forget():
        for function in vars(code).values():
            if hasattr(function, "cache_clear"):
                function.cache_clear()

    def add_comment(name, line="# A comment."):
        path = Path(package, name)
        path.write_text(path.read_text() + f"{line}\n")
        monkeypatch.setattr(code, "_PACKAGE", package)
        forget()

    yield add_comment
    forget()


@pytest.mark.parametrize(
    ("file", "stale", "verified_again"),
    [
        ("onhost/system/managers/dnf.py", False, False),
        ("onhost/stack/installer.py", False, False),
        ("onhost/watch/metrics.py", False, True),  # which updates ort-verify
        ("onhost/checks/judge.py", True, True),
        ("onhost/checks/probe.py", True, True),
    ],
)
def test_only_the_checks_own_code_makes_a_verdict_stale(
    tmp_path, edit, file, stale, verified_again
):
    bench = Bench(tmp_path)
    with bench.patches:
        assert bench.job("deploy", verify="changed").ok
        edit(file)
        assert bench.status(verify="changed").stacks[0].changed == stale
        (stack,) = bench.job("deploy", verify="changed").stacks
        assert stack.note.startswith("unchanged since") != verified_again
        (stack,) = bench.job("deploy", verify="changed").stacks
        assert stack.note.startswith("unchanged since")


def test_a_saved_list_of_modules_gives_way_to_damage_and_to_new_code(tmp_path, monkeypatch, edit):
    monkeypatch.setenv("ORT_GPU_CACHE", str(tmp_path / "cache"))
    needs = code.modules_for("onhost.agent.packing")
    (note,) = tmp_path.glob("cache/modules/*")
    note.write_text(note.read_text().replace("packing", "parking"))
    assert code.modules_for("onhost.agent.packing") == needs
    edit("onhost/agent/packing.py", "from . import boot")
    assert set(code.modules_for("onhost.agent.packing")) == {*needs, "onhost.agent.boot"}
