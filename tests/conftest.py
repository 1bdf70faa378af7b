"""The lab's fixtures, and the rules for tests that need the lab or a GPU."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import settings

from lab import Lab, unavailable
from lab.summary import UNWRAPPED
from pyinfra_ort_gpu.remote.agent import Agent
from pyinfra_ort_gpu.support.once import Memo

settings.register_profile("repeatable", derandomize=True, database=None, deadline=None)
settings.load_profile("repeatable")

LAB_TESTS = Path(__file__).parent / "lab"
lab_unavailable = functools.cache(unavailable)


@functools.cache
def has_gpu():
    if not shutil.which("nvidia-smi"):
        return False
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60)
    return listing.returncode == 0 and "GPU " in listing.stdout


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        # A file's tests share their hosts, and all GPU tests the one GPU, which some of them fill.
        group = "gpu" if item.get_closest_marker("gpu") else item.nodeid.partition(".py")[0]
        item.add_marker(pytest.mark.xdist_group(group))
        if LAB_TESTS in item.path.parents or "lab" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.lab)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("this machine has no NVIDIA GPU")
    if item.get_closest_marker("slow") and not os.environ.get("ORT_GPU_TEST_SLOW"):
        pytest.skip("it is slow, and ORT_GPU_TEST_SLOW is not set")
    if item.get_closest_marker("vm") and not os.environ.get("ORT_GPU_TEST_VM"):
        pytest.skip("it boots a virtual machine, and ORT_GPU_TEST_VM is not set")
    if item.get_closest_marker("lab") and (reason := lab_unavailable()):
        if os.environ.get("CI"):
            pytest.fail(f"{reason}, and CI may not skip it", pytrace=False)
        pytest.skip(reason)
    # The bench's stand-in runs a host's tasks on this machine, and the lab's change the system.
    if item.get_closest_marker("lab") and Agent.call.__module__ != Agent.__module__:
        pytest.fail("an earlier test has left its stand-in for Agent.call", pytrace=False)


@pytest.fixture(autouse=True)
def _one_run():
    """A test is one run, within which hosts share their work."""
    with Memo().active():
        yield


@pytest.fixture(autouse=True)
def _unwrapped_output(monkeypatch):
    """Where a message is wrapped must not depend on the terminal that the tests run in."""
    monkeypatch.setenv("COLUMNS", UNWRAPPED["COLUMNS"])


@pytest.fixture(scope="session")
def lab():
    with Lab() as running:
        yield running


@pytest.fixture(autouse=True)
def _lab_scope(request):
    """Remove what a test or its function-scoped fixtures started. Wider fixtures come first."""
    if "lab" not in request.fixturenames:
        yield
        return
    with request.getfixturevalue("lab").scope():
        yield
