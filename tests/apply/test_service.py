"""`ort_service`, with real processes under a stand-in for systemctl."""

import json
import os
import signal
import threading
import time
from types import SimpleNamespace

import pytest

from pyinfra_ort_gpu.apply.checks import job
from pyinfra_ort_gpu.apply.service import with_room
from pyinfra_ort_gpu.onhost.agent import channel
from pyinfra_ort_gpu.onhost.checks import verify
from pyinfra_ort_gpu.onhost.service import health, serving
from pyinfra_ort_gpu.onhost.stack import installer
from pyinfra_ort_gpu.onhost.stack.generations import Stack
from pyinfra_ort_gpu.onhost.watch import metrics
from pyinfra_ort_gpu.plan.host import plan_host
from pyinfra_ort_gpu.plan.upkeep import plan_rollback
from pyinfra_ort_gpu.settings import parse_settings
from pyinfra_ort_gpu.settings.service import units
from pyinfra_ort_gpu.status import visit_host
from pyinfra_ort_gpu.support.once import active_memo
from tests.apply.bench import Bench, codes
from tests.systemctl import Manager

UNIT = "app.service"
# The bench's Python is a shell. It waits without a child, unless its generation is meant to crash.
PROGRAM = """
generation=$(dirname "$(dirname "$(tr '\\0' '\\n' </proc/$$/cmdline | head -n 1)")")
if ls "$generation"/lib/*/site-packages | grep -qf "$1/crashing"; then
    sleep 0.1; echo "KeyError: 'logits'"; exit 1
fi
read -r never <"$1/fifo"
"""


class Served(Bench):
    def __init__(self, folder):
        super().__init__(folder)
        self.manager = Manager(self.folder / "manager").install()
        (self.folder / "program").write_text(PROGRAM)
        (self.folder / "crashing").touch()
        os.mkfifo(self.folder / "fifo")
        self.define()

    def define(self, unit=UNIT, through="current", **properties):
        command = f"{self.stack}/{through}/bin/python {self.folder}/program {self.folder}"
        self.manager.define(unit, command, **properties)

    def job(self, name, **settings):
        usual = {"version": "1.26", "service": "app", "health": None, "on_switch": None}
        return super().job(name, **usual | settings)

    def run(self, command, *rest, **more):
        return super().run(f"PATH={self.manager.folder}:$PATH; {command}", *rest, **more)

    def serving(self, unit=UNIT):
        """The number of the generation that the unit's process came from, or None."""
        pid = self.manager.pid(unit)
        if not pid:
            return None
        with open(f"/proc/{pid}/cmdline") as command:
            return int(command.read().partition("/generations/")[2].partition("/")[0])


@pytest.fixture
def bench(tmp_path, monkeypatch):
    made = Served(tmp_path)
    monkeypatch.setenv("PATH", f"{made.manager.folder}:{os.environ['PATH']}")
    monkeypatch.setattr(health, "STAYING_UP", 0.3)
    monkeypatch.setattr(health, "INTERVAL", 0.1)
    with made.patches:
        yield made
    made.manager.stop_all()


def said(result):
    return "\n".join(f"{finding.message}\n{finding.remedy}" for finding in result.findings)


def test_each_switch_restarts_every_unit_and_a_run_without_one_does_not(bench):
    odd = r"-work\x2der@a:1.service"
    bench.define(odd)
    both = {"service": ["app", odd]}
    assert "The switch restarts app.service" in plan_host(*bench._seen(both)).stacks[0].reasons[-1]
    assert bench.job("deploy", **both).ok
    assert not bench.job("deploy", **both).changed
    assert bench.job("deploy", version="1.32", **both).ok
    assert (bench.serving(), bench.serving(odd)) == (2, 2)
    assert bench.job("rollback", version="1.32", **both).ok
    assert (bench.serving(), bench.serving(odd)) == (1, 1)
    assert len(bench.manager.calls("restart")) == 6


@pytest.mark.parametrize(
    ("restart", "command"), [("no", None), ("always", None), ("always", "sleep 0.9; true")]
)
def test_a_release_that_exits_is_taken_back_and_its_journal_quoted(
    bench, monkeypatch, restart, command
):
    bench.define(Restart=restart)
    assert bench.job("deploy").ok
    (bench.folder / "crashing").write_text("1.32")
    monkeypatch.setattr(health, "STAYING_UP", 1)
    result = bench.job("deploy", version="1.32", health=command)
    assert codes(result) == ["unhealthy"]
    assert "app.service exited. The stack is back on 1, and healthy" in said(result)
    assert "KeyError: 'logits'" in said(result)
    assert (bench.release(), bench.serving()) == ("1.26.0", 1)
    stored = bench.stack.parent.glob(".ort-gpu/*/*.json*")
    assert not any("logits" in path.read_text() for path in stored)


