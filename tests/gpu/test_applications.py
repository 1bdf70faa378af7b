"""Real applications compute on the GPU, from stacks that were given no version of CUDA.

ORT_GPU_TEST_WHISPER names a Whisper model in CTranslate2's format, with its tokenizer.json and a
speech.wav, in 16-bit mono, in which someone speaks of the weather.
"""

import os
import subprocess

import pytest

from tests.gpu.machine import Deployed

pytestmark = pytest.mark.gpu

LOADED = """
import re
maps = open("/proc/self/maps").read()
print(*set(re.findall(r"/\\S*/lib(?:cublas|cusolver|cusparse|nvrtc)\\.so\\S*", maps)))
"""

CUPY = """
import cupy, cupyx.scipy.sparse, numpy
matrix = numpy.random.default_rng(0).random((64, 64)) + 64 * numpy.eye(64)
on_gpu = cupy.asarray(matrix)
halved = cupy.ElementwiseKernel("float16 x", "float16 y", "y = x / 2", "halved")  # needs headers
pairs = [
    (halved(cupy.arange(8, dtype="float16")), numpy.arange(8) / 2),
    ((on_gpu * 2 + 1).sum(), (matrix * 2 + 1).sum()),
    (on_gpu @ on_gpu, matrix @ matrix),
    (cupy.linalg.inv(on_gpu), numpy.linalg.inv(matrix)),
    (cupy.fft.fft(on_gpu), numpy.fft.fft(matrix)),
    (cupyx.scipy.sparse.csr_matrix(on_gpu) @ on_gpu[0], matrix @ matrix[0]),
]
for found, expected in pairs:
    numpy.testing.assert_allclose(found.get(), expected, rtol=1e-6, atol=1e-9)
assert 0.4 < float(cupy.random.random(10_000).mean()) < 0.6
"""

WHISPER = """
import sys, wave, faster_whisper, numpy
with wave.open(sys.argv[1] + "/speech.wav") as file:
    samples = numpy.frombuffer(file.readframes(file.getnframes()), "int16") / 32768
    moments = numpy.arange(0, len(samples), file.getframerate() / 16000)
speech = numpy.interp(moments, numpy.arange(len(samples)), samples).astype("float32")
model = faster_whisper.WhisperModel(sys.argv[1], device="cuda", compute_type="float16")
# The filter for silence runs on ONNX Runtime, in the same process.
segments, _ = model.transcribe(speech, language="en", vad_filter=True)
heard = " ".join(segment.text for segment in segments)
assert model.model.device == "cuda" and "weather" in heard.lower(), heard
"""


def computed(folder, requirement, program, *arguments):
    """Deploy a requirement, run a program in the stack, and name the CUDA libraries it loaded."""
    stack = Deployed(folder, "wheels")
    assert stack.pyinfra("deploys/ort_gpu.py", ort_requirements=[requirement]).returncode == 0
    command = [stack.current / "bin/python", "-c", program + LOADED, *arguments]
    bare = {"HOME": str(folder), "PATH": "/usr/bin:/bin"}
    bare |= {
        k: v for k, v in os.environ.items() if k in ("LD_LIBRARY_PATH", "CUDA_VISIBLE_DEVICES")
    }
    result = subprocess.run(command, env=bare, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    loaded = result.stdout.splitlines()[-1].split()
    named = {os.path.realpath(path): name for name, path in stack.manifest["libraries"].items()}
    assert set(loaded) <= set(named)
    again = stack.pyinfra("deploys/ort_gpu.py", ort_requirements=[requirement])
    assert (again.returncode, stack.manifest["generation"]) == (0, 1)
    return {named[path] for path in loaded}


def test_cupy_compiles_kernels_and_uses_the_further_libraries(tmp_path):
    loaded = computed(tmp_path, "cupy-cuda12x", CUPY)
    assert loaded == {"libcublas.so.12", "libcusolver.so.11", "libcusparse.so.12", "libnvrtc.so.12"}


def test_faster_whisper_transcribes(tmp_path):
    if not (model := os.environ.get("ORT_GPU_TEST_WHISPER")):
        pytest.skip("ORT_GPU_TEST_WHISPER names no model")
    assert "libcublas.so.12" in computed(
        tmp_path, "faster-whisper", WHISPER, os.path.abspath(model)
    )
