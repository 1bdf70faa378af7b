"""A lock leaves `ort_files` free to change, and a bundle carries them."""

import shutil
import stat

import pytest
from click.testing import CliRunner

from pyinfra_ort_gpu.cli import main
from pyinfra_ort_gpu.plan.locks.lockfiles import write
from pyinfra_ort_gpu.plan.locks.locking import locks_for
from tests.plan.shelf import said

WANTED = {"files": {"models": "models"}, "model": "files/models/a.onnx"}


@pytest.fixture
def models(shelf, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "models"
    folder.mkdir()
    (folder / "a.onnx").write_text("first")
    (folder / "key").write_text("secret")
    (folder / "key").chmod(0o600)
    for file in locks_for([shelf.whole_plan([], **WANTED)], None, True):
        write(file)
    return folder


def bundle():
    result = CliRunner().invoke(main, ["bundle", "made"])
    assert result.exit_code == 0, result.output


def test_a_bundle_stands_in_for_the_files_as_they_were_when_it_was_made(shelf, models, tmp_path):
    bundle()
    (models / "a.onnx").write_text("second")
    planned = shelf.plan([], **WANTED)
    assert planned.lock_file
    bundle()
    shutil.rmtree(models)
    (tmp_path / "made").rename(tmp_path / "moved")

    carried = shelf.plan([], bundle="moved", **WANTED)
    assert (carried.action, carried.spec) == ("install", planned.spec)
    kept = {path.read_text(): path for path in tmp_path.glob("moved/files/*/content")}
    assert set(kept) == {"second", "secret"}
    assert set(kept.values()) == set(carried.files[0].sources.values())
    assert stat.S_IMODE(kept["secret"].stat().st_mode) == 0o600

    assert "the controller does not have" in said(shelf.plan([], **WANTED))
    kept["second"].unlink()
    assert "content is missing" in said(shelf.plan([], bundle="moved", **WANTED))
