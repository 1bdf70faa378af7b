"""Generations are named for their project, and a rollback can name one."""

import subprocess
from dataclasses import replace
from unittest.mock import patch

import pytest

from lab.wheels import build
from pyinfra_ort_gpu.plan import generation, inputs
from pyinfra_ort_gpu.plan.choose.model import Application
from pyinfra_ort_gpu.plan.packages.recent import note_use
from pyinfra_ort_gpu.plan.packages.sources import local_artifact
from pyinfra_ort_gpu.status.history import visit_histories
from pyinfra_ort_gpu.support.downloads import fetch
from tests.apply.bench import Bench, codes


@pytest.fixture
def bench(tmp_path):
    made = Bench(tmp_path)
    with made.patches:
        yield made


def test_history_and_status_name_each_release(bench, monkeypatch):
    app = bench.folder / "app"
    app.mkdir()
    (app / "pyproject.toml").write_text('[project]\nname = "myapp"\nversion = "1.0.0"\n')
    monkeypatch.setattr(inputs, "application_for", lambda *_: replace(Application(), digest="same"))
    wanted = {"requirements": str(app), "files": {"model": str(app / "model")}}

    def git(*arguments):
        identity = ["-c", "user.name=A", "-c", "user.email=a@example.com"]
        return subprocess.check_output(["git", *identity, *arguments], cwd=app, text=True)

    def release(text, commit=False):
        (app / "model").write_text(text)
        if commit:
            git("add", ".")
            git("commit", "-qm", text)
        assert bench.job("deploy", **wanted).ok
        return str(bench.status(**wanted).stacks[0].release)

    assert release("one") == "myapp 1.0.0"
    git("init", "-q")
    second = release("two", commit=True)
    commit = git("rev-parse", "HEAD").strip()
    assert second == f"myapp 1.0.0 ({commit[:7]})"
    assert release("three") == f"myapp 1.0.0 ({commit[:7]}, modified)"
    assert bench.job("rollback", **wanted).ok
    (bench.stack / "current/env.sh").unlink()
    bench.touched()
    assert release("three", commit=True) == second  # the held release is repaired

    events = visit_histories(bench, {"ort_prefix": str(bench.stack.parent)})["default"]
    assert events[3].headline == f"rollback from generation 3 to 2: {second}"
    assert events[1].details[-1].startswith("~ files/model ")
    named = {"project": "myapp", "version": "1.0.0", "commit": commit, "modified": False}
    assert events[1].to_json()["release"] == named
    assert bench.status(**wanted).stacks[0].to_json()["release"] == named


def test_a_rollback_can_name_a_generation(bench):
    wanted = {"version": "1.32.0", "keep": 3}
    for version in ("1.22.0", "1.26.0", "1.32.0"):
        assert bench.job("deploy", version=version, keep=3).ok

    def go_to(number, job="rollback"):
        bench.touched()
        return bench.job(job, rollback_to=number, **wanted)

    assert "no generation 7. It has 1; 2; 3." in go_to(7).findings[0].message
    assert codes(go_to(1, "deploy")) == ["bad-setting"]
    assert go_to(2).ok
    assert go_to(1).stacks[0].note == "rolled back to generation 1"
    assert go_to(1).stacks[0].note == "already on generation 1"
    assert "rolled-back" in codes(bench.job("deploy", **wanted), "warning")
    assert (bench.release(), bench.release("previous")) == ("1.22.0", "1.32.0")
    assert go_to(3).ok
    assert bench.release() == "1.32.0"


def test_a_local_stack_has_its_own_copy_of_a_wheel_that_will_leave_the_cache(bench, monkeypatch):
    monkeypatch.setenv("ORT_GPU_CACHE", str(bench.folder / "cache"))
    wheel = local_artifact(fetch(build(bench.folder, "app", "1", {}), None))
    note_use("app", wheel.path.parent)
    pinned = generation._lock
    with patch.object(generation, "_lock", lambda *given: pinned(*given).with_own((wheel,))):
        assert bench.job("deploy").ok
    copy = bench.stack.parent / ".ort-gpu/files" / wheel.sha256 / wheel.filename
    assert copy.read_bytes() == wheel.path.read_bytes()
