"""What the deploys and the status make of `ort_strict`, a check's account and running processes."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from pyinfra_ort_gpu.fleet.json_report import run_json
from pyinfra_ort_gpu.model.findings import FindingError
from pyinfra_ort_gpu.onhost.checks.startup import HOOK_FILES
from pyinfra_ort_gpu.onhost.watch import processes
from pyinfra_ort_gpu.settings import parse_settings
from pyinfra_ort_gpu.status import FleetStatus, visit_host
from pyinfra_ort_gpu.status.page import render_page
from pyinfra_ort_gpu.status.table import print_table
from tests.apply.bench import SITE, Bench, codes
from tests.programs import program
from tests.status.fleets import NOW


@pytest.fixture
def bench(tmp_path):
    made = Bench(tmp_path)
    with made.patches:
        assert made.job("deploy").ok
        yield made


def strictness(bench):
    """The generation in use, and what it takes ORT_GPU_STRICT to be when that is not set."""
    hook = (bench.stack / "current" / SITE / HOOK_FILES[1]).read_text()
    return bench.linked("current").name, "'1'" in hook


def test_strictness_belongs_to_a_generation(bench):
    assert "strict" not in json.loads((bench.stack / "current/manifest.json").read_text())
    assert bench.job("deploy", strict=False).ok
    assert strictness(bench) == ("1", False)
    assert bench.status(strict=True).stacks[0].pending == "change ort_strict to True"
    for _ in range(2):
        assert bench.job("deploy", strict=True).ok
        assert strictness(bench) == ("2", True)
    assert bench.job("rollback", strict=True).ok
    assert "rolled-back" in codes(bench.job("deploy", strict=True), "warning")
    assert strictness(bench) == ("1", False)


def test_the_account_is_kept_and_a_change_of_what_is_allowed_repeats_the_check(bench):
    def deploy(check):
        return bench.job("deploy", check=check, verify="changed").stacks[0]

    account = {"gpu": False, "sessions": []}
    assert deploy("true").check == account
    reused = deploy({"command": "true"})
    assert (reused.check, "unchanged since" in reused.note) == (account, True)
    assert bench.status(check="true").stacks[0].to_json()["check"] == account
    assert deploy({"command": "true", "gpu": False}).note == "unchanged"
    assert json.loads((bench.stack / "current/checks.private.json").read_text())["cpu_allowed"]


@pytest.mark.parametrize(
    "value", [{}, {"gpu": False}, {"command": "a", "gpu": "no"}, {"command": "a", "cpu": True}]
)
def test_a_wrong_check_is_refused(value):
    with pytest.raises(FindingError) as refusal:
        parse_settings({"ort_check": value})
    assert '{"command"' in refusal.value.findings[0].remedy


@pytest.fixture
def fallen(bench):
    """The pid of a process of the stack that has a stand-in CUDA provider and no context."""
    library = bench.linked("current") / "libonnxruntime_providers_cuda.so"
    compile_it = [program("cc"), "-shared", "-x", "c", "-", "-o", library]
    subprocess.run(compile_it, input=b"int ask(void) { return 0; }", check=True)
    text = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    variables = {"CUDA_VISIBLE_DEVICES": ""}
    with subprocess.Popen([sys.executable, "-c", text, library], env=variables, **pipes) as child:
        child.stdout.readline()
        yield child.pid
        child.kill()


def test_status_finds_a_process_that_fell_back_with_its_one_command(bench, fallen, capsys):
    commands = []
    run = bench.run
    bench.run = lambda command, *rest, **more: commands.append(command) or run(command, *rest)
    settings = parse_settings({"ort_prefix": str(bench.stack.parent), "ort_require_gpu": False})
    status = visit_host(bench, {}, lambda: settings)
    (process,) = status.to_json()["stacks"][0]["processes"]
    assert (process["pid"], process["generation"], process["gpu"]) == (fallen, 1, "cpu-fallback")
    (found,) = (each for each in status.findings if each.code == "cpu-fallback")
    assert (found.severity, len(commands)) == ("error", 1)
    assert "CUDA_VISIBLE_DEVICES=''" in found.message

    fleet = FleetStatus((replace(status, name="a"),))
    print_table(fleet)
    assert f" -c (pid {fallen}," in capsys.readouterr().out
    assert "generation 1): fell back to the CPU" in render_page(fleet, "", NOW)


def test_such_a_process_fails_a_verification_but_not_a_deploy(bench, fallen, monkeypatch):
    monkeypatch.setattr(processes.running_processes, "__defaults__", (0,))  # do not wait for it
    deployed, verified = bench.job("deploy"), bench.job("verify")
    assert (codes(deployed), "cpu-fallback" in codes(deployed, "warning")) == ([], True)
    assert (codes(verified), verified.stacks[0].status) == (["cpu-fallback"], "staged")
    (stack,) = run_json({"a": deployed}, False)["hosts"][0]["stacks"]
    assert [each["pid"] for each in stack["processes"]] == [fallen]
