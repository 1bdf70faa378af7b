"""Real programs are placed rightly, as a check and while they run, with CUDA 12 and 13 alike.

ORT_GPU_TEST_PIPER names a Piper voice: an .onnx file with its .onnx.json beside it.
"""

import json
import os
import shlex
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from pyinfra_ort_gpu.onhost.checks.models import CONV
from pyinfra_ort_gpu.onhost.watch.processes import running_processes
from tests.gpu.machine import Deployed
from tests.gpu.test_applications import WHISPER
from tests.gpu.test_c_api import compiled
from tests.metrics import samples

pytestmark = pytest.mark.gpu
CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
HIDDEN = "CUDA_VISIBLE_DEVICES="

RAPIDOCR = """
import sys, cv2, numpy, rapidocr
page = numpy.full((160, 640, 3), 255, "uint8")
cv2.putText(page, "Invoice 2024", (30, 100), cv2.FONT_HERSHEY_SIMPLEX, 2, (0, 0, 0), 4)
settings = {"EngineConfig.onnxruntime.use_cuda": True} if "cuda" in sys.argv else None
assert "2024" in "".join(rapidocr.RapidOCR(params=settings)(page).txts)
"""
PIPER = """
import sys, piper
voice = piper.PiperVoice.load(sys.argv[1], use_cuda=True)
assert sum(len(chunk.audio_int16_bytes) for chunk in voice.synthesize("It is raining.")) > 8000
"""
# Each argument is the short name of a provider.
CONVOLVE = """
import os, sys, numpy, onnxruntime
model = os.path.join(os.path.dirname(__file__), "conv.onnx")
providers = [name + "ExecutionProvider" for name in sys.argv[1:]]
session = onnxruntime.InferenceSession(model, providers=providers)
session.run(None, {each.name: numpy.ones(each.shape, "f") for each in session.get_inputs()})
"""
WAIT = "print('ready', flush=True); sys.stdin.read()"
PROGRAMS = {
    "ocr.py": RAPIDOCR,
    "speak.py": PIPER,
    "transcribe.py": WHISPER,
    "convolve.py": CONVOLVE,
    "serve.py": CONVOLVE + WAIT,
    "fork.py": f"{CONVOLVE}if os.fork(): os.wait()\nelse: {WAIT}; os._exit(0)",
}


class Application(Deployed):
    """A stack whose settings are in its inventory, with the programs above beside it."""

    def __init__(self, folder, **settings):
        super().__init__(folder, "wheels")
        self.settings = {
            "prefix": str(folder / "prefix"),
            "cuda_source": "wheels",
            "index_url": os.environ.get("ORT_GPU_TEST_INDEX"),
            "report": str(folder / "report.json"),
            **settings,
        }
        (folder / "conv.onnx").write_bytes(CONV.encode())
        for name, text in PROGRAMS.items():
            (folder / name).write_text(text)

    def deploy(self, **more):
        """Return the stack's part of the report, with `ok`, `findings` and the run's `output`."""
        data = {f"ort_{key}": value for key, value in (self.settings | more).items()}
        self.inventory.write_text(f"hosts = [('@local', {data!r})]\n")
        result = self.pyinfra("deploys/ort_gpu.py")
        (host,) = json.loads((self.folder / "report.json").read_text())["hosts"]
        assert host["ok"] == (result.returncode == 0)
        more = {"ok": host["ok"], "findings": host["findings"], "output": result.stderr}
        return host["stacks"][0] | more

    def check(self, command, **options):
        command = f"cd {shlex.quote(str(self.folder))}; {command}"
        return self.deploy(check={"command": command, **options})

    @contextmanager
    def started(self, command, wait=True):
        launcher = [self.current / "bin/ort-run", "env", *command.split()]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(launcher, cwd=self.folder, **pipes) as child:
            assert not wait or "ready\n" in child.stdout
            yield child

    def places(self):
        found = running_processes(self.settings["prefix"]).get("default", [])
        return {each["pid"]: each["gpu"] for each in found}


@pytest.fixture(scope="module", params=["12", "13"])
def stack(request, tmp_path_factory):
    stack = Application(
        tmp_path_factory.mktemp(f"observed-{request.param}"),
        cuda=request.param,
        requirements=["rapidocr", "piper-tts"],
        c_api=os.environ.get("ORT_GPU_TEST_HEADERS", True),
    )
    assert stack.deploy(check="true")["status"] == "verified"
    compiled(stack, Path(__file__).with_name("fall_back.c"))
    return stack


def fallback(result, severity="error"):
    """Return the message of the result's one `cpu-fallback` of this severity."""
    found = (each for each in result["findings"] if each["code"] == "cpu-fallback")
    (message,) = (each["message"] for each in found if each["severity"] == severity)
    return message


def first_providers(result):
    """Return each session's first provider, or None for one that could not be made."""
    return [next(iter(session["got"]), None) for session in result["check"]["sessions"]]


def test_rapidocr_as_it_comes_fails_and_with_cuda_passes(stack):
    # Asking for the GPU's name is not computing on it.
    plain = stack.check("nvidia-smi; python -I ocr.py")
    assert (plain["status"], plain["check"]["gpu"]) == ("failed", False)
    assert first_providers(plain) == [CPU] * 3
    assert "did not ask for CUDA" in fallback(plain)
    assert "/rapidocr/" in fallback(plain)
    assert stack.run("ort-gpu", "status", stack.inventory).returncode == 1

    on_gpu = stack.check("python ocr.py cuda")
    assert (on_gpu["status"], on_gpu["check"]["gpu"]) == ("verified", True)
    assert first_providers(on_gpu) == [CUDA] * 3
    assert stack.manifest["generation"] == 1


