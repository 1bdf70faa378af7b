"""A stack's history, and the warning of a slower model, through the real deploys."""

import json
import re
from itertools import count
from pathlib import Path

import pytest

from pyinfra_ort_gpu.onhost.checks import verdict, verify
from pyinfra_ort_gpu.onhost.stack import history
from pyinfra_ort_gpu.status.history import visit_histories
from tests.apply.bench import LIBRARY, SITE, Bench, codes

OLD, MIDDLE, NEW = "1.22.0", "1.26.0", "1.32.0"


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path)
    with bench.patches:
        assert bench.job("deploy", version=MIDDLE).ok
        yield bench


def events(bench):
    found = visit_histories(bench, {"ort_prefix": str(bench.stack.parent)})
    return [event.to_json() for event in found.get("default", ())]


def moves(bench):
    return [(event["event"], event["from"], event["to"]) for event in events(bench)]


def test_it_says_when_why_and_what_and_outlives_the_generations(bench):
    assert bench.job("deploy", upgrade=True, keep=1).ok
    (bench.stack / "current" / LIBRARY).write_text("harmed")
    bench.touched()
    assert bench.job("deploy").ok
    assert bench.job("deploy", version=OLD).ok
    assert bench.job("rollback", version=OLD).ok
    assert bench.job("deploy", version=OLD).ok
    assert not (bench.stack / "generations/1").exists()
    first, upgrade, repair, pinned, rollback = events(bench)
    assert moves(bench) == [
        *(("switch", None, 1), ("switch", 1, 2), ("switch", 2, 3), ("switch", 3, 4)),
        ("rollback", 4, 3),
    ]
    assert first["packages"] == [{"name": "onnxruntime-gpu", "old": None, "new": MIDDLE}]
    assert ("ort_upgrade" in upgrade["why"], "provider.so" in repair["why"]) == (True, True)
    assert (repair["packages"], "settings" in pinned["why"]) == ([], True)
    assert rollback["packages"] == [{"name": "onnxruntime-gpu", "old": OLD, "new": NEW}]
    assert "CUDA" in [part["name"] for part in rollback["parts"]]
    assert first["at"] <= rollback["at"] <= verdict.now()


def test_a_failure_that_repeats_is_one_event(bench):
    bench.flag("bad-check")
    for _ in range(3):
        assert not bench.job("deploy", version=NEW).ok
    assert not bench.job("deploy", version=OLD).ok
    _, failure, other = events(bench)
    assert (failure["event"], failure["times"], other["times"]) == ("failure", 3, 1)
    assert [finding["code"] for finding in failure["findings"]] == ["check-failed"]
    assert failure["packages"] == [{"name": "onnxruntime-gpu", "old": MIDDLE, "new": NEW}]


def test_an_unhealthy_service_is_a_switch_and_a_rollback(bench):
    bench.flag(f"failing-onnxruntime_gpu-{NEW}.dist-info")
    assert codes(bench.job("deploy", version=NEW)) == ["unhealthy"]
    assert moves(bench)[1:] == [("switch", 1, 2), ("rollback", 2, 1), ("failure", 1, None)]
    assert "ort_health" in events(bench)[2]["why"]


def test_a_killed_run_is_in_it_as_what_really_happened(bench):
    for writes in count(4, 3):
        bench.job("deploy", writes, version=NEW)
        switched = ("switch", 1, 2) in moves(bench)
        assert switched == (bench.release() == NEW)
        if switched:
            break
    assert bench.job("deploy", version=OLD).ok
    assert {event for event, *_ in moves(bench)[1:-2]} == {"unfinished"}
    assert moves(bench)[-2:] == [("switch", 1, 2), ("switch", 2, 3)]


def test_it_is_bounded_survives_damage_and_goes_with_its_stack(bench):
    path = bench.stack.parent / ".ort-gpu/history/default.jsonl"
    odd = json.dumps({"ended": True, "event": "switch"})
    path.write_text(path.read_text() * 150 + f'{{"at": \n[1]\n7\n{odd}\n')
    assert not bench.job("deploy", version="1.0").ok
    assert bench.job("deploy", version=NEW).ok
    assert len(path.read_text().splitlines()) == history.KEPT
    assert moves(bench)[-2:] == [("failure", 1, None), ("switch", 1, 2)]
    assert bench.job("deploy", stacks={"other": {}}).ok
    assert bench.job("remove").ok
    assert events(bench) == []


def test_a_refusal_is_in_the_status_once_until_a_deploy_succeeds(bench):
    (code,) = codes(bench.job("deploy", version=OLD, cuda="13"))
    assert codes(bench.status()) == codes(bench.status(version=OLD, cuda="13")) == [code]
    assert bench.job("deploy").ok
    assert codes(bench.status()) == []


def test_a_refusal_that_status_finds_itself_or_on_a_new_host_leaves_nothing(bench, tmp_path):
    assert codes(bench.job("deploy", require_gpu=True)) == ["no-gpu"]
    assert (codes(bench.status()), len(events(bench))) == ([], 1)
    bench.stack = tmp_path / "new/default"
    bench.touched()
    assert not bench.job("deploy", version=OLD, cuda="13").ok
    assert not bench.stack.parent.exists()


@pytest.mark.parametrize(
    ("old", "new", "warned"),
    [
        ([10, 10], [16, 17], True),
        ([10, 18], [16, 17], False),  # the host has become busy
        ([10], [14], False),
        ([10], [30, 11], False),  # the first measurement was disturbed
        ([0.05], [0.2], False),
        ([None], [30], False),  # the old generation cannot run the model
    ],
)
def test_a_much_slower_model_is_a_warning(bench, monkeypatch, old, new, warned):
    times = {MIDDLE: iter(old), NEW: iter(new)}

    def timed(python, checks, subject):
        (folder,) = (Path(python[0]).parents[1] / SITE).glob("onnxruntime_gpu-*")
        ms = next(times[folder.stem.partition("-")[2]])
        models = [{"name": "a.onnx", "gpu_ms": ms, "cpu_ms": 100}] if ms else []
        return verify.failed() | {"status": "staged", "runs": [{"on": "GPU 0", "models": models}]}

    monkeypatch.setattr(verify, "verify_python", timed)
    outcome = bench.job("deploy", version=NEW)
    monkeypatch.undo()
    said = [f["message"] for f in events(bench)[-1]["findings"] if f["code"] == "model-slower"]
    assert (outcome.ok, "model-slower" in codes(outcome, "warning")) == (True, warned)
    assert [re.findall(r"(\d+) ms", message) for message in said] == [["16", "10"]] * warned
