"""What an operator and a pipeline learn before and after a change."""

import json

import onnx
import onnx.parser
import pytest

from lab import finish
from tests.lab.stacks import RELEASES, findings, settings, succeeded

SLOW = """
import time, onnxruntime
_run = onnxruntime.InferenceSession.run
onnxruntime.InferenceSession.run = lambda *given: time.sleep(0.02) or _run(*given)
"""


def write_model(path, operator="Relu"):
    graph = f"g (float[2] x) => (float[2] y) {{ y = {operator}(x) }}"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}'), path)
    return str(path)


@pytest.fixture
def usual(lab):
    return settings(index_url=str(lab.wheels.wheelhouse(*RELEASES)))


@pytest.mark.slow
def test_an_upgrade_from_its_plan_to_its_history(lab, serving, usual, tmp_path):
    contents = {"brake.py": SLOW, "brake.pth": "import brake"}
    wheel = lab.wheels.build(tmp_path, "brake", "1.0", contents)
    report = tmp_path / "out/report.json"
    wanted = {"ort_version": "1.32", "ort_requirements": [str(wheel)], "ort_report": str(report)}
    wanted["ort_model"] = write_model(tmp_path / "relu.onnx")
    inventory = lab.inventory(serving, usual | wanted)

    (planned,) = succeeded(lab.ort_gpu("plan", inventory, "--json")).json()["hosts"][0]["stacks"]
    assert {"name": "brake", "old": None, "new": "1.0"} in planned["packages"]
    assert "numpy" not in [change["name"] for change in planned["packages"]]
    dry = succeeded(lab.pyinfra(inventory, "deploys/ort_gpu.py", "--dry"))
    assert "~ onnxruntime-gpu 1.26.0 -> 1.32.0" in dry.output
    assert json.loads(report.read_text())["hosts"][0]["stacks"][0]["status"] == "planned"

    deployed = succeeded(lab.pyinfra(inventory, "deploys/ort_gpu.py"))
    assert findings(deployed, "warning") == ["model-slower"]
    (host,) = json.loads(report.read_text())["hosts"]
    assert (host["name"], host["ok"], host["findings"][0]["code"]) == ("host", True, "model-slower")
    (stack,) = host["stacks"]
    assert (stack["status"], stack["ort"], stack["changed"]) == ("staged", "1.32.0", True)
    assert stack["models"][0]["cpu_ms"] >= 20

    (stack,) = succeeded(lab.ort_gpu("history", inventory, "--json")).json()["hosts"][0]["stacks"]
    assert [event["to"] for event in stack["events"]] == [1, 2]
    assert stack["events"][1]["packages"] == planned["packages"]
    assert stack["events"][1]["parts"] == planned["parts"]
    back = succeeded(lab.pyinfra(inventory, "deploys/rollback.py", "--dry"))
    assert "- brake 1.0" in back.output


def test_a_report_never_passes_a_host_that_was_not_deployed(lab, serving, usual, tmp_path):
    down, report = lab.start("down"), tmp_path / "report.json"
    down.kill()
    inventory = lab.inventory({serving: {}, down: {"ort_report": str(report)}}, usual)
    (tmp_path / "mine.py").write_text(
        "from pyinfra.operations import server\n"
        "from pyinfra_ort_gpu.deploys import ort_gpu\n"
        "server.shell('false')\n"
        "ort_gpu()\n"
    )

    def codes(*arguments):
        assert lab.pyinfra(inventory, *arguments).returncode == 1
        hosts = json.loads(report.read_text())["hosts"]
        return {host["name"]: (host["ok"], host["findings"][0]["code"]) for host in hosts}

    lost = {"down": (False, "unreachable")}
    assert codes(tmp_path / "mine.py") == {"host": (False, "unfinished")} | lost
    assert codes("deploys/ort_gpu.py", "--limit", "down") == lost

    before = inventory.read_text()
    result = lab.pyinfra(inventory, "deploys/remove.py", "--data", f"ort_report={inventory}")
    assert ("is not a report" in result.output, inventory.read_text()) == (True, before)
    assert serving.exists("/opt/ort-gpu/default/current")


API = """
from pyinfra.api import Config, Inventory, State
from pyinfra.api.connect import connect_all
from pyinfra.api.deploy import add_deploy
from pyinfra.api.operations import run_ops
from pyinfra_ort_gpu.deploys import verify
state = State(Inventory(([("host", {data!r})], {{}})), Config())
connect_all(state)
add_deploy(state, verify, ort_report={report!r})
run_ops(state)
"""


def test_a_program_gets_its_report_too(lab, serving, usual, tmp_path):
    report = tmp_path / "report.json"
    program = API.format(data=serving.data() | usual, report=str(report))
    succeeded(finish(lab.process("python", "-c", program)))
    (host,) = json.loads(report.read_text())["hosts"]
    assert (host["ok"], host["stacks"][0]["status"]) == (True, "staged")


@pytest.mark.slow
def test_status_knows_of_locks_and_of_a_refusal(lab, serving, usual, tmp_path):
    inventory = lab.inventory(serving, usual | {"ort_locks": str(tmp_path / "locks")})

    def status(*options):
        result = lab.ort_gpu("status", inventory, "--json", *options)
        return result.returncode, [f["code"] for f in result.json()["hosts"][0]["findings"]]

    succeeded(lab.ort_gpu("lock", inventory))
    succeeded(lab.pyinfra(inventory, "deploys/ort_gpu.py"))
    assert status("--strict") == (0, [])
    other = ("--data", "ort_version=1.32")
    assert status(*other) == (1, ["lock-stale"])
    succeeded(lab.ort_gpu("lock", inventory, *other))
    assert status() == (0, ["drift"])

    unlocked = ("--data", 'ort_requirements=["six"]')
    assert findings(lab.pyinfra(inventory, "deploys/ort_gpu.py", *unlocked)) == ["lock-stale"]
    assert status() == (1, ["lock-stale", "drift"])
    succeeded(lab.pyinfra(inventory, "deploys/ort_gpu.py"))
    said = succeeded(lab.ort_gpu("history", inventory, "--last", "2")).stdout
    for part in ("[lock-stale]", "switch from generation 1 to 2", "why: It is locked by"):
        assert part in said
    assert "not installed" not in said
    assert status("--strict") == (0, [])
