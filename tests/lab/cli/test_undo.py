"""A halted rollout prints a command that takes back its own switches."""

import json
import signal
import time

import pytest

from lab import finish
from tests.lab.stacks import RELEASES, STAGING, findings, manifest, settings, succeeded


@pytest.mark.slow
def test_the_printed_command_takes_back_just_that_rollout(lab, stack_image, tmp_path):
    switched, failing, untouched = hosts = [
        lab.start(name, image=stack_image, layered=True) for name in ("a", "b", "c")
    ]
    index = lab.serve(lab.wheels.wheelhouse(*RELEASES), auth=("me", "s3cret"))
    url = index.index_url.replace("//", "//me:s3cret@")
    own = {
        switched: {"ort_stacks": {"default": {}, "first-install": {}}},
        failing: {"ort_cuda": "11"},
        untouched: {},
    }
    inventory = lab.inventory(own, STAGING, user="deploy")
    options = ("--sudo", "--data", "ort_version=1.32", "--data", f"ort_index_url={url}")
    saved = ("--data", f"ort_report={tmp_path}/report.json")
    halted = lab.ort_gpu("rollout", inventory, "--batch", "1", "--json", *saved, *options)
    assert (halted.returncode, "Not touched: c" in halted.stderr) == (1, True), halted
    report = halted.json()
    assert report == json.loads((tmp_path / "report.json").read_text())
    assert [(host["name"], host["ok"]) for host in report["hosts"]] == [("a", True), ("b", False)]
    assert (report["ok"], report["halted"], report["untouched"]) == (False, True, ["c"])
    assert [manifest(host)["generation"] for host in hosts] == [2, 1, 1]
    assert "s3cret" not in halted.output

    command = report["undo"]
    assert halted.stderr.splitlines()[-1].strip() == command
    paste = f"import os; os.execlp('sh', 'sh', '-c', {command!r})"
    commands = [host.commands() for host in (failing, untouched)]
    for said in ("rolled back to generation 1", "left alone"):
        assert said in succeeded(finish(lab.process("python", "-c", paste, cwd=tmp_path))).output
        assert manifest(switched)["ort"]["version"] == "1.26.0"
    assert manifest(switched, "/opt/ort-gpu/first-install/current")["generation"] == 1
    assert [host.commands() for host in (failing, untouched)] == commands

    again = lab.ort_gpu("rollout", inventory, "--limit", "a", "--dry", *options)
    assert findings(again, "warning") == ["rolled-back"]


@pytest.mark.slow
def test_ctrl_c_keeps_the_undo_and_a_held_canary_lets_no_change_through(lab, stack_image, index):
    canary, other = hosts = [lab.start(name, image=stack_image, layered=True) for name in "ab"]
    inventory = lab.inventory(hosts, settings(index, version="1.32"))
    process = lab.process("ort-gpu", "rollout", inventory, "--pause", "600", "--json")
    while manifest(canary)["generation"] == 1 or canary.exists("/opt/ort-gpu/default/switched"):
        assert process.poll() is None
        time.sleep(0.5)
    commands = None
    while commands != canary.commands():  # until the pause has begun
        commands = canary.commands()
        time.sleep(4)
    process.send_signal(signal.SIGINT)
    stopped = finish(process)
    report = stopped.json()
    assert (stopped.returncode, report["ok"], report["untouched"]) == (130, False, ["b"])
    paste = f"import os; os.execlp('sh', 'sh', '-c', {report['undo']!r})"
    succeeded(finish(lab.process("python", "-c", paste)))

    again = lab.ort_gpu("rollout", inventory)
    assert (again.returncode, findings(again)) == (1, ["rolled-back"])
    assert [manifest(host)["generation"] for host in hosts] == [1, 1]
    succeeded(lab.ort_gpu("rollout", inventory, "--retry"))
    assert manifest(canary)["ort"]["version"] == manifest(other)["ort"]["version"] == "1.32.0"
