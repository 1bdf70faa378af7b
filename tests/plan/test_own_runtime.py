"""A package with its own copy of ONNX Runtime is told by its binaries, in a plan and by doctor."""

import subprocess
import sys
import zipfile
from dataclasses import replace

import pytest

from lab.wheels import build
from pyinfra_ort_gpu.model.manifest import manifest_from_json, manifest_to_json
from pyinfra_ort_gpu.onhost.doctor import packages
from pyinfra_ort_gpu.status.stacks import managed_stack
from tests.doctor.scene import Scene
from tests.plan.locks.test_locks import lock_for
from tests.plan.shelf import LINUX, Shelf, binary, deployed, linux

RUNTIME = binary(opens=["Session successfully initialized.", "CPUExecutionProvider"])
CALLER = binary("libonnxruntime.so.1", opens=["CPUExecutionProvider"])
WITH_CUDA = {
    "x/libonnxruntime.so": RUNTIME,
    "x/libonnxruntime_providers_shared.so": binary(),
    "x/libonnxruntime_providers_cuda.so": binary(sass=[90], ptx=[60]),
}
ONLY_CPU = ("warning", "can run only on the CPU")
CASES = {
    "renamed": ({"x.libs/libonnxruntime-9a682863.so.1.14.1": RUNTIME, "x/x.so": CALLER}, ONLY_CPU),
    "static": ({"x/_core.abi3.so": RUNTIME}, ONLY_CPU),
    "cuda": (WITH_CUDA, ("info", "has providers for the GPU (cuda)")),
    "other": (
        {"x/a.so": RUNTIME, "x/libonnxruntime_providers_openvino.so": binary()},
        ("warning", "it has only: openvino"),
    ),
    "caller": ({"x/libonnxruntime-genai.so": CALLER, "x/empty.so": b""}, None),
}


@pytest.mark.parametrize(("files", "expected"), CASES.values(), ids=CASES)
def test_the_plan_and_doctor_say_the_same(tmp_path, files, expected):
    shelf = Shelf(tmp_path / "index")
    wheel = build(shelf.folder, "x", "1", files, tag=f"py3-none-{LINUX}")
    plan = shelf.plan(["x"])
    assert plan.action == "install"
    planned = [finding for finding in plan.findings if finding.code == "own-runtime"]

    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    scene = Scene()
    scene.distributions += packages.distributions([str(tmp_path / "site")], fully=False)
    scene.codes()
    assert list(scene.findings) == planned
    assert len(planned) == bool(expected)
    for finding in planned:
        assert finding.severity == expected[0]
        assert finding.message.startswith("x 1 carries its own copy")
        assert expected[1] in finding.message


def test_a_repeat_and_a_lock_say_it_without_reading_the_wheel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shelf = Shelf(tmp_path / "index")
    wheel = shelf.add("x", "1", RUNTIME)
    first = shelf.plan(["x"])
    assert [finding.code for finding in first.findings] == ["own-runtime"]
    stored = manifest_to_json("default", first.spec, first.lock) | {"generation": 1}
    host = deployed(linux(), replace(first, lock=manifest_from_json(stored).lock))
    repeat = shelf.plan(["x"], host)
    assert (repeat.action, repeat.findings) == ("keep", first.findings)
    settings = shelf.settings(["x"])
    status = managed_stack(host, settings.chosen[0], settings, usable=True)
    assert "own-runtime" not in [finding.code for finding in status.findings]

    lock_for(shelf, host, ["x"])
    wheel.write_bytes(b"")
    locked = shelf.plan(["x"])
    assert (bool(locked.lock_file), locked.findings) == (True, first.findings)


@pytest.mark.slow
def test_real_packages(tmp_path):
    carriers = ["sherpa-onnx-core", "piper-phonemize"]
    callers = ["sherpa-onnx", "piper-tts", "faster-whisper", "ctranslate2", "onnxruntime"]
    callers += ["onnxruntime-genai", "onnxruntime-extensions"]
    install = [sys.executable, "-m", "uv", "pip", "install", "--no-deps", "--target", tmp_path]
    subprocess.run([*install, "--python-version", "3.11", *carriers, *callers], check=True)
    found = {
        each["name"]: each["own_ort"] for each in packages.distributions([str(tmp_path)], False)
    }
    assert found == {name: ["cpu"] if name in carriers else [] for name in carriers + callers}
