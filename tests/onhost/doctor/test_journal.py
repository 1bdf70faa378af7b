"""A change to an environment's files is whole or undone, wherever it stops."""

import contextlib
import fcntl
import json
import os
import shutil
import time
from pathlib import Path

import pytest

from pyinfra_ort_gpu.onhost.agent import files
from pyinfra_ort_gpu.onhost.agent.channel import TaskError
from pyinfra_ort_gpu.onhost.doctor.journal import Journal

OLD = {"lib/kept.py": "kept", "lib/both/a.py": "old", "lib/gone/deep/b.py": "gone"}
NEW = {"lib/both/a.py": "new", "lib/added/deep/c.py": "added"}


class CutError(Exception):
    pass


def write(folder, contents):
    for name, text in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def tree(folder):
    return {str(p.relative_to(folder)): p.is_file() and p.read_text() for p in folder.rglob("*")}


@pytest.fixture
def journal(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "flush", lambda folder: None)  # it waits for the whole disk
    write(tmp_path / "env", OLD)
    write(tmp_path / "env/.ort-gpu-fix/new", NEW)
    return Journal(str(tmp_path / "env"))


@pytest.mark.parametrize("renames", range(9))  # four to make the change, and five to undo it
def test_a_cut_at_any_rename_is_undone_by_the_next_run(journal, tmp_path, monkeypatch, renames):
    left, rename = iter(range(renames)), os.rename

    def failing(source, target):
        if next(left, None) is None:
            raise CutError
        rename(source, target)

    with monkeypatch.context() as patch, contextlib.suppress(CutError):
        patch.setattr(os, "rename", failing)
        journal.swap([f"{journal.prefix}/lib/gone/deep/b.py"])
        journal.conclude()
    assert os.path.isdir(journal.work)
    journal.conclude()
    write(tmp_path / "expected", OLD)
    assert tree(tmp_path / "env") == tree(tmp_path / "expected")


@pytest.mark.parametrize("keep", [True, False])
def test_lib64_may_be_a_link_to_lib_as_on_red_hat(journal, tmp_path, keep):
    compiled = {"kept.py": "compiled", "added/deep/d.so": "compiled"}
    write(tmp_path / "env/.ort-gpu-fix/new/lib64", compiled)
    write(tmp_path / "expected", OLD | NEW if keep else OLD)
    write(tmp_path / "expected/lib", compiled if keep else {})
    (tmp_path / "env/lib64").symlink_to("lib")
    journal.swap([f"{journal.prefix}/lib/kept.py"])
    journal.decide(keep)
    journal.conclude()
    assert tree(tmp_path / "env/lib") == tree(tmp_path / "expected/lib")


def test_only_the_first_verdict_counts(journal, tmp_path):
    journal.swap([f"{journal.prefix}/lib/gone/deep/b.py"])
    assert (journal.decide(keep=True), journal.decide(keep=False)) == (True, False)
    journal.conclude()
    write(tmp_path / "expected", {"lib/kept.py": "kept"} | NEW)
    assert tree(tmp_path / "env") == tree(tmp_path / "expected")
    assert not journal.decide(keep=True)


def cut_off(journal, release):
    """Make the change, and leave the journal that this release leaves after a power cut."""
    journal.swap([f"{journal.prefix}/lib/gone/deep/b.py"])
    if release == "0.1":
        path = Path(journal.work, "journal.json")
        written, record = path.stat().st_mtime_ns, json.loads(path.read_text())
        path.write_text(json.dumps({key: record[key] for key in ("moves", "made", "emptied")}))
        os.utime(path, ns=(written, written))
    time.sleep(0.03)  # the host starts again


def reinstall(path):
    """Install the same content with the same time, as a link into an installer's cache does."""
    cached = path.with_name("cached")
    cached.write_text(path.read_text())
    os.utime(cached, ns=(path.stat().st_atime_ns, path.stat().st_mtime_ns))
    cached.replace(path)


@pytest.mark.parametrize("release", ["0.1", "0.2"])
@pytest.mark.parametrize(
    "change",
    [
        lambda lib: reinstall(lib / "added/deep/c.py"),
        lambda lib: (lib / "both/a.py").write_text("own"),
        lambda lib: (lib / "both/a.py").unlink(),
        lambda lib: (lib / "gone/deep/b.py").write_text("installed again"),
    ],
)
def test_nothing_is_undone_once_the_user_has_changed_its_files(journal, tmp_path, release, change):
    cut_off(journal, release)
    change(tmp_path / "env/lib")
    theirs = tree(tmp_path / "env/lib")
    undone = journal.conclude()
    assert tree(tmp_path / "env/lib") == theirs
    assert (undone, journal.was_left(), os.path.exists(journal.work)) == (False, True, False)
    saved = {name: text for name, text in tree(Path(journal.backup)).items() if text}
    assert saved == {"lib/both/a.py": "old", "lib/gone/deep/b.py": "gone"}


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_other_changes_stay_and_do_not_stop_the_undo(journal, tmp_path, release):
    cut_off(journal, release)
    theirs = {"lib/kept.py": "edited", "lib/added/own.py": "own"}
    write(tmp_path / "env", theirs)
    (tmp_path / "env/lib/gone/deep").rmdir()  # installers clear empty folders away
    assert journal.conclude()
    write(tmp_path / "expected", OLD | theirs)
    assert tree(tmp_path / "env") == tree(tmp_path / "expected")


def test_a_copy_of_the_environment_leaves_the_original_alone(journal, tmp_path):
    cut_off(journal, "0.2")
    shutil.copytree(tmp_path / "env", tmp_path / "copy")
    original = tree(tmp_path / "env")
    Journal(str(tmp_path / "copy")).conclude()
    assert tree(tmp_path / "env") == original


def test_the_lock_keeps_out_other_runs_but_is_closed_to_other_users(journal):
    before = sorted(os.listdir(journal.prefix))
    folder = os.open(journal.prefix, os.O_RDONLY)
    fcntl.flock(folder, fcntl.LOCK_EX)  # as any user can
    with journal.locked(wait=False) as lock:
        assert os.fstat(lock).st_mode & 0o077 == 0
        other = Journal(journal.prefix).locked(wait=False)
        with pytest.raises(TaskError, match="Another run"), other:
            pass
    os.close(folder)
    assert sorted(os.listdir(journal.prefix)) == before


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize("cut_off", [False, True])
def test_a_projects_files_go_back_with_the_rest_unless_edited(journal, tmp_path, by_hand, cut_off):
    pyproject = tmp_path / "pyproject.toml"
    pyproject.write_text("old")
    journal.edits.begin([str(pyproject)])
    if not cut_off:
        pyproject.write_text("uv's")
        journal.edits.end()
        journal.swap([])
    if by_hand:
        pyproject.write_text("mine")

    later = Journal(journal.prefix)
    assert later.conclude() != by_hand
    assert pyproject.read_text() == ("mine" if by_hand else "old")
    if by_hand:
        assert Path(later.backup, "project/pyproject.toml").read_text() == "old"
    else:
        assert {name: text for name, text in tree(tmp_path / "env").items() if text} == OLD
