"""Which checks a generation keeps for its `ort-verify`."""

import json

import pytest

from pyinfra_ort_gpu.model.stack import Origin
from pyinfra_ort_gpu.onhost.checks import verify
from tests.apply.bench import SITE, Bench, codes


@pytest.fixture
def bench(tmp_path):
    made = Bench(tmp_path)
    with made.patches:
        assert made.job("deploy", version="1.26", check="true").ok
        yield made


def saved(bench, link="current"):
    return json.loads((bench.stack / link / "checks.private.json").read_text())["command"]


def test_checks_that_are_meant_for_another_generation_are_not_kept(bench):
    assert not bench.job("deploy", version="1.32", check="false").ok
    assert bench.job("verify", check=": once").ok
    assert saved(bench) == "true"
    assert not bench.job("deploy", version="1.26", check="false").ok
    assert saved(bench) == "false"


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
        outcome = bench.job("verify", check=f"echo {said}; false")
    assert {f.code for f in outcome.findings} & {"gpu-busy", "check-failed"} == {code}
    assert outcome.ok == (code == "gpu-busy")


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
