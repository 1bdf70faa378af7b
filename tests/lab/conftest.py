"""Fixtures for tests on lab hosts."""

import pytest

from tests.lab.stacks import RELEASES, deploy, succeeded


@pytest.fixture
def host(lab):
    """A new Debian host. It replaces pytest-testinfra's `host`, which is this machine."""
    return lab.start("host")


@pytest.fixture
def index(lab):
    """Real onnxruntime-gpu wheels beside stand-ins for NVIDIA's."""
    return lab.serve(lab.wheels.wheelhouse(*RELEASES))


@pytest.fixture(scope="session")
def stack_image(lab):
    with lab.scope():
        host = lab.start("first")
        wheels = lab.wheels.wheelhouse(*RELEASES)
        succeeded(deploy(lab, host, index_url=str(wheels), version="1.26.0"))
        return host.snapshot()


@pytest.fixture
def serving(lab, stack_image):
    """A host whose stack `default` is release 1.26.0, generation 1."""
    return lab.start("host", image=stack_image, layered=True)
