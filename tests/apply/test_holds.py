"""Exit 0 means that the release which was asked for is in use, unless the user went back."""

import os
import shutil

import pytest

from pyinfra_ort_gpu.apply.host import converge
from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.onhost.stack.spares import Spares
from pyinfra_ort_gpu.plan.host import plan_host
from tests.apply.bench import LIBRARY, Bench, codes
from tests.apply.test_states import MIDDLE, NEW, OLD, ill


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path)
    with bench.patches:
        assert bench.job("deploy", version=MIDDLE).ok
        yield bench


def test_a_hold_that_a_failure_caused_fails_until_a_retry_or_another_release(bench):
    bench.flag(ill(NEW))
    assert codes(bench.job("deploy", version=NEW)) == ["unhealthy"]
    (bench.stack / "current" / LIBRARY).write_text("harmed")  # a repair keeps the hold's cause
    bench.touched()
    for _ in range(2):
        assert (codes(bench.job("deploy", version=NEW)), bench.release()) == (
            ["rolled-back"],
            MIDDLE,
        )
    assert (bench.stack / "current" / LIBRARY).read_text() == "whole"
    assert not bench.status(version=NEW).ok

    assert codes(bench.job("deploy", version=NEW, retry=True)) == ["unhealthy"]
    assert codes(bench.job("deploy", version=NEW)) == ["rolled-back"]
    assert bench.job("deploy", version=OLD).ok
    bench.flag(ill(NEW), on=False)
    assert (bench.job("deploy", version=NEW).ok, bench.release()) == (True, NEW)


def test_a_repair_that_only_the_verification_calls_for_fails_too(bench):
    bench.flag(ill(NEW))
    assert codes(bench.job("deploy", version=NEW)) == ["unhealthy"]
    library = bench.stack / "current" / LIBRARY
    written = library.stat().st_mtime
    library.write_text("wrong")
    os.utime(library, (written, written))  # the survey sees only its size and time
    repaired = bench.job("deploy", version=NEW)
    assert (codes(repaired), repaired.changed, bench.release()) == (["rolled-back"], True, MIDDLE)
    assert "had failed: The content of" in " ".join(each.message for each in repaired.findings)


def test_a_hold_that_the_user_asked_for_is_a_warning_until_a_retry(bench):
    assert bench.job("deploy", version=NEW).ok
    assert bench.job("rollback", version=NEW).ok
    held = bench.job("deploy", version=NEW)
    (warning,) = (each for each in held.findings if each.code == "rolled-back")
    assert (held.ok, warning.severity) == (True, "warning")
    assert "ort_retry=true" in warning.remedy
    assert (bench.job("deploy", version=NEW, retry=True).ok, bench.release()) == (True, NEW)
    assert "rolled-back" not in codes(bench.job("deploy", version=NEW), "warning")


def test_a_retry_that_changes_nothing_ends_the_hold_too(bench):
    assert bench.job("deploy", upgrade=True).ok
    assert bench.job("rollback").ok
    assert bench.job("deploy", retry=True).ok
    assert not bench.status().stacks[0].rolled_back


def test_going_back_needs_no_free_space(bench):
    bench.flag(ill(NEW))
    fill = f"touch {bench.folder}/full-disk"
    outcome = bench.job("deploy", version=NEW, on_switch=fill)
    assert (codes(outcome), bench.release()) == (["unhealthy"], MIDDLE)
    assert codes(bench.job("deploy", version=NEW, on_switch=fill)) == ["rolled-back"]


def test_nor_does_a_rollback_that_is_asked_for(bench):
    assert bench.job("deploy", version=NEW).ok
    bench.flag("full-disk")
    assert (codes(bench.job("rollback", version=NEW)), bench.release()) == ([], MIDDLE)
    assert bench.release("previous") == NEW


@pytest.mark.parametrize("first", ["deploy", "verify", None])
def test_nor_that_of_a_stack_which_was_made_without_spare_files(bench, first):
    assert bench.job("deploy", version=NEW).ok
    tools = bench.stack.parent / ".ort-gpu"
    shutil.rmtree(tools / "spare")
    if first:
        assert bench.job(first, version=NEW).ok
    else:
        (tools / "cache").mkdir(exist_ok=True)
        for name in ("CACHEDIR.TAG", ".gitignore"):
            (tools / "cache" / name).write_text("uv wrote this")
    bench.flag("full-disk")
    assert (codes(bench.job("rollback", version=NEW)), bench.release()) == ([], MIDDLE)


def test_an_unhealthy_rollback_says_why_it_stays_and_how_to_return(bench):
    assert bench.job("deploy", version=NEW).ok
    bench.flag(ill(MIDDLE))
    (failure,) = (f for f in bench.job("rollback", version=NEW).findings if f.severity == "error")
    assert "The stack stays there, since it was rolled back to this release" in failure.message
    assert "ort_rollback_to=2" in failure.remedy
    assert (bench.job("rollback", version=NEW, typed={"rollback_to": 2}).ok, bench.release()) == (
        True,
        NEW,
    )


def test_hooks_are_saved_during_a_hold_that_a_failure_caused(bench):
    bench.flag(ill(NEW))
    assert codes(bench.job("deploy", version=NEW)) == ["unhealthy"]
    assert codes(bench.job("deploy", version=NEW, on_switch="true mended")) == ["rolled-back"]
    assert "true mended" in (bench.stack / "hooks.private.json").read_text()
    assert set(codes(bench.status(version=NEW))) == {"rolled-back", "unhealthy"}


def test_status_shows_such_a_hold_though_it_lacks_the_settings(bench):
    bench.flag(ill(NEW))
    fill = f"touch {bench.folder}/full-disk"  # so that the failure itself is not on record
    outcome = bench.job("deploy", version=NEW, typed={"keep": 9}, on_switch=fill)
    assert codes(outcome) == ["unhealthy"]
    assert codes(bench.status(version=NEW)) == ["rolled-back"]


def test_a_run_that_could_not_go_back_says_which_generation_is_current(bench, monkeypatch):
    monkeypatch.setattr(Spares, "refill", lambda self: None)
    bench.flag(ill(NEW))
    outcome = bench.job("deploy", version=NEW, on_switch=f"touch {bench.folder}/full-disk")
    assert (codes(outcome), bench.release()) == (["disk-full"], NEW)
    assert "generation 2 is current" in outcome.stacks[0].note


@pytest.mark.parametrize("planned", ["before the switch", "after the switch"])
def test_a_run_that_waits_out_anothers_rollback_fails(bench, planned):
    if planned == "after the switch":
        bench.flag("bad-hook")
        assert codes(bench.job("deploy", version=NEW)) == ["hook-failed"]
        bench.flag("bad-hook", on=False)
    plan = plan_host(*bench._seen({"version": NEW}))
    bench.flag(ill(NEW))
    assert codes(bench.job("deploy", version=NEW)) == ["unhealthy"]
    bench.flag(ill(NEW), on=False)
    try:
        findings = converge(bench, plan).findings
    except FindingError as failure:
        findings = failure.findings
    assert ("host-locked" in [each.code for each in findings], bench.release()) == (True, MIDDLE)


def test_an_unhealthy_first_install_was_not_cut_off(tmp_path):
    bench = Bench(tmp_path)
    with bench.patches:
        bench.flag(ill(NEW))
        assert codes(bench.job("deploy")) == ["unhealthy"]
        assert bench.job("deploy").stacks[0].note == "its service was tried again, and failed"
        bench.flag(ill(NEW), on=False)
        assert "was started again" in bench.job("deploy").stacks[0].note
