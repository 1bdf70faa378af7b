"""Prometheus's own promtool accepts the metrics, and tests the rules that `ort-gpu init` writes."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner

from pyinfra_ort_gpu.apply.generation import hooks_of
from pyinfra_ort_gpu.cli import main
from pyinfra_ort_gpu.onhost.agent.channel import finding
from pyinfra_ort_gpu.onhost.stack import hooks
from pyinfra_ort_gpu.onhost.stack.generations import Stack
from pyinfra_ort_gpu.onhost.watch import metrics, timer
from pyinfra_ort_gpu.settings import StackSettings
from tests.manual import ROOT
from tests.metrics import present, samples
from tests.programs import program
from tests.systemctl import Manager

MODEL = {"name": 'a\\"\n\udcffé.onnx', "gpu_ms": 1.5, "cpu_ms": 30, "gpu_nodes": 3, "cpu_nodes": 1}


def promtool(*arguments, **options):
    command = [program("promtool"), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def stack(prefix, name, file, **verdict):
    made = Stack(str(prefix), name)
    generation = Path(made.generation(1))
    generation.mkdir(parents=True)
    Path(made.path("current")).symlink_to("generations/1")
    shutil.copy(ROOT / "tests/formats/manifest-1.json", generation / "manifest.json")
    if verdict:
        verdict["at"] = "2026-01-01T00:00:00Z"
        (generation / "verdict.json").write_text(json.dumps(verdict))
    Path(made.path("watch.json")).write_text(json.dumps({"period": 60, "metrics": str(file)}))
    return made


@pytest.fixture
def file(tmp_path, monkeypatch):
    """The metrics of three stacks that share a file."""
    path, lost = tmp_path / "collector/ort.prom", finding("library-missing", "", "")
    busy = {"busy_at": "2026-01-01T00:01:00Z"}
    stack(tmp_path, "web", path, status="verified", seconds=2.5, models=[MODEL], **busy)
    batch = stack(tmp_path, "batch", path, status="failed", findings=[lost, lost])
    monkeypatch.setenv("PATH", str(Manager(tmp_path / "manager").install().folder), prepend=":")
    hooks.save(batch, hooks_of(StackSettings(service=(r"a\x2db.service",))))
    stack(tmp_path, "apart", tmp_path / "other.prom", status="verified")
    assert metrics.refresh(stack(tmp_path, "old", path)) == []
    return path


def test_stacks_share_a_file_that_promtool_accepts(file):
    text = file.read_text()
    assert present(text) == {"batch": "failed", "old": "unverified", "web": "verified"}
    web = {name: value for name, value in samples(text).items() if 'stack="web"' in name}
    model = r'stack="web",model="a\\\"\n?é.onnx"'
    assert web[f'ort_gpu_model_latency_seconds{{{model},device="gpu"}}'] == 0.0015
    assert web[f"ort_gpu_model_gpu_nodes_ratio{{{model}}}"] == 0.75
    assert web['ort_gpu_verdict_timestamp_seconds{stack="web"}'] == 1767225600
    assert web['ort_gpu_check_timestamp_seconds{stack="web"}'] == 1767225660
    assert samples(text)[r'ort_gpu_service_up{stack="batch",unit="a\\x2db.service"}'] == 0
    assert text.count("library-missing") == 1
    promtool("check", "metrics", input=text)


def test_the_file_goes_with_the_last_of_its_stacks(file, tmp_path):
    for name in ("web", "old"):
        timer.unwatch(Stack(str(tmp_path), name))
    assert present(file.read_text()) == {"batch": "failed"}
    timer.unwatch(Stack(str(tmp_path), "batch"))
    assert not file.exists()


def test_another_prefix_cannot_replace_or_delete_the_metrics(file, tmp_path):
    before, other = file.read_text(), stack(tmp_path / "other", "web", file, status="staged")
    assert [found["code"] for found in metrics.publish(other, str(file))] == ["bad-setting"]
    timer.unwatch(other)
    assert file.read_text() == before
    for name in ("web", "batch", "old"):
        shutil.rmtree(tmp_path / name)
    assert metrics.refresh(stack(tmp_path / "other", "new", file, status="staged")) == []
    assert present(file.read_text()) == {"new": "staged"}


def test_a_masked_timer_is_an_error(tmp_path, monkeypatch):
    units = [tmp_path / name for name in ("service", "timer", "wants")]
    units[1].symlink_to("/dev/null")
    monkeypatch.setattr(timer, "_paths", lambda unit: list(map(str, units)))
    (found,) = timer._start(Stack(str(tmp_path), "web"), "ort-verify-web", 60)
    assert (found["code"], found["severity"]) == ("unwatched", "error")


def test_the_alerts_fire_when_they_should_and_the_manual_lists_what_they_use(file, tmp_path):
    assert CliRunner().invoke(main, ["init", str(tmp_path)]).exit_code == 0
    rules = (tmp_path / "alerts.yml").read_text()
    page = (ROOT / "docs/reference/monitoring.md").read_text()
    written = set(re.findall(r"^ort_gpu_\w+", file.read_text(), re.M))
    assert set(re.findall(r"ort_gpu_\w+", rules)) <= written
    assert set(re.findall(r"^\| `(ort_gpu_\w+)", page, re.M)) == written
    shutil.copy(Path(__file__).with_name("alert_cases.yml"), tmp_path)
    promtool("test", "rules", "alert_cases.yml", cwd=tmp_path)