def test_a_generation_from_before_the_unit_was_named_is_watched_too(bench):
    assert bench.job("deploy", service=None).ok
    (bench.folder / "crashing").write_text("1.32")
    assert "The stack is back on 1" in said(bench.job("deploy", version="1.32"))
    bench.manager.stop(UNIT)
    assert "app.service is not running" in said(bench.job("verify", version="1.32"))


def test_the_plan_of_a_rollback_names_the_units_that_it_will_restart(bench):
    def announced(**settings):
        return plan_rollback(*bench._seen(settings)).stacks[0].reasons[1:]

    assert bench.job("deploy", service=None).ok
    assert bench.job("deploy", version="1.32").ok
    assert announced() == announced(service="other") == ("The switch restarts app.service.",)
    assert announced(typed={"service": "other"}) == ("The switch restarts other.service.",)
    assert announced(typed={"service": None}) == ()


def test_a_unit_that_does_not_follow_current_fails(bench):
    bench.define(through="generations/1")
    assert bench.job("deploy").ok
    result = bench.job("deploy", version="1.32")
    assert "app.service ran other code from generation 1" in said(result)
    assert bench.release() == "1.26.0"
    bench.manager.define("other.service", "sleep 60")
    assert "runs nothing from the stack" in said(bench.job("deploy", service="other"))


@pytest.mark.parametrize(
    ("properties", "settings", "words"),
    [
        ({}, {"service": "absent"}, "absent.service, which"),
        ({"LoadState": "masked"}, {}, "unmask app.service"),
        ({"User": "no-such-user"}, {}, "app.service names the account no-such-user"),
        ({"User": "nobody", "Group": "no-such-group"}, {}, "the group no-such-group"),
        ({}, {"user": "no-such-user"}, "server.user and server.group, before ort_gpu()"),
    ],
)
def test_a_first_deploy_says_what_must_come_first(bench, properties, settings, words):
    bench.define(**properties)
    result = bench.job("deploy", **settings)
    assert (codes(result), words in said(result)) == (["bad-setting"], True)
    assert not (bench.stack / "generations").exists()


@pytest.mark.parametrize(
    "name", ["app*", "a b", "a;b", "$(id)", "a/b", "", "w@", "w@.service", "a.socket", 3, "a" * 250]
)
def test_what_is_no_single_service_is_refused(name):
    with pytest.raises(ValueError, match=r"service|instance"):
        units(name)


def test_a_verification_reports_a_service_that_is_down_and_a_deploy_starts_it(bench):
    watched = {"metrics": str(bench.folder / "a.prom")}
    up = 'ort_gpu_service_up{stack="default",unit="app.service"} '
    assert bench.job("deploy", **watched).ok
    assert bench.job("verify", **watched).ok
    bench.manager.stop(UNIT)
    assert "app.service is not running" in said(bench.job("verify", **watched))
    assert (bench.serving(), up + "0" in (bench.folder / "a.prom").read_text()) == (None, True)
    assert bench.job("deploy", verify="changed", **watched).changed
    assert (bench.serving(), up + "1" in (bench.folder / "a.prom").read_text()) == (1, True)


def test_status_reports_a_service_that_is_down_without_its_journal(bench):
    def failures():
        settings = parse_settings({"ort_prefix": str(bench.stack.parent)})
        (stack,) = visit_host(bench, {}, lambda: settings).stacks
        return [finding.message for finding in stack.findings if UNIT in finding.message]

    assert bench.job("deploy").ok
    assert failures() == []
    bench.manager.stop(UNIT)
    assert failures() == ["app.service is not running."]


@pytest.mark.parametrize(("owner", "severity"), [(0, "error"), (1000, "warning")])
def test_another_user_sees_roots_units_and_is_told_of_any_others(
    bench, monkeypatch, owner, severity
):
    assert bench.job("deploy").ok
    bench.manager.stop(UNIT)
    monkeypatch.setattr(serving, "_owner", lambda stack: owner)
    monkeypatch.setattr(os, "geteuid", lambda: 1001)
    (found,) = serving.service_findings(Stack(str(bench.stack.parent), "default"), [])
    assert (found["severity"], UNIT in found["message"]) == (severity, True)


def test_a_unit_that_keeps_exiting_is_not_up_in_the_metrics(bench, monkeypatch):
    bench.define(Restart="always")
    assert bench.job("deploy").ok
    (bench.folder / "crashing").write_text("1.26")
    bench.manager.restart(UNIT)
    while bench.manager.pid(UNIT):
        time.sleep(0.02)
    monkeypatch.setattr(health, "STAYING_UP", 10)
    stack, path = Stack(str(bench.stack.parent), "default"), bench.folder / "a.prom"
    assert metrics.publish(stack, str(path), ({}, {})) == []
    assert 'ort_gpu_service_up{stack="default",unit="app.service"} 0' in path.read_text()


