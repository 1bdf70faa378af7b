import pytest

from tests.plan.shelf import Shelf


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_GPU_CACHE", str(tmp_path / ".cache"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def shelf(tmp_path):
    return Shelf(tmp_path / "index")
