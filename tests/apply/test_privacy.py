"""What the other users of a host can read. tests/lab/watch/test_watch.py runs as one of them."""

import json
import stat

import pytest

from pyinfra_ort_gpu.onhost.checks import verdict
from tests.apply.bench import LIBRARY, Bench, codes

SECRET = "hunter2"


@pytest.fixture
def bench(tmp_path):
    bench = Bench(tmp_path)
    with bench.patches:
        yield bench


def model(bench, content, mode):
    path = bench.folder / f"{mode:o}.onnx"
    path.write_text(content)
    path.chmod(mode)
    return path


def readable(bench, text):
    """The names of the files in the prefix that show this text to every user."""
    paths = [path for path in bench.stack.parent.rglob("*") if path.is_file()]
    public = [path for path in paths if path.stat().st_mode & stat.S_IROTH]
    return {path.name for path in public if text.encode() in path.read_bytes()}


@pytest.mark.parametrize("setting", ["check", "on_switch", "health"])
def test_neither_a_command_nor_its_output_is_left_readable(bench, setting):
    shown = bench.folder / "arguments"
    command = f"cat /proc/$$/cmdline >{shown}; DB_PASSWORD={SECRET} env"
    metrics = str(bench.stack.parent / "a.prom")
    assert bench.job("deploy", version="1.26", metrics=metrics, **{setting: command}).ok
    failing = {setting: command + " | grep DB_; false", "metrics": metrics}
    outcome = bench.job("deploy", version="1.32", **failing)
    assert SECRET in "".join(finding.message for finding in outcome.findings)
    assert readable(bench, SECRET) == set()
    bench.job("deploy", version="1.26", **failing)
    assert readable(bench, SECRET) == set()
    assert SECRET not in shown.read_text()


def test_a_model_is_as_open_on_the_host_as_on_the_controller(bench):
    path = model(bench, SECRET, 0o600)
    for mode, expected in ((0o600, set()), (0o644, {"model.onnx"}), (0o640, set())):
        path.chmod(mode)
        assert bench.job("deploy", model=str(path), verify="changed").ok
        assert readable(bench, SECRET) == expected
    assert bench.linked("current").name == "1"


def test_what_an_earlier_release_left_readable_is_closed_without_a_rebuild(bench):
    wanted = {"check": f"A={SECRET} true"}
    assert bench.job("deploy", version="1.26", model=str(model(bench, SECRET, 0o600)), **wanted).ok
    wanted |= {"version": "1.32", "model": str(model(bench, "an open graph", 0o644))}
    assert bench.job("deploy", **wanted).ok
    for private in bench.stack.glob("generations/*/checks.private.json"):
        old = json.loads(private.read_text())
        old["standing"] = {"save": "never", "gpus": [], "secret": False}
        private.with_name("checks.json").write_text(json.dumps(old))
        private.unlink()
    wheel = bench.stack.parent / ".ort-gpu/files/abc/app.whl"
    wheel.parent.mkdir()
    wheel.write_text(SECRET)
    for sent in bench.stack.parent.glob(".ort-gpu/files/*/*"):
        sent.chmod(0o644)
    cache = bench.stack.parent / ".ort-gpu/cache"
    cache.mkdir(exist_ok=True)
    cache.chmod(0o755)
    assert readable(bench, SECRET) == {"checks.json", "model.onnx", "app.whl"}

    bench.touched()
    assert bench.job("deploy", **wanted).ok
    assert (readable(bench, SECRET), bench.linked("current").name) == (set(), "2")
    assert readable(bench, "an open graph") == {"model.onnx"}
    assert stat.S_IMODE(cache.stat().st_mode) == 0o700
    kept = json.loads((bench.stack / "previous/checks.private.json").read_text())
    assert (kept["command"], len(kept["models"])) == (wanted["check"], 1)


def test_a_checks_failure_outlasts_a_failure_that_keeps_it_from_running(bench):
    def has_failed():
        return verdict.check_has_failed(verdict.last_verdict(str(bench.linked("current"))))

    assert bench.job("deploy").ok
    bench.flag("bad-check")
    assert codes(bench.job("verify")) == ["check-failed"]
    (bench.stack / "current" / LIBRARY).write_text("harm!")
    assert "check-failed" not in codes(bench.job("verify"))
    assert has_failed()
    (bench.stack / "current" / LIBRARY).write_text("whole")
    bench.flag("bad-check", on=False)
    assert bench.job("verify").ok
    assert not has_failed()
