"""An Arm server, under qemu-user, with the real aarch64 wheel."""

import pytest

from lab.cuda_packages import toolkit
from tests.lab.systems import DEPLOY, assert_unchanged, cached, packages, row

pytestmark = pytest.mark.network


@pytest.mark.slow
def test_a_gb200_image_gets_sbsa_packages_and_imports_the_real_wheel(lab):
    symbols = lab.wheels.imported_symbols("1.32.0", arch="aarch64")
    repository = lab.cuda_repository("ubuntu-24.04", "13.0", arch="aarch64", cudnn={}, releases=())
    repository.publish(*toolkit("13.0", repository.target, symbols=symbols))
    host = lab.start("gb200", "bookworm-arm64").become("ubuntu-24.04")
    data = {
        "ort_index_url": lab.serve(lab.wheels.wheelhouse("1.32.0", arch="aarch64")).index_url,
        "ort_repo_url": repository.base_url,
        "ort_repo_fingerprint": repository.fingerprint,
        "ort_require_gpu": False,
        "ort_assume": {"driver": "580.65.06", "gpus": ["10.0"]},
        "ort_verify": "changed",
    }

    result = lab.pyinfra(host, DEPLOY, data=data)
    assert result.returncode == 0, result
    assert "staged    ORT 1.32.0, Python 3.11, CUDA 13.0 (packages)" in row(result, host)
    assert "libcublas-13-0" in packages(host)
    assert not cached(host)
    current = "/opt/ort-gpu/default/current"
    assert (
        "/cuda-13.0/targets/sbsa-linux/" in host.run(f"realpath {current}/libs/libcublas.so").stdout
    )
    script = "import os, onnxruntime as o; print(os.uname()[4], o.get_available_providers()[0])"
    said = host.run(f"env -i {current}/bin/python -c '{script}'").stdout
    assert said == "aarch64 CUDAExecutionProvider\n"
    assert_unchanged(lab, [host], data)