def test_a_deploy_starts_it_also_while_a_failure_holds_the_stack(bench):
    assert bench.job("deploy").ok
    (bench.folder / "crashing").write_text("1.32")
    assert codes(bench.job("deploy", version="1.32")) == ["unhealthy"]
    bench.manager.stop(UNIT)
    assert (codes(bench.job("deploy", version="1.32")), bench.serving()) == (["rolled-back"], 1)


@pytest.fixture
def crowded(bench, monkeypatch):
    """A stack whose checks find the GPU full while its service runs."""
    gpu = {"index": 0, "name": "H100", "uuid": "GPU-1", "instance": "GPU-1"}
    monkeypatch.setattr(job, "_gpus", lambda target: [gpu])

    def probe(*_):
        if bench.manager.pid(UNIT):
            busy = channel.finding("gpu-busy", "It is full.", "Wait.")
            return verify.failed(busy) | {"status": "busy"}
        return verify.failed() | {"status": "verified"}

    def holding(memory):
        pid = f"$(systemctl show -- {UNIT} | sed -n s/^MainPID=//p)"
        (bench.manager.folder / "nvidia-smi").write_text(
            f"#!/bin/sh\ncase $1 in *apps*) echo {pid}, GPU-1, {memory};; *) echo GPU-1, 600; esac"
        )
        (bench.manager.folder / "nvidia-smi").chmod(0o755)

    bench.holding = holding
    holding(80000)
    with monkeypatch.context() as patch:
        patch.setattr(verify, "verify_python", probe)
        assert bench.job("deploy").ok
        yield bench


def test_only_the_unit_that_fills_the_gpu_is_stopped_and_only_for_a_switch(crowded):
    crowded.define("small.service")
    both = {"service": ["app", "small"]}
    assert crowded.job("deploy").ok
    # The units decide who runs the check, so the last verdict does not cover another unit.
    assert codes(crowded.job("deploy", **both)) == ["gpu-busy"]
    assert crowded.job("verify", **both).ok
    assert crowded.manager.calls("stop") == []
    result = crowded.job("deploy", version="1.32", **both)
    assert (result.ok, "was stopped while generation 2 was checked" in said(result)) == (True, True)
    assert (crowded.serving(), crowded.manager.calls("stop")) == (2, [f"stop {UNIT}"])
    assert crowded.job("rollback", version="1.32", **both).ok
    assert crowded.serving() == 1


def test_a_switch_on_a_full_gpu_installs_once_and_is_no_failure(crowded, monkeypatch):
    def counted(self, generation, install=installer.Installer.install):
        with (crowded.folder / "installed").open("a") as log:
            print(os.path.basename(generation), file=log)
        install(self, generation)

    monkeypatch.setattr(installer.Installer, "install", counted)
    assert crowded.job("deploy", version="1.32").ok
    assert crowded.job("rollback", version="1.32").ok
    assert (crowded.folder / "installed").read_text() == "2\n"
    lines = (crowded.stack.parent / ".ort-gpu/history/default.jsonl").read_text().splitlines()
    assert [json.loads(line)["event"] for line in lines] == ["switch", "switch", "rollback"]


def test_the_old_generation_is_started_again_if_the_new_one_fails(crowded):
    assert codes(crowded.job("deploy", version="1.32", check="false")) == ["check-failed"]
    assert (crowded.serving(), len(crowded.manager.calls("stop"))) == (1, 1)


def test_the_host_starts_it_again_even_if_its_own_task_is_killed(crowded):
    result = crowded.job("deploy", version="1.32", check=f"kill -{signal.SIGKILL:d} $PPID")
    assert (codes(result), len(crowded.manager.calls("stop"))) == (["unreachable"], 1)
    deadline = time.monotonic() + 20
    while not crowded.manager.pid(UNIT) and time.monotonic() < deadline:
        time.sleep(0.05)
    time.sleep(0.1)
    assert crowded.serving() == 1


def test_nothing_is_stopped_in_vain_or_along_with_it(crowded):
    crowded.holding(500)  # so something else has filled the GPU
    assert codes(crowded.job("deploy", version="1.32")) == ["gpu-busy"]
    crowded.holding(80000)
    crowded.define(BoundBy="proxy.service")
    crowded.define("proxy.service")
    crowded.manager.start("proxy.service")
    assert "would stop proxy.service too" in said(crowded.job("deploy", version="1.32"))
    assert crowded.manager.calls("stop") == []


def test_hosts_take_turns_to_stop_their_service():
    memo, stopped, most = active_memo(), set(), []

    def host(name):
        def attempt(may_stop):
            if may_stop:
                stopped.add(name)
                time.sleep(0.05)
                most.append(len(stopped))
                stopped.remove(name)
            return {"crowded": not may_stop}

        with memo.active():
            with_room(SimpleNamespace(remote=SimpleNamespace(log=print)), "default", attempt)

    threads = [threading.Thread(target=host, args=[name]) for name in "abc"]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert most == [1, 1, 1]
