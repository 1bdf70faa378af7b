"""A third-party project with no settings, from its folder to the GPU in two commands."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu

ORT_GPU = Path(sys.executable).with_name("ort-gpu")
READ = """
import cv2, numpy, rapidocr
page = numpy.full((160, 640, 3), 255, "uint8")
cv2.putText(page, "Invoice 2024", (30, 100), cv2.FONT_HERSHEY_SIMPLEX, 2, (0, 0, 0), 4)
reader = rapidocr.RapidOCR(params={"EngineConfig.onnxruntime.use_cuda": True})
assert "2024" in "".join(reader(page).txts)
print(reader.text_det.session.session.get_providers()[0])
"""


def test_a_project_that_asks_for_the_cpu_package_reads_on_the_gpu(tmp_path):
    """Its table only keeps the test out of this machine's own prefix, and off the network."""
    project = tmp_path / "reader"
    project.mkdir()
    (project / "requirements.txt").write_text("rapidocr\nonnxruntime\n")
    (project / "read.py").write_text(READ)
    table = f'[tool.ort-gpu]\nprefix = "{tmp_path}/prefix"\n'
    if "ORT_GPU_TEST_INDEX" in os.environ:
        table += f'index-url = "{os.path.abspath(os.environ["ORT_GPU_TEST_INDEX"])}"\n'
    (project / "pyproject.toml").write_text(table)

    def ort_gpu(*words):
        result = subprocess.run([ORT_GPU, *words], cwd=project, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    deployed = ort_gpu("deploy", "-y")
    assert ("verified" in deployed, "(wheels)" in deployed) == (True, True)
    assert ort_gpu("run", "read.py").split()[-1] == "CUDAExecutionProvider"
