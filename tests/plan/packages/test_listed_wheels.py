"""Wheels from outside the index: which NumPy they get, and what follows when a link is dead."""

import importlib.metadata
import json
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest
from packaging.version import Version

from lab.wheels import build
from pyinfra_ort_gpu.build import cache as builds
from pyinfra_ort_gpu.catalog import store
from pyinfra_ort_gpu.catalog.measure.inspect import inspect_wheel
from pyinfra_ort_gpu.model.manifest import build_to_json, spec_from_json, spec_to_json
from pyinfra_ort_gpu.support import downloads
from tests.catalog.standins import CUDA_12, MODULE, PROVIDER
from tests.plan.hosts import described, errors, planned, versions
from tests.plan.shelf import binary, deployed, locked, said

ORIN = {"os_version": "22.04", "arch": "aarch64", "l4t": "36.4.3", "gpus": ["8.7"], "driver": None}
IMPORTS = {
    1: ["numpy.core._multiarray_umath"],
    2: ["numpy._core._multiarray_umath", "numpy.core._multiarray_umath"],
}


def for_arm(library):
    """Mark a library as aarch64 code. These are only read, never loaded."""
    return library[:18] + (183).to_bytes(2, "little") + library[20:]


def orin_wheel(folder, release, numpy):
    files = {
        PROVIDER: for_arm(binary(*CUDA_12, sass=(87,), isa=(8, 5))),
        MODULE: for_arm(binary(opens=IMPORTS[numpy])),
    }
    folder.mkdir(exist_ok=True)
    tag = "cp310-cp310-linux_aarch64"
    return build(folder, "onnxruntime-gpu", release, files, requires=["numpy"], tag=tag)


@pytest.fixture
def plan(shelf, tmp_path):
    """Plans for a Jetson Orin whose listed wheels come from the folder `mirror`."""
    build(shelf.folder, "uv", importlib.metadata.version("uv"), {})
    for release in ("1.26.4", "2.2.6"):
        build(shelf.folder, "numpy", release, {})
    (tmp_path / "mirror").mkdir()
    usual = {"cuda_source": "jetpack", "wheel_mirror": str(tmp_path / "mirror")}
    return lambda host=None, **more: shelf.plan([], host or described(**ORIN), **usual | more)


@pytest.mark.parametrize(
    ("release", "numpy", "gets"),
    [
        ("1.23.0", 1, "1.26.4"),
        ("1.23.0", 2, "2.2.6"),
        ("1.18.1", 1, "1.26.4"),
        ("1.18.1", 2, "2.2.6"),
    ],
)
def test_the_binary_decides_numpy_and_not_the_release(plan, tmp_path, release, numpy, gets):
    first = plan(wheel=str(orin_wheel(tmp_path, release, numpy)))
    assert locked(first)["numpy"] == gets
    assert spec_from_json(spec_to_json(first.spec)).wheel.build.numpy == numpy


def test_the_listed_wheel_that_needs_numpy_1_says_so_before_it_is_fetched():
    assert "It gets numpy<2" in said(planned(described(**ORIN), version="1.23"))


def test_what_was_recorded_without_numpy_is_measured_again_and_rebuilds_nothing(plan, tmp_path):
    wheel = orin_wheel(tmp_path, "1.23.0", 1)
    earlier = replace(inspect_wheel(wheel), unusual_numpy=None)
    saved = store.user_data() / "wheels" / f"{earlier.files[0].sha256}.json"
    saved.parent.mkdir(parents=True)
    saved.write_text(json.dumps(build_to_json(earlier)))
    first = plan(wheel=str(wheel))
    assert locked(first)["numpy"] == "1.26.4"

    spec = replace(first.spec, wheel=replace(first.spec.wheel, build=earlier))
    assert spec == first.spec
    assert "numpy" not in " ".join(spec_to_json(spec)["ort"]["build"])


def test_dead_links_lead_to_the_next_wheel(plan, tmp_path):
    """1.24.0 is not there, and 1.23.0 is another file than the listed one."""
    for release in ("1.23.0", "1.20.0"):
        orin_wheel(tmp_path / "mirror", release, 1)
    first = plan()
    assert (versions(first)[0], locked(first)["numpy"]) == ("1.20.0", "1.26.4")
    warned = [f.message[:26] for f in first.findings if f.code == "download-failed"]
    assert warned == ["ORT 1.24.0 was passed over", "ORT 1.23.0 was passed over"]
    assert not errors(first)


def test_a_busy_server_is_no_reason_for_an_older_release(plan, tmp_path, monkeypatch):
    class Mirror(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.send_error(503) if "1.24.0" in self.path else super().do_GET()

    monkeypatch.setattr(downloads, "PAUSES", ())
    orin_wheel(tmp_path / "mirror", "1.20.0", 1)
    with HTTPServer(("127.0.0.1", 0), partial(Mirror, directory=tmp_path / "mirror")) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        refused = plan(wheel_mirror=f"http://127.0.0.1:{server.server_port}")
        server.shutdown()
    assert errors(refused) == {"download-failed"}
    assert "HTTP 503" in said(refused)


def test_a_link_that_answers_with_a_web_page_is_dead(plan, tmp_path):
    orin_wheel(tmp_path / "mirror", "1.19.0", 1).write_text("<html>This link was removed.")
    orin_wheel(tmp_path / "mirror", "1.18.0", 1).write_text("")
    refused = plan(described(**ORIN | {"l4t": "36.3.0"}))
    assert errors(refused) == {"wheel-defect", "download-failed"}
    assert all("in ort_wheel_mirror" in finding.remedy for finding in refused.findings)
    assert all(f"onnxruntime_gpu-1.{minor}.0-" in said(refused) for minor in (17, 18, 19))


def test_a_dead_link_never_takes_a_host_back(plan, tmp_path):
    orin_wheel(tmp_path / "mirror", "1.20.0", 2)
    newest = planned(described(**ORIN))
    host = deployed(described(**ORIN), replace(newest, lock=plan().lock))
    assert errors(plan(host, upgrade=True)) == {"download-failed"}


def test_a_jetsons_build_avoids_the_numpy_that_crashes_there(shelf):
    for name in ("ninja", "packaging", "setuptools", "wheel"):
        build(shelf.folder, name, "1", {})
    offered = [("uv", importlib.metadata.version("uv")), ("cmake", "3.28.4")]
    for name, release in [*offered, ("numpy", "1.19.4"), ("numpy", "1.19.5")]:
        build(shelf.folder, name, release, {})
    nano = described(**ORIN | {"os_version": "18.04", "l4t": "32.7.4", "gpus": ["5.3"]})
    spec = planned(nano, build=True, c_api=True).spec
    assert (spec.wheel.source, spec.python.version) == ("build", Version("3.6"))
    tools = builds.build_tools(nano, spec, str(shelf.folder))
    assert {package.name: package.version for package in tools.packages}["numpy"] == "1.19.4"
