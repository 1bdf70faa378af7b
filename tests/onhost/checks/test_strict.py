"""`ort_strict` makes a fallback raise, and costs nothing when it is off."""

import pytest

pytestmark = pytest.mark.network


@pytest.mark.parametrize(
    ("setting", "variable", "raises"),
    [(True, "", True), (True, "0", False), (False, "1", True), (False, "", False)],
)
def test_the_variable_overrules_the_setting(generation, setting, variable, raises):
    generation.add_hooks(strict=setting)
    text = "print([name for name in sys.modules if '_ort_gpu' in name]); make(CPU); make(CUDA)"
    result = generation.run(generation.command(text, "-I"), ORT_GPU_STRICT=variable)
    assert result.returncode == raises
    assert ("CpuFallbackError: The session for conv.onnx" in result.stderr) == raises
    assert result.stdout.startswith("[]") == (not raises)


def test_the_error_gives_the_cause_and_is_still_observed(generation):
    text = "try: make(CUDA)\nexcept RuntimeError as error: print(error)"
    result = generation.observe(generation.command(text), ORT_GPU_STRICT="1")
    assert any(why in result.stdout for why in ("cannot open shared object", "CUDA failure"))
    assert "fell back to the CPU" in result.findings[0]["message"]


def test_a_failed_run_raises_and_the_session_keeps_its_providers(generation):
    text = """
lose_gpu_in_run(); session = make(CUDA, CPU)
try: run(session)
except RuntimeError as error: print("raised", repr(error), session.get_providers()[0])
session.set_providers([CPU]); run(session)
"""
    result = generation.run(generation.command(text), ORT_GPU_STRICT="1")
    last = result.stdout.splitlines()[-1]
    assert result.returncode == 0, result.stderr
    assert last.startswith("raised CpuFallbackError")
    assert "CUDA failure 719" in last
    assert last.endswith(" CUDAExecutionProvider")


def test_another_value_of_the_variable_is_refused(generation):
    result = generation.run(generation.command("make(CPU)"), ORT_GPU_STRICT="no")
    assert "ORT_GPU_STRICT is 'no', but must be 0 or 1" in result.stderr
