"""Deploys to this machine's own GPU, in a temporary prefix.

ORT_GPU_TEST_INDEX names a folder of wheels, for a machine without a network. Libraries are only
ever broken in a private mount namespace, so those tests need root.
"""

import os

import pytest

from tests.gpu.machine import Deployed


@pytest.fixture(scope="session")
def deployed(tmp_path_factory):
    """A function that gives the stack from a CUDA source, deployed on first use."""
    stacks = {}

    def get(source):
        if source not in stacks:
            stacks[source] = stack = Deployed(tmp_path_factory.mktemp(source), source)
            stack.first_run = stack.pyinfra("deploys/ort_gpu.py")
        if "cuda-unavailable" in stacks[source].first_run.stderr:
            pytest.skip("this machine has no CUDA toolkit that fits")
        return stacks[source]

    return get


@pytest.fixture
def _root():
    if os.geteuid() != 0:
        pytest.skip("a private mount namespace needs root")