def test_a_check_that_falls_back_fails_with_the_reason(stack):
    result = stack.check(f"{HIDDEN} python convolve.py CUDA CPU")
    assert (result["status"], first_providers(result)) == ("failed", [CPU])
    assert "CUDA failure 100" in fallback(result)


def test_a_running_program_that_fell_back_is_an_error_everywhere(stack):
    assert stack.deploy()["ok"]
    metrics = stack.folder / "ort.prom"
    with (
        stack.started("python serve.py CUDA") as python,
        stack.started("./fall_back conv.onnx") as c,
        stack.started("python serve.py CPU") as never_asked,
    ):
        healthy = {python.pid: "gpu", c.pid: "gpu", never_asked.pid: "unknown"}
        assert stack.places() == healthy
        with (
            stack.started(f"{HIDDEN} python serve.py CUDA") as fallen,
            stack.started(f"{HIDDEN} ./fall_back conv.onnx") as fallen_c,
        ):
            results = [
                stack.run(stack.current / "bin/ort-verify", "--json", "--prometheus", metrics),
                stack.run("ort-gpu", "status", stack.inventory, "--json"),
                stack.run("ort-gpu", "doctor", stack.inventory, "--json"),
            ]
        assert stack.run("ort-gpu", "status", stack.inventory).returncode == 0

    assert [result.returncode for result in results] == [1, 1, 1]
    assert all("CUDA_VISIBLE_DEVICES=''" in result.stdout for result in results)
    verify, status, doctor = (json.loads(result.stdout) for result in results)
    expected = healthy | dict.fromkeys([fallen.pid, fallen_c.pid], "cpu-fallback")
    for shown in verify, status["hosts"][0]["stacks"][0], doctor["hosts"][0]["environments"][0]:
        assert {each["pid"]: each["gpu"] for each in shown["processes"]} == expected
    counts = samples(metrics.read_text())
    assert counts['ort_gpu_processes{stack="default",device="cpu-fallback"}'] == 2


def test_a_c_program_is_placed_as_a_check(stack):
    on_gpu = stack.check("./fall_back conv.onnx")
    assert (on_gpu["status"], on_gpu["check"]) == ("verified", {"gpu": True, "sessions": []})
    fallen = stack.check(f"{HIDDEN} ./fall_back conv.onnx")
    assert fallen["status"] == "failed"
    assert "fall_back asked" in fallback(fallen)
    assert "CUDA failure 100" in fallback(fallen)
    never_asked = stack.check("sleep 3 | ./fall_back conv.onnx cpu")
    assert never_asked["status"] == "failed"
    assert "fall_back made a session" in fallback(never_asked)


def test_a_forked_child_raises_no_alarm(stack):
    with stack.started("python fork.py CUDA") as parent:
        places = stack.places()
    assert places.pop(parent.pid) == "gpu"
    assert list(places.values()) in (["unknown"], ["gpu"])


def test_a_program_that_is_still_making_its_session_raises_no_alarm(stack):
    seen = set()
    for _ in range(3):
        with stack.started("python serve.py CUDA", wait=False) as child:
            deadline = time.monotonic() + 60
            place = None
            while place != "gpu":
                assert time.monotonic() < deadline
                place = stack.places().get(child.pid)
                seen.add(place)
            assert "ready\n" in child.stdout
    assert seen - {None} == {"unknown", "gpu"}


def test_piper_passes(stack):
    voice = os.environ.get("ORT_GPU_TEST_PIPER")
    if not voice:
        pytest.skip("ORT_GPU_TEST_PIPER names no voice")
    result = stack.check(f"python speak.py {shlex.quote(os.path.abspath(voice))}")
    assert (result["status"], result["check"]["gpu"]) == ("verified", True)
    assert first_providers(result) == [CUDA]


def test_tensorrt_may_give_way_to_cuda(stack):
    result = stack.check("python convolve.py Tensorrt CUDA CPU")
    if first_providers(result) == ["TensorrtExecutionProvider"]:
        pytest.skip("this machine's own TensorRT was loaded")
    assert (result["status"], first_providers(result)) == ("verified", [CUDA])
    assert "asked for TensorrtExecutionProvider" in fallback(result, "warning")


def test_a_check_that_is_meant_for_the_cpu_passes(stack):
    allowed = stack.check("python convolve.py CPU", gpu=False)
    assert (allowed["ok"], allowed["check"]["gpu"]) == (True, False)
    assert "proves nothing of the GPU" in allowed["output"]


def test_a_strict_program_raises_the_cause(stack):
    program = [stack.current / "bin/python", stack.folder / "convolve.py", "CUDA"]
    strict = os.environ | {"ORT_GPU_STRICT": "1"}
    assert subprocess.run(program, env=strict).returncode == 0
    hidden = strict | {"CUDA_VISIBLE_DEVICES": ""}
    raised = subprocess.run(program, env=hidden, capture_output=True, text=True)
    assert raised.returncode == 1
    assert "CUDA failure 100" in raised.stderr.rpartition("CpuFallbackError: ")[2]


def test_faster_whisper_passes_with_its_voice_detector_on_the_cpu(tmp_path):
    model = os.environ.get("ORT_GPU_TEST_WHISPER")
    if not model:
        pytest.skip("ORT_GPU_TEST_WHISPER names no model")
    stack = Application(tmp_path, requirements=["faster-whisper"])
    result = stack.check(f"python transcribe.py {shlex.quote(os.path.abspath(model))}")
    assert (result["status"], result["check"]["gpu"]) == ("verified", True)
    assert set(first_providers(result)) == {CPU}
    assert "ort_check computed on the GPU, with" in result["output"]
