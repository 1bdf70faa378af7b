"""A step that fails does not hide the switches that the run has made before it."""

import pytest

from pyinfra_ort_gpu.onhost.agent.channel import TaskError
from pyinfra_ort_gpu.onhost.service import room
from pyinfra_ort_gpu.onhost.stack import notes
from tests.apply.bench import Bench, codes
from tests.apply.test_states import MIDDLE, NEW

STACKS = {"default": {}, "other": {}}


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path)
    with bench.patches:
        yield bench


def changed(outcome):
    return {stack.name: stack.changed for stack in outcome.stacks}


def test_a_deploy_whose_note_fails_reports_its_switches(bench, monkeypatch):
    def note(job):
        raise TaskError("host-locked", "Another run is at work.", "Let it end.")

    monkeypatch.setattr(notes, "note", note)
    outcome = bench.job("deploy", stacks=STACKS, typed={"version": NEW})
    assert (codes(outcome), bench.release()) == (["host-locked"], NEW)
    assert changed(outcome) == {"default": True, "other": True}


def test_a_rollback_that_is_refused_for_one_stack_reports_the_other(bench, monkeypatch):
    def refuse_lockout(stack, number, checks):
        if stack.name == "other":
            raise TaskError("permission-denied", "A user would lose it.", "Open it.")

    for version in (MIDDLE, NEW):
        assert bench.job("deploy", stacks=STACKS, version=version).ok
    monkeypatch.setattr(room, "refuse_lockout", refuse_lockout)
    outcome = bench.job("rollback", stacks=STACKS, version=NEW, stack=list(STACKS))
    assert (codes(outcome), bench.release()) == (["permission-denied"], MIDDLE)
    assert changed(outcome) == {"default": True, "other": False}
