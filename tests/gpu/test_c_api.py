"""A C program on this machine's GPU.

ORT_GPU_TEST_HEADERS names a folder with onnxruntime_c_api.h, for a machine without a network.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

from pyinfra_ort_gpu.onhost.checks.c_session import PLACES
from pyinfra_ort_gpu.onhost.checks.models import CONV
from tests.gpu.machine import Deployed

pytestmark = pytest.mark.gpu


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    stack = Deployed(tmp_path_factory.mktemp("c-api"), "wheels")
    headers = os.environ.get("ORT_GPU_TEST_HEADERS", True)
    result = stack.pyinfra("deploys/ort_gpu.py", ort_c_api=headers)
    assert result.returncode == 0, result.stderr
    assert "verified" in result.stderr
    return stack


def compiled(stack, source):
    program = stack.folder / source.stem
    flags = [f"-I{stack.current}/include/onnxruntime", f"-L{stack.current}/libs", "-lonnxruntime"]
    subprocess.run(["cc", source, "-o", program, *flags], check=True)
    return program


def through_ort_run(stack, *command, **environment):
    launcher = stack.current / "bin/ort-run"
    return subprocess.run([launcher, *command], env=environment, capture_output=True, text=True)


def test_a_c_program_runs_on_the_gpu(stack):
    model = stack.folder / "conv.onnx"
    model.write_bytes(CONV.encode())
    program = compiled(stack, Path(__file__).with_name("convolve.c"))
    result = through_ort_run(stack, program, model)
    release = stack.manifest["ort"]["version"]
    assert (result.returncode, result.stdout) == (0, f"{release} 7200 27.00 27.00\n"), result.stderr

    without_gpu = through_ort_run(stack, program, model, CUDA_VISIBLE_DEVICES="")
    assert without_gpu.returncode != 0
    assert not without_gpu.stdout


def test_a_program_keeps_the_gpu_after_an_upgrade_that_prunes_its_generation(tmp_path):
    """The upgrade also goes from CUDA 12 to 13, where the driver allows that."""
    stack = Deployed(tmp_path, "wheels")
    data = {"ort_c_api": os.environ.get("ORT_GPU_TEST_HEADERS", True), "ort_keep": 1}
    assert stack.pyinfra("deploys/ort_gpu.py", ort_version="1.26.0", **data).returncode == 0
    first = stack.current.resolve()
    model = tmp_path / "conv.onnx"
    model.write_bytes(CONV.encode())
    description = (first / "lib/pkgconfig/libonnxruntime.pc").read_text()
    libs = re.search("^Libs: (.*)", description, re.M)[1].replace("${prefix}", str(first))
    source = Path(__file__).with_name("convolve.c")
    flags = [f"-I{first}/include/onnxruntime", *libs.split()]
    subprocess.run(["cc", source, "-o", tmp_path / "convolve", *flags], check=True)

    def computed():
        command = [tmp_path / "convolve", model]
        result = subprocess.run(command, env={}, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    assert computed() == "1.26.0 7200 27.00 27.00\n"
    assert stack.pyinfra("deploys/ort_gpu.py", ort_version=">1.26.0", **data).returncode == 0
    assert not first.exists()
    assert computed() == f"{stack.manifest['ort']['version']} 7200 27.00 27.00\n"


def test_the_probe_knows_where_the_header_puts_each_function(stack):
    checks = "".join(
        f'_Static_assert(offsetof(OrtApi, {name}) == {place} * sizeof(void *), "{name}");\n'
        for name, place in PLACES.items()
    )
    source = stack.folder / "places.c"
    source.write_text(
        f"#include <stddef.h>\n#include <onnxruntime_c_api.h>\n{checks}int main() {{}}"
    )
    assert through_ort_run(stack, compiled(stack, source)).returncode == 0
