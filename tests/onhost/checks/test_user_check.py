"""`ort_check` with the real GPU wheel, on a host whose GPU it cannot reach."""

import shlex

import pytest

from pyinfra_ort_gpu.onhost.checks.verdict import check_has_failed

pytestmark = pytest.mark.network
CPU = "CPUExecutionProvider"


@pytest.fixture
def check(generation, sent, monkeypatch):
    launcher = generation.folder / "bin/ort-run"
    launcher.write_text('#!/bin/sh\nexec "$@"\n')
    launcher.chmod(0o755)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.chdir(generation.folder)

    def check(program, gpus=("a GPU",), shared=False, **more):
        command = shlex.join(map(str, generation.command(program)))
        checks = {"command": command, "gpus": list(gpus), "patience": 60, **more}
        run = sent("checks.user_check").run_user_check
        return run(str(generation.folder), "web", checks, shared)

    return check


@pytest.mark.parametrize(
    ("program", "options", "codes"),
    [
        ("run(make(CUDA))", {"cpu_allowed": True}, ["cpu-fallback"]),
        ("run(make(CPU))", {}, ["cpu-fallback"]),
        ("run(make(CPU))", {"cpu_allowed": True}, []),
        ("run(make(CPU)); sys.exit(3)", {}, ["check-failed"]),
    ],
)
def test_where_it_computed_decides(check, program, options, codes):
    report, findings = check(program, **options)
    assert (report["gpu"], report["sessions"][0]["got"]) == (False, [CPU])
    assert [found["code"] for found in findings] == codes
    assert check_has_failed({"findings": findings}) == bool(codes)


def test_a_staged_stack_is_observed_but_not_judged_and_not_strict(check, generation):
    generation.add_hooks(strict=True)
    report, findings = check("run(make(CUDA))", gpus=[])
    assert (report["sessions"][0]["asked"], findings) == (["CUDAExecutionProvider"], [])


def test_a_fallback_for_want_of_memory_beside_other_work_means_busy(check):
    program = "print('CUDA failure 2: out of memory'); make(CUDA)"
    assert [found["code"] for found in check(program, shared=True)[1]] == ["gpu-busy"]
