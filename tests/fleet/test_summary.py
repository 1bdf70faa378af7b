"""The layout of a run's summary, and of a fleet's plans."""

import json
from dataclasses import replace

import click
import pytest
from click.testing import CliRunner

from lab.summary import summary_rows
from pyinfra_ort_gpu.apply.outcome import HostOutcome, StackOutcome
from pyinfra_ort_gpu.cli import main
from pyinfra_ort_gpu.fleet.summary import summary
from pyinfra_ort_gpu.model.findings import Finding, error

HOSTS = [f"gpu-{number}.example.org" for number in range(50)]
GOOD = StackOutcome("default", "staged", current="/opt/ort-gpu/default/current", note="unchanged")
WARNING = Finding("drift", "warning", "It has drifted a long way. " * 8, "None needed.")
COMMAND = "sudo apt-get install" + " libsomething-1" * 9
ERROR = error("no-gpu", "There is no GPU. " * 9, "Look for it well. " * 9 + f"Or run:\n{COMMAND}")


@pytest.fixture(autouse=True)
def _default_width(monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)


@pytest.fixture
def outcomes():
    fleet = {host: HostOutcome((GOOD,), (WARNING,)) for host in HOSTS}
    fleet[HOSTS[3]] = HostOutcome((replace(GOOD, note="new, generation 2"),), (WARNING,))
    fleet[HOSTS[40]] = HostOutcome(host_findings=(ERROR, WARNING))
    return fleet


def printed(outcomes):
    return [click.unstyle(line) for line in summary(outcomes, margin="    ")]


def test_it_leads_with_what_went_wrong(outcomes):
    lines = [line.strip() for line in printed(outcomes)]
    assert lines[0] == f"1 of 50 hosts failed: {HOSTS[40]}"
    assert lines[1].startswith(f"[{HOSTS[40]}] error [no-gpu] There is no GPU.")
    assert sum(line.startswith("[all 50 hosts] warning [drift]") for line in lines) == 1
    assert lines[lines.index("") + 1] == HOSTS[40]


@pytest.mark.parametrize(("columns", "width"), [(None, 100), ("80", 80)])
def test_only_a_command_to_paste_is_too_wide(outcomes, monkeypatch, columns, width):
    if columns:
        monkeypatch.setenv("COLUMNS", columns)
    assert [line.strip() for line in printed(outcomes) if len(line) > width] == [COMMAND]


def test_alike_hosts_share_a_row_and_keep_their_own_notes(outcomes, monkeypatch):
    monkeypatch.setenv("COLUMNS", "2000")
    text = "\n".join(printed(outcomes))
    assert text.count("use /opt/ort-gpu/default/current/bin/python") == 1
    rows = {row.split()[0]: row for row in summary_rows(text)}
    assert sorted(rows) == sorted(HOSTS)
    assert [host for host in HOSTS if "; new, generation 2" in rows[host]] == [HOSTS[3]]
    assert sum("; unchanged" in row for row in rows.values()) == 48


def test_a_plan_is_printed_once_for_alike_hosts(tmp_path):
    kind = {"os": "ubuntu", "arch": "x86_64", "driver": "535.183.01", "gpus": ["7.5"]}
    hosts = [
        kind | {"name": name, "os_version": "24.04" if name == HOSTS[7] else "22.04"}
        for name in HOSTS
    ]
    (tmp_path / "hosts.json").write_text(json.dumps(hosts))
    text = CliRunner().invoke(main, ["plan", "--hosts", str(tmp_path / "hosts.json")]).stdout
    assert text.startswith(f"49 hosts: {HOSTS[0]}, {HOSTS[1]},")
    assert f"\n{HOSTS[7]}\n" in text
    assert text.count("default: install") == 2


def test_a_line_about_most_of_a_fleet_names_the_others(outcomes):
    lines = [line.strip() for line in printed(outcomes)]
    assert f"[all of these but {HOSTS[3]}] unchanged" in lines
