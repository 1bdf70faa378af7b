"""Doctor on a real GPU: for a stack, and for a plain environment that uses the host's libraries."""

import json
import subprocess

import pytest
from uv import find_uv_bin

from tests.gpu.machine import FAULTS

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module", params=["stack", "venv"])
def doctor(request, deployed, tmp_path_factory):
    stack = deployed("existing")
    target = [stack.inventory]
    if request.param == "venv":
        venv = tmp_path_factory.mktemp("plain") / "venv"
        uv, python = find_uv_bin(), stack.manifest["python"]["path"]
        subprocess.run([uv, "venv", "--python", python, venv], check=True)
        subprocess.run([uv, "pip", "sync", "-p", venv, stack.current / "pylock.toml"], check=True)
        target = ["--python", venv / "bin/python"]

    def examine(fault=None):
        result = stack.run(
            "ort-gpu", "doctor", *target, "--json", fault=fault and stack.fault(fault)
        )
        (host,) = json.loads(result.stdout)["hosts"]
        codes = [finding["code"] for finding in host["findings"] if finding["severity"] == "error"]
        return result.returncode, host["status"], codes[:1]

    return examine


def test_a_healthy_host_has_no_error(doctor):
    assert doctor() == (0, "verified", [])


@pytest.mark.usefixtures("_root")
@pytest.mark.parametrize("fault", FAULTS)
def test_the_cause_comes_first(doctor, fault):
    assert doctor(fault) == (1, "failed", [FAULTS[fault]])
