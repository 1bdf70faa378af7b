"""What a run shows while it works. The tests move the display's clock themselves."""

import fcntl
import os
import pty
import struct
import sys
import termios
from contextlib import ExitStack

import pytest
from rich.cells import cell_len

from pyinfra_ort_gpu.support import progress
from pyinfra_ort_gpu.support.once import Memo
from pyinfra_ort_gpu.support.progress import say, step
from pyinfra_ort_gpu.support.secrets import learn
from pyinfra_ort_gpu.support.text import strip_escapes

MB = 1 << 20
HOSTS = [f"h{number}" for number in range(50)]


@pytest.fixture(autouse=True)
def display(monkeypatch):
    monkeypatch.setattr(progress, "_TICK", 3600)
    monkeypatch.setattr(progress, "display", progress.Display())
    return progress.display


def logged(capsys):
    return [line.strip() for line in capsys.readouterr().err.splitlines()]


def test_a_log_names_only_long_steps_and_ever_less_often(display, capsys):
    with step("resolving") as long:
        display.tick(long.started + 1)
        assert logged(capsys) == []
        for second in range(2, 200):
            display.tick(long.started + second + 0.01)
    lines = logged(capsys)
    assert (lines[0], len(lines)) == ("resolving: 0:03 so far", 6)


def test_transfers_add_up_and_a_resumed_part_is_no_speed(display, capsys):
    with ExitStack() as stack:
        steps = [stack.enter_context(step("sending", h, 100 * MB, 50 * MB)) for h in HOSTS]
        for each in steps:
            each.samples[0] = (steps[-1].started, each.done)
            each.done += 10 * MB
        display.tick(steps[-1].started + 5)
    said = "[h0, h1, h2, h3 and 46 more] sending: 3000 of 5000 MB, 100.0 MB/s, 0:20 left"
    assert logged(capsys) == [said]


def test_the_first_block_of_a_transfer_gives_no_rate():
    with step("sending", total=100 * MB) as sending:
        sending.done = MB
        sending.sample(sending.started + 0.001)
        assert sending.rate == 0


def test_hosts_that_say_the_same_share_a_line_and_keep_their_order(capsys):
    with ExitStack() as stack:
        for host in HOSTS:
            stack.enter_context(step("deploying", host))
        for host in HOSTS:
            say("installing", host)
        assert logged(capsys) == ["[h0] installing"]
        say("verifying", "h7")
        say("verifying", "h8")
    others = "[h1, h2, h3, h4 and 45 more] installing"
    assert logged(capsys) == [others, "[h7] verifying", "[h8] verifying"]


@pytest.mark.parametrize("columns", [30, 80, 160])
def test_a_terminal_gets_rows_that_fit_and_text_that_stays_text(display, monkeypatch, columns):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("PYINFRA_PROGRESS", raising=False)
    with (
        open(theirs, "w", encoding="utf-8") as terminal,
        Memo().active(),
        monkeypatch.context() as m,
    ):
        m.setattr(sys, "stderr", terminal)
        learn({"ssh_password": "hunter22"})
        text = "[red]\x1b]0;title\x07hunter22\n:smile: " + "模型" * 60
        with step(text, "[b]a", 9 * MB, MB) as first, step("planning", "b"), step("planning", "c"):
            display.tick(first.started + 1)
    output = b""
    while not output.endswith(b"\x1b[J\r"):  # the rows are erased in the end
        output += os.read(ours, 1 << 16)
    os.close(ours)
    _, *rows = strip_escapes(output.decode()).replace("\r", "").split("\n")
    assert len(rows) == 2
    assert max(map(cell_len, rows)) < columns
    assert b"hunter22" not in output
    assert b"title" not in output
    if columns >= 80:
        assert rows[0].split()[:3] == ["[b]a", "[red]***", ":smile:"]
        assert "1 of 9 MB" in rows[0]
        assert rows[1].split()[:3] == ["2", "hosts", "planning"]
