"""Real environments with ONNX Runtime's wheels, and the observer as a host runs it."""

import importlib
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from uv import find_uv_bin

from pyinfra_ort_gpu.onhost.agent import boot
from pyinfra_ort_gpu.onhost.checks.account import judge
from pyinfra_ort_gpu.onhost.checks.models import CONV
from pyinfra_ort_gpu.remote.code import packed_code

PRELUDE = """\
import os, sys, numpy, onnxruntime as ort
CUDA, CPU, TRT = "CUDAExecutionProvider", "CPUExecutionProvider", "TensorrtExecutionProvider"
def make(*providers): return ort.InferenceSession("conv.onnx", providers=providers)
def run(s): return s.run(None, {i.name: numpy.ones(i.shape, "f") for i in s.get_inputs()})
def lose_gpu_in_run():
    '''Make the native session claim CUDA and fail in `run`, under ORT's real Python code.'''
    native = ort.capi._pybind_state
    class Failing(native.InferenceSession):
        def initialize_session(self, providers, *_):
            self.claimed = providers
            super().initialize_session([CPU], [{}], set())
        def get_providers(self): return self.claimed
        def run(self, *arguments):
            if CUDA in self.claimed: raise native.EPFail("CUDA failure 719: launch failure")
            return super().run(*arguments)
    native.InferenceSession = Failing
"""


@pytest.fixture(scope="session")
def sent():
    """Import a module of `onhost` from the text that is sent, which it copies its hooks from."""
    importer = boot.Importer(packed_code("onhost.checks.user_check"))
    sys.meta_path.append(importer)
    yield lambda name: importlib.import_module(f"{boot.ROOT}.onhost.{name}")
    sys.meta_path.remove(importer)


@dataclass
class Environment:
    folder: Path
    sent: object

    @property
    def site(self):
        return next(self.folder.glob("lib/python3*/site-packages"))

    def add_hooks(self, strict):
        for name, text in self.sent("checks.startup").generation_files(strict).items():
            (self.site / name).write_text(text)

    def command(self, program, *flags):
        (self.folder / "app.py").write_text(PRELUDE + program)
        return [self.folder / "bin/python", *flags, "app.py"]

    def run(self, command, **variables):
        variables = {**os.environ, "CUDA_VISIBLE_DEVICES": "", **variables}
        return subprocess.run(
            command, cwd=self.folder, env=variables, capture_output=True, text=True, timeout=120
        )

    def observe(self, command, **variables):
        """Return the command's result, with `observation`, `report` and `findings` added."""
        with self.sent("checks.observer").Observer() as observer:
            result = self.run(command, **observer.variables, **variables)
        result.observation = observer.observation
        result.report, result.findings = judge(result.observation, result.stderr, "ort_check", True)
        return result


def make_environment(folder, wheel, sent):
    uv = find_uv_bin()
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, folder], check=True)
    subprocess.run([uv, "pip", "install", "-q", "--python", folder, wheel], check=True)
    (folder / "conv.onnx").write_bytes(CONV.encode())
    return Environment(folder, sent)


@pytest.fixture(scope="session")
def foreign(tmp_path_factory, sent):
    """An environment that is not ours, with the CPU wheel."""
    return make_environment(tmp_path_factory.mktemp("foreign"), "onnxruntime", sent)


@pytest.fixture(scope="session")
def _gpu_wheel(tmp_path_factory, sent):
    return make_environment(tmp_path_factory.mktemp("generation"), "onnxruntime-gpu", sent)


@pytest.fixture
def generation(_gpu_wheel):
    """An environment with a generation's hooks and the GPU wheel, which is shown no GPU."""
    _gpu_wheel.add_hooks(strict=False)
    return _gpu_wheel
