"""The command on this machine, with interpreters that cannot be examined or are empty."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from uv import find_uv_bin

from pyinfra_ort_gpu.onhost.checks.models import CONV


def doctor(folder, *arguments):
    command = [Path(sys.executable).with_name("ort-gpu"), "doctor", *arguments]
    variables = {k: v for k, v in os.environ.items() if k not in ("VIRTUAL_ENV", "CONDA_PREFIX")}
    return subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)


@pytest.mark.parametrize("content", [None, "#!/bin/sh\necho not Python\n", "\x7fELF and no more"])
def test_what_is_no_interpreter_is_a_finding(tmp_path, content):
    if content:
        (tmp_path / "python").write_text(content)
        (tmp_path / "python").chmod(0o755)
    result = doctor(tmp_path, "--python", "./python", "--json")
    (host,) = json.loads(result.stdout)["hosts"]
    assert (result.returncode, host["name"], host["status"]) == (1, "@local", "failed")
    assert host["environments"][0]["findings"][0]["code"] == "python-unavailable"


def test_an_environment_may_be_named_by_its_folder(tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    result = doctor(tmp_path, "--python", "env")
    assert result.returncode == 1
    assert f"[not-installed] {tmp_path}/env/bin/python has no ONNX Runtime." in result.stdout


PROGRAM = """import onnxruntime
onnxruntime.InferenceSession("a.onnx", providers=["CUDAExecutionProvider"])
onnxruntime.InferenceSession("b.onnx", providers=["CPUExecutionProvider"])
"""


@pytest.mark.network
def test_check_says_where_each_model_of_a_program_ran_and_why(tmp_path):
    venv.create(tmp_path / ".venv", symlinks=True)
    install = [find_uv_bin(), "pip", "install", "-q", "-p", tmp_path / ".venv", "onnxruntime"]
    subprocess.run(install, check=True)
    (tmp_path / "app.py").write_text(PROGRAM)
    for name in ("a.onnx", "b.onnx"):
        (tmp_path / name).write_bytes(CONV.encode())

    result = doctor(tmp_path, "--check", "python app.py")
    said = " ".join(result.stdout.split())
    assert result.returncode == 1
    assert "Examined the project's .venv." in said
    assert "[cpu-wheel-shadow]" in said
    assert "app.py:2 It asked for CUDA. Specified provider 'CUDAExecutionProvider' is not" in said
    assert "b.onnx: CPU, made at" in said
    assert "app.py:3 It did not ask for the GPU" in said

    command = ".venv/bin/python app.py && exit 3"
    result = doctor(tmp_path, "--check", command, "--json", "--data", "ort_require_gpu=false")
    (host,) = json.loads(result.stdout)["hosts"]
    (check,) = host["checks"]
    assert (host["chosen"], check["gpu"]) == ("command", False)
    assert [session["model"] for session in check["sessions"]] == ["a.onnx", "b.onnx"]
    assert check["findings"][-1]["message"].startswith("The command ended with 3.")


@pytest.mark.parametrize(
    "arguments",
    [
        ["missing.py"],
        ["--python", ""],
        ["@local", "--fix"],
        ["--check", " "],
        ["-y"],
        ["--data", "ort_x=1"],
    ],
)
def test_bad_input_exits_2(tmp_path, arguments):
    result = doctor(tmp_path, *arguments)
    assert result.returncode == 2
    assert "Traceback" not in result.stderr
