"""Fixtures for tests on lab hosts."""

import hashlib
import json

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


@pytest.fixture
def python_mirror(lab, host, tmp_path):
    """Debian's CPython, packed and listed as uv's standalone ones are."""
    pack = "tar -C /usr --transform 's,^,python/,S' --exclude __pycache__ -hcz --hard-dereference"
    host.run(f"{pack} -f /srv/python.tar.gz bin/python3 bin/python3.11 lib/python3.11")
    server = lab.serve()
    archive = server.folder / "python.tar.gz"
    archive.write_bytes(host.read_bytes("/srv/python.tar.gz"))
    entry = {
        "name": "cpython",
        "os": "linux",
        "libc": "gnu",
        "arch": {"family": "x86_64", "variant": None},
    }
    entry |= {"major": 3, "minor": 11, "patch": 2, "prerelease": "", "variant": None}
    entry |= {
        "url": f"{server.url}/python.tar.gz",
        "sha256": hashlib.sha256(archive.read_bytes()).hexdigest(),
    }
    (tmp_path / "pythons.json").write_text(json.dumps({"cpython-3.11.2-linux-x86_64-gnu": entry}))
    return {
        "UV_PYTHON_DOWNLOADS_JSON_URL": str(tmp_path / "pythons.json"),
        "UV_PYTHON_DOWNLOADS": "manual",
    }
