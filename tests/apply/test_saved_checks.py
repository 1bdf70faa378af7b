"""Which checks a generation keeps for its `ort-verify`."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from pyinfra_ort_gpu.doctor import visit
from pyinfra_ort_gpu.model.stack import Origin
from pyinfra_ort_gpu.onhost.agent.channel import finding
from pyinfra_ort_gpu.onhost.checks import verify
from pyinfra_ort_gpu.plan.choose.model import Target
from pyinfra_ort_gpu.remote.agent import Agent
from tests.apply.bench import SITE, Bench, codes


@pytest.fixture
def bench(tmp_path):
    made = Bench(tmp_path)
    with made.patches:
        assert made.job("deploy", version="1.26", check="true").ok
        yield made


def saved(bench, link="current"):
    return json.loads((bench.stack / link / "checks.private.json").read_text())["command"]


def only_on(release):
    return f"test -d $ORT_GPU_GENERATION/{SITE}/onnxruntime_gpu-{release}.0.dist-info"


def test_only_checks_that_a_generation_has_passed_are_kept(bench):
    assert not bench.job("deploy", version="1.32", check="false").ok
    assert bench.status(version="1.26", check="true").stacks[0].status == "staged"
    assert not bench.job("deploy", version="1.26", check="false").ok
    assert saved(bench) == "true"
    outcome = bench.job("verify", check="false")
    assert (outcome.ok, "unverified" in codes(outcome, "warning")) == (True, True)
    assert codes(bench.status(version="1.26", check="false")) == ["check-failed"]


@pytest.mark.parametrize("source", ["inventory", "typed", "keywords"])
def test_a_new_check_is_never_run_on_the_old_generation(bench, source):
    new = {"version": "1.32", "check": only_on("1.32")}
    run = new if source == "inventory" else {source: new, "check": None}
    assert bench.job("deploy", **run).ok
    assert bench.job("rollback", **run).ok
    assert bench.job("deploy", **run).stacks[0].status == "staged"
    assert bench.job("verify", **run).ok
    assert bench.status(**run).stacks[0].status == "staged"
    (bench.stack / "current/env.sh").unlink()
    bench.touched()
    assert bench.job("deploy", **run).stacks[0].note == "repaired as generation 3"
    assert (bench.release(), saved(bench)) == ("1.26.0", "true")


@pytest.mark.parametrize("source", ["typed", "keywords"])
def test_a_check_that_this_run_is_not_given_still_runs(bench, source):
    given = {source: {"check": f"test ! -e {bench.folder}/bad"}}
    for version in ("1.26", "1.32"):
        assert bench.job("deploy", version=version, check=None, **given).ok
    bench.flag("bad")
    for job in ("verify", "verify", "rollback"):
        assert codes(bench.job(job, check=None)) == ["check-failed"]
    assert bench.status(check=None).stacks[0].status == "failed"
    assert bench.job("rollback", typed={"check": None}).ok
    assert saved(bench) == given[source]["check"]


def test_a_check_that_is_typed_for_a_verification_runs_too_and_is_not_recorded(bench):
    assert codes(bench.job("verify", typed={"check": "false"})) == ["check-failed"]
    assert bench.status(check="true").stacks[0].status == "staged"


def test_lost_checks_fail_a_verification_and_do_not_stop_a_rollback(bench):
    assert bench.job("deploy", version="1.32", check=only_on("1.32")).ok
    for path in bench.stack.glob("generations/*/checks.private.json"):
        path.write_text("{")
    assert codes(bench.job("verify")) == ["broken-install"]
    assert "broken-install" in codes(bench.job("rollback", check=only_on("1.32")), "warning")
    assert bench.release() == "1.26.0"


def test_the_checks_that_release_0_1_saved_are_run(bench):
    assert bench.job("deploy", version="1.32", check="true").ok
    (bench.stack / "previous/checks.private.json").unlink()
    old = bench.stack / "previous/checks.json"
    shutil.copy(Path(__file__).parents[1] / "formats/checks-1.json", old)
    checks = json.loads(old.read_text())
    old.write_text(json.dumps(checks | {"models": [], "command": f"touch {bench.folder}/ran"}))
    assert bench.job("rollback", check="false").ok
    assert (bench.folder / "ran").exists()


def test_a_deploy_that_could_skip_the_inference_still_brings_them_up_to_date(bench):
    wanted = {"version": "1.26", "check": ": new", "verify": "changed"}
    assert bench.job("verify", **wanted).ok
    assert bench.job("deploy", **wanted).ok
    assert saved(bench) == ": new"
    assert "unchanged since" in bench.job("deploy", **wanted).stacks[0].note
    (bench.stack / "current/bin/ort-verify").unlink()
    bench.touched()
    assert bench.job("deploy", **wanted).ok
    assert (bench.stack / "current/bin/ort-verify").exists()


def test_a_rollback_that_cannot_see_a_deploy_files_check_leaves_it_in_place(bench):
    own = Origin("mine.py", (("ort_check", "digest"),))
    assert bench.job("deploy", version="1.32", check="true", origin=own).ok
    assert bench.job("rollback", check=None).ok
    assert (bench.release(), saved(bench)) == ("1.26.0", "true")


def test_a_model_on_the_controller_itself_outlasts_its_project(bench):
    (model := bench.folder / "my model.onnx").write_text("graph")
    assert bench.job("deploy", model=str(model)).ok
    model.unlink()
    (kept,) = json.loads((bench.stack / "current/checks.json").read_text())["models"]
    assert (bench.folder / kept["path"]).read_text() == "graph"


@pytest.mark.parametrize(
    ("shared", "said", "code"),
    [
        (True, "CUDA failed with error out of memory", "gpu-busy"),
        (False, "CUDA failed with error out of memory", "check-failed"),
        (True, "wrong answer", "check-failed"),
    ],
)
def test_a_check_that_other_work_leaves_no_room_is_no_failure(
    bench, monkeypatch, shared, said, code
):
    probed = verify.failed() | {"status": "staged", "shared": shared}
    with monkeypatch.context() as patch:
        patch.setattr(verify, "verify_python", lambda *_: probed)
        outcome = bench.job("verify", typed={"check": f"echo {said}; false"})
    assert {f.code for f in outcome.findings} & {"gpu-busy", "check-failed"} == {code}
    assert outcome.ok == (code == "gpu-busy")


@pytest.mark.parametrize(("check", "status"), [("true", "staged"), ("false", "busy")])
def test_a_busy_gpu_does_not_pass_a_check_that_has_never_run(bench, monkeypatch, check, status):
    busy = verify.failed(finding("gpu-busy", "It is full.", "Wait.")) | {"status": "busy"}
    monkeypatch.setattr(verify, "verify_python", lambda *_: busy)
    outcome = bench.job("deploy", version="1.26", check=check)
    monkeypatch.undo()
    assert (outcome.stacks[0].status, outcome.ok) == (status, status == "staged")
    assert saved(bench) == "true"


def test_a_verification_that_breaks_down_does_not_leave_the_last_pass_standing(bench):
    (record,) = (bench.stack / "current" / SITE).glob("onnxruntime_gpu-*")
    (record / "RECORD").mkdir()  # so reading it raises
    assert codes(bench.job("verify", check="true"))
    assert bench.status(check="true").stacks[0].status == "failed"


def test_a_deploy_fails_while_its_metrics_cannot_be_written(bench):
    folder, wanted = bench.folder / "collector", {"version": "1.26", "check": "true"}
    assert bench.job("deploy", metrics=f"{folder}/a.prom", **wanted).ok
    folder.rename(bench.folder / "moved")
    folder.touch()
    assert codes(bench.job("deploy", metrics=f"{folder}/a.prom", **wanted)) == ["unwatched"]
    assert bench.job("deploy", metrics=f"{bench.folder}/moved/a.prom", **wanted).ok


def test_doctor_runs_the_saved_check_too_and_records_nothing(bench):
    def doctor(**run):
        host, settings = bench._seen({"check": "false", **run})
        environment = SimpleNamespace(python=f"{bench.stack}/current/bin/python")
        case = SimpleNamespace(
            environment=environment, target=Target(None, ()), redeploy="x", build=None, prelude=None
        )
        answer = visit._verify(Agent(bench, host, settings), case, settings.stacks[0])
        return [found["code"] for found in answer["findings"] if found["severity"] == "error"]

    assert bench.job("deploy", version="1.26").ok
    verdict = (bench.stack / "current/verdict.json").read_text()
    assert doctor() == []
    assert doctor(typed={"check": "exit 3"}) == ["check-failed"]
    bench.flag("bad-check")
    assert doctor(check=None) == ["check-failed"]
    assert (bench.stack / "current/verdict.json").read_text() == verdict
