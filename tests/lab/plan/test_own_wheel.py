"""Wheels that the index lacks: `ort_wheel`, and those of Microsoft's feeds."""

import hashlib

import pytest

from tests.catalog import standins
from tests.lab.build import sources
from tests.lab.stacks import deploy, findings, manifest, serves, succeeded

T4 = {"driver": "580.65.06", "gpus": ["7.5"]}


def wheel_for_cuda_12(folder, release, **more):
    provider = standins.library(needs=standins.CUDA_12, fatbin=standins.fatbin((75,)))
    path = sources.small_wheel(folder, release, provider, **more)
    return path, hashlib.sha256(path.read_bytes()).hexdigest()


def test_the_stack_is_resolved_around_what_the_wheel_really_needs(lab, host, index):
    """The index's 1.32.0 is for CUDA 13."""
    server = lab.serve()
    wheel, sha256 = wheel_for_cuda_12(server.folder, "1.32.0")
    wheel.rename(server.folder / "download")
    data = {"wheel": f"{server.url}/download#sha256={sha256}", "assume": T4}
    succeeded(deploy(lab, host, index, **data))
    installed = manifest(host)
    assert installed["cuda"]["version"].startswith("12.")
    assert sha256 in {package["sha256"] for package in installed["packages"]}
    assert serves(host) == "1.32.0"

    requests = len(server.requests)
    empty = {"env": {"ORT_GPU_CACHE": str(server.folder / "cache")}}
    succeeded(deploy(lab, host, index, options=empty, **data))
    assert (manifest(host)["generation"], len(server.requests)) == (1, requests)


def test_a_numpy_1_build_of_a_later_release_imports(lab, host, tmp_path):
    """As the wheel of 1.23.0 for JetPack 6 is. The index has both NumPy 1 and NumPy 2."""
    index = lab.serve(lab.wheels.wheelhouse("1.18.1", "1.26.0"))
    wheel, _ = wheel_for_cuda_12(tmp_path, "1.18.1", label="1.23.0")
    succeeded(deploy(lab, host, index, wheel=wheel, assume=T4))
    installed = {package["name"]: package["version"] for package in manifest(host)["packages"]}
    assert installed["numpy"].startswith("1.")
    assert serves(host) == "1.23.0"


@pytest.mark.parametrize(
    ("fault", "code"),
    [("other GPU", "no-kernel-image"), ("cut short", "wheel-defect"), ("hash", "download-failed")],
)
def test_a_wheel_that_cannot_serve_changes_nothing(lab, host, index, fault, code):
    server = lab.serve()
    name, content = standins.ort_wheel("1.32.0", "cp311", (90 if fault == "other GPU" else 75,))
    (server.folder / name).write_bytes(content[:-100] if fault == "cut short" else content)
    given = f"{server.url}/{name}#sha256={'0' * 64}" if fault == "hash" else server.folder / name
    assert findings(deploy(lab, host, index, wheel=given, assume=T4))[0] == code
    assert not host.exists("/opt/ort-gpu")


def test_a_feeds_wheel_is_pinned_and_beats_its_namesake_on_the_index(lab, host):
    index = lab.serve(lab.wheels.wheelhouse("1.18.1", "1.26.0"))
    feed = lab.serve()
    data = {"version": "1.18.1", "cuda": "12", "assume": T4, "wheel_mirror": feed.url}
    lacking = deploy(lab, host, index, **data)
    assert findings(lacking) == ["no-wheel"]
    assert "onnxruntime-cuda-12, or its mirror, lists no file" in lacking.output

    wheel, sha256 = wheel_for_cuda_12(feed.folder, "1.18.1")
    succeeded(deploy(lab, host, index, **data))
    ort = manifest(host)["ort"]
    assert (ort["origin"], ort["build"]["files"][0]["sha256"]) == (
        f"{feed.url}/{wheel.name}",
        sha256,
    )
    assert serves(host) == "1.18.1"

    requests = len(feed.requests)
    succeeded(deploy(lab, host, index, **data))
    assert (manifest(host)["generation"], len(feed.requests)) == (1, requests)
