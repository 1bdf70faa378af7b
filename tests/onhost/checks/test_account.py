"""The rules by which observations pass, warn and fail."""

import pytest

from pyinfra_ort_gpu.onhost.checks import account
from pyinfra_ort_gpu.onhost.checks.session_hook import CPU, CUDA, TENSORRT


def session(asked, got, **others):
    usual = {"pid": 1, "model": "/m/a.onnx", "place": "app.py:3", "reason": "", "ran": True}
    return {**usual, "asked": asked, "got": got, "during_run": False, "replaced": False, **others}


def process(context, **others):
    usual = {"pid": 1, "command": "app", "reported": True, "loaded_runtime": True}
    signs = {"loaded_provider": False, "made_session": False, "context_before_sessions": False}
    return {**usual, **signs, "context": context, **others}


ON_GPU, ON_CPU = session([CUDA], [CUDA, CPU]), session([], [CPU], model="vad.onnx")
FELL_BACK = session([CUDA], [CPU], reason="CUDA failure 100")
IDLE = {**ON_GPU, "ran": False}
IN_C = {"reported": False, "loaded_provider": True}
# The sessions and processes; then whether the GPU computed, and the one finding if there is one.
CASES = {
    "on the GPU": ([ON_GPU], [process(True)], True, None),
    "no model": ([], [process(False)], False, None),
    "loaded and never run": ([IDLE], [process(True)], False, None),
    "a small model beside another library": ([ON_CPU], [process(True)], True, None),
    "beside another process": ([ON_CPU], [process(False), process(True, pid=2)], True, None),
    "compared with the CPU": ([{**ON_GPU, "replaced": True}, ON_CPU], [process(True)], True, None),
    "a second try": ([session([TENSORRT], []), ON_GPU], [process(True)], True, None),
    "C on the GPU": ([], [process(True, **IN_C)], True, None),
    "C on a Jetson": ([], [process(None, **IN_C)], False, None),
    "fell back": ([FELL_BACK], [process(False)], False, "error: CUDA failure 100"),
    "one of two fell back": ([ON_GPU, FELL_BACK], [process(True)], True, "error: fell back"),
    "caught the error": ([session([CUDA], []), ON_CPU], [process(False)], False, "error: fell"),
    "C fell back": ([], [process(False, **IN_C)], False, "error: never got it"),
    "C never asked": ([], [process(False, made_session=True)], False, "error: made a session"),
    "C beside the GPU": ([], [process(False, made_session=True), process(True, pid=2)], True, None),
    "C never asked on a Jetson": ([], [process(None, made_session=True)], False, None),
    "never asked": ([ON_CPU], [process(False)], False, "error: vad.onnx (made at app.py:3)"),
    "CPU first": ([session([CPU, CUDA], [CPU, CUDA])], [process(True)], False, "error: no work"),
    "moved": ([{**IDLE, "replaced": True}, ON_CPU], [process(True)], False, "error: did not ask"),
    "never asked on a Jetson": ([ON_CPU], [process(None)], False, "warning: cannot be seen"),
    "TensorRT gave way": (
        [session([TENSORRT, CUDA], [CUDA, CPU], reason="no libnvinfer")],
        [process(True)],
        True,
        "warning: no libnvinfer",
    ),
}


def judged(case, gpu_expected):
    sessions, processes = CASES[case][:2]
    observation = {"sessions": sessions, "processes": processes}
    return account.judge(observation, "", "ort_check", gpu_expected)


@pytest.mark.parametrize("case", CASES)
def test_the_verdict(case):
    gpu, expected = CASES[case][2:]
    report, findings = judged(case, gpu_expected=True)
    assert report["gpu"] == gpu
    assert ("proves nothing of the GPU" in account.summary(report)) == (not gpu)
    assert len(findings) == bool(expected)
    for found in findings:
        severity, _, words = expected.partition(": ")
        assert found["severity"] == severity
        assert words in found["message"]
        assert "\n" not in found["message"]  # a stored verdict keeps only the first line


def test_a_check_that_is_meant_for_the_cpu_may_stay_there_but_not_fall_back():
    assert judged("never asked", gpu_expected=False)[1] == []
    assert judged("fell back", gpu_expected=False)[1][0]["code"] == "cpu-fallback"


def test_many_sessions_make_a_short_account():
    sessions = [session([], [CPU], model=f"{number % 50}.onnx") for number in range(1000)]
    report, (found,) = account.judge({"sessions": sessions, "processes": []}, "", "It", True)
    assert len(report["sessions"]) == 50
    assert "4.onnx and 45 more (made at app.py:3)" in found["message"]
