"""A wheel on the controller, which may be gigabytes, is hashed once and never unpacked there."""

import pytest

from lab.wheels import build
from pyinfra_ort_gpu.support.local import sha256_file
from tests.plan.shelf import locked


@pytest.mark.parametrize(
    "line",
    ["{path}[more] ; python_version > '3'", "large-model[more] @ {url}"],
    ids=["path", "url"],
)
def test_a_local_wheel_stays_out_of_the_cache_of_uv(shelf, tmp_path, monkeypatch, line):
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    shelf.add("helper", "1")
    (folder := tmp_path / "my wheels").mkdir()
    needs = ["helper; extra == 'more'"]
    wheel = build(folder, "large-model", "1+own", {"large/weights": "0"}, requires=needs)
    plan = shelf.plan([line.format(path=wheel, url=wheel.as_uri())])
    assert locked(plan).items() >= {"large-model": "1+own", "helper": "1"}.items()
    (file,) = (each for each in plan.lock.packages if each.name == "large-model")
    assert (file.path, file.sha256) == (wheel, sha256_file(wheel))
    assert (tmp_path / "uv").is_dir()
    assert not list((tmp_path / "uv").rglob("weights"))
