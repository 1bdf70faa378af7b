"""A real Debian 11, with glibc 2.31 and Python 3.9, and the real wheels from the real index."""

import os

import pytest

from tests.lab.stacks import CURRENT, STAGING, deploy, manifest, serves, succeeded

pytestmark = [pytest.mark.slow, pytest.mark.network]

PYTHON36 = os.environ.get("ORT_GPU_TEST_PYTHON36")


@pytest.fixture(params=["alone", "beside Python 3.6"])
def old(request, lab):
    """Where there is a Python 3.6 too, as on RHEL 8, it runs the code that is sent to the host."""
    if request.param == "alone":
        yield lab.start("old", "bullseye")
        return
    if not PYTHON36:
        pytest.skip("ORT_GPU_TEST_PYTHON36 names no installation of Python 3.6")
    host = lab.start("old", "bullseye", binds={"/opt/python": PYTHON36})
    wrapper = '#!/bin/sh\necho "$@" >>/run/calls\nexec /opt/python/bin/python3.6 "$@"\n'
    host.write("/usr/bin/python3.6", wrapper, 0o755)
    yield host
    assert "onhost.agent.channel" in host.read("/run/calls")


def test_the_life_of_a_stack(lab, old):
    def run(job="ort_gpu", **more):
        succeeded(deploy(lab, old, job=job, options={"timeout": 1800}, **more))

    run(version="1.19.0")
    assert manifest(old)["python"]["version"] == "3.9"
    assert serves(old, user="plain") == "1.19.0"

    run(upgrade=True, requirements=["six"], check="python -c 'import six'")
    assert serves(old) == "1.19.2"
    old.run(f"{CURRENT}/bin/ort-verify")

    run("rollback")
    assert serves(old) == "1.19.0"
    run("verify")
    for command in ("status", "history", "doctor"):
        succeeded(lab.ort_gpu(command, lab.inventory(old, STAGING)))

    run("remove")
    assert not old.exists("/opt/ort-gpu/default")
