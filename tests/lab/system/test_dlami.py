"""A host like AWS's Deep Learning AMI, whose logins put a toolkit and its cuDNN on the path."""

import shlex

import pytest

from lab import dlami
from lab.cache import tool
from tests.lab.stacks import CURRENT, deploy, succeeded
from tests.lab.systems import DEPLOY, settings, state

pytestmark = pytest.mark.network

# Has cuDNN open its parts, then prints each of NVIDIA's libraries that the process holds.
LOADED = r"""
import ctypes, re
for name in "libcudart.so.12", "libcublas.so.12":
    ctypes.CDLL(name)
ctypes.CDLL("libcudnn.so.9").cudnnCreate(None)
print(*re.findall(r"/\S*/lib(?:cu|nv)\S*", open("/proc/self/maps").read()))
"""


@pytest.fixture
def ami(lab):
    return dlami.lay_out(lab.start("ami"))


def folders(host, python):
    """Where the libraries come from when the host's user runs this Python over SSH."""
    paths = tool(*host.ssh("deploy"), shlex.join([python, "-c", LOADED])).split()
    return {path.rpartition("/")[0] for path in paths}


@pytest.mark.parametrize("source", [pytest.param(None, marks=pytest.mark.slow), "existing"])
def test_root_reuses_the_toolkit_with_a_cudnn_for_that_cuda(lab, ami, source):
    data = settings(lab, lab.cuda_repository("ubuntu-24.04", "12.8")) | {"ort_version": "1.26.0"}
    data |= {"ort_cuda_source": source} if source else {}
    before = state(ami)
    succeeded(lab.pyinfra(ami, DEPLOY, data=data, user="deploy", sudo=True))
    assert state(ami) == before
    wheel = "/opt/ort-gpu/default/generations/1/lib/python3.11/site-packages/nvidia/cudnn/lib"
    assert folders(ami, f"{CURRENT}/bin/python") == {
        f"{dlami.DEFAULT}/lib" if source else wheel,
        f"{dlami.DEFAULT}/targets/x86_64-linux/lib",
    }


@pytest.mark.slow
def test_a_users_stack_from_wheels_takes_nothing_from_the_logins_path(lab, ami, index):
    assert all(folder.startswith(dlami.DEFAULT) for folder in folders(ami, "/usr/bin/python3"))
    succeeded(deploy(lab, ami, index, options={"user": "deploy"}, version="1.26.0"))
    stack = "/home/deploy/.local/share/ort-gpu/default"
    found = folders(ami, f"{stack}/current/bin/python")
    assert found
    assert all(folder.startswith(f"{stack}/generations/1/") for folder in found)
