"""Reading what any wheel uses of CUDA."""

import hashlib

import pytest

from pyinfra_ort_gpu.catalog.measure import uses as module
from pyinfra_ort_gpu.catalog.measure.uses import wheel_uses
from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.model.stack import Artifact
from pyinfra_ort_gpu.model.wheels import Uses
from pyinfra_ort_gpu.support.once import Memo
from tests.catalog.standins import wheel
from tests.plan.shelf import binary


@pytest.fixture
def measured(server):
    def measure(data):
        url = server.add("/files/x-1-py3-none-any.whl", data)
        sha256 = hashlib.sha256(data).hexdigest()
        with Memo().active():
            return wheel_uses(Artifact("x", "1", "x.whl", sha256, len(data), url), url)

    return measure


def test_a_soname_of_two_majors_yields_to_a_telling_one(measured):
    found = measured(wheel({"a.so": binary("libcusolver.so.11"), "b.so": binary("libnvrtc.so.12")}))
    assert (found.majors, found.libraries) == ((12,), ("libcusolver", "libnvrtc"))


def test_what_is_linked_outranks_names_that_are_tried_in_turn(measured):
    tried = ["libcudart.so.12", "libcudart.so.13"]
    assert measured(wheel({"a.so": binary(opens=tried)})).majors == (12, 13)
    assert measured(wheel({"a.so": binary("libcublas.so.12", opens=tried)})).majors == (12,)


def test_a_bundled_library_is_not_needed_but_the_parts_of_cudnn_are(measured):
    members = {
        "x/a.so": binary(opens=["libnvjpeg.so.12"]),
        "x.libs/libnvjpeg.8dd2b5e6.so.12": binary(),
        "x.libs/libcudnn-463fd6d5.so.8.9.7": binary(),
        "x/script.so": b"INPUT(a.so)",
    }
    assert measured(wheel(members)) == Uses(cudnn=(8,))


def test_extras_tell_what_a_cuda_package_finds_by_itself(measured):
    extra = ["cuda-toolkit[cusparse]==12.*; extra == 'ctk'"]
    found = measured(wheel({"a.so": binary(sass=(90,))}, extra))
    assert (found.majors, found.libraries) == ((12,), ("libcusparse",))
    assert measured(wheel({"a.so": binary()}, extra)) == Uses()


def test_the_large_binaries_decide_the_gpus(measured):
    members = {
        "attention.so": binary(sass=(90,) * 50),
        "core.so": binary(sass=(70, 80) * 5),
        "side.so": binary(sass=(50,)),
    }
    assert measured(wheel(members)).sass == ("70", "80", "90")


def test_only_the_start_of_a_framework_is_fetched(measured, server, monkeypatch):
    monkeypatch.setattr(module, "_SAMPLED_FROM", 1 << 20)
    monkeypatch.setattr(module, "_CHUNK", 1 << 16)
    members = {"main.so": binary(sass=(70, 90)) + bytes(20 << 20)}
    found = measured(wheel(members, ["nvidia-cuda-runtime-cu12==12.8.90"]))
    assert (found.majors, found.sass) == ((12,), ("70", "90"))
    assert len(server.requests) < 8
    assert all(wanted for _, _, wanted in server.requests)


@pytest.mark.parametrize("ranges", [True, False])
def test_a_wheel_is_read_once_whatever_its_server_can_do(measured, server, ranges):
    server.ranges = ranges
    data = wheel({"weights": bytes(3 << 20), "a.so": binary("libcublas.so.13")})
    assert measured(data).majors == (13,)
    server.requests.clear()
    assert (measured(data).majors, server.requests) == ((13,), [])


def test_a_damaged_wheel_is_named(measured):
    with pytest.raises(FindingError, match=r"x\.whl cannot be unpacked"):
        measured(b"not a zip")
