"""The controller's cache levels off, however many releases it builds."""

import subprocess

import pytest

from pyinfra_ort_gpu.plan.packages import recent
from pyinfra_ort_gpu.plan.packages.indexes import indexes_for
from pyinfra_ort_gpu.plan.packages.own import build_folder
from pyinfra_ort_gpu.plan.packages.sources import check_out
from pyinfra_ort_gpu.support.once import Memo
from tests.plan.project.projects import package, saved, stock


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_GPU_CACHE", str(tmp_path / "own cache"))
    monkeypatch.setattr(recent, "KEPT", 2)
    return tmp_path / "own cache"


def test_only_the_wheels_that_were_used_last_stay(shelf, cache, tmp_path):
    stock(shelf)
    app, other_checkout = package(tmp_path / "app"), package(tmp_path / "other/app")

    def built(folder):
        with Memo().active():
            return build_folder(folder, indexes_for(str(shelf.folder)), "").file.path

    unchanged = built(other_checkout)
    for number in (2, 3, 4):
        saved(app, "src/app.py", f"VALUE = {number}")
        last = built(app)
        assert built(other_checkout) == unchanged
    assert set(cache.glob("files/*/*.whl")) == {unchanged, last}


def test_old_checkouts_go_but_none_that_the_run_uses(cache, tmp_path):
    def git(*words):
        command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *words]
        return subprocess.check_output(command, cwd=tmp_path, text=True).strip()

    def new_commit():
        git("commit", "-qm", "more", "--allow-empty")
        return check_out({"url": tmp_path.as_uri(), "commit-id": git("rev-parse", "HEAD")}, ())

    git("init", "-q")
    first_run = [new_commit() for _ in range(3)]
    assert all(folder.is_dir() for folder in first_run)
    with Memo().active():
        last = new_commit()
    assert set(cache.glob("checkouts/*")) == {first_run[-1], last}


def test_a_damaged_note_deletes_nothing(cache):
    kept = saved(cache, "files/model", "")
    recent.note_use("app", cache / "gone")
    next(cache.glob("recent/*/*")).write_text("files")
    for name in "abc":
        with Memo().active():
            recent.note_use("app", cache / name)
    assert kept.exists()
