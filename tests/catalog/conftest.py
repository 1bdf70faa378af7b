import pytest

from pyinfra_ort_gpu.support import downloads
from tests.catalog.loopback import serving


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_GPU_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(downloads, "PAUSES", (0, 0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serving() as running:
        yield running


@pytest.fixture
def default_server(server, monkeypatch):
    """The server, as the index that uv is set to use."""
    monkeypatch.setenv("UV_DEFAULT_INDEX", server.index)
    return server
