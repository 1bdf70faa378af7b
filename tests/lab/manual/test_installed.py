"""The package, installed outside the checkout, runs the main job."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

from lab.lab import CHECKOUT
from lab.summary import summary_rows
from tests.lab.stacks import RELEASES

pytestmark = pytest.mark.network


@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_from_a_wheel_and_from_a_git_url(lab, tmp_path, origin):
    def run(*command, **options):
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, **options)
        assert result.returncode == 0, result.stderr
        return result.stderr

    uv, requirement = find_uv_bin(), f"git+{CHECKOUT.as_uri()}"
    if origin == "wheel":
        run(uv, "build", CHECKOUT, "--python", sys.executable, "--out-dir", "dist")
        (requirement,) = tmp_path.glob("dist/*.whl")
    run(uv, "venv", "--python", sys.executable, "tool")
    run(uv, "pip", "install", "--python", "tool", requirement)
    run("tool/bin/ort-gpu", "init")

    job = "deploys/ort_gpu.py" if origin == "wheel" else "pyinfra_ort_gpu.deploys.ort_gpu"
    host = lab.start("host")
    data = {"ort_require_gpu": False, "ort_index_url": str(lab.wheels.wheelhouse(*RELEASES))}
    inventory = lab.inventory(host, data, user="plain")
    output = run("tool/bin/pyinfra", "-y", inventory, job, env={"HOME": str(tmp_path)})
    assert summary_rows(output)[-1].split()[:3] == ["host", "default", "staged"]
