"""A root file system that is built without a GPU, as an image's is, and then started on one."""

import os
from pathlib import Path

import pytest

from lab import real_gpu
from tests.lab.stacks import CURRENT, deploy, succeeded

pytestmark = [pytest.mark.gpu, pytest.mark.lab]

VERIFY = f"{CURRENT}/bin/ort-verify"


def test_it_passes_ort_verify_as_a_plain_user(lab):
    wheels = os.environ.get("ORT_GPU_TEST_INDEX")
    index = wheels and lab.serve(Path(wheels).absolute())
    builder = lab.start("builder")
    built = succeeded(deploy(lab, builder, index, assume={"driver": "580.65.06"}))
    assert "it serves GPUs of compute capability" in built.output
    builder.run("rm -r /opt/ort-gpu/.ort-gpu/*")
    refusal = builder.run(f"! {VERIFY} --quick", user="plain").stdout
    assert refusal.startswith("error [no-gpu]")

    container = real_gpu.start(lab, "container", builder.snapshot())
    assert container.run(f"{VERIFY} --quick", user="plain").stdout == ""
    assert "default  verified" in container.run(f"{VERIFY} --require-gpu", user="plain").stdout
    hidden = container.run(f"! CUDA_VISIBLE_DEVICES= {VERIFY} --quick", user="plain").stdout
    assert hidden.startswith("error [no-gpu]")
