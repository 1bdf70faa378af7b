"""A stack keeps its hooks, so that a rollback runs them whatever its own settings are."""

import os
import signal
import stat
import time

import pytest

from tests.apply.bench import Bench, codes

NO_HOOKS = {"on_switch": None, "health": None}


@pytest.fixture
def bench(tmp_path):
    made = Bench(tmp_path)
    made.notes = tmp_path / "notes"
    with made.patches:
        yield made


def noting(bench, word):
    return f"echo {word} >>{bench.notes}"


def deploy_twice(bench, **run):
    for version in ("1.26", "1.32"):
        assert bench.job("deploy", version=version, **NO_HOOKS | run).ok
    bench.notes.write_text("")


@pytest.mark.parametrize("source", ["typed", "keywords"])
def test_a_rollback_runs_hooks_that_it_is_not_given(bench, source):
    given = {"on_switch": noting(bench, "restart"), "health": noting(bench, "health"), "keep": 3}
    assert bench.job("deploy", version="1.22", **NO_HOOKS, **{source: given}).ok
    deploy_twice(bench, **{source: given})
    assert bench.job("rollback", **NO_HOOKS).ok
    assert bench.notes.read_text() == "restart\nhealth\n"
    assert len(list(bench.stack.glob("generations/*"))) == 3
    readable = [path for path in bench.stack.iterdir() if path.stat().st_mode & stat.S_IROTH]
    assert not any("restart" in path.read_text() for path in readable if path.is_file())


def test_a_deploy_that_changes_nothing_else_saves_and_drops_them(bench):
    deploy_twice(bench, on_switch=noting(bench, "old"), health=noting(bench, "dropped"))
    wanted = {"version": "1.32", "verify": "changed", "health": None}
    assert bench.job("deploy", on_switch=noting(bench, "new"), **wanted).ok
    assert bench.job("rollback", on_switch=noting(bench, "not deployed"), **wanted).ok
    assert bench.notes.read_text() == "new\n"


def test_a_hook_that_is_typed_for_the_rollback_outranks_the_saved_one(bench):
    deploy_twice(bench, on_switch=noting(bench, "saved"), health="true")
    assert bench.job("rollback", typed={"on_switch": noting(bench, "typed")}).ok
    assert bench.notes.read_text() == "typed\n"


def test_a_rollback_refuses_to_skip_a_hook_that_release_0_1_did_not_save(bench):
    given = {"on_switch": noting(bench, "restart")}
    deploy_twice(bench, typed=given)
    for path in bench.stack.glob("hooks*"):
        path.unlink()
    bench.touched()
    assert codes(bench.job("rollback", **NO_HOOKS)) == ["other-settings"]
    assert bench.job("rollback", typed=given, **NO_HOOKS).ok
    assert bench.notes.read_text() == "restart\n"


def test_ort_health_has_the_python_of_the_current_generation(bench):
    deploy_twice(bench, health=f"command -v python >>{bench.notes}")
    assert bench.job("rollback").ok
    assert bench.notes.read_text() == f"{bench.stack}/generations/1/bin/python\n"


@pytest.mark.parametrize("pause", ["sleep 0.05", ":"], ids=["quiet", "without a pause"])
def test_a_service_that_a_hook_starts_in_the_background_survives_its_logging(bench, pause):
    logging = f"while echo log && echo log >&2; do : >{bench.notes}; {pause}; done"
    outcome = bench.job("deploy", on_switch=f"({logging}) & echo $! >{bench.folder}/pid")
    try:
        assert outcome.ok
        for _ in range(3):
            bench.notes.unlink(missing_ok=True)
            deadline = time.monotonic() + 10
            while not bench.notes.exists():
                assert time.monotonic() < deadline
                time.sleep(0.02)
    finally:
        os.kill(int((bench.folder / "pid").read_text()), signal.SIGKILL)
