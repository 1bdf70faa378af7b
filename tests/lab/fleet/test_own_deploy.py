"""The deploys as ordinary operations, in deploy files and programs of a user's own."""

import json
import re

import pytest

from lab import finish
from tests.lab.stacks import (
    RELEASES,
    deploy,
    findings,
    manifest,
    settings,
    statuses,
    succeeded,
)

IMPORTS = """\
from pyinfra.operations import server
from pyinfra_ort_gpu.deploys import ort_gpu, verify
"""
REFUSED = "ort_require_gpu=True"


@pytest.fixture
def run(lab, serving, tmp_path):
    def run_file(text, *options, **more):
        path = tmp_path / "site.py"
        path.write_text(IMPORTS + text)
        data = settings(index_url=str(lab.wheels.wheelhouse(*RELEASES)))
        return lab.pyinfra(serving, *options, path, data=data, **more)

    return run_file


@pytest.mark.slow
def test_a_later_operation_can_depend_on_a_change(run, serving):
    text = """
stack = ort_gpu(name="My stack", ort_system_site_packages=True)
server.shell(commands="echo changed >>/srv/log", _if=stack.did_change)
server.shell(commands="echo same >>/srv/log", _if=stack.did_not_change)
"""
    assert "My stack" in succeeded(run(text)).output
    succeeded(run(text))
    assert serving.read("/srv/log").split() == ["changed", "same"]


@pytest.mark.slow
def test_an_ignored_error_is_shown_and_fails_nothing(run, serving):
    text = f"""
stack = ort_gpu({REFUSED}, _ignore_errors=True)
server.shell(commands="touch /srv/failed", _if=stack.did_error)
verify()
"""
    result = succeeded(run(text))
    assert serving.exists("/srv/failed")
    assert findings(result) == ["no-gpu"]
    assert re.findall(r"^ +default  (\w+)", result.stderr, re.M) == ["refused", "staged"]


@pytest.mark.slow
def test_a_call_whose_condition_is_false_fails_nothing(run):
    result = succeeded(run(f"ort_gpu({REFUSED}, _if=lambda: False)\nverify()"))
    assert (findings(result), statuses(result)) == ([], {("host", "default"): "staged"})
    assert run(f"ort_gpu({REFUSED}, _if=lambda: True)").returncode == 1


def test_a_dry_run_keeps_the_first_calls_failure(run):
    result = run(f"ort_gpu({REFUSED})\nort_gpu()", "--dry")
    assert (result.returncode, findings(result)) == (1, ["no-gpu"])


def test_a_verbose_run_shows_what_runs_on_the_host(run):
    assert "bin/python -I" not in succeeded(run("verify()")).output
    said = succeeded(run("verify()", "-vvv")).output
    assert ">>> the survey" in said
    assert ">>> stack.check.check" in said
    assert "$ /opt/ort-gpu/default/generations/1/bin/python -I" in said
    assert '"step": "Conv"' in said


PROGRAM = """
from gevent import monkey; monkey.patch_all()
import json, pathlib, sys
from pyinfra.api import Config, Inventory, State
from pyinfra.api.connect import connect_all
from pyinfra.api.operations import run_ops
from pyinfra.context import ctx_host, ctx_state
from pyinfra_ort_gpu.deploys import ort_gpu

wanted, reasons = pathlib.Path(sys.argv[2]), []
for text in ("onnxruntime-gpu==1.0.0", "onnxruntime==1.26.0"):
    wanted.write_text(text)
    state = State(Inventory(([("host", json.loads(sys.argv[1]))], {})), Config())
    connect_all(state)
    with ctx_state.use(state), ctx_host.use(state.inventory.get_host("host")):
        result = ort_gpu(ort_requirements=str(wanted), _ignore_errors=True)
    run_ops(state)
    reasons.append([result.did_succeed(), result.stderr])
print(json.dumps(reasons))
"""


def test_a_program_gets_the_reason_and_its_next_run_starts_afresh(lab, serving, index, tmp_path):
    data = json.dumps(serving.data() | settings(index), default=str)
    process = lab.process("python", "-c", PROGRAM, data, tmp_path / "requirements.txt")
    (ok, reason), second = succeeded(finish(process)).json()
    assert not ok
    assert reason.startswith("no-wheel: ")
    assert "\nfix: " in reason
    assert second == [True, ""]


def test_keyword_arguments_are_recorded_and_no_advice_undoes_them(lab, run, serving, tmp_path):
    wheel = lab.wheels.build(tmp_path, "mine", "1.0", {"mine.py": ""})
    text = f"ort_gpu(ort_requirements=[{str(wheel)!r}])"
    succeeded(run(text))
    assert "mine-1.0" not in serving.read("/opt/ort-gpu/default/origin.json")

    inventory = lab.inventory(serving, settings(index_url=str(lab.wheels.wheelhouse(*RELEASES))))
    (host,) = succeeded(lab.ort_gpu("status", inventory, "--json")).json()["hosts"]
    (said,) = host["findings"]
    assert (host["status"], host["stacks"][0]["pending"]) == ("ok", None)
    assert said["code"] == "other-settings"
    assert re.search(r"ort_requirements from keyword arguments in \S*site\.py", said["message"])
    assert findings(lab.ort_gpu("plan", inventory)) == ["other-settings"]

    succeeded(deploy(lab, serving, job="rollback"))
    assert findings(succeeded(run(text)), "warning") == ["rolled-back"]
    assert manifest(serving)["generation"] == 1


def test_the_fact_puts_no_code_in_an_argument(lab, serving):
    result = lab.pyinfra(serving, "-vv", "fact", "facts.GpuInference", data=settings())
    assert '"status": "staged"' in succeeded(result).output
    assert max(map(len, result.output.splitlines())) < 2000


def test_doctor_fails_a_stack_that_verify_fails(lab, serving, tmp_path):
    model = tmp_path / "model.onnx"
    model.write_text("no model")
    inventory, typed = lab.inventory(serving, settings()), ("--data", f"ort_model={model}")
    before = serving.run("ls -A /tmp /opt/ort-gpu/.ort-gpu/files").stdout
    assert findings(lab.ort_gpu("doctor", inventory, *typed)) == ["bad-setting"]
    assert serving.run("ls -A /tmp /opt/ort-gpu/.ort-gpu/files").stdout == before
    assert findings(lab.pyinfra(inventory, "deploys/verify.py", *typed)) == ["bad-setting"]
