"""The state that release 0.1.0 left on hosts opens whole. Its code wrote these samples."""

import json
import shutil
from pathlib import Path

import pytest

from pyinfra_ort_gpu.onhost.agent import files
from pyinfra_ort_gpu.onhost.doctor.journal import Journal
from pyinfra_ort_gpu.onhost.stack import history
from pyinfra_ort_gpu.onhost.watch.program import saved_checks
from tests.survey.test_script import surveyed

HERE = Path(__file__).parent


def sample(name):
    return json.loads((HERE / name).read_text())


@pytest.fixture
def stack(tmp_path):
    """The samples, laid out as a stack and read by the survey."""
    folder = tmp_path / "default"
    generation = folder / "generations/3"
    (generation / "bin").mkdir(parents=True)
    (generation / "bin/ort-verify").touch(0o755)
    (folder / "current").symlink_to("generations/3")
    shutil.copy(HERE / "origin-1.json", folder / "origin.json")
    for name in ("manifest", "checks", "verdict"):
        shutil.copy(HERE / f"{name}-1.json", generation / f"{name}.json")
    return surveyed(prefix=tmp_path).prefix.stack("default")


def test_origin_1_opens_and_loses_nothing_when_it_is_written_again(stack):
    assert (stack.origin.deploy, stack.origin.keys) == ("deploys/ort_gpu.py", ["ort_version"])
    assert stack.origin.to_json().items() >= sample("origin-1.json").items()


def test_verdict_1_opens(stack):
    verdict = stack.verdict
    assert (verdict.status, verdict.at, verdict.seconds) == ("staged", "2026-12-29T22:17:04Z", 1.39)
    assert str(verdict.circumstances) == sample("verdict-1.json")["circumstances"]


def test_checks_1_open_on_the_controller_and_on_the_host(stack):
    assert str(stack.saved_checks.fingerprint) == sample("checks-1.json")["circumstances"]
    checks = saved_checks(f"{stack.folder}/current")
    assert checks["command"] == "python -V"
    assert checks.items() >= sample("checks-1.json").items()


def test_history_1_opens_with_every_event():
    text = (HERE / "history-1.jsonl").read_text()
    events = history.read(text, 1)
    assert [event["event"] for event in events] == ["switch", "switch", "rollback", "failure"]
    assert events == [json.loads(line) for line in text.splitlines()]


def test_a_fix_that_journal_1_describes_is_undone(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "flush", lambda folder: None)  # it waits for the whole disk
    work = tmp_path / ".ort-gpu-fix"
    old = {"lib/both/a.py": "old", "lib/gone/b.py": "gone"}
    new = {".ort-gpu-fix/new/lib/both/a.py": "new", ".ort-gpu-fix/new/lib/added/c.py": "added"}
    for name, text in (old | new).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    journal = (HERE / "journal-1.json").read_text().replace("/tmp/app-venv", str(tmp_path))
    (work / "journal.json").write_text(journal)
    for folder in (work / "old", tmp_path / "lib/added"):
        folder.mkdir()
    for source, target in json.loads(journal)["moves"]:
        Path(source).rename(target)

    assert Journal(str(tmp_path)).conclude()
    left = (path for path in tmp_path.rglob("*") if path.is_file())
    assert {str(path.relative_to(tmp_path)): path.read_text() for path in left} == old
