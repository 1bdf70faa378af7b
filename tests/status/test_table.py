"""The status in a terminal."""

from dataclasses import replace

import pytest
from rich.cells import cell_len

from pyinfra_ort_gpu.model.findings import error
from pyinfra_ort_gpu.status import FleetStatus, HostStatus
from pyinfra_ort_gpu.status.table import print_table
from tests.status.fleets import assessed, deployed, example_fleet, hostile, machine


@pytest.fixture
def table(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def printed(*hosts):
        print_table(FleetStatus(hosts))
        return capsys.readouterr().out

    return printed


def squeezed(text, start=0, end=None):
    """Some columns of the text, without the spaces and line breaks of wrapping."""
    return "".join("".join(line[start:end].split()) for line in text.splitlines())


@pytest.mark.parametrize("name", ["x" * 300, "推論サーバー" * 20, "a\tb\nc " * 40])
def test_it_fits_80_columns_whatever_the_names(table, name):
    text = table(assessed(deployed(machine(name, name)), ort_version="1.20"), hostile())
    assert max(map(cell_len, text.splitlines())) == 80


def test_a_long_name_is_folded_and_not_cut(table):
    name = "gpu-0042.inference.eu-central-1.compute.example"
    assert name in squeezed(table(assessed(deployed(machine(name)))), end=18)


def test_text_from_hosts_stays_text(table):
    text = table(hostile())
    assert not {"\x1b", "\x07"} & set(text)
    for part in (
        squeezed(text, end=18),
        squeezed(text, 19, 41),
        squeezed(text.split("\n\n", 1)[1]),
    ):
        assert "[boldred]a[/nothing]:smile:" in part


def test_a_staged_stack_is_not_worded_as_verified(table):
    host = deployed(machine(driver=None, gpus=[]), "staged", ort_require_gpu=False)
    text = table(assessed(host, ort_require_gpu=False))
    assert "staged 2026-12-01, on the CPU only" in text
    assert "verified" not in text


def test_it_shows_verdicts_upgrades_and_causes(table):
    text = table(*example_fleet().hosts)
    for part in (
        "8 x NVIDIA H100",
        "L4T 36.4",
        "stale (was verified 2026-12-01)",
        "upgrade: 1.26.0",
        "1.24 and later need Python 3.11",
        "warning [unverified] on web-2.example, api-2.example",
        "8 hosts: 1 unreachable, 1 error, 1 warning, 5 ok",
    ):
        assert part in text


def test_a_command_is_not_wrapped_and_a_password_is_not_shown(table):
    command = "sudo apt-get install " + "a-package " * 12
    finding = error("download-failed", "No https://me:secret@mirror.example/a.", command.strip())
    host = HostStatus("a", host_findings=(finding,))
    text = table(host, replace(host, name="b"))
    assert text.count(command.strip()) == 1
    assert "secret" not in text
